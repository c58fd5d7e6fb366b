"""Decoding many small PNG files with one call to the codec, whose set-up costs more than their rows."""

from collections.abc import Sequence

from tfprep.deflate import fast_zlib
from tfprep.images.colour import without_alpha
from tfprep.images.picture import BadImageError, Pixels
from tfprep.images.png import PngPattern, uncompressed_stream, unfilter
from tfprep.images.png_chunks import PALETTE, SAMPLES, PngHeader
from tfprep.magic import PNG_SIGNATURE

MOST_FILE_BYTES = 16_000
_MOST_PIXEL_BYTES = 64 * 64 * 4


def decode_block(files: Sequence[bytes]) -> Pixels | None:
    """Return [N, H, W, C] with what `decode` gives for each file.

    Return None unless all are small, sound PNGs of 8-bit samples that differ in their pixels alone.
    """
    if not files[0].startswith(PNG_SIGNATURE) or max(map(len, files)) > MOST_FILE_BYTES:
        return None
    pattern = PngPattern.of(files[0])
    if pattern is None or not _is_small_and_plain(pattern.header):
        return None
    streams = list(map(pattern.stream_of, files))
    if not all(streams):
        return None
    header = pattern.header
    stride = 1 + header.width * SAMPLES[header.colour]
    size = header.height * stride
    try:
        images = [fast_zlib.decompress(stream, fast_zlib.MAX_WBITS, size + 1) for stream in streams]
    except fast_zlib.error:
        return None
    if set(map(len, images)) != {size}:
        return None
    # The files become one tall image. Each has a black row above it, which is what its filters assume.
    tall = header._replace(height=len(files) * (header.height + 1))
    try:
        pixels = unfilter(uncompressed_stream(bytes(stride).join([b"", *images])), tall)
    except BadImageError:
        return None
    return without_alpha(pixels).reshape(len(files), header.height + 1, header.width, -1)[:, 1:]


def _is_small_and_plain(header: PngHeader) -> bool:
    is_small = header.height * header.width * SAMPLES[header.colour] <= _MOST_PIXEL_BYTES
    return is_small and header.depth == 8 and header.colour != PALETTE and not header.interlaced
