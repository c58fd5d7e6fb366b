"""The share of a split that one worker reads.

A fixed share depends on the split and the part alone, so workers stay disjoint even if their seeds differ.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tfprep.batcher.order.shards import PinnedShard


class Portion(NamedTuple):
    """The records of a shard whose numbers are in `range(start, stop, step)`. No stop means to the end."""

    shard: int
    """The shard's number in its split."""
    start: int = 0
    stop: int | None = None
    step: int = 1


class Share(NamedTuple):
    """One worker's records."""

    shards: Sequence[PinnedShard]
    """All those of the split."""
    portions: Sequence[Portion]
    records: int | None
    """How many an epoch gives, where known. For equal parts it can be one less than the portions hold."""


def share_of(shards: Sequence[PinnedShard], part: tuple[int, int], *, equal: bool) -> Share:
    """Return the fixed share of worker `index` of `count`. Equal parts need shards that are counted."""
    lengths = [shard.records for shard in shards if shard.records is not None]
    if len(lengths) < len(shards):
        return Share(shards, _dealt(len(shards), *part), None)
    run = run_of(sum(lengths), part)
    return Share(shards, _portions(enumerate(lengths), run), sum(lengths) // part[1] if equal else len(run))


def dealt_anew(share: Share, part: tuple[int, int], random: np.random.RandomState) -> Share:
    """Return a share of the same length, from counted shards that all workers lay in one random ring."""
    order = random.permutation(len(share.shards)).tolist()
    lengths = [(shard, share.shards[shard].records or 0) for shard in order]
    total = sum(records for _, records in lengths)
    run, turn = run_of(total, part), int(random.randint(max(total, 1), dtype=np.int64))
    return share._replace(portions=_portions(lengths * 2, range(run.start + turn, run.stop + turn)))


def run_of(total: int, part: tuple[int, int]) -> range:
    """Return a worker's places among `total`. The runs differ in length by at most one."""
    index, count = part
    return range(total * index // count, total * (index + 1) // count)


def with_counts(shards: Sequence[PinnedShard]) -> list[PinnedShard]:
    """Read through the shards of unknown length to count them."""
    return [
        shard if shard.records is not None else replace(shard, records=sum(map(len, shard.blocks())))
        for shard in shards
    ]


def with_indexes(shards: Sequence[PinnedShard]) -> list[PinnedShard]:
    """Index local shards from their records' headers, if all of them allow it."""
    indexed = []
    for shard in shards:
        if shard.file.location.local_path is None:
            return list(shards)
        indexed.append(shard.indexed())
        if not indexed[-1].has_index:
            return list(shards)
    return indexed


def _portions(lengths: Iterable[tuple[int, int]], run: range) -> list[Portion]:
    """Return what a run covers of shards that lie end to end, each given as its number and its length."""
    portions = []
    first = 0
    for shard, records in lengths:
        low, high = max(run.start - first, 0), min(run.stop - first, records)
        if low < high:
            portions.append(Portion(shard, low, high if high < records else None))
        first += records
    return portions


def _dealt(shards: int, index: int, count: int) -> list[Portion]:
    """Deal whole shards while they go round, then every `count`-th record of each of the rest."""
    whole = shards - shards % count
    return [
        *map(Portion, range(index, whole, count)),
        *(Portion(shard, (index + shard) % count, None, count) for shard in range(whole, shards)),
    ]
