"""Arithmetic on channels. It is all in integers, so every machine and the serving graph agree on it."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfprep.images.picture import Pixels

# Wide intermediates are made for this many pixels at a time: they stay in the cache, and a huge
# image never needs several times its own memory.
_CHUNK_PIXELS = 1 << 16
_Wide: TypeAlias = NDArray[np.integer[Any]]


def with_channels(pixels: Pixels, channels: int) -> Pixels:
    """Return grey or RGB pixels as grey (`channels` is 1) or as RGB (3)."""
    if pixels.shape[2] == channels:
        return pixels
    if channels == 3:
        return np.stack([pixels[..., 0]] * 3, axis=2)
    return _in_row_chunks(_grey, pixels, 1)


def without_alpha(pixels: Pixels) -> Pixels:
    """Return a view of the grey or RGB channels."""
    return pixels[..., :-1] if pixels.shape[2] in (2, 4) else pixels


def is_transparent(pixels: Pixels) -> bool:
    """Return whether there is an alpha channel and anything shows through it."""
    return pixels.shape[2] in (2, 4) and bool(pixels[..., -1].min() < 255)


def on_white(pixels: Pixels) -> Pixels:
    """Return grey or RGB pixels, with any transparency composited over white."""
    if not is_transparent(pixels):
        return without_alpha(pixels)
    return _in_row_chunks(_over_white, pixels, pixels.shape[2] - 1)


def from_inverted_cmyk(pixels: Pixels) -> Pixels:
    """Return RGB from four channels in which 255 is no ink, rounded as TensorFlow rounds."""
    return _in_row_chunks(_under_black, pixels, 3)


def _grey(rgb: Pixels) -> _Wide:
    red, green, blue = (rgb[..., channel, None].astype(np.uint32) for channel in range(3))
    weighted: _Wide = 19595 * red + 38470 * green + 7471 * blue
    return (weighted + 32768) >> 16


def _over_white(pixels: Pixels) -> _Wide:
    alpha = pixels[..., -1:].astype(np.uint16)
    return (pixels[..., :-1] * alpha + (255 * (255 - alpha) + 127)) // 255


def _under_black(cmyk: Pixels) -> _Wide:
    return cmyk[..., :3] * cmyk[..., 3:].astype(np.uint16) // 255


def _in_row_chunks(function: Callable[[Pixels], _Wide], pixels: Pixels, channels: int) -> Pixels:
    height, width, _ = pixels.shape
    result = np.empty((height, width, channels), np.uint8)
    rows = max(1, _CHUNK_PIXELS // width)
    for top in range(0, height, rows):
        result[top : top + rows] = function(pixels[top : top + rows])
    return result
