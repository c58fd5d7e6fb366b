"""Works out which folders are wrappers, which are splits and which are classes."""

import re
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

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
from tfprep.sources.items import ListedImages
from tfprep.sources.model import Indices, Labels
from tfprep.sources.opening.listing import Listing, some_start_as_images
from tfprep.sources.opening.names import NOT_A_CLASS_FOLDER, name_of
from tfprep.sources.opening.text import composed

_ILLUSTRATIONS = re.compile(r"docs?|assets|figures?|figs?|screenshots?", re.IGNORECASE)


def _name(path: str) -> str:
    return composed(name_of(path))


def _is_initial_of(letter: str, names: Collection[str]) -> bool:
    return letter.isalpha() and all(name[0] == letter and name[1:2].isalpha() for name in names)


@dataclass
class ClassFolders:
    """Reads a tree of class folders. A folder is *filled* if an image lies anywhere below it."""

    listing: Listing
    classes: set[str] = field(default_factory=set)
    rejected: list[tuple[Indices, str]] = field(default_factory=list)
    """The images that are in no class or split, each group with the reason."""

    def has_images(self) -> bool:
        return bool(self._count(self.listing.tree.below("")))

    def find_top(self, listed: Collection[str]) -> str:
        """Return the folder of the splits, classes or images. `listed` are paths from split lists."""
        tree = self.listing.tree
        top = self._folder_of_listed(listed)
        while len(filled := self._filled(top)) == 1 and self._wraps(filled[0], top):
            top = filled[0]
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
        filled = self._filled(top)
        by_name = splits_of_siblings(list(map(_name, filled)))
        named = {folder: by_name[_name(folder)] for folder in filled if _name(folder) in by_name}
        others = [folder for folder in filled if folder not in named]
        if self._is_flat(top) or not self._are_splits(named, others):
            self._refuse_nested_datasets(filled)
            return {top: None}
        self.reject(self.listing.tree.folders[top], "outside the split folders")
        parts = [folder for folder in filled if not _ILLUSTRATIONS.fullmatch(_name(folder))]
        for folder in self.listing.tree.children(top):
            if folder not in parts:
                self._leave_out_of_splits(folder)
        splits = splits_of_folders(list(map(_name, parts)))
        return {folder: splits[_name(folder)] for folder in parts}

    def reject(self, rows: range, reason: str) -> None:
        """Reject the images among these rows of the tree."""
        images = np.flatnonzero(self.listing.is_image[rows.start : rows.stop])
        self.rejected.append((images + rows.start, reason))

    def _are_splits(self, named: Mapping[str, str], others: Sequence[str]) -> bool:
        """Return whether folders side by side are splits. A class may be called `train` too."""
        with_subfolders = [
            folder for folder in named if self._filled(folder) and not self._direct_count(folder)
        ]
        if not with_subfolders:
            is_lone_word = len(named) == 1 and not others and is_split_word(_name(*named))
            return is_lone_word or len(named) > max(1, len(others) - 1)
        if len(named) > 1 or not others:
            return True
        [(folder, split)] = named.items()
        classes = set(map(_name, self._filled(folder)))
        if all(classes.intersection(map(_name, self._filled(other))) for other in others):
            return self.listing.options.format != "folder"
        if self.listing.options.format == "folder":
            return False
        raise DataError(
            f"{self.listing}: {_name(folder)} could be a split, or a class like "
            f"{some_of(map(_name, others), 3)}. Give each split as in "
            f"{split}={self.listing.where(folder)}, or --format folder if all are classes."
        )

    def _classes_in_names(self, splits: Mapping[str, str | None]) -> dict[str, str]:
        """Return the class of each folder, if they have names such as `cats_train` and `dogs_test`."""
        flat = [folder for folder in splits if self._is_flat(folder) and not split_of_folder(folder)]
        by_name = splits_of_siblings(list(map(_name, flat)))
        classes = {folder: without_split(_name(folder)) for folder in flat if _name(folder) in by_name}
        return classes if len(set(classes.values())) > 1 else {}

    def _content_of(self, folder: str, split: str | None) -> str:
        """Return the folder that holds a split's classes, which may lie one level further down."""
        if not split:
            return folder
        tree = self.listing.tree
        children = tree.children(folder)
        if not tree.folders[folder] and list(map(_name, children)) == [_name(folder)]:
            return children[0]  # Unpacking train.zip into train/ gives train/train/.
        filled = self._filled(folder)
        if (
            len(filled) == 1
            and NOT_A_CLASS_FOLDER.fullmatch(_name(filled[0]))
            and not self._is_flat(filled[0])
        ):
            self._reject_around(tree.below(filled[0]), tree.below(folder), "outside the class folders")
            return filled[0]
        return folder

    def _folder_of_listed(self, listed: Collection[str]) -> str:
        """Return the one top folder of all listed images, unless it is a split or a class.

        The folders beside it may hold masks or thumbnails, and must not be taken for classes.
        """
        homes = {path.partition("/")[0] for path in listed}
        if len(homes) != 1:
            return ""
        [home] = homes
        if home not in self.listing.tree.folders:
            return ""
        if NOT_A_CLASS_FOLDER.fullmatch(home):
            return home
        is_class = self._is_flat(home) and len(self._filled("")) != 1
        return "" if is_class or split_of_folder(home) else home

    def _find_classless(self, splits: Iterable[str]) -> list[str]:
        """Return the splits that hold all their images in one folder, such as `images`, that is no class."""
        inner = {folder: list(map(_name, self._filled(folder))) for folder in splits}
        classes = {name for names in inner.values() if len(names) > 1 for name in names}
        classless = []
        for folder, names in inner.items():
            if len(names) != 1 or names[0] in classes or not NOT_A_CLASS_FOLDER.fullmatch(names[0]):
                continue
            [only] = self._filled(folder)
            if not self._direct_count(folder) and not self._filled(only):
                classless.append(folder)
        return classless

    def _read_unlabelled(self, folder: str, split: str | None) -> Entries:
        tree = self.listing.tree
        rows = tree.below(self._filled(folder)[0])
        self._reject_around(rows, tree.below(folder), "outside the folder of images")
        return self._unlabelled(split, rows)

    def _read_folder(self, folder: str, split: str | None) -> Entries:
        tree = self.listing.tree
        if self._is_flat(folder):
            self._refuse_outnumbered_classes(folder)
            return self._unlabelled(split, tree.below(folder))
        self.reject(tree.folders[folder], "outside the class folders")
        return self._labelled(split, {path: _name(path) for path in self._class_folders(folder)})

    def _unlabelled(self, split: str | None, rows: range) -> Entries:
        images = self._possible_images([rows])
        return self._entries(split, images, Labels.absent(len(images)))

    def _labelled(self, split: str | None, classes: Mapping[str, str]) -> Entries:
        """Return the entries in some folders, each of which holds one class."""
        self.classes.update(classes.values())
        ranges = [self.listing.tree.below(path) for path in classes]
        images = self._possible_images(ranges)
        codes = np.searchsorted([rows.stop for rows in ranges], images, side="right").astype(np.int32)
        origins = [f"the folder {self.listing.where(path)}" for path in classes]
        return self._entries(split, images, Labels([(name,) for name in classes.values()], origins, codes))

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
        filled = self._filled(folder)
        for path in sorted(set(self.listing.tree.children(folder)).difference(filled)):
            if not self.listing.tree.below(path):
                self.classes.add(_name(path))
                warn(FolderWarning.EMPTY_CLASS, where=self.listing.where(path))
        if self.listing.options.format is None:
            self._refuse_nested_copy(filled)
            if not any(map(self._direct_count, filled)):
                self._refuse_groups_of_classes(folder, filled)
        return filled

    def _refuse_nested_copy(self, folders: Sequence[str]) -> None:
        """Refuse a folder among the classes that holds those classes again."""
        names = set(map(_name, folders))
        for folder in folders:
            inner = set(map(_name, self._filled(folder)))
            if len(inner) > 1 and inner == names - {_name(folder)}:
                classes = some_of(sorted(inner), 3)
                raise DataError(
                    f"{self.listing.where(folder)}: it holds the classes again ({classes}), so it is no "
                    f"class. If it is a copy, give --ignore {shlex.quote(folder + '/*')}."
                )

    def _refuse_groups_of_classes(self, parent: str, folders: Sequence[str]) -> None:
        """Refuse folders that may only group the classes: `day/cat` beside `night/cat`, or `a/abbey`."""
        inner = [set(map(_name, self._filled(folder))) for folder in folders]
        shared = sorted(name for name in set.intersection(*inner) if not name.isdecimal())
        if all(map(_is_initial_of, map(_name, folders), inner)):
            shared = sorted(set.union(*inner))
        if len(folders) > 1 and len(shared) > 1:
            raise DataError(
                f"{self.listing.where(parent)}: the classes could be {some_of(map(_name, folders), 3)}, or "
                f"the folders in each ({some_of(shared, 3)}). Give --format folder for the outer ones, or "
                "--label-pattern '([^/]+)/[^/]+$' for the innermost."
            )

    def _leave_out_of_splits(self, folder: str) -> None:
        self.reject(self.listing.tree.below(folder), "outside the split folders")
        split = split_of_folder(folder)
        if split:
            raise DataError(
                f"{self.listing.where(folder)}: it holds no images, so the {split} split would be empty. "
                "Remove this folder, or give the other splits as in train=FOLDER."
            )

    def _refuse_nested_datasets(self, folders: Sequence[str]) -> None:
        """Refuse to take a folder as a class if it has splits of its own."""
        if self.listing.options.format is not None:
            return
        divided = [folder for folder in folders if self._holds_splits(folder)]
        if not divided:
            return
        first = divided[0]
        splits = self._filled(first)
        finding = f"{self.listing}: {_name(first)} holds splits ({some_of(map(_name, splits))})"
        if len(divided) > 1 and all(map(self._is_flat, splits)):
            raise DataError(
                f"{finding}, and so does {_name(divided[1])}. If such folders are the classes, give "
                "--format folder. If they are datasets, convert each alone."
            )
        raise DataError(
            f"{finding}, so this looks one level too high. Try {self.listing.where(first)} as the source, "
            "or --format folder if it is a class."
        )

    def _holds_splits(self, folder: str) -> bool:
        inner = self._filled(folder)
        return len(inner) > 1 and all(map(split_of_folder, inner))

    def _wraps(self, folder: str, parent: str) -> bool:
        """Return whether the only folder of images is a dataset, rather than a split or a class."""
        if self._is_flat(parent) or self._is_flat(folder):
            return False
        if not is_split_word(_name(folder)):
            return True
        inner_splits = list(filter(split_of_folder, self._filled(folder)))
        return len(inner_splits) > 1

    def _refuse_outnumbered_classes(self, folder: str) -> None:
        """Raise `DataError` if folders that may be classes lie among a greater number of loose images."""
        filled = self._filled(folder)
        if len(filled) > 1 and not self.listing.options.states_task:
            raise DataError(
                f"{self.listing.where(folder)}: most images lie outside its folders "
                f"({some_of(map(_name, filled), 3)}). If those are classes, move the loose images out. "
                "To take all of them as unlabelled, give --schema image."
            )

    def _is_flat(self, folder: str) -> bool:
        """Return whether most of a folder's images lie directly in it."""
        everything = self._count(self.listing.tree.below(folder))
        return 2 * self._direct_count(folder) > everything or not self._filled(folder)

    def _filled(self, folder: str) -> list[str]:
        """Return the folders directly in `folder` that have images somewhere in them."""
        tree = self.listing.tree
        return [path for path in tree.children(folder) if self._count(tree.below(path))]

    def _direct_count(self, folder: str) -> int:
        return self._count(self.listing.tree.folders[folder])

    def _count(self, rows: range) -> int:
        """Estimate how many of these files are images: by name, or by content if no name says so."""
        window = slice(rows.start, rows.stop)
        named = int(np.count_nonzero(self.listing.is_image[window]))
        if named:
            return named
        if rows and some_start_as_images(self.listing.tree.files.take(window)):
            return len(rows)
        return 0

    def _reject_around(self, kept: range, whole: range, reason: str) -> None:
        self.reject(range(whole.start, kept.start), reason)
        self.reject(range(kept.stop, whole.stop), reason)
