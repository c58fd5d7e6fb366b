"""The splits that samples' own paths give: by their folders, or by the names of the images."""

import re
from collections import defaultdict
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfprep.dataset.splits import (
    FOLDER_CLUE,
    is_held_out,
    is_split_word,
    is_training,
    split_of_folder,
    split_of_name,
    splits_of_folders,
)
from tfprep.sources.entries import Entries
from tfprep.sources.model import Indices, Labels
from tfprep.sources.opening.names import folder_of, name_of
from tfprep.sources.splits.claims import SampleIndex

_NAMES_TRIED = 64
_MOST_OTHER_NAMES = 3
_OTHER = "other"
_CLASS_LEVELS = 3
"""A class folder may hold its images up to this many levels down, as in one folder for each video."""

Groups: TypeAlias = dict[str | None, Indices]
"""The samples of each split. Those whose paths name no split are under None."""


def by_folders(samples: SampleIndex, among: NDArray[np.bool_]) -> Groups:
    """Group the samples in `among` by their images' folders, or else by their sidecars' folders."""
    groups = _by_folders(samples, among, *samples.folders())
    if not groups and any(entries.annotation_paths is not None for entries in samples.batches):
        return _by_folders(samples, among, *samples.annotation_folders())
    return groups


def by_image_names(samples: SampleIndex, among: NDArray[np.bool_]) -> Groups:
    """Group the samples in `among` by names such as `test_017.jpg`, if most have one and no class does."""
    tried = [_split_of_image(path) for path in samples.paths(len(samples) // _NAMES_TRIED + 1)]
    if 2 * tried.count(None) >= len(tried) or any(map(split_of_name, _class_names(samples))):
        return {}
    groups: dict[str | None, list[int]] = defaultdict(list)
    for sample, path in enumerate(samples.paths()):
        if among[sample]:
            groups[_split_of_image(path)].append(sample)
    if len(groups.keys() - {None}) < 2:
        return {}
    if None in groups and any(split and is_training(split) for split in groups):
        groups.update(_by_other_names(groups.pop(None), list(samples.paths())))
    return {split: np.array(members, np.int64) for split, members in groups.items()}


def _by_other_names(members: list[int], paths: list[str]) -> dict[str | None, list[int]]:
    """Group samples such as `ood_8.jpg` by their names' letters. With many names, they are one `other`."""
    groups: dict[str | None, list[int]] = defaultdict(list)
    for sample in members:
        letters = re.sub(r"[\W\d_]+", "", name_of(paths[sample]).rpartition(".")[0])
        groups[letters.lower()[:64] or _OTHER].append(sample)
    return groups if len(groups) <= _MOST_OTHER_NAMES else {_OTHER: members}


def _split_of_image(path: str) -> str | None:
    """Return the split in an image's name, unless it only repeats a word of its folder's."""
    split = split_of_name(re.sub(r"\d+", " ", name_of(path)))
    if split and split == split_of_name(name_of(folder_of(path))):
        return None
    return split


def _by_folders(
    samples: SampleIndex, among: NDArray[np.bool_], folders: list[str], folder_indices: Indices
) -> Groups:
    if not any(map(FOLDER_CLUE.search, folders)):
        return {}
    used = np.flatnonzero(np.bincount(folder_indices[among], minlength=len(folders))).tolist()
    used_folders = [folders[index] for index in used]
    classes = _class_names(samples) | _class_folder_names(samples, folders, folder_indices)
    splits = splits_of_folders(used_folders, classes)
    # A path from another machine may start with any name, as /home/dev does.
    is_absolute = any(folder.startswith("/") or ":" in folder for folder in used_folders)
    named = {split for split in splits.values() if split and is_split_word(split)}
    if not any(splits.values()) or (is_absolute and len(named) < 2):
        return {}
    by_split = defaultdict(list)
    for index in used:
        by_split[splits[folders[index]]].append(index)
    return {
        split: np.flatnonzero(among & np.isin(folder_indices, group)) for split, group in by_split.items()
    }


def _labels(entries: Entries) -> Labels:
    return entries.stored_labels or entries.labels


def _class_names(samples: SampleIndex) -> set[str]:
    return {name for entries in samples.batches for name in _labels(entries).names()}


def _class_folder_names(samples: SampleIndex, folders: list[str], folder_indices: Indices) -> set[str]:
    """Return the folders' names at a level where each has several samples and a label of its own."""
    by_folder: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    for entries, numbers in samples.each_batch():
        labels = _labels(entries)
        # Each pair of a folder and a label set is packed into one number, for `np.unique`.
        pairs = folder_indices[numbers] * len(labels.sets) + labels.codes
        for pair in np.unique(pairs).tolist():
            index, code = divmod(pair, len(labels.sets))
            by_folder[folders[index]].add(labels.sets[code])
    for levels_up in range(_CLASS_LEVELS):
        by_name: dict[str, set[tuple[str, ...]]] = defaultdict(set)
        for folder, label_sets in by_folder.items():
            by_name[name_of(folder.rsplit("/", levels_up)[0])] |= label_sets
        distinct = {names for sets in by_name.values() for names in sets if names}
        are_pure = all(len(sets) == 1 for sets in by_name.values()) and len(distinct) == len(by_name) > 1
        if are_pure and len(folder_indices) >= 2 * len(by_name):
            return {name for name in by_name if not is_held_out(split_of_folder(name))}
    return set()
