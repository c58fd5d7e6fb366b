"""Which records a worker reads in an epoch, by their ids: a fixed pool, or a draw by class."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tfprep.batcher.options import WHOLE, ReadOptions
from tfprep.batcher.order.chunk import dealing_random, epoch_random, stable_random
from tfprep.batcher.order.record_classes import RecordClasses
from tfprep.batcher.order.shares import run_of


@dataclass(frozen=True)
class RecordSelection:
    """A pool of records. An epoch takes each once, or draws as many by their weights."""

    size: int
    records: int
    """How many of them this worker gets in an epoch."""
    ids: NDArray[np.int64] | None = None
    """None stands for 0, 1, 2 and so on."""
    weights: NDArray[np.float64] | None = None

    def of_epoch(self, options: ReadOptions, epoch: int) -> NDArray[np.int64]:
        """Return the ids in the order that they come."""
        random = dealing_random(options, epoch) if options.deals_anew else epoch_random(options, epoch)
        if self.weights is not None:
            rows = random.permutation(_drawn(self.weights, random))
        elif options.shuffle or options.deals_anew:
            rows = random.permutation(self.size)
        else:
            rows = np.arange(self.size)
        first = run_of(self.size, options.part).start if options.deals_anew else 0
        rows = rows[first : first + self.records]
        return rows if self.ids is None else self.ids[rows]


def select(total: int, options: ReadOptions, classes: RecordClasses | None) -> RecordSelection:
    """Choose a worker's pool among a split's records. A fixed share is spread over the whole split.

    `classes` are needed for `balance` and `only_classes`.
    """
    ids, weights = np.arange(total), None
    if classes and options.only_classes:
        classes = classes.of_records_with(options.only_classes)
        ids = np.unique(classes.records)
    pooled, (index, count) = len(ids), options.part
    if classes and options.balance:
        weights = classes.weights(total, options.balance)[ids]

    if options.deals_anew or options.part == WHOLE:
        rows = np.arange(pooled)
        records = len(run_of(pooled, options.part))
    else:
        # Dealt in order of weight, each share has its part of every rare class.
        rows = _scattered(pooled, index, count) if weights is None else _dealt_by(weights, index, count)
        records = len(rows)
    if options.parts_are_equal:
        records = pooled // count
    return RecordSelection(len(rows), records, ids[rows], None if weights is None else weights[rows])


def _scattered(total: int, index: int, count: int) -> NDArray[np.int64]:
    """Take one row of every `count`. Its place varies, since labels may repeat with just that period."""
    firsts = np.arange(0, total, count)
    turns = stable_random(0).randint(count, size=len(firsts), dtype=np.int64)
    rows: NDArray[np.int64] = firsts + (index + turns) % count
    return rows[rows < total]


def _dealt_by(weights: NDArray[np.float64], index: int, count: int) -> NDArray[np.int64]:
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
