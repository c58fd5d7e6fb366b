"""Runs the resolver on records that stay in their files, and marks each file's members of each split."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NoReturn, Self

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
from tfprep.sources.opening.listing import open_listing
from tfprep.sources.options import SourceOptions
from tfprep.sources.splits.lists import may_be_lists
from tfprep.sources.splits.record_entries import RecordStatements
from tfprep.sources.splits.resolve import divide

UNLISTED = "unlisted"
"""The split of the records that complete lists leave out. Convert would reject them."""


class InPlaceDivider:
    def __init__(self, data: Data) -> None:
        self._data = data
        self._shards = data.splits[DEFAULT_SPLIT]
        inputs = Inputs(self._refuse_unpacking, exclude=())
        self._listing = open_listing(data.places[0], SourceOptions(), inputs, may_be_pattern=True)

    def may_have_lists(self) -> bool:
        return may_be_lists(self._listing)

    def divided(self, filename: str | None) -> Data:
        """Read every record, and return the data in its splits. `filename` is the feature of the paths."""
        statements = RecordStatements(filename)
        entries = []
        for place, shard in enumerate(self._shards):
            count = statements.add_shard(_payloads(shard))
            numbers = _RecordNumbers(shard.location.name, place, np.arange(count))
            entries.append(Entries(images=numbers, labels=Labels.absent(count)))
        entries = statements.applied_to(entries, self._data.name)
        listing = self._listing
        try:
            batches = divide(listing, Contents(entries), entries, Ledger(listing, listing))
        except DataError as error:
            raise DataError(f"{error} Settle this with `tfprep convert`, and read its output.") from error

        splits = [np.full(len(shard_entries), UNLISTED, object) for shard_entries in entries]
        for batch in batches:
            assert isinstance(batch.images, _RecordNumbers)
            splits[batch.images.shard][batch.images.numbers] = batch.split or DEFAULT_SPLIT
        return self._with_members(splits)

    def _with_members(self, splits: Sequence[NDArray[np.object_]]) -> Data:
        """Return the data in these splits, which are given for each record of each shard."""
        names = dict.fromkeys(np.concatenate(splits).tolist())
        if names.keys() <= {DEFAULT_SPLIT}:
            return self._data
        pairs = list(zip(self._shards, splits, strict=True))
        shards = {}
        for name in names:
            shards[name] = tuple(replace(shard, members=of_records == name) for shard, of_records in pairs)
        return replace(self._data, splits=shards)

    def _refuse_unpacking(self) -> NoReturn:
        raise DataError(f"{self._data.name}: a file that may list its splits is compressed. Unpack it.")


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
