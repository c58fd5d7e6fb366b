"""Makes the `Profile` of a split: from its manifest, or from a sample of its records."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np

from tfprep.dataset.combining import combined_manifest
from tfprep.dataset.manifest import Manifest
from tfprep.dataset.profile import Profile
from tfprep.dataset.resolve import Data, ShardFile
from tfprep.dataset.sampling import GLANCE, SAMPLE, sample_payloads
from tfprep.diagnostics import collecting, repeat, warn
from tfprep.diagnostics.records import RoleWarning
from tfprep.errors import DataError
from tfprep.images.id_maps import read_ids
from tfprep.magic import JPEG_SIGNATURE
from tfprep.parser import keys
from tfprep.parser.decode import decode_example
from tfprep.parser.infer import Schema, Survey
from tfprep.parser.roles import Converting
from tfprep.storage.location import Location

_MASKS_TRIED = 4


def profile_of(data: Data, split: str | None = None, converting: Converting | None = None) -> Profile:
    """Profile a split, by default `train` or the only one. Damaged and missing files are skipped."""
    split, shards = data.select(split)
    profile = _profile(data, split, shards, converting)
    if profile.has_image or not profile.schema.records:
        return profile
    return _with_image_conflict(profile)


def _with_image_conflict(profile: Profile) -> Profile:
    """Set `conflict` if no image was found because each dataset keeps its images under another feature."""
    datasets = _shards_by_directory(profile.shards)
    if len(datasets) == 1:
        return profile
    schemas = []
    directory_of: dict[str, Location] = {}
    for directory, shards in islice(datasets.items(), SAMPLE.shards):
        schema = _profile(profile.data, profile.split, shards).schema
        if schema.roles.image is not None:
            schemas.append(schema)
            directory_of.setdefault(schema.roles.image, directory)
    if len(directory_of) < 2:
        return profile
    findings = ", and ".join(f"{directory_of[name]} has {name!r}" for name in sorted(directory_of))
    conflict = (
        f"The datasets keep their images under different features: {findings}. "
        "Read them one at a time, or convert them with the same --schema."
    )
    return replace(profile, schema=schemas[0], conflict=conflict)


def _shards_by_directory(shards: Sequence[ShardFile]) -> dict[Location, list[ShardFile]]:
    datasets: dict[Location, list[ShardFile]] = {}
    for shard in shards:
        datasets.setdefault(shard.location.parent, []).append(shard)
    return datasets


def _profile(
    data: Data, split: str, shards: Sequence[ShardFile], converting: Converting | None = None
) -> Profile:
    manifest = combined_manifest(data.manifests_of(shards).values())
    if manifest and not manifest.record_schema:
        manifest = None
    if manifest:  # Each dataset is sampled, since only some may have labels.
        payloads: list[bytes] = []
        for dataset in _shards_by_directory(shards).values():
            payloads += sample_payloads(dataset, GLANCE)
    else:
        payloads = list(sample_payloads(shards, SAMPLE))
    survey = Survey()
    for payload in payloads:
        with suppress(DataError):
            survey.add(payload)
    schema = survey.schema(None if manifest else converting)
    schema = stated_schema(schema, manifest) if manifest else _without_picture_mask(schema, payloads)
    return Profile(data, split, manifest, schema, payloads)


def stated_schema(schema: Schema, manifest: Manifest) -> Schema:
    """Return a surveyed schema with the manifest's roles in place of every guess."""
    features = {name: replace(feature, array=None) for name, feature in schema.features.items()}
    return Schema(schema.records, features, manifest.roles(features))


def _without_picture_mask(schema: Schema, payloads: Sequence[bytes]) -> Schema:
    """Drop the mask role from a feature that is named like a mask, but holds a colour image or a JPEG."""
    name = schema.roles.mask
    if name is None or name == keys.MASK:
        return schema
    for payload in payloads[:_MASKS_TRIED]:
        with suppress(DataError):
            for file in decode_example(payload).get(name, ())[:1]:
                if isinstance(file, bytes) and _is_picture(file):
                    with collecting() as warnings:
                        repeat(schema.warnings)
                        warn(RoleWarning.MASK_IS_A_PICTURE, name=name)
                    return replace(schema, roles=replace(schema.roles, mask=None), warnings=tuple(warnings))
    return schema


def _is_picture(file: bytes) -> bool:
    ids = np.atleast_3d(read_ids(file))
    colours = ids[..., : 3 if ids.shape[2] >= 3 else 1]
    return file.startswith(JPEG_SIGNATURE) or bool((colours != colours[..., :1]).any())
