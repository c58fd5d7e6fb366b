"""Indexes as DALI reads them: a line for each record, `<offset> <size>`, the size including the frame."""

import os
from array import array
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from tfprep.errors import DataError, counted
from tfprep.records.framing import HEADER, MAX_RECORD_BYTES, OVERHEAD, starts_with_header
from tfprep.storage.location import Location


def format_index(sizes: Sequence[int] | NDArray[np.integer]) -> bytes:
    """Return the index of a shard whose records have these sizes, each being its payload + 16."""
    entries = np.empty((len(sizes), 2), np.int64)
    entries[:, 1] = sizes
    entries[:, 0] = np.cumsum(entries[:, 1]) - entries[:, 1]
    return b"%d %d\n" * len(entries) % tuple(entries.ravel().tolist())


def read_index(
    location: Location, *, records: int | None = None, size: int | None = None
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the offset and the size of each record.

    Raises `DataError` unless the entries follow one another from byte 0, and add up to the shard's
    `records` and `size` where those are given.
    """
    try:
        offsets, sizes = _parse(location.read_bytes())
        if records is not None and len(sizes) != records:
            raise ValueError(f"it lists {counted(len(sizes), 'record')}, and the shard has {records:,}")
        if size is not None and sizes.sum() != size:
            raise ValueError(f"it covers {sizes.sum():,} bytes, and the shard has {size:,}")
    except ValueError as error:
        raise DataError(
            f"{location}: the index is damaged: {error}. Run convert again to rebuild it."
        ) from None
    return offsets, sizes


def scan_sizes(stream: BinaryIO) -> NDArray[np.int64] | None:
    """Return the record sizes of a plain file, reading only headers. None if one is damaged or cut."""
    sizes = array("q")
    offset = 0
    end = stream.seek(0, os.SEEK_END)
    while offset < end:
        stream.seek(offset)
        header = stream.read(HEADER.size)
        if not starts_with_header(header):
            return None
        size = HEADER.unpack(header)[0] + OVERHEAD
        if size > min(end - offset, MAX_RECORD_BYTES + OVERHEAD):
            return None
        sizes.append(size)
        offset += size
    return np.array(sizes, np.int64)


def _parse(text: bytes) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    if text.translate(None, b"0123456789 \r\n"):
        raise ValueError("it holds more than numbers")
    numbers = np.fromstring(text, np.int64, sep=" ") if text.strip() else np.empty(0, np.int64)
    if len(numbers) % 2:
        raise ValueError("a line lacks its size")
    offsets, sizes = numbers.reshape(-1, 2).T.copy()
    wrong = (offsets != np.cumsum(sizes) - sizes) | (sizes < OVERHEAD) | (sizes > MAX_RECORD_BYTES + OVERHEAD)
    if wrong.any():
        raise ValueError(f"line {wrong.argmax() + 1} does not follow from the lines before it")
    return offsets, sizes
