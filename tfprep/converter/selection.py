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
        """Some of the samples. Cheap: the parts are shared."""
        return type(self)(self.parts, self.order[positions])

    def detached(self) -> Self:
        """The same samples in parts that hold nothing else, so that it is small to send."""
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
        """A value for each sample, given an array for each part."""
        return (columns[0] if len(columns) == 1 else np.concatenate(columns))[self.order]

    def arrange(self, values: Sequence[_T]) -> list[_T]:
        """A value for each sample, given those of the parts laid end to end."""
        return [values[position] for position in self.order.tolist()]

    def names(self) -> list[str]:
        own = self.detached()
        return own.arrange([name for part in own.parts for name in part.items.names()])

    def each_name(self) -> Iterator[str]:
        """Yield the names a few at a time, since a list of millions would double a plan's memory."""
        for start in range(0, len(self), _NAMES_AT_ONCE):
            yield from self[start : start + _NAMES_AT_ONCE].names()

    def sizes(self) -> NDArray[np.int64]:
        return self.gather([part.items.sizes for part in self.parts])

    def labels(self) -> tuple[list[tuple[str, ...]], Indices]:
        """The distinct sets of labels in the parts, and each sample's code into them."""
        codes: dict[tuple[str, ...], int] = {}
        columns = []
        for part in self.parts:
            shared = [codes.setdefault(labels, len(codes)) for labels in part.labels.sets]
            columns.append(np.array(shared, np.int64)[part.labels.codes])
        return list(codes), self.gather(columns)

    @cached_property
    def _starts(self) -> Indices:
        return np.cumsum([0, *map(len, self.parts)], dtype=np.int64)


def slices_weighing(weights: NDArray[np.int64], target: int) -> Iterator[slice]:
    """Cut the rows into consecutive runs, each weighing about `target`."""
    slots = (np.cumsum(weights) - weights) // target
    starts = np.flatnonzero(np.diff(slots, prepend=-1)).tolist()
    return map(slice, starts, [*starts[1:], len(weights)])


def permutation(count: int, seed: int, purpose: str) -> Indices:
    """A different order for each seed and purpose. NumPy promises its raw streams, but not its shuffles."""
    keys = np.random.PCG64([seed, zlib.crc32(purpose.encode())]).random_raw(count)
    return np.argsort(keys, kind="stable")
