"""Encodes pixels as files that TensorFlow decodes, and holds the size limits of its decoders."""

import struct
import zlib
from typing import Literal, TypeAlias

import numpy as np
import simplejpeg

from tfprep.images.picture import Pixels
from tfprep.images.png_chunks import GREY, RGB
from tfprep.images.recipe import DEFAULT_QUALITY, Size
from tfprep.magic import PNG_SIGNATURE

StoredFormat: TypeAlias = Literal["jpeg", "png", "raw"]

_DECODER_LIMIT = 1 << 29  # TensorFlow refuses a JPEG with this many values, or a PNG with this many pixels.
_LONGEST_JPEG_SIDE = 65_500  # libjpeg's limit.
_LONGEST_PNG_SIDE = 1_000_000  # libpng's limit.
_MOST_RAW_BYTES = 2_000_000_000  # An Example must stay below 2 GiB.
_SMALL_SIDE = 200
_PNG_FILTER_UP = 2


def tensorflow_reads(format: str, size: Size, channels: int) -> bool:
    """Return whether TensorFlow's decoder for this format accepts an image of this size."""
    pixels = size[0] * size[1]
    if format == "jpeg":
        return pixels * channels < _DECODER_LIMIT and max(size) <= _LONGEST_JPEG_SIDE
    if format == "raw":
        return pixels * channels <= _MOST_RAW_BYTES
    return pixels < _DECODER_LIMIT and max(size) <= _LONGEST_PNG_SIDE


def encode(pixels: Pixels, format: StoredFormat, quality: int = DEFAULT_QUALITY) -> bytes:
    """Return grey or RGB pixels as a file without metadata, or as row-major bytes."""
    if format == "jpeg":
        return _jpeg(pixels, quality)
    return _png(pixels) if format == "png" else pixels.tobytes()


def _jpeg(pixels: Pixels, quality: int) -> bytes:
    if pixels.shape[2] == 1:
        colours = "GRAY"
        sampling = "Gray"
    else:
        # Halved chroma is what cameras and TensorFlow write, and decodes much faster. But a small image has
        # no colour detail to spare, and above the default quality the halving would be the main loss.
        halved = quality <= DEFAULT_QUALITY and min(pixels.shape[:2]) >= _SMALL_SIDE
        colours = "RGB"
        sampling = "420" if halved else "444"
    data: bytes = simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), quality, colours, sampling, False)
    return data


def _png(pixels: Pixels) -> bytes:
    """Use one filter and run-length deflate: nearly as small as an adaptive encoder, and much faster."""
    height, width, channels = pixels.shape
    rows = pixels.reshape(height, width * channels)
    filtered = np.empty((height, 1 + width * channels), np.uint8)
    filtered[:, 0] = _PNG_FILTER_UP
    filtered[0, 1:] = rows[0]
    np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
    codec = zlib.compressobj(strategy=zlib.Z_RLE)
    stream = codec.compress(filtered.data) + codec.flush()
    return png_file(stream, (height, width), 8, GREY if channels == 1 else RGB)


def png_file(stream: bytes, size: Size, depth: int, colour: int) -> bytes:
    """Return the file that holds these deflated rows."""
    header = struct.pack(">IIBB3x", size[1], size[0], depth, colour)
    return b"".join(
        (PNG_SIGNATURE, *_chunk(b"IHDR", header), *_chunk(b"IDAT", stream), *_chunk(b"IEND", b""))
    )


def _chunk(name: bytes, body: bytes) -> tuple[bytes, ...]:
    return len(body).to_bytes(4), name, body, zlib.crc32(body, zlib.crc32(name)).to_bytes(4)
