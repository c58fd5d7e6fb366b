"""The frame around each payload.

    u64 length | u32 masked CRC32C of the length | payload | u32 masked CRC32C of the payload

All numbers are little-endian.
"""

import functools
import struct
from collections.abc import Sequence
from typing import Any

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from tfprep.byte_ranges import ByteRanges
from tfprep.errors import DataError

HEADER = struct.Struct("<QI")
FOOTER = struct.Struct("<I")
OVERHEAD = HEADER.size + FOOTER.size
MAX_RECORD_BYTES = 2**31 - 1
"""The longest payload: protobuf parses no longer message."""

BAD_LENGTH = "has a length that fails its checksum"
BAD_PAYLOAD = "fails its checksum"
WRONG_SIZE = "is not of the size expected"

_LONGEST_CHECKED_AT_ONCE = 8192  # For longer records, copying the block costs more than a call for each.
_FEWEST_CHECKED_AT_ONCE = 16  # With fewer records, NumPy's cost per call outweighs what it saves.
_MASK_DELTA = 0xA282EAD8
_RESET = 0x9BE09BAB  # The four bytes whose CRC32C is 0.


class FrameError(DataError):
    """A damaged frame. `reason` continues a sentence about the record, and `row` is its place in a block."""

    def __init__(self, reason: str, row: int = 0) -> None:
        super().__init__(reason, row)
        self.reason = reason
        self.row = row

    def __str__(self) -> str:
        return f"A record {self.reason}."


def checksum(data: bytes) -> int:
    """Return the masked CRC32C."""
    return masked(google_crc32c.value(data))


def masked(crc: int) -> int:
    """Mask a CRC32C as TensorFlow does before storing it."""
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & 0xFFFFFFFF


@functools.lru_cache(maxsize=4096)
def length_checksum(length: int) -> int:
    return checksum(length.to_bytes(8, "little"))


def starts_with_header(data: bytes) -> bool:
    """Return whether `data` begins with a length and that length's checksum."""
    if len(data) < HEADER.size:
        return False
    length, stored = HEADER.unpack_from(data)
    return bool(stored == length_checksum(length))


def frame(payload: bytes) -> bytes:
    """Return the record that holds `payload`."""
    return b"".join((_header(len(payload)), payload, FOOTER.pack(checksum(payload))))


def unframe(record: bytes) -> bytes:
    """Return the payload of exactly one record. Raises `FrameError` unless both checksums hold."""
    if len(record) < OVERHEAD or not record.startswith(_header(len(record) - OVERHEAD)):
        raise FrameError(_header_fault(record))
    payload = record[HEADER.size : -FOOTER.size]
    if FOOTER.pack(checksum(payload)) != record[-FOOTER.size :]:
        raise FrameError(BAD_PAYLOAD)
    return payload


def unframe_ranges(records: ByteRanges) -> ByteRanges:
    """Return the payloads of small records. Raises `FrameError` for the first bad row."""
    sizes = records.lengths
    if len(records) >= _FEWEST_CHECKED_AT_ONCE and sizes[0] >= OVERHEAD and records.has_one_length:
        block = np.ascontiguousarray(records.block())
        row = intact_rows(block)
        if row < len(block):
            _check_row(block[row].tobytes(), row)
        return ByteRanges.in_rows(block, HEADER.size, FOOTER.size)
    if len(records) >= _FEWEST_CHECKED_AT_ONCE:
        crcs = list(map(google_crc32c.value, _payloads_of(records).copies()))
        return unframe_summed(records, crcs)
    for row, record in enumerate(records.copies()):
        _check_row(record, row)
    return _payloads_of(records)


def payload_crc(record: NDArray[np.uint8]) -> int:
    """Return the plain CRC32C of a record's payload, for `unframe_summed`. Nothing is copied."""
    return int(google_crc32c.value(record[HEADER.size : -FOOTER.size]))


def unframe_summed(records: ByteRanges, crcs: Sequence[int]) -> ByteRanges:
    """Return the records' payloads, given each `payload_crc`. Raises `FrameError` for the first bad row."""
    lengths = records.lengths - OVERHEAD
    too_short = lengths < 0
    if too_short.any():
        raise FrameError(WRONG_SIZE, int(too_short.argmax()))
    header_places = records.starts[:, None] + np.arange(HEADER.size)
    footer_places = records.stops[:, None] - np.arange(FOOTER.size, 0, -1)
    # A frame is four 32-bit words: the length's low and high halves, its checksum, and the payload's.
    frames = records.data[np.hstack([header_places, footer_places])].view("<u4")
    length_checksums = _masked_array(_length_crcs(lengths))
    payload_checksums = _masked_array(np.array(crcs, np.uint32))
    expected = np.stack([lengths, np.zeros_like(lengths), length_checksums, payload_checksums], axis=1)
    row = _count_leading_true((frames == expected).all(axis=1))
    if row < len(records):
        _check_row(records[row : row + 1].copies()[0], row)
    return _payloads_of(records)


