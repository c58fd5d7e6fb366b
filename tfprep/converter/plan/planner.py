"""The plan: which samples go into which shard. It orders references, and never holds pixels."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfprep.converter.encode.settings import EncodeSettings
from tfprep.converter.history.decisions import History
from tfprep.converter.options import ConvertOptions
from tfprep.converter.plan.class_edits import differing_source_ids, without_dropped_classes
from tfprep.converter.plan.class_ids import with_earlier_ids
from tfprep.converter.plan.class_map import ClassMap
from tfprep.converter.plan.class_renames import source_numbers
from tfprep.converter.plan.class_warnings import warn_of_changed_ids, warn_of_look_alikes
from tfprep.converter.plan.classes import map_classes
from tfprep.converter.plan.division import Division
from tfprep.converter.plan.negative_labels import without_negative_ids
from tfprep.converter.plan.recall import match_history
from tfprep.converter.plan.schema import choose_settings, describe_dataset, first_label
from tfprep.converter.plan.stratify import strata_of, stratified_choice
from tfprep.converter.plan.survey import SampleSurvey, name_keys
from tfprep.converter.selection import Selection, permutation
from tfprep.dataset import layout
from tfprep.dataset.manifest import Manifest
from tfprep.dataset.report import Note, why_rejected
from tfprep.dataset.splits import DEFAULT_SPLIT
from tfprep.diagnostics import warn
from tfprep.diagnostics.convert import ShardRemark
from tfprep.diagnostics.sources import SourceRemark
from tfprep.errors import DataError, counted
from tfprep.schema.labels import Classes
from tfprep.sources.boxes.merging import id_shifts, shifted
from tfprep.sources.model import Source

if TYPE_CHECKING:  # What only some options need is imported where they are handled.
    from tfprep.converter.history.fingerprint_cache import FingerprintCache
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
    pixel_counts: Mapping[str, int] | None = None
    """The pixels of each class, where masks are copied. Others are counted as they are encoded."""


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
    history: History
    fingerprints: "FingerprintCache | None"
    remembered_classes: ClassMap
    """The classes without the ids that masks reserve. Later runs compare theirs with these."""
    source_numbers: Mapping[str, int]
    chosen: Selection
    """The samples that the class options keep."""

    @property
    def shards(self) -> list[PlannedShard]:
        return [shard for split in self.splits.values() for shard in split.shards]


def make_plan(
    source: Source, options: ConvertOptions, history: History, new_survey: Callable[[Selection], SampleSurvey]
) -> ConvertPlan:
    """Plan the shards. The same source, options and history always give the same plan.

    Images are read only through the survey: to find copies, and to recognise what earlier runs saw.
    """
    source = without_negative_ids(source, options.classes)
    unfiltered = source
    settings = choose_settings(source, options)
    classes = map_classes(source, options, first_label(source, settings, options))
    if settings.has_boxes:
        source = _with_image_ids(source)
    source, is_chosen = without_dropped_classes(source, classes.by_label, has_mask=settings.has_mask)
    survey, has_images = _survey(source, settings, new_survey)
    left_out = {"class": int(np.count_nonzero(~is_chosen)), "limit": 0}

    splits, notes = _usable_splits(survey.samples, is_chosen, settings, source.notes)
    division = Division(splits, options, survey, has_images=has_images)
    fingerprints = division.fingerprints(settings, history)
    history = match_history(history, Selection.whole(source.parts), options, survey, fingerprints)

    remembered_classes = with_earlier_ids(classes, unfiltered, options, history, survey, fingerprints)
    numbers = source_numbers(unfiltered, classes)
    source, settings, classes = _with_classes(source, settings, remembered_classes, keep_ids=options.keep_ids)
    warn_of_look_alikes(classes.listed.names)

    splitter = division.divide(classes, fingerprints, history)
    division.warn_of_newly_held_out(history.out)
    planned = {}
    for name in sorted(division.splits, key=_split_order):
        samples = _limited(division.splits[name], classes, options)
        left_out["limit"] += len(division.splits[name]) - len(samples)
        planned[name] = _plan_split(name, Selection(source.parts, samples.order), settings, options)
    planned = _with_pixel_counts(planned, source, classes.listed, survey)
    if history.lock and options.limit:  # The lock lists samples that encoding will not read.
        survey.digests(survey.samples)
    _remark_on_shards(planned, settings, options)

    manifest = describe_dataset(source, settings, classes, options)
    source_ids = differing_source_ids(source, classes.listed, options.class_edits)
    warn_of_changed_ids(history.out.classes.listed, remembered_classes.listed)
    return ConvertPlan(
        format=source.format,
        settings=settings,
        classes=classes,
        splits=planned,
        manifest=replace(manifest, source_ids=source_ids or manifest.source_ids),
        notes=[*notes, *division.notes],
        left_out=left_out,
        offered=division.offered,
        selects_classes=options.class_edits.selects_classes,
        splitter=splitter,
        survey=survey,
        history=history,
        fingerprints=fingerprints,
        remembered_classes=remembered_classes,
        source_numbers=numbers,
        chosen=survey.samples[is_chosen],
    )


def _split_order(name: str) -> tuple[bool, bool, str]:
    """Sort train first and the test splits last."""
    return name != DEFAULT_SPLIT, name.startswith("test"), name


def _survey(
    source: Source, settings: EncodeSettings, new_survey: Callable[[Selection], SampleSurvey]
) -> tuple[SampleSurvey, bool]:
    """Return a survey of the source, and whether it is of images, rather than of records that hold none."""
    if settings.schema:
        return new_survey(Selection.whole(source.parts)), True
    from tfprep.converter.plan.record_images import as_images

    images = as_images(source)
    if images is None:
        return new_survey(Selection.whole(source.parts)), False
    parts, digests = images
    survey = new_survey(Selection.whole(parts))
    survey.add_digests(survey.samples, digests)
    return survey, True


def _with_classes(
    source: Source, settings: EncodeSettings, classes: ClassMap, *, keep_ids: bool
) -> tuple[Source, EncodeSettings, ClassMap]:
    """Make copied records hold these ids, or make the ids fit in a mask."""
    if source.manifest and source.manifest.class_list != classes.listed:
        from tfprep.sources.relabel import with_classes

        source = with_classes(source, classes.listed)
    if settings.mask:
        from tfprep.converter.plan.mask_ids import fit_mask_ids

        mask, classes = fit_mask_ids(source, classes, keep_ids=keep_ids)
        settings = replace(settings, mask=mask)
    return source, settings, classes


def _with_image_ids(source: Source) -> Source:
    """Give each image a number that is unique in its split. Detection models tell images apart by it."""
    parts = []
    start = 1
    for part in source.parts:
        if part.ids is None:
            part = replace(part, ids=np.arange(start, start + len(part)))
        parts.append(part)
        start += len(part)
    # Splits are evaluated apart, and many sources number each from 1.
    shifts: dict[int, int] = {}
    for split in {part.split for part in parts}:
        in_split = [part for part in parts if part.split == split]
        shifts.update(zip(map(id, in_split), id_shifts(in_split, id), strict=True))
    if any(shifts.values()):
        warn(SourceRemark.IMAGE_IDS_MOVED)
    return replace(source, parts=[shifted(part, shifts[id(part)]) for part in parts])


def _usable_splits(
    everything: Selection, is_chosen: NDArray[np.bool_], settings: EncodeSettings, notes: Sequence[Note]
) -> tuple[dict[str, Selection], list[Note]]:
    """Return the samples of each of the source's splits, and `notes` plus the unlabelled samples' notes."""
    spans = defaultdict(list)
    bounds = pairwise(accumulate(map(len, everything.parts), initial=0))
    for part, (start, end) in zip(everything.parts, bounds, strict=True):
        spans[part.split or DEFAULT_SPLIT].append(start + np.flatnonzero(is_chosen[start:end]))
    splits = {}
    notes = list(notes)
    for name, positions in spans.items():
        splits[name] = everything[np.concatenate(positions)]
        if not len(splits[name]):
            raise DataError(f"The {name} split would be empty. {_why_empty(notes, not is_chosen.all())}")
        if settings.single_label:
            splits[name], unlabelled = _labelled(splits[name])
            notes += (Note(file, "rejected", NO_LABEL, split=name) for file in unlabelled)
    return splits, notes


def _why_empty(notes: Sequence[Note], other_classes: bool) -> str:
    if other_classes:
        return "None of its samples has a class that --only-class and --drop-class keep. Keep more classes."
    return f"The source has no usable sample for it. {why_rejected(notes)}".strip()


def _labelled(samples: Selection) -> tuple[Selection, list[str]]:
    """Return the samples to keep and the names of the rest. A split is labelled throughout or not at all."""
    sets, codes = samples.labels()
    has_label = np.array([bool(labels) for labels in sets], bool)[codes]
    if has_label.all() or not has_label.any():
        return samples, []
    return samples[has_label], samples[~has_label].names()


def _limited(samples: Selection, classes: ClassMap, options: ConvertOptions) -> Selection:
    if not options.limit or options.limit >= len(samples):
        return samples
    strata = strata_of(samples, classes.by_label)
    random_keys = name_keys(samples, options.seed)
    return samples[stratified_choice(strata, random_keys, options.limit)]


def _plan_split(
    name: str, samples: Selection, settings: EncodeSettings, options: ConvertOptions
) -> PlannedSplit:
    if options.shuffle:
        samples = samples[permutation(len(samples), options.seed, f"shuffle {name}")]
    sizes = settings.estimated_sizes(samples)
    wanted = options.shards or math.ceil(int(sizes.sum()) / options.shard_bytes)
    count = min(wanted, len(samples))
    bounds = [-(-len(samples) * number // count) for number in range(count + 1)]  # Rounded up.
    shards = []
    for number, (start, end) in enumerate(pairwise(bounds)):
        file = layout.shard_name(options.prefix, name, number, count, options.compression)
        shards.append(PlannedShard(file, samples[start:end], int(sizes[start:end].sum())))
    return PlannedSplit(samples, shards)


def _with_pixel_counts(
    splits: dict[str, PlannedSplit], source: Source, classes: Classes, survey: SampleSurvey
) -> dict[str, PlannedSplit]:
    schema = source.manifest.record_schema if source.manifest else None
    if not (schema and schema.roles.mask):
        return splits
    from tfprep.converter.plan.pixel_counts import count_copied_pixels

    return {
        name: split._replace(pixel_counts=count_copied_pixels(split.samples, classes, survey))
        for name, split in splits.items()
    }


def _remark_on_shards(
    splits: Mapping[str, PlannedSplit], settings: EncodeSettings, options: ConvertOptions
) -> None:
    for name, split in splits.items():
        if options.shards and len(split.shards) < options.shards:
            shards = counted(len(split.shards), "shard")
            warn(ShardRemark.FEWER_SHARDS, split=name, count=shards, asked=options.shards)
        if settings.schema and settings.compression == "none" and not _TFDS_SPLIT.fullmatch(name):
            warn(ShardRemark.SPLIT_NAME_NOT_FOR_TFDS, split=name)
