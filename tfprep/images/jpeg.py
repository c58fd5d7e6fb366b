"""Reading JPEG, with the library that TensorFlow uses (libjpeg-turbo) and its accurate settings."""

import re

import numpy as np
import simplejpeg

from tfprep.caching import cached_attribute
from tfprep.images.colour import from_inverted_cmyk
from tfprep.images.jpeg_segments import (
    ARITHMETIC,
    END_MARKER,
    HUFFMAN,
    LOSSLESS,
    lacks_scans,
    read_header,
    with_tidy_header,
)
from tfprep.images.orientation import UPRIGHT, turn_upright, turned_size
from tfprep.images.picture import (
    CORRUPT,
    FROM_CMYK,
    NONSTANDARD,
    ROTATED,
    TRUNCATED,
    UNSUPPORTED,
    ZERO_FILLED,
    BadImageError,
    Picture,
    Pixels,
)

_COLOURS = {1: "GRAY", 3: "RGB", 4: "CMYK"}
_PILLOW_MODES = {1: "L", 3: "RGB", 4: "CMYK"}
# Grey, 4:4:4, 4:2:2, 4:2:0, 4:4:0 and 4:1:1. Other layouts may fail only when colour is put together.
_USUAL_SAMPLING = {b"\x11", b"\x22", *(bytes([luma, 0x11, 0x11]) for luma in b"\x11\x21\x22\x12\x41")}
_STRAY_BYTES = re.compile(r"(\d+) extraneous bytes before marker 0x(\w\w)")
_FEW_STRAY_BYTES = 8  # Some encoders flush a whole register at the end of a scan.
_ZERO_RUN = bytes(64)
_THUMBNAIL_SIDE = 40  # Enough for a fingerprint, and most photos still decode at an eighth of their size.


class JpegFile:
    format = "jpeg"

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._header = header = read_header(data)
        self.components = len(header.sampling)
        self.stored_size = header.height, header.width
        self.orientation = header.orientation
        self.size = turned_size(self.stored_size, header.orientation)
        if header.frame_type not in (*HUFFMAN, *ARITHMETIC, LOSSLESS):
            raise BadImageError(UNSUPPORTED, f"JPEG frame type {header.frame_type:#x}; save it as plain JPEG")
        if header.bits != 8 or self.components not in _COLOURS:
            kind = f"JPEG with {self.components} channels of {header.bits} bits"
            raise BadImageError(UNSUPPORTED, f"{kind}; save it as PNG or TIFF")

    def can_keep(self, channels: int) -> bool:
        header = self._header
        # TensorFlow's grey for a colour JPEG is the luma plane, which is not the recipe's grey.
        if header.orientation != UPRIGHT or self.components > channels or self._is_nonstandard():
            return False
        pixels = self._reduced if header.sampling in _USUAL_SAMPLING else self._decode()
        return pixels is not None

    def reduced(self) -> Pixels | None:
        """Return the upright picture in grey at a fast scale, or None if only `picture` can read it."""
        if self._header.sampling not in _USUAL_SAMPLING or self._is_nonstandard() or self._reduced is None:
            return None
        return turn_upright(self._reduced, self.orientation)

    def picture(self) -> Picture:
        header = self._header
        pixels = self._decode() if header.frame_type != LOSSLESS else None
        repairs = []
        if pixels is None or self._is_nonstandard():
            repairs.append(NONSTANDARD)
        if self.components == 4:
            repairs.append(FROM_CMYK)
        if header.orientation != UPRIGHT:
            repairs.append(ROTATED)
        if pixels is None:
            pixels = self._decode_leniently()
        upright = turn_upright(self._cmyk_to_rgb(pixels), header.orientation)
        return Picture(upright, header.frame_type == LOSSLESS, tuple(repairs))

    def stored_pixels(self, channels: int | None) -> Pixels:
        """Decode as TensorFlow does: without the EXIF rotation, and past damage where possible."""
        colours = "GRAY" if channels == 1 and self.components == 3 else _COLOURS[self.components]
        try:
            pixels = simplejpeg.decode_jpeg(self._data, colours)
        except (ValueError, KeyError):
            pixels = self._decode_leniently()
        return self._cmyk_to_rgb(pixels)

    @cached_attribute
    def _reduced(self) -> Pixels | None:
        return self._decode(thumbnail=True)

    def _is_nonstandard(self) -> bool:
        return self._header.frame_type not in HUFFMAN or lacks_scans(self._data, self._header)

    def _decode(self, *, thumbnail: bool = False) -> Pixels | None:
        """Return the pixels of an undamaged file, or None if it needs the lenient decoder.

        A grey thumbnail is as good a check for damage: it reads every Huffman code of every channel, and
        skips only arithmetic that cannot fail.
        """
        colours = "GRAY" if thumbnail else _COLOURS[self.components]
        scale = {"min_height": _THUMBNAIL_SIDE, "min_width": _THUMBNAIL_SIDE} if thumbnail else {}
        pixels: Pixels
        try:
            pixels = simplejpeg.decode_jpeg(self._data, colours, **scale)
        except (ValueError, KeyError):
            tidy = with_tidy_header(self._data, self._header)
            try:
                pixels = simplejpeg.decode_jpeg(tidy, colours, **scale)
            except (ValueError, KeyError) as error:
                if not self._is_only_padded(str(error)):
                    return None
                pixels = simplejpeg.decode_jpeg(tidy, colours, strict=False, **scale)
        return pixels

    def _is_only_padded(self, complaint: str) -> bool:
        """Return whether the strict decoder complains only of padding at the very end.

        Return False for another harmless oddity. Raises `BadImageError` for damage.
        """
        data = self._data
        start = self._header.scan_start
        end = data.find(END_MARKER, start)
        if end < 0 or "end of JPEG file" in complaint:
            if data.endswith(_ZERO_RUN):
                raise BadImageError(ZERO_FILLED, "the JPEG ends in zeros, as an unfinished copy does")
            raise BadImageError(TRUNCATED, f"the JPEG has no end marker in its {len(data):,} bytes")
        if "subsampling" in complaint:
            return False
        stray = _STRAY_BYTES.search(complaint)
        count = int(stray[1]) if stray else 0
        # The decoder reads a few bytes ahead, so it counts fewer stray bytes than there are.
        if data.find(_ZERO_RUN, start, end - count) >= 0:
            raise BadImageError(ZERO_FILLED, "part of the JPEG's pixels is overwritten with zeros")
        is_last = stray is not None and stray[2] == "d9"
        is_padding = is_last and len(set(data[end - count : end])) == 1
        if stray and (count <= _FEW_STRAY_BYTES or is_padding):
            return is_last
        raise BadImageError(CORRUPT, f"the JPEG decoder says: {complaint.split('(): ')[-1]}")

    def _decode_leniently(self) -> Pixels:
        from PIL import Image

        header = self._header
        mode = _PILLOW_MODES[self.components]
        try:
            # Call the codec directly, so that Pillow's process-wide limits and leniencies do not apply.
            image = Image.frombytes(mode, (header.width, header.height), self._data, "jpeg", mode, "")
        except ValueError as error:
            reason = TRUNCATED if "not enough" in str(error) else CORRUPT
            raise BadImageError(reason, f"the JPEG does not decode ({error})") from error
        return np.frombuffer(image.tobytes(), np.uint8).reshape(header.height, header.width, -1)

    def _cmyk_to_rgb(self, pixels: Pixels) -> Pixels:
        if self.components != 4:
            return pixels
        return from_inverted_cmyk(pixels if self._header.is_adobe else ~pixels)
