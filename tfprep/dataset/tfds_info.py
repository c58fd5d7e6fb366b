"""Reading what TensorFlow Datasets leaves beside its shards: splits, record counts and class names."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tfprep.dataset import layout
from tfprep.storage.location import Location

_DEFAULT_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_MOST_UNNAMED_CLASSES = 1_000_000
# The files are only hints about the shards, so after any of these errors the shards are read without them.
_UNUSABLE = (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError)


@dataclass(frozen=True)
class TfdsInfo:
    shards: dict[str, tuple[str, int]]
    """For each file name, its split and its number of records."""
    label: str | None = None
    """The feature that holds the ids of `classes`."""
    classes: tuple[str, ...] = ()


def read_tfds_info(directory: Location) -> TfdsInfo | None:
    """Return what TFDS's files in `directory` state, or None if TFDS did not write it."""
    try:
        shards = _shards(json.loads((directory / layout.TFDS_INFO).read_bytes()))
    except _UNUSABLE:
        return None
    try:
        return TfdsInfo(shards, *_classes(directory))
    except _UNUSABLE:
        return TfdsInfo(shards)


def grey_features(directory: Location) -> list[str]:
    """Return the features that TFDS declares to be images of one channel."""
    try:
        images = _features(directory, "image")
        return [name for name, image in images.items() if int(image["shape"]["dimensions"][-1]) == 1]
    except _UNUSABLE:
        return []


def _shards(info: dict[str, Any]) -> dict[str, tuple[str, int]]:
    shards = {}
    for split in info["splits"]:
        lengths = split.get("shardLengths", [])
        for number, length in enumerate(lengths):
            name = split.get("filepathTemplate", _DEFAULT_TEMPLATE)
            fields = {
                "{DATASET}": info["name"],
                "{SPLIT}": split["name"],
                "{FILEFORMAT}": info.get("fileFormat", "tfrecord"),
                "{SHARD_X_OF_Y}": f"{number:05d}-of-{len(lengths):05d}",
                "{SHARD_INDEX}": f"{number:05d}",
                "{NUM_SHARDS}": f"{len(lengths):05d}",
            }
            for field, value in fields.items():
                name = name.replace(field, value)
            shards[name] = (split["name"].lower(), int(length))
    return shards


def _classes(directory: Location) -> tuple[str | None, tuple[str, ...]]:
    """Return the label feature and its class names, if exactly one feature can be the label."""
    labels = {
        name: int(label.get("numClasses", 0)) for name, label in _features(directory, "classLabel").items()
    }
    if len(labels) > 1:
        labels = {name: size for name, size in labels.items() if name.rpartition("/")[2] == "label"}
    if len(labels) != 1:
        return None, ()
    [(feature, size)] = labels.items()
    for separator in "-.":
        file = directory / f"{feature.replace('/', separator)}.labels.txt"
        if file.is_file():
            lines = file.read_bytes().decode(errors="replace").split("\n")
            return feature, tuple(line.strip() for line in lines if line.strip())
    if size > _MOST_UNNAMED_CLASSES:
        return feature, ()
    return feature, tuple(map(str, range(size)))


def _features(directory: Location, kind: str) -> dict[str, Any]:
    """Return the description of each feature of this kind, by its name in the records."""
    described = json.loads((directory / layout.TFDS_FEATURES).read_bytes())
    return {name: feature[kind] for name, feature in _leaves(described, "") if kind in feature}


def _leaves(feature: dict[str, Any], name: str) -> Iterator[tuple[str, dict[str, Any]]]:
    if "sequence" in feature:
        yield from _leaves(feature["sequence"]["feature"], name)
    elif "featuresDict" in feature:
        for key, inner in feature["featuresDict"].get("features", {}).items():
            yield from _leaves(inner, f"{name}/{key}" if name else key)
    else:
        yield name, feature
