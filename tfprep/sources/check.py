"""The pipeline's last stage: rejects faulty entries, and merges the rest into one sample for each image."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import fields, replace
from itertools import pairwise

import numpy as np
import xxhash

from tfprep.dataset.report import Note, why_rejected
from tfprep.dataset.splits import DEFAULT_SPLIT
from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import LabelWarning, SourceRemark
from tfprep.errors import DataError, counted
from tfprep.sources.entries import Contents, Entries, Repeats
from tfprep.sources.ledger import Ledger
from tfprep.sources.model import NO_TARGET, Indices, Labels, Part, SampleColumns
from tfprep.sources.objects import MAX_KEYPOINTS_IN_AN_IMAGE, ObjectLists, too_many_keypoints
from tfprep.sources.opening.listing import Listing


def checked_parts(
    listing: Listing, contents: Contents, batches: Sequence[Entries], ledger: Ledger
) -> list[Part]:
    """Return the samples. Raises `DataError` for a fault of the whole source, or a split with no sample."""
    _report_missing_scores(listing, batches)
    if any(entries.objects is not None for entries in batches):
        from tfprep.sources.boxes.interpret import interpret_boxes

        batches = interpret_boxes(listing, batches)
    sound = _without_faults(listing, batches, ledger)
    _refuse_repeated_images(listing, contents, sound)
    sound = _with_targets(listing, sound, ledger)
    if contents.repeats is Repeats.MERGED:
        sound = [_with_rows_merged(listing, entries) for entries in sound]
    if any(entries.objects is not None for entries in sound):
        _report_backgrounds(listing, contents, sound)
        _limit_keypoints(contents, sound)
        sound = [replace(batch, objects=batch.objects or ObjectLists.empty(len(batch))) for batch in sound]
    _check_blank_groups(listing, sound)
    return list(map(_as_part, sound))


def first_targets(batches: Sequence[Entries]) -> tuple[str, ...]:
    """Return the target columns of the first batch that has any."""
    return next((entries.targets for entries in batches if entries.targets), ())


def _without_faults(listing: Listing, batches: Sequence[Entries], ledger: Ledger) -> list[Entries]:
    """Report and drop the faulty entries. Raises `DataError` if a split has no annotated sample left."""
    sound = []
    faults: dict[str | None, list[Note]] = defaultdict(list)
    for entries in batches:
        faults[entries.split] += _rejections(entries)
        is_sound = np.ones(len(entries), np.bool_)
        is_sound[list(entries.faults)] = False
        if is_sound.any():
            sound.append(entries.where(is_sound))
    for split, notes in faults.items():
        ledger.notes += notes
        has_sound = any(_annotated_count(entries) for entries in sound if entries.split == split)
        if notes and not has_sound:
            raise _all_at_fault(listing, split, notes)
    return sound


def _rejections(entries: Entries) -> list[Note]:
    if not entries.faults:
        return []
    for fault in entries.faults.values():
        if fault.error:
            raise fault.error
    names = entries.items.take(np.array(list(entries.faults), np.int64)).names()
    pairs = zip(names, entries.faults.items(), strict=True)
    return [entries.rejection(row, name, fault) for name, (row, fault) in pairs]


def _annotated_count(entries: Entries) -> int:
    return len(entries) - (0 if entries.is_unannotated is None else int(entries.is_unannotated.sum()))


def _all_at_fault(listing: Listing, split: str | None, notes: Sequence[Note]) -> DataError:
    folders = ", or give --format folder for the class folders" if listing.class_folders else ""
    return DataError(
        f"{listing}: every sample of the {split or DEFAULT_SPLIT} split is left out. {why_rejected(notes)} "
        f"Correct the source, or give only its other splits{folders}."
    )


def _with_targets(listing: Listing, batches: list[Entries], ledger: Ledger) -> list[Entries]:
    """If some files have targets, leave out the unlabelled files that have none, such as a test table."""
    targets = first_targets(batches)
    for entries in batches:
        if entries.targets == targets:
            continue
        if entries.targets or any(entries.labels.sets):
            raise DataError(
                f"{listing.where(entries.file)} has no fractions in {targets[0]}, unlike the other files. "
                f"Give --target {shlex.quote(targets[0])}, or --label-column for classes."
            )
        ledger.notes += [Note(name, "rejected", NO_TARGET, lost=0) for name in entries.items.names()]
    return [entries for entries in batches if entries.targets == targets]


def _refuse_repeated_images(listing: Listing, contents: Contents, batches: Sequence[Entries]) -> None:
    """Refuse two annotations for one image in one split, since either may be the right one."""
    may_repeat = contents.repeats is not Repeats.REFUSED
    by_split = defaultdict(list)
    for entries in batches:
        if entries.file and entries.indices is not None:
            by_split[entries.split].append(entries)
    for split_batches in by_split.values():
        if may_repeat and len(split_batches) == 1:
            continue
        seen: dict[int, str] = {}
        for entries in split_batches:
            assert entries.indices is not None
            for image in (np.unique(entries.indices) if may_repeat else entries.indices).tolist():
                if image in seen:
                    name = (contents.images or listing).tree.files.paths[image]
                    files = " and ".join(dict.fromkeys([seen[image], entries.file]))
                    raise DataError(
                        f"{listing}: {name} has two annotations, in {files}. "
                        "Give only the right file, or remove one of the two."
                    )
                seen[image] = entries.file


def _with_rows_merged(listing: Listing, entries: Entries) -> Entries:
    """Merge an image's rows into one sample, with all their labels and objects and the first row's cells.

    Rows without objects stay separate samples if their kept columns or targets differ.
    """
    images = _image_numbers(entries)
    if images is None or len(np.unique(images)) == len(entries):
        return entries
    cells = [] if entries.objects is not None else list(entries.extras.values())
    keys = zip(images.tolist(), *cells, strict=True)
    numbers: dict[object, int] = {}
    samples = np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)
    _, firsts = np.unique(samples, return_index=True)
    merged = replace(entries.take(firsts), labels=_merged_labels(entries.labels, samples))
    if entries.objects is not None:
        owners = samples[entries.objects.owners]
        merged = replace(merged, objects=ObjectLists.of_owners(entries.objects.all, owners, len(firsts)))
    repeated = np.count_nonzero(np.bincount(images[firsts]) > 1)
    if repeated:
        warn(LabelWarning.ROWS_DIFFER, where=listing, count=counted(int(repeated), "image"))
    return merged


def _image_numbers(entries: Entries) -> Indices | None:
    """Number each entry's image. In a container, rows share one if they have the same path and bytes."""
    if entries.indices is not None or entries.paths is None or entries.masks is not None:
        return entries.indices
    if len(set(entries.paths)) == len(entries):
        return None
    keys = list(zip(entries.paths, entries.items.sizes.tolist(), strict=True))
    counts = Counter(keys)
    repeated = [row for row, key in enumerate(keys) if key[0] and counts[key] > 1]
    numbers = np.arange(len(entries))
    firsts: dict[object, int] = {}
    for row, data in zip(repeated, entries.items.take(np.array(repeated, np.int64)).read(), strict=True):
        if isinstance(data, bytes):
            numbers[row] = firsts.setdefault((keys[row], xxhash.xxh3_128_digest(data)), row)
    return numbers


