"""Presents a listing as a `Location`, so that the code that finds shards can walk an archive."""

import errno
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import BinaryIO, NoReturn, Self

from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import folder_of, name_of
from tfprep.storage.archive import MAX_MEMBER_BYTES
from tfprep.storage.files import CHUNK_BYTES, File
from tfprep.storage.location import Entry, Location
from tfprep.storage.tree import child_path


@dataclass(frozen=True)
class ListedPath(Location):
    listing: Listing = field(compare=False)
    path: str = ""
    _copies: dict[str, Location] = field(default_factory=dict, compare=False)

    def __str__(self) -> str:
        return self.listing.where(self.path)

    def __truediv__(self, relative: str) -> Self:
        return replace(self, path=child_path(self.path, relative))

    @property
    def name(self) -> str:
        is_top_folder = not (self.path or self.listing.tree.is_archive)
        return self.listing.location.name if is_top_folder else name_of(self.path)

    @property
    def parent(self) -> Self:
        return replace(self, path=folder_of(self.path))

    def absolute(self) -> Self:
        return self

    def stat(self) -> Entry | None:
        if self.path in self.listing.tree.folders:
            return Entry(self.name, 0, 0, is_dir=True)
        file = self.listing.tree.find(self.path)
        return Entry(self.name, file.size, file.stamp) if file else None

    def children(self) -> list[Entry]:
        return sorted(entry for entry in self.walk() if "/" not in entry.path)

    def walk(self, skip: Callable[[str], bool] = lambda path: False) -> Iterator[Entry]:
        tree = self.listing.tree.within(self.path) if self.path else self.listing.tree
        folders = (Entry(path, 0, 0, is_dir=True) for path in tree.folders if path)
        files = (Entry(file.path, file.size, file.stamp) for file in tree.files)
        return (entry for entry in (*folders, *files) if not skip(entry.path))

    def open(self) -> BinaryIO:
        return self.unpacked().open()

    def read_bytes(self) -> bytes:
        return self._file().head(MAX_MEMBER_BYTES)

    def unpacked(self) -> Location:
        """Return a whole file with these bytes. A member of an archive is copied out, once."""
        file = self._file()
        span = file.store.span(file)
        if span and not span.offset:
            return span.location
        if self.path not in self._copies:
            with file.open() as stream:
                chunks = iter(partial(stream.read, CHUNK_BYTES), b"")
                self._copies[self.path] = self.listing.inputs.unpacker.write(chunks, str(self)).location
        return self._copies[self.path]

    def _file(self) -> File:
        file = self.listing.find(self.path)
        if not file:
            raise FileNotFoundError(errno.ENOENT, "No such file", str(self))
        return file

    def _unsupported(self, *arguments: object, **options: object) -> NoReturn:
        raise NotImplementedError("A listing can only be walked and opened.")

    glob = read_files = read_ranges = publish = move_to = touch = sync = remove = remove_tree = _unsupported
