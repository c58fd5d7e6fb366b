"""`manifest.json`: what a dataset holds. It is written last, so its presence means the dataset is whole."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, NamedTuple, Self, TypeVar

from tfprep.dataset import layout
from tfprep.diagnostics.records import DatasetWarning
from tfprep.errors import DataError, some_of
from tfprep.images.recipe import Recipe
from tfprep.parser import keys
from tfprep.parser.roles import Roles
from tfprep.schema.labels import Classes, Skeleton
from tfprep.schema.table import SCHEMAS, RecordSchema
from tfprep.storage.location import Location

FORMAT_VERSION = 3
"""This release writes this version, and reads every version up to it."""

_T = TypeVar("_T")

# They decide how pixels are stored, and not which pixels a model sees.
_STORAGE_FIELDS = ("encoding", "quality")
# They are set only where the sources needed them, so a dataset without one agrees with any other.
_DECODING_FIELDS = ("value_range", "bands")


class NewerFormatError(DataError):
    """The dataset was written by a later tfprep."""


@dataclass(frozen=True)
class Shard:
    file: str
    records: int
    bytes: int
    crc32c: str
    """Of the whole file as stored, unmasked, in eight hex digits."""


class Split(NamedTuple):
    shards: tuple[Shard, ...]
    class_counts: Mapping[str, int]
    """For each class that occurs: its records, its boxes (`detection`) or its pixels (`segmentation`)."""

    @property
    def records(self) -> int:
        return sum(shard.records for shard in self.shards)


@dataclass(frozen=True)
class Manifest:
    schema: str
    """A name in `SCHEMAS`, or `records` for other people's records that were copied unchanged."""
    classes: tuple[str, ...]
    """In id order. Empty for an unlabelled dataset."""
    first_label: int
    recipe: Recipe | None
    """None in the `records` schema."""
    splits: Mapping[str, Split]
    image_shape: tuple[int, int, int] | None = None
    """Height, width and channels, where all images have the same."""
    multi_label: bool = False
    """Whether the label is a list of any length. Otherwise it is one id, or -1 in an unlabelled split."""
    extra_features: Mapping[str, str] = field(default_factory=dict)
    """Features beyond the schema's required ones, with their types: `bytes`, `int64` or `float32`."""
    compression: str = "none"
    shuffled: bool = True
    seed: int = 0
    targets: tuple[str, ...] = ()
    """The features that hold numbers to predict. They are among `extra_features`."""
    keypoints: Skeleton | None = None
    source_ids: Mapping[str, int] = field(default_factory=dict)
    """Each class's number in the source, such as COCO's `category_id`, where the ids are not those."""

    @property
    def records(self) -> int:
        return sum(split.records for split in self.splits.values())

    @property
    def shards(self) -> list[Shard]:
        return [shard for split in self.splits.values() for shard in split.shards]

    @property
    def record_schema(self) -> RecordSchema | None:
        """None for other people's records."""
        return SCHEMAS.get(self.schema)

    @property
    def class_list(self) -> Classes:
        return Classes(self.classes, self.first_label)

    def roles(self, present: Collection[str]) -> Roles:
        """Return the roles of the features, given which ones the records were seen to have.

        They need no guess, which a kept column could mislead.
        """
        roles = SCHEMAS[self.schema].roles

        def if_present(name: str | None) -> str | None:
            return name if name in present else None

        return replace(
            roles,
            raw_shape=self.image_shape if roles.raw else None,
            label=if_present(roles.label),
            label_text=if_present(roles.label_text),
            filename=if_present(roles.filename),
            object_masks=keys.OBJECT_MASK
            if roles.boxes and keys.OBJECT_MASK in self.extra_features
            else None,
            keypoints=(keys.KEYPOINT_Y, keys.KEYPOINT_X) if self.keypoints else (),
            targets=self.targets,
        )

    def to_json(self) -> dict[str, Any]:
        optional = {
            "targets": list(self.targets),
            "keypoints": self.keypoints and self.keypoints.to_json(),
            "source_ids": dict(self.source_ids),
        }
        return {
            "format_version": FORMAT_VERSION,
            "schema": self.schema,
            "classes": list(self.classes),
            "first_label": self.first_label,
            "multi_label": self.multi_label,
            "recipe": self.recipe.to_json() if self.recipe else None,
            "image_shape": list(self.image_shape) if self.image_shape else None,
            "extra_features": dict(self.extra_features),
            **{key: value for key, value in optional.items() if value},
            "compression": self.compression,
            "shuffled": self.shuffled,
            "seed": self.seed,
            "splits": {
                name: {
                    "records": split.records,
                    "class_counts": dict(split.class_counts),
                    "shards": [asdict(shard) for shard in split.shards],
                }
                for name, split in self.splits.items()
            },
        }

    def to_bytes(self) -> bytes:
        return (json.dumps(self.to_json(), indent=2, ensure_ascii=False) + "\n").encode()

    @classmethod
    def read(cls, file: Location) -> Self:
        """The manifest in `file`. Raises `DataError` if it is damaged, foreign, or from a newer tfprep."""
        return cls.from_bytes(file.read_bytes(), str(file))

    @classmethod
    def from_bytes(cls, data: bytes, where: str) -> Self:
        try:
            stored = json.loads(data)
            if (version := _typed(stored, "format_version", int)) > FORMAT_VERSION:
                raise NewerFormatError(
                    f"{where}: this dataset has format version {version}, and this tfprep reads up to "
                    f"{FORMAT_VERSION}. Upgrade tfprep."
                )
            return cls._from_json(stored)
        except (ValueError, TypeError, OverflowError, RecursionError) as error:
            raise DataError(
                f"{where}: not a valid tfprep manifest ({error}). Run convert again to rebuild the dataset."
            ) from error

    @classmethod
    def _from_json(cls, stored: dict[str, Any]) -> Self:
        classes = tuple(_typed(stored, "classes", list))
        if not all(isinstance(name, str) for name in classes):
            raise ValueError("`classes` must be a list of names")
        image_shape = None
        if stored.get("image_shape"):
            height, width, channels = map(int, _typed(stored, "image_shape", list))
            image_shape = height, width, channels
        source_ids = _typed(stored, "source_ids", dict) if "source_ids" in stored else {}
        return cls(
            schema=_typed(stored, "schema", str),
            classes=classes,
            first_label=_typed(stored, "first_label", int),
            recipe=Recipe.from_json(_typed(stored, "recipe", dict)) if stored.get("recipe") else None,
            splits={name: _split(split) for name, split in _typed(stored, "splits", dict).items()},
            image_shape=image_shape,
            multi_label=_typed(stored, "multi_label", bool),
            extra_features=_typed(stored, "extra_features", dict),
            compression=_typed(stored, "compression", str),
            shuffled=_typed(stored, "shuffled", bool),
            seed=_typed(stored, "seed", int),
            targets=tuple(map(str, _typed(stored, "targets", list))) if "targets" in stored else (),
            keypoints=Skeleton.from_json(_typed(stored, "keypoints", dict))
            if "keypoints" in stored
            else None,
            source_ids={name: _typed(source_ids, name, int) for name in source_ids},
        )


