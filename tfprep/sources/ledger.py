"""Accounts for the files of one source: what was stored, read or rejected, and what is left over."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from tfprep.dataset.report import Note
from tfprep.sources.opening.listing import Listing
from tfprep.storage.files import File, Files


class Ledger:
    """Every stage records the files that it deals with. The run depends on those that were used."""

    def __init__(self, listing: Listing, images: Listing) -> None:
        self._listing = listing
        self._images = images
        self._accounted = {id(tree): np.zeros(len(tree), np.bool_) for tree in (listing.tree, images.tree)}
        self.notes = [Note(path, "rejected", reason) for path, reason in listing.tree.left_out]
        """The lines of the report."""

    def store(self, files: File | Files) -> None:
        """Record that these files are stored or read."""
        self._listing.inputs.use(files)
        self.ignore(files)

    def ignore(self, files: File | Files) -> None:
        """Record that these files are no part of this task."""
        for listing in self._listing, self._images:
            accounted = self.accounted(listing)
            if isinstance(files, Files):
                accounted[listing.tree.indices(files)] = True
            elif listing.tree.find(files.path) == files:
                accounted[listing.tree.index(files.path)] = True

    def reject(self, files: Files, reason: str) -> None:
        """Record that these images are not samples, and report them."""
        self.ignore(files)
        self.notes += [Note(path, "rejected", reason, lost=0) for path in files.paths]

    def withdraw(self, notes: Iterable[Note]) -> None:
        """Take lines out of the report."""
        withdrawn = set(notes)
        self.notes[:] = [note for note in self.notes if note not in withdrawn]

    def accounted(self, listing: Listing) -> NDArray[np.bool_]:
        """Return, for each file of the source or of its images, whether it is in the ledger."""
        return self._accounted[id(listing.tree)]

    def has(self, file: File) -> bool:
        """Return whether a file of the source is in the ledger."""
        index = self._listing.tree.index(file.path)
        return index is not None and bool(self.accounted(self._listing)[index])

    def leftovers(self) -> Files:
        """Return the source's files that are not in the ledger."""
        return self._listing.tree.files.take(np.flatnonzero(~self.accounted(self._listing)))

    def watch_folders(self) -> None:
        """Make the run depend on the folders in which a new file could change the dataset."""
        self._listing.use_folders()
        if self._images.is_user_named:
            self._images.use_folders()
            return
        entered = np.flatnonzero(self.accounted(self._images) & self._images.is_image)
        folders = self._images.folders_of(entered)
        watched = {parent for folder in folders for parent in _with_parents(folder)}
        self._images.use_folders(sorted(watched))


def _with_parents(folder: str) -> list[str]:
    """Return a folder and its ancestors. The source's top is left out, unless it is the folder."""
    names = folder.split("/")
    return ["/".join(names[:depth]) for depth in range(1, len(names) + 1)]
