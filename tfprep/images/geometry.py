"""Where a recipe puts an image's pixels, in arithmetic that a graph can repeat exactly."""

from functools import lru_cache
from typing import NamedTuple

from tfprep.images.recipe import Recipe, Size

FRACTION_UNIT = 10_000
"""`crop_fraction` counts in steps of one over this."""

STRIP_FACTOR = 8
"""Where the width grows and the height shrinks by more than this, the height is resized first."""


class Window(NamedTuple):
    top: int
    left: int
    height: int
    width: int

    @property
    def corners(self) -> tuple[Size, Size]:
        """The (y, x) of its start, and of its end."""
        return (self.top, self.left), (self.top + self.height, self.left + self.width)

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)


class Geometry(NamedTuple):
    """`crop` of the upright `source` is resized onto `paste` of a plain `canvas`, which may then be flipped.

    `paste` may reach beyond the canvas, and is then clipped to it.
    """

    source: Size
    crop: Window
    paste: Window
    canvas: Size
    flipped_axes: tuple[int, ...] = ()
    """0 swaps top and bottom, and 1 swaps left and right."""

    @property
    def visible(self) -> Window:
        """The part of the canvas that shows the image, before any flip."""
        (top, left), (bottom, right) = self.paste.corners
        top, left = max(top, 0), max(left, 0)
        height = min(bottom, self.canvas[0]) - top
        width = min(right, self.canvas[1]) - left
        return Window(top, left, max(height, 0), max(width, 0))

    @property
    def crops(self) -> bool:
        """Whether some of the source is lost."""
        top, left, height, width = self.paste
        overflows = top < 0 or left < 0 or top + height > self.canvas[0] or left + width > self.canvas[1]
        return overflows or self.crop[2:] != self.source

    @property
    def height_comes_first(self) -> bool:
        """Whether resizing the width first would pass through a far larger image than either end."""
        crop, paste = self.crop, self.paste
        return paste.width > STRIP_FACTOR * crop.width and crop.height > STRIP_FACTOR * paste.height

    @property
    def is_identity(self) -> bool:
        whole = Window(0, 0, *self.source)
        return self.source == self.canvas and self.crop == self.paste == whole and not self.flipped_axes


@lru_cache(maxsize=1024)
def plan_geometry(recipe: Recipe, source: Size) -> Geometry:
    """Return what `recipe` does to an upright image of this size."""
    crops_to_fit = recipe.fit == "crop" and not recipe.short_side
    kept = _largest_within(recipe.size, source) if recipe.size and crops_to_fit else source
    steps = round(recipe.crop_fraction * FRACTION_UNIT)
    kept = _scaled(kept[0], steps, FRACTION_UNIT), _scaled(kept[1], steps, FRACTION_UNIT)
    if recipe.short_side:
        side = recipe.short_side
        resized = (side, side) if recipe.squash else _at_short_side(kept, side, recipe.max_side)
        return _cut_from_centre(source, kept, resized, recipe)
    if recipe.size:
        canvas = recipe.size
        resized = _largest_within(kept, canvas) if recipe.fit == "pad" else canvas
    elif recipe.max_side and max(kept) > recipe.max_side:
        canvas = resized = _largest_within(kept, (recipe.max_side, recipe.max_side))
    else:
        canvas = resized = kept
    return Geometry(source, _centred(kept, source), _centred(resized, canvas), canvas)


def is_at_short_side(recipe: Recipe, size: Size) -> bool:
    """Return whether a recipe with a `short_side` and no `size` can give an image of this size."""
    side = recipe.short_side or 0
    max_side = recipe.max_side
    if max_side and max(size) in (max_side - 1, max_side):
        return min(size) <= side
    return _at_short_side(size, side, max_side) == size


def _at_short_side(shape: Size, side: int, max_side: int | None) -> Size:
    """Return the resized shape, rounded as in torchvision or, where `max_side` limits it, as in DETR."""
    short, long = sorted(shape)
    if max_side is None or long * side <= max_side * short:
        return side * shape[0] // short, side * shape[1] // short
    exact = max_side * short / long
    if round(exact) == short:
        return shape
    new_short = max(1, round(exact))
    new_long = max(1, int(exact * long / short))  # In floats, this is at times one less than `max_side`.
    return (new_short, new_long) if shape[0] == short else (new_long, new_short)


def _cut_from_centre(source: Size, kept: Size, resized: Size, recipe: Recipe) -> Geometry:
    """Cut the canvas from the centre. Offsets round half to even, as in torchvision, or else down."""
    canvas = recipe.size or resized
    extra_rows = resized[0] - canvas[0]
    extra_columns = resized[1] - canvas[1]
    if recipe.cut_rounds_down:
        top, left = extra_rows // 2, extra_columns // 2
    else:
        top, left = _half_to_even(extra_rows), _half_to_even(extra_columns)
    return Geometry(source, _centred(kept, source), Window(-top, -left, *resized), canvas)


def _half_to_even(length: int) -> int:
    return length // 2 + (length % 4 == 3)


def _largest_within(shape: Size, bounds: Size) -> Size:
    """Return the largest size with the aspect ratio of `shape` that fits in `bounds`."""
    height = min(bounds[0], _scaled(shape[0], bounds[1], shape[1]))
    width = min(bounds[1], _scaled(shape[1], bounds[0], shape[0]))
    return height, width


def _scaled(length: int, numerator: int, denominator: int) -> int:
    """Return the scaled length, rounded half up and never less than one pixel."""
    return max(1, (2 * length * numerator + denominator) // (2 * denominator))


def _centred(inner: Size, outer: Size) -> Window:
    return Window((outer[0] - inner[0]) // 2, (outer[1] - inner[1]) // 2, *inner)
