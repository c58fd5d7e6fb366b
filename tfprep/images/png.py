"""Reading PNG. Checking a file needs only inflating, so Pillow is loaded only to decode its pixels."""

import zlib
from functools import lru_cache, partial
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfprep.caching import cached_attribute
from tfprep.deflate import fast_zlib
from tfprep.images.orientation import UPRIGHT, turn_upright, turned_size
from tfprep.images.picture import (
    CORRUPT,
    FROM_16_BITS,
    NO_END_CHUNK,
    NONSTANDARD,
    ON_WHITE,
    ROTATED,
    TRUNCATED,
    BadImageError,
    Numbers,
    Picture,
    Pixels,
)
from tfprep.images.png_chunks import (
    END_CHUNK,
    GREY,
    GREY_ALPHA,
    PALETTE,
    RGB_ALPHA,
    SAMPLES,
    PngHeader,
    read_chunks,
    read_header,
)

# The interlaced passes: first row, first column, row step, column step.
_ADAM7 = ((0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1))
_FILTER_TYPES = bytes(range(5))
_BEFORE_STREAM = 8  # The chunk's length and its name.
_AFTER_STREAM = 4 + len(END_CHUNK)  # Its checksum, and the last chunk.
_IDAT_CRC = fast_zlib.crc32(b"IDAT")
_LARGEST_WINDOW = 1 << 15
_LIBPNG_READ = 8192
_MODE_OF_BYTES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}

_Pass: TypeAlias = tuple[int, int, int]
"""Where its rows start and end, and the bytes in each row, its filter type included."""


class _Rows(NamedTuple):
    """A file's inflated pixels, each row still filtered."""

    data: bytes
    is_standard: bool
    """False if libpng might object to how they were packed."""


