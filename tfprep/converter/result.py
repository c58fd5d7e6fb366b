"""Adds up the receipts into the manifest and the report, and holds what `tfprep.convert` returns."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, NamedTuple, Self

import numpy as np

from tfprep.converter.encode.settings import EncodeSettings
from tfprep.converter.history.receipts import EncodeStats, Receipt
from tfprep.converter.plan.planner import ConvertPlan, PlannedSplit
from tfprep.dataset.losses import OnBad
from tfprep.dataset.manifest import Manifest, Shard, Split
from tfprep.dataset.report import Note, why_rejected
from tfprep.diagnostics import Diagnostic, warn
from tfprep.diagnostics.convert import EncodeWarning, ShardRemark
from tfprep.errors import DataError, counted

OTHER_LABEL = "same image with another label"
OTHER_SPLIT = "same image in another split"


class DatasetContents(NamedTuple):
    """What a dataset holds, and what was left out of it."""

    manifest: Manifest
    notes: Sequence[Note]


class EmptySplitError(DataError):
    """Every sample of a split was rejected."""


@dataclass(frozen=True)
class Findings:
    """What a run learned about the source, beyond what the manifest holds."""

    format: str
    files: Mapping[str, int]
    """The number of files for each action of the report."""
    reasons: Mapping[str, Mapping[str, int]]
    """The number of lines in the report for each action and reason, commonest first."""
    left_out: Mapping[str, int] = field(default_factory=dict)
    """The number of samples that were left out for their `class`, and by the `limit`."""
    divided: Sequence[str] = field(default_factory=list)
    """The splits that `--split` made."""

    @classmethod
    def of(cls, plan: ConvertPlan, contents: DatasetContents) -> Self:
        files = {}
        reasons = {}
        for action in "rejected", "repaired", "duplicate":
            notes = [note for note in contents.notes if note.action == action]
            files[action] = len({note.file for note in notes})
            reasons[action] = dict(Counter(note.reason for note in notes).most_common())
        divided = list(plan.splitter.shares) if plan.splitter else []
        return cls(plan.format, files, reasons, plan.left_out, divided)


@dataclass(frozen=True)
class Conversion:
    """A finished conversion, or the plan of a dry run. As a path, it is OUT."""

    out: str
    manifest: Manifest
    findings: Findings
    diagnostics: Sequence[Diagnostic]
    up_to_date: bool = False
    dry_run: bool = False
    placement: Mapping[str, str] = field(default_factory=dict)
    """The worker that wrote each shard. Shards that an earlier run finished are left out."""
    kept: Mapping[str, int] = field(default_factory=dict)
    """For each split that `--split` made, the number of records that an earlier run put there."""
    reused: int = 0
    """The number of records whose images an earlier run encoded."""

    @property
    def added(self) -> dict[str, int]:
        """For each split that `--split` made, the number of records that are new to it."""
        return {name: self.manifest.splits[name].records - kept for name, kept in self.kept.items()}

    @property
    def warnings(self) -> tuple[Diagnostic, ...]:
        return tuple(diagnostic for diagnostic in self.diagnostics if not diagnostic.is_remark)

    @property
    def remarks(self) -> tuple[Diagnostic, ...]:
        """The diagnostics that call for no action."""
        return tuple(diagnostic for diagnostic in self.diagnostics if diagnostic.is_remark)

    def __fspath__(self) -> str:
        return self.out

    def to_json(self) -> dict[str, Any]:
        """Return the manifest's keys, and those that the run adds."""
        return {
            "out": self.out,
            "format": self.findings.format,
            **self.manifest.to_json(),
            "records": self.manifest.records,
            **self.findings.files,
            "reasons": self.findings.reasons,
            "left_out": dict(self.findings.left_out),
            "kept": dict(self.kept),
            "added": self.added,
            "reused": self.reused,
            "up_to_date": self.up_to_date,
            "dry_run": self.dry_run,
            "placement": dict(sorted(self.placement.items())),
            "warnings": list(map(str, self.warnings)),
            "remarks": list(map(str, self.remarks)),
        }


def add_up(plan: ConvertPlan, receipts: Mapping[str, Receipt], on_bad: OnBad) -> DatasetContents:
    """Return the manifest and the report, from the receipts by shard name.

    Raises `DataError` if a split is empty or, with `on_bad="auto"`, if too much was lost.
    """
    all_stats = {}
    splits = {}
    for name, split in plan.splits.items():
        stats = EncodeStats.total([receipts[shard.file].stats for shard in split.shards])
        if not stats.sizes.any():
            raise EmptySplitError(
                f"The {name} split would be empty. Every file was rejected. {why_rejected(stats.notes)} "
                "Check that SOURCE holds the images."
            )
        all_stats[name] = stats
        shards = tuple(_written_shard(shard.file, receipts[shard.file]) for shard in split.shards)
        splits[name] = Split(shards, _in_id_order(plan, split.pixel_counts or stats.class_counts))
    manifest = replace(plan.manifest, splits=splits)
    total = EncodeStats.total(list(all_stats.values()))
    notes = [*plan.notes, *total.notes]
    if on_bad == "auto" and notes:
        from tfprep.converter.budget import refuse_losses

        refuse_losses(plan, all_stats)
    if plan.settings.schema:
        _warn_of_encoding(plan.settings, total)
        notes += _find_duplicates(plan, all_stats)
        if len(total.shapes) == 1:
            manifest = replace(manifest, image_shape=min(total.shapes))
    return DatasetContents(manifest, sorted(notes))


