"""Reading a share from end to end: in the order stored, or by shuffled shards through a shuffle buffer."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import accumulate, count, repeat
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfprep.batcher.buffers import BufferPool
from tfprep.batcher.options import DEFAULT_CAPACITY_BYTES, ReadOptions
from tfprep.batcher.order.chunk import (
    SMALL_RECORD_BYTES,
    CheckStop,
    Fetch,
    Position,
    RecordChunk,
    shared_random,
    worker_random,
)
from tfprep.batcher.order.selection import RecordSelection
from tfprep.batcher.order.shares import Portion, Share, reshuffled_share
from tfprep.byte_ranges import ByteRanges
from tfprep.parser.wire import row_bytes
from tfprep.records.reader import Block

_StreamedRecord: TypeAlias = tuple[bytes, int, int, int]
"""A payload, and where it lies: shard number, record number and byte offset."""

# What Python adds to each item. For tiny records it is most of the memory.
_RECORD_OVERHEAD_BYTES = 200


class StreamedReader:
    """Reads shards that allow no random access. To reach a position, it reads and drops what comes before."""

    def __init__(
        self, share: Share, selection: RecordSelection | None, options: ReadOptions, check_stop: CheckStop
    ) -> None:
        """With a `selection`, `share` is the whole split, and records outside the selection are dropped."""
        self._share = share
        self._selection = selection
        self._options = options
        self._check_stop = check_stop
        self._buffers = BufferPool()

    def rest_of_epoch(self, start: Position, chunk_records: int) -> Iterator[tuple[int, Fetch]]:
        """Yield the length and the fetch of each chunk."""
        positions = (Position(start.epoch, first) for first in count(start.record, chunk_records))
        pending: list[_StreamedRecord] = []
        passed = 0
        stop = self._share.records
        for run in self._ordered_runs(start.epoch):
            skipped = max(start.record - passed, 0)
            end = None if stop is None else max(stop - passed, 0)
            pending += run[skipped:end]
            passed += len(run)
            whole = len(pending) - len(pending) % chunk_records
            for first in range(0, whole, chunk_records):
                items = pending[first : first + chunk_records]
                yield chunk_records, partial(self._chunk, next(positions), items)
            del pending[:whole]
        if pending:
            yield len(pending), partial(self._chunk, next(positions), pending)

    def _ordered_runs(self, epoch: int) -> Iterator[list[_StreamedRecord]]:
        share, options = self._share, self._options
        if options.reshuffles_parts and self._selection is None:
            share = reshuffled_share(share, options.part, shared_random(options, epoch))
        random = worker_random(options, epoch)
        portions = share.portions
        if options.shuffle:
            portions = [portions[at] for at in random.permutation(len(portions))]
        runs: Iterator[list[_StreamedRecord]]
        runs = (run for portion in portions for run in portion_runs(share, portion, self._check_stop))
        if self._selection:
            runs = _selected(runs, share, self._selection.of_epoch(options, epoch))
        return _shuffled(runs, random, options.capacity) if options.shuffle else runs

    def _chunk(self, position: Position, items: Sequence[_StreamedRecord]) -> RecordChunk:
        payloads = self._joined([item[0] for item in items])
        return RecordChunk(
            self._options.seed, position, len(items), payloads, self._share.shards, partial(_origins, items)
        )

    def _joined(self, payloads: Sequence[bytes]) -> ByteRanges:
        lengths = np.fromiter(map(len, payloads), np.int64, len(payloads))
        if lengths.mean() <= SMALL_RECORD_BYTES:
            return ByteRanges.of(payloads)
        joined = self._buffers.take((int(lengths.sum()),))
        np.concatenate([np.frombuffer(payload, np.uint8) for payload in payloads], out=joined)
        return ByteRanges.end_to_end(joined, lengths)


def portion_runs(share: Share, portion: Portion, check_stop: CheckStop) -> Iterator[list[_StreamedRecord]]:
    """Yield the records of one portion in the order stored, a block at a time."""
    shard, start, stop, step = portion
    check_stop()
    with closing(share.shards[shard].blocks()) as blocks:
        for block in blocks:
            check_stop()
            end = block.number + len(block)
            if end > start:
                first = start - block.number
                if first < 0:  # The portion began in an earlier block.
                    first %= step
                last = None if stop is None else stop - block.number
                yield _block_records(block, shard)[first:last:step]
            if stop is not None and end >= stop:
                break


def _selected(
    runs: Iterator[list[_StreamedRecord]], whole: Share, ids: NDArray[np.int64]
) -> Iterator[list[_StreamedRecord]]:
    """Yield each record of the whole split as often as `ids` has it."""
    first_ids = list(accumulate((shard.records or 0 for shard in whole.shards), initial=0))
    repeats = np.bincount(ids, minlength=first_ids[-1])
    for run in runs:
        _, shard, number, _ = run[0]
        first = first_ids[shard] + number
        rows = np.repeat(np.arange(len(run)), repeats[first : first + len(run)])
        yield [run[row] for row in rows.tolist()]


def _origins(items: Sequence[_StreamedRecord]) -> NDArray[np.int64]:
    return np.array([item[1:] for item in items], np.int64)


def _block_records(block: Block, shard: int) -> list[_StreamedRecord]:
    payloads = block.payloads if isinstance(block.payloads, list) else row_bytes(block.payloads)
    offsets = accumulate(block.sizes().tolist(), initial=block.offset)
    return list(zip(payloads, repeat(shard), count(block.number), offsets))


def _shuffled(
    runs: Iterator[list[_StreamedRecord]], random: np.random.RandomState, capacity: int | None
) -> Iterator[list[_StreamedRecord]]:
    """Fill a buffer, then swap each new item for a random one in it, and yield those that come out."""
    buffer: list[_StreamedRecord] = []
    room = DEFAULT_CAPACITY_BYTES if capacity is None else capacity
    for run in runs:
        if room > 0:
            if capacity is None:
                costs = [len(item[0]) + _RECORD_OVERHEAD_BYTES for item in run]
            else:
                costs = [1] * len(run)
            taken = int(np.searchsorted(np.cumsum(costs), room)) + 1
            room -= sum(costs[:taken])
            buffer += run[:taken]
            run = run[taken:]
        if run:
            slots = random.randint(len(buffer), size=len(run), dtype=np.int64)
            for at, slot in enumerate(slots.tolist()):
                run[at], buffer[slot] = buffer[slot], run[at]
            yield run
    yield [buffer[slot] for slot in random.permutation(len(buffer)).tolist()]
