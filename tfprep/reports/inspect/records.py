"""Describing TFRecord files and datasets, and with `--stats` the numbers that training needs."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfprep.dataset.combining import combined_manifest
from tfprep.dataset.manifest import Manifest
from tfprep.dataset.profile import Profile
from tfprep.dataset.profiling import stated_schema
from tfprep.dataset.resolve import Data
from tfprep.dataset.sample import Sample
from tfprep.diagnostics import repeat, warn
from tfprep.diagnostics.reports import InspectWarning
from tfprep.errors import DataError, counted
from tfprep.images.recipe import Recipe
from tfprep.parser.infer import FeatureSummary, Schema
from tfprep.progress import Progress
from tfprep.records.reader import DAMAGE_ADVICE
from tfprep.reports.faults import Fault, warn_of_disagreements
from tfprep.reports.inspect.totals import ImageSummary, ShownRecord, SplitSummary, TargetSummary, Totals
from tfprep.reports.scan import profiles_by_dataset, scan_samples
from tfprep.schema.labels import Skeleton
from tfprep.sources.splits.stored import in_stated_splits

_LEVELS = np.arange(256) / 255
_PIXELS_AT_ONCE = 1 << 20  # NumPy counts in 64-bit copies, which for a whole photo would take 100 MB.


@dataclass(frozen=True)
class TrainingStats:
    split: str
    images: int
    mean: tuple[float, ...]
    """Like `std`, it is for each channel, over all pixels, on a scale from 0 to 1."""
    std: tuple[float, ...]
    class_weights: Mapping[str, float]
    """By name, in id order. They give each class that occurs the same total, and average 1 over the data."""

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "mean": list(self.mean), "std": list(self.std)}


@dataclass(frozen=True)
class RecordInspection:
    name: str
    manifest: Manifest | None
    """For several datasets, what their manifests have in common."""
    compression: tuple[str, ...]
    splits: Mapping[str, SplitSummary]
    shards: int
    bytes: int
    """Like `shards`, it counts a file once, even if several splits share it."""
    schema: Schema
    """The features of the surveyed records."""
    record_bytes: tuple[int, int] | None
    """The shortest and the longest payload that was read."""
    class_counts: Mapping[str, int]
    """For each class in id order: its records, its boxes if `counts_boxes`, its pixels if `counts_pixels`."""
    counts_boxes: bool
    images: ImageSummary | None
    samples: tuple[ShownRecord, ...]
    faults: tuple[Fault, ...]
    """The damage in the records that were read. Only verify looks for all of it."""
    warnings: tuple[str, ...] = ()
    counts_pixels: bool = False
    keypoints: Skeleton | None = None
    targets: Mapping[str, TargetSummary] = field(default_factory=dict)
    stats: TrainingStats | None = None
    """None unless `stats` was asked for."""

    @property
    def records(self) -> int:
        return sum(split.records for split in self.splits.values())

    @property
    def features(self) -> Mapping[str, FeatureSummary]:
        return self.schema.features

    @property
    def message(self) -> str | None:
        if not self.features:  # Almost any message parses as an Example that has none.
            return None
        has_feature_lists = any(feature.steps for feature in self.features.values())
        return "SequenceExample" if has_feature_lists else "Example"

    def role(self, feature: str) -> str | None:
        """Return the feature's role, such as `image`, `label` or `boxes`, or None if it has none."""
        return self.schema.roles.by_feature().get(feature)

    def to_json(self) -> dict[str, Any]:
        manifest = self.manifest
        recipe = manifest.recipe if manifest else None
        splits = {name: asdict(split) for name, split in self.splits.items()}
        features = {name: self._feature_json(feature) for name, feature in self.features.items()}
        class_total = sum(self.class_counts.values())
        boxes = class_total if self.counts_boxes else None
        pixels = class_total if self.counts_pixels else None
        targets = {name: target.to_json() for name, target in self.targets.items()}
        faults = [fault.to_json() for fault in self.faults]
        return {
            "kind": "records",
            "records": self.records,
            "shards": self.shards,
            "bytes": self.bytes,
            "compression": list(self.compression),
            "message": self.message,
            "schema": manifest.schema if manifest else None,
            "recipe": _json_or_none(recipe),
            "splits": splits,
            "surveyed": self.schema.records,
            "record_bytes": list(self.record_bytes) if self.record_bytes else None,
            "features": features,
            "class_counts": dict(self.class_counts),
            "boxes": boxes,
            "pixels": pixels,
            "keypoints": _json_or_none(self.keypoints),
            "targets": targets,
            "stats": _json_or_none(self.stats),
            "images": _json_or_none(self.images),
            "samples": list(map(asdict, self.samples)),
            "faults": faults,
            "warnings": list(map(str, self.warnings)),
        }

    def _feature_json(self, feature: FeatureSummary) -> dict[str, Any]:
        shape = [None, *feature.spec.shape] if feature.steps else list(feature.spec.shape)
        summary = {
            "dtype": feature.kind,
            "shape": shape,
            "lengths": list(feature.lengths),
            "steps": list(feature.steps) if feature.steps else None,
            "records": feature.records,
            "role": self.role(feature.name),
        }
        if feature.array:
            summary["spec"] = str(feature.array)
        return summary


def _json_or_none(value: Recipe | Skeleton | TrainingStats | ImageSummary | None) -> dict[str, Any] | None:
    return value.to_json() if value else None