def _merged_labels(labels: Labels, samples: Indices) -> Labels:
    """Return the union of each sample's labels. `samples` has the sample of each row."""
    codes_by_sample: dict[int, set[int]] = defaultdict(set)
    for sample, code in zip(samples, labels.codes.tolist(), strict=True):
        codes_by_sample[sample].add(code)

    def union(codes: set[int]) -> tuple[tuple[str, ...], str]:
        names = {name for code in codes for name in labels.sets[code]}
        return tuple(sorted(names)), labels.origins[max(codes)]

    return Labels.collect(map(union, codes_by_sample.values()))


def _limit_keypoints(contents: Contents, batches: Sequence[Entries]) -> None:
    points = len(contents.skeleton.names) if contents.skeleton else 0
    objects = max(int(entries.objects.counts.max(initial=0)) for entries in batches if entries.objects)
    if objects * points > MAX_KEYPOINTS_IN_AN_IMAGE:
        raise too_many_keypoints(objects, points)


def _report_missing_scores(listing: Listing, batches: Sequence[Entries]) -> None:
    """This is no error: `predict --save` prints the flag, and a labelling tool may then drop the scores."""
    if listing.options.min_score is None:
        return
    if not any(entries.has_scored_labels or entries.has_scored_boxes for entries in batches):
        warn(SourceRemark.NO_SCORES, where=listing)


def _report_backgrounds(listing: Listing, contents: Contents, batches: Sequence[Entries]) -> None:
    """Count the images without annotations. Those of a split that has none are only unlabelled."""
    annotated_splits = {entries.split for entries in batches if _annotated_count(entries)}
    labelled = [entries for entries in batches if entries.split in annotated_splits]
    count = sum(len(entries) - _annotated_count(entries) for entries in labelled)
    if count:
        warn(SourceRemark.BACKGROUNDS_KEPT, where=listing, count=counted(count, "image"), noun=contents.noun)


def _check_blank_groups(listing: Listing, batches: Sequence[Entries]) -> None:
    """Warn of blank groups. Raise `DataError` if only each group's first row may be filled."""
    cells = [group for entries in batches for group in entries.groups or ()]
    filled = list(filter(None, cells))
    blanks = len(cells) - len(filled)
    repeats = len(filled) - len(set(filled))
    has_runs = any(cell and cell == following for cell, following in pairwise(cells))
    if blanks > max(1, repeats) and not has_runs:
        raise DataError(
            f"{listing}: --group is blank for {counted(blanks, 'image')}, and no row repeats the one above. "
            "If its cells were merged, repeat each value in all its rows. If not, give each blank a value of "
            "its own."
        )
    if blanks:
        warn(LabelWarning.BLANK_GROUPS, where=listing, count=counted(blanks, "image"))


def _as_part(entries: Entries) -> Part:
    columns = {column.name: getattr(entries, column.name) for column in fields(SampleColumns)}
    return Part(entries.split, entries.items, entries.origin, **columns)
