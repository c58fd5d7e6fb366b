"""Reading a TFRecord file from start to end, with every checksum checked.

Records are numbered from 0. In a compressed file, offsets count decompressed bytes.
"""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfprep.errors import DataError
from tfprep.records import framing
from tfprep.records.buffer import ReadBuffer
from tfprep.records.compression import HEAD_BYTES, Compression, StreamError, decompressed, sniff
from tfprep.records.framing import FOOTER, HEADER, MAX_RECORD_BYTES, OVERHEAD
from tfprep.records.identify import identify
from tfprep.storage.location import Location

DAMAGE_ADVICE = (
    "Fetch or convert it again, or keep its intact records with `tfprep convert --format tfrecord`."
)

# Below this many records of one length, NumPy's cost per call outweighs what it saves.
_SHORTEST_RUN = 32
_LONGEST_TAIL = 4 << 20


class NotRecordsError(DataError):
    """The file is recognisably something else."""


class Record(NamedTuple):
    payload: bytes
    number: int
    offset: int


@dataclass(frozen=True)
class Block:
    """Consecutive intact records, at least one and about a megabyte in all."""

    payloads: list[bytes] | NDArray[np.uint8]
    """A read-only uint8[N, L] where the records are small and of one length."""
    number: int
    offset: int
    """The position of the first record, in bytes."""
    compression: Compression = "none"

    def __len__(self) -> int:
        return len(self.payloads)

    def sizes(self) -> NDArray[np.int64]:
        """Return the size of each record with its frame."""
        if isinstance(self.payloads, list):
            return np.fromiter(map(len, self.payloads), np.int64, len(self)) + OVERHEAD
        return np.full(len(self), self.payloads.shape[1] + OVERHEAD, np.int64)

    def records(self) -> Iterator[Record]:
        offsets = accumulate(self.sizes().tolist(), initial=self.offset)
        return map(Record, map(bytes, self.payloads), count(self.number), offsets)


@dataclass(frozen=True)
class Damage:
    """Bytes that hold no intact record. They count as one record, whatever they held."""

    number: int
    offset: int
    size: int
    """The bytes up to the next record or the end, not counting any after a break in a compressed stream."""
    reason: str
    compression: Compression = "none"

    def __str__(self) -> str:
        return f"{record_place(self.number, self.offset, self.compression)} {self.reason}"


def record_place(number: int, offset: int, compression: str = "none") -> str:
    """Format a place for a message: `record 41 at byte 90112`."""
    return f"record {number} at byte {offset}" + ("" if compression == "none" else " (decompressed)")


def read_records(location: Location) -> Iterator[Record]:
    """Yield each record of a plain or compressed file. Raises `DataError` on reaching damage."""
    for block in read_blocks(location):
        yield from block.records()


def read_blocks(location: Location) -> Generator[Block, None, None]:
    """Like `read_records`, but yield many records at a time."""
    for item in _scan(location, salvage=False, watch=None):
        if isinstance(item, Damage):
            raise DataError(f"{location}: {item}. {DAMAGE_ADVICE}")
        yield item


def scan_records(location: Location) -> Iterator[Record | Damage]:
    """Yield every intact record and the damage between them, in order. Raises `NotRecordsError`."""
    for item in scan_blocks(location):
        if isinstance(item, Damage):
            yield item
        else:
            yield from item.records()


def scan_blocks(
    location: Location, *, watch: Callable[[bytes], None] | None = None
) -> Iterator[Block | Damage]:
    """Like `scan_records`, but yield many records at a time. `watch` sees the file's stored bytes."""
    return _scan(location, salvage=True, watch=watch)


def last_payload(location: Location) -> bytes | None:
    """Return a file's last payload, if it is intact and can be had by reading a few megabytes."""
    with location.open() as stream:
        is_plain = sniff(stream) == "none"
        size = stream.seek(0, os.SEEK_END)
        if is_plain:
            for reach in (_LONGEST_TAIL >> 5, _LONGEST_TAIL):
                stream.seek(max(0, size - reach))
                payload = _payload_at_end(stream.read())
                if payload is not None:
                    return payload
    if is_plain or size > _LONGEST_TAIL:
        return None
    with suppress(NotRecordsError):
        for block in deque(scan_blocks(location), maxlen=1):
            if isinstance(block, Block):
                return bytes(block.payloads[-1])
    return None


def _payload_at_end(tail: bytes) -> bytes | None:
    """Find the first header in the end of a plain file, and follow the records from there."""
    start = framing.find_header(np.frombuffer(tail, np.uint8))
    while start is not None and framing.starts_with_header(tail[start : start + HEADER.size]):
        end = start + HEADER.unpack_from(tail, start)[0] + OVERHEAD
        if end == len(tail):
            with suppress(framing.FrameError):
                return framing.unframe(tail[start:])
        start = end
    return None


