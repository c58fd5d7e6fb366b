"""What `tfprep.samples` returns: the records of a split by their numbers, for other people's loaders."""

import multiprocessing
import operator
import os
from ctypes import c_uint64
from dataclasses import replace
from multiprocessing.context import get_spawning_popen
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from tfprep.batcher.assemble.plan import plan_batches
from tfprep.batcher.assemble.transform import sample_at
from tfprep.batcher.options import WHOLE, ContentOptions, whole_number
from tfprep.batcher.order.chunk import Position
from tfprep.batcher.order.indexed import ShareIndex
from tfprep.batcher.order.shards import PinnedShard, pinned_split
from tfprep.batcher.order.shares import share_of
from tfprep.dataset.profile import profile_of
from tfprep.dataset.resolve import Data
from tfprep.diagnostics import Diagnostic
from tfprep.errors import DataError, UsageError, counted
from tfprep.records.compression import sniff
from tfprep.records.index import read_index, scan_sizes
from tfprep.storage.location import for_each


class Samples:
    """Has a length, gives one sample at an index, and pickles. It holds no thread and no open shard."""

    def __init__(self, data: Data, split: str | None, content: ContentOptions, seed: int, epoch: int) -> None:
        self._seed = whole_number("seed", seed)
        self._epoch = _SharedEpoch(_checked_epoch(epoch))
        with pinned_split(data, split) as (split, shards):
            profile = profile_of(data, split)
            profile.require_examples()
            self._assembler = plan_batches(profile, content)
            sizes = for_each(shards[0].file.location, shards, _record_sizes)
            shards = [replace(shard, records=len(own)) for shard, own in zip(shards, sizes, strict=True)]
            self._index = ShareIndex.of(share_of(shards, WHOLE, equal=False), sizes.__getitem__)
        self.split = split
        self.classes = profile.classes.names
        """Class names in id order, where the data has them."""
        self.first_label = profile.classes.first
        self.warnings: tuple[Diagnostic, ...] = ()
        """Those that `tfprep.samples` collected."""
        self._name = data.name

    def __len__(self) -> int:
        return len(self._index)

    def __getitem__(self, index: SupportsIndex) -> dict[str, Any]:
        """Return a batch's keys without their first axis. Records are numbered in the order stored."""
        number = operator.index(index)
        if not -len(self) <= number < len(self):
            raise IndexError(
                f"There is no sample {number}: {self.split!r} has {counted(len(self), 'record')}."
            )
        ids = np.array([number % len(self)], np.int64)
        chunk = self._index.chunk(self._seed, Position(self.epoch, int(ids[0])), ids, self._index.read)
        [batch] = self._assembler.assemble(chunk, 1, lambda: None)
        return {key: _collatable(value) for key, value in sample_at(batch, 0).items()}

    @property
    def epoch(self) -> int:
        return self._epoch.get()

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch whose augmentation the samples get. A DataLoader's running workers follow."""
        self._epoch.set(_checked_epoch(epoch))

    def __repr__(self) -> str:
        """It is the same in every run, since Grain holds a checkpoint to the `repr` of its source."""
        return f"Samples({self._name!r}, split={self.split!r}, records={len(self)}, seed={self._seed})"


class _SharedEpoch:
    """A number in memory that child processes share, whether forked or spawned. Any other copy is its own."""

    def __init__(self, epoch: int) -> None:
        self._cell = multiprocessing.RawValue(c_uint64, epoch)
        self._owner = os.getpid()
        _CELLS.append(self._cell)

    def get(self) -> int:
        return int(self._cell.value)

    def set(self, epoch: int) -> None:
        if os.getpid() == self._owner:
            self._cell.value = epoch
        else:  # A child that sets the epoch is a rank, and must not change that of the other ranks.
            vars(self).update(vars(_SharedEpoch(epoch)))

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        is_for_a_child = get_spawning_popen() is not None
        return super().__reduce_ex__(protocol) if is_for_a_child else (_SharedEpoch, (self.get(),))


_CELLS: list[c_uint64] = []
"""Each is kept for good. The memory of one that was freed would be used again while a child still read it."""


def _checked_epoch(epoch: int) -> int:
    if (number := whole_number("epoch", epoch, least=0)) >= 2**64:
        raise UsageError("epoch has over 19 digits. Give a smaller number.")
    return number


def _record_sizes(shard: PinnedShard) -> NDArray[np.int64]:
    """Read a shard's index, or else step through its records' headers."""
    if shard.file.index and shard.file.index.is_file():
        return read_index(shard.file.index, records=shard.records, size=shard.size)[1]
    with shard.reading() as location, location.open() as stream:
        if (compression := sniff(stream)) != "none":
            raise DataError(
                f"{location}: it is compressed with {compression}, so a record cannot be reached by its "
                "number. Read it with tfprep.batches, or store it plain: "
                "`tfprep convert DATA OUT --format tfrecord --compression none`."
            )
        sizes = scan_sizes(stream)
    if sizes is None or shard.records not in (None, len(sizes)):
        return np.concatenate([block.sizes() for block in shard.blocks()])  # It raises, and names the fault.
    return sizes


def _collatable(value: Any) -> Any:
    """PyTorch refuses arrays of objects, so several bytes values come as a list."""
    return value.tolist() if isinstance(value, np.ndarray) and value.dtype == object else value
