"""Decides from the names of NumPy arrays which are images, labels, masks, targets and splits."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

from tfprep.dataset.splits import (
    is_split_word,
    joins_train_and_val,
    split_of_file,
    split_of_name,
    split_of_path,
    splits_of_siblings,
    with_other_names,
)
from tfprep.errors import DataError, some_of
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import folder_of, name_of
from tfprep.storage.tree import child_path
from tfprep.text import WORD, words_in

IMAGE_WORDS = ("images", "image", "imgs", "img", "x", "data")
LABEL_WORDS = ("labels", "label", "y", "targets", "target")
MASK_WORDS = ("masks", "mask", "segmentations", "segmentation", "segs", "seg")


_INDEX_ENDING = re.compile(r"(?:idxs?|^ix|^inds?|index(?:es)?|indices)$")
_MEMBER_WORDS = {"id", "ids", "rows", "samples", "files", "filenames", "names", "paths", "mask", "masks"}
_MEMBER_WORDS |= {"is", "in", "flag", "flags", "set", "split", "fold", "list", "sel"}
"""Beside a split's name, these say that an array may hold that split's members."""

_UNNAMED = "arr_0"
"""What `numpy.savez` calls an array that was given no name."""


class ArrayRoles(NamedTuple):
    """The names of the arrays in each role. The arrays of one split share a key."""

    images: dict[str, str]
    labels: dict[str, str]
    targets: dict[str, dict[str, str]]
    """The arrays of each `--target`."""
    splits: Mapping[str, str | None]
    masks: dict[str, str]
    """The arrays that are named as the images' masks."""
    passed_labels: dict[str, str]
    """The arrays that are named as labels, if `--label-column` chose others."""

    def names(self) -> set[str]:
        names = {*self.images.values(), *self.labels.values()}
        return names.union(*(arrays.values() for arrays in self.targets.values()))

    def with_labels_as_target(self) -> "ArrayRoles":
        """Return the roles with the labels as a target, named by the word that marked them as labels."""
        words = WORD.findall(next(iter(self.labels.values())))
        target = next(word for word in reversed(words) if word.lower() in LABEL_WORDS)
        return self._replace(labels={}, targets={target: self.labels})


def assign_roles(listing: Listing, names: Collection[str]) -> ArrayRoles:
    """Return the role of each array. Raises `DataError` if that is unclear.

    A name is `x.npy`, or `mnist.npz/x_train` for a member.
    """
    options = listing.options
    titles = _titles(names)

    index_names = {name for name in member_splits(names) if has_index_word(titles[name])}
    unchosen = {name: title for name, title in titles.items() if name not in index_names}

    def find(chosen: str | None, words: tuple[str, ...], flag: str) -> dict[str, str]:
        if chosen is None:
            return _with_role_word(unchosen, words)
        arrays = _chosen_arrays(titles, chosen)
        if not arrays:
            raise DataError(
                f"{listing}: {flag} is {chosen!r}, and no array has that name. "
                f"Choose from {some_of(names, 8)}."
            )
        return arrays

    images = find(options.image_column, IMAGE_WORDS, "--image-column")
    labels = find(options.label_column, LABEL_WORDS, "--label-column")
    targets = {name: find(name, (), "--target") for name in options.targets}
    taken = {name for arrays in targets.values() for name in arrays.values()}
    labels = {key: name for key, name in labels.items() if name not in taken}
    taken.update(labels.values())
    images = {key: name for key, name in images.items() if name not in taken}
    masks = _masks(unchosen)
    images = {key: name for key, name in images.items() if name not in masks.values()} or images
    if not images and len(unchosen) == 1 and not labels:
        images = {"": next(iter(unchosen))}
    if options.image_column or options.label_column:
        labels = _keyed_as(images, labels)
    targets = {name: _keyed_as(images, arrays) for name, arrays in targets.items()}
    splits = with_other_names({key: _split(name) for key, name in images.items()}, _part_name)
    has_unpaired_labels = bool(labels.keys() - images.keys())
    if not images or has_unpaired_labels or len(set(splits.values())) < len(splits):
        raise DataError(
            f"{listing}: it is not clear which of its arrays ({some_of(names, 8) or 'none'}) are "
            "images and which their labels. Name them as x_train and y_train are, or choose with "
            "--image-column and --label-column."
        )
    masks = {key: name for key, name in masks.items() if name not in images.values()}
    usual_labels = _with_role_word(unchosen, LABEL_WORDS)
    passed = usual_labels if labels and taken.isdisjoint(usual_labels.values()) else {}
    return ArrayRoles(images, labels, targets, splits, _keyed_as(images, masks), _keyed_as(images, passed))


