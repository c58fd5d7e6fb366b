"""The recipe's interpreter for pixels: channels, then crop, resize and pad."""

from functools import partial

import numpy as np

from tfprep.images.colour import on_white, with_channels
from tfprep.images.geometry import Geometry, Window, plan_geometry
from tfprep.images.picture import Pixels
from tfprep.images.recipe import Filter, Recipe
from tfprep.images.resize import INTAKE, Resizer, Step, lent_resizer, run
from tfprep.images.strips import is_strip, resize_strip


def apply_recipe(pixels: Pixels, recipe: Recipe) -> Pixels:
    """Return upright pixels of one to four channels as the model gets them. May return the same array."""
    return apply_geometry(pixels, recipe, plan_geometry(recipe, (pixels.shape[0], pixels.shape[1])))


def apply_geometry(pixels: Pixels, recipe: Recipe, geometry: Geometry) -> Pixels:
    """Like `apply_recipe`, for a caller that has planned the geometry already."""
    pixels = on_white(pixels)
    if geometry.is_identity:
        return with_channels(pixels, recipe.channels)
    canvas = np.empty((*geometry.canvas, recipe.channels), np.uint8)
    with lent_resizer(recipe.filter) as resizer:
        run(paint_steps(pixels, resizer, geometry, canvas, recipe.pad_value))
    return canvas


def decode_buffer(resizer: Resizer, geometry: Geometry, shape: tuple[int, int, int]) -> Pixels:
    """Return scratch memory to decode into. If whole rows are resized, it saves `paint_steps` a copy."""
    top, _, _, width = geometry.crop
    is_resized_in_place = top == 0 and width == shape[1] and 1 not in geometry.flipped_axes
    return resizer.scratch(INTAKE if is_resized_in_place else "decoded", *shape)


def paint_steps(
    pixels: Pixels, resizer: Resizer, geometry: Geometry, canvas: Pixels, pad_value: int = 0
) -> list[Step]:
    """Plan to apply `geometry` to the pixels, into a contiguous canvas such as a row of a batch.

    The pixels are grey, RGB or RGBX, and are not read until the steps run.
    """
    _, crop, paste, size, flipped_axes = geometry
    steps: list[Step] = []
    # Colour becomes grey first, and grey becomes RGB last: the same values, for a third of the work.
    if canvas.shape[2] == 1 < pixels.shape[2]:
        colour = pixels[crop.slices]
        pixels = resizer.scratch("grey", crop.height, crop.width, 1)
        steps.append(partial(_make_grey, colour, pixels))
        crop = Window(0, 0, crop.height, crop.width)
    if crop[2:] == paste[2:]:
        return [*steps, partial(_place, pixels[crop.slices], geometry, canvas, pad_value)]
    if is_strip(geometry):
        steps.append(partial(_place_strip, pixels[crop.slices], geometry, resizer.filter, canvas, pad_value))
        return steps
    shape = paste.height, paste.width, min(pixels.shape[2], 3)
    if paste == (0, 0, *size) and shape == canvas.shape and 0 not in flipped_axes:
        return steps + resizer.steps(pixels, crop, canvas, mirror=1 in flipped_axes)
    resized = resizer.scratch("paste", *shape)
    steps += resizer.steps(pixels, crop, resized)
    return [*steps, partial(_place, resized, geometry, canvas, pad_value)]


def _make_grey(colour: Pixels, grey: Pixels) -> None:
    grey[:] = with_channels(colour, 1)


def _place_strip(crop: Pixels, geometry: Geometry, filter: Filter, canvas: Pixels, pad_value: int) -> None:
    _place(resize_strip(crop, geometry, filter), geometry._replace(paste=geometry.visible), canvas, pad_value)


def _place(pixels: Pixels, geometry: Geometry, canvas: Pixels, pad_value: int) -> None:
    """Put pixels that have the size of `geometry.paste` on the canvas, and flip it."""
    _, _, paste, size, flipped_axes = geometry
    channels = canvas.shape[2]
    row_step = -1 if 0 in flipped_axes else 1
    column_step = -1 if 1 in flipped_axes else 1
    target = canvas[::row_step, ::column_step]
    if paste != (0, 0, *size):
        shown = geometry.visible
        pixels = pixels[Window(shown.top - paste.top, shown.left - paste.left, *shown[2:]).slices]
        target = target[shown.slices]
        if shown[2:] != size:
            canvas.fill(pad_value)
    if 1 in flipped_axes or pixels.shape[2] != channels:
        # NumPy would copy these a pixel at a time, which takes six times as long as a channel at a time.
        for channel in range(channels):
            target[..., channel] = pixels[..., channel % pixels.shape[2]]
    else:
        target[:] = pixels
