"""The plan: which samples go into which shard. It orders references, and never holds pixels."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tfprep.converter.encode.settings import EncodeSettings
from tfprep.converter.history.assignments import History
from tfprep.converter.options import ConvertOptions, format_fractions
from tfprep.converter.plan.class_edits import differing_source_ids, without_dropped_classes
from tfprep.converter.plan.class_warnings import warn_of_changed_ids, warn_of_look_alikes
from tfprep.converter.plan.classes import ClassMap, map_classes, without_negative_ids
from tfprep.converter.plan.locked_ids import with_locked_ids
from tfprep.converter.plan.schema import choose_settings, describe_dataset, first_label
from tfprep.converter.plan.stratify import strata_of, stratified_choice
from tfprep.converter.plan.survey import SampleSurvey, name_keys
from tfprep.converter.selection import Selection, permutation
from tfprep.dataset import layout
from tfprep.dataset.manifest import Manifest
from tfprep.dataset.report import Note, why_rejected
from tfprep.dataset.splits import DEFAULT_SPLIT
from tfprep.diagnostics import warn
from tfprep.diagnostics.convert import DivisionWarning, ShardRemark
from tfprep.diagnostics.sources import SourceRemark
from tfprep.errors import DataError, UsageError, counted, some_of
from tfprep.schema.labels import Classes
from tfprep.sources.boxes.merging import id_shifts, shifted
from tfprep.sources.model import Source

if TYPE_CHECKING:  # What only some options need is imported where they are handled.
    from tfprep.converter.plan.splits import Splitter

NO_LABEL = "no label"

_TFDS_SPLIT = re.compile(r"(?!all$)[\w-]*[^\W_][\w-]*")


class PlannedShard(NamedTuple):
    file: str
    samples: Selection
    estimated_size: int


class PlannedSplit(NamedTuple):
    samples: Selection
    """In the order of the records."""
    shards: Sequence[PlannedShard]


@dataclass(frozen=True)
class ConvertPlan:
    format: str
    settings: EncodeSettings
    classes: ClassMap
    splits: Mapping[str, PlannedSplit]
    manifest: Manifest
    """It has no splits yet, since they are known only once the images are read."""
    notes: Sequence[Note]
    left_out: Mapping[str, int]
    """The number of samples that the options leave out, for each reason."""
    offered: Mapping[str, int]
    """The number of usable samples in each of the source's splits."""
    selects_classes: bool
    splitter: "Splitter | None"
    survey: SampleSurvey
    locked_classes: Classes
    """What a lock file keeps: the classes without the ids that masks reserve."""

    @property
    def shards(self) -> list[PlannedShard]:
        return [shard for split in self.splits.values() for shard in split.shards]


def make_plan(
    source: Source, options: ConvertOptions, history: History, new_survey: Callable[[Selection], SampleSurvey]
) -> ConvertPlan:
    """Plan the shards. The same source, options and history always give the same plan.

    Only `--split` and `--group-similar` read images, through the survey.
    """
    source = without_negative_ids(source, options.classes)
    settings = choose_settings(source, options)
    classes = lockable = _classes(source, settings, options, history)
    if settings.mask:
        from tfprep.converter.plan.masks import fit_mask_ids

        settings, classes = fit_mask_ids(settings, lockable)
    if settings.has_boxes:
        source = _numbered(source)
    listed = sum(map(len, source.parts))
    if options.class_edits:
        source = without_dropped_classes(source, classes.by_label, has_mask=settings.has_mask)
    everything = Selection.whole(source.parts)
    left_out = {"class": listed - len(everything), "limit": 0}
    splits, notes = _source_splits(everything), list(source.notes)
    for name, samples in splits.items():
        if settings.single_label:
            splits[name], unlabelled = _labelled(samples)
            notes += (Note(file, "rejected", NO_LABEL, split=name) for file in unlabelled)
        if not len(samples):
            raise DataError(f"The {name} split would be empty. {_why_empty(notes, left_out['class'])}")

    offered = {name: len(samples) for name, samples in splits.items()}
    survey = new_survey(everything)
    warn_of_look_alikes(classes.listed.names)
    splitter = _split(everything, splits, classes, options, history, survey)

    planned = {}
    for name in sorted(splits, key=lambda name: (name != DEFAULT_SPLIT, name.startswith("test"), name)):
        samples = splits.pop(name)
        if options.limit and options.limit < len(samples):
            left_out["limit"] += len(samples) - options.limit
            lots = name_keys(samples, options.seed)
            samples = samples[stratified_choice(strata_of(samples, classes.by_label), lots, options.limit)]
        planned[name] = _plan_split(name, samples, settings, options)
    _remark_on_shards(planned, settings, options)
    manifest = describe_dataset(source, settings, classes, options)
    if source_ids := differing_source_ids(source, classes.listed, options.class_edits):
        manifest = replace(manifest, source_ids=source_ids)
    renames = bool(options.class_edits.renames or options.classes)
    warn_of_changed_ids(
        history.out.classes, manifest.class_list, has_lock=bool(history.lock), renames=renames
    )
    return ConvertPlan(
        source.format,
        settings,
        classes,
        planned,
        manifest,
        notes,
        left_out,
        offered,
        bool(options.class_edits.only or options.class_edits.dropped),
        splitter,
        survey,
        lockable.listed,
    )