def inspect_records(
    data: Data, *, split: str | None, samples: int, full: bool, progress: Progress | None, stats: bool = False
) -> RecordInspection:
    """Describe the data. The counts of a whole dataset come from its manifest, unless `full` is set."""
    with suppress(DataError):  # Where the splits are in doubt, the user needs to see the features.
        data = in_stated_splits(data)
    splits = data.splits if split is None else dict([data.select(split)])
    totals = Totals(data, samples, full, progress)
    train_first = sorted(splits, key=lambda name: name != "train")
    summaries = {name: totals.add_split(name) for name in train_first}
    if totals.faults and not totals.record_bytes:
        fault = totals.faults[0]
        advice = DAMAGE_ADVICE if fault.record else "Check the file."
        raise DataError(f"{fault} {advice}")
    manifests = data.manifests_of(shard for shards in splits.values() for shard in shards)
    manifest = data.manifest or combined_manifest(manifests.values())
    schema = totals.survey.schema()
    if manifest and manifest.record_schema:
        schema = stated_schema(schema, manifest)
    counts: Counter[str] = sum((Counter(summary.class_counts) for summary in summaries.values()), Counter())
    training_stats = None
    if stats and not totals.faults:
        stats_split, _ = data.select(split)
        training_stats = _training_stats(data, stats_split, summaries[stats_split].class_counts, progress)
    warn_of_disagreements(data)
    _warn_of_odd_records(schema, totals)
    skeletons = (profile.skeleton for profile in totals.profiles if profile.skeleton)
    return RecordInspection(
        name=data.name,
        manifest=manifest,
        compression=tuple(sorted(totals.compressions)),
        splits=summaries,
        shards=len({shard.location for shards in splits.values() for shard in shards}),
        bytes=sum(totals.file_sizes.values()),
        schema=schema,
        record_bytes=totals.record_bytes,
        class_counts=totals.in_id_order(counts),
        counts_boxes=any(profile.counts_boxes for profile in totals.profiles),
        images=totals.images(),
        samples=tuple(totals.samples),
        faults=tuple(totals.faults),
        counts_pixels=any(profile.counts_pixels for profile in totals.profiles),
        keypoints=next(skeletons, None),
        targets=totals.targets,
        stats=training_stats,
    )


def _warn_of_odd_records(schema: Schema, totals: Totals) -> None:
    for profile in totals.profiles:
        repeat(profile.warnings)
    if totals.record_bytes is None:
        warn(InspectWarning.NO_RECORDS)
    if totals.unparsable_payloads:
        warn(InspectWarning.NOT_EXAMPLES, count=counted(totals.unparsable_payloads, "payload"))
    if totals.bad_images:
        warn(InspectWarning.BAD_STORED_IMAGES, count=counted(totals.bad_images, "record"))
    if totals.bad_masks:
        warn(InspectWarning.BAD_STORED_MASKS, count=counted(totals.bad_masks, "record"))
    for name, feature in schema.features.items():
        if len(feature.kinds) > 1:
            kinds = ", ".join(f"{count:,} as {kind}" for kind, count in feature.kinds.items())
            warn(InspectWarning.FEATURE_OF_SEVERAL_TYPES, name=name, kinds=kinds)


def _training_stats(
    data: Data, split: str, class_counts: Mapping[str, int], progress: Progress | None
) -> TrainingStats:
    """Decode every image of the split. Raises `DataError` if it has none, or a bad one."""
    profiles = [profile for profile in profiles_by_dataset(data, split) if profile.payloads]
    if not profiles or not all(profile.has_image for profile in profiles):
        raise DataError(f"{data.name}: split {split} has no uint8 images to measure. Leave out --stats.")
    recipes = [profile.manifest.recipe for profile in profiles if profile.manifest]
    channels = max((recipe.channels for recipe in recipes if recipe), default=1)
    histogram = np.zeros((channels, len(_LEVELS)), np.int64)
    images = 0
    for _, counts in scan_samples(data, _level_counts, "measuring", progress, [split]):
        # Broadcasting counts a grey image among colour ones in each channel, as a batch does.
        histogram = histogram + counts
        images += 1
    shares = histogram / histogram.sum(axis=1, keepdims=True)
    mean = shares @ _LEVELS
    std = np.sqrt((shares * (_LEVELS - mean[:, None]) ** 2).sum(axis=1))
    present = {name: count for name, count in class_counts.items() if count}
    mean_count = sum(present.values()) / max(1, len(present))
    weights = {name: mean_count / count for name, count in present.items()}
    return TrainingStats(split, images, tuple(mean.tolist()), tuple(std.tolist()), weights)


def _level_counts(sample: Sample, profile: Profile) -> NDArray[np.int64]:
    """Count each level in each channel. Alpha is left out."""
    pixels = sample.pixels()
    depth = pixels.shape[2]
    colours = 3 if depth >= 3 else 1
    channels = pixels.reshape(-1, depth).T[:colours]
    counts = np.zeros((len(channels), len(_LEVELS)), np.int64)
    for row, values in zip(counts, channels, strict=True):
        for start in range(0, len(values), _PIXELS_AT_ONCE):
            row += np.bincount(values[start : start + _PIXELS_AT_ONCE], minlength=len(_LEVELS))
    return counts
