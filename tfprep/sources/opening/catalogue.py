"""Finding the image that a row or an annotation names, however the name is spelled."""

import re
from bisect import bisect_left
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tfprep.dataset.splits import same_split, split_of_path
from tfprep.errors import DataError, some_of
from tfprep.sources.opening.names import IMAGE_ENDING, name_of, without_image_ending
from tfprep.sources.opening.text import composed
from tfprep.storage.strings import Strings
from tfprep.storage.tree import child_path

_FEW_CANDIDATES = 8
_MASK_FOLDER = re.compile(r"(?:^|/)(?:annotations?|masks?|trimaps?|segmentation\w*)(?:/|$)", re.IGNORECASE)


class Match(NamedTuple):
    file: int
    """Its index among the paths."""
    fit: int
    """How well the name fits. If two names lead to one file, the worse fit meant a missing file."""


class NameContext(NamedTuple):
    """Tie-breakers for files of the same name, by priority."""

    near: str = ""
    """The folder of the file that names the image."""
    split: str | None = None
    label: str = ""


class AmbiguousImageError(DataError):
    """A name fits several files equally."""


def folded(text: str) -> str:
    return composed(text).casefold()


def _parts(name: str) -> list[str]:
    return [part for part in name.replace("\\", "/").split("/") if part not in ("", ".", "..")]


def reported_name(name: str) -> str:
    """Return the name of a missing image for the report, which holds no absolute path."""
    parts = _parts(name)
    is_absolute = name.startswith(("/", "\\")) or ":" in name
    return "/".join(parts[-1:] if is_absolute else parts)


def _key(parts: Sequence[str]) -> int:
    return hash(without_image_ending(folded("/".join(parts))))


class Catalogue:
    """Files by name.

    A name may lack its extension or zeros, differ in case, use backslashes, and start with other folders.
    """

    def __init__(self, paths: Strings, folders: Collection[str]) -> None:
        """`folders` has the folder of every path."""
        self.paths = paths
        self._folder_names = {folded(name_of(path)) for path in folders if path}
        self._splits = {path: split_of_path(path) for path in folders}
        self._mask_folders = set(filter(_MASK_FOLDER.search, folders))
        # By number of trailing parts: sorted hashes and their files, a tenth the size of a dictionary.
        self._indexes: dict[int, tuple[memoryview, memoryview]] = {}

    def find(self, name: str, context: NameContext) -> Match | None:
        """Return the file that fits a name best, if any. Raise `AmbiguousImageError` for a tie."""
        parts = _parts(name)
        if not parts:
            return None
        parts[-1] = self.with_zeros(parts[-1])
        ranked = []
        for index in self._candidates(parts, context):
            rank = self._rank(parts, self.paths[index], context)
            if rank:
                ranked.append((rank, index))
        if not ranked:
            return None
        ranked.sort()
        best, index = ranked[-1]
        if len(ranked) > 1 and ranked[-2][0] == best:
            tied = some_of(self.paths[index] for rank, index in ranked if rank == best)
            raise AmbiguousImageError(
                f"{name!r} could be any of {tied}. Write more of its path, or give --images the one folder."
            )
        shared, _, near, in_split, likeness, *_ = best
        # A name fits equally with or without its extension. In other letter case it may mean another file.
        return Match(index, 8 * shared + 4 * near + 2 * in_split + (likeness > 1))

    def holds(self, name: str) -> bool:
        """Return whether any file has this name."""
        parts = _parts(name)[-1:]
        return bool(parts) and any(
            self._rank(parts, self.paths[index], NameContext()) for index in self._lookup(parts)
        )

    def with_zeros(self, name: str) -> str:
        """Return a number as its file's name has it. Spreadsheets strip zeros, and pandas may add `.0`."""
        digits = name.removesuffix(".0")
        if not digits.isdecimal() or (digits == name and not self._padded_widths):
            return name
        spellings = [name, digits, *map(digits.zfill, self._padded_widths)]
        return next((spelling for spelling in spellings if self._lookup([spelling])), name)

    @cached_property
    def _padded_widths(self) -> list[int]:
        padded = self.paths.take(self.paths.ending(rf"(?:^|(?<=[/\0]))0\d+{IMAGE_ENDING}"))
        return sorted({len(without_image_ending(name_of(path))) for path in padded})

    def _candidates(self, parts: list[str], context: NameContext) -> Sequence[int]:
        """Return the few files that a name could mean, even where every class has a `0001.jpg`."""
        files = self._lookup(parts[-1:])
        for depth in range(2, len(parts) + 1):
            if len(files) < 2:
                break
            narrower = self._lookup(parts[-depth:])
            if not narrower:
                break
            files = narrower
        if len(files) > _FEW_CANDIDATES and context.label and len(parts) == 1:
            return self._lookup([context.label, *parts]) or files
        return files

    def _lookup(self, parts: Sequence[str]) -> Sequence[int]:
        """Return the files whose paths end in these parts, ignoring case and the image extension."""
        depth = len(parts)
        if depth not in self._indexes:
            path_ends = (path.replace("\\", "/").rsplit("/", depth)[-depth:] for path in self.paths)
            keys = np.fromiter(map(_key, path_ends), np.int64, len(self.paths))
            order = np.argsort(keys, kind="stable")
            self._indexes[depth] = keys[order].data, order.data
        hashes, files = self._indexes[depth]
        key = _key(parts)
        start = bisect_left(hashes, key)
        return files[start : bisect_left(hashes, key + 1, start)]

    def _rank(self, parts: list[str], path: str, context: NameContext) -> tuple[int, ...] | None:
        """Return tie-breakers for how well a file fits a name, or None if the name means another file."""
        *folders, name = _parts(path) or [path]
        likeness = _likeness(parts[-1], name)
        if likeness is None:
            return None
        shared = 0
        for given, real in zip(reversed(parts[:-1]), reversed(folders), strict=False):
            if given != real and folded(given) != folded(real):
                if not shared and folded(given) in self._folder_names and given not in folders:
                    return None  # cat/1.jpg is not dog/1.jpg, where cat is a folder too.
                break
            shared += 1
        folder = path.rpartition("/")[0]
        is_relative_match = (
            shared == len(parts) - 1 and child_path(context.near, "/".join(parts[:-1])).rstrip("/") == folder
        )
        return (
            shared,
            folder not in self._mask_folders,  # A mask often has its image's name.
            bool(context.near) and path.startswith(context.near + "/"),
            same_split(context.split, self._splits[folder]),
            likeness,
            is_relative_match,
            context.label in folders,
        )


def _likeness(given: str, real: str) -> int | None:
    """Score a spelling of a file name: 3 if exact, lower if looser, and None if it is another name."""
    real = composed(real)
    if given == real:
        return 3
    stem = without_image_ending(real)
    if given == stem:
        return 2
    given = folded(given)
    if given == folded(real):
        return 1
    return 0 if given == folded(stem) else None