def _written_shard(file: str, receipt: Receipt) -> Shard:
    return Shard(file, len(receipt.stats.record_sizes), receipt.size, receipt.crc32c)


def count_kept(plan: ConvertPlan, receipts: Mapping[str, Receipt] | None = None) -> dict[str, int]:
    """Count the records of each divided split that an earlier run put there. A dry run has no receipts."""
    splitter = plan.splitter
    if splitter is None:
        return {}
    kept = {name: 0 for name in plan.splits if name in splitter.shares}
    for name in kept:
        for shard in plan.splits[name].shards:
            stored = shard.samples[receipts[shard.file].stats.sizes > 0] if receipts else shard.samples
            kept[name] += splitter.count_kept(stored)
    return kept


def forecast(plan: ConvertPlan) -> DatasetContents:
    """Return the contents if no image is rejected. Sizes are estimates, and checksums are blank."""
    splits = {}
    for name, split in plan.splits.items():
        shards = [Shard(shard.file, len(shard.samples), shard.estimated_size, "") for shard in split.shards]
        splits[name] = Split(
            tuple(shards), _in_id_order(plan, split.pixel_counts or _planned_counts(plan, split))
        )
    manifest = replace(plan.manifest, splits=splits)
    return DatasetContents(manifest, sorted(plan.notes))


def _planned_counts(plan: ConvertPlan, split: PlannedSplit) -> Counter[str]:
    counts: Counter[str] = Counter()
    if plan.settings.has_mask:  # Pixels are counted only as the records are made.
        return counts
    if plan.settings.has_boxes:
        for part in split.samples.detached().parts:
            if part.objects:
                counts.update(plan.classes.by_label[label].name for label in part.objects.all.labels)
        return counts
    sets, codes = split.samples.labels()
    for labels, count in zip(sets, np.bincount(codes).tolist(), strict=False):
        for label in {plan.classes.by_label[label] for label in labels}:
            counts[label.name] += count
    return counts


def _in_id_order(plan: ConvertPlan, counts: Mapping[str, int]) -> dict[str, int]:
    return {name: counts[name] for name in plan.manifest.classes if counts.get(name)}


def _warn_of_encoding(settings: EncodeSettings, total: EncodeStats) -> None:
    if settings.is_annotated:
        from tfprep.converter.encode.annotations import warn_of_annotations

        warn_of_annotations(total.notes)
    pngs = total.formats.get("png", 0)
    jpegs = total.formats.get("jpeg", 0)
    if 0 < pngs <= jpegs and settings.schema and settings.schema.roles.label:
        warn(ShardRemark.PNGS_AMONG_JPEGS, pngs=counted(pngs, "PNG"), jpegs=counted(jpegs, "JPEG"))
    if settings.raw and len(total.shapes) > 1:
        warn(EncodeWarning.RAW_SIZES_DIFFER)


class _Copy(NamedTuple):
    digest: int
    rank: int
    """The split's position, so that the copy in train counts as the original."""
    name: str
    split: str
    labels: tuple[str, ...]


def _find_duplicates(plan: ConvertPlan, all_stats: Mapping[str, EncodeStats]) -> Iterator[Note]:
    """Note each image that is also in another split, or has another label. `all_stats` is by split."""
    digests = np.sort(np.concatenate([stats.digests[stats.sizes > 0] for stats in all_stats.values()]))
    repeated = digests[1:][digests[1:] == digests[:-1]]
    if not len(repeated):
        return
    copies = []
    for rank, (split, stats) in enumerate(all_stats.items()):
        chosen = np.isin(stats.digests, repeated) & (stats.sizes > 0)
        samples = plan.splits[split].samples[chosen]
        label_sets, codes = samples.labels()
        class_sets = [_distinct_class_names(plan, labels) for labels in label_sets]
        for digest, name, code in zip(stats.digests[chosen].tolist(), samples.names(), codes, strict=True):
            copies.append(_Copy(digest, rank, name, split, class_sets[code]))
    for _, (first, *others) in groupby(sorted(copies), key=lambda copy: copy.digest):
        for other in others:
            if first.labels and other.labels and set(first.labels) != set(other.labels):
                labels = f"{', '.join(other.labels)} here, {', '.join(first.labels)} in {first.name}"
                yield Note(other.name, "duplicate", OTHER_LABEL, labels)
            if other.split != first.split:
                yield Note(other.name, "duplicate", OTHER_SPLIT, f"{first.name} in {first.split}")


def _distinct_class_names(plan: ConvertPlan, labels: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(plan.classes.by_label[label].name for label in labels))
