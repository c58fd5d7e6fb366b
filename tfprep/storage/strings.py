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
    """Encode a string for storage, keeping the lone surrogates of an undecodable file name."""
    return text.encode("utf-8", "surrogatepass")


@dataclass(frozen=True, eq=False)
class Strings:
    """A selection shares the buffer, but pickles only its own strings."""

    data: bytes | bytearray
    """Each string is followed by a zero byte, and holds none."""
    starts: NDArray[np.int64]
    ends: NDArray[np.int64]

    @classmethod
    def of(cls, texts: Iterable[str]) -> Self:
        data = bytearray()
        bounds = array("q", [0])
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
            if (starts[1:] == ends[:-1] + 1).all():  # Adjacent strings need only one slice.
                starts, ends = starts[:1], ends[-1:]
            bounds = zip(starts.tolist(), ends.tolist(), strict=True)
            yield b"".join([data[start : end + 1] for start, end in bounds])

    def _batches(self) -> Iterator[tuple[NDArray[np.int64], NDArray[np.int64]]]:
        for at in range(0, len(self), _BATCH):
            yield self.starts[at : at + _BATCH], self.ends[at : at + _BATCH]

    def take(self, indices: NDArray[np.int64] | slice) -> Self:
        return type(self)(self.data, self.starts[indices], self.ends[indices])

    def without_prefix(self, prefix: str) -> Self:
        """Return these strings without `prefix`, which they must all start with."""
        return type(self)(self.data, self.starts + len(pack(prefix)), self.ends)

    def ending(self, pattern: str) -> NDArray[np.int64]:
        """Return the indices of strings that end in `pattern`, ignoring case. It must not match NUL."""
        hits = re.finditer(b"(?:%b)\0" % pattern.encode(), self.data, re.IGNORECASE)
        hit_ends = np.fromiter(map(re.Match.end, hits), np.int64) - 1
        if not len(hit_ends):
            return hit_ends
        matches = np.zeros(len(self), np.bool_)
        for at in range(0, len(self), _BATCH):
            batch_ends = self.ends[at : at + _BATCH]
            matches[at : at + _BATCH] = (
                hit_ends.take(np.searchsorted(hit_ends, batch_ends), mode="clip") == batch_ends
            )
        return np.flatnonzero(matches)
