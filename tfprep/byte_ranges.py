"""Many byte strings in one buffer, where NumPy can work on all of them at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tfprep.caching import cached_attribute


@dataclass(frozen=True)
class ByteRanges:
    """String number i is `data[starts[i] : stops[i]]`."""

    data: NDArray[np.uint8]
    starts: NDArray[np.int64]
    stops: NDArray[np.int64]
    rows: NDArray[np.uint8] | None = None
    """The same strings as an [N, L] view, if they are known to be rows of one block."""

    @classmethod
    def of(cls, strings: Sequence[bytes]) -> Self:
        lengths = np.fromiter(map(len, strings), np.int64, len(strings))
        return cls.end_to_end(np.frombuffer(b"".join(strings), np.uint8), lengths)

    @classmethod
    def end_to_end(cls, data: NDArray[np.uint8], lengths: NDArray[np.int64]) -> Self:
        stops = np.cumsum(lengths)
        return cls(data, stops - lengths, stops)

    @classmethod
    def in_rows(cls, block: NDArray[np.uint8], front: int, back: int) -> Self:
        """Return the rows of a contiguous block, each without its first `front` and last `back` bytes."""
        width = block.shape[1]
        end = width - back
        starts = np.arange(front, front + block.size, width)
        stops = np.arange(end, end + block.size, width)
        return cls(block.reshape(-1), starts, stops, block[:, front:end])

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: slice | NDArray[np.intp]) -> "ByteRanges":
        return ByteRanges(self.data, self.starts[rows], self.stops[rows])

    @cached_attribute
    def lengths(self) -> NDArray[np.int64]:
        return self.stops - self.starts

    @property
    def has_one_length(self) -> bool:
        return _all_equal(self.lengths)

    def trimmed(self, front: int, back: int) -> "ByteRanges":
        return ByteRanges(self.data, self.starts + front, self.stops - back)

    def views(self) -> list[memoryview]:
        """Return each string in place. A view keeps the whole buffer alive."""
        view = self.data.data
        return [view[start:stop] for start, stop in self._bounds()]

    def arrays(self) -> list[NDArray[np.uint8]]:
        """Return each string in place, as an array."""
        return [self.data[start:stop] for start, stop in self._bounds()]

    def copies(self) -> list[bytes]:
        view = self.data.data
        return [view[start:stop].tobytes() for start, stop in self._bounds()]

    def block(self) -> NDArray[np.uint8]:
        """Return strings of one length as [N, L]. Evenly spaced ones are not copied."""
        first = int(self.starts[0])
        length = int(self.stops[0]) - first
        step = int(self.starts[1]) - first if length and len(self) > 1 else length
        may_be_even = self.starts[-1] == first + step * (len(self) - 1)
        if not length or (may_be_even and _all_equal(np.diff(self.starts))):
            return np.ndarray((len(self), length), np.uint8, self.data, first, (step, 1))
        # Every run of `length` bytes as one item, so that NumPy copies each string with one call.
        runs: NDArray[np.void] = np.ndarray(len(self.data) - length + 1, f"V{length}", self.data, 0, 1)
        return runs[self.starts].view(np.uint8).reshape(-1, length)

    def _bounds(self) -> "zip[tuple[int, int]]":
        return zip(self.starts.tolist(), self.stops.tolist(), strict=True)


def _all_equal(numbers: NDArray[np.int64]) -> bool:
    return bool((numbers == numbers[:1]).all())