def _classes(source: Source, settings: EncodeSettings, options: ConvertOptions, history: History) -> ClassMap:
    classes = map_classes(source, options, first_label(source, settings, options))
    if history.lock is None:
        return classes
    return with_locked_ids(
        classes, history.lock, history.out.classes, options, copied=settings.schema is None
    )


def _numbered(source: Source) -> Source:
    """Detection models tell images apart by a number, so each gets one where the source has none."""
    parts = [
        part if part.ids is not None else replace(part, ids=np.arange(start, start + len(part)))
        for part, start in zip(source.parts, accumulate(map(len, source.parts), initial=1), strict=False)
    ]
    # Splits are evaluated apart, and many sources number each from 1.
    shifts: dict[int, int] = {}
    for split in {part.split for part in parts}:
        own = [part for part in parts if part.split == split]
        shifts.update(zip(map(id, own), id_shifts(own, id), strict=True))
    if any(shifts.values()):
        warn(SourceRemark.IMAGE_IDS_MOVED)
    return replace(source, parts=[shifted(part, shifts[id(part)]) for part in parts])


def _source_splits(everything: Selection) -> dict[str, Selection]:
    spans = defaultdict(list)
    bounds = pairwise(accumulate(map(len, everything.parts), initial=0))
    for part, (start, end) in zip(everything.parts, bounds, strict=True):
        spans[part.split or DEFAULT_SPLIT].append(everything.order[start:end])
    if len(spans) == 1:
        return dict.fromkeys(spans, everything)
    return {name: everything[np.concatenate(own)] for name, own in spans.items()}


def _why_empty(notes: Sequence[Note], other_classes: int) -> str:
    if other_classes:
        return "None of its samples has a class that --only-class and --drop-class keep. Keep more classes."
    return f"The source has no usable sample for it. {why_rejected(notes)}".strip()


def _labelled(samples: Selection) -> tuple[Selection, list[str]]:
    """The samples to keep and the names of the rest: a split is labelled throughout or not at all."""
    sets, codes = samples.labels()
    has_label = np.array([bool(labels) for labels in sets], bool)[codes]
    if has_label.all() or not has_label.any():
        return samples, []
    return samples[has_label], samples[~has_label].names()


def _split(
    everything: Selection,
    splits: dict[str, Selection],
    classes: ClassMap,
    options: ConvertOptions,
    history: History,
    survey: SampleSurvey,
) -> "Splitter | None":
    """Apply `--split` to `splits`, and check their groups. Return the splitter, if any."""
    groups = splitter = None
    if options.asks_for_groups(everything.parts):
        from tfprep.converter.plan.groups import find_groups

        if not options.fractions and len(splits) == 1:
            raise UsageError(
                "Groups are kept within a split, and there is only one. Add --split, or group nothing."
            )
        groups = find_groups(everything, options, survey)
    if options.fractions:
        from tfprep.converter.plan.splits import Splitter

        samples = _take_train(splits, options)
        splitter = Splitter(samples, strata_of(samples, classes.by_label), groups, options, history, survey)
        splits |= splitter.splits
    elif history.lock and history.lock.assignments:
        shares = format_fractions(history.lock.assignments.shares)
        warn(DivisionWarning.LOCKED_SPLITS_UNUSED, lock=history.lock.where, shares=shares)
    if groups:
        groups.warn_of_leaks(splits, options.fractions)
    return splitter


def _take_train(splits: dict[str, Selection], options: ConvertOptions) -> Selection:
    """Remove the split that `--split` divides, and return it."""
    if DEFAULT_SPLIT not in splits:
        raise DataError(
            f"--split divides the train split, and the source has only {some_of(splits)}. "
            "Name the part to divide as train=SOURCE."
        )
    samples = splits.pop(DEFAULT_SPLIT)
    if taken := [name for name in options.fractions if name in splits]:
        raise DataError(
            f"--split would make a {taken[0]} split, and the source already has one. Choose another name."
        )
    return samples


def _plan_split(
    name: str, samples: Selection, settings: EncodeSettings, options: ConvertOptions
) -> PlannedSplit:
    if options.shuffle:
        samples = samples[permutation(len(samples), options.seed, f"shuffle {name}")]
    sizes = settings.estimated_sizes(samples)
    count = min(options.shards or math.ceil(int(sizes.sum()) / options.shard_bytes), len(samples))
    bounds = [-(-len(samples) * number // count) for number in range(count + 1)]
    shards = [
        PlannedShard(
            layout.shard_name(options.prefix, name, number, count, options.compression),
            samples[start:end],
            int(sizes[start:end].sum()),
        )
        for number, (start, end) in enumerate(pairwise(bounds))
    ]
    return PlannedSplit(samples, shards)


def _remark_on_shards(
    splits: Mapping[str, PlannedSplit], settings: EncodeSettings, options: ConvertOptions
) -> None:
    for name, split in splits.items():
        if options.shards and len(split.shards) < options.shards:
            shards = counted(len(split.shards), "shard")
            warn(ShardRemark.FEWER_SHARDS, split=name, count=shards, asked=options.shards)
        if settings.schema and settings.compression == "none" and not _TFDS_SPLIT.fullmatch(name):
            warn(ShardRemark.SPLIT_NAME_NOT_FOR_TFDS, split=name)