def holds_records(location: Location) -> bool:
    """Return whether a file starts as plain or compressed records do."""
    with location.open() as stream:
        compression = sniff(stream)
        if compression == "none":
            return framing.starts_with_header(stream.read(HEADER.size))
        try:
            return framing.starts_with_header(next(decompressed(stream, compression), b""))
        except StreamError:
            return False


def _scan(
    location: Location, *, salvage: bool, watch: Callable[[bytes], None] | None
) -> Iterator[Block | Damage]:
    with location.open() as stream:
        compression = sniff(stream)
        size = stream.seek(0, os.SEEK_END)
        stream.seek(0)
        buffer = ReadBuffer(decompressed(stream, compression, watch), size if compression == "none" else None)
        _refuse_other_files(location, buffer.peek(HEAD_BYTES), compression)
        number = 0
        while buffer.fill(1):
            offset = buffer.offset
            reason = _load_record(buffer)
            payloads = _take_records(buffer) if reason is None else None
            if payloads is not None and len(payloads):
                yield Block(payloads, number, offset, compression)
                number += len(payloads)
                continue
            if salvage:
                _skip_damage(buffer)
            if buffer.failure and not (salvage and buffer.fill(1)):
                reason = f"cannot be read: the {compression} stream {buffer.failure}"
            yield Damage(number, offset, buffer.offset - offset, reason or framing.BAD_PAYLOAD, compression)
            number += 1
            if not buffer.fill(1):
                return
        if buffer.failure:
            reason = f"is where the {compression} stream {buffer.failure}"
            yield Damage(number, buffer.offset, 0, reason, compression)


def _refuse_other_files(location: Location, head: bytes, compression: Compression) -> None:
    if framing.starts_with_header(head):
        return
    identified = identify(head)
    if identified:
        kind, advice = identified
        inside = "" if compression == "none" else f" inside {compression}"
        raise NotRecordsError(f"{location}: not a TFRecord file. It seems to be {kind}{inside}. {advice}")


def _load_record(buffer: ReadBuffer) -> str | None:
    """Bring the whole of the next record into the buffer, or say what prevents that."""
    if not buffer.fill(HEADER.size):
        return "is cut short inside its header"
    length, stored = HEADER.unpack(buffer.peek(HEADER.size))
    if stored != framing.length_checksum(length):
        if buffer.offset == 0:
            return f"{framing.BAD_LENGTH}, so the file is damaged or is not a TFRecord file"
        return framing.BAD_LENGTH
    if length > MAX_RECORD_BYTES:
        return f"claims an impossible length of {length:,} bytes"
    if not buffer.fill(length + OVERHEAD):
        return f"is cut short: it needs {length + OVERHEAD:,} bytes, and {buffer.remaining():,} are left"
    return None


def _take_records(buffer: ReadBuffer) -> list[bytes] | NDArray[np.uint8]:
    """Consume the whole, intact records at the front of the buffer, and return their payloads."""
    data, start = buffer.data, buffer.start
    size = HEADER.unpack_from(data, start)[0] + OVERHEAD
    rows = (len(data) - start) // size
    records = np.frombuffer(data, np.uint8, rows * size, start).reshape(rows, size)
    # Check a short run first. Otherwise each fault in a badly damaged file would recheck the whole buffer.
    if rows >= _SHORTEST_RUN and framing.intact_rows(records[:_SHORTEST_RUN]) == _SHORTEST_RUN:
        rows = framing.intact_rows(records)
        buffer.advance(rows * size)
        return records[:rows, HEADER.size : -FOOTER.size]

    payloads = []
    at = start
    last = len(data) - OVERHEAD
    while at <= last:
        length, stored = HEADER.unpack_from(data, at)
        if at + length > last or stored != framing.length_checksum(length):
            break
        end = at + HEADER.size + length
        payload = data[end - length : end]
        if FOOTER.unpack_from(data, end)[0] != framing.checksum(payload):
            break
        payloads.append(payload)
        at = end + FOOTER.size
    buffer.advance(at - start)
    return payloads


def _skip_damage(buffer: ReadBuffer) -> None:
    """Move past a bad record to the next header, or to the end."""
    if _load_record(buffer) is None:
        # Trust a sound length where it leads to a header: a search could find records inside the payload.
        size = HEADER.unpack(buffer.peek(HEADER.size))[0] + OVERHEAD
        following = buffer.peek(size + HEADER.size)[size:]
        if not following or framing.starts_with_header(following):
            buffer.advance(size)
            return
    buffer.advance(1)
    reach = 4096
    while len(ahead := buffer.peek(reach)) >= HEADER.size:
        header_at = framing.find_header(np.frombuffer(ahead, np.uint8))
        if header_at is not None:
            buffer.advance(header_at)
            return
        buffer.advance(len(ahead) - HEADER.size + 1)
        reach = min(2 * reach, 1 << 20)
    buffer.advance(len(ahead))
