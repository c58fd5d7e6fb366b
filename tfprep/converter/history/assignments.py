"""The class ids and splits that earlier runs decided, and how today's samples are recognised in them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tfprep.converter.history.digests import UNKNOWN, Keys, find, no_keys
from tfprep.dataset.manifest import Manifest
from tfprep.schema.labels import Classes
from tfprep.sources.model import Indices


@dataclass(frozen=True)
class Assignments:
    """The split that `--split` gave to each sample, as columns."""

    shares: Mapping[str, float]
    seed: int
    names: Keys
    digests: Keys
    groups: Keys
    splits: Indices
    """Places in `shares`."""

    @property
    def columns(self) -> tuple[NDArray[Any], ...]:
        return self.names, self.digests, self.groups, self.splits

    def __getitem__(self, rows: Indices | NDArray[np.bool_]) -> Self:
        return type(self)(self.shares, self.seed, *(column[rows] for column in self.columns))

    def __add__(self, other: Self) -> Self:
        columns = map(np.concatenate, zip(self.columns, other.columns, strict=True))
        return type(self)(self.shares, self.seed, *columns)

    def for_shares(self, shares: Mapping[str, float], seed: int) -> Self | None:
        """Return these rows with their splits numbered as in `shares`, or None if shares or seed differ."""
        if seed != self.seed or set(shares) != set(self.shares):
            return None
        if not all(math.isclose(share, self.shares[name], rel_tol=1e-5) for name, share in shares.items()):
            return None
        places = np.array([list(shares).index(name) for name in self.shares])
        return replace(self, shares=shares, splits=places[self.splits])

    def recognise(self, names: Keys, digests: Keys, is_file: NDArray[np.bool_]) -> Indices:
        """Return the split of each sample that was seen before, or `UNKNOWN`.

        The content counts first, so that files can swap names. Then the name does, for a file that was
        edited. A row's name is only its position, and means nothing once its content has moved on.
        """
        by_name, by_content = find(names, self.names), find(digests, self.digests)
        once_there = np.append(self.digests, no_keys(1))[by_name]
        displaced = ~is_file & (find(once_there, digests) != UNKNOWN)
        rows = np.where((by_content != UNKNOWN) | displaced, by_content, by_name)
        return self._splits_of(np.where((once_there == digests) & (by_name != UNKNOWN), by_name, rows))

    def sides_of(self, groups: Keys) -> Indices:
        """Return the split in which each group was seen, or `UNKNOWN`."""
        return self._splits_of(find(groups, self.groups))

    def absent_from(self, names: Keys, digests: Keys) -> Self:
        """Return the rows whose content is not among these samples, since it may come back.

        A row gives up its name to the sample that has it now.
        """
        rows = self[find(self.digests, digests) == UNKNOWN]
        rows = replace(rows, names=np.where(find(rows.names, names) == UNKNOWN, rows.names, np.uint64(0)))
        return rows[(rows.names | rows.digests) != 0]

    def _splits_of(self, rows: Indices) -> Indices:
        return np.append(self.splits, UNKNOWN)[rows]


class Decisions(NamedTuple):
    """The class ids and splits that OUT or a lock file has."""

    where: str = ""
    classes: Classes = Classes()
    assignments: Assignments | None = None
    is_new: bool = False
    """Whether this is a lock file that the run will create."""
    is_inferred: bool = False
    """Whether the assignments were read from records, which leave out the rejected samples."""
    stored_by: Manifest | None = None
    """Set if the digests are those of images as this dataset stores them, rather than of the source's."""


class History(NamedTuple):
    out: Decisions = Decisions()
    lock: Decisions | None = None
    """Present with `--lock`, even before the file exists."""
