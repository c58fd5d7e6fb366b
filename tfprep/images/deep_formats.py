"""JPEG 2000 and Netpbm, which may have more than 8 bits.

A value range speaks of the file's own values. Pillow stretches deep grey to 16 bits and cuts deep colour to
8, so these readers recover what is stored.
"""

import numpy as np

from tfprep.errors import import_extra
from tfprep.images.bands import looks_like_alpha
from tfprep.images.colour import without_alpha
from tfprep.images.other_formats import OtherFile, decoding
from tfprep.images.picture import (
    ON_WHITE,
    UNSUPPORTED,
    BadImageError,
    Numbers,
    Picture,
    Pixels,
    depth_repairs,
)
from tfprep.images.recipe import ValueRange
from tfprep.images.values import scaled

_CODESTREAM = b"\xff\x4f\xff\x51"
_FIRST_CHANNEL = 42  # From the codestream's start. Each channel has three bytes there, its depth first.
_OPACITY = (b"\0\1", b"\0\2")
_GREY_MAGIC = {b"P3": b"P2", b"P6": b"P5"}


class Jpeg2000File(OtherFile):
    def __init__(self, data: bytes) -> None:
        super().__init__(data, "JPEG 2000")

    def _decoded_picture(self) -> Picture:
        bits = self._bits()
        if bits <= 8:
            self._refuse_doubtful_alpha(self.numbers(), white=255)
            return super()._decoded_picture()
        if self._image.mode.startswith("I"):
            bits = min(bits, 16)
            numbers = self.numbers().astype(np.uint16) >> (16 - bits)
        else:
            numbers = self._deep_colour()
        white = 2**bits - 1
        self._refuse_doubtful_alpha(numbers, white)
        return _deep_picture(self._name, numbers, white)

    def _refuse_doubtful_alpha(self, numbers: Numbers, white: int) -> None:
        """Pillow takes any further band for alpha, but in aerial photos it is infrared."""
        alpha = _alpha(numbers, white)
        if alpha is not None and not (self._declares_alpha() or looks_like_alpha([alpha])):
            advice = "save it as a TIFF, and choose with --bands"
            raise BadImageError(UNSUPPORTED, f"the JPEG 2000's last band is not plainly alpha; {advice}")

    def _declares_alpha(self) -> bool:
        """Return whether the box of channel definitions, if there is one, marks a channel as opacity."""
        header = self._data[: self._codestream_start()]
        _, _, box = header.partition(b"cdef")
        count = int.from_bytes(box[:2])
        kinds = (box[start : start + 2] for start in range(4, 6 * count, 6))
        return any(kind in _OPACITY for kind in kinds)

    def _codestream_start(self) -> int:
        if self._data.startswith(_CODESTREAM):
            return 0
        return self._data.find(_CODESTREAM, self._data.find(b"jp2c"))

    def _bits(self) -> int:
        data = self._data
        start = self._codestream_start() + _FIRST_CHANNEL
        channels = int.from_bytes(data[start - 2 : start])
        depths = data[start : start + 3 * channels : 3]
        return max(((depth & 0x7F) + 1 for depth in depths), default=8)

    def _deep_colour(self) -> Numbers:
        if self._image.mode == "CMYK":
            raise BadImageError(UNSUPPORTED, "CMYK JPEG 2000 of over 8 bits; save it as PNG or TIFF")
        imagecodecs = import_extra("imagecodecs", "tiff", "Reading a colour JPEG 2000 of over 8 bits")
        with decoding(self._name):
            numbers: Numbers = imagecodecs.jpeg2k_decode(self._data, planar=False)
            return numbers.reshape(*self.size, len(self._image.getbands()))


class NetpbmFile(OtherFile):
    def __init__(self, data: bytes) -> None:
        super().__init__(data, "Netpbm")
        self._tile = self._image.tile[0]  # Pillow forgets it once the pixels are loaded.

    def _decoded_picture(self) -> Picture:
        white = self._white()
        if white <= 255:
            return super()._decoded_picture()
        stretched = self.numbers() if self._image.mode == "I" else self._deep_colour(white)
        numbers = np.rint(stretched * (white / 0xFFFF)).astype(np.uint16)
        return _deep_picture(self._name, numbers, white)

    def _white(self) -> int:
        """Return the highest value that the header allows."""
        if self._tile.codec_name == "raw":
            return 0xFFFF if self._image.mode == "I" else 255
        stated = self._tile.args[-1]
        return stated if isinstance(stated, int) else 255

    def _deep_colour(self, white: int) -> Numbers:
        """Read the samples as those of a grey image three times as wide."""
        magic = _GREY_MAGIC.get(self._data[:2])
        if magic is None:
            raise BadImageError(UNSUPPORTED, "this kind of Netpbm of over 8 bits; save it as PNG or TIFF")
        height, width = self.size
        header = b"%s %d %d %d\n" % (magic, 3 * width, height, white)
        grey = OtherFile(header + self._data[self._tile.offset :], self._name)
        return grey.numbers().reshape(height, width, 3)


def _alpha(numbers: Numbers, white: int) -> Pixels | None:
    """Return the band after grey or RGB, in 8 bits, unless there is none or it is all opaque."""
    if numbers.shape[2] not in (2, 4):
        return None
    alpha = scaled(numbers[..., -1:], ValueRange(0, white))
    return alpha if alpha.min() < 255 else None


def _deep_picture(format_name: str, numbers: Numbers, white: int) -> Picture:
    alpha = _alpha(numbers, white)
    repairs = [f"converted from {format_name}", *depth_repairs(numbers)]
    if alpha is not None:
        repairs.append(ON_WHITE)
    known_white = white if numbers.dtype == np.uint16 else None
    colours = without_alpha(numbers)
    return Picture(colours, lossless=True, repairs=tuple(repairs), alpha=alpha, white=known_white)
