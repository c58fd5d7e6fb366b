"""Reading one object in few requests: as a stream, or as scattered ranges."""

import errno
import io
import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing
from typing import Any

from tfprep.errors import StorageError
from tfprep.storage.objects.client import Client, in_order
from tfprep.storage.objects.driver import Address, Piece

_FIRST_BLOCK = 128 << 10
_LARGEST_BLOCK = 4 << 20
_BLOCKS_AHEAD = 2
_SHORT_SKIP = 1 << 20
"""Skipping this far still counts as reading in order, as from one header of a tar file to the next."""
_GAP_WORTH_A_REQUEST = 128 << 10
"""Reading this much costs about what one more request does, when requests overlap."""
_BYTES_SORTED_TOGETHER = 32 << 20
_SPANS_AHEAD = 16


class Download(io.RawIOBase):
    """A seekable stream of one version of an object.

    Blocks start small, for readers of headers. They grow, and are fetched ahead, while reading is in order.
    """

    def __init__(self, client: Client, address: Address) -> None:
        self._ahead: deque[tuple[range, Future[Piece]]] = deque()
        self._client = client
        self._address = address
        self._block, self._size, self._version = client.fetch(address, range(_FIRST_BLOCK)).result()
        self._block_start = 0
        self._position = 0
        self.name = str(address)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = (0, self._position, self._size)
        position = offset + origins[whence]
        if position < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL), self.name)
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        with memoryview(buffer) as view, view.cast("B") as target:
            data = self._take(len(target))
            target[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self._take(self._size - self._position), b""))

    def close(self) -> None:
        self._drop_ahead()
        super().close()

    def _take(self, most: int) -> memoryview:
        if self._position >= self._size or not most:
            return memoryview(b"")
        if not 0 <= self._position - self._block_start < len(self._block):
            self._load(most)
        start = self._position - self._block_start
        data = memoryview(self._block)[start : start + most]
        self._position += len(data)
        return data

    def _load(self, wanted: int) -> None:
        skipped = self._position - self._block_start - len(self._block)
        is_sequential = 0 <= skipped <= _SHORT_SKIP
        size = min(max(wanted, _FIRST_BLOCK, 4 * len(self._block) if is_sequential else 0), _LARGEST_BLOCK)
        if not (self._ahead and self._position in self._ahead[0][0]):
            self._drop_ahead()
            self._request(self._position, size)
        while is_sequential and size == _LARGEST_BLOCK and len(self._ahead) <= _BLOCKS_AHEAD:
            end = self._ahead[-1][0].stop
            if end >= self._size:
                break
            self._request(end, size)
        span, future = self._ahead.popleft()
        piece = future.result()
        if piece.version != self._version or len(piece.data) != len(span):
            raise _changed(self._address)
        self._block, self._block_start = piece.data, span.start

    def _request(self, start: int, size: int) -> None:
        span = range(start, min(start + size, self._size))
        self._ahead.append((span, self._client.fetch(self._address, span)))

    def _drop_ahead(self) -> None:
        while self._ahead:
            self._ahead.pop()[1].cancel()


def read_ranges(client: Client, address: Address, ranges: Sequence[tuple[int, int]]) -> Iterator[bytes]:
    """Yield the bytes of each (offset, size), in order. Ranges that lie close together share a request."""
    versions: set[str] = set()
    for group in _groups(ranges):
        results = [b""] * len(group)
        spans = _coalesced(group)
        with closing(in_order((client.fetch(address, span) for span, _ in spans), _SPANS_AHEAD)) as futures:
            for (span, members), future in zip(spans, futures, strict=True):
                piece = future.result()
                if piece.version:  # A span past the end has none.
                    versions.add(piece.version)
                if len(versions) > 1:
                    raise _changed(address)
                for member in members:
                    offset, size = group[member]
                    results[member] = piece.data[offset - span.start : offset - span.start + size]
        yield from results


def _groups(ranges: Sequence[tuple[int, int]]) -> Iterator[Sequence[tuple[int, int]]]:
    """Yield runs of ranges whose bytes are few enough to hold at once."""
    start = held = 0
    for end, (_, size) in enumerate(ranges, 1):
        held += size
        if held >= _BYTES_SORTED_TOGETHER or end == len(ranges):
            yield ranges[start:end]
            start, held = end, 0


def _coalesced(ranges: Sequence[tuple[int, int]]) -> list[tuple[range, list[int]]]:
    """Return the spans to request, each with the indices of the ranges inside it."""
    spans: list[tuple[range, list[int]]] = []
    for index in sorted(range(len(ranges)), key=ranges.__getitem__):
        start, size = map(int, ranges[index])
        if not size:
            continue
        last = spans[-1][0] if spans else None
        if last and start - last.stop <= _GAP_WORTH_A_REQUEST and len(last) < _LARGEST_BLOCK:
            spans[-1] = (range(last.start, max(last.stop, start + size)), spans[-1][1])
        else:
            spans.append((range(start, start + size), []))
        spans[-1][1].append(index)
    return spans


def _changed(address: Address) -> StorageError:
    return StorageError(f"{address} was replaced while it was being read. Try again when its writer is done.")
