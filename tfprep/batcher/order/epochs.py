"""The order of one share of a split, which can be read from any position."""

import copy
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tfprep.batcher.options import WHOLE, ReadOptions
from tfprep.batcher.order.chunk import CheckStop, Fetch, Position, RecordChunk
from tfprep.batcher.order.class_mix import may_be_in_class_order, shards_seem_mixed
from tfprep.batcher.order.indexed import IndexedReader, ShareIndex, allow_random_access
from tfprep.batcher.order.record_classes import RecordClasses
from tfprep.batcher.order.selection import RecordSelection, select
from tfprep.batcher.order.shards import PinnedShard, pinned_split
from tfprep.batcher.order.shares import share_of, with_counts, with_indexes
from tfprep.batcher.order.streamed import StreamedReader, portion_runs
from tfprep.dataset.profiling import profile_of
from tfprep.dataset.resolve import Data, members_of
from tfprep.diagnostics import warn
from tfprep.diagnostics.batches import OrderWarning
from tfprep.errors import DataError, counted

ORDER_VERSION = 2
"""Saved with each state. Version 1 had no index on opening, no scattered share and no split feature."""


class RecordOrder:
    """The order of one worker's records. The constructor raises `DataError` for faults it can see early."""

    def __init__(
        self, data: Data, split: str | None, options: ReadOptions, version: int = ORDER_VERSION
    ) -> None:
        self.options = options
        self.version = version
        self.is_scattered = False
        """Whether the share is spread over the whole split, since a run might hold few of the classes."""
        self._selection: RecordSelection | None = None
        self._index: ShareIndex | None = None
        if version == 1:
            data = _with_whole_files(data)
        with pinned_split(data, split) as (split, shards):
            self.profile = profile_of(data, split)
            self.profile.require_examples()
            members = members_of(self.profile.shards)
            is_selective = bool(options.class_flag) or members is not None
            is_fixed_share = options.part != WHOLE and not options.reshuffles_parts
            may_scatter = version > 1 and is_fixed_share and may_be_in_class_order(self.profile)
            if version > 1 and (options.shuffle or is_selective or may_scatter):
                shards = with_indexes(shards)
            if may_scatter:
                # Without random access, scattering makes every worker read all the shards.
                is_cheap = allow_random_access(shards)
                self.is_scattered = is_cheap or not shards_seem_mixed(self.profile, options.part[1])
            if self.is_scattered or is_selective:
                self._select_records(shards, members)
            else:
                self._take_portions(shards)
        if self.records == 0:
            self.warn_of_no_batch()

    def _take_portions(self, shards: Sequence[PinnedShard]) -> None:
        options = self.options
        if options.part != WHOLE and (options.parts_are_equal or options.reshuffles_parts):
            shards = with_counts(shards)
        self.share = share_of(shards, options.part, equal=options.parts_are_equal)
        """The fixed share. If parts are reshuffled or records selected, only its length applies."""
        if options.shuffle:
            reachable = share_of(shards, WHOLE, equal=False) if options.reshuffles_parts else self.share
            self._index = ShareIndex.load(reachable)
        if self._index:
            self._selection = RecordSelection(len(self._index), self.share.records or 0)

    def _select_records(self, shards: Sequence[PinnedShard], members: NDArray[np.bool_] | None) -> None:
        flag = self.options.class_flag
        whole = share_of(with_counts(shards), WHOLE, equal=False)
        classes = RecordClasses.read(self.profile, whole.shards, flag) if flag else None
        self._selection = select(whole.records or 0, self.options, classes, members)
        self._index = ShareIndex.load(whole)
        self.share = whole._replace(records=self._selection.records)

    def with_seed(self, seed: int) -> Self:
        """Return the same share in another order."""
        other = copy.copy(self)
        other.options = replace(self.options, seed=seed)
        return other

    def count_records(self) -> None:
        """Make `records` known, by reading through a share whose files give no counts."""
        share = self.share
        if share.records is not None:
            return
        records = 0
        for portion in share.portions:
            records += sum(map(len, portion_runs(share, portion, lambda: None)))
        self.share = share._replace(records=records)

    @property
    def records(self) -> int | None:
        """The number of records that an epoch delivers, or None if it is unknown."""
        records = self.share.records
        if records is None or not self.options.drop_remainder:
            return records
        return records - records % self.options.batch_size

    @property
    def uses_buffer(self) -> bool:
        """Whether records are shuffled through a buffer, because there is no index."""
        return self.options.shuffle and self._index is None

    def warn_of_no_batch(self) -> None:
        """Warn with the reason that a loop gives no batch. The caller has found that it gives none."""
        options = self.options
        records = self.share.records
        split = self.profile.split
        is_shared = options.part != WHOLE
        if records != 0 and options.drop_remainder:
            what = f"This share of {split!r}" if is_shared else f"Split {split!r}"
            count = "too few records" if records is None else counted(records, "record")
            warn(OrderWarning.NO_WHOLE_BATCH, what=what, count=count, size=options.batch_size)
        elif is_shared:
            warn(OrderWarning.SHARE_IS_EMPTY, split=split)
        else:
            warn(OrderWarning.SPLIT_IS_EMPTY, split=split)

    def fetches(
        self, start: Position, chunk_records: int, check_stop: CheckStop, end: int | None
    ) -> Iterator[Fetch]:
        """Yield a fetch for each chunk from `start` up to the epoch `end`, or for ever.

        Nothing before `start` is parsed or decoded, and with an index it is not fetched either.
        """
        options = self.options
        reader: IndexedReader | StreamedReader
        if self._index and self._selection:
            reader = IndexedReader(self._index, self._selection, options, check_stop)
        else:
            reader = StreamedReader(self.share, self._selection, options, check_stop)
        if start.record and start.record == self.records:  # Do not stream a finished epoch just to skip it.
            start = Position(start.epoch + 1)
        smallest = options.batch_size if options.drop_remainder else 1
        epochs = itertools.count(start.epoch) if end is None else range(start.epoch, end)
        for epoch in epochs:
            first = start if epoch == start.epoch else Position(epoch)
            has_batch = first.record > 0
            for records, fetch in reader.rest_of_epoch(first, chunk_records):
                has_batch |= records >= smallest
                yield partial(_fetch_with_draws, fetch, options.part[0]) if options.balance else fetch
            if not has_batch and end is None:
                raise DataError(
                    f"{self.profile.data.name}: this share of {self.profile.split!r} makes no batch, so "
                    "endless epochs would never give one. Use fewer workers or a smaller batch."
                )
            if not has_batch:  # No later epoch would have one.
                return


def _with_whole_files(data: Data) -> Data:
    splits = {}
    for name, shards in data.splits.items():
        splits[name] = tuple(replace(shard, members=None) for shard in shards)
    return replace(data, splits=splits)


def _fetch_with_draws(fetch: Fetch, worker: int) -> RecordChunk:
    chunk = fetch()
    return chunk.with_draws(worker, chunk.position.record + np.arange(chunk.records))
