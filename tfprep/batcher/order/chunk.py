"""What a reader hands to the threads: some records, with their place in the order and in their shards."""

from collections.abc import Callable, Sequence
from itertools import repeat
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfprep.batcher.options import ReadOptions
from tfprep.batcher.order.shards import PinnedShard
from tfprep.byte_ranges import ByteRanges

SMALL_RECORD_BYTES = 8192
"""Above this mean size, a call for each record costs little beside copying and checking it."""

CheckStop: TypeAlias = Callable[[], None]
"""Raises once the pipeline has been stopped. Long loops call it, so that a stop takes effect at once."""


class Position(NamedTuple):
    """A place in the order of one share."""

    epoch: int
    record: int = 0
    """How many records of the epoch come before it."""


class SampleSeed(NamedTuple):
    """All that a sample's randomness depends on."""

    seed: int
    epoch: int
    shard: int
    record: int
    draw: tuple[int, ...] = ()
    """What tells the draws of one record apart, where an epoch may have several."""

    def __bytes__(self) -> bytes:
        return b"%d %d %d %d" % self[:4] + b" %d" * len(self.draw) % self.draw

    def generator(self) -> np.random.Generator:
        sequence = np.random.SeedSequence(self.seed, spawn_key=(*self[1:4], *self.draw))
        return np.random.Generator(np.random.PCG64(sequence))


class RecordChunk(NamedTuple):
    """The checked payloads of one or more batches, which follow one another in the order."""

    seed: int
    position: Position
    """That of the first record."""
    records: int
    payloads: ByteRanges
    shards: Sequence[PinnedShard]
    origins: Callable[[], NDArray[np.int64]]
    """Returns each row's shard number, record number and byte offset. Most chunks are never asked."""
    draws: Sequence[tuple[int, ...]] | None = None
    """Each row's `SampleSeed.draw`, where records may repeat."""

    def identities(self) -> NDArray[np.int64]:
        """Return [N, 2]: each record's shard number in the split, and its number in that shard.

        A record has the same identity whatever the seed, epoch, share, threads or batch size.
        """
        return self.origins()[: self.records, :2]

    def one(self, row: int) -> "RecordChunk":
        """Return a chunk of this row alone, which keeps its place and its randomness."""
        return self._replace(
            position=self.position._replace(record=self.position.record + row),
            records=1,
            payloads=self.payloads[row : row + 1],
            origins=lambda: self.origins()[row : row + 1],
            draws=self.draws and self.draws[row : row + 1],
        )

    def sample_seeds(self) -> list[SampleSeed]:
        seed, epoch = self.seed % 2**64, self.position.epoch
        rows = zip(self.identities().tolist(), self.draws or repeat(()), strict=False)
        return [SampleSeed(seed, epoch, shard, record, draw) for (shard, record), draw in rows]

    def place(self, row: int) -> str:
        """Name the file, record and byte that a row came from, for a message."""
        shard, number, offset = map(int, self.origins()[row])
        return self.shards[shard].place(number, offset)


Fetch: TypeAlias = Callable[[], RecordChunk]
"""The part of getting a chunk that may run on any thread."""


def epoch_random(options: ReadOptions, epoch: int) -> np.random.RandomState:
    """Return a generator of this seed, epoch and worker alone."""
    return stable_random(options.seed, epoch, options.part[0])


def dealing_random(options: ReadOptions, epoch: int) -> np.random.RandomState:
    """Return a generator of this seed and epoch, which is the same for all workers."""
    return stable_random(options.seed, epoch)


def stable_random(seed: int, *key: int) -> np.random.RandomState:
    """NumPy never changes what a `RandomState` draws."""
    return np.random.RandomState(np.random.PCG64(np.random.SeedSequence(seed % 2**64, spawn_key=key)))
