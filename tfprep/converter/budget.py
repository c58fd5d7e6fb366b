"""`--on-bad auto`: refuses a dataset that has lost a class, or too many of a split's samples or boxes.

Losses are counted by the source's own splits, so that the random draw of `--split` cannot affect the verdict.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from tfprep.converter.encode.boxes import EMPTY
from tfprep.converter.history.receipts import EncodeStats
from tfprep.converter.plan.planner import ConvertPlan
from tfprep.converter.selection import Selection
from tfprep.dataset.losses import SKIP_ADVICE, is_over_budget
from tfprep.dataset.report import Note, why_rejected
from tfprep.dataset.splits import DEFAULT_SPLIT, same_split
from tfprep.errors import DataError, some_of
from tfprep.images.picture import NOT_AN_IMAGE
from tfprep.sources.opening.names import is_image_name
from tfprep.sources.tables.cells import whole_number

_EXTENSION = re.compile(r"\.\w{1,8}$")


@dataclass
class _SplitLosses:
    """The samples, boxes and classes that one of the source's splits kept and lost."""

    offered: int
    """The number of samples that reached the plan."""
    unplanned: list[Note] = field(default_factory=list)
    """The rejections of samples that did not reach the plan."""
    planned: int = 0
    unstored: list[Note] = field(default_factory=list)
    """The rejections of planned samples."""
    boxes: int = 0
    empty_boxes: list[Note] = field(default_factory=list)
    stored_classes: set[str] = field(default_factory=set)
    lost_classes: set[str] = field(default_factory=set)
    """The classes of the lost samples."""


def refuse_losses(plan: ConvertPlan, all_stats: Mapping[str, EncodeStats] | None = None) -> None:
    """Raise `DataError` for losses past the budget.

    `all_stats` has the encoder's results by split. Without it, only losses in reading the source count.
    """
    tallies = {name: _SplitLosses(count) for name, count in plan.offered.items()}
    _add_source_losses(plan, tallies)
    for name, split in plan.splits.items():
        is_divided = plan.splitter is not None and name in plan.splitter.shares
        tally = tallies[DEFAULT_SPLIT if is_divided else name]
        _add_samples(plan, tally, split.samples, all_stats[name] if all_stats else None)
    for name, tally in tallies.items():
        _refuse_lost_samples(name, tally)
        _refuse_lost_boxes(name, tally)
    _refuse_lost_classes(tallies)


def _add_source_losses(plan: ConvertPlan, tallies: Mapping[str, _SplitLosses]) -> None:
    """Add each sample that was rejected in reading the source to its split's tally."""
    for note in plan.notes:
        if note.action != "rejected" or not note.lost:
            continue
        classes = _class_names(plan, note.labels)
        if plan.selects_classes and note.labels and not classes:
            continue
        tally = _tally_of(note.split, tallies)
        tally.unplanned.append(note)
        tally.lost_classes |= classes or set(note.labels)


def _tally_of(split: str, tallies: Mapping[str, _SplitLosses]) -> _SplitLosses:
    """Return the tally of a split under any spelling, or that of the largest split if it is unknown."""
    if split in tallies:
        return tallies[split]
    for name, tally in tallies.items():
        if same_split(name, split or None):
            return tally
    return max(tallies.values(), key=lambda tally: tally.offered)


def _add_samples(
    plan: ConvertPlan, tally: _SplitLosses, samples: Selection, stats: EncodeStats | None
) -> None:
    tally.planned += len(samples)
    sets, codes = samples.labels()
    is_stored = np.ones(len(samples), np.bool_) if stats is None else stats.sizes > 0
    for code in np.flatnonzero(np.bincount(codes[is_stored])):
        tally.stored_classes |= _class_names(plan, sets[code])
    if stats is None:
        return
    for code in np.unique(codes[~is_stored]):
        tally.lost_classes |= _class_names(plan, sets[code])
    tally.unstored += filter(_is_lost_image, stats.notes)
    empty_boxes = [note for note in stats.notes if note.reason == EMPTY and note.action == "repaired"]
    tally.empty_boxes += empty_boxes
    tally.boxes += sum(stats.class_counts.values()) + len(empty_boxes)


def _is_lost_image(note: Note) -> bool:
    """Return whether a note rejects a real sample, rather than a non-image file in a class folder."""
    is_stray = note.reason == NOT_AN_IMAGE and _EXTENSION.search(note.file) and not is_image_name(note.file)
    return note.action == "rejected" and not is_stray


def _class_names(plan: ConvertPlan, labels: Iterable[str]) -> set[str]:
    """Return the dataset's names for these labels of the source. Labels without a class are skipped."""
    by_label = plan.classes.by_label
    names = set()
    for spelling in labels:
        label = by_label.get(spelling) or by_label.get(whole_number(spelling) or spelling)
        if label:
            names.add(label.name)
    return names


def _refuse_lost_samples(name: str, tally: _SplitLosses) -> None:
    unplanned = sum(note.lost for note in tally.unplanned)
    total = tally.offered + unplanned
    # With --limit, only some samples were tried, so their losses are extrapolated to the whole split.
    expected = len(tally.unstored) * tally.offered / max(tally.planned, 1)
    lost = unplanned + len(tally.unstored)
    if is_over_budget(lost, total * lost / max(unplanned + expected, 1)):
        why = why_rejected([*tally.unplanned, *tally.unstored])
        tried = tally.planned + unplanned
        raise DataError(f"The {name} split would lose {lost:,} of its {tried:,} samples. {why} {SKIP_ADVICE}")


def _refuse_lost_boxes(name: str, tally: _SplitLosses) -> None:
    if is_over_budget(len(tally.empty_boxes), tally.boxes):
        example = min(tally.empty_boxes)
        raise DataError(
            f"The {name} split would lose {len(tally.empty_boxes):,} of its {tally.boxes:,} boxes, which are "
            f"empty or lie outside their image, as in {example.file} ({example.detail}). {SKIP_ADVICE}"
        )


def _refuse_lost_classes(tallies: Mapping[str, _SplitLosses]) -> None:
    """Refuse to lose a class from train, or from the whole dataset. A small test split may lack some."""
    stored = {name for tally in tallies.values() for name in tally.stored_classes}
    for split, tally in tallies.items():
        lost = tally.lost_classes - (tally.stored_classes if split == DEFAULT_SPLIT else stored)
        if lost:
            raise DataError(
                f"The {split} split would lose every sample of {some_of(map(repr, sorted(lost)))}. "
                f"{why_rejected([*tally.unplanned, *tally.unstored])} {SKIP_ADVICE}"
            )
