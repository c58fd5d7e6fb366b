"""The class ids and splits that earlier runs decided."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tfprep.converter.history.digests import UNKNOWN, Aliases, Keys, find, no_keys
from tfprep.converter.history.drafts import DraftFolder
from tfprep.converter.options import ConvertOptions
from tfprep.dataset.manifest import Manifest
from tfprep.dataset.splits import is_training
from tfprep.schema.labels import Classes
from tfprep.sources.model import Indices


class SampleKeys(NamedTuple):
    """The keys that identify samples from run to run: those of their names, and of their bytes."""

    names: Keys
    digests: Keys


@dataclass(frozen=True)
class Assignments:
    """The split that `--split` gave to each sample, as columns."""

    shares: Mapping[str, float]
    seed: int
    names: Keys
    digests: Keys
    groups: Keys
    splits: Indices
    """Indexes into `shares`."""
    grouping: Mapping[str, str] = field(default_factory=dict)
    """The flags that named the groups, each with its value."""

    @property
    def columns(self) -> tuple[NDArray[Any], ...]:
        return self.names, self.digests, self.groups, self.splits

    def __getitem__(self, rows: Indices | NDArray[np.bool_]) -> Self:
        return self._with_columns(column[rows] for column in self.columns)

    def __add__(self, other: Self) -> Self:
        return self._with_columns(map(np.concatenate, zip(self.columns, other.columns, strict=True)))

    def _with_columns(self, columns: Iterable[NDArray[Any]]) -> Self:
        names, digests, groups, splits = columns
        return replace(self, names=names, digests=digests, groups=groups, splits=splits)

    def with_inferred_grouping(self) -> Self:
        """Return rows of release 0.1, which stored the keys of named groups, but not the flags."""
        if not self.groups.any():
            return self
        return replace(self, grouping={"--group or --group-pattern": ""})

    def for_shares(self, shares: Mapping[str, float], seed: int) -> Self | None:
        """Return these rows with their splits numbered as in `shares`, or None if shares or seed differ."""
        if seed != self.seed or set(shares) != set(self.shares):
            return None
        if not all(math.isclose(share, self.shares[name], rel_tol=1e-5) for name, share in shares.items()):
            return None
        places = np.array([list(shares).index(name) for name in self.shares])
        return replace(self, shares=shares, splits=places[self.splits])

    def splits_of(self, rows: Indices) -> Indices:
        """Return the split of each of these rows, some of which may be `UNKNOWN`."""
        return np.append(self.splits, UNKNOWN)[rows]

    def absent_from(self, samples: SampleKeys) -> Self:
        """Return the rows whose content is not among these samples. They are kept in case it comes back.

        A row loses its name if one of the samples now has that name.
        """
        rows = self[find(self.digests, samples.digests) == UNKNOWN]
        is_free = find(rows.names, samples.names) == UNKNOWN
        rows = replace(rows, names=np.where(is_free, rows.names, np.uint64(0)))
        return rows[(rows.names | rows.digests) != 0]


@dataclass(frozen=True)
class KnownClasses:
    """A list of classes, and the evidence by which a renamed class is recognised."""

    listed: Classes = field(default_factory=Classes)
    numbers: Mapping[str, int] = field(default_factory=dict)
    """The number that the source gives each name, if it numbers its classes."""
    digests: Keys = field(default_factory=no_keys)
    places: Indices = field(default_factory=lambda: np.empty(0, np.int64))
    """With `digests`, a row for each class of each sample: its digest, and the class's index in the list."""

    def members(self) -> list[Keys]:
        """Return the sorted digests of each class's samples, in id order."""
        order = np.lexsort((self.digests, self.places))
        bounds = np.searchsorted(self.places[order], np.arange(1, len(self.listed)))
        return np.split(self.digests[order], bounds) if self.listed else []


@dataclass(frozen=True)
class Decisions:
    """The class ids and splits that OUT or a lock file has."""

    where: str = ""
    classes: KnownClasses = field(default_factory=KnownClasses)
    assignments: Assignments | None = None
    stored: SampleKeys | None = None
    """The samples that the dataset in OUT holds."""
    source: str = ""
    """A digest of the locations that the stored samples came from, if those are known."""
    split_sizes: Mapping[str, int] = field(default_factory=dict)
    """The number of `stored` samples in each split. They are in this order."""
    is_inferred: bool = False
    """Whether the assignments were read from records, which leave out the rejected samples."""
    stored_by: Manifest | None = None
    """Set if the digests are those of images as this dataset stores them, rather than of the source's."""
    aliases: Aliases | None = None
    """If the records were read: the digest of each whole record, with that of its image."""

    def is_enough_for(self, options: ConvertOptions) -> bool:
        """Return whether a run needs nothing more from OUT's records."""
        needs_splits = bool(options.fractions) and not options.resplit
        return self.stored is not None and (self.assignments is not None or not needs_splits)

    def training_digests(self) -> Keys:
        """Return the digests of the stored samples that are in a training split."""
        if not (self.stored and self.split_sizes):
            return no_keys()
        is_trained = np.repeat(list(map(is_training, self.split_sizes)), list(self.split_sizes.values()))
        return self.stored.digests.compress(is_trained)

    def translated(self, aliases: Aliases) -> Self:
        """Return the same decisions, with each alias replaced by its image's digest."""
        rows = self.assignments
        stored = self.stored
        if rows:
            rows = replace(rows, digests=aliases.resolve(rows.digests))
        if stored:
            stored = stored._replace(digests=aliases.resolve(stored.digests))
        classes = replace(self.classes, digests=aliases.resolve(self.classes.digests))
        return replace(self, classes=classes, assignments=rows, stored=stored)


class History(NamedTuple):
    out: Decisions
    lock: Decisions | None
    """Present with `--lock`, even before the file exists."""
    drafts: DraftFolder
    source: str
    """A digest of the locations of the current source."""
    overwrite: bool
    """Whether the run may lose much of what OUT holds."""
