"""Reading many Examples of any lengths at once, where each feature has one value, as in image records.

NumPy steps through all the payloads together, a field at a time, and bytes values stay where they are.
A payload that differs from the first in its names, their order or their kinds is left to protobuf.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfprep.byte_ranges import ByteRanges
from tfprep.parser.spec import Kind
from tfprep.parser.wire import (
    FIELD_1,
    FIELD_2,
    FLOAT_LIST,
    INT64_LIST,
    KINDS,
    LONGEST_LENGTH,
    LONGEST_VARINT,
    unpack_varints,
)

_MOST_FEATURES = 64
_Places: TypeAlias = NDArray[np.int64]


class SingleValues(NamedTuple):
    rows: NDArray[np.intp]
    """The payloads that were read."""
    features: dict[str, tuple[Kind, NDArray[Any] | ByteRanges]]


def read_single_values(payloads: ByteRanges) -> SingleValues | None:
    """Read the payloads that have the first one's features, with one value in each.

    Returns None unless the first payload is such an Example, written as common writers write it.
    """
    walker = _FieldWalker(payloads)
    at, end = walker.field(payloads.starts[None], FIELD_1)
    walker.require(end == payloads.stops)
    entries: list[tuple[_Places, _Places]] = []
    while at[0, 0] < end[0, 0] and len(entries) < _MOST_FEATURES:
        entries.append(walker.field(at, FIELD_1))
        at = entries[-1][1]
    walker.require(at == end)
    if not (entries and walker.valid[0]):
        return None

    # From here on, a row of each array is a feature, and a column is a payload.
    starts, stops = map(np.concatenate, zip(*entries, strict=True))
    name_starts, name_stops = walker.field(starts, FIELD_1)
    at = walker.last_field(name_stops, FIELD_2, stops)
    tags = walker.bytes_at(at[:, 0])
    at = walker.last_field(at, tags[:, None], stops)  # Into the list of values.
    at = walker.last_field(at, FIELD_1, stops)  # Into its one value, or its packed numbers.
    walker.require((stops - at)[tags == FLOAT_LIST] == 4)
    integers = iter(walker.varints(at[tags == INT64_LIST], stops[tags == INT64_LIST]))
    if not walker.valid[0] or not set(tags.tolist()) <= KINDS.keys():
        return None
    names = walker.common_strings(name_starts, name_stops)
    if not all(map(bytes.isascii, names)):
        return None

    rows = np.flatnonzero(walker.valid)
    singles = SingleValues(rows, {})
    for place, (name, tag) in enumerate(zip(names, tags.tolist(), strict=True)):
        values: NDArray[Any] | ByteRanges = ByteRanges(payloads.data, at[place], stops[place])
        if tag == INT64_LIST:
            values = next(integers)
        elif tag == FLOAT_LIST:
            values = walker.bytes_at(at[place, :, None] + np.arange(4)).view("<f4")[:, 0]
        singles.features[name.decode()] = KINDS[tag], values[rows]
    return singles


class _FieldWalker:
    """Reads at places [features, payloads], and notes the payloads that break an expectation.

    Its results for those payloads are meaningless, but it never reads outside the buffer.
    """

    def __init__(self, payloads: ByteRanges) -> None:
        self._data = payloads.data
        self.valid = np.ones(len(payloads), np.bool_)

    def require(self, truths: NDArray[np.bool_]) -> None:
        self.valid &= truths.all(axis=0)

    def bytes_at(self, places: _Places) -> NDArray[np.uint8]:
        return self._data.take(places, mode="clip")

    def field(self, at: _Places, tag: int | NDArray[np.uint8]) -> tuple[_Places, _Places]:
        """Return where the content of the field at each place starts and stops."""
        has_tag = self.bytes_at(at) == tag
        at = at + 1
        byte = self.bytes_at(at)
        length = (byte & 0x7F).astype(np.int64)
        goes_on = byte >= 0x80
        for shift in range(7, 7 * LONGEST_LENGTH, 7):
            if not goes_on.any():
                break
            at += goes_on
            byte = self.bytes_at(at) * goes_on
            length |= (byte & 0x7F).astype(np.int64) << shift
            goes_on = byte >= 0x80
        self.require(has_tag > goes_on)  # `has_tag & ~goes_on` in one pass.
        at += 1
        return at, at + length

    def last_field(self, at: _Places, tag: int | NDArray[np.uint8], ends: _Places) -> _Places:
        """Return the start of a field's content, and require that the field ends its message."""
        starts, stops = self.field(at, tag)
        self.require(stops == ends)
        return starts

    def varints(self, starts: _Places, stops: _Places) -> NDArray[np.int64]:
        """Return the one number that must fill each range."""
        last = (stops - starts - 1)[..., None]
        offsets = np.arange(last.max(initial=0).clip(max=LONGEST_VARINT - 1) + 1)
        groups = self.bytes_at(starts[..., None] + offsets) * (offsets <= last)
        self.require(((groups >= 0x80) == (offsets < last)).all(axis=2))
        self.require((starts < stops) & (stops - starts <= LONGEST_VARINT))
        return unpack_varints(groups)

    def common_strings(self, starts: _Places, stops: _Places) -> list[bytes]:
        """Return the first payload's strings, which the others must have too."""
        lengths = stops - starts
        self.require(lengths == lengths[:, :1])
        for feature_starts, length in zip(starts, lengths[:, 0].tolist(), strict=True):
            feature_starts = np.where(self.valid, feature_starts, feature_starts[0])
            strings = ByteRanges(self._data, feature_starts, feature_starts + length).block()
            self.require((strings == strings[0]).T)
        return ByteRanges(self._data, starts[:, 0], stops[:, 0]).copies()
