"""The splits that samples' own paths give: by their folders, or by the names of the images."""

import re
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from tfprep.dataset.splits import (
    SPLIT_CLUE,
    is_held_out,
    is_split_word,
    split_of_folder,
    split_of_name,
    splits_of_folders,
)
from tfprep.sources.model import Indices
from tfprep.sources.opening.names import folder_of, name_of
from tfprep.sources.splits.claims import SampleIndex

_CLUE = re.compile(SPLIT_CLUE, re.IGNORECASE)
_NAMES_TRIED = 64

Groups = dict[str | None, Indices]
"""The samples of each split. Under None are those that nothing speaks of."""


def by_folders(samples: SampleIndex, among: NDArray[np.bool_]) -> Groups:
    """Group some samples by their images' folders, or where those name no split by their sidecars'."""
    groups = _by_folders(samples, among, *samples.folders())
    if not groups and any(entries.annotation_paths is not None for entries in samples.batches):
        return _by_folders(samples, among, *samples.annotation_folders())
    return groups


def by_image_names(samples: SampleIndex, among: NDArray[np.bool_]) -> Groups:
    """Group some samples by names such as `test_017.jpg`, if most have one and no class has."""
    tried = [_split_of_image(path) for path in samples.paths(len(samples) // _NAMES_TRIED + 1)]
    if 2 * tried.count(None) >= len(tried) or any(map(split_of_name, _class_names(samples))):
        return {}
    groups = defaultdict(list)
    for sample, path in enumerate(samples.paths()):
        if among[sample]:
            groups[_split_of_image(path)].append(sample)
    if len(groups.keys() - {None}) < 2:
        return {}
    return {split: np.array(own, np.int64) for split, own in groups.items()}


def _split_of_image(path: str) -> str | None:
    """Return the split in an image's name, unless it only repeats a word of its folder's."""
    split = split_of_name(re.sub(r"\d+", " ", name_of(path)))
    return None if split and split_of_name(name_of(folder_of(path))) == split else split


def _by_folders(
    samples: SampleIndex, among: NDArray[np.bool_], folders: list[str], places: Indices
) -> Groups:
    if not any(map(_CLUE.search, folders)):
        return {}
    used = np.flatnonzero(np.bincount(places[among], minlength=len(folders))).tolist()
    classes = _class_names(samples) | _folders_of_one_label(samples, folders, places)
    splits = splits_of_folders([folders[at] for at in used], classes)
    # A path from another machine may start with any name, as /home/dev does.
    is_absolute = any(folders[at].startswith("/") or ":" in folders[at] for at in used)
    named = {split for split in splits.values() if split and is_split_word(split)}
    if not any(splits.values()) or (is_absolute and len(named) < 2):
        return {}
    grouped = defaultdict(list)
    for at in used:
        grouped[splits[folders[at]]].append(at)
    return {split: np.flatnonzero(among & np.isin(places, own)) for split, own in grouped.items()}


def _class_names(samples: SampleIndex) -> set[str]:
    return {name for entries in samples.batches for name in entries.labels.names()}


def _folders_of_one_label(samples: SampleIndex, folders: list[str], places: Indices) -> set[str]:
    """Return the folders' names if each has several samples and a label of its own, as classes do."""
    labels: dict[int, set[tuple[str, ...]]] = defaultdict(set)
    for entries, numbers in samples.each_batch():
        width = len(entries.labels.sets)
        for pair in np.unique(places[numbers] * width + entries.labels.codes).tolist():
            labels[pair // width].add(entries.labels.sets[pair % width])
    distinct = {names for label in labels.values() for names in label if names}
    are_pure = all(len(label) == 1 for label in labels.values()) and len(distinct) == len(labels) > 1
    if not are_pure or len(places) < 2 * len(labels):
        return set()
    return {name_of(folders[at]) for at in labels if not is_held_out(split_of_folder(folders[at]))}
