"""`manifest.json`: what a dataset holds. It is written last, so its presence means the dataset is whole."""

import json
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple, Self, TypeVar

from tfprep.dataset import layout
from tfprep.errors import DataError
from tfprep.images.recipe import Recipe
from tfprep.parser import keys
from tfprep.parser.roles import Roles
from tfprep.schema.labels import Classes, Skeleton
from tfprep.schema.table import SCHEMAS, RecordSchema
from tfprep.storage.location import Location

FORMAT_VERSION = 3
"""This release writes this version, and reads every version up to it."""

_T = TypeVar("_T")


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
    """Each class's number in the source, such as COCO's `category_id`, if it differs from the id."""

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
        """Return the schema's roles, given the features that are `present` in the records.

        Nothing is guessed, so the name of a kept column cannot mislead.
        """
        roles = SCHEMAS[self.schema].roles

        def if_present(name: str | None) -> str | None:
            return name if name in present else None

        has_object_masks = roles.boxes and keys.OBJECT_MASK in self.extra_features
        keypoints = (keys.KEYPOINT_Y, keys.KEYPOINT_X) if self.keypoints else ()
        return replace(
            roles,
            raw_shape=self.image_shape if roles.raw else None,
            label=if_present(roles.label),
            label_text=if_present(roles.label_text),
            filename=if_present(roles.filename),
            object_masks=keys.OBJECT_MASK if has_object_masks else None,
            keypoints=keypoints,
            targets=self.targets,
        )

    def to_json(self) -> dict[str, Any]:
        optional: dict[str, Any] = {}
        if self.targets:
            optional["targets"] = list(self.targets)
        if self.keypoints:
            optional["keypoints"] = self.keypoints.to_json()
        if self.source_ids:
            optional["source_ids"] = dict(self.source_ids)
        splits = {name: _split_to_json(split) for name, split in self.splits.items()}
        return {
            "format_version": FORMAT_VERSION,
            "schema": self.schema,
            "classes": list(self.classes),
            "first_label": self.first_label,
            "multi_label": self.multi_label,
            "recipe": self.recipe.to_json() if self.recipe else None,
            "image_shape": list(self.image_shape) if self.image_shape else None,
            "extra_features": dict(self.extra_features),
            **optional,
            "compression": self.compression,
            "shuffled": self.shuffled,
            "seed": self.seed,
            "splits": splits,
        }

    def to_bytes(self) -> bytes:
        return (json.dumps(self.to_json(), indent=2, ensure_ascii=False) + "\n").encode()

    @classmethod
    def read(cls, file: Location) -> Self:
        """Read a manifest. Raises `DataError` if it is damaged, foreign, or from a newer tfprep."""
        return cls.from_bytes(file.read_bytes(), str(file))

    @classmethod
    def from_bytes(cls, data: bytes, where: str) -> Self:
        try:
            stored = json.loads(data)
            version = _typed(stored, "format_version", int)
            if version > FORMAT_VERSION:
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
        recipe = Recipe.from_json(_typed(stored, "recipe", dict)) if stored.get("recipe") else None
        targets = _typed(stored, "targets", list) if "targets" in stored else []
        keypoints = Skeleton.from_json(_typed(stored, "keypoints", dict)) if "keypoints" in stored else None
        return cls(
            schema=_typed(stored, "schema", str),
            classes=classes,
            first_label=_typed(stored, "first_label", int),
            recipe=recipe,
            splits={name: _split_from_json(split) for name, split in _typed(stored, "splits", dict).items()},
            image_shape=image_shape,
            multi_label=_typed(stored, "multi_label", bool),
            extra_features=_typed(stored, "extra_features", dict),
            compression=_typed(stored, "compression", str),
            shuffled=_typed(stored, "shuffled", bool),
            seed=_typed(stored, "seed", int),
            targets=tuple(map(str, targets)),
            keypoints=keypoints,
            source_ids=_integers_by_name(stored, "source_ids") if "source_ids" in stored else {},
        )


def _split_to_json(split: Split) -> dict[str, Any]:
    return {
        "records": split.records,
        "class_counts": dict(split.class_counts),
        "shards": [asdict(shard) for shard in split.shards],
    }


def _split_from_json(stored: object) -> Split:
    class_counts = _integers_by_name(stored, "class_counts")
    shards = tuple(map(_shard_from_json, _typed(stored, "shards", list)))
    split = Split(shards, class_counts)
    records = _typed(stored, "records", int)
    if records != split.records:
        raise ValueError(f"a split has {records} records, but its shards add up to {split.records}")
    return split


def _shard_from_json(stored: object) -> Shard:
    file = _typed(stored, "file", str)
    if not layout.is_plain_name(file):
        raise ValueError(f"shard {file!r} is not a file in the dataset's directory")
    records = _typed(stored, "records", int)
    size = _typed(stored, "bytes", int)
    if min(records, size) < 0:
        raise ValueError(f"shard {file!r} has a negative count")
    return Shard(file, records, size, _typed(stored, "crc32c", str))


def _integers_by_name(stored: object, key: str) -> dict[str, int]:
    numbers = _typed(stored, key, dict)
    return {name: _typed(numbers, name, int) for name in numbers}


def _typed(stored: object, key: str, kind: type[_T]) -> _T:
    """Return `stored[key]`. Raises `ValueError` if it is missing or of another type."""
    if not isinstance(stored, dict) or key not in stored:
        raise ValueError(f"`{key}` is missing")
    value = stored[key]
    if not isinstance(value, kind):
        raise ValueError(f"`{key}` must be {kind.__name__}, not {type(value).__name__}")
    return value
