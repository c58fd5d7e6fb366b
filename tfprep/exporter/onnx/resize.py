"""Antialiased resizing as matrix products, on which every runtime agrees.

ONNX's own `Resize` will not do: OpenVINO gives other pixels when it antialiases, and TensorRT refuses it.
One matrix for a whole axis would be nearly all zeros. So the new pixels are made in blocks, each from the
window of old pixels that its kernels reach. Time and memory then follow the request and the result.
"""

import math
from collections.abc import Callable

from tfprep.exporter.onnx.graph import Value
from tfprep.exporter.steps import TIE, Resampling
from tfprep.images.recipe import FILTER_RADII, Filter

_LARGEST_BLOCK = 16
"""The new pixels in a block. More would multiply more zeros, and fewer would gather more pixels twice."""


def resize(images: Value, sizes: Resampling[Value], filter: Filter, *, may_stretch: bool) -> Value:
    """Resize uint8 [N, H, W, C] images that hold just the pixels that `sizes` needs."""
    if not may_stretch:
        return _width_then_height(images, sizes, filter)
    swaps = sizes.height_comes_first()
    order = images.constant([1, 0], "int64").where(swaps, [0, 1])
    resized = _width_then_height(_swapped_if(images, swaps), sizes.take(order), filter)
    return _swapped_if(resized, swaps)


def _swapped_if(images: Value, swaps: Value) -> Value:
    """Swap height and width if `swaps` holds. TensorRT refuses an `If` whose branches differ in shape."""
    batch = images.length()
    size = images.sizes(1, 3)
    channels = images.length(3)
    one_row = images.constant([1], "int64").concat(images.length(1) * images.length(2))
    swapped = images.reshape(batch, size.where(swaps, one_row), channels).transpose(0, 2, 1, 3)
    return swapped.reshape(batch, size.take([1, 0]).where(swaps, size), channels)


def _width_then_height(images: Value, sizes: Resampling[Value], filter: Filter) -> Value:
    """Resize in two passes, each with its axis in front. Transposing a matrix rotates the axes fastest."""
    batch, height, width, channels = (images.length(axis) for axis in range(4))
    columns = images.reshape(batch * height, width * channels).transpose(1, 0)
    columns = _resample(columns.reshape(width, -1), sizes.take([1]), filter)
    # Keep a tie as a half: the second pass could double an error of one level made here.
    columns = (_rounded(columns - TIE) + _rounded(columns + TIE)) / 2
    rows = columns.reshape(-1, height).transpose(1, 0)
    rows = _rounded(_resample(rows, sizes.take([0]), filter)).cast("uint8")
    return rows.reshape(-1, batch).transpose(1, 0).reshape(batch, sizes.visible_size, channels)


def _resample(rows: Value, axis: Resampling[Value], filter: Filter) -> Value:
    """Return float32 [visible, M] from the [needed, M] rows."""
    old_size, new_size, visible_start, visible_size, margin = axis
    # Short rows get small blocks, or the weights would be far larger than the pixels.
    block = (rows.length(1) // _LARGEST_BLOCK).at_least(1).at_most(_LARGEST_BLOCK)
    blocks = (visible_size + block - 1) // block
    new_pixels = visible_start + (blocks * block).arange().at_most(visible_size - 1).reshape(blocks, block, 1)

    offset = axis.first_needed(visible_start)
    window_size = (block * old_size // new_size + 2 * margin + 1).at_most(rows.length())
    starts = (axis.first_needed(new_pixels.take(0, 1)) - offset).at_most(rows.length() - window_size)
    windows = starts + window_size.arange()

    # Integers keep the distance between two centres exact, however large the image.
    old_pixels = (windows + offset).unsqueeze(1)
    gaps = (2 * old_pixels + 1 - old_size) * new_size - (2 * new_pixels + 1 - new_size) * old_size
    unit = 2 * old_size.at_least(new_size)
    gaps = gaps.apply("Abs").at_most(FILTER_RADII[filter] * unit)
    weights = _KERNELS[filter](gaps.cast("float32") / unit.cast("float32"))
    weights = weights / weights.reduce("Sum", 2).unsqueeze(2)

    resampled = weights.apply("MatMul", rows.take(windows).cast("float32"))
    return resampled.reshape(blocks * block, -1).window([0], visible_size, [0])


def _triangle(distance: Value) -> Value:
    return 1 - distance


def _cubic(distance: Value) -> Value:
    """Keys' kernel, with a = -0.5."""
    near = (1.5 * distance - 2.5) * distance * distance + 1
    far = ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
    return near.where(distance < 1, far)


def _lanczos(distance: Value) -> Value:
    angle = (math.pi * distance).at_least(1e-3)
    return angle.apply("Sin") / angle * (angle / FILTER_RADII["lanczos"]).apply("Sin") / angle


_KERNELS: dict[Filter, Callable[[Value], Value]] = {
    "bilinear": _triangle,
    "bicubic": _cubic,
    "lanczos": _lanczos,
}
"""Each takes distances up to its radius, where it is 0."""


def _rounded(values: Value) -> Value:
    return (values + 0.5).apply("Floor").apply("Clip", values.like(0), values.like(255))
