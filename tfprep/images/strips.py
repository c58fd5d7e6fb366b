"""Resizing a long, thin image, where the usual way would need far more memory than the image and the result.

A short side of 256 turns 1x8000 pixels into 256x2,048,000, of which a crop keeps a sliver. And stretching
8000x1 to a square passes through 8000 full-width rows, if the width is resized first.
"""

import math

import numpy as np

from tfprep.images.geometry import STRIP_FACTOR, Geometry
from tfprep.images.picture import Pixels
from tfprep.images.recipe import FILTER_RADII, Filter


def is_strip(geometry: Geometry) -> bool:
    is_mostly_cut = math.prod(geometry.paste[2:]) > STRIP_FACTOR**2 * math.prod(geometry.canvas)
    return is_mostly_cut or geometry.height_comes_first


def resize_strip(crop: Pixels, geometry: Geometry, filter: Filter) -> Pixels:
    """Return the visible part of the resized crop, as grey or RGB."""
    pixels = crop[..., :3]
    paste, visible = geometry.paste, geometry.visible
    spans = [
        (paste.height, visible.top - paste.top, visible.height),
        (paste.width, visible.left - paste.left, visible.width),
    ]
    boxes = {}
    for axis, (resized_length, first, count) in enumerate(spans):
        scale = crop.shape[axis] / resized_length
        reach = FILTER_RADII[filter] * max(1, scale)
        start = max(0, math.floor(first * scale - reach))
        stop = math.ceil((first + count) * scale + reach)
        pixels = pixels.swapaxes(0, axis)[start:stop].swapaxes(0, axis)
        boxes[axis] = first * scale - start, (first + count) * scale - start, count
    axes = (0, 1) if geometry.height_comes_first else (1, 0)
    for axis in axes:
        pixels = _resize_rows(pixels.swapaxes(0, axis), *boxes[axis], filter).swapaxes(0, axis)
    return pixels


def _resize_rows(pixels: Pixels, top: float, bottom: float, count: int, filter: Filter) -> Pixels:
    """Resize the span from `top` to `bottom` to `count` rows."""
    from PIL import Image

    height, width, channels = pixels.shape
    image = Image.fromarray(pixels.reshape(height, width * channels))
    box = 0, top, image.width, min(bottom, height)
    resized = image.resize((image.width, count), Image.Resampling[filter.upper()], box)
    return np.asarray(resized).reshape(count, width, channels)
