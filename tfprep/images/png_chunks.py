"""The chunks of a PNG file, checked by the same rules as in libpng, which is TensorFlow's decoder."""

import struct
import zlib
from dataclasses import dataclass, field
from typing import NamedTuple

from tfprep.images.orientation import UPRIGHT, read_orientation
from tfprep.images.picture import (
    CORRUPT,
    FIRST_FRAME,
    HUGE_METADATA,
    NO_END_CHUNK,
    NONSTANDARD,
    TRUNCATED,
    UNSUPPORTED,
    ZERO_FILLED,
    BadImageError,
)
from tfprep.magic import PNG_SIGNATURE

GREY, RGB, PALETTE, GREY_ALPHA, RGB_ALPHA = 0, 2, 3, 4, 6
SAMPLES = {GREY: 1, RGB: 3, PALETTE: 1, GREY_ALPHA: 2, RGB_ALPHA: 4}
END_CHUNK = b"\0\0\0\0IEND\xae\x42\x60\x82"
MOST_METADATA_BYTES = 1 << 20
"""The limit after inflating. Pillow refuses a larger chunk, and any decoder pays for it in every epoch."""

_DEPTHS = {
    GREY: (1, 2, 4, 8, 16),
    RGB: (8, 16),
    PALETTE: (1, 2, 4, 8),
    GREY_ALPHA: (8, 16),
    RGB_ALPHA: (8, 16),
}
_HEADER = struct.Struct(">I4sIIBBBBBI")
_CHUNK_START = struct.Struct(">I4s")
_FRAMING_BYTES = 12


class PngHeader(NamedTuple):
    height: int
    width: int
    depth: int
    colour: int
    interlaced: bool


@dataclass
class Chunks:
    """What the chunks after the header hold."""

    stream: list[bytes] = field(default_factory=list)
    """The compressed pixels, in pieces."""
    palette: bytes = b""
    transparency: bytes = b""
    orientation: int = UPRIGHT
    metadata_bytes: int = 0
    repairs: set[str] = field(default_factory=set)
    """Why the file cannot be stored as it is, though its pixels may be whole."""


def read_header(data: bytes) -> PngHeader:
    if len(data) < len(PNG_SIGNATURE) + _HEADER.size:
        raise BadImageError(TRUNCATED, f"the PNG ends inside its header, after {len(data)} bytes")
    length, name, width, height, depth, colour, method, filtering, interlace, checksum = _HEADER.unpack_from(
        data, len(PNG_SIGNATURE)
    )
    if name == b"CgBI":
        raise BadImageError(UNSUPPORTED, "Apple's CgBI variant of PNG; save it as a standard PNG")
    if (length, name) != (13, b"IHDR") or checksum != zlib.crc32(data[12:29]):
        raise BadImageError(CORRUPT, "the PNG header fails its checksum")
    if depth not in _DEPTHS.get(colour, ()):
        raise BadImageError(CORRUPT, f"PNG has no colour type {colour} with {depth} bits")
    if not width or not height or method or filtering or interlace > 1:
        raise BadImageError(CORRUPT, "the PNG header holds an impossible size or method")
    return PngHeader(height, width, depth, colour, bool(interlace))


def read_chunks(data: bytes, header: PngHeader) -> Chunks:
    """Walk the file and check every checksum. Damage that spares the picture is noted as a repair."""
    chunks = Chunks()
    start = len(PNG_SIGNATURE) + _HEADER.size
    previous = b"IHDR"
    while previous != b"IEND" and not data.startswith(END_CHUNK, start):
        length, name = _CHUNK_START.unpack(data[start : start + 8].ljust(8, b"\0"))
        end = start + length + _FRAMING_BYTES
        if end > len(data) or not name.isalpha():
            if name == b"IDAT" or not chunks.stream:
                reason = TRUNCATED if name.isalpha() or start + 8 > len(data) else CORRUPT
                raise BadImageError(reason, f"the PNG's chunks break off at byte {start:,} of {len(data):,}")
            chunks.repairs.add(NO_END_CHUNK)
            break
        body = data[start + 8 : end - 4]
        if zlib.crc32(body, zlib.crc32(name)) != int.from_bytes(data[end - 4 : end]):
            if name == b"tRNS" or (name[:1].isupper() and name != b"IEND"):
                fault = f"PNG chunk {name.decode()} at byte {start:,} fails its checksum"
                raise BadImageError(ZERO_FILLED if data.endswith(bytes(16)) else CORRUPT, fault)
            chunks.repairs.add(NONSTANDARD)
        elif name == b"IDAT":
            if chunks.stream and previous != name:
                chunks.repairs.add(NONSTANDARD)
            chunks.stream.append(body)
        elif name != b"IEND" or body:
            _read_metadata_chunk(chunks, header, name, body)
            _count_metadata_bytes(chunks, name, body)
        start = end
        previous = name
    if not chunks.stream or (header.colour == PALETTE and not chunks.palette):
        raise BadImageError(CORRUPT, f"the PNG has no {'palette' if chunks.stream else 'pixels'}")
    return chunks


def _read_metadata_chunk(chunks: Chunks, header: PngHeader, name: bytes, body: bytes) -> None:
    """Note what a chunk other than the pixels means for the picture."""
    if name == b"PLTE":
        if chunks.palette or chunks.stream or len(body) % 3 or not 0 < len(body) <= 3 * 256:
            chunks.repairs.add(NONSTANDARD)
        else:
            chunks.palette = body
    elif name == b"tRNS":
        if chunks.transparency or chunks.stream or not _fits_as_transparency(body, chunks, header):
            chunks.repairs.add(NONSTANDARD)
        else:
            chunks.transparency = body
    elif name == b"eXIf":
        chunks.orientation = read_orientation(body)
    elif name in (b"acTL", b"fcTL", b"fdAT"):
        chunks.repairs.add(FIRST_FRAME)
    elif name[:1].isupper() or name[2:3].islower():  # Unknown but critical, or with the reserved bit set.
        chunks.repairs.add(NONSTANDARD)


def _count_metadata_bytes(chunks: Chunks, name: bytes, body: bytes) -> None:
    if name != b"fdAT" and HUGE_METADATA not in chunks.repairs:
        chunks.metadata_bytes += _inflated_size(name, body)
        if chunks.metadata_bytes > MOST_METADATA_BYTES:
            chunks.repairs.add(HUGE_METADATA)


def _fits_as_transparency(body: bytes, chunks: Chunks, header: PngHeader) -> bool:
    if header.colour == PALETTE:
        return 0 < len(body) <= len(chunks.palette) // 3
    return header.colour in (GREY, RGB) and len(body) == 2 * SAMPLES[header.colour]


def _inflated_size(name: bytes, body: bytes) -> int:
    """Return the size of a chunk's content, counted no further than just past the limit."""
    if name not in (b"zTXt", b"iCCP", b"iTXt") or len(body) > MOST_METADATA_BYTES:
        return len(body)
    after_keyword = body.partition(b"\0")[2]
    if name != b"iTXt":
        packed = after_keyword[1:]
    elif after_keyword.startswith(b"\1"):
        packed = after_keyword[2:].split(b"\0", 2)[-1]
    else:
        return len(body)
    try:
        return len(zlib.decompressobj().decompress(packed, MOST_METADATA_BYTES + 1))
    except zlib.error:  # Decoders skip metadata that does not inflate.
        return len(body)
