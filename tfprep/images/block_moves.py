"""Shifting and flipping many small images at once, since a call for each would cost more than its pixels."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tfprep.images.picture import Pixels


def move_block(block: Pixels, shifts: NDArray[np.int64], flips: NDArray[np.bool_], pad_value: int) -> Pixels:
    """Return a new [N, H, W, C], with each image shifted and then flipped. The moves are [N, 2 axes]."""
    moved = _shifted(block, shifts, pad_value) if shifts.any() else block.copy()
    upside_down, mirrored = flips.T
    moved[upside_down] = moved[upside_down, ::-1]
    moved[mirrored] = _mirrored(moved[mirrored])
    return moved


def _shifted(block: Pixels, shifts: NDArray[np.int64], pad_value: int) -> Pixels:
    count, height, width, channels = block.shape
    border = int(np.abs(shifts).max())
    padded = np.full((count, height + 2 * border, width + 2 * border, channels), pad_value, np.uint8)
    padded[:, border:-border, border:-border] = block
    rows = padded.reshape(count, height + 2 * border, -1)
    windows = sliding_window_view(rows, (height, width * channels), (1, 2))
    tops, lefts = (border - shifts).T
    shifted: Pixels = windows[np.arange(count), tops, lefts * channels]
    return shifted.reshape(block.shape)


def _mirrored(block: Pixels) -> Pixels:
    """Mirror each image. NumPy is fastest reversing one long run, so each channel is reversed whole."""
    pixels = block.reshape(-1, block.shape[3])
    backwards = np.empty_like(pixels)
    for channel in range(block.shape[3]):
        backwards[:, channel] = pixels[::-1, channel]
    return backwards.reshape(block.shape)[::-1, ::-1]
