"""A place that may hold a file or a directory, on this machine or in an object store."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self, TypeAlias, TypeVar

PathArg: TypeAlias = "str | os.PathLike[str]"

WILDCARD = re.compile(r"[*?\[]")
"""A character that makes a path a pattern for `Location.glob`."""

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_REQUESTS_AT_ONCE = 16


class Entry(NamedTuple):
    """A file or directory, as a listing shows it."""

    path: str
    """Relative to the listed directory, with forward slashes."""
    size: int
    stamp: int
    """A signed 64-bit value that changes when the content does."""
    is_dir: bool = False


class Location(ABC):
    """A path or URL. Locations are immutable, hashable and picklable, and `str()` is safe to show.

    Failures are `OSError`s, `FileNotFoundError` for what is absent. Get one from `locate`.
    """

    @property
    @abstractmethod
    def name(self) -> str:
        """The last part of the path."""

    @property
    @abstractmethod
    def parent(self) -> Self:
        """The directory that holds this location."""

    @property
    def local_path(self) -> Path | None:
        """The path on this machine, or None in an object store."""
        return None

    @abstractmethod
    def __truediv__(self, relative: str) -> Self: ...

    @abstractmethod
    def absolute(self) -> Self:
        """Return the same place, spelled so that it means the same from any working directory."""

    @abstractmethod
    def stat(self) -> Entry | None:
        """Return what is here now, or None. Never answered from a cache."""

    def exists(self) -> bool:
        return self.stat() is not None

    def is_dir(self) -> bool:
        entry = self.stat()
        return entry is not None and entry.is_dir

    def is_file(self) -> bool:
        entry = self.stat()
        return entry is not None and not entry.is_dir

    @abstractmethod
    def children(self) -> list[Entry]:
        """Return what this directory holds directly, sorted by name. Empty if it does not exist."""

    @abstractmethod
    def walk(self, skip: Callable[[str], bool] = lambda path: False) -> Iterator[Entry]:
        """Yield everything below this directory, in any order, except what `skip` accepts and its contents.

        Links are followed, except those that lead back to a directory above them.
        """

    @abstractmethod
    def glob(self) -> list[Self]:
        """Return what this location matches as a pattern (`*`, `?`, `[]`, `**`), sorted."""

    @abstractmethod
    def open(self) -> BinaryIO:
        """Return a buffered, seekable stream of this file."""

    def read_bytes(self) -> bytes:
        with self.open() as stream:
            return stream.read()

    @abstractmethod
    def read_files(self, paths: Sequence[str]) -> Iterator[bytes | OSError]:
        """Yield the files at `paths` below this directory, in order, with reads overlapping where that helps.

        A file that is gone or forbidden gives its error as a value. A failure of the storage is raised.
        """

    @abstractmethod
    def read_ranges(self, ranges: Sequence[tuple[int, int]]) -> Iterator[bytes]:
        """Yield the bytes of each (offset, size) of this file, in order, or fewer where the file ends."""

    @abstractmethod
    def publish(self, *, durable: bool = True) -> AbstractContextManager[BinaryIO]:
        """Open a stream whose bytes appear here all at once when the block ends, and never if it raises.

        Missing parents are made. `durable=False` skips the sync, for files that no later run relies on.
        """

    def write_bytes(self, data: bytes, *, durable: bool = True) -> None:
        with self.publish(durable=durable) as stream:
            stream.write(data)

    @abstractmethod
    def move_to(self, target: Self) -> None:
        """Make this file appear whole at `target`, in the same store, replacing what is there."""

    def require_replaceable(self) -> None:  # noqa: B027
        """Raise `StorageError` if a program has this file open, where that prevents replacing it."""

    @abstractmethod
    def touch(self) -> None:
        """Set this file's time to now, where the store has such a thing."""

    @abstractmethod
    def sync(self) -> None:
        """Make this directory's additions and removals so far survive a power cut."""

    @abstractmethod
    def remove(self) -> None:
        """Remove this file, or this directory if it is empty. What is absent is no error."""

    @abstractmethod
    def remove_tree(self) -> None:
        """Remove this directory and all in it, following no links. What is absent is no error."""


def for_each(place: Location, items: Iterable[_Item], act: Callable[[_Item], _Result]) -> list[_Result]:
    """Return `act(item)` for each item, in order. If `place` is in an object store, the calls overlap."""
    if place.local_path is not None:
        return [act(item) for item in items]
    from concurrent.futures import ThreadPoolExecutor  # Late, since `--help` imports this module.

    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
        return list(threads.map(act, items))
