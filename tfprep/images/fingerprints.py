"""Fingerprints that recognise a picture after it is saved again, resized, greyed or brightened.

A fingerprint holds the coarse directions of the edges in a grey thumbnail. Directions survive changes of
brightness, and a frame or a letterbox counts for no more than any other edge.

Every sum here is of whole numbers that float32 holds exactly, so all machines give the same fingerprints.
"""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfprep.images.colour import on_white
from tfprep.images.picture import Pixels
from tfprep.images.recipe import Size
from tfprep.images.resize import resize

_SIDE = 32  # Of the thumbnail. A smaller picture is taken as it is.
_FREQUENCIES = 11
EDGES_SHAPE = (2, _FREQUENCIES, _FREQUENCIES)
"""The slopes across and down, each by its frequency down and across."""
_EDGES = 2 * _FREQUENCIES**2
FINGERPRINT_BYTES = _EDGES + 1

Fingerprints: TypeAlias = NDArray[np.uint8]
"""[N, FINGERPRINT_BYTES]: a picture's edges as int8, and then its slack. Zeros stand for no picture.

The slack is how far the likeness of a copy may fall short of 1, in thousandths.
"""

_Floats: TypeAlias = NDArray[np.float32]

# The slack is interpolated from the share of the thumbnail that shows detail: (shares, slacks). The likeness
# of different photos stays under 0.8, but different digits or garments on a plain ground reach 0.99, most
# often in tiny pictures.
_SLACK = ((0.45, 0.7), (7, 150))
_SLACK_IF_TINY = ((0.8, 0.95), (7, 80))
_TINY_SIDE = 64
_LEAST_SIDE = 8  # Anything smaller has too few edges to be told apart by them.

_LUMA = np.array([77, 150, 29], np.float32)
_AT_ONCE = 128  # Pictures. With more, the working arrays would not fit in the CPU's cache.


class PictureThumbnail(NamedTuple):
    """All that a fingerprint needs of a picture."""

    pixels: Pixels
    """Grey or RGB."""
    is_tiny: bool

    @classmethod
    def of(cls, pixels: Pixels, full_size: Size | None = None) -> Self:
        """Accepts one to four channels. `full_size` is the original size, if the decoder has reduced it."""
        pixels = on_white(pixels)
        if _is_tiny(full_size or (pixels.shape[0], pixels.shape[1])):
            return cls(pixels, True)
        return cls(resize(pixels, (_SIDE, _SIDE), "bilinear"), False)


def _is_tiny(size: Size) -> bool:
    return max(size) <= _TINY_SIDE


def no_fingerprints(count: int) -> Fingerprints:
    return np.zeros((count, FINGERPRINT_BYTES), np.uint8)


def fingerprints(thumbnails: Sequence[PictureThumbnail | None]) -> Fingerprints:
    """Return a row for each thumbnail. Many take far less time together than one by one."""
    by_shape = defaultdict(list)
    for row, thumbnail in enumerate(thumbnails):
        if thumbnail is not None:
            by_shape[thumbnail.pixels.shape, thumbnail.is_tiny].append((row, thumbnail.pixels))
    result = no_fingerprints(len(thumbnails))
    for (_, tiny), members in by_shape.items():
        rows, pictures = zip(*members, strict=True)
        result[list(rows)] = _of_stack(np.stack(pictures), tiny)
    return result


def fingerprints_of_block(block: Pixels) -> Fingerprints:
    """Return a row for each picture of a grey or RGB [N, H, W, C] array."""
    if _is_tiny((block.shape[1], block.shape[2])):
        return _of_stack(block, tiny=True)
    return fingerprints([PictureThumbnail.of(pixels) for pixels in block])


def _of_stack(stack: Pixels, tiny: bool) -> Fingerprints:
    result = no_fingerprints(len(stack))
    if min(stack.shape[1:3]) < _LEAST_SIDE:
        for row, pixels in enumerate(stack):
            result[row] = _exact(pixels)
        return result
    _, height, width = _small_and_grey(stack[:1]).shape
    finder = _EdgeFinder(min(len(stack), _AT_ONCE), height, width)
    details = np.empty(len(stack), np.float32)
    for start in range(0, len(stack), _AT_ONCE):
        rows = slice(start, start + _AT_ONCE)
        edges, details[rows] = finder.spectra(_small_and_grey(stack[rows]))
        edges *= 127 / np.abs(edges).max(axis=1, keepdims=True, initial=1)
        result[rows, :-1].view(np.int8)[:] = np.rint(edges)
    shares, slacks = _SLACK_IF_TINY if tiny else _SLACK
    result[:, -1] = np.rint(np.interp(details, shares, slacks))
    is_blank = ~result[:, :-1].any(axis=1)
    for row in np.flatnonzero(is_blank).tolist():  # A blank picture has only its colour.
        result[row] = _exact(stack[row, :1, :1])
    return result


