"""The protobuf wire format, as far as Examples use it."""

import numpy as np
from numpy.typing import NDArray

from tfprep.parser.spec import Kind

# The tags of the first two fields of any message, where a length and that many bytes follow.
FIELD_1 = 0x0A
FIELD_2 = 0x12

# The tags of the three kinds of list in a Feature.
BYTES_LIST = 0x0A
FLOAT_LIST = 0x12
INT64_LIST = 0x1A
KINDS: dict[int, Kind] = {BYTES_LIST: "bytes", FLOAT_LIST: "float32", INT64_LIST: "int64"}

LONGEST_VARINT = 10
LONGEST_LENGTH = 4
"""The most bytes of a field's length that are read without protobuf: enough for 256 MB."""

_ONE_BYTE = [bytes([number]) for number in range(0x80)]
_SHIFTS = np.arange(0, 70, 7, dtype=np.uint64)
_WIDTH_STEPS = np.uint64(1) << _SHIFTS[1:]


def varint(number: int) -> bytes:
    """Encode an int64 in seven-bit groups. A negative one takes ten bytes."""
    if 0 <= number < 0x80:
        return _ONE_BYTE[number]
    if not -(2**63) <= number < 2**63:
        raise OverflowError(f"{number} does not fit in int64")
    number %= 2**64
    groups = bytearray()
    while number >= 0x80:
        groups.append(number & 0x7F | 0x80)
        number >>= 7
    groups.append(number)
    return bytes(groups)


def varint_widths(numbers: NDArray[np.int64]) -> NDArray[np.intp]:
    """Return how many bytes each number takes."""
    return np.searchsorted(_WIDTH_STEPS, numbers.view(np.uint64), side="right") + 1


def pack_varints(numbers: NDArray[np.int64], width: int) -> NDArray[np.uint8]:
    """Encode [N] numbers that all take `width` bytes, as [N, width]."""
    groups = (numbers.view(np.uint64)[:, None] >> _SHIFTS[:width]).astype(np.uint8)
    groups[:, :-1] |= 0x80
    return groups


def unpack_varints(groups: NDArray[np.uint8]) -> NDArray[np.int64]:
    """Decode [..., width] bytes to [...] numbers."""
    if groups.shape[-1] == 1:
        return groups[..., 0].astype(np.int64)
    shifted = (groups & 0x7F).astype(np.uint64) << _SHIFTS[: groups.shape[-1]]
    numbers: NDArray[np.uint64] = np.bitwise_or.reduce(shifted, axis=-1)
    return numbers.view(np.int64)


def row_bytes(block: NDArray[np.uint8]) -> list[bytes]:
    """Return each row of [N, L] as bytes."""
    if block.shape[1] == 0:
        return [b""] * len(block)
    rows: list[bytes] = block.view(f"V{block.shape[1]}")[:, 0].tolist()
    return rows
