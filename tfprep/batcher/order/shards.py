"""The shards of a split, pinned to the files that existed when it was opened.

convert replaces a dataset under the same names, and often with the same sizes, and the new records pass their
checksums too. So each file's size and stamp are checked after every read, before its records are used.
"""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from tfprep.dataset import layout
from tfprep.dataset.manifest import Manifest
from tfprep.dataset.resolve import Data, ShardFile
from tfprep.errors import DataError, counted, some_of
from tfprep.records.compression import sniff
from tfprep.records.index import read_index, scan_sizes
from tfprep.records.reader import Block, Record, read_blocks, record_place
from tfprep.storage.files import Span
from tfprep.storage.location import Entry, Location, for_each

REBUILD = "Fetch it again, or run convert again to rebuild it."


class ReplacedError(DataError):
    """The data is no longer what the reader opened."""

    @classmethod
    def of(cls, file: Location) -> "ReplacedError":
        return cls(
            f"{file}: the dataset was replaced or changed while it was being read. Open it again to read "
            "the new one. To convert during training, write to another directory."
        )


@dataclass
class PinnedShard:
    """A shard whose readers raise `ReplacedError` rather than give the records of another file."""

    file: ShardFile
    records: int | None
    """As listed or counted. None where not known."""
    size: int
    stamp: int
    known_sizes: NDArray[np.int64] | None = field(default=None, compare=False, repr=False)
    """The size of each record, in place of an index file."""

    @property
    def has_index(self) -> bool:
        return self.known_sizes is not None or bool(self.file.index and self.file.index.is_file())

    def sizes(self) -> NDArray[np.int64]:
        """Return the size of each record, by the index. Raises `DataError` for a stale one."""
        if self.known_sizes is not None:
            return self.known_sizes
        assert self.file.index
        return read_index(self.file.index, records=self.records, size=self.size)[1]

    def indexed(self) -> "PinnedShard":
        """Return the shard with an index. One that is compressed or damaged stays without."""
        if self.has_index:
            return self
        with self.reading() as file, file.open() as stream:
            sizes = scan_sizes(stream)
        if sizes is None or self.records not in (None, len(sizes)):
            return self
        return replace(self, records=len(sizes), known_sizes=sizes)

    def blocks(self) -> Generator[Block, None, None]:
        """Yield the records. Raises `DataError` at damage, or if they are more or fewer than listed."""
        location = self.file.location
        seen = 0
        with self.reading(), closing(read_blocks(location)) as blocks:
            for block in blocks:
                if not seen or location.local_path:  # A download keeps to the version that it began with.
                    self._require_unchanged()
                seen += len(block)
                if self.records is not None and seen > self.records:
                    raise self._miscounted("holds more")
                yield block
            if self.records is not None and seen < self.records:
                raise self._miscounted(f"ends after {seen:,}")

    def split_records(self) -> Iterator[Record]:
        """Yield the records that belong to the split. Raises as `blocks` does."""
        for block in self.blocks():
            yield from self.file.in_split(block.records())

    @contextmanager
    def reading(self) -> Iterator[Location]:
        """Yield the file's location. On leaving the block, raise `ReplacedError` if the file has changed."""
        try:
            yield self.file.location
        except ReplacedError:
            raise
        except (DataError, OSError):  # A replacement is the better explanation.
            self._require_unchanged()
            raise
        self._require_unchanged()

    def place(self, number: int, offset: int) -> str:
        """Name a record's file, number and byte, for a message."""
        with self.reading() as file, file.open() as stream:
            return f"{file}: {record_place(number, offset, sniff(stream))}"

    def _require_unchanged(self) -> None:
        entry = _entry(self.file)
        if entry is None or entry.size != self.size:
            raise ReplacedError.of(self.file.location)
        if entry.stamp != self.stamp and not self._has_listed_checksum():
            raise ReplacedError.of(self.file.location)
        self.stamp = entry.stamp

    def _has_listed_checksum(self) -> bool:
        """Return whether the file was only touched, or written again with the same bytes."""
        if not self.file.crc32c:
            return False
        checksum = 0
        with suppress(FileNotFoundError):
            for chunk in Span(self.file.location, 0, self.size).chunks():
                checksum = google_crc32c.extend(checksum, chunk)
        return f"{checksum:08x}" == self.file.crc32c

    def _miscounted(self, finding: str) -> DataError:
        listed = counted(self.records or 0, "record")
        return DataError(f"{self.file.location}: it is listed with {listed}, but {finding}. {REBUILD}")


@contextmanager
def pinned_split(data: Data, split: str | None) -> Iterator[tuple[str, list[PinnedShard]]]:
    """Yield a split's name and shards. Inside the block, their indexes and a sample can safely be read.

    Raises `DataError` if a shard is missing or has the wrong size. convert removes the manifest first and
    writes it last, so an unchanged manifest at the end of the block proves that no file was replaced.
    """
    name, files = data.select(split)
    missing = [file for file, file_split in data.missing.items() if file_split == name]
    if missing:
        raise DataError(
            f"{data.name}: split {name!r} lacks {counted(len(missing), 'shard')}: "
            f"{some_of((file.name for file in missing), 3)}. Fetch what is missing, or read just the shards "
            "that are here by naming them or a pattern."
        )
    try:
        yield name, list(map(_pinned, files, _entries(files)))
    except (DataError, OSError):
        _require_same_manifests(files)
        raise
    _require_same_manifests(files)


def _pinned(file: ShardFile, entry: Entry | None) -> PinnedShard:
    if entry is None:
        listed = "" if file.size is None else "the manifest lists this shard, but "
        raise DataError(f"{file.location}: {listed}it is missing. {REBUILD}")
    if file.size not in (None, entry.size):
        size = counted(entry.size, "byte")
        raise DataError(f"{file.location}: it has {size}, where the manifest says {file.size:,}. {REBUILD}")
    return PinnedShard(file, file.records, entry.size, entry.stamp)


def _entries(files: Sequence[ShardFile]) -> list[Entry | None]:
    """Stat each file. A dataset in an object store takes one listing, not a request for each shard."""
    if not files:
        return []
    folders = {file.location.parent for file in files if file.manifest and not file.location.local_path}
    listed = {folder / entry.path: entry for folder in folders for entry in folder.children()}
    return for_each(files[0].location, files, lambda file: listed.get(file.location) or _entry(file))


def _entry(file: ShardFile) -> Entry | None:
    path = file.location.local_path
    if file.crc32c or path is None:
        return file.location.stat()
    # The usual stamp also changes with permissions or links, and there is no checksum to rule that out.
    with suppress(FileNotFoundError, NotADirectoryError):
        status = path.stat()
        return Entry(path.name, status.st_size, status.st_mtime_ns)
    return None


def _require_same_manifests(files: Sequence[ShardFile]) -> None:
    manifests = {file.location.parent: file.manifest for file in files if file.manifest}
    for folder, manifest in manifests.items():
        with suppress(FileNotFoundError):
            if Manifest.read(folder / layout.MANIFEST) == manifest:
                continue
        raise ReplacedError.of(folder / layout.MANIFEST)
