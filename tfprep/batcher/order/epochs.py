"""The order of one share of a split, which can be read from any position."""

import copy
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np

from tfprep.batcher.options import WHOLE, ReadOptions
from tfprep.batcher.order.chunk import CheckStop, Fetch, Position, RecordChunk
from tfprep.batcher.order.class_mix import may_be_in_class_order, shards_seem_mixed
from tfprep.batcher.order.indexed import IndexedReader, ShareIndex, allow_random_access
from tfprep.batcher.order.record_classes import RecordClasses
from tfprep.batcher.order.selection import RecordSelection, select
from tfprep.batcher.order.shards import PinnedShard, pinned_split
from tfprep.batcher.order.shares import share_of, with_counts, with_indexes
from tfprep.batcher.order.streamed import StreamedReader, portion_runs
from tfprep.dataset.profile import profile_of
from tfprep.dataset.resolve import Data
from tfprep.diagnostics import warn
from tfprep.diagnostics.batches import OrderWarning
from tfprep.errors import DataError, counted

ORDER_VERSION = 2
"""A saved position names its version. In version 1 no file was indexed here, and no share was scattered."""


class RecordOrder:
    """Making one checks all that can be checked before the first batch, and raises `DataError`."""

    def __init__(
        self, data: Data, split: str | None, options: ReadOptions, version: int = ORDER_VERSION
    ) -> None:
        self.options = options
        self.version = version
        self.is_scattered = False
        """Whether the share is spread over the whole split, since a run might hold few of the classes."""
        self._selection: RecordSelection | None = None
        self._index: ShareIndex | None = None
        with pinned_split(data, split) as (split, shards):
            self.profile = profile_of(data, split)
            self.profile.require_examples()
            is_fixed_share = options.part != WHOLE and not options.deals_anew
            may_scatter = version > 1 and is_fixed_share and may_be_in_class_order(self.profile)
            if version > 1 and (options.shuffle or options.class_flag or may_scatter):
                shards = with_indexes(shards)
            if may_scatter:
                # Without random access, a scattered share has every worker read all the shards.
                is_cheap = allow_random_access(shards)
                self.is_scattered = is_cheap or not shards_seem_mixed(self.profile, options.part[1])
            if self.is_scattered or options.class_flag:
                self._select_records(shards)
            else:
                self._take_portions(shards)
        if self.records == 0:
            self.warn_of_no_batch()

    def _take_portions(self, shards: Sequence[PinnedShard]) -> None:
        options = self.options
        if options.part != WHOLE and (options.parts_are_equal or options.deals_anew):
            shards = with_counts(shards)
        self.share = share_of(shards, options.part, equal=options.parts_are_equal)
        """The fixed share. One that is dealt anew or selected has its length, and other records."""
        if options.shuffle:
            reach = share_of(shards, WHOLE, equal=False) if options.deals_anew else self.share
            self._index = ShareIndex.load(reach)
        if self._index:
            self._selection = RecordSelection(len(self._index), self.share.records or 0)

    def _select_records(self, shards: Sequence[PinnedShard]) -> None:
        flag = self.options.class_flag
        whole = share_of(with_counts(shards), WHOLE, equal=False)
        classes = RecordClasses.read(self.profile, whole.shards, flag) if flag else None
        self._selection = select(whole.records or 0, self.options, classes)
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
        if share.records is None:
            runs = (run for portion in share.portions for run in portion_runs(share, portion, lambda: None))
            self.share = share._replace(records=sum(map(len, runs)))

    @property
    def records(self) -> int | None:
        """How many an epoch delivers, where known."""
        records = self.share.records
        if records is None or not self.options.drop_remainder:
            return records
        return records - records % self.options.batch_size

    @property
    def has_random_access(self) -> bool:
        """Whether a chunk can be fetched without reading those before it."""
        return self._index is not None

    @property
    def uses_buffer(self) -> bool:
        """Whether records are shuffled through a buffer, for want of an index."""
        return self.options.shuffle and self._index is None

    def warn_of_no_batch(self) -> None:
        """Say why a loop gives no batch, for a caller who has seen that."""
        options, records, split = self.options, self.share.records, self.profile.split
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
        if start.record and start.record == self.records:  # Or a stream would be read only to be dropped.
            start = Position(start.epoch + 1)
        smallest = options.batch_size if options.drop_remainder else 1
        for epoch in itertools.count(start.epoch) if end is None else range(start.epoch, end):
            first = start if epoch == start.epoch else Position(epoch)
            has_batch = first.record > 0
            for records, fetch in reader.rest_of_epoch(first, chunk_records):
                has_batch |= records >= smallest
                yield partial(_with_draws, fetch, options.part[0]) if options.balance else fetch
            if not has_batch and end is None:
                raise DataError(
                    f"{self.profile.data.name}: this share of {self.profile.split!r} makes no batch, so "
                    "endless epochs would never give one. Use fewer workers or a smaller batch."
                )
            if not has_batch:  # No later epoch would have one.
                return


def _with_draws(fetch: Fetch, worker: int) -> RecordChunk:
    chunk = fetch()
    return chunk.drawn_at(worker, chunk.position.record + np.arange(chunk.records))