def _payloads_of(records: ByteRanges) -> ByteRanges:
    """Return the payloads of records that have been checked."""
    return records.trimmed(HEADER.size, FOOTER.size)


def frame_block(payloads: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Frame uint8[N, L] payloads as uint8[N, L + 16] records."""
    count, length = payloads.shape
    records = np.empty((count, length + OVERHEAD), np.uint8)
    records[:, : HEADER.size] = np.frombuffer(_header(length), np.uint8)
    records[:, HEADER.size : -FOOTER.size] = payloads
    _footers(records)[:] = _payload_checksums(records)
    return records


def intact_rows(records: NDArray[np.uint8]) -> int:
    """Return how many of the leading rows of a contiguous uint8[N, L + 16] are each one intact record.

    A writable array is changed for a moment, so no other thread may be reading it.
    """
    header = np.frombuffer(_header(records.shape[1] - OVERHEAD), "<u4")
    has_header = (records[:, : HEADER.size].view("<u4") == header).all(axis=1)
    records = records[: _count_leading_true(has_header)]
    if len(records) and records.shape[1] <= _LONGEST_CHECKED_AT_ONCE and _all_intact(records):
        return len(records)
    return _count_leading_true(_footers(records) == _payload_checksums(records))


def find_header(data: NDArray[np.uint8]) -> int | None:
    """Return the first position in `data` that holds a whole header of a possible length."""
    if len(data) < HEADER.size:
        return None
    words: NDArray[np.uint32] = np.ndarray((len(data) - 3,), "<u4", data, strides=(1,))
    places = np.flatnonzero((words[4:-4] == 0) & (words[8:] != 0) & (words[:-8] <= MAX_RECORD_BYTES))
    headers = places[_masked_array(_length_crcs(words[places])) == words[places + 8]]
    return int(headers[0]) if len(headers) else None


def _check_row(record: bytes, row: int) -> None:
    try:
        unframe(record)
    except FrameError as error:
        raise FrameError(error.reason, row) from None


def _length_crcs(lengths: NDArray[np.integer[Any]]) -> NDArray[np.uint32]:
    """Return the plain CRC32C of each length as a u64.

    A CRC is linear, so it is the CRC of zero XOR a table entry for each of the length's four low bytes.
    """
    crcs = np.full(len(lengths), google_crc32c.value(bytes(8)), np.uint32)
    for byte, table in enumerate(_length_tables()):
        crcs ^= table[(lengths >> 8 * byte) & 0xFF]
    return crcs


@functools.cache
def _length_tables() -> NDArray[np.uint32]:
    crcs = [
        [google_crc32c.value((value << shift).to_bytes(8, "little")) for value in range(256)]
        for shift in (0, 8, 16, 24)
    ]
    return np.array(crcs, np.uint32) ^ np.uint32(crcs[0][0])


def _header(length: int) -> bytes:
    if length > MAX_RECORD_BYTES:
        raise DataError(f"A record of {length:,} bytes is over the limit of 2 GiB. Store less in each.")
    return HEADER.pack(length, length_checksum(length))


def _header_fault(record: bytes) -> str:
    return WRONG_SIZE if len(record) < HEADER.size or starts_with_header(record) else BAD_LENGTH


def _footers(records: NDArray[np.uint8]) -> NDArray[np.uint32]:
    return records[:, -FOOTER.size :].view("<u4")[:, 0]


def _all_intact(records: NDArray[np.uint8]) -> bool:
    """Check every payload's checksum with one call, which is several times faster than a call for each.

    Any bytes followed by their CRC XOR `_RESET` have a CRC of 0, as if nothing had come yet. So with each
    footer rewritten that way from what it stores, the whole block has a CRC of 0 unless one is damaged.
    """
    zeros = bytes(records.shape[1] - OVERHEAD)
    # A CRC is linear: the header changes that of every payload by the same bits.
    header_share = google_crc32c.value(_header(len(zeros)) + zeros) ^ google_crc32c.value(zeros)
    block = records if records.flags.writeable else records.copy()
    stored = _footers(block).copy()
    rotated = stored - np.uint32(_MASK_DELTA)
    unmasked = rotated << np.uint32(15) | rotated >> np.uint32(17)
    _footers(block)[:] = unmasked ^ np.uint32(header_share ^ _RESET)
    crc = google_crc32c.value(block)
    _footers(block)[:] = stored
    return bool(crc == 0)


def _payload_checksums(records: NDArray[np.uint8]) -> NDArray[np.uint32]:
    payloads = records[:, HEADER.size : -FOOTER.size]
    return _masked_array(np.fromiter(map(google_crc32c.value, payloads), np.uint32, len(payloads)))


def _masked_array(crcs: NDArray[np.uint32]) -> NDArray[np.uint32]:
    return (crcs >> np.uint32(15) | crcs << np.uint32(17)) + np.uint32(_MASK_DELTA)


def _count_leading_true(truths: NDArray[np.bool_]) -> int:
    return len(truths) if truths.all() else int(truths.argmin())
