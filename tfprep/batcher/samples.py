"""What `tfprep.samples` returns: the records of a split by their numbers, for other people's loaders."""

import multiprocessing
import operator
import os
from collections.abc import Iterable, Sequence
from ctypes import c_uint64
from dataclasses import replace
from multiprocessing.context import get_spawning_popen
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from tfprep.batcher.assemble.assembler import Batch
from tfprep.batcher.assemble.plan import plan_batches
from tfprep.batcher.assemble.transform import writable
from tfprep.batcher.options import WHOLE, ContentOptions, ReadOptions, default_seed, whole_number
from tfprep.batcher.order.chunk import Position, RecordChunk
from tfprep.batcher.order.indexed import ShareIndex
from tfprep.batcher.order.record_classes import RecordClasses
from tfprep.batcher.order.selection import RecordSelection, select
from tfprep.batcher.order.shards import PinnedShard, pinned_split
from tfprep.batcher.order.shares import share_of
from tfprep.batcher.saved_recipe import save_recipe
from tfprep.dataset.profiling import profile_of
from tfprep.dataset.resolve import Data, members_of
from tfprep.diagnostics import Diagnostic
from tfprep.errors import DataError, UsageError, counted
from tfprep.parser.columns import Column
from tfprep.records.compression import sniff
from tfprep.storage.location import PathArg, for_each

_NO_EPOCH = 2**64 - 1


class Samples:
    """Has a length, gives one sample at an index, and pickles. It holds no thread and no open shard."""

    def __init__(
        self,
        data: Data,
        split: str,
        content: ContentOptions,
        *,
        seed: int | None,
        epoch: int | None,
        balance: float | None,
    ) -> None:
        self._options = ReadOptions(seed=seed or 0, balance=balance)
        self._seed_is_given = seed is not None
        self._epoch = _SharedEpoch(_NO_EPOCH if epoch is None else _checked_epoch(epoch))
        self._balanced: _BalancedDraws | None = None
        with pinned_split(data, split) as (split, shards):
            profile = profile_of(data, split)
            profile.require_examples()
            self._assembler = replace(plan_batches(profile, content), mixed_shapes=True)
            shards = for_each(shards[0].file.location, shards, _indexed)
            self._index = ShareIndex.of(share_of(shards, WHOLE, equal=False))
            members = members_of(profile.shards)
            self._ids = None if members is None else np.flatnonzero(members)
            if self._options.balance:
                classes = RecordClasses.read(profile, shards, "balance")
                selection = select(len(self._index), self._options, classes, members)
                self._balanced = _BalancedDraws(selection, self._options)
        self.split = split
        self.classes = profile.classes.names
        """Class names in id order, where the data has them."""
        self.first_label = profile.classes.first
        self.warnings: tuple[Diagnostic, ...] = ()
        """The warnings that `tfprep.samples` gave."""
        self._profile = replace(profile, payloads=profile.payloads[:1])  # Each worker gets a copy.
        self._content = content

    def __len__(self) -> int:
        return len(self._index if self._ids is None else self._ids)

    def __getitem__(self, index: SupportsIndex) -> dict[str, Any]:
        """Return a batch's keys without their first axis. Records are numbered in the order stored."""
        return self.__getitems__([index])[0]

    def __getitems__(self, indexes: Sequence[SupportsIndex]) -> list[dict[str, Any]]:
        """Return several samples, read and parsed as a block. A `DataLoader` calls this for a batch."""
        if len(indexes) == 0:
            return []
        assembler = self._assembler
        # In one batch, a sample's types and keys could depend on those of the others.
        batch_size = 1 if assembler.transform or assembler.annotations.keys else len(indexes)
        batches = assembler.assemble(self._chunk(indexes), batch_size, lambda: None)
        return [sample for batch in batches for sample in _samples_of(batch)]

    @property
    def epoch(self) -> int:
        epoch = self._epoch.get()
        return 0 if epoch == _NO_EPOCH else epoch

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch whose augmentation the samples get. A DataLoader's running workers follow."""
        self._epoch.set(_checked_epoch(epoch))

    def save_recipe(self, folder: PathArg) -> None:
        """Write the classes, the recipe and the normalization into a model's folder, for `export` to find."""
        save_recipe(folder, self._profile, self._content, self._assembler)

    def __repr__(self) -> str:
        """Return the same text in every run, since Grain checks a checkpoint against its source's `repr`."""
        name = self._profile.data.name
        seed = self._options.seed
        return f"Samples({name!r}, split={self.split!r}, records={len(self)}, seed={seed})"

    def _chunk(self, indexes: Iterable[SupportsIndex]) -> RecordChunk:
        places = self._places(indexes)
        is_repeatable = self._seed_is_given or self._epoch.get() != _NO_EPOCH
        seed = self._options.seed if is_repeatable else default_seed()
        epoch = self.epoch
        if not self._balanced:
            ids = places if self._ids is None else self._ids[places]
        elif is_repeatable:
            ids = self._balanced.of_epoch(epoch)[places]
        else:
            ids = self._balanced.fresh(len(places))
        chunk = self._index.chunk(seed, Position(epoch), ids, self._index.read)
        if not is_repeatable:
            return chunk.with_draws(0, np.arange(len(places)))
        return chunk.with_draws(0, places) if self._balanced else chunk

    def _places(self, indexes: Iterable[SupportsIndex]) -> NDArray[np.int64]:
        numbers = list(map(operator.index, indexes))
        length = len(self)
        for number in min(numbers), max(numbers):
            if not -length <= number < length:
                raise IndexError(
                    f"There is no sample {number}: {self.split!r} has {counted(length, 'record')}."
                )
        return np.array(numbers, np.int64) % length


