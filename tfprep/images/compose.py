"""Combines two successive recipes into one, so that an export can start from the original image."""

from dataclasses import replace

from tfprep.images.geometry import plan_geometry
from tfprep.images.recipe import Recipe, Size


def followed_by(first: Recipe, second: Recipe) -> Recipe | None:
    """Return one recipe that crops and resizes as `first` and then `second` do, or None if there is none."""
    resizes = second.size or second.short_side or second.max_side
    if not resizes and second.crop_fraction == 1:
        return first
    if resizes:
        first = replace(first, filter=second.filter)
    if first.size:
        return _cut_again(first, first.size, second)
    fraction = _product(first.crop_fraction, second.crop_fraction)
    if second.size or second.short_side:
        return replace(
            first,
            size=second.size,
            fit=second.fit,
            pad_value=second.pad_value,
            short_side=second.short_side,
            max_side=second.max_side,
            crop_fraction=fraction,
        )
    # The second crop shortens the first recipe's sides. The lower of the two `max_side` limits then applies.
    short_side = _cropped(first.short_side, second.crop_fraction)
    limits = [_cropped(first.max_side, second.crop_fraction), second.max_side]
    max_side = min(filter(None, limits), default=None)
    if short_side and max_side:
        short_side = min(short_side, max_side)
    return replace(first, short_side=short_side, max_side=max_side, crop_fraction=fraction)


def _cropped(side: int | None, crop_fraction: float) -> int | None:
    if side is None:
        return None
    return plan_geometry(Recipe(crop_fraction=crop_fraction), (side, side)).canvas[0]


def _product(fraction: float, other: float) -> float:
    return round(fraction * other, 4)


def _cut_again(first: Recipe, size: Size, second: Recipe) -> Recipe | None:
    """Return `followed_by(first, second)` where `first` gives every image this size."""
    geometry = plan_geometry(second, size)
    crop, paste, canvas = geometry.crop, geometry.paste, geometry.canvas
    scales = paste.height / crop.height, paste.width / crop.width
    shown = canvas[0] / scales[0], canvas[1] / scales[1]  # In pixels of the first recipe's result.
    share = min(1.0, shown[0] / size[0])
    is_padded = geometry.visible[2:] != canvas
    keeps_proportions = _are_close(scales[0] * shown[1], canvas[1])
    cuts_evenly = _are_close(share * size[1], shown[1])

    if first.short_side and keeps_proportions and not is_padded:
        short_side = max(*canvas, round(first.short_side * scales[0]))
        return replace(first, size=canvas, short_side=short_side)
    if first.short_side or is_padded or not cuts_evenly:
        return None
    if first.fit != "stretch" and not keeps_proportions:
        return None
    if first.fit == "pad" and share < 1:
        return None
    return replace(first, size=canvas, crop_fraction=_product(first.crop_fraction, share))


def _are_close(one: float, other: float) -> bool:
    """Return whether two lengths differ only by the rounding to whole pixels."""
    return abs(one - other) <= max(1.0, 0.01 * other)
