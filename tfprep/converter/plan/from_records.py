"""Decides whether records are copied or converted anew, and which recipe then describes their images."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tfprep.converter.options import ConvertOptions, Schema
from tfprep.dataset.manifest import Manifest, agreed_recipe
from tfprep.dataset.profile import Profile
from tfprep.diagnostics import warn
from tfprep.diagnostics.convert import EncodeWarning
from tfprep.errors import some_of
from tfprep.images.recipe import Recipe
from tfprep.schema.table import SCHEMAS
from tfprep.sources.model import Source
from tfprep.sources.record_samples import as_samples, profiles_of
from tfprep.sources.relabel import as_one_dataset


def settle_records(source: Source, options: ConvertOptions) -> tuple[Source, ConvertOptions]:
    """Return records as one dataset to copy, or as samples if the options ask for more than a copy.

    What the options leave open then follows the records.
    """
    if not options.needs_samples:
        return as_one_dataset(source), options
    profiles = profiles_of(source)
    name = options.schema or _usual_schema(profiles, options)
    schema = SCHEMAS[name]
    source = as_samples(source, profiles, schema, schema.reserved_names)
    assert source.recorded
    manifests = {it.data.name: it.manifest for it in profiles}
    is_same_schema = all(it and it.record_schema is schema for it in manifests.values())
    first = source.recorded.first_id
    recorded = replace(
        source.recorded, first_label=first if is_same_schema else max(first, schema.first_label)
    )
    options = replace(options, schema=name)
    if earlier := [it.recipe for it in manifests.values() if it and it.recipe]:
        channels = options.channels or max(it.channels if it else 3 for it in _recipes(manifests))
        options = replace(options, channels=channels)
        recipe, is_true = _described(manifests, replace(options.recipe, channels=channels))
        recorded = replace(recorded, recipe=recipe)
        if not is_true or any(it.channels < channels for it in earlier):
            warn(EncodeWarning.RECIPES_DO_NOT_COMPOSE, names=some_of(manifests))
    return replace(source, recorded=recorded), options


def composed(first: Recipe, second: Recipe) -> Recipe | None:
    """Return one recipe that frames an image as these two do in turn, or None if there is none."""
    if not _reframes(second):
        stored = first if (second.encoding, second.quality) == (Recipe.encoding, Recipe.quality) else second
        return replace(first, channels=second.channels, encoding=stored.encoding, quality=stored.quality)
    both = replace(second, crop_fraction=round(first.crop_fraction * second.crop_fraction, 4))
    if first.size is None:  # The first kept the picture's proportions.
        if second.size or second.short_side or not (first.max_side or first.short_side):
            return both
        if first.max_side and not first.short_side and second.max_side and second.crop_fraction == 1:
            return replace(both, max_side=min(first.max_side, second.max_side))
        return None
    if second.size is None or second.short_side:
        return None
    if first.fit == second.fit == "stretch" and not first.short_side:
        return both
    (height, width), (new_height, new_width) = first.size, second.size
    side, rest = divmod((first.short_side or 0) * new_height, height)
    if height * new_width == width * new_height and second.crop_fraction == 1 and not rest:
        return replace(both, fit=first.fit, short_side=side or None, pad_value=first.pad_value)
    return None


def _reframes(recipe: Recipe) -> bool:
    return bool(recipe.size or recipe.max_side or recipe.short_side or recipe.crop_fraction < 1)


def _recipes(manifests: Mapping[str, Manifest | None]) -> list[Recipe | None]:
    return [manifest.recipe if manifest else None for manifest in manifests.values()]


def _described(manifests: Mapping[str, Manifest | None], second: Recipe) -> tuple[Recipe, bool]:
    """Return the recipe for the new manifest, and whether it is true of every image."""
    if not _reframes(second):
        agreed_recipe(manifests, overridden=["channels"])
    found = [composed(recipe or Recipe(), second) for recipe in _recipes(manifests)]
    framings = {it and replace(it, encoding=second.encoding, quality=second.quality) for it in found}
    return (found[0], True) if found[0] and len(framings) == 1 else (second, False)


def _usual_schema(profiles: Sequence[Profile], options: ConvertOptions) -> Schema:
    if any(profile.roles.boxes for profile in profiles):
        return "detection"
    if any(profile.counts_pixels for profile in profiles):
        return "segmentation"
    is_raw = all(profile.roles.raw for profile in profiles)
    return "raw" if is_raw and options.recipe.encoding == "auto" else "image"