def _split(stored: object) -> Split:
    counts = _typed(stored, "class_counts", dict)
    split = Split(
        shards=tuple(map(_shard, _typed(stored, "shards", list))),
        class_counts={name: _typed(counts, name, int) for name in counts},
    )
    if (records := _typed(stored, "records", int)) != split.records:
        raise ValueError(f"a split has {records} records, but its shards add up to {split.records}")
    return split


def _shard(stored: object) -> Shard:
    if not layout.is_plain_name(file := _typed(stored, "file", str)):
        raise ValueError(f"shard {file!r} is not a file in the dataset's directory")
    records, size = _typed(stored, "records", int), _typed(stored, "bytes", int)
    if min(records, size) < 0:
        raise ValueError(f"shard {file!r} has a negative count")
    return Shard(file, records, size, _typed(stored, "crc32c", str))


def _typed(stored: object, key: str, kind: type[_T]) -> _T:
    if not isinstance(stored, dict) or key not in stored:
        raise ValueError(f"`{key}` is missing")
    if not isinstance(value := stored[key], kind):
        raise ValueError(f"`{key}` must be {kind.__name__}, not {type(value).__name__}")
    return value


def combined_manifest(manifests: Collection[Manifest | None]) -> Manifest | None:
    """Return a manifest of what holds for all the datasets. None if one has none, or their schemas differ.

    Classes and a recipe that they disagree on are left out.
    """
    known = [manifest for manifest in manifests if manifest]
    if len(known) < len(manifests) or len({manifest.schema for manifest in known}) != 1:
        return None
    first, *others = known
    if not others:
        return first
    classes = Classes.agreed(manifest.class_list for manifest in known) or Classes((), first.first_label)
    recipes = [manifest.recipe for manifest in known]
    return replace(
        first,
        classes=classes.names,
        first_label=classes.first,
        recipe=None if _differing_fields(recipes) else joined_recipe(recipes),
        splits={name: _combined_split(known, name) for manifest in known for name in manifest.splits},
        image_shape=first.image_shape
        if all(other.image_shape == first.image_shape for other in others)
        else None,
        multi_label=any(manifest.multi_label for manifest in known),
        extra_features={
            name: kind
            for name, kind in first.extra_features.items()
            if all(other.extra_features.get(name) == kind for other in others)
        },
        targets=tuple(name for name in first.targets if all(name in other.targets for other in others)),
        keypoints=first.keypoints if len(set(map(_keypoint_names, known))) == 1 else None,
        source_ids=first.source_ids if all(other.source_ids == first.source_ids for other in others) else {},
        shuffled=False,  # One dataset follows the other.
    )


