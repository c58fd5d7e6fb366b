"""Finds each entry's image, by the name in the entry or by the name of its sidecar file."""

import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from tfprep.dataset.splits import split_of_path
from tfprep.errors import DataError
from tfprep.sources.entries import Entries, ImageFolders, ImageNames, Sidecars
from tfprep.sources.model import Indices
from tfprep.sources.opening.catalogue import AmbiguousImageError, Match, NameContext, folded
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import IMAGE_WORD, MASK_WORD, folder_of, name_of, without_image_ending
from tfprep.storage.tree import child_path

_AFFIX = f"{MASK_WORD}|{IMAGE_WORD}"
_AFFIXES = re.compile(
    rf"^(?:{_AFFIX})(?:[-_. ]|(?=\d)|$)"
    rf"|(?:(?:[-_. ]|(?<=\d))(?:{_AFFIX})|[-_](?:[lmp]|lab|class|manual1|training|test))+$"
)
_WORD_START = re.compile(r"[-_. ][^\W\d]")
_WORD_OR_NUMBER_START = re.compile(r"[-_. ]\w")

# Base scores for a sidecar's fit. Its file name outranks the image name inside it, which is often stale.
_BY_FILE_NAME = 1 << 20
_IN_HOME_FOLDER = 1 << 21


class Matches(NamedTuple):
    """Pairs of an entry and an image, in the order of the entries."""

    entries: Indices
    images: Indices
    """Indices in the tree of the images."""
    fits: Indices
    """How well each entry fits. If two entries match one image, the worse fit meant a missing image."""


class _MatchList:
    def __init__(self) -> None:
        self._numbers = array("q")

    def add(self, entry: int, match: Match) -> None:
        self._numbers.extend((entry, match.file, match.fit))

    def build(self) -> Matches:
        numbers = np.array(self._numbers, np.int64).reshape(-1, 3)
        by_entry = np.argsort(numbers[:, 0], kind="stable")
        return Matches(*numbers[by_entry].T)


def match_names(entries: Entries, names: ImageNames, images: Listing, where: str) -> Matches:
    """Find the image that each row names. Raise `DataError` for a name that fits several."""
    matches = _MatchList()
    first_labels = [labels[0] if labels else "" for labels in entries.labels.sets]
    splits = [None] * len(entries) if entries.splits is None else entries.splits
    for row, (name, code, split) in enumerate(zip(names.names, entries.labels.codes, splits, strict=True)):
        context = NameContext(names.near, split or entries.split or names.likely_split, first_labels[code])
        try:
            match = images.catalogue.find(name, context)
        except AmbiguousImageError as error:
            place = where if entries.rows is None else f"{where}: row {entries.rows[row]}"
            raise DataError(f"{place}: {error}") from error
        if match:
            matches.add(row, match)
    return matches.build()


def match_sidecars(sidecars: Sidecars, finder: "SidecarFinder") -> Matches:
    """Find each sidecar's images. `a.jpg` and `a.png` share a sidecar that names neither."""
    matches = _MatchList()
    names = [None] * len(sidecars.files) if sidecars.names is None else sidecars.names
    unmatched: dict[int, str] = {}
    for row, (path, name) in enumerate(zip(sidecars.files.paths, names, strict=True)):
        images = finder.find(path, name)
        for match in images:
            matches.add(row, match)
        if not images and sidecars.has_affixes:
            unmatched[row] = path
    if unmatched:
        taken = set(matches.build().images.tolist())
        for row, path in unmatched.items():
            for match in finder.find_without_affixes(path, taken):
                matches.add(row, match)
    return matches.build()


