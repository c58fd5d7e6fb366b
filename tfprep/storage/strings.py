"""A column of strings in one buffer: a million paths take a third of the memory of a list."""

import re
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

_BATCH = 8192


def pack(text: str) -> bytes:
    """The stored form of a string, which keeps the lone surrogates of an undecodable file name."""
    return text.encode("utf-8", "surrogatepass")


@dataclass(frozen=True, eq=False)
class Strings:
    """Selections share the buffer, and leave the rest of it behind when they are pickled."""

    data: bytes | bytearray
    """Each string is followed by a zero byte, and holds none."""
    starts: NDArray[np.int64]
    ends: NDArray[np.int64]

    @classmethod
    def of(cls, texts: Iterable[str]) -> Self:
        data, bounds = bytearray(), array("q", [0])
        for text in texts:
            data += pack(text) + b"\0"
            bounds.append(len(data))
        starts = np.array(bounds, np.int64)
        return cls(data, starts[:-1], starts[1:] - 1)

    @classmethod
    def of_packed(cls, data: bytearray) -> Self:
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == 0).astype(np.int64, copy=False)
        return cls(data, np.append(0, ends + 1)[:-1], ends)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: int) -> str:
        return self.data[self.starts[index] : self.ends[index]].decode(errors="surrogatepass")

    def __iter__(self) -> Iterator[str]:
        for packed in self.packed():
            yield from packed.decode("utf-8", "surrogatepass").split("\0")[:-1]

    def __reduce__(self) -> tuple[Any, ...]:
        lengths = self.ends - self.starts
        ends = np.cumsum(lengths + 1) - 1
        return type(self), (b"".join(self.packed()), ends - lengths, ends)

    def packed(self) -> Iterator[bytes]:
        """Yield the stored form of these strings with their zero bytes, some thousands at a time."""
        data = self.data
        for starts, ends in self._batches():
            if (starts[1:] == ends[:-1] + 1).all():
                starts, ends = starts[:1], ends[-1:]
            yield b"".join([data[a : b + 1] for a, b in zip(starts.tolist(), ends.tolist(), strict=True)])

    def _batches(self) -> Iterator[tuple[NDArray[np.int64], NDArray[np.int64]]]:
        for at in range(0, len(self), _BATCH):
            yield self.starts[at : at + _BATCH], self.ends[at : at + _BATCH]

    def take(self, indices: NDArray[np.int64] | slice) -> Self:
        return type(self)(self.data, self.starts[indices], self.ends[indices])

    def without_prefix(self, prefix: str) -> Self:
        """These strings, which all start with `prefix`, less that."""
        return type(self)(self.data, self.starts + len(pack(prefix)), self.ends)

    def ending(self, pattern: str) -> NDArray[np.int64]:
        """The indices of the strings whose end matches, in any case, a pattern that takes no zero byte."""
        found = re.finditer(b"(?:%b)\0" % pattern.encode(), self.data, re.IGNORECASE)
        ends = np.fromiter(map(re.Match.end, found), np.int64) - 1
        if not len(ends):
            return ends
        matches = np.zeros(len(self), np.bool_)
        for at in range(0, len(self), _BATCH):
            own = self.ends[at : at + _BATCH]
            matches[at : at + _BATCH] = ends.take(np.searchsorted(ends, own), mode="clip") == own
        return np.flatnonzero(matches)
