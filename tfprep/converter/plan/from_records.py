"""Decides whether records are copied or converted anew, and which recipe then describes their images."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tfprep.converter.options import ConvertOptions, SchemaName
from tfprep.dataset.combining import joined_recipe, recipe_difference
from tfprep.dataset.manifest import Manifest
from tfprep.dataset.placed import PlacedFeatures
from tfprep.dataset.profile import Profile
from tfprep.errors import DataError, UsageError, some_of
from tfprep.images.compose import followed_by
from tfprep.images.recipe import Recipe
from tfprep.parser.role_names import CLASS_LIST_NAMES, best_match
from tfprep.parser.roles import Converting
from tfprep.parser.spec import FeatureSpec
from tfprep.schema.table import SCHEMAS, RecordSchema
from tfprep.sources.boxes.stored_lists import with_box_format
from tfprep.sources.model import Source
from tfprep.sources.options import SourceOptions
from tfprep.sources.record_rows import RecordRowReader
from tfprep.sources.record_samples import as_samples, profiles_of
from tfprep.sources.relabel import as_one_dataset, masks_need_new_ids

_FROM_THE_ORIGINALS = (
    "To change this, convert the original images, or else the files that `tfprep extract` writes."
)


def resolve_records(
    source: Source, options: ConvertOptions, reading: SourceOptions
) -> tuple[Source, ConvertOptions]:
    """Return records as one dataset to copy, or as samples if the options ask for more than a copy.

    The records' own settings fill in the options that were not given.
    """
    if not (options.needs_samples or reading.feature or reading.box_format or masks_need_new_ids(source)):
        return as_one_dataset(source), options
    profiles = _profiles(source, reading)
    name = options.schema or _usual_schema(profiles, options)
    schema = SCHEMAS[name]
    if schema.has_boxes or reading.box_format:
        profiles = with_box_format(profiles, reading.box_format)
    if not options.schema:
        _refuse_unread_box_classes(profiles)
    stranded = _stranded_features(profiles, schema, options.recipe)
    if stranded and not options.schema:
        raise DataError(
            f"{profiles[0].data.name}: the values of {some_of(stranded)} have places on the image, and "
            "cannot follow it into the new records. Store masks as PNG files, and points as the keypoints of "
            f"boxes. To convert without them, give --schema {name}."
        )
    source = as_samples(source, profiles, schema, {*schema.reserved_names, *stranded})
    assert source.recorded
    manifests = {profile.data.name: profile.manifest for profile in profiles}
    is_same_schema = all(manifest and manifest.record_schema is schema for manifest in manifests.values())
    first_label = source.recorded.first_id
    if not is_same_schema:
        first_label = max(first_label, schema.first_label)
    recorded = replace(source.recorded, first_label=first_label)
    options = replace(options, schema=name)
    if recorded.is_grey:
        options = replace(options, channels=options.channels or 1)
    if any(manifest and manifest.recipe for manifest in manifests.values()):
        second = replace(options.recipe, channels=options.channels or 3)
        recorded = replace(recorded, recipe=_whole_recipe(manifests, second))
    return replace(source, recorded=recorded), options


def _profiles(source: Source, reading: SourceOptions) -> list[Profile]:
    pixels = None if reading.feature is None else FeatureSpec.parse(reading.feature)
    profiles = profiles_of(source, Converting(pixels))
    if pixels and all(profile.manifest for profile in profiles):
        raise UsageError(
            f"--feature is for other people's records, and the manifest of {profiles[0].data.name} already "
            "says how its images are stored. Leave it out."
        )
    return profiles


def _refuse_unread_box_classes(profiles: Sequence[Profile]) -> None:
    for profile in profiles:
        unread = best_match(profile.other_features, CLASS_LIST_NAMES)
        if unread and profile.roles.boxes and not (profile.has_labels or profile.manifest):
            raise DataError(
                f"{profile.data.name}: {unread} may hold the classes of the boxes, but has no integer or "
                "text for each box. To convert the boxes without classes, give --schema detection."
            )


def _stranded_features(profiles: Sequence[Profile], schema: RecordSchema, recipe: Recipe) -> list[str]:
    """Return the features with a place on the image that would be lost, or kept as it moves."""
    names: set[str] = set()
    splits = {(profile.data.name, profile.split): profile for profile in profiles if not profile.manifest}
    for profile in splits.values():
        judge = PlacedFeatures(profile)
        placed = judge.among(profile.other_features)
        if placed and not judge.moves_an_image([recipe], turns_upright=True):
            placed -= RecordRowReader.for_schema(profile, schema).columns.keys()
        names |= placed
    return sorted(names)


def _whole_recipe(manifests: Mapping[str, Manifest | None], second: Recipe) -> Recipe:
    """Return the recipe from the original images to the new records. Raises `DataError` if there is none."""
    recipes = {}
    for name, manifest in manifests.items():
        first = manifest.recipe if manifest and manifest.recipe else Recipe()
        recipes[name] = _composed(name, first, second)
    conflict = recipe_difference(recipes)
    if conflict:
        raise DataError(
            f"No one recipe would lead from the original images to the new records, since {conflict}. "
            f"{_FROM_THE_ORIGINALS}"
        )
    whole = joined_recipe(recipes.values())
    assert whole, "every source has a name"
    return whole


def _composed(name: str, first: Recipe, second: Recipe) -> Recipe:
    """Return one recipe that does `first` and then `second`. Raises `DataError` if there is none."""
    if first.channels < second.channels:
        raise DataError(
            f"{name} holds grey images, and no one recipe makes an image grey and then colour. An export "
            "would give the model colours that training never saw. Give --channels 1, and then channels=3 "
            f"to tfprep.batches if the model needs three. {_FROM_THE_ORIGINALS}"
        )
    if second.value_range not in (None, first.value_range) or second.bands:
        raise DataError(
            f"{name} holds grey or colour images of 8 bits, to which --value-range and --bands cannot apply. "
            "Leave them out, or convert the original images."
        )
    both = followed_by(first, second)
    if both is None:
        raise DataError(
            f"The images of {name} were fitted to a size already, and no one recipe does that and then what "
            "--size, --fit and the crops ask for now. An export would prepare images otherwise than training "
            f"saw them. {_FROM_THE_ORIGINALS}"
        )
    is_default_storage = (second.encoding, second.quality) == (Recipe.encoding, Recipe.quality)
    stored = first if both == first and is_default_storage else second
    return replace(both, channels=second.channels, encoding=stored.encoding, quality=stored.quality)


def _usual_schema(profiles: Sequence[Profile], options: ConvertOptions) -> SchemaName:
    if any(profile.roles.boxes for profile in profiles):
        return "detection"
    if any(profile.counts_pixels for profile in profiles):
        return "segmentation"
    is_raw = all(profile.roles.raw for profile in profiles)
    return "raw" if is_raw and options.recipe.encoding == "auto" else "image"
