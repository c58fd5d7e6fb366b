"""Pairs the files of two folders, or of one, by their names alone."""

import re
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from itertools import product
from typing import NamedTuple, TypeAlias

from tfprep.sources.matching import image_suffix, shared_ending, without_affixes

_SUFFIX = re.compile(r"[-_. ](?:\d(?:st|nd|rd|th)|[^\W\d])[^/]*|")
_WORD_BREAK = re.compile(r"[-_. ]")
_WORD_AFTER_NUMBER = re.compile(r"(?<=\d)[-_. ][^\W\d_]+$")

Stems: TypeAlias = Mapping[int, str]
"""The `plain_stem` of some files, by their indices in the tree."""
FilePairs: TypeAlias = Sequence[tuple[int, int]]
"""Some images, each with the file that pairs with it. Both are indices in the tree."""


class Tie(Enum):
    """What ties the files of a pair together, from the surest to the weakest."""

    NAME = auto()
    """The other file has the photo's name, perhaps with a suffix."""
    START = auto()
    """The photo has a suffix of its own, as in `1_scan.jpg` and `1_lesion.png`."""
    MIDDLE = auto()
    """Only a part is the same, as in `left_1` and `right_1`, or `1` and `1_3`. That gives no photo a mask."""


class Pairing(NamedTuple):
    pairs: FilePairs
    tie: Tie
    suffix: str = ""
    """What all the other files add to their names."""


def pair_folders(photos: Stems, others: Stems) -> Pairing:
    """Pair the files of two folders by the surest tie that gives any pair."""
    photo_suffix = image_suffix(list(photos.values()))
    other_suffix = shared_ending(list(others.values())) if len(others) > 1 else ""
    photo_names = {ending: _trimmed(photos, ending) for ending in dict.fromkeys(["", photo_suffix])}
    other_names = {ending: _trimmed(others, ending) for ending in dict.fromkeys(["", other_suffix])}
    for photo_ending, other_ending in product(photo_names, other_names):
        pairs = _with_equal_names(photo_names[photo_ending], other_names[other_ending])
        if pairs:
            return Pairing(pairs, Tie.START if photo_ending else Tie.NAME, other_ending)
    if min(len(photos), len(others)) < 2:
        return Pairing([], Tie.MIDDLE)
    by_varying_part = _with_equal_names(_varying_parts(photos), _varying_parts(others))
    by_original = _with_versions(photos, others)
    by_version = [(photo, other) for other, photo in _with_versions(others, photos)]
    return Pairing(max(by_varying_part, by_original, by_version, key=len), Tie.MIDDLE)


def added_suffix(photo_stem: str, other_stem: str) -> str | None:
    """Return what another file's stem adds to a photo's, or None if it is not named after the photo."""
    for start in photo_stem, without_affixes(photo_stem), _WORD_AFTER_NUMBER.sub("", photo_stem):
        if other_stem.startswith(start):
            suffix = other_stem.removeprefix(start)
            return suffix if _SUFFIX.fullmatch(suffix) else None
    return None


def _with_equal_names(photos: Stems, others: Stems) -> FilePairs:
    by_name = {name: photo for photo, name in photos.items()}
    return [(by_name[name], other) for other, name in others.items() if name in by_name]


def _with_versions(originals: Stems, versions: Stems) -> FilePairs:
    """Pair each original with every file whose name goes on from its own, as `1_3` does from `1`."""
    known = set(originals.values())
    starts = {}
    for version, stem in versions.items():
        for word_break in _WORD_BREAK.finditer(stem):
            if stem[: word_break.start()] in known:
                starts[version] = stem[: word_break.start()]
    return _with_equal_names(originals, starts)


def _trimmed(stems: Stems, ending: str) -> Stems:
    return {file: without_affixes(stem.removesuffix(ending)) for file, stem in stems.items()}


def _varying_parts(stems: Stems) -> Stems:
    """Return the stems less the start and the end that they all share, and less any zeros in front."""
    start = end = min(stems.values())
    while not all(stem.startswith(start) for stem in stems.values()):
        start = start[:-1]
    while not all(stem.endswith(end) for stem in stems.values()):
        end = end[1:]
    return {file: stem.removeprefix(start).removesuffix(end).lstrip("0") for file, stem in stems.items()}
