"""Runs the resolver on records that stay in their files, and marks each file's members of each split."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NoReturn, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfprep.dataset.resolve import Data, ShardFile
from tfprep.dataset.splits import DEFAULT_SPLIT
from tfprep.errors import DataError
from tfprep.records.reader import Record, scan_records
from tfprep.sources.entries import Contents, Entries
from tfprep.sources.ledger import Ledger
from tfprep.sources.model import Indices, Labels, Payloads
from tfprep.sources.opening.inputs import Inputs
from tfprep.sources.opening.listing import Listing, open_listing
from tfprep.sources.options import SourceOptions
from tfprep.sources.splits.list_files import may_be_lists
from tfprep.sources.splits.record_entries import RecordStatements
from tfprep.sources.splits.resolve import divide
from tfprep.storage.location import Location

UNLISTED = "unlisted"
"""The split of the records that complete lists leave out. Convert would reject them."""

_RecordSplits: TypeAlias = NDArray[np.object_]
"""The split of each record of one shard."""


class InPlaceDivider:
    """Resolves each source of the records by itself, as convert does."""

    def __init__(self, data: Data) -> None:
        self._data = data
        self._shards = data.splits[DEFAULT_SPLIT]
        inputs = Inputs(self._refuse_unpacking, exclude=())
        self._sources = [
            (open_listing(place, SourceOptions(), inputs, may_be_pattern=True), shards)
            for place, shards in _by_source(self._shards)
        ]

    def may_have_lists(self) -> bool:
        return any(may_be_lists(listing) for listing, _ in self._sources)

    def divided(self) -> Data:
        """Read every record, and return the data in its splits."""
        splits: dict[ShardFile, _RecordSplits] = {}
        for listing, shards in self._sources:
            try:
                splits.update(zip(shards, _resolved(listing, shards), strict=True))
            except DataError as error:
                raise DataError(f"{error} Settle this with `tfprep convert`, and read its output.") from error
        names = dict.fromkeys(np.concatenate(list(splits.values())).tolist())
        if names.keys() <= {DEFAULT_SPLIT}:
            return self._data
        by_split = {}
        for name in names:
            by_split[name] = tuple(replace(shard, members=splits[shard] == name) for shard in self._shards)
        return replace(self._data, splits=by_split)

    def _refuse_unpacking(self) -> NoReturn:
        raise DataError(f"{self._data.name}: a file that may list its splits is compressed. Unpack it.")


def _by_source(shards: Sequence[ShardFile]) -> list[tuple[Location, list[ShardFile]]]:
    """Group shards by the argument that led to them. Files that are named one by one go by their folder."""
    sources: dict[Location, tuple[Location, list[ShardFile]]] = {}
    for shard in shards:
        place = shard.found_by or shard.location
        key = place.parent if place == shard.location else place
        _, members = sources.setdefault(key, (place, []))
        members.append(shard)
    return list(sources.values())


def _resolved(listing: Listing, shards: Sequence[ShardFile]) -> list[_RecordSplits]:
    """Return the splits of each shard of one source."""
    statements = RecordStatements()
    entries = []
    for place, shard in enumerate(shards):
        count = statements.add_shard(shard.location.name, _payloads(shard))
        numbers = _RecordNumbers(shard.location.name, place, np.arange(count))
        entries.append(Entries(images=numbers, labels=Labels.absent(count)))
    entries = statements.applied_to(entries, str(listing))
    splits = [np.full(len(shard_entries), UNLISTED, object) for shard_entries in entries]
    for batch in divide(listing, Contents(entries), entries, Ledger(listing, listing)):
        assert isinstance(batch.images, _RecordNumbers)
        splits[batch.images.shard][batch.images.numbers] = batch.split or DEFAULT_SPLIT
    return splits


def _payloads(shard: ShardFile) -> Iterator[bytes]:
    """Yield a payload for each record's number. Damage is reported when the records are read for use."""
    for item in scan_records(shard.location):
        yield item.payload if isinstance(item, Record) else b""


@dataclass(frozen=True, eq=False)
class _RecordNumbers(Payloads):
    """Some records of one shard. The resolver only takes and names items, so these have no content."""

    name: str
    shard: int
    numbers: Indices

    @property
    def sizes(self) -> NDArray[np.int64]:
        return np.zeros_like(self.numbers)

    def take(self, indices: Indices) -> Self:
        return replace(self, numbers=self.numbers[indices])

    def names(self) -> list[str]:
        return [f"{self.name}#{number}" for number in self.numbers.tolist()]

    def identity(self) -> bytes:
        return self.name.encode() + self.numbers.tobytes()

    def read(self) -> Iterator[bytes]:
        return (b"" for _ in self.numbers)
