"""The order of one share of a split, which can be read from any position."""

import itertools
from collections.abc import Iterator

from tfprep.batcher.options import WHOLE, ReadOptions
from tfprep.batcher.order.chunk import CheckStop, Fetch, Position
from tfprep.batcher.order.class_mix import warn_of_few_classes
from tfprep.batcher.order.indexed import IndexedReader, ShareIndex
from tfprep.batcher.order.shards import pinned_split
from tfprep.batcher.order.shares import share_of, with_counts
from tfprep.batcher.order.streamed import StreamedReader
from tfprep.dataset.profile import profile_of
from tfprep.dataset.resolve import Data
from tfprep.diagnostics import warn
from tfprep.diagnostics.batches import OrderWarning
from tfprep.errors import DataError, counted


class RecordOrder:
    """Making one checks all that can be checked before the first batch, and raises `DataError`."""

    def __init__(self, data: Data, split: str | None, options: ReadOptions) -> None:
        self.options = options
        is_shared = options.part != WHOLE
        with pinned_split(data, split) as (split, shards):
            self.profile = profile_of(data, split)
            self.profile.require_examples()
            if is_shared and (options.parts_are_equal or options.deals_anew):
                shards = with_counts(shards)
            self.share = share_of(shards, options.part, equal=options.parts_are_equal)
            """The fixed share. One that is dealt anew has its length, and other portions."""
            reach = share_of(shards, WHOLE, equal=False) if options.deals_anew else self.share
            self._index = ShareIndex.load(reach) if options.shuffle else None
            if self.records == 0:
                self.warn_of_no_batch()
            elif is_shared and not options.deals_anew:
                warn_of_few_classes(self.profile, self.share, self._index)

    @property
    def records(self) -> int | None:
        """How many an epoch delivers, where known."""
        records = self.share.records
        if records is None or not self.options.drop_remainder:
            return records
        return records - records % self.options.batch_size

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
        reader = (
            IndexedReader(self._index, self.share, options, check_stop)
            if self._index
            else StreamedReader(self.share, options, check_stop)
        )
        if start.record and start.record == self.records:  # Or a stream would be read only to be dropped.
            start = Position(start.epoch + 1)
        smallest = options.batch_size if options.drop_remainder else 1
        for epoch in itertools.count(start.epoch) if end is None else range(start.epoch, end):
            first = start if epoch == start.epoch else Position(epoch)
            has_batch = first.record > 0
            for records, fetch in reader.rest_of_epoch(first, chunk_records):
                has_batch |= records >= smallest
                yield fetch
            if not has_batch and end is None:
                raise DataError(
                    f"{self.profile.data.name}: this share of {self.profile.split!r} makes no batch, so "
                    "endless epochs would never give one. Use fewer workers or a smaller batch."
                )
            if not has_batch:  # No later epoch would have one.
                return
