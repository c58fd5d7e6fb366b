"""Works out which folders are wrappers, which are splits and which are classes."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from tfprep.dataset.splits import (
    is_split_word,
    split_of_folder,
    splits_of_folders,
    splits_of_siblings,
    without_split,
)
from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import FolderWarning
from tfprep.errors import DataError, some_of
from tfprep.sources.entries import Entries
from tfprep.sources.formats.folder_counts import FolderCounts, folder_name
from tfprep.sources.formats.folder_refusals import (
    refuse_groups_of_classes,
    refuse_nested_copy,
    refuse_nested_datasets,
    refuse_outnumbered_classes,
)
from tfprep.sources.items import ListedImages
from tfprep.sources.model import Indices, Labels
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import NOT_A_CLASS_FOLDER

_ILLUSTRATIONS = re.compile(r"docs?|assets|figures?|figs?|screenshots?", re.IGNORECASE)


class ClassFolders:
    """Reads a tree of class folders."""

    def __init__(self, listing: Listing) -> None:
        self.listing = listing
        self.counts = FolderCounts(listing)
        self.classes: set[str] = set()
        self.rejected: list[tuple[Indices, str]] = []
        """The images that are in no class or split, each group with the reason."""

    def has_images(self) -> bool:
        return bool(self.counts.count(self.listing.tree.below("")))

    def find_top(self, listed: Collection[str]) -> str:
        """Return the folder of the splits, classes or images. `listed` are paths from split lists."""
        tree = self.listing.tree
        top = self._folder_of_listed(listed)
        filled = self.counts.filled(top)
        while len(filled) == 1 and self._wraps(filled[0], top):
            top = filled[0]
            filled = self.counts.filled(top)
        self._reject_around(tree.below(top), tree.below(""), "outside the class folders")
        return top

    def read_classes(self, splits: Mapping[str, str | None], *, is_listed: bool) -> dict[str, Entries]:
        """Return the entries in each split's folder. `is_listed` says that lists will assign the splits."""
        folders = {self._content_of(folder, split): split for folder, split in splits.items()}
        is_divided = is_listed or self.listing.split or any(splits.values())
        classless = self._find_classless(folders) if is_divided else []
        named_classes = self._classes_in_names(folders)
        entries = {}
        for folder, split in folders.items():
            if folder in named_classes:
                entries[folder] = self._labelled(split, {folder: named_classes[folder]})
            elif folder in classless:
                entries[folder] = self._read_unlabelled(folder, split)
            else:
                entries[folder] = self._read_folder(folder, split)
        return entries

    def find_splits(self, top: str) -> dict[str, str | None]:
        """Return the split of each folder in `top`, or `{top: None}` if its folders are not splits."""
        filled = self.counts.filled(top)
        named = _named_like_splits(filled)
        others = [folder for folder in filled if folder not in named]
        if self.counts.is_flat(top) or not self._are_splits(named, others):
            refuse_nested_datasets(self.counts, filled)
            return {top: None}
        self.reject(self.listing.tree.folders[top], "outside the split folders")
        parts = [folder for folder in filled if not _ILLUSTRATIONS.fullmatch(folder_name(folder))]
        for folder in self.listing.tree.children(top):
            if folder not in parts:
                self._leave_out_of_splits(folder)
        splits = splits_of_folders(list(map(folder_name, parts)))
        return {folder: splits[folder_name(folder)] for folder in parts}

    def reject(self, rows: range, reason: str) -> None:
        """Reject the images among these rows of the tree."""
        images = np.flatnonzero(self.listing.is_image[rows.start : rows.stop])
        self.rejected.append((images + rows.start, reason))

    def _are_splits(self, named: Mapping[str, str], others: Sequence[str]) -> bool:
        """Return whether folders side by side are splits. A class may be called `train` too.

        `named` gives the split of each folder that is named like one, and `others` are the rest.
        """
        with_subfolders = [
            folder for folder in named if self.counts.filled(folder) and not self.counts.direct_count(folder)
        ]
        if not with_subfolders:
            is_lone_word = len(named) == 1 and not others and is_split_word(folder_name(*named))
            return is_lone_word or len(named) > max(1, len(others) - 1)
        if len(named) > 1 or not others:
            return True
        [(folder, split)] = named.items()
        classes = set(self.counts.filled_names(folder))
        if all(classes.intersection(self.counts.filled_names(other)) for other in others):
            return self.listing.options.format != "folder"
        if self.listing.options.format == "folder":
            return False
        raise DataError(
            f"{self.listing}: {folder_name(folder)} could be a split, or a class like "
            f"{some_of(map(folder_name, others), 3)}. Give each split as in "
            f"{split}={self.listing.where(folder)}, or --format folder if all are classes."
        )

    def _classes_in_names(self, splits: Mapping[str, str | None]) -> dict[str, str]:
        """Return the class of each folder, if they have names such as `cats_train` and `dogs_test`."""
        flat = [folder for folder in splits if self.counts.is_flat(folder) and not split_of_folder(folder)]
        classes = {folder: without_split(folder_name(folder)) for folder in _named_like_splits(flat)}
        return classes if len(set(classes.values())) > 1 else {}

    def _content_of(self, folder: str, split: str | None) -> str:
        """Return the folder that holds a split's classes, which may lie one level further down."""
        if not split:
            return folder
        tree = self.listing.tree
        children = tree.children(folder)
        if not tree.folders[folder] and list(map(folder_name, children)) == [folder_name(folder)]:
            return children[0]  # Unpacking train.zip into train/ gives train/train/.
        filled = self.counts.filled(folder)
        if len(filled) != 1:
            return folder
        [only] = filled
        if NOT_A_CLASS_FOLDER.fullmatch(folder_name(only)) and not self.counts.is_flat(only):
            self._reject_around(tree.below(only), tree.below(folder), "outside the class folders")
            return only
        return folder

    def _folder_of_listed(self, listed: Collection[str]) -> str:
        """Return the one top folder of all listed images, unless it is a split or a class.

        The folders beside it may hold masks or thumbnails, and must not be taken for classes.
        """
        tops = {path.partition("/")[0] for path in listed}
        if len(tops) != 1:
            return ""
        [top] = tops
        if top not in self.listing.tree.folders:
            return ""
        if NOT_A_CLASS_FOLDER.fullmatch(top):
            return top
        is_class = self.counts.is_flat(top) and len(self.counts.filled("")) != 1
        return "" if is_class or split_of_folder(top) else top

    def _find_classless(self, splits: Iterable[str]) -> list[str]:
        """Return the splits that hold all their images in one folder, such as `images`, that is no class."""
        inner = {folder: self.counts.filled_names(folder) for folder in splits}
        classes = {name for names in inner.values() if len(names) > 1 for name in names}
        classless = []
        for folder, names in inner.items():
            if len(names) != 1 or names[0] in classes or not NOT_A_CLASS_FOLDER.fullmatch(names[0]):
                continue
            [only] = self.counts.filled(folder)
            if not self.counts.direct_count(folder) and not self.counts.filled(only):
                classless.append(folder)
        return classless

    def _read_unlabelled(self, folder: str, split: str | None) -> Entries:
        tree = self.listing.tree
        rows = tree.below(self.counts.filled(folder)[0])
        self._reject_around(rows, tree.below(folder), "outside the folder of images")
        return self._unlabelled(split, rows)

    def _read_folder(self, folder: str, split: str | None) -> Entries:
        tree = self.listing.tree
        if self.counts.is_flat(folder):
            refuse_outnumbered_classes(self.counts, folder)
            return self._unlabelled(split, tree.below(folder))
        self.reject(tree.folders[folder], "outside the class folders")
        classes = {path: folder_name(path) for path in self._class_folders(folder)}
        return self._labelled(split, classes)

    def _unlabelled(self, split: str | None, rows: range) -> Entries:
        images = self._possible_images([rows])
        return self._entries(split, images, Labels.absent(len(images)))

    def _labelled(self, split: str | None, classes: Mapping[str, str]) -> Entries:
        """Return the entries in some folders, each of which holds one class."""
        self.classes.update(classes.values())
        ranges = [self.listing.tree.below(path) for path in classes]
        images = self._possible_images(ranges)
        ends = [rows.stop for rows in ranges]
        codes = np.searchsorted(ends, images, side="right").astype(np.int32)
        origins = [f"the folder {self.listing.where(path)}" for path in classes]
        labels = Labels([(name,) for name in classes.values()], origins, codes)
        return self._entries(split, images, labels)

    def _entries(self, split: str | None, images: Indices, labels: Labels) -> Entries:
        is_run = len(images) and images[-1] - images[0] + 1 == len(images)
        rows = slice(images[0], images[-1] + 1) if is_run else images  # A slice gives a view.
        files = self.listing.tree.files.take(rows)
        return Entries(images=ListedImages(files), labels=labels, split=split, indices=images)

    def _possible_images(self, ranges: Sequence[range]) -> Indices:
        """Return the files that may be images. Those of an unknown kind are judged later, by content."""
        files = np.concatenate([np.arange(rows.start, rows.stop) for rows in ranges])
        return np.asarray(files[self.listing.may_be_image[files]])

    def _class_folders(self, folder: str) -> list[str]:
        """Return the class folders. An empty one counts too, so that ids agree with those of Keras."""
        filled = self.counts.filled(folder)
        without_images = set(self.listing.tree.children(folder)).difference(filled)
        for path in sorted(without_images):
            if not self.listing.tree.below(path):
                self.classes.add(folder_name(path))
                warn(FolderWarning.EMPTY_CLASS, where=self.listing.where(path))
        if self.listing.options.format is None:
            refuse_nested_copy(self.counts, filled)
            if not any(map(self.counts.direct_count, filled)):
                refuse_groups_of_classes(self.counts, folder, filled)
        return filled

    def _leave_out_of_splits(self, folder: str) -> None:
        self.reject(self.listing.tree.below(folder), "outside the split folders")
        split = split_of_folder(folder)
        if split:
            raise DataError(
                f"{self.listing.where(folder)}: it holds no images, so the {split} split would be empty. "
                "Remove this folder, or give the other splits as in train=FOLDER."
            )

    def _wraps(self, folder: str, parent: str) -> bool:
        """Return whether the only folder of images is a dataset, rather than a split or a class."""
        if self.counts.is_flat(parent) or self.counts.is_flat(folder):
            return False
        if not is_split_word(folder_name(folder)):
            return True
        inner_splits = list(filter(split_of_folder, self.counts.filled(folder)))
        return len(inner_splits) > 1

    def _reject_around(self, kept: range, whole: range, reason: str) -> None:
        """Reject the images of `whole` that lie outside `kept`."""
        self.reject(range(whole.start, kept.start), reason)
        self.reject(range(kept.stop, whole.stop), reason)


def _named_like_splits(siblings: Sequence[str]) -> dict[str, str]:
    """Return the split of each folder whose name gives one."""
    names = list(map(folder_name, siblings))
    splits = splits_of_siblings(names)
    return {folder: splits[name] for folder, name in zip(siblings, names, strict=True) if name in splits}
