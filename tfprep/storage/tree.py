"""The listing of a directory or an archive, in one order whatever the storage."""

from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np
import xxhash
from numpy.typing import NDArray

from tfprep.errors import DataError
from tfprep.storage.files import Directory, File, Files, Store
from tfprep.storage.strings import Strings, pack

MAX_DEPTH = 100
"""Folders within folders."""

_BATCH = 8192
_OBJECT_BYTES = 48
_CLUTTER = frozenset(
    ["__macosx", "__pycache__", "thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "@eadir", "$recycle.bin"]
)


def is_clutter(name: str) -> bool:
    """Return whether a file or folder is hidden, or is one that systems leave behind."""
    return name.startswith(".") or name.lower() in _CLUTTER or name.endswith("Zone.Identifier")


def child_path(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


@dataclass(frozen=True, eq=False)
class Tree:
    """Folders are sorted by name, and a folder's files come before its subfolders. The root is ``""``."""

    files: Files
    folders: Mapping[str, range]
    """Each folder, even an empty one, and the indices of the files directly in it."""
    left_out: Sequence[tuple[str, str]] = ()
    """The members of an archive that are not listed, each with the reason."""

    def __len__(self) -> int:
        return len(self.files)

    def children(self, folder: str) -> Sequence[str]:
        """Return the paths of the folders directly in `folder`."""
        return self._children.get(folder, ())

    def below(self, folder: str) -> range:
        """Return the indices of the files at any depth in `folder`."""
        last = folder
        while children := self.children(last):
            last = children[-1]
        return range(self.folders[folder].start, self.folders[last].stop)

    def index(self, path: str) -> int | None:
        """Return the index of the file at exactly this path."""
        rows = self.folders.get(path.rpartition("/")[0], range(0))
        at = rows.start + bisect_left(rows, pack(path), key=lambda index: pack(self.files.paths[index]))
        return at if at in rows and self.files.paths[at] == path else None

    def find(self, path: str) -> File | None:
        """Return the file at exactly this path."""
        index = self.index(path)
        return None if index is None else self.files[index]

    def indices(self, files: Files) -> NDArray[np.int64]:
        """Return the indices of files that were taken from this tree. Files from elsewhere give none."""
        if files.paths.data is not self.files.paths.data:
            return np.zeros(0, np.int64)
        return np.searchsorted(self.files.paths.starts, files.paths.starts)

    def files_in(self, folders: Iterable[str]) -> NDArray[np.int64]:
        """Return the indices of the files that lie directly in these folders."""
        ranges = [np.arange(self.folders[folder].start, self.folders[folder].stop) for folder in folders]
        return np.concatenate([np.zeros(0, np.int64), *ranges])

    def folder_indices(self, files: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the position in `folders` of each file's folder."""
        stops = [rows.stop for rows in self.folders.values()]
        return np.searchsorted(stops, files, side="right")

    def without(self, dropped: NDArray[np.bool_]) -> Self:
        """Return the tree without some files, and without the folders that this empties."""
        kept_before = np.append(0, np.cumsum(~dropped)).tolist()
        folders = {}
        for path, rows in self.folders.items():
            below = self.below(path)
            is_emptied = below and kept_before[below.start] == kept_before[below.stop]
            if not (path and is_emptied):
                folders[path] = range(kept_before[rows.start], kept_before[rows.stop])
        return type(self)(self.files.take(np.flatnonzero(~dropped)), folders, self.left_out)

    def ending(self, pattern: str) -> Files:
        """Return the files whose path ends in `pattern`, ignoring case."""
        return self.files.take(self.files.paths.ending(pattern))

    def within(self, folder: str) -> Self:
        """Return one folder of an archive as a tree."""
        rows = self.below(folder)
        prefix = folder + "/"
        files = self.files.take(slice(rows.start, rows.stop))
        folders = {}
        for path, direct in self.folders.items():
            if path == folder or path.startswith(prefix):
                folders[path[len(prefix) :]] = range(direct.start - rows.start, direct.stop - rows.start)
        left_out = [(path.removeprefix(prefix), reason) for path, reason in self.left_out]
        return type(self)(replace(files, paths=files.paths.without_prefix(prefix)), folders, left_out)

    @property
    def is_archive(self) -> bool:
        return not isinstance(self.files.store, Directory)

    def digest(self) -> str:
        """Return a digest of the folders, and of each file's name, size and stamp."""
        digest = xxhash.xxh3_128(self.files.paths.data)
        digest.update(np.ascontiguousarray(self.files.numbers).ravel().data)
        digest.update(pack("\0".join(self.folders)))
        return digest.hexdigest()

    @cached_property
    def _children(self) -> dict[str, list[str]]:
        children: dict[str, list[str]] = {}
        for path in filter(None, self.folders):
            children.setdefault(path.rpartition("/")[0], []).append(path)
        return children


class TreeBuilder:
    """Takes files in any order, and keeps no Python object for each."""

    def __init__(self, store: Store, where: str, place_width: int = 0) -> None:
        self._store = store
        self._where = where
        self._width = 2 + place_width
        self._folders: dict[str, tuple[bytearray, array[int]]] = {"": (bytearray(), array("q"))}
        self._left_out: list[tuple[str, str]] = []

    def add_folder(self, path: str) -> None:
        if path.count("/") >= MAX_DEPTH:
            raise DataError(
                f"{self._where}: {path[:60]}... lies more than {MAX_DEPTH} folders deep, which is the limit. "
                "Give a source without it."
            )
        while path not in self._folders:
            self._folders[path] = bytearray(), array("q")
            path = path.rpartition("/")[0]

    def add_file(self, path: str, numbers: Iterable[int]) -> None:
        """Add a file with its size, stamp and place. Of two files with one path, the later is kept."""
        folder, _, name = path.rpartition("/")
        if folder not in self._folders:
            self.add_folder(folder)
        names, rows = self._folders[folder]
        names += pack(name) + b"\0"
        rows.extend(numbers)

    def leave_out(self, path: str, reason: str) -> None:
        self._left_out.append((path, reason))

    def build(self) -> Tree:
        data = bytearray()
        numbers = array("q")
        folders = {}
        for folder in sorted(self._folders, key=lambda path: path.split("/")):
            start = len(numbers) // self._width
            prefix = pack(child_path(folder, ""))
            for names, rows in self._pop_sorted(folder):
                data += prefix + (b"\0" + prefix).join(names) + b"\0"
                numbers.frombytes(rows.tobytes())
            folders[folder] = range(start, len(numbers) // self._width)
        columns = np.frombuffer(numbers, np.int64).reshape(-1, self._width)
        return Tree(Files(self._store, Strings.of_packed(data), columns), folders, sorted(self._left_out))

    def _pop_sorted(self, folder: str) -> Iterator[tuple[list[bytes], NDArray[np.int64]]]:
        """Yield a folder's names and their numbers in order, some thousands at a time."""
        packed, numbers = self._folders.pop(folder)
        names = _sortable(packed)
        rows = np.frombuffer(numbers, np.int64).reshape(-1, self._width)
        del packed
        order = np.argsort(names, kind="stable")
        names = names[order]
        replaced = np.flatnonzero(names[:-1] == names[1:])
        for name in names[replaced].tolist():
            path = child_path(folder, name.decode(errors="surrogatepass"))
            self.leave_out(path, "replaced by a later member of the archive")
        kept = np.delete(np.arange(len(names)), replaced)
        for at in range(0, len(kept), _BATCH):
            yield names[kept[at : at + _BATCH]].tolist(), rows[order[kept[at : at + _BATCH]]]


def _sortable(packed: bytearray) -> NDArray[Any]:
    """Return zero-terminated names as an array: fixed-width if that is smaller than an object each."""
    names = Strings.of_packed(packed)
    count = len(names)
    width = int((names.ends - names.starts).max(initial=1))
    kind = f"S{width}" if width * count <= len(packed) + _OBJECT_BYTES * count else "O"
    return np.fromiter(chain.from_iterable(batch.split(b"\0")[:-1] for batch in names.packed()), kind, count)