class PngFile:
    format = "png"

    def __init__(self, data: bytes) -> None:
        self._header = header = read_header(data)
        self._chunks = read_chunks(data, header)
        self._picture: Picture | None = None
        self.stored_size = header.height, header.width
        self.orientation = self._chunks.orientation
        self.size = turned_size(self.stored_size, self._chunks.orientation)

    def can_keep(self, channels: int) -> bool:
        header, chunks = self._header, self._chunks
        if chunks.repairs or chunks.orientation != UPRIGHT or header.depth == 16:
            return False
        if channels == 1 and header.colour not in (GREY, GREY_ALPHA):
            return False  # TensorFlow converts to grey differently, and returns a palette's indices.
        if chunks.transparency or header.colour in (GREY_ALPHA, RGB_ALPHA):
            return not self.picture().repairs
        return self._rows.is_standard

    def picture(self) -> Picture:
        if self._picture is None:
            self._picture = self._decoded_picture()
        return self._picture

    def _decoded_picture(self) -> Picture:
        numbers, alpha = self._colours_and_alpha(uncompressed_stream(self._rows.data))
        if alpha is not None and alpha.min() == 255:
            alpha = None
        repairs = set(self._chunks.repairs)
        if not self._rows.is_standard:
            repairs.add(NONSTANDARD)
        if self._header.depth == 16:
            repairs.add(FROM_16_BITS)
        if self.orientation != UPRIGHT:
            repairs.add(ROTATED)
        if alpha is not None:
            repairs.add(ON_WHITE)
            alpha = turn_upright(alpha, self.orientation)
        upright = turn_upright(numbers, self.orientation)
        return Picture(upright, True, tuple(sorted(repairs)), alpha, white=0xFFFF)

    def stored_pixels(self) -> Pixels:
        """Decode as TensorFlow does: grey or RGB, unrotated, without alpha, and the high byte of 16 bits."""
        numbers, _ = self._colours_and_alpha(b"".join(self._chunks.stream))
        return _high_bytes(numbers)

    def _colours_and_alpha(self, stream: bytes) -> tuple[Numbers, Pixels | None]:
        """Return grey or RGB of 8 or 16 bits, and 8-bit alpha if the file has any transparency."""
        header = self._header
        key = self._chunks.transparency
        samples = self._samples(stream)
        if header.colour == PALETTE or header.depth < 8:
            samples = self._colour_table().take(samples[..., 0], axis=0)
        elif key:
            is_opaque = (samples != np.frombuffer(key, ">u2")).any(axis=2, keepdims=True)
            return samples, is_opaque * np.uint8(255)
        if samples.shape[2] in (2, 4):
            return samples[..., :-1], _high_bytes(samples[..., -1:])
        return samples, None

    def _samples(self, stream: bytes) -> NDArray[Any]:
        """Return the stored numbers: palette indices, or samples of the file's depth."""
        depth = self._header.depth
        count = SAMPLES[self._header.colour]
        unfiltered = partial(unfilter, stream, self._header)
        if depth < 8:
            return unfiltered("P", f"P;{depth}")
        if count * depth // 8 in _MODE_OF_BYTES:
            return unfiltered().view(">u2").astype(np.uint16) if depth == 16 else unfiltered()
        mode = _MODE_OF_BYTES[count]  # Pillow has no wider pixels, but can pick either byte of each sample.
        return unfiltered(mode, f"{mode};16B").astype(np.uint16) << 8 | unfiltered(mode, f"{mode};16L")

    def _colour_table(self) -> Pixels:
        """Return the colour of each sample value. Indices past the palette are black, as in libpng."""
        key = self._chunks.transparency
        alpha = np.full((256, 1), 255, np.uint8)
        if self._header.colour == PALETTE:
            colours = np.frombuffer(self._chunks.palette.ljust(3 * 256, b"\0"), np.uint8).reshape(256, 3)
            alpha[: len(key), 0] = np.frombuffer(key, np.uint8)
        else:
            white = (1 << self._header.depth) - 1
            colours = (np.arange(256) * (255 // white)).astype(np.uint8)[:, None]
            alpha[int.from_bytes(key) & white] = 0
        return np.hstack([colours, alpha]) if key else colours

    @cached_attribute
    def _rows(self) -> _Rows:
        return _inflate(self._chunks.stream, self._header, is_cut=NO_END_CHUNK in self._chunks.repairs)


class PngPattern(NamedTuple):
    """The bytes before a PNG's only chunk of pixels. Many files from one writer have the same."""

    header: PngHeader
    preamble: bytes
    may_be_transparent: bool

    @classmethod
    def of(cls, data: bytes) -> Self | None:
        """Return None unless the file is a sound PNG with one chunk of pixels, just before its end."""
        try:
            header = read_header(data)
            chunks = read_chunks(data, header)
        except BadImageError:
            return None
        has_alpha = bool(chunks.transparency) or header.colour in (GREY_ALPHA, RGB_ALPHA)
        preamble = data[: -(_BEFORE_STREAM + len(chunks.stream[0]) + _AFTER_STREAM)]
        pattern = cls(header, preamble, has_alpha)
        return pattern if len(chunks.stream) == 1 and pattern.stream_of(data) else None

    def stream_of(self, data: bytes) -> bytes:
        """Return a file's compressed rows. Empty unless it is the preamble, one sound chunk, and the end."""
        preamble = self.preamble
        if not data.startswith(preamble):
            return b""
        stream = data[len(preamble) + _BEFORE_STREAM : -_AFTER_STREAM]
        length = len(stream).to_bytes(4)
        checksum = fast_zlib.crc32(stream, _IDAT_CRC).to_bytes(4)
        return stream if data == b"".join((preamble, length, b"IDAT", stream, checksum, END_CHUNK)) else b""

    def matches(self, data: bytes) -> bool:
        """Return whether a file has this pattern, and its pixels pass every check of `PngFile`."""
        stream = self.stream_of(data)
        try:
            return bool(stream) and _inflate([stream], self.header).is_standard
        except BadImageError:
            return False


def _high_bytes(numbers: Numbers) -> Pixels:
    return numbers if numbers.dtype == np.uint8 else (numbers >> 8).astype(np.uint8)


def unfilter(stream: bytes, header: PngHeader, mode: str = "", layout: str = "") -> Pixels:
    """Decode compressed rows to the bytes of each pixel, or as Pillow's `mode` and `layout` say."""
    from PIL import Image

    height, width, depth, colour, interlaced = header
    mode = mode or _MODE_OF_BYTES[SAMPLES[colour] * depth // 8]
    try:
        # Call the codec directly, so that Pillow's process-wide limits and leniencies do not apply.
        image = Image.frombytes(mode, (width, height), stream, "zip", layout or mode, interlaced)
    except ValueError as error:
        raise BadImageError(CORRUPT, f"the PNG's pixels do not decode ({error})") from error
    return np.frombuffer(image.tobytes(), np.uint8).reshape(height, width, -1)


def uncompressed_stream(rows: bytes) -> bytes:
    """Wrap inflated rows for `unfilter`, whose codec takes only a zlib stream."""
    return zlib.compress(rows, 0)


def _inflate(chunks: list[bytes], header: PngHeader, *, is_cut: bool = False) -> _Rows:
    """Return the inflated rows. Raises `BadImageError` unless every row is there."""
    stream = b"".join(chunks)
    passes, expected = _layout(header)
    inflate = fast_zlib.decompressobj()
    try:
        lines = inflate.decompress(stream, expected + 1)
    except fast_zlib.error as error:
        raise BadImageError(CORRUPT, f"the PNG's pixels do not inflate ({error})") from error
    if len(lines) < expected:
        reason = TRUNCATED if is_cut else CORRUPT
        raise BadImageError(reason, f"the PNG holds {len(lines):,} of its {expected:,} bytes of pixels")
    for start, end, stride in passes:
        if lines[start:end:stride].translate(None, _FILTER_TYPES):
            raise BadImageError(CORRUPT, "a row of the PNG names an unknown filter")
    if len(lines) > expected or not inflate.eof or inflate.unused_data:
        return _Rows(lines[:expected], is_standard=False)
    window = 256 << (stream[0] >> 4)
    if window > _LARGEST_WINDOW:
        raise BadImageError(CORRUPT, "the PNG's pixels state an impossible window size")
    is_wide_enough = window == _LARGEST_WINDOW or window >= expected
    return _Rows(lines, is_wide_enough or _stays_in_window(chunks, passes))


@lru_cache(maxsize=64)
def _layout(header: PngHeader) -> tuple[list[_Pass], int]:
    """Return the passes of the inflated pixels, and the size of them all."""
    bits = header.depth * SAMPLES[header.colour]
    grids = _ADAM7 if header.interlaced else ((0, 0, 1, 1),)
    passes = []
    end = 0
    for top, left, down, across in grids:
        rows = len(range(top, header.height, down))
        columns = len(range(left, header.width, across))
        if rows and columns:
            start = end
            stride = 1 + (columns * bits + 7) // 8
            end += rows * stride
            passes.append((start, end, stride))
    return passes, end


def _stays_in_window(chunks: list[bytes], passes: list[_Pass]) -> bool:
    """Return whether the stream inflates in libpng's steps, with only the window size that it declares."""
    pieces = (chunk[at : at + _LIBPNG_READ] for chunk in chunks for at in range(0, len(chunk), _LIBPNG_READ))
    inflate = zlib.decompressobj(wbits=0)
    try:
        for start, end, stride in passes:
            for _ in range(start, end, stride):
                missing = stride
                while missing:
                    missing -= len(inflate.decompress(inflate.unconsumed_tail or next(pieces, b""), missing))
    except zlib.error:
        return False
    return True