def member_splits(names: Collection[str]) -> dict[str, str]:
    """Return the split of each array that is named as a split's members, such as `test_idx` or `is_val`."""
    titles = _titles(names)
    stems = {}
    for name, title in titles.items():
        words = [_INDEX_ENDING.sub("", word) for word in _words(name_of(title)) if not word.isdigit()]
        rest = [word for word in words if word not in _MEMBER_WORDS]
        if has_index_word(title) or not _without_splits(rest):
            stems[name] = "_".join([*filter(None, rest), "idx"])
    by_short_word = splits_of_siblings(set(stems.values()))
    splits = {}
    for name, stem in stems.items():
        split = "trainval" if joins_train_and_val(stem) else split_of_name(stem) or by_short_word.get(stem)
        if not split and has_index_word(titles[name]):
            split = split_of_path(folder_of(name))
        if split:
            splits[name] = split
    return splits


def has_index_word(title: str) -> bool:
    return any(map(_INDEX_ENDING.search, _words(name_of(title))))


def _masks(titles: Mapping[str, str]) -> dict[str, str]:
    """Return the arrays that are named as masks, such as `train_masks` or `imgs_mask_train`, by key."""
    arrays = {}
    for name, title in titles.items():
        if not set(MASK_WORDS).isdisjoint(_words(name_of(title))):
            arrays[_key(title, (*MASK_WORDS, *IMAGE_WORDS, *LABEL_WORDS))] = name
    return arrays


def _titles(names: Collection[str]) -> dict[str, str]:
    """Return the path that tells each array's role. For the only array in an `.npz`, it may be the file's."""
    counts = Counter(map(folder_of, names))
    # Any file may be called `data`.
    role_words = {*IMAGE_WORDS, *LABEL_WORDS, *MASK_WORDS} - {"data"}
    titles = {}
    for name in names:
        folder = folder_of(name)
        is_alone = folder.endswith(".npz") and counts[folder] == 1
        file_says_more = name_of(name) == _UNNAMED or role_words.intersection(_words(name_of(folder)))
        titles[name] = folder.removesuffix(".npz") if is_alone and file_says_more else name
    return titles


def _with_role_word(titles: Mapping[str, str], words: tuple[str, ...]) -> dict[str, str]:
    """Return the arrays that have one of `words` in their title, by key."""
    arrays = {}
    for name, title in titles.items():
        title_words = _words(name_of(title))
        role_words = [word for word in words if word in title_words]
        if role_words:
            arrays[_key(title, role_words[:1])] = name
    return arrays


def _chosen_arrays(titles: Mapping[str, str], chosen: str) -> dict[str, str]:
    """Return the arrays that a flag names, by key. A whole path also names its like in the other splits."""
    if "/" in chosen and chosen in titles:
        words = _without_splits(_words(chosen))
        alike = [name for name in titles if _without_splits(_words(name)) == words]
        stem_words = _words(name_of(titles[chosen]))
        return {_key(titles[name], stem_words): name for name in alike}
    role_words = _words(chosen)
    arrays = {}
    for name, title in titles.items():
        for path in name, title:
            words = [word for word in _words(name_of(path)) if word in role_words or not is_split_word(word)]
            if name_of(path).removesuffix(".npy") == chosen or (role_words and words == role_words):
                arrays[_key(path, role_words)] = name
                break
    return arrays


def _keyed_as(images: Mapping[str, str], arrays: dict[str, str]) -> dict[str, str]:
    """Give arrays the keys of their images, where flags chose names that have only a split in common."""
    if len(images) == len(arrays) == 1:
        return dict(zip(images, arrays.values(), strict=True))
    keys = {_split(name): key for key, name in images.items()}
    splits = list(map(_split, arrays.values()))
    are_paired = len(keys) == len(images) and len(keys.keys() & splits) == len(splits)
    if not are_paired:
        return arrays
    return {keys[_split(name)]: name for name in arrays.values()}


def _key(path: str, role_words: Collection[str]) -> str:
    """Return what is left of a path without the words for its role."""
    rest = [word for word in _words(name_of(path)) if word not in role_words or is_split_word(word)]
    return child_path(folder_of(path), " ".join(sorted(rest)))


def _words(name: str) -> list[str]:
    return list(words_in(name.removesuffix(".npy")))


def _without_splits(words: list[str]) -> list[str]:
    return [word for word in words if not is_split_word(word)]


def _split(name: str) -> str | None:
    folder = folder_of(name)
    split = split_of_file(name)
    if not split and folder.endswith(".npz"):
        return split_of_file(folder)
    return split


def _part_name(key: str) -> str:
    return name_of(key).removesuffix(".npz")
