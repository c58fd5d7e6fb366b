"""Decoding no more of a JPEG than a geometry shows. Unusual files are left to `decode`."""

import struct
from typing import NamedTuple, Self

import numpy as np
import simplejpeg

from tfprep.images.encode import tensorflow_reads
from tfprep.images.geometry import Geometry, Window
from tfprep.images.jpeg_segments import FRAME_HEADER, HUFFMAN, SEQUENTIAL, START_OF_SCAN
from tfprep.images.picture import Pixels
from tfprep.images.recipe import Size
from tfprep.images.resize import RGBX

_SEGMENT = struct.Struct(">BBH")
_HEIGHT = struct.Struct(">H")
_COLOUR_SPACES = {1: "GRAY", 3: "RGB", RGBX: "RGBX"}
_RESTART_INTERVAL = 0xDD
_SKIPPED_MARKERS = frozenset({0xC4, 0xDB, 0xFE, *range(0xE0, 0xF0)})  # Tables, comments and metadata.

# Subsampled colour is blended with that of the next rows, so the last rows decoded are not exact.
_ROWS_OF_CONTEXT = 4
# The decoder's only complaint about a sound file whose height was lowered. It comes after the last row.
_ROWS_LEFT_OVER = "extraneous bytes before marker 0xd9"

_MOST_REDUCTION = 8  # It is a power of two: the decoder has fast code for only those.
_SMALLEST_REDUCED_SIDE = 64


class JpegFrame(NamedTuple):
    """What the header of an 8-bit grey or colour JPEG says."""

    size: Size
    components: int
    height_at: int | None
    """The offset of the height field. None if lowering it would not make the decoder stop cleanly."""

    @classmethod
    def of(cls, data: bytes | memoryview) -> Self | None:
        """Return None for any other file, and for a header with anything unusual in it."""
        if data[:2] != b"\xff\xd8":
            return None
        at = 2
        frame_at = 0
        has_restarts = False
        try:
            while True:
                lead, marker, length = _SEGMENT.unpack_from(data, at)
                if lead != 0xFF:
                    return None
                if marker in HUFFMAN and not frame_at:
                    frame_at = at + _SEGMENT.size
                elif marker == _RESTART_INTERVAL:
                    has_restarts = True
                elif marker == START_OF_SCAN and frame_at:
                    break
                elif marker not in _SKIPPED_MARKERS:
                    return None
                at += 2 + length
            bits, height, width, components = FRAME_HEADER.unpack_from(data, frame_at)
            is_one_scan = data[at + _SEGMENT.size] == components
        except (struct.error, IndexError):
            return None
        is_usual = bits == 8 and components in (1, 3) and height and width
        if not (is_usual and tensorflow_reads("jpeg", (height, width), components)):
            return None
        can_stop_early = data[frame_at - 3] in SEQUENTIAL and is_one_scan and not has_restarts
        return cls((height, width), components, frame_at + 1 if can_stop_early else None)

    def part(
        self, data: bytes | memoryview, geometry: Geometry, channels: int | None, *, may_reduce: bool
    ) -> "JpegPart":
        """Plan the decode. It is exact, unless `may_reduce` lets a large crop decode at a smaller scale."""
        height, width = self.size
        crop = geometry.crop
        needed_rows = crop.top + crop.height + _ROWS_OF_CONTEXT
        height_patch = None
        if self.height_at and needed_rows < height:
            height_patch = self.height_at, needed_rows
            height = needed_rows
        if 1 in (channels, self.components):
            decoded_channels = 1
        elif crop[2:] == geometry.paste[2:]:
            decoded_channels = 3
        else:
            decoded_channels = RGBX
        reduction = _reduction(geometry) if may_reduce else 1
        if reduction > 1:
            geometry = _reduced(geometry, reduction)
        shape = -(-height // reduction), -(-width // reduction), decoded_channels
        return JpegPart(data, height_patch, shape, geometry)


class JpegPart(NamedTuple):
    """The top of a JPEG, perhaps at a smaller scale."""

    data: bytes | memoryview
    height_patch: tuple[int, int] | None
    """The offset of the height field, and the lower height to write there so that the decoder stops early."""
    shape: tuple[int, int, int]
    """Colour that will be resized is RGBX."""
    geometry: Geometry
    """The geometry, rescaled to the decoded part."""

    def decode_into(self, pixels: Pixels) -> bool:
        """Fill a contiguous array of this shape. Return False if the decoder has any complaint."""
        data, height_patch, (height, width, channels), geometry = self
        colours = _COLOUR_SPACES[channels]
        if height_patch:
            data = np.frombuffer(data, np.uint8).copy().data  # NumPy copies without the GIL.
            _HEIGHT.pack_into(data, *height_patch)
        try:
            if width == geometry.source[1]:
                simplejpeg.decode_jpeg(data, colours, buffer=pixels)
            else:  # The decoder takes the smallest scale that gives at least this size.
                simplejpeg.decode_jpeg(data, colours, min_height=height, min_width=width, buffer=pixels)
        except (ValueError, KeyError) as error:
            return bool(height_patch) and str(error).endswith(_ROWS_LEFT_OVER)
        return True


def _reduction(geometry: Geometry) -> int:
    """Return the decoder's reduction. The resizer still halves at least, so its filter shapes the result."""
    crop, paste = geometry.crop, geometry.paste
    most = min(
        crop.height // max(2 * paste.height, _SMALLEST_REDUCED_SIDE),
        crop.width // max(2 * paste.width, _SMALLEST_REDUCED_SIDE),
    )
    return min(1 << max(most.bit_length() - 1, 0), _MOST_REDUCTION)


def _reduced(geometry: Geometry, reduction: int) -> Geometry:
    """Round the crop's edges to reduced pixels. Each moves by at most a quarter of a pixel of the result."""
    start, end = geometry.crop.corners
    top, left, bottom, right = [(edge + reduction // 2) // reduction for edge in (*start, *end)]
    return geometry._replace(crop=Window(top, left, bottom - top, right - left))
