"""Gives every sample its split, whatever the format.

Statements come first: the name of an annotation file, a column, a dataset's own description, and lists. A
sample that two of them claim is kept out of train, but under `--keep-leaks` it is in both. Folders, and then
the images' own names, decide only what statements leave open.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tfprep.dataset.report import Note
from tfprep.dataset.splits import (
    DEFAULT_SPLIT,
    is_held_out,
    is_named_holdout,
    is_training,
    same_split,
    split_of_name,
)
from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import SourceRemark, SplitWarning
from tfprep.errors import DataError, counted, some_of
from tfprep.sources.entries import Contents, Entries
from tfprep.sources.join import without_annotation
from tfprep.sources.ledger import Ledger
from tfprep.sources.opening.listing import Listing
from tfprep.sources.splits.claims import TRAIN_PRIORITY, UNCLAIMED, Claims, SampleIndex
from tfprep.sources.splits.paths import Groups, by_folders, by_image_names
from tfprep.sources.splits.statements import Statement, declared_splits, listed_splits

NOT_LISTED = "in no split's list"


def divide(listing: Listing, contents: Contents, batches: Sequence[Entries], ledger: Ledger) -> list[Entries]:
    """Return the entries in batches of one split each. The split is None for samples that default to train.

    Entries that belong to no split are rejected. Raises `DataError` where lists contradict each other.
    """
    return _Resolver(listing, contents, batches, ledger).run()


class _Resolver:
    def __init__(
        self, listing: Listing, contents: Contents, batches: Sequence[Entries], ledger: Ledger
    ) -> None:
        self._listing = listing
        self._contents = contents
        self._ledger = ledger
        self._samples = SampleIndex(batches, contents.images or listing)
        self._claims = Claims(len(self._samples))
        self._kept = np.ones(len(self._samples), np.bool_)
        self._keeps_leaks = listing.options.keep_leaks
        self._overlapping: Sequence[Statement] = ()
        """The statements that claim each other's samples, and are all followed."""

    def run(self) -> list[Entries]:
        self._follow_entries()
        if self._samples.have_paths:
            self._follow_paths()
        else:
            self._follow_row_lists()
        if not self._keeps_leaks:
            self._keep_shared_images_out_of_train()
        for statement in self._overlapping:
            self._claims.repeat(statement.split, statement.samples)
        return self._claims.divided(self._samples, self._kept)

    def _follow_entries(self) -> None:
        """Apply each entry's own split, and then its file's. A held-out file overrides its entries."""
        for entries, numbers in self._samples.each_batch():
            if entries.splits is not None and not is_named_holdout(entries.split):
                for split in filter(None, dict.fromkeys(entries.splits)):
                    self._claims.fill(split, numbers[entries.splits == split])
            if entries.split:
                self._claims.fill(entries.split, numbers)

    def _follow_row_lists(self) -> None:
        statements = []
        for entries, numbers in self._samples.each_batch():
            for name, split, rows in entries.row_lists:
                statements.append(Statement(split, numbers[rows], name, self._listing.where(name)))
        if statements:
            self._follow_statements(statements)
            is_complete = any(is_training(statement.split) for statement in statements)
            self._place_unclaimed(is_complete=is_complete, states_splits=False, has_lists=True)

    def _follow_paths(self) -> None:
        """Apply lists, folders and image names, and then decide on the samples that are still unclaimed."""
        listing, samples, claims = self._listing, self._samples, self._claims
        states_splits = bool(claims.splits)
        declared = declared_splits(listing, self._contents, samples, self._ledger)
        folders = {} if declared else self._folder_groups()
        is_open = claims.codes == UNCLAIMED
        for split, members in folders.items():
            is_open[members] = split is None
        is_divided = claims.holds_out() or bool(declared) or any(map(is_held_out, folders))
        listed = listed_splits(listing, samples, self._ledger, is_divided=is_divided)
        if is_divided and not is_open.any():  # A list of the training images would add nothing.
            listed = [statement for statement in listed if is_held_out(statement.split)]
        self._follow_statements([*declared, *listed])

        is_complete = bool(declared) or any(is_training(statement.split) for statement in listed)
        if listed and not declared:
            folders = self._folder_groups()
        if is_complete:
            folders = {split: members for split, members in folders.items() if is_named_holdout(split)}
        self._follow_groups(folders)
        if declared:
            self._add_undeclared_splits()
        if not claims.holds_out() and self._may_go_by_names() and not is_complete:
            self._follow_groups(by_image_names(samples, self._kept))
        self._place_unclaimed(is_complete=is_complete, states_splits=states_splits, has_lists=bool(listed))

    def _folder_groups(self) -> Groups:
        """Group the unclaimed samples by their folders, and train's too if nothing is held out yet."""
        listing, claims = self._listing, self._claims
        is_named = listing.split or (not listing.is_only_source and split_of_name(listing.location.name))
        if listing.is_single_file and is_named:
            return {}
        is_unclaimed = claims.codes == UNCLAIMED
        may_divide_train = self._may_go_by_names() and not claims.holds_out()
        among = is_unclaimed | may_divide_train
        groups = by_folders(self._samples, among) if among.any() else {}
        # One folder's name says little if it is only the start of paths from elsewhere.
        is_trusted = (
            not listing.is_single_file and (self._samples.files >= 0).all() and is_unclaimed[among].all()
        )
        return groups if len(groups) > 1 or is_trusted or claims.holds_out() else {}

    def _add_undeclared_splits(self) -> None:
        """Make a split of a folder such as `test`, if the description names neither it nor its images."""
        is_unclaimed = self._claims.codes == UNCLAIMED
        if not (is_unclaimed.any() and self._may_go_by_names()):
            return
        taken = [*self._claims.splits, *(declared.split for declared in self._contents.declared_splits)]
        for split, members in by_folders(self._samples, self._kept).items():
            if split is None or any(same_split(split, other) for other in taken):
                continue
            is_first_train = is_training(split) and not any(map(is_training, taken))
            if (is_held_out(split) or is_first_train) and is_unclaimed[members].all():
                self._claims.fill(split, members)

    def _may_go_by_names(self) -> bool:
        return self._listing.is_only_source and not self._listing.split

    def _follow_groups(self, groups: Groups) -> None:
        for split, members in groups.items():
            if split is None:
                continue
            if is_held_out(split):
                self._claims.force(split, members)
            else:
                self._claims.fill(split, members)

    def _follow_statements(self, statements: Sequence[Statement]) -> None:
        claims = self._claims
        main = [statement for statement in statements if not statement.is_extra]
        followed = main if self._keeps_leaks or _are_folds(main) else _without_copies(main)
        is_stated = np.zeros(len(self._samples), np.bool_)
        is_contested = np.zeros(len(self._samples), np.bool_)
        for statement in followed:
            contested = claims.claim(statement.split, statement.samples)
            is_contested[contested] |= is_stated[contested]
            is_stated[statement.samples] = True
        for statement in statements:
            if statement.is_extra:
                claims.fill(statement.split, statement.samples)
        if is_contested.any():
            self._handle_overlap(main, self._names(is_contested))

    def _handle_overlap(self, statements: Sequence[Statement], contested: Sequence[str]) -> None:
        listing = self._listing
        files = some_of(dict.fromkeys(statement.file for statement in statements))
        if _are_folds(statements):
            raise DataError(
                f"{listing}: its lists ({files}) put {min(contested)} in several splits, as folds do. "
                f"Give one list for each split, as in train=LIST test=LIST --images {listing.images}."
            )
        if self._keeps_leaks:
            self._overlapping = statements
            return
        has_train = any(is_training(statement.split) for statement in statements)
        if has_train and not self._claims.is_training().any():
            raise DataError(
                f"{listing}: {files} hold out every image of train, so that split would be empty. "
                "Correct the lists, or remove those that do not apply. --keep-leaks follows them all."
            )
        count = counted(len(contested), "image")
        warn(SplitWarning.LISTED_TWICE, where=listing, files=files, count=count, example=min(contested))

    def _place_unclaimed(self, *, is_complete: bool, states_splits: bool, has_lists: bool) -> None:
        """Reject the samples without a split if train's samples are listed. Otherwise they go to train."""
        is_unclaimed = self._claims.codes == UNCLAIMED
        is_annotated = np.ones(len(self._samples), np.bool_)
        for entries, numbers in self._samples.each_batch():
            if entries.is_unannotated is not None:
                is_annotated[numbers] = ~entries.is_unannotated
        if states_splits and not is_unclaimed[is_annotated].any():
            # Where splits share a folder, an image without an entry could belong to any.
            self._reject(is_unclaimed, without_annotation(self._contents.noun))
        elif is_complete:
            self._reject(is_unclaimed, NOT_LISTED)
        elif has_lists and is_unclaimed.any():
            self._claims.fill(DEFAULT_SPLIT, np.flatnonzero(is_unclaimed))
            count = counted(int(is_unclaimed.sum()), "image")
            warn(SourceRemark.UNLISTED_IN_TRAIN, where=self._listing, count=count)

    def _keep_shared_images_out_of_train(self) -> None:
        """If files of several splits name one image, keep only its entries of the highest priority."""
        files = self._samples.files
        claims = self._claims
        if len(claims.splits) < 2 or not any(entries.file for entries in self._samples.batches):
            return
        is_file = self._kept & (files >= 0)
        priorities = np.where(claims.codes == UNCLAIMED, TRAIN_PRIORITY, claims.priorities()[claims.codes])
        # By image. The last is for samples that are no file.
        highest = np.full(files.max() + 2, -1, np.int64)
        np.maximum.at(highest, files[is_file], priorities[is_file])
        is_outranked = is_file & (priorities < highest[files])
        self._kept &= ~is_outranked
        is_train = priorities == TRAIN_PRIORITY
        leaked = sorted(set(self._names(is_outranked & is_train)))
        if not leaked:
            return
        if not (self._kept & is_train).any():
            raise DataError(
                f"{self._listing}: every image of train is also in a held-out split, so train would be "
                "empty. Give only the files that differ as the sources, or add --keep-leaks."
            )
        paths = some_of(dict.fromkeys(entries.file for entries in self._samples.batches if entries.file))
        count = counted(len(leaked), "image")
        warn(SplitWarning.LISTED_TWICE, where=self._listing, files=paths, count=count, example=leaked[0])

    def _reject(self, chosen: NDArray[np.bool_], reason: str) -> None:
        names = dict.fromkeys(self._names(chosen))
        self._ledger.notes += [Note(name, "rejected", reason, lost=0) for name in names]
        self._kept &= ~chosen

    def _names(self, chosen: NDArray[np.bool_]) -> list[str]:
        if not chosen.any():
            return []
        names = []
        for entries, numbers in self._samples.each_batch():
            names += entries.items.take(np.flatnonzero(chosen[numbers])).names()
        return names


def _are_folds(statements: Sequence[Statement]) -> bool:
    """Return whether several lists give one split, as train1.txt and train2.txt do."""
    kinds = [statement.split.rstrip("0123456789") for statement in statements if not statement.is_declared]
    return len(set(kinds)) < len(kinds)


def _without_copies(statements: Sequence[Statement]) -> list[Statement]:
    """Leave out a split that has the same images as another, as `val` has in many a data.yaml."""
    kept: list[Statement] = []
    for statement in sorted(statements, key=_is_held_out_list):
        same = [other for other in kept if np.array_equal(other.samples, statement.samples)]
        if not same:
            kept.append(statement)
        elif not same_split(same[0].split, statement.split):
            warn(SourceRemark.SAME_IMAGES, where=statement.where, split=statement.split, other=same[0].split)
    return [statement for statement in statements if any(statement is other for other in kept)]


def _is_held_out_list(statement: Statement) -> bool:
    return not statement.is_declared and is_held_out(statement.split)
