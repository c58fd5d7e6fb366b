"""Samples in a chosen order: a split, a shard or a chunk of one."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from tfprep.sources.model import Indices, Part

_T = TypeVar("_T")
_Number = TypeVar("_Number", bound=np.generic)

_NAMES_AT_ONCE = 1 << 15


@dataclass(frozen=True)
class Selection:
    parts: Sequence[Part]
    order: Indices
    """Positions in the parts laid end to end."""

    @classmethod
    def whole(cls, parts: Sequence[Part]) -> Self:
        return cls(parts, np.arange(sum(map(len, parts)), dtype=np.int64))

    def __len__(self) -> int:
        return len(self.order)

    def __getitem__(self, positions: slice | Indices | NDArray[np.bool_]) -> Self:
        """Return some of the samples. This is cheap, since the parts are shared."""
        return type(self)(self.parts, self.order[positions])

    def detached(self) -> Self:
        """Return the same samples in parts that hold nothing else, so that they are cheap to pickle."""
        if len(self.parts) == 1 and len(self):
            return self.whole([self.parts[0].take(self.order)])
        owners = np.searchsorted(self._starts, self.order, side="right") - 1
        by_owner = np.argsort(owners, kind="stable")
        used, firsts = np.unique(owners[by_owner], return_index=True)
        parts = [
            self.parts[owner].take(positions - self._starts[owner])
            for owner, positions in zip(used, np.split(self.order[by_owner], firsts[1:]), strict=False)
        ]
        return type(self)(parts, np.argsort(by_owner))

    def gather(self, columns: Sequence[NDArray[_Number]]) -> NDArray[_Number]:
        """Return a value for each sample, given an array for each part."""
        values = columns[0] if len(columns) == 1 else np.concatenate(columns)
        return values[self.order]

    def arrange(self, values: Sequence[_T]) -> list[_T]:
        """Return a value for each sample, given the values of all the parts laid end to end."""
        return [values[position] for position in self.order.tolist()]

    def names(self) -> list[str]:
        detached = self.detached()
        return detached.arrange([name for part in detached.parts for name in part.items.names()])

    def each_name(self) -> Iterator[str]:
        """Yield the names a few at a time, since a list of millions would double a plan's memory."""
        for start in range(0, len(self), _NAMES_AT_ONCE):
            yield from self[start : start + _NAMES_AT_ONCE].names()

    def sizes(self) -> NDArray[np.int64]:
        return self.gather([part.items.sizes for part in self.parts])

    def labels(self) -> tuple[list[tuple[str, ...]], Indices]:
        """Return the distinct sets of labels in the parts, and each sample's index into them."""
        codes: dict[tuple[str, ...], int] = {}
        columns = []
        for part in self.parts:
            shared = [codes.setdefault(labels, len(codes)) for labels in part.labels.sets]
            columns.append(np.array(shared, np.int64)[part.labels.codes])
        return list(codes), self.gather(columns)

    @cached_property
    def _starts(self) -> Indices:
        return np.cumsum([0, *map(len, self.parts)], dtype=np.int64)


def slices_by_weight(weights: NDArray[np.int64], target: int) -> Iterator[slice]:
    """Cut the rows into consecutive slices whose weights each add up to about `target`."""
    slots = (np.cumsum(weights) - weights) // target
    starts = np.flatnonzero(np.diff(slots, prepend=-1)).tolist()
    return map(slice, starts, [*starts[1:], len(weights)])


def permutation(count: int, seed: int, purpose: str) -> Indices:
    """Return a random order that depends on the seed and the purpose.

    It is built from raw random numbers, which NumPy keeps stable across versions, unlike its shuffles.
    """
    keys = np.random.PCG64([seed, zlib.crc32(purpose.encode())]).random_raw(count)
    return np.argsort(keys, kind="stable")
