"""The recipe for reading stored images: what the caller asks for, less what convert has already done."""

from collections.abc import Collection, Iterator
from dataclasses import fields

from tfprep.batcher.options import ContentOptions
from tfprep.dataset.profile import Profile
from tfprep.errors import DataError, UsageError
from tfprep.images.recipe import Fit, Recipe, Size, require_padding


def reading_recipe(profile: Profile, options: ContentOptions) -> Recipe | None:
    """Return how to crop and resize the stored images, or None to leave them as they are."""
    scales = options.short_side or options.max_side
    if not (options.size or scales or options.crop_fraction or options.augment):
        return None
    crops_at_random = bool(options.augment and options.augment.crop)
    size = options.size
    if crops_at_random and not size:
        size = _stored_size(profile)
    _require_shift_in_view(profile, options, size)
    fit = options.fit
    filter = options.filter
    short_side = None
    if size or scales:
        filter = filter or _stored_recipe(profile, ["filter"]).filter
    if options.short_side and not crops_at_random:
        short_side = _remaining_short_side(profile, options.short_side, size)
    elif size and not (fit or crops_at_random):
        stored = _stored_recipe(profile, ["fit", "short_side"])
        fit = stored.fit
        # If convert cut the images to a size, it has already applied the short side.
        if stored.short_side and not _stored_recipe(profile, ["size"]).size:
            short_side = stored.short_side_for(size)
    crop_fraction = _remaining_crop_fraction(profile, options.crop_fraction)
    max_side = None if size else _max_side(profile, options)
    return Recipe(
        size,
        fit or "stretch",
        filter or "bilinear",
        crop_fraction=crop_fraction,
        short_side=short_side,
        max_side=max_side,
        pad_value=_pad_value(profile, options.pad_value, fit),
    )


def _require_shift_in_view(profile: Profile, options: ContentOptions, size: Size | None) -> None:
    sides = size or profile.image_shape
    if options.augment and sides and options.augment.shift >= min(sides[:2]):
        raise UsageError(
            f"--augment shift={options.augment.shift} can move an image of {sides[0]}x{sides[1]} wholly out "
            "of view. Give fewer pixels."
        )


def _remaining_crop_fraction(profile: Profile, asked: float | None) -> float:
    """Return the fraction of the stored images that shows the fraction `asked` of the originals."""
    if not asked:
        return 1.0
    kept = _stored_recipe(profile, ["crop_fraction"]).crop_fraction
    if asked > kept:
        raise DataError(
            f"--crop-fraction is {asked:g}, but {profile.data.name} holds only the central "
            f"{kept:g} of each side. Give at most that, or convert the images again with a larger one."
        )
    return asked / kept


def _max_side(profile: Profile, options: ContentOptions) -> int | None:
    """Return the limit on the longer side. `short_side` alone inherits one that convert paired with it."""
    if options.max_side or not options.short_side:
        return options.max_side
    if not any(recipe.short_side and recipe.max_side for recipe in _shard_recipes(profile)):
        return None
    return _stored_recipe(profile, ["max_side"]).max_side


def _pad_value(profile: Profile, asked: int | None, fit: Fit | None) -> int:
    require_padding(asked, fit)
    if fit != "pad":
        return 0
    stored = _stored_recipe(profile, ["pad_value"])
    if asked is None:
        return stored.pad_value
    if stored.size and stored.fit == "pad" and asked != stored.pad_value:
        raise DataError(
            f"{profile.data.name} holds images that are padded with {stored.pad_value} already. "
            f"Leave out --pad-value, or convert them again with --pad-value {asked}."
        )
    return asked


def _stored_recipe(profile: Profile, needed: Collection[str]) -> Recipe:
    """Return convert's recipe. Several datasets must agree on the `needed` fields, and only on those."""
    overridden = {field.name for field in fields(Recipe)} - set(needed)
    try:
        return profile.recipe(overridden=overridden) or Recipe()
    except DataError as error:
        if {"fit", "filter"}.isdisjoint(needed):
            raise
        raise DataError(f"{error} Or give `fit` and `filter` to tfprep.batches.") from None


def _shard_recipes(profile: Profile) -> Iterator[Recipe]:
    for shard in profile.shards:
        if shard.manifest and shard.manifest.recipe:
            yield shard.manifest.recipe


def _stored_size(profile: Profile) -> Size:
    if profile.image_shape is None:
        raise UsageError("--augment crop resizes each crop to one size. Give --size as well, such as 224.")
    return profile.image_shape[:2]


def _remaining_short_side(profile: Profile, asked: int, size: Size | None) -> int | None:
    """Return the short side that gives the stored images the scale that `asked` would give the originals."""
    were_cut = any(recipe.short_side and recipe.size for recipe in _shard_recipes(profile))
    stored = _stored_recipe(profile, ["size", "short_side"] if were_cut else [])
    if not (stored.size and stored.short_side):
        return asked
    if asked == stored.short_side and size in (None, stored.size):
        return None
    side = max(1, round(min(stored.size) * asked / stored.short_side))
    if size and max(size) > side:
        raise DataError(
            f"{profile.data.name} holds only the central {stored.size[0]}x{stored.size[1]} of its images at "
            f"a short side of {stored.short_side}, which is too little for this --size and --short-side. "
            "Leave out --short-side, or convert the images again without --size."
        )
    return side
