"""Files that may lie in a directory, a bucket or an archive, and are read alike."""

import io
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, BinaryIO, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tfprep.errors import DataError
from tfprep.storage.location import Location
from tfprep.storage.strings import Strings

CHUNK_BYTES = 1 << 20


class Span(NamedTuple):
    """A stretch of a file that can be read at any offset."""

    location: Location
    offset: int
    size: int

    def after(self, skipped: int) -> "Span":
        return Span(self.location, self.offset + skipped, self.size - skipped)

    def chunks(self, size: int = CHUNK_BYTES) -> Iterator[bytes]:
        with self.location.open() as stream:
            stream.seek(self.offset)
            left = self.size
            while chunk := stream.read(min(size, left)):
                left -= len(chunk)
                yield chunk

    def read(self, offset: int, size: int) -> bytes:
        """Return `size` bytes from `offset` within the span, or fewer where the span ends."""
        size = min(size, self.size - offset)
        return b"".join(self.location.read_ranges([(self.offset + offset, size)])) if size > 0 else b""


class Store(ABC):
    """What holds some files. Small and picklable: it keeps no list of them."""

    @abstractmethod
    def read(self, files: "Files") -> Iterator[bytes | OSError]:
        """Yield each file's bytes, or the error for that one file."""

    @abstractmethod
    def span(self, file: "File") -> Span | None:
        """Return where the file's bytes lie as they are, or None if they are compressed."""

    @abstractmethod
    def open(self, file: "File") -> BinaryIO:
        """Return a stream of the file, to be read from start to end."""


@dataclass(frozen=True)
class Directory(Store):
    root: Location

    def read(self, files: "Files") -> Iterator[bytes | OSError]:
        """Raises `DataError` if a file listed as nonempty is now unreadable or shorter: a storage fault."""
        paths = list(files.paths)
        for path, size, data in zip(paths, files.sizes.tolist(), self.root.read_files(paths), strict=True):
            if size and (isinstance(data, OSError) or len(data) < size):
                cause: object = "it has become shorter"
                if isinstance(data, OSError):
                    cause = data.strerror or data
                raise DataError(
                    f"{self.root / path}: it was listed, but cannot be read ({cause}). "
                    "Check the drive and the permissions, or remove the file, and run convert again."
                )
            yield data

    def span(self, file: "File") -> Span:
        return Span(self.root / file.path, 0, file.size)

    def open(self, file: "File") -> BinaryIO:
        return (self.root / file.path).open()


@dataclass(frozen=True)
class File:
    store: Store
    path: str
    size: int
    stamp: int
    place: tuple[int, ...] = ()
    """What the store needs to find the file, beyond its path."""

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def stem(self) -> str:
        """The name without its last ending. Empty if it has no ending."""
        return self.name.rpartition(".")[0]

    @property
    def folder(self) -> str:
        return self.path.rpartition("/")[0]

    def open(self) -> BinaryIO:
        return self.store.open(self)

    def head(self, size: int) -> bytes:
        with self.open() as stream:
            return stream.read(size)


@dataclass(frozen=True, eq=False)
class Files:
    """Many files of one store, as columns."""

    store: Store
    paths: Strings
    numbers: NDArray[np.int64]
    """A row for each file: its size, its stamp, then its place."""

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> File:
        size, stamp, *place = self.numbers[index].tolist()
        return File(self.store, self.paths[index], size, stamp, tuple(place))

    def __iter__(self) -> Iterator[File]:
        return map(self.__getitem__, range(len(self)))

    @property
    def sizes(self) -> NDArray[np.int64]:
        return self.numbers[:, 0]

    def take(self, indices: NDArray[np.int64] | slice) -> Self:
        return replace(self, paths=self.paths.take(indices), numbers=self.numbers[indices])

    def spread(self, count: int) -> Self:
        """Return about `count` of the files, evenly spaced."""
        return self.take(slice(None, None, max(1, len(self) // count)))

    def read(self) -> Iterator[bytes | OSError]:
        return self.store.read(self)


class _ChunkReader(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._left = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any, /) -> int:
        while not self._left:
            chunk = next(self._chunks, None)
            if chunk is None:
                return 0
            self._left = memoryview(chunk)
        count = min(len(buffer), len(self._left))
        buffer[:count] = self._left[:count]
        self._left = self._left[count:]
        return count

    def close(self) -> None:
        self._chunks = iter(())  # Ends a generator, and so closes the file that it holds open.
        super().close()


def stream_of(chunks: Iterator[bytes]) -> BinaryIO:
    """Return a buffered stream that cannot seek."""
    return io.BufferedReader(_ChunkReader(chunks))
