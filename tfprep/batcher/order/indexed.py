"""A true shuffle: every record of a share is fetched from the place that its shard's index gives."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby, pairwise
from operator import itemgetter
from typing import BinaryIO, Self

import numpy as np
from numpy.typing import NDArray

from tfprep.batcher.buffers import BufferPool
from tfprep.batcher.options import ReadOptions
from tfprep.batcher.order.chunk import (
    SMALL_RECORD_BYTES,
    CheckStop,
    Fetch,
    Position,
    RecordChunk,
)
from tfprep.batcher.order.selection import RecordSelection
from tfprep.batcher.order.shards import REBUILD, PinnedShard
from tfprep.batcher.order.shares import Share
from tfprep.byte_ranges import ByteRanges
from tfprep.errors import DataError
from tfprep.records.framing import WRONG_SIZE, FrameError, payload_crc, unframe_ranges, unframe_summed
from tfprep.storage.location import Location

_HELD_BYTES = 256_000_000
"""The most that is kept in memory when no capacity is given. CIFAR's training split takes 160 MB."""


@dataclass(frozen=True)
class ShareIndex:
    """The portions of a share as if joined into one file, whose records have ids from 0."""

    share: Share
    bounds: NDArray[np.int64]
    """Where each record starts in the joined file, and where the last ends."""
    first_ids: NDArray[np.int64]
    """The first id of each portion, and then the number of records."""
    starts: NDArray[np.int64]
    """[portions, 3]: the shard number, record number and byte offset with which each portion starts."""

    @classmethod
    def load(cls, share: Share) -> Self | None:
        """Return None unless every shard is local and indexed. Raises `DataError` for a stale index."""
        shards = [share.shards[portion.shard] for portion in share.portions]
        is_strided = any(portion.step > 1 for portion in share.portions)
        if not shards or is_strided or not allow_random_access(shards):
            return None
        return cls.of(share)

    @classmethod
    def of(cls, share: Share) -> Self:
        """Return the share's index. Every shard of the share must have an index."""
        sizes = []
        starts = []
        for number, start, stop, _ in share.portions:
            shard_sizes = share.shards[number].sizes()
            sizes.append(shard_sizes[start:stop])
            starts.append((number, start, shard_sizes[:start].sum()))
        bounds = np.cumsum(np.concatenate([[0], *sizes]), dtype=np.int64)
        first_ids = np.cumsum([0, *map(len, sizes)], dtype=np.int64)
        return cls(share, bounds, first_ids, np.array(starts, np.int64))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def origins(self, ids: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the shard number, record number and byte offset of each id."""
        portions = np.searchsorted(self.first_ids, ids, side="right") - 1
        origins = self.starts[portions]
        firsts = self.first_ids[portions]
        origins[:, 1] += ids - firsts
        origins[:, 2] += self.bounds[ids] - self.bounds[firsts]
        return origins

    def read(self, ids: NDArray[np.int64], check_stop: CheckStop = lambda: None) -> ByteRanges:
        """Return the payloads of these records. One file is open at a time. Raises `FrameError`."""
        rows = np.argsort(ids)
        ids = ids[rows]
        shards, _, offsets = self.origins(ids).T.tolist()
        sizes = self.bounds[ids + 1] - self.bounds[ids]
        places = zip(shards, offsets, sizes.tolist(), strict=True)
        records: list[bytes] = []
        for shard, shard_places in groupby(places, itemgetter(0)):
            check_stop()
            with self.share.shards[shard].reading() as file:
                records += file.read_ranges([place[1:] for place in shard_places])
        in_given_order = [records[row] for row in np.argsort(rows).tolist()]
        return unframe_ranges(ByteRanges.of(in_given_order))

    def read_large(self, ids: NDArray[np.int64], buffers: BufferPool, check_stop: CheckStop) -> ByteRanges:
        """Like `read`, but for local shards only, and straight into one buffer without a copy."""
        sizes = self.bounds[ids + 1] - self.bounds[ids]
        records = ByteRanges.end_to_end(buffers.take((int(sizes.sum()),)), sizes)
        arrays = records.arrays()
        crcs = [0] * len(ids)
        shards, _, offsets = self.origins(ids).T.tolist()
        places = sorted(zip(shards, offsets, range(len(ids)), strict=True))
        for shard, shard_places in groupby(places, itemgetter(0)):
            check_stop()
            with self.share.shards[shard].reading() as file, file.open() as stream:
                for _, offset, row in shard_places:
                    _read_into(arrays[row], file, stream, offset)
                    crcs[row] = payload_crc(arrays[row])  # At once, while it is in the processor's cache.
        return unframe_summed(records, crcs)

    def read_all(self, check_stop: CheckStop) -> NDArray[np.uint8]:
        """Return the joined file. With mmap, each shard would stay open, and truncation would crash."""
        joined = np.empty(self.bounds[-1], np.uint8)
        spans = pairwise(self.bounds[self.first_ids].tolist())
        for (shard, _, offset), (start, stop) in zip(self.starts.tolist(), spans, strict=True):
            check_stop()
            with self.share.shards[shard].reading() as file, file.open() as stream:
                _read_into(joined[start:stop], file, stream, offset)
        joined.flags.writeable = False  # Later epochs read it again, and a transform may be given part of it.
        return joined

    def chunk(
        self,
        seed: int,
        position: Position,
        ids: NDArray[np.int64],
        read: Callable[[NDArray[np.int64]], ByteRanges],
    ) -> RecordChunk:
        """Get the payloads from `read`. Raises a `DataError` that names a damaged record."""
        shards = self.share.shards
        try:
            return RecordChunk(seed, position, len(ids), read(ids), shards, partial(self.origins, ids))
        except FrameError as error:
            shard, number, offset = self.origins(ids)[error.row].tolist()
            stale = ", so the shard or its index has changed" if error.reason == WRONG_SIZE else ""
            place = shards[shard].place(number, offset)
            raise DataError(f"{place} {error.reason}{stale}. {REBUILD}") from error


class IndexedReader:
    """Reads records by their ids. It keeps a share of small records in memory if that fits."""

    def __init__(
        self, index: ShareIndex, selection: RecordSelection, options: ReadOptions, check_stop: CheckStop
    ) -> None:
        """The ids of `selection` are those of `index`."""
        self._index = index
        self._selection = selection
        self._options = options
        self._check_stop = check_stop
        size = int(index.bounds[-1])
        fits = size <= _HELD_BYTES if options.capacity is None else len(index) <= options.capacity
        self._is_small = size <= len(index) * SMALL_RECORD_BYTES
        self._holds_all = fits and self._is_small
        self._buffers = BufferPool()
        # Threads that make many short system calls at once spend their time handing the GIL to and fro.
        self._small_reads = threading.Lock()
        self._held: NDArray[np.uint8] | None = None
        self._loading = threading.Lock()

    def rest_of_epoch(self, start: Position, chunk_records: int) -> Iterator[tuple[int, Fetch]]:
        """Yield the length and the fetch of each chunk."""
        options = self._options
        order = self._selection.of_epoch(options, start.epoch)
        for first in range(start.record, len(order), chunk_records):
            ids = order[first : first + chunk_records]
            position = Position(start.epoch, first)
            yield len(ids), partial(self._index.chunk, options.seed, position, ids, self._read)

    def _read(self, ids: NDArray[np.int64]) -> ByteRanges:
        index = self._index
        if self._holds_all:
            with self._loading:
                if self._held is None:
                    self._held = index.read_all(self._check_stop)
            return unframe_ranges(ByteRanges(self._held, index.bounds[ids], index.bounds[ids + 1]))
        if self._is_small:
            with self._small_reads:
                return index.read(ids, self._check_stop)
        return index.read_large(ids, self._buffers, self._check_stop)


def allow_random_access(shards: Iterable[PinnedShard]) -> bool:
    return all(shard.file.location.local_path and shard.has_index for shard in shards)


def _read_into(target: NDArray[np.uint8], file: Location, stream: BinaryIO, offset: int) -> None:
    # preadv is one system call, where a stream makes three. Windows lacks it, and a huge read may be short.
    if hasattr(os, "preadv") and os.preadv(stream.fileno(), [target.data], offset) == len(target):
        return
    stream.seek(offset)
    if stream.readinto(target) < len(target):  # type: ignore[attr-defined]
        raise DataError(f"{file}: it is shorter than its index says. {REBUILD}")
