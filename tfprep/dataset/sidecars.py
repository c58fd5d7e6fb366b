"""The files that restate the manifest for other tools: class lists, and what TensorFlow Datasets needs."""

import json
from typing import Any, TypeAlias

from tfprep.dataset import layout
from tfprep.dataset.manifest import Manifest, Split
from tfprep.parser import keys
from tfprep.schema.table import RecordSchema

_Json: TypeAlias = dict[str, Any]

_DTYPES = {"bytes": "string", "int64": "int64", "float32": "float32"}


def sidecars(manifest: Manifest) -> dict[str, bytes]:
    """Return each file's name and content."""
    files = {layout.LABELS: "".join(f"{name}\n" for name in manifest.classes)}
    if manifest.record_schema and manifest.record_schema.has_boxes:
        files[layout.LABEL_MAP] = "".join(
            f'item {{\n  id: {number}\n  name: "{_quoted(name)}"\n}}\n'
            for number, name in enumerate(manifest.classes, manifest.first_label)
        )
    return {name: text.encode() for name, text in (files | _tfds_sidecars(manifest)).items()}


def dataset_files(manifest: Manifest) -> list[str]:
    """Return the name of every file of the dataset, relative to its directory."""
    shards = [shard.file for shard in manifest.shards]
    indexes = map(layout.index_name, shards if manifest.compression == "none" else ())
    return [*shards, *indexes, *sidecars(manifest), layout.REPORT, layout.CHECKSUM, layout.MANIFEST]


def _quoted(name: str) -> str:
    """Escape a name for use inside quotes in protobuf's text format."""
    return name.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")


def _tfds_sidecars(manifest: Manifest) -> dict[str, str]:
    """Return the files for `tfds.builder_from_directory`. It cannot read compressed or copied records."""
    schema = manifest.record_schema
    if manifest.compression != "none" or manifest.recipe is None or schema is None:
        return {}
    info: _Json = {
        "name": "tfprep_dataset",
        "version": "1.0.0",
        "fileFormat": "tfrecord",
        "splits": [_split(name, split) for name, split in manifest.splits.items()],
    }
    features = _features(manifest, schema, manifest.recipe.channels)
    files = {}
    label = schema.label
    if manifest.classes and label:
        names = _names_from_zero(manifest)
        class_label = _feature(
            "class_label_feature.ClassLabel", "classLabel", {"numClasses": str(len(names))}
        )
        features[label] = _repeated(class_label, manifest.multi_label or schema.has_boxes)
        files[f"{label.replace('/', '.')}.labels.txt"] = "".join(f"{name}\n" for name in names)
    target = _supervised_target(manifest, schema)
    if target:
        info["supervisedKeys"] = {"tuple": {"items": [{"featureKey": schema.roles.image}, target]}}
    described = _feature("features_dict.FeaturesDict", "featuresDict", {"features": features})
    return files | {layout.TFDS_INFO: _json_text(info), layout.TFDS_FEATURES: _json_text(described)}


def _supervised_target(manifest: Manifest, schema: RecordSchema) -> _Json | None:
    """Name what `as_supervised` gives beside the image: the classes, else the mask, else the targets."""
    label = schema.label if manifest.classes else None
    name = label or schema.roles.mask
    if name:
        return {"featureKey": name}
    targets = [{"featureKey": target} for target in manifest.targets]
    if len(targets) > 1:
        return {"tuple": {"items": targets}}
    return targets[0] if targets else None


def _split(name: str, split: Split) -> _Json:
    stem = split.shards[0].file.rsplit("-", 3)[0].removesuffix(name)
    return {
        "name": name,
        "numBytes": str(sum(shard.bytes for shard in split.shards)),
        "shardLengths": [str(shard.records) for shard in split.shards],
        "filepathTemplate": stem + "{SPLIT}-{SHARD_X_OF_Y}.{FILEFORMAT}",
    }


def _names_from_zero(manifest: Manifest) -> list[str]:
    """Return class names for TFDS, which counts from 0, strips names, and refuses blanks and repeats."""
    names: dict[str, None] = {}
    fillers = ["background"] * manifest.first_label
    for number, name in enumerate([*fillers, *manifest.classes]):
        is_filler = number < manifest.first_label
        is_taken = name in names or (is_filler and name in manifest.classes)
        if is_taken or not name or name != name.strip():
            name = f"{name.strip()}#{number}"
        names[name] = None
    return list(names)


def _features(manifest: Manifest, schema: RecordSchema, channels: int) -> _Json:
    """Describe every feature but the class ids."""
    kinds = {**schema.features, **manifest.extra_features}
    if schema.label_text and (manifest.classes or schema.has_boxes):
        kinds[schema.label_text] = "bytes"
    features = {}
    shape = manifest.image_shape
    size = shape[:2] if shape else (-1, -1)
    for name, kind in kinds.items():
        if name == schema.roles.mask:
            from tfprep.schema.annotations.masks import SemanticMask

            dtype = "uint16" if SemanticMask.is_wide(manifest.class_list) else "uint8"
            features[name] = _image((*size, 1), dtype)
        elif name == keys.OBJECT_MASK and schema.has_boxes:
            features[name] = _repeated(_image((*size, 1), "uint8"), is_list=True)
        elif name != schema.roles.image:
            is_list = name.startswith("image/object/") or (name == schema.label_text and manifest.multi_label)
            features[name] = _repeated(_tensor(_DTYPES[kind]), is_list)
        elif schema.roles.raw:
            features[name] = _tensor("uint8", shape, "bytes") if shape else _tensor("string")
        else:
            features[name] = _image((*size, channels), "uint8")
    return features


def _image(shape: tuple[int, ...], dtype: str) -> _Json:
    return _feature("image_feature.Image", "image", {"shape": _shape(shape), "dtype": dtype})


def _tensor(dtype: str, shape: tuple[int, ...] = (), encoding: str = "none") -> _Json:
    return _feature(
        "tensor_feature.Tensor", "tensor", {"shape": _shape(shape), "dtype": dtype, "encoding": encoding}
    )


def _repeated(feature: _Json, is_list: bool) -> _Json:
    sequence = {"feature": feature, "length": "-1"}
    return _feature("sequence_feature.Sequence", "sequence", sequence) if is_list else feature


def _shape(shape: tuple[int, ...]) -> _Json:
    return {"dimensions": [str(size) for size in shape]}


def _feature(python_class: str, field: str, content: _Json) -> _Json:
    return {"pythonClassName": f"tensorflow_datasets.core.features.{python_class}", field: content}


def _json_text(value: _Json) -> str:
    return json.dumps(value, indent=2, sort_keys=True) + "\n"
