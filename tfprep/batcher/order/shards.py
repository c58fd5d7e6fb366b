"""The shards of a split, held to the files that were there when it was opened.

convert replaces a dataset under the same names, and often with the same sizes, so a checksum cannot tell a
new record from an old one. Each file is therefore looked at after every read, before its records are used.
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
from tfprep.records.reader import Block, read_blocks, record_place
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
        location, found = self.file.location, 0
        with self.reading(), closing(read_blocks(location)) as blocks:
            for block in blocks:
                if not found or location.local_path:  # A download keeps to the version that it began with.
                    self._require_unchanged()
                found += len(block)
                if self.records is not None and found > self.records:
                    raise self._miscounted("holds more")
                yield block
            if self.records is not None and found < self.records:
                raise self._miscounted(f"ends after {found:,}")

    @contextmanager
    def reading(self) -> Iterator[Location]:
        """Lend the file. What was read from it is of the pinned shard once the block has ended."""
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
        now = _entry(self.file)
        if now and now.size == self.size and (now.stamp == self.stamp or self._has_listed_checksum()):
            self.stamp = now.stamp
        else:
            raise ReplacedError.of(self.file.location)

    def _has_listed_checksum(self) -> bool:
        """Whether the file was only touched, or written again with the same bytes."""
        checksum = 0
        with suppress(FileNotFoundError):
            for chunk in Span(self.file.location, 0, self.size).chunks() if self.file.crc32c else ():
                checksum = google_crc32c.extend(checksum, chunk)
        return f"{checksum:08x}" == self.file.crc32c

    def _miscounted(self, finding: str) -> DataError:
        listed = counted(self.records or 0, "record")
        return DataError(f"{self.file.location}: it is listed with {listed}, but {finding}. {REBUILD}")


@contextmanager
def pinned_split(data: Data, split: str | None) -> Iterator[tuple[str, list[PinnedShard]]]:
    """Give a split's name and shards, for a block that may also read their indexes and a sample of them.

    Raises `DataError` if a shard is missing or has the wrong size. convert removes the manifest first and
    writes it last, so if it is still the same when the block ends, all that was seen belongs to it.
    """
    name, files = data.select(split)
    if missing := [file for file, its_split in data.missing.items() if its_split == name]:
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
        listed = "the manifest lists this shard, but " * (file.size is not None)
        raise DataError(f"{file.location}: {listed}it is missing. {REBUILD}")
    if file.size not in (None, entry.size):
        found = counted(entry.size, "byte")
        raise DataError(f"{file.location}: it has {found}, where the manifest says {file.size:,}. {REBUILD}")
    return PinnedShard(file, file.records, entry.size, entry.stamp)


def _entries(files: Sequence[ShardFile]) -> list[Entry | None]:
    """Look at each file. A dataset in an object store takes one request, rather than one for each shard."""
    folders = {file.location.parent for file in files if file.manifest and not file.location.local_path}
    listed = {folder / entry.path: entry for folder in folders for entry in folder.children()}
    if not files:
        return []
    return for_each(files[0].location, files, lambda file: listed.get(file.location) or _entry(file))


def _entry(file: ShardFile) -> Entry | None:
    if file.crc32c or (path := file.location.local_path) is None:
        return file.location.stat()
    # The usual stamp also changes with a file's permissions or links, and here no checksum could clear it.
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
