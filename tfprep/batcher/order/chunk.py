"""What a reader hands to the threads: some records, with their place in the order and in their shards."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfprep.batcher.options import ReadOptions
from tfprep.batcher.order.shards import PinnedShard
from tfprep.byte_ranges import ByteRanges
from tfprep.caching import cached_attribute

SMALL_RECORD_BYTES = 8192
"""Above this mean size, a call for each record costs little beside copying and checking it."""

CheckStop: TypeAlias = Callable[[], None]
"""Raises once the pipeline has been stopped. Long loops call it, so that a stop takes effect at once."""


class Position(NamedTuple):
    """A place in the order of one share."""

    epoch: int
    record: int = 0
    """How many records of the epoch come before it."""


@dataclass(frozen=True)
class SampleSeeds:
    """The inputs from which each sample's random numbers are derived."""

    seed: int = 0
    epoch: int = 0
    keys: NDArray[np.int64] = field(default_factory=lambda: np.zeros((0, 2), np.int64))
    """A row for each sample: its shard and record numbers, then `RecordChunk.draws` if records may repeat."""

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: slice) -> "SampleSeeds":
        return SampleSeeds(self.seed, self.epoch, self.keys[rows])

    @cached_attribute
    def texts(self) -> list[bytes]:
        """Each sample's seed, as `Augmentation` takes it."""
        template = b"%d %d" % (self.seed, self.epoch) + b" %d" * self.keys.shape[1] + b"\n"
        lines: bytes = (template * len(self)) % tuple(self.keys.ravel().tolist())  # One call formats all.
        return lines.splitlines()

    def generator(self, row: int) -> np.random.Generator:
        sequence = np.random.SeedSequence(self.seed, spawn_key=(self.epoch, *self.keys[row].tolist()))
        return np.random.Generator(np.random.PCG64(sequence))


class RecordChunk(NamedTuple):
    """The checked payloads of one or more batches, which follow one another in the order."""

    seed: int
    position: Position
    """The position of the first record."""
    records: int
    payloads: ByteRanges
    shards: Sequence[PinnedShard]
    origins: Callable[[], NDArray[np.int64]]
    """Returns each row's shard number, record number and byte offset. Lazy, since few chunks need it."""
    draws: NDArray[np.int64] | None = None
    """Where records may repeat, a row of numbers that gives each occurrence its own randomness."""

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
            draws=None if self.draws is None else self.draws[row : row + 1],
        )

    def sample_seeds(self) -> SampleSeeds:
        keys = self.identities()
        if self.draws is not None:
            keys = np.hstack([keys, self.draws[: self.records]])
        return SampleSeeds(self.seed % 2**64, self.position.epoch, keys)

    def with_draws(self, worker: int, places: NDArray[np.int64]) -> "RecordChunk":
        """Return the chunk with each row's randomness also keyed by the worker and its place in the epoch."""
        return self._replace(draws=np.column_stack([np.full_like(places, worker), places]))

    def place(self, row: int) -> str:
        """Name the file, record and byte that a row came from, for a message."""
        shard, number, offset = map(int, self.origins()[row])
        return self.shards[shard].place(number, offset)


Fetch: TypeAlias = Callable[[], RecordChunk]
"""The part of getting a chunk that may run on any thread."""


def worker_random(options: ReadOptions, epoch: int) -> np.random.RandomState:
    """Return a generator that depends only on the seed, the epoch and the worker."""
    return stable_random(options.seed, epoch, options.part[0])


def shared_random(options: ReadOptions, epoch: int) -> np.random.RandomState:
    """Return a generator that depends only on the seed and the epoch, so all workers get the same."""
    return stable_random(options.seed, epoch)


def stable_random(seed: int, *key: int) -> np.random.RandomState:
    """Return a `RandomState`, whose numbers, unlike a `Generator`'s, are the same in every NumPy version."""
    return np.random.RandomState(np.random.PCG64(np.random.SeedSequence(seed % 2**64, spawn_key=key)))
