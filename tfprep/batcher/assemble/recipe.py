"""What is left to do to stored images, given what the caller asks for and what convert has done already."""

from collections.abc import Collection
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
    size = options.size or (_stored_size(profile) if crops_at_random else None)
    sides = size or profile.image_shape
    if options.augment and sides and options.augment.shift >= min(sides[:2]):
        raise UsageError(
            f"--augment shift={options.augment.shift} can move an image of {sides[0]}x{sides[1]} wholly out "
            "of view. Give fewer pixels."
        )
    fit, filter, short_side = options.fit, options.filter, None
    if size or scales:
        filter = filter or _stored(profile, ["filter"]).filter
    if options.short_side and not crops_at_random:
        short_side = _remaining_short_side(profile, options.short_side, size)
    elif size and not (fit or crops_at_random):
        stored = _stored(profile, ["fit", "short_side"])
        fit = stored.fit
        # Images that convert cut to a size have had their short side already.
        if stored.short_side and not _stored(profile, ["size"]).size:
            short_side = stored.short_side_for(size)
    kept = _stored(profile, ["crop_fraction"]).crop_fraction if options.crop_fraction else 1
    if options.crop_fraction and options.crop_fraction > kept:
        raise DataError(
            f"--crop-fraction is {options.crop_fraction:g}, but {profile.data.name} holds only the central "
            f"{kept:g} of each side. Give at most that, or convert the images again with a larger one."
        )
    return Recipe(
        size,
        fit or "stretch",
        filter or "bilinear",
        crop_fraction=(options.crop_fraction or 1) / kept,
        short_side=short_side,
        max_side=None if size else _max_side(profile, options),
        pad_value=_pad_value(profile, options.pad_value, fit),
    )


def _max_side(profile: Profile, options: ContentOptions) -> int | None:
    """A stored limit on the longer side goes with any short side."""
    if options.max_side or not options.short_side:
        return options.max_side
    recipes = (shard.manifest.recipe for shard in profile.shards if shard.manifest)
    if not any(recipe and recipe.short_side and recipe.max_side for recipe in recipes):
        return None
    return _stored(profile, ["max_side"]).max_side


def _pad_value(profile: Profile, asked: int | None, fit: Fit | None) -> int:
    require_padding(asked, fit)
    if fit != "pad":
        return 0
    stored = _stored(profile, ["pad_value"])
    if asked is None:
        return stored.pad_value
    if stored.size and stored.fit == "pad" and asked != stored.pad_value:
        raise DataError(
            f"{profile.data.name} holds images that are padded with {stored.pad_value} already. "
            f"Leave out --pad-value, or convert them again with --pad-value {asked}."
        )
    return asked


def _stored(profile: Profile, needed: Collection[str]) -> Recipe:
    """Return convert's recipe. Several datasets must agree on the `needed` fields, and only on those."""
    try:
        return profile.recipe(overridden={field.name for field in fields(Recipe)} - {*needed}) or Recipe()
    except DataError as error:
        if {"fit", "filter"}.isdisjoint(needed):
            raise
        raise DataError(f"{error} Or give `fit` and `filter` to tfprep.batches.") from None


def _stored_size(profile: Profile) -> Size:
    if profile.image_shape is None:
        raise UsageError("--augment crop resizes each crop to one size. Give --size as well, such as 224.")
    return profile.image_shape[:2]


def _remaining_short_side(profile: Profile, asked: int, size: Size | None) -> int | None:
    """Return the short side that puts the stored images at the scale of `asked` for the whole ones."""
    recipes = (shard.manifest.recipe for shard in profile.shards if shard.manifest)
    were_cut = any(recipe and recipe.short_side and recipe.size for recipe in recipes)
    stored = _stored(profile, ["size", "short_side"] if were_cut else [])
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
