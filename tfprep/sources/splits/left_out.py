"""Stops the run where the folders that gave no sample hold a whole split, or most of the images.

A test split that nobody annotated is ordinary, and is left out with a remark.
"""

import glob
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from tfprep.dataset.report import Note, why_rejected
from tfprep.dataset.splits import (
    DEFAULT_SPLIT,
    is_named_holdout,
    is_training,
    needs_labels,
    parts_of,
    same_split,
    splits_of_folders,
)
from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import SourceRemark
from tfprep.errors import DataError
from tfprep.sources.entries import Contents, Entries
from tfprep.sources.join import without_annotation
from tfprep.sources.ledger import Ledger
from tfprep.sources.matching import plain_stem
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import folder_of
from tfprep.sources.splits.claims import SampleIndex
from tfprep.sources.unread import ignoring
from tfprep.storage.files import Files

_UNLABELLED = re.compile(r"un(?:label|annot|sup)", re.IGNORECASE)


def check_left_out(listing: Listing, contents: Contents, batches: Sequence[Entries], ledger: Ledger) -> None:
    """Raise `DataError` if the folders without samples hold a whole split, or most of the images."""
    # The images of a single file, or of one source among several, may lie among those of other splits.
    is_whole = listing.is_only_source and not (listing.split or listing.is_single_file)
    has_own_images = contents.images is not None and contents.images.tree is listing.tree
    if is_whole and has_own_images and listing.options.checks_left_out:
        _LeftOut(listing, contents, batches, ledger).check()


class _LeftOut:
    def __init__(
        self, listing: Listing, contents: Contents, batches: Sequence[Entries], ledger: Ledger
    ) -> None:
        self._listing = listing
        self._contents = contents
        self._ledger = ledger
        self._samples = SampleIndex(batches, listing)
        self._unannotated = without_annotation(contents.noun)
        self._sample_folders = _sample_folders(listing, batches)
        self._folders_with_samples = {
            "",
            *(part for folder in self._sample_folders for part in parts_of(folder)),
        }
        """The folders that have samples somewhere in them."""

    def check(self) -> None:
        by_folder = self._rejected_by_folder()
        if not by_folder:
            return
        splits = splits_of_folders([*self._sample_folders, *by_folder])
        lost_splits = self._lost_splits(by_folder, splits)
        for split, notes in lost_splits.items():
            if needs_labels(split) or any(note.reason != self._unannotated for note in notes):
                raise self._error(f"every image of the {split} split would be left out", notes)
            warn(SourceRemark.SPLIT_NOT_ANNOTATED, where=self._listing, split=split, noun=self._contents.noun)
            self._ledger.withdraw(notes)
        others = {folder: notes for folder, notes in by_folder.items() if splits[folder] not in lost_splits}
        if not self._contents.declared_splits:  # A description says which folders count.
            self._refuse_most(others)

    def _rejected_by_folder(self) -> dict[str, list[Note]]:
        """Return the rejected images of each folder without samples. Bad images are for `--on-bad`."""
        tree = self._listing.tree
        by_folder = defaultdict(list)
        for note in self._ledger.notes:
            folder = folder_of(note.file)
            if not note.lost and folder not in self._folders_with_samples and folder in tree.folders:
                by_folder[folder].append(note)
        return by_folder

    def _lost_splits(
        self, by_folder: Mapping[str, list[Note]], splits: Mapping[str, str | None]
    ) -> dict[str, list[Note]]:
        """Return the rejections of each split that folders are named for, and that has no sample."""
        present = {entries.split or DEFAULT_SPLIT for entries in self._samples.batches}
        present.update(filter(None, map(splits.get, self._sample_folders)))
        has_train = any(map(is_training, present))
        lost: dict[str, list[Note]] = defaultdict(list)
        for folder, notes in by_folder.items():
            split = splits[folder]
            if split is None or any(same_split(split, other) for other in present):
                continue
            if is_named_holdout(split) or (is_training(split) and not has_train):
                lost[split] += notes
        return lost

    def _refuse_most(self, by_folder: Mapping[str, list[Note]]) -> None:
        """Refuse unannotated folders that outnumber the samples, unless they are meant to have no labels."""
        notes = []
        for folder, rejected in by_folder.items():
            if not _UNLABELLED.search(folder):
                notes += [note for note in rejected if note.reason == self._unannotated]
        if len(notes) <= len(self._samples):
            return
        # An image with the name of a sample is another version of it, such as a thumbnail or a drawing.
        stems = set(map(plain_stem, self._samples.paths()))
        notes = [note for note in notes if plain_stem(note.file) not in stems]
        if len(notes) > len(self._samples):
            raise self._error("most of its images would be left out", notes)

    def _error(self, finding: str, notes: Sequence[Note]) -> DataError:
        folders = dict.fromkeys(folder_of(note.file) for note in notes)
        needed = self._folders_with_samples.union(*map(parts_of, _folders_read(self._contents)))
        patterns = [_pattern(folder, needed) for folder in folders]
        return DataError(
            f"{self._listing}: {finding}. {why_rejected(notes)} "
            f"To convert without them, give {ignoring(patterns)}."
        )


def _sample_folders(listing: Listing, batches: Sequence[Entries]) -> set[str]:
    folders: set[str] = set()
    for entries in batches:
        if entries.indices is not None:
            folders |= listing.folders_of(entries.indices)
    return folders


def _folders_read(contents: Contents) -> Iterator[str]:
    for files in contents.used:
        yield from set(map(folder_of, files.paths)) if isinstance(files, Files) else [files.folder]


def _pattern(folder: str, needed: Collection[str]) -> str:
    """Return the value of `--ignore` for the outermost folder on a path that holds nothing needed."""
    return glob.escape(next((part for part in parts_of(folder) if part not in needed), folder))
