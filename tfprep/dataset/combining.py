"""Several datasets as one: what their manifests agree on, and words for how they differ."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import fields, replace

from tfprep.dataset.manifest import Manifest, Split
from tfprep.diagnostics.records import DatasetWarning
from tfprep.errors import DataError, some_of
from tfprep.images.recipe import Recipe
from tfprep.parser import keys
from tfprep.schema.labels import Classes

# These recipe fields decide how pixels are stored, and not which pixels a model sees.
_STORAGE_FIELDS = ("encoding", "quality")
# These are set only where the source needed them, so an unset one agrees with any value.
_DECODING_FIELDS = ("value_range", "bands")


def combined_manifest(manifests: Collection[Manifest | None]) -> Manifest | None:
    """Return one manifest for all the datasets, without whatever they disagree on.

    Returns None if a dataset has no manifest, or if their schemas differ.
    """
    known = [manifest for manifest in manifests if manifest]
    if len(known) < len(manifests) or len({manifest.schema for manifest in known}) != 1:
        return None
    first, *others = known
    if not others:
        return first
    classes = Classes.agreed(manifest.class_list for manifest in known) or Classes((), first.first_label)
    recipes = [manifest.recipe for manifest in known]
    recipe = None if _differing_fields(recipes) else joined_recipe(recipes)
    splits = {name: _combined_split(known, name) for manifest in known for name in manifest.splits}
    combined = replace(
        first,
        classes=classes.names,
        first_label=classes.first,
        recipe=recipe,
        splits=splits,
        multi_label=any(manifest.multi_label for manifest in known),
        shuffled=False,  # One dataset follows the other.
    )
    for other in others:
        combined = _without_differences(combined, other)
    return combined


def _without_differences(manifest: Manifest, other: Manifest) -> Manifest:
    """Drop the image shape, keypoints, source ids, extra features and targets not shared by `other`."""
    if manifest.image_shape != other.image_shape:
        manifest = replace(manifest, image_shape=None)
    if _keypoint_names(manifest) != _keypoint_names(other):
        manifest = replace(manifest, keypoints=None)
    if manifest.source_ids != other.source_ids:
        manifest = replace(manifest, source_ids={})
    extra_features = {
        name: kind for name, kind in manifest.extra_features.items() if other.extra_features.get(name) == kind
    }
    targets = tuple(name for name in manifest.targets if name in other.targets)
    return replace(manifest, extra_features=extra_features, targets=targets)


def annotation_conflict(manifests: Mapping[str, Manifest | None]) -> str | None:
    """Say how the keypoints or masks of the datasets' boxes differ, if they do."""
    kinds = {}
    for name, manifest in manifests.items():
        if manifest and manifest.record_schema and manifest.record_schema.has_boxes:
            kinds[_keypoint_names(manifest), keys.OBJECT_MASK in manifest.extra_features] = name
    if len(kinds) < 2:
        return None
    findings = []
    for (points, has_masks), name in kinds.items():
        keypoints = f"the keypoints {some_of(points, 20)}" if points else "no keypoints"
        findings.append(f"{name} has {keypoints} and {'masks' if has_masks else 'no masks'}")
    return (
        f"The datasets' boxes differ in their keypoints or masks: {'; '.join(findings)}. Convert their "
        "images with the same --keep-keypoints and --keep-masks, and the same keypoints in the same order."
    )


def _keypoint_names(manifest: Manifest) -> tuple[str, ...]:
    """Return the keypoints' names. Edges are only used for drawing, so datasets may differ in them."""
    return manifest.keypoints.names if manifest.keypoints else ()


def agreed_recipe(
    manifests: Mapping[str, Manifest | None], overridden: Collection[str] = ()
) -> Recipe | None:
    """Return the recipe that the datasets share, ignoring those without one. `manifests` is by name.

    Raises `DataError` if they differ in a field that is not among the `overridden` ones.
    """
    conflict = recipe_conflict(manifests, overridden)
    if conflict:
        raise DataError(DatasetWarning.DATASET_RECIPES_DIFFER.value.format(found=conflict))
    return joined_recipe(manifest.recipe for manifest in manifests.values() if manifest)


def joined_recipe(recipes: Iterable[Recipe | None]) -> Recipe | None:
    """Return the first recipe, with the value range and the bands that any of them has."""
    known = [recipe for recipe in recipes if recipe]
    if not known:
        return None
    value_range = bands = None
    for recipe in known:
        value_range = value_range or recipe.value_range
        bands = bands or recipe.bands
    return replace(known[0], value_range=value_range, bands=bands)


def recipe_conflict(manifests: Mapping[str, Manifest | None], overridden: Collection[str] = ()) -> str | None:
    """Say how the datasets' recipes differ, if they do in a field that is not `overridden`."""
    recipes = {name: manifest.recipe for name, manifest in manifests.items() if manifest and manifest.recipe}
    return recipe_difference(recipes, overridden)


def recipe_difference(recipes: Mapping[str, Recipe], overridden: Collection[str] = ()) -> str | None:
    """Say how the named recipes differ, if they do in a field that is not `overridden`."""
    differing = [name for name in _differing_fields(recipes.values()) if name not in overridden]
    if not differing:
        return None
    return ", and ".join(f"{name} has {_flags(recipe, differing)}" for name, recipe in recipes.items())


def _differing_fields(recipes: Collection[Recipe | None]) -> list[str]:
    differing = []
    names = [option.name for option in fields(Recipe) if option.name not in _STORAGE_FIELDS]
    for name in names:
        values = {getattr(recipe, name, None) for recipe in recipes}
        if name in _DECODING_FIELDS:
            values.discard(None)
        if len(values) > 1:
            differing.append(name)
    return differing


def _flags(recipe: Recipe, names: Collection[str]) -> str:
    return " with ".join(_flag(recipe, name) for name in names)


def _flag(recipe: Recipe, name: str) -> str:
    """Spell a recipe's field as on the command line, such as `--size 224x224`."""
    flag = f"--{name.replace('_', '-')}"
    value = getattr(recipe, name)
    if value is None:
        return f"no {flag}"
    separator = {"size": "x", "bands": ","}.get(name)
    if separator:
        value = separator.join(map(str, value))
    return f"{flag} {value}"


def _combined_split(manifests: Collection[Manifest], name: str) -> Split:
    splits = [manifest.splits[name] for manifest in manifests if name in manifest.splits]
    counts: Counter[str] = sum((Counter(split.class_counts) for split in splits), Counter())
    return Split(tuple(shard for split in splits for shard in split.shards), dict(counts))
