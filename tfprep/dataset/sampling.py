"""A bounded look into a split, for the questions that do not need all of it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from tfprep.dataset.resolve import ShardFile
from tfprep.records.reader import Damage, NotRecordsError, Record, read_records, scan_records


@dataclass(frozen=True)
class Budget:
    """The most that a sample takes."""

    records: int
    bytes: int
    shards: int = 16

    def covers(self, shards: int, records: int, size: int) -> bool:
        """Return whether a sample of this many records and bytes is sure to be the whole split."""
        return shards <= self.shards and records < self.records and size < self.bytes


GLANCE = Budget(records=16, bytes=16_000_000, shards=1)
"""For a profile with a manifest, which lacks only the records' size and whether they have labels."""
SAMPLE = Budget(records=1000, bytes=16_000_000, shards=8)
"""For a profile without a manifest. Reading it delays the first batch by some tens of milliseconds."""
SURVEY = Budget(records=20_000, bytes=128 << 20)
"""For estimates that a person reads, such as the mix of classes and the sizes of images."""


def sample_records(
    shards: Sequence[ShardFile], budget: Budget, *, salvage: bool = True
) -> Iterator[tuple[ShardFile, Record | Damage]]:
    """Yield the first records of evenly spaced shards, or all records if the budget allows.

    With `salvage`, damage is yielded, and a file that is missing or is something else is skipped.
    Without it, both raise.
    """
    count = min(len(shards), budget.shards)
    records_left = budget.records
    bytes_left = budget.bytes
    for turn in range(count):
        # What a short shard leaves of its part of the budget goes to the shards after it.
        turns_left = count - turn
        reserved_records = records_left - records_left // turns_left
        reserved_bytes = bytes_left - bytes_left // turns_left
        candidates = shards[turn * len(shards) // count : (turn + 1) * len(shards) // count]
        for shard, item in _read_first_nonempty(candidates, salvage):
            yield shard, item
            records_left -= 1
            bytes_left -= len(item.payload) if isinstance(item, Record) else item.size
            if records_left <= reserved_records or bytes_left <= reserved_bytes:
                break


def sample_payloads(shards: Sequence[ShardFile], budget: Budget) -> Iterator[bytes]:
    """Yield the payloads of the intact records in `sample_records`."""
    return (item.payload for _, item in sample_records(shards, budget) if isinstance(item, Record))


def all_payloads(shards: Sequence[ShardFile]) -> Iterator[bytes]:
    """Yield every payload of a split, in the order stored. Raises `DataError` at damage."""
    for shard in shards:
        for record in shard.in_split(read_records(shard.location)):
            yield record.payload


def _read_first_nonempty(
    shards: Sequence[ShardFile], salvage: bool
) -> Iterator[tuple[ShardFile, Record | Damage]]:
    for shard in shards:
        if shard.members is not None and not shard.members.any():
            continue
        empty = True
        items = _salvaged(shard) if salvage else read_records(shard.location)
        for item in shard.in_split(items):
            empty = False
            yield shard, item
        if not empty:
            return


def _salvaged(shard: ShardFile) -> Iterator[Record | Damage]:
    with suppress(NotRecordsError, FileNotFoundError, PermissionError):
        yield from scan_records(shard.location)
