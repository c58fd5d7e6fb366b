"""The classes of every record of a split, for choosing records by them."""

from array import array
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tfprep.batcher.order.shards import PinnedShard
from tfprep.dataset.profile import Profile
from tfprep.dataset.sample import Sample
from tfprep.errors import DataError, UsageError, some_of


@dataclass(frozen=True)
class RecordClasses:
    """Pairs of a record and a class that it shows. Records count from 0 through the whole split."""

    names: Sequence[str]
    records: NDArray[np.int64]
    classes: NDArray[np.int64]
    """Indexes into `names`."""

    @classmethod
    def read(cls, profile: Profile, shards: Sequence[PinnedShard], flag: str) -> Self:
        """Read through the whole split. `flag` is the option that needs the classes."""
        if not (profile.has_labels or profile.counts_pixels):
            raise UsageError(
                f"{flag} chooses records by their classes, and those of {profile.split!r} in "
                f"{profile.data.name} have none. Leave it out."
            )
        profile.data.require_same_classes()
        indexes: dict[str, int] = {}
        records = array("q")
        classes = array("q")
        for record, names in enumerate(_class_names(profile, shards)):
            for name in names:
                records.append(record)
                classes.append(indexes.setdefault(name, len(indexes)))
        return cls(list(indexes), np.array(records, np.int64), np.array(classes, np.int64))

    def of_records(self, is_kept: NDArray[np.bool_]) -> Self:
        """Keep the records that are marked."""
        pairs = is_kept[self.records]
        return replace(self, records=self.records[pairs], classes=self.classes[pairs])

    def of_records_with(self, names: Collection[str]) -> Self:
        """Keep the records that show any of these classes. Raises `UsageError` for a class that none has."""
        for name in names:
            if name not in self.names:
                raise UsageError(
                    f"--only-class is {name!r}, and no record of this split has that class. "
                    f"Choose among {some_of(sorted(self.names), 12)}."
                )
        is_wanted = np.isin(self.classes, [self.names.index(name) for name in names])
        is_kept = np.isin(self.records, self.records[is_wanted])
        return replace(self, records=self.records[is_kept], classes=self.classes[is_kept])

    def weights(self, total: int, balance: float) -> NDArray[np.float64]:
        """Return how often each of the split's records is expected in an epoch.

        A record counts as its rarest class. One without any class comes once, as it would unbalanced.
        """
        counts = np.bincount(self.classes)
        weights = np.zeros(total)
        np.maximum.at(weights, self.records, counts[self.classes] ** -float(balance))
        has_class = weights > 0
        if has_class.any():
            weights *= has_class.sum() / weights.sum()
        weights[~has_class] = 1
        return weights


def _class_names(profile: Profile, shards: Sequence[PinnedShard]) -> Iterator[list[str]]:
    for shard in shards:
        for block in shard.blocks():
            for record in block.records():
                try:
                    labels = Sample(record.payload, profile).class_counts()
                except DataError as error:
                    place = shard.place(record.number, record.offset)
                    advice = "`tfprep verify --images` lists all such records."
                    raise DataError(f"{place}: {error}. {advice}") from error
                yield list(dict.fromkeys(label.name for label in labels))
