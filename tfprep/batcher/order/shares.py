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
    """All the shards of the split."""
    portions: Sequence[Portion]
    records: int | None
    """The records in an epoch, if known. For equal parts it can be one less than the portions hold."""


def share_of(shards: Sequence[PinnedShard], part: tuple[int, int], *, equal: bool) -> Share:
    """Return the fixed share of worker `index` of `count`. Equal parts need shards that are counted."""
    lengths = [shard.records for shard in shards if shard.records is not None]
    if len(lengths) < len(shards):
        return Share(shards, _uncounted_portions(len(shards), *part), None)
    total = sum(lengths)
    run = run_of(total, part)
    records = total // part[1] if equal else len(run)
    return Share(shards, _portions(enumerate(lengths), run), records)


def reshuffled_share(share: Share, part: tuple[int, int], random: np.random.RandomState) -> Share:
    """Return another share of the same length. The shards must be counted, and all workers share `random`.

    The shards are shuffled into a ring, and the workers' runs start at a random record of it.
    """
    order = random.permutation(len(share.shards)).tolist()
    lengths = [(shard, share.shards[shard].records or 0) for shard in order]
    total = sum(records for _, records in lengths)
    run = run_of(total, part)
    offset = int(random.randint(max(total, 1), dtype=np.int64))
    rotated = range(run.start + offset, run.stop + offset)
    return share._replace(portions=_portions(lengths * 2, rotated))


def run_of(total: int, part: tuple[int, int]) -> range:
    """Return a worker's places among `total`. The runs differ in length by at most one."""
    index, count = part
    return range(total * index // count, total * (index + 1) // count)


def with_counts(shards: Sequence[PinnedShard]) -> list[PinnedShard]:
    """Read through the shards of unknown length to count them."""
    counted = []
    for shard in shards:
        if shard.records is None:
            shard = replace(shard, records=sum(map(len, shard.blocks())))
        counted.append(shard)
    return counted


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
    """Return the portions that `run` covers. `lengths` has each shard's number and length, in order."""
    portions = []
    first = 0
    for shard, records in lengths:
        low = max(run.start - first, 0)
        high = min(run.stop - first, records)
        if low < high:
            portions.append(Portion(shard, low, high if high < records else None))
        first += records
    return portions


def _uncounted_portions(shards: int, index: int, count: int) -> list[Portion]:
    """Deal whole shards evenly. Of the shards left over, each worker gets every `count`-th record."""
    whole = shards - shards % count
    portions = [Portion(shard) for shard in range(index, whole, count)]
    for shard in range(whole, shards):
        portions.append(Portion(shard, start=(index + shard) % count, step=count))
    return portions
