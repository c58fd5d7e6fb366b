"""Batches of small PNG files: decoded as a block, and only once where the whole share fits in memory."""

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from tfprep.batcher.options import DEFAULT_CAPACITY_BYTES
from tfprep.images.picture import Pixels
from tfprep.images.png_block import decode_block
from tfprep.parser.wire import row_bytes

_ENTRY_BYTES = 150  # What Python adds to a file and its pixels in a dict.


class SmallFiles:
    """Decodes blocks of files, and keeps their pixels if `records` of them fit. Threads may share one.

    The cache maps a file's bytes to its pixels as immutable bytes, so no caller or new data can corrupt it.
    """

    def __init__(self, records: int = 0, capacity: int | None = None) -> None:
        self._records = records
        self._capacity = capacity
        self._cache: dict[tuple[int, ...], dict[bytes, bytes]] = {}

    def __reduce__(self) -> tuple[type, tuple[int, int | None]]:
        return SmallFiles, (self._records, self._capacity)

    def decode(self, files: Sequence[bytes]) -> Pixels | None:
        """Return a new array [N, H, W, C], or None for files that `decode_block` does not take."""
        for shape, pixels_by_file in list(self._cache.items()):
            with suppress(KeyError):
                joined = bytearray().join(map(pixels_by_file.__getitem__, files))
                return np.frombuffer(joined, np.uint8).reshape(-1, *shape)
        block = decode_block(files)
        if block is None:
            return None
        block = block.copy()
        shape = block.shape[1:]
        mean_file_bytes = sum(map(len, files)) // len(files)
        if self._has_room(math.prod(shape) + mean_file_bytes):
            pixels = row_bytes(block.reshape(len(block), -1))
            self._cache.setdefault(shape, {}).update(zip(files, pixels, strict=True))
        return block

    def _has_room(self, record_bytes: int) -> bool:
        if self._capacity is None:
            fits = self._records * (record_bytes + _ENTRY_BYTES) <= DEFAULT_CAPACITY_BYTES
        else:
            fits = self._records <= self._capacity
        cached_files = sum(map(len, list(self._cache.values())))
        return fits and cached_files < self._records
