"""Which records a worker reads in an epoch, by their ids: a fixed pool, or a draw by class."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tfprep.batcher.options import WHOLE, ReadOptions
from tfprep.batcher.order.chunk import shared_random, stable_random, worker_random
from tfprep.batcher.order.record_classes import RecordClasses
from tfprep.batcher.order.shares import run_of


@dataclass(frozen=True)
class RecordSelection:
    """A pool of records. An epoch takes each once, or draws as many by their weights."""

    size: int
    records: int
    """The number of records that this worker gets in an epoch."""
    ids: NDArray[np.int64] | None = None
    """None stands for 0, 1, 2 and so on."""
    weights: NDArray[np.float64] | None = None

    def of_epoch(self, options: ReadOptions, epoch: int) -> NDArray[np.int64]:
        """Return the ids in the order that they come."""
        make_random = shared_random if options.reshuffles_parts else worker_random
        random = make_random(options, epoch)
        if self.weights is not None:
            rows = random.permutation(_drawn(self.weights, random))
        elif options.shuffle or options.reshuffles_parts:
            rows = random.permutation(self.size)
        else:
            rows = np.arange(self.size)
        first = run_of(self.size, options.part).start if options.reshuffles_parts else 0
        rows = rows[first : first + self.records]
        return rows if self.ids is None else self.ids[rows]


def select(
    total: int, options: ReadOptions, classes: RecordClasses | None, members: NDArray[np.bool_] | None
) -> RecordSelection:
    """Choose a worker's pool among a split's records. A fixed share is spread over the whole split.

    `classes` are needed for `balance` and `only_classes`. `members` marks the split among all the records.
    """
    ids = np.arange(total) if members is None else np.flatnonzero(members)
    if classes and members is not None:
        classes = classes.of_records(members)
    weights = None
    if classes and options.only_classes:
        classes = classes.of_records_with(options.only_classes)
        ids = np.unique(classes.records)
    pooled = len(ids)
    index, count = options.part
    if classes and options.balance:
        weights = classes.weights(total, options.balance)[ids]

    if options.reshuffles_parts or options.part == WHOLE:
        rows = np.arange(pooled)
        records = len(run_of(pooled, options.part))
    elif weights is None:
        rows = _scattered(pooled, index, count)
        records = len(rows)
    else:
        rows = _dealt_by_weight(weights, index, count)
        records = len(rows)
    if options.parts_are_equal:
        records = pooled // count
    return RecordSelection(len(rows), records, ids[rows], None if weights is None else weights[rows])


def _scattered(total: int, index: int, count: int) -> NDArray[np.int64]:
    """Return one row of every `count`, at a varying offset, since labels may repeat with that period."""
    firsts = np.arange(0, total, count)
    offsets = stable_random(0).randint(count, size=len(firsts), dtype=np.int64)
    rows: NDArray[np.int64] = firsts + (index + offsets) % count
    return rows[rows < total]


def _dealt_by_weight(weights: NDArray[np.float64], index: int, count: int) -> NDArray[np.int64]:
    """Return every `count`-th row in order of weight, so that each share gets some of every rare class."""
    return np.sort(np.argsort(weights, kind="stable")[index::count])


def _drawn(weights: NDArray[np.float64], random: np.random.RandomState) -> NDArray[np.int64]:
    """Draw as many rows as there are, by systematic sampling.

    Each row, and each group of rows of one weight, comes as often as expected, rounded up or down.
    """
    count = len(weights)
    shuffled = random.permutation(count)
    rows = shuffled[np.argsort(weights[shuffled], kind="stable")]
    ends = np.cumsum(weights[rows])
    points = (np.arange(count) + random.random_sample()) * (weights.sum() / max(count, 1))
    drawn: NDArray[np.int64] = rows[np.searchsorted(ends[:-1], points, side="right")]
    return drawn