class _BalancedDraws:
    """Chooses the record at each index under `balance`: as `batches` does in an epoch, or at random."""

    def __init__(self, selection: RecordSelection, options: ReadOptions) -> None:
        self._options = options
        self._selection = selection
        assert self._selection.weights is not None
        self._ends = np.cumsum(self._selection.weights)
        self._latest: tuple[int, NDArray[np.int64]] | None = None

    def of_epoch(self, epoch: int) -> NDArray[np.int64]:
        latest = self._latest
        if latest is None or latest[0] != epoch:
            latest = epoch, self._selection.of_epoch(self._options, epoch)
            self._latest = latest
        return latest[1]

    def fresh(self, count: int) -> NDArray[np.int64]:
        points = np.random.default_rng().uniform(0, self._ends[-1], count)
        assert self._selection.ids is not None
        return self._selection.ids[np.searchsorted(self._ends[:-1], points, side="right")]


class _SharedEpoch:
    """An epoch in memory shared with forked or spawned children. Any other copy is independent."""

    def __init__(self, epoch: int) -> None:
        self._cell = multiprocessing.RawValue(c_uint64, epoch)
        self._owner = os.getpid()
        _CELLS.append(self._cell)

    def get(self) -> int:
        return int(self._cell.value)

    def set(self, epoch: int) -> None:
        if os.getpid() == self._owner:
            self._cell.value = epoch
        else:  # A child that sets the epoch is a rank. It gets its own cell, so other ranks are unaffected.
            vars(self).update(vars(_SharedEpoch(epoch)))

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        is_for_a_child = get_spawning_popen() is not None
        return super().__reduce_ex__(protocol) if is_for_a_child else (_SharedEpoch, (self.get(),))


_CELLS: list[c_uint64] = []
"""Keeps every cell alive. A freed cell's memory would be reused while a child was still reading it."""


def _checked_epoch(epoch: int) -> int:
    number = whole_number("epoch", epoch, least=0)
    if number >= _NO_EPOCH:
        raise UsageError("epoch has over 19 digits. Give a smaller number.")
    return number


def _indexed(shard: PinnedShard) -> PinnedShard:
    """Return the shard with an index. Raises `DataError` if it is compressed or damaged."""
    indexed = shard.indexed()
    if indexed.has_index:
        # Read the index here, where those of a bucket's shards are fetched concurrently.
        return replace(indexed, known_sizes=indexed.sizes())
    with shard.reading() as location, location.open() as stream:
        compression = sniff(stream)
    if compression != "none":
        raise DataError(
            f"{location}: it is compressed with {compression}, so a record cannot be reached by its "
            "number. Read it with tfprep.batches, or store it plain: "
            "`tfprep convert DATA OUT --format tfrecord --compression none`."
        )
    sizes = np.concatenate([block.sizes() for block in shard.blocks()])  # Raises, naming the damage.
    return replace(shard, records=len(sizes), known_sizes=sizes)


def _samples_of(batch: Batch) -> list[dict[str, Any]]:
    columns = map(_collatable_rows, batch.values())
    return [dict(zip(batch, values, strict=True)) for values in zip(*columns, strict=True)]


def _collatable_rows(column: Column) -> list[Any]:
    """Return the rows as PyTorch collates them: writable arrays, and lists in place of object arrays."""
    if column.dtype != object:
        return list(writable(column))
    rows = list(column)
    for number, row in enumerate(rows):
        if isinstance(row, np.ndarray):
            rows[number] = row.tolist() if row.dtype == object else writable(row)
    return rows
