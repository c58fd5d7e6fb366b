"""A sliding view of a stream that arrives in chunks."""

from collections.abc import Iterator

from tfprep.records.compression import StreamError


class ReadBuffer:
    """The bytes read but not yet used: `data[start:]`, which lie at `offset` in the stream.

    Memory grows only with bytes that really arrive, so a false length costs no allocation.
    """

    def __init__(self, chunks: Iterator[bytes], size: int | None) -> None:
        self.data = b""
        self.start = 0
        self.offset = 0
        self.failure: StreamError | None = None
        """Why the stream ended early, once that end has been reached."""
        self._chunks = chunks
        self._size = size

    def fill(self, size: int) -> bool:
        """Read until `size` bytes are held. Return False if the stream has fewer left."""
        if len(self.data) - self.start >= size:
            return True
        if self._size is not None and self.offset + size > self._size:
            return False
        return self._read(size)

    def peek(self, size: int) -> bytes:
        """Return the next `size` bytes, or all that are left."""
        if len(self.data) - self.start < size:
            self._read(size)
        return self.data[self.start : self.start + size]

    def advance(self, size: int) -> None:
        self.start += size
        self.offset += size

    def remaining(self) -> int:
        """Return how many bytes are left, once `fill` has found too few."""
        return len(self.data) - self.start if self._size is None else self._size - self.offset

    def _read(self, size: int) -> bool:
        held = len(self.data) - self.start
        parts = [self.data[self.start :]] if held else []
        try:
            while held < size and (chunk := next(self._chunks, None)) is not None:
                parts.append(chunk)
                held += len(chunk)
        except StreamError as error:
            self.failure = error
        self.data = b"".join(parts)
        self.start = 0
        return held >= size