class SidecarFinder:
    """Looks for the images of the sidecars that lie in `listing`."""

    def __init__(self, sidecars: Sidecars, listing: Listing, images: Listing) -> None:
        self._homes = sidecars.homes
        self._suffixes = sidecars.suffixes
        self._listing = listing
        self._images = images
        self._paths = images.tree.files.paths
        self._may_match = images.is_image.copy()
        self._may_match[images.tree.indices(sidecars.files)] = False
        self._indexes: dict[tuple[ImageFolders, Callable[[str], str]], dict[str, list[int]]] = {}

    def find(self, path: str, name: str | None = None) -> list[Match]:
        """Return the images of the sidecar at `path`. With the `name` inside it, there is at most one."""
        for rank, home in enumerate(self._homes.get(folder_of(path), ())):
            exact = self._index(home, _stem).get(_stem(path))
            images = exact or self._index(home, plain_stem).get(plain_stem(path), [])
            fit = _IN_HOME_FOLDER - 2 * rank + bool(exact)
            if name and len(images) > 1:
                images = [image for image in images if _ending(self._paths[image]) == _ending(name)]
            if len(images) == 1:
                return [Match(images[0], fit)]
            if name is None and len({folder_of(self._paths[image]) for image in images}) == 1:
                return [Match(image, fit) for image in images]
        match = None if name is None else self._find_anywhere(path, name)
        return [match] if match else []

    def find_without_affixes(self, path: str, taken: set[int]) -> list[Match]:
        """Return the images that are not `taken`, and whose names differ from a sidecar's by affixes."""
        stem = plain_stem(path)
        stem = min((stem.removesuffix(suffix) for suffix in self._suffixes), key=len, default=stem)
        homes = self._homes.get(folder_of(path), ())
        for key, home in product((bare_stem, self._without_image_suffix), homes):
            namesakes = self._index(home, key).get(without_affixes(stem), [])
            images = [image for image in namesakes if image not in taken]
            # A mask may serve both a.jpg and a.png, but only one of img_1 and photo_1.
            if len({without_image_ending(self._paths[image]).lower() for image in images}) == 1:
                return [Match(image, 0) for image in images]
        return []

    def _without_image_suffix(self, path: str) -> str:
        return without_affixes(plain_stem(path).removesuffix(self._image_suffix))

    @cached_property
    def _image_suffix(self) -> str:
        folders = {folder for homes in self._homes.values() for home in homes for folder in home}
        paths = self._paths.take(self._images_in(sorted(folders)))
        return image_suffix(list(map(plain_stem, paths)))

    def _find_anywhere(self, path: str, name: str) -> Match | None:
        catalogue = self._images.catalogue
        folder = folder_of(path)
        stem = _stem(path)
        context = NameContext(folder if self._images is self._listing else "", split_of_path(folder))
        in_folder = child_path(folder, stem)
        for spelling in in_folder + _ending(name), in_folder, stem + _ending(name), stem:
            with suppress(AmbiguousImageError):
                match = catalogue.find(spelling, context)
                if match and self._may_match[match.file]:
                    return match._replace(fit=match.fit + _BY_FILE_NAME)
        try:
            return catalogue.find(name, context) or catalogue.find(stem, context)
        except AmbiguousImageError as error:
            raise DataError(f"{self._listing.where(path)}: {error}") from error

    def _index(self, home: ImageFolders, key: Callable[[str], str]) -> dict[str, list[int]]:
        if (home, key) not in self._indexes:
            index = defaultdict(list)
            images = self._images_in(home)
            for image, path in zip(images.tolist(), self._paths.take(images), strict=True):
                index[key(path)].append(image)
            self._indexes[home, key] = dict(index)
        return self._indexes[home, key]

    def _images_in(self, folders: Sequence[str]) -> Indices:
        files = self._images.tree.files_in(folders)
        return np.asarray(files[self._may_match[files]])


def plain_stem(path: str) -> str:
    """Return a file's name without case or ending. A sidecar may keep its image's ending: `a.jpg.png`."""
    return folded(without_image_ending(_stem(path)))


def bare_stem(path: str) -> str:
    return without_affixes(plain_stem(path))


def without_affixes(stem: str) -> str:
    """Return a `plain_stem` less what says whether it is an image or a mask, and a number less its zeros."""
    bare = _AFFIXES.sub("", stem)
    return (bare.lstrip("0") or "0") if bare.isdecimal() else bare


def image_suffix(stems: Sequence[str]) -> str:
    """Return what all images add to their samples' names, such as `_scan`, or nnU-Net's `_0000`."""
    return shared_ending(stems, _WORD_OR_NUMBER_START) if len(stems) > 1 else ""


def shared_ending(names: Sequence[str], start: re.Pattern[str] = _WORD_START) -> str:
    """Return the longest ending that all the names share and that starts at a word break."""
    first = name_of(names[0])
    for word_break in start.finditer(first):
        ending = first[word_break.start() :]
        if all(name.endswith(ending) for name in names):
            return ending
    return ""


def _stem(path: str) -> str:
    return name_of(path).rpartition(".")[0]


def _ending(name: str) -> str:
    return name[len(without_image_ending(name)) :]