def annotation_conflict(manifests: Mapping[str, Manifest | None]) -> str | None:
    """Say how the keypoints or masks of the datasets' boxes differ, if they do."""
    kinds = {}
    for name, manifest in manifests.items():
        if manifest and manifest.record_schema and manifest.record_schema.has_boxes:
            kinds[_keypoint_names(manifest), keys.OBJECT_MASK in manifest.extra_features] = name
    if len(kinds) < 2:
        return None
    found = []
    for (points, has_masks), name in kinds.items():
        keypoints = f"the keypoints {some_of(points, 20)}" if points else "no keypoints"
        found.append(f"{name} has {keypoints} and {'masks' if has_masks else 'no masks'}")
    return (
        f"The datasets' boxes differ in their keypoints or masks: {'; '.join(found)}. Convert their images "
        "with the same --keep-keypoints and --keep-masks, and the same keypoints in the same order."
    )


def _keypoint_names(manifest: Manifest) -> tuple[str, ...]:
    """The edges between the points are only drawn, so datasets may differ in them."""
    return manifest.keypoints.names if manifest.keypoints else ()


def agreed_recipe(
    manifests: Mapping[str, Manifest | None], overridden: Collection[str] = ()
) -> Recipe | None:
    """Return the recipe of those datasets that have one, which are given by their names.

    Raises `DataError` if they differ in a field that is not among the `overridden` ones.
    """
    if conflict := recipe_conflict(manifests, overridden):
        raise DataError(DatasetWarning.DATASET_RECIPES_DIFFER.value.format(found=conflict))
    return joined_recipe(manifest.recipe for manifest in manifests.values() if manifest)


def joined_recipe(recipes: Iterable[Recipe | None]) -> Recipe | None:
    """Return the first recipe, with the value range and the bands that any of them has."""
    known = list(filter(None, recipes))
    if not known:
        return None
    value_range = next(filter(None, (recipe.value_range for recipe in known)), None)
    bands = next(filter(None, (recipe.bands for recipe in known)), None)
    return replace(known[0], value_range=value_range, bands=bands)


def recipe_conflict(manifests: Mapping[str, Manifest | None], overridden: Collection[str] = ()) -> str | None:
    """Say how the datasets' recipes differ, if they do in a field that is not `overridden`."""
    recipes = {name: it.recipe for name, it in manifests.items() if it and it.recipe}
    return recipe_difference(recipes, overridden)


def recipe_difference(recipes: Mapping[str, Recipe], overridden: Collection[str] = ()) -> str | None:
    """`recipe_conflict` for the recipes themselves."""
    differing = [name for name in _differing_fields(recipes.values()) if name not in overridden]
    if not differing:
        return None
    return ", and ".join(f"{name} has {_flags(recipe, differing)}" for name, recipe in recipes.items())


def _differing_fields(recipes: Collection[Recipe | None]) -> list[str]:
    differing = []
    for name in (option.name for option in fields(Recipe) if option.name not in _STORAGE_FIELDS):
        values = {getattr(recipe, name, None) for recipe in recipes}
        if name in _DECODING_FIELDS:
            values.discard(None)
        if len(values) > 1:
            differing.append(name)
    return differing


def _flags(recipe: Recipe, names: Collection[str]) -> str:
    def spelled(name: str) -> str:
        flag, value = f"--{name.replace('_', '-')}", getattr(recipe, name)
        if value is None:
            return f"no {flag}"
        separator = {"size": "x", "bands": ","}.get(name)
        return f"{flag} {separator.join(map(str, value)) if separator else value}"

    return " with ".join(map(spelled, names))


def _combined_split(manifests: Collection[Manifest], name: str) -> Split:
    splits = [manifest.splits[name] for manifest in manifests if name in manifest.splits]
    counts: Counter[str] = sum((Counter(split.class_counts) for split in splits), Counter())
    return Split(tuple(shard for split in splits for shard in split.shards), dict(counts))
