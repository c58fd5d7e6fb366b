"""Finds the samples that lists, a format's own description or a dataset card assign to each split."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfprep.dataset.report import Note
from tfprep.dataset.splits import DEFAULT_SPLIT, is_held_out, split_of_folder, split_of_name, splits_of_files
from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import SourceRemark
from tfprep.errors import DataError, some_of
from tfprep.sources.entries import Contents, Entries
from tfprep.sources.ledger import Ledger
from tfprep.sources.model import Indices
from tfprep.sources.opening.catalogue import AmbiguousImageError, NameContext, reported_name
from tfprep.sources.opening.listing import Listing
from tfprep.sources.splits.card import DatasetCard
from tfprep.sources.splits.claims import SampleIndex
from tfprep.sources.splits.list_files import files_around, files_within, other_lists
from tfprep.sources.splits.lists import ListFinder, SplitList
from tfprep.sources.tables.sheet_files import is_list
from tfprep.storage.files import Directory, File

MISSING_IMAGE = "listed image is missing"


class Statement(NamedTuple):
    """Says that some samples are in a split."""

    split: str
    samples: Indices
    file: str
    """The path of the file that says so."""
    where: str
    is_declared: bool = False
    """Whether it comes from the dataset's own description, which covers the whole dataset."""
    is_extra: bool = False
    """Whether it comes from an extra list, such as `unseen.txt`. It gets only the unclaimed samples."""


def declared_splits(
    listing: Listing, contents: Contents, samples: SampleIndex, ledger: Ledger
) -> list[Statement]:
    """Return the splits that the format's own description gives, or else those of a dataset card."""
    if not contents.declared_splits:
        return list(_card_splits(listing, samples))
    images = contents.images or listing
    statements = []
    for split, places, absent, _, where in contents.declared_splits:
        by_place = [_samples_at(images, place, split, samples, ledger) for place in places]
        if not any(map(len, by_place)):
            warn(SourceRemark.SPLIT_NOT_DOWNLOADED, where=where, split=split)
            continue
        if absent:
            raise DataError(
                f"{where}: `{split}` is only partly here, since {some_of(absent)} is not in {images}. "
                "Fetch the rest, or remove it from this file."
            )
        members = np.unique(np.concatenate(by_place))
        statements.append(Statement(split, members, where, where, is_declared=True))
    if not statements:
        paths = some_of(declared.written for declared in contents.declared_splits)
        raise DataError(f"{where}: no images are at {paths} in {images}. Correct the paths in this file.")
    return statements


def listed_splits(
    listing: Listing, samples: SampleIndex, ledger: Ledger, *, is_divided: bool
) -> list[Statement]:
    """Return what the lists in a source say. For a single file or an archive, lists beside it count too.

    Raises `DataError` if a folder that is not `is_divided` has its lists just outside.
    """
    finder = ListFinder(listing, lambda: samples.catalogue)
    has_masks = any(map(_has_masks, samples.batches))
    candidates = files_within(listing, for_masks=has_masks)
    lists = finder.open([candidate for candidate in candidates if not ledger.has(candidate.file)])
    if not (lists or is_divided) and _may_look_around(listing, samples):
        lists = _lists_around(listing, finder, samples)
    if lists:
        ledger.ignore(other_lists(listing, [file for split_list in lists for file in split_list.files]))
    statements: list[Statement] = []
    for split_list in lists:
        for file in split_list.files:
            ledger.store(file)
        split_list.warn_of_codes()
        statements += _read(split_list, listing, samples, ledger)
    return [
        statement
        for statement in statements
        if not (statement.is_extra and len(statement.samples) == len(samples))
    ]


def _is_container(listing: Listing, samples: SampleIndex) -> bool:
    """Return whether the source has its images inside it, as archives, Parquet files and records do."""
    return listing.tree.is_archive or bool((samples.files < 0).all())


def _may_look_around(listing: Listing, samples: SampleIndex) -> bool:
    """Return whether lists outside the source can be about it. A `train.csv` may hold other rows too."""
    if listing.split or not (listing.is_only_source or _is_container(listing, samples)):
        return False
    name = listing.location.name
    if listing.location.is_dir():
        return split_of_folder(name) is None
    split = split_of_name(name)
    is_own_list = listing.is_single_file and is_list(listing.tree.files[0])
    return split is None or not (is_held_out(split) or is_own_list)


