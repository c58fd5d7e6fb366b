"""Shifting and flipping many small images at once, since a call for each would cost more than its pixels."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tfprep.images.picture import Pixels


def move_block(
    block: Pixels, shifts: NDArray[np.int64], flips: NDArray[np.bool_], pad_value: int, moved: Pixels
) -> None:
    """Fill `moved`, [N, H, W, C], with each image shifted and then flipped. The moves are [N, 2 axes]."""
    windows = _windows(block, int(np.abs(shifts).max()), pad_value)
    tops, lefts = (windows.shape[1] // 2 - shifts).T
    upside_down, mirrored = flips.T
    for is_mirrored in (False, True):
        rows = np.flatnonzero(mirrored == is_mirrored)
        shifted = windows[rows, tops[rows], lefts[rows]].reshape(-1, *block.shape[1:])
        moved[rows] = _mirrored(shifted) if is_mirrored else shifted
    moved[upside_down] = moved[upside_down, ::-1]


def _windows(block: Pixels, border: int, pad_value: int) -> Pixels:
    """Return a view of every shift of each image, as [N, top, left, H, W * C]."""
    count, height, width, channels = block.shape
    padded = block
    if border:
        padded = np.full((count, height + 2 * border, width + 2 * border, channels), pad_value, np.uint8)
        padded[:, border:-border, border:-border] = block
    rows = padded.reshape(count, height + 2 * border, -1)
    return sliding_window_view(rows, (height, width * channels), (1, 2))[:, :, ::channels]


def _mirrored(block: Pixels) -> Pixels:
    """Mirror each image. NumPy is fastest reversing one long run, so each channel is reversed whole."""
    pixels = block.reshape(-1, block.shape[3])
    backwards = np.empty_like(pixels)
    for channel in range(block.shape[3]):
        backwards[:, channel] = pixels[::-1, channel]
    return backwards.reshape(block.shape)[::-1, ::-1]