def _exact(pixels: Pixels) -> Fingerprints:
    """Return a fingerprint that matches only identical pixels."""
    rgb = np.broadcast_to(pixels, (*pixels.shape[:2], 3))
    return np.frombuffer(hashlib.shake_128(rgb.tobytes()).digest(_EDGES) + b"\1", np.uint8)


def _small_and_grey(stack: Pixels) -> NDArray[Any]:
    count, height, width, channels = stack.shape
    grey = stack if channels == 1 else np.rint(stack.reshape(-1, 3) @ _LUMA / 256)
    grey = grey.reshape(count, height, width)
    if max(height, width) <= _SIDE:
        return grey
    summed = _overlaps(height).T @ grey @ _overlaps(width)
    return np.asarray(np.rint(summed / np.float32(height * width)))


@cache
def _overlaps(length: int) -> _Floats:
    """Return how much of each pixel lies in each of the thumbnail's. A column adds up to `length`."""
    old = np.arange(length)[:, None] * _SIDE
    new = np.arange(_SIDE) * length
    shared = np.minimum(old + _SIDE, new + length) - np.maximum(old, new)
    return np.asarray(np.maximum(shared, 0), np.float32)


class _EdgeFinder:
    """Finds the edges of a few grey pictures at a time. It reuses its memory, which halves the time."""

    def __init__(self, most: int, height: int, width: int) -> None:
        self._width = width
        self._down = _cosines(height).T.copy()
        self._across = _cosines(width)
        is_inside = np.outer(self._down[0] > 0, self._across[:, 0] > 0)
        self._inside = is_inside.ravel().astype(np.float32)
        # The pictures are one long row, which is several times faster. Slopes across seams get no weight.
        self._row = np.zeros(most * height * width + width + 1, np.float32)
        self._memory = np.empty(4 * most * height * width, np.float32)

    def spectra(self, grey: NDArray[Any]) -> tuple[_Floats, _Floats]:
        """Return the frequencies of each picture's edge directions, and the share of it that has any edge."""
        count, height, width = grey.shape
        memory = self._memory[: 4 * grey.size].reshape(2, 2, count, -1)
        slopes, scratch = memory
        steepness, spare = scratch
        self._find_slopes(grey, slopes, scratch)

        np.square(slopes, out=scratch)
        steepness += spare
        np.sqrt(steepness, out=steepness)
        np.rint(steepness, out=steepness)
        np.greater(steepness, 1, out=spare)
        mean, detail = scratch @ self._inside / self._inside.sum()

        steepness += (mean / 2 + 2)[:, None]
        slopes *= np.divide(16, steepness, out=spare)
        directions = np.rint(slopes, out=slopes)
        by_row = directions.reshape(-1, width) @ self._across
        spectra = self._down @ by_row.reshape(2, count, height, -1).swapaxes(0, 1)
        return spectra.reshape(count, -1), detail

    def _find_slopes(self, grey: NDArray[Any], slopes: _Floats, scratch: _Floats) -> None:
        """Fill `slopes` with those across and down, from the diagonals of each square of four pixels."""
        width = self._width
        row = self._row[: grey.size + width + 1]
        row[: grey.size] = grey.ravel()
        falling, rising = scratch.reshape(2, -1)
        across, down = slopes.reshape(2, -1)
        np.subtract(row[width + 1 :], row[: -width - 1], out=falling)
        np.subtract(row[1:-width], row[width:-1], out=rising)
        np.add(falling, rising, out=across)
        np.subtract(falling, rising, out=down)


@cache
def _cosines(length: int) -> _Floats:
    """Return [length, frequency] weights for the slopes between so many pixels. The last row is zero."""
    angles = np.pi * np.outer(np.arange(0.5, length - 1), range(_FREQUENCIES)) / (length - 1)
    weights = np.zeros((length, _FREQUENCIES), np.float32)
    weights[:-1] = np.rint(30 * np.cos(angles))
    return weights
