"""The segments of a JPEG file, found as libjpeg finds them."""

import re
import struct
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from tfprep.images.orientation import EXIF_PREFIX, UPRIGHT, read_orientation
from tfprep.images.picture import CORRUPT, TRUNCATED, BadImageError
from tfprep.magic import JPEG_SIGNATURE

END_MARKER = b"\xff\xd9"
SEQUENTIAL = (0xC0, 0xC1)
PROGRESSIVE = 0xC2
HUFFMAN = (*SEQUENTIAL, PROGRESSIVE)
"""The frame types of everyday JPEG: baseline, extended and progressive."""
ARITHMETIC = (0xC9, 0xCA)
LOSSLESS = 0xC3
START_OF_SCAN = 0xDA
FRAME_HEADER = struct.Struct(">BHHB")
"""Bits, height, width and the number of components."""

_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_START = 0xD8
_END = 0xD9
_JFIF = 0xE0
_EXIF = 0xE1
_ADOBE = 0xEE
# A marker that has a length. Searching for it skips fill bytes, stray bytes and markers without one.
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")
_SMOOTHED_COEFFICIENTS = 10


class JpegHeader(NamedTuple):
    frame_type: int
    bits: int
    height: int
    width: int
    sampling: bytes
    """A byte for each component: its horizontal and vertical sampling factors."""
    orientation: int
    is_adobe: bool
    scan_start: int


def read_header(data: bytes) -> JpegHeader:
    frame_type = 0
    frame = b""
    orientation = None
    is_adobe = False
    for marker, start, end in _segments(data):
        if marker in _FRAMES and not frame_type:
            frame_type = marker
            frame = data[start:end]
        elif marker == _EXIF and orientation is None and data.startswith(EXIF_PREFIX, start):
            orientation = read_orientation(data[start:end])
        elif marker == _ADOBE and data.startswith(b"Adobe", start):
            is_adobe = True
    if len(frame) < FRAME_HEADER.size:
        raise BadImageError(CORRUPT, "the JPEG has no frame header")
    bits, height, width, components = FRAME_HEADER.unpack_from(frame)
    if not (height and width and components) or len(frame) != FRAME_HEADER.size + 3 * components:
        raise BadImageError(CORRUPT, "the JPEG's frame header holds an impossible size")
    sampling = frame[FRAME_HEADER.size + 1 :: 3]
    return JpegHeader(frame_type, bits, height, width, sampling, orientation or UPRIGHT, is_adobe, end)


def with_tidy_header(data: bytes, header: JpegHeader) -> bytes:
    """Return the file without the harmless header faults that libjpeg warns of.

    The decoder reports only its first warning, so one of these would hide damage further on.
    """
    parts = [JPEG_SIGNATURE[:2]]
    for marker, start, end in _segments(data):
        body = data[start:end]
        if marker == _JFIF and body.startswith(b"JFIF\0") and len(body) > 5:
            body = b"JFIF\0\1" + body[6:]  # The only major version there is.
        elif marker == START_OF_SCAN and header.frame_type in SEQUENTIAL and len(body) > 3:
            body = body[:-3] + b"\x00\x3f\x00"  # Some phones leave these unused fields at zero.
        elif _JFIF < marker <= 0xEF and marker != _ADOBE:
            continue
        parts += data[start - 4 : start], body
    return b"".join((*parts, data[header.scan_start :]))


def lacks_scans(data: bytes, header: JpegHeader) -> bool:
    """Return whether a progressive file ends before its coarsest detail is exact.

    Decoders then smooth its blocks to hide that, and each version of libjpeg does so in its own way.
    """
    if header.frame_type != PROGRESSIVE:
        return False
    exact: set[tuple[int, int]] = set()
    for marker, start, end in _markers(data):
        if marker == _END:
            break
        if marker == START_OF_SCAN and min(end, len(data)) - start > 3:
            body = data[start:end]
            components = body[1:-3:2]
            first, last, bits = body[-3:]
            if bits & 0x0F == 0:  # No lower bit is left for a later scan.
                exact.update(product(components, range(first, min(last + 1, _SMOOTHED_COEFFICIENTS))))
    return len(exact) < len(header.sampling) * _SMOOTHED_COEFFICIENTS


def _segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield the header's markers, up to and including the first scan's. Raises `BadImageError`."""
    for marker, start, end in _markers(data):
        if marker in (_START, _END):
            at = start - 2
            raise BadImageError(CORRUPT, f"the JPEG starts again or ends at byte {at:,}, before any pixels")
        if end > len(data):
            break
        yield marker, start, end
        if marker == START_OF_SCAN:
            return
    raise BadImageError(TRUNCATED, f"the JPEG ends before its pixels, after {len(data):,} bytes")


def _markers(data: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield each marker with the span of its body, which may reach past the end of the data."""
    end = 2
    while match := _MARKER.search(data, end):
        at = match.end()
        end = at + max(int.from_bytes(data[at : at + 2]), 2)
        yield data[at - 1], at + 2, end