def _lists_around(listing: Listing, finder: ListFinder, samples: SampleIndex) -> list[SplitList]:
    lists = finder.open(files_around(listing))
    for split_list in lists:  # Even one that is not followed may be, once it is edited.
        for file in split_list.files:
            _depend_on(listing, file)
    if not listing.is_only_source:  # A table of train's labels is not worth reading again for each shard.
        lists = [it for it in lists if not (_has_labels(it) and it.split == DEFAULT_SPLIT)]
    if not lists or _put_all_in_train(lists, listing, samples):
        return []
    # Tables of labels beside one table, or beside a file of one split, are other versions of it.
    versions = list(filter(_has_labels, lists)) if listing.is_single_file or listing.is_pattern else []
    name = listing.location.name
    if splits_of_files([name])[name]:
        lists = [split_list for split_list in lists if split_list not in versions]
    elif versions and not _is_container(listing, samples):
        raise DataError(
            f"{listing}: {_places(versions)} beside it assign its images to splits. Give those as the "
            f"sources, or train={listing} to train on them all."
        )
    if lists and (listing.location.is_dir() or not listing.is_only_source):
        raise DataError(
            f"{listing}: {_places(lists)} assign its images to splits, and lie outside it. Give "
            f"{listing.location.absolute().parent} as the source, or train={listing} to train on them all."
        )
    return lists


def _put_all_in_train(lists: Sequence[SplitList], listing: Listing, samples: SampleIndex) -> bool:
    """Return whether the lists hold no sample out, as when a competition's train.csv names them all."""
    is_trained_on = np.zeros(len(samples), np.bool_)
    for split_list in lists:
        for statement in _read(split_list, listing, samples, Ledger(listing, listing)):
            if statement.split != DEFAULT_SPLIT:
                return False
            is_trained_on[statement.samples] = True
    return bool(is_trained_on.all())


def _has_labels(split_list: SplitList) -> bool:
    """Return whether a list of one split has more columns than the images' names."""
    return isinstance(split_list.split, str) and split_list.table.width > 1


def _places(lists: Sequence[SplitList]) -> str:
    return some_of(split_list.table.sheet.where for split_list in lists)


def _depend_on(listing: Listing, outside_file: File) -> None:
    assert isinstance(outside_file.store, Directory)
    listing.inputs.file(outside_file.store.root / outside_file.path)


def _read(
    split_list: SplitList, listing: Listing, samples: SampleIndex, ledger: Ledger
) -> Iterator[Statement]:
    """Yield a statement for each split in a list, and report the names that have no image."""
    sheet = split_list.table.sheet
    images: dict[str, list[int]] = defaultdict(list)
    list_split = split_list.split if isinstance(split_list.split, str) else ""
    missing = []
    for row, name in split_list.names():
        match = None
        if samples.catalogue.holds(name):  # The other cells of a footnote mean nothing.
            split = split_list.split_of(row)
            try:
                match = samples.catalogue.find(name, NameContext(listing.near(sheet.file), split))
            except AmbiguousImageError as error:
                raise DataError(f"{split_list.table.at(row)}: {error}") from error
        if match:
            images[split].append(match.file)
        elif not listing.catalogue.holds(name):  # Otherwise the report has it already.
            place = f"{sheet.file.path}: row {row.number}"
            file = reported_name(name) or sheet.file.path
            missing.append(Note(file, "rejected", MISSING_IMAGE, place, split=list_split))
    ledger.notes += missing
    for split, indices in images.items():
        members = samples.with_images(indices)
        yield Statement(split, members, sheet.file.path, sheet.where, is_extra=split_list.is_extra)


def _samples_at(
    listing: Listing, place: str | File, split: str, samples: SampleIndex, ledger: Ledger
) -> Indices:
    """Return the samples in a folder, or those that a list names."""
    if isinstance(place, str):
        rows = listing.tree.below(place)
        return np.flatnonzero((samples.files >= rows.start) & (samples.files < rows.stop))
    ledger.store(place)
    split_list = ListFinder(listing, lambda: samples.catalogue).open_declared(place, split)
    members = [statement.samples for statement in _read(split_list, listing, samples, ledger)]
    return np.concatenate([np.zeros(0, np.int64), *members])


def _card_splits(listing: Listing, samples: SampleIndex) -> Iterator[Statement]:
    """Yield the splits that a card gives loose images, or the files that annotate them."""
    # Containers follow the card as they are chosen.
    if listing.is_single_file or not (samples.files >= 0).all():
        return
    card = DatasetCard.find(listing)
    rules = [rule for rule in card.data_files(listing) if rule.split]
    if not any(is_held_out(rule.split) for rule in rules):
        return
    by_split: dict[str, NDArray[np.bool_]] = {}
    for rule in rules:
        matches = np.fromiter(map(rule.matches, samples.paths()), np.bool_)
        for entries, numbers in samples.each_batch():
            matches[numbers] |= bool(entries.file) and rule.matches(entries.file)
        if matches.any():
            split = str(rule.split)
            by_split[split] = by_split.get(split, False) | matches
    for split, matches in by_split.items():
        yield Statement(split, np.flatnonzero(matches), card.where, card.where, is_declared=True)


def _has_masks(entries: Entries) -> bool:
    return entries.masks is not None or bool(entries.objects and entries.objects.all.has_masks)
