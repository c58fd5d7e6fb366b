"""The places of the values in Examples that differ in nothing else, so that NumPy can read many at once.

A layout is learned from one payload. Another payload of that length has the same layout if it has the same
tags, lengths and names, and its integers end in the same places. Anything unusual is left to protobuf.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tfprep.parser.spec import Kind
from tfprep.parser.wire import FIELD_1, FIELD_2, KINDS, LONGEST_LENGTH, LONGEST_VARINT, unpack_varints

_UNPACKED_INT64, _UNPACKED_FLOAT = 0x08, 0x0D
_LONGEST_COMPARED_VALUE = 64  # Masking out a shorter one costs less than cutting it out.


class _FieldSpan(NamedTuple):
    start: int
    stop: int


class _UnusualError(Exception):
    """Damaged, or valid in a way that no common writer uses."""


@dataclass(frozen=True)
class Slot:
    """Where the values of one feature lie."""

    kind: Kind
    count: int
    runs: tuple[tuple[int, int, int], ...]
    """The start, the number and the width of values that follow one another."""

    def numbers(self, block: NDArray[np.uint8]) -> NDArray[Any]:
        """Return the int64 or float32 values as [N, count]."""
        parts = [np.empty((len(block), 0), self.kind)] if not self.runs else []
        for start, count, width in self.runs:
            run = block[:, start : start + count * width]
            if self.kind == "float32":
                parts.append(run.copy().view("<f4"))
            else:
                parts.append(unpack_varints(run.reshape(-1, count, width)))
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

    def strings(self, block: NDArray[np.uint8]) -> list[NDArray[np.uint8]]:
        """Return a view [N, width] of each bytes value."""
        return [block[:, start : start + width] for start, _, width in self.runs]


@dataclass(frozen=True)
class ExampleLayout:
    slots: Mapping[str, Slot]
    """By feature name. A feature of no kind has no slot."""
    _compared: Sequence[slice]
    """The parts of a payload that `matches` compares: everything except long values."""
    _mask: NDArray[np.uint8]
    _expected: NDArray[np.uint8]

    @classmethod
    def learn(cls, payload: bytes) -> Self | None:
        """Return the layout of a payload, or None unless it is an Example as common writers write it."""
        try:
            features = _read_example(payload)
        except (_UnusualError, UnicodeDecodeError):
            return None
        # The mask selects the bits that must match: all outside the values, and varints' continuation bits.
        mask = np.full(len(payload), 0xFF, np.uint8)
        for kind, spans in features.values():
            for start, stop in spans:
                mask[start:stop] = 0x80 if kind == "int64" else 0
        columns = np.flatnonzero(mask)
        runs = np.split(columns, np.flatnonzero(np.diff(columns) > _LONGEST_COMPARED_VALUE) + 1)
        compared = [slice(int(run[0]), int(run[-1]) + 1) for run in runs]
        slots = {name: _slot(kind, spans) for name, (kind, spans) in features.items() if kind}
        both = np.stack([mask, np.frombuffer(payload, np.uint8) & mask])
        compared_mask, expected = np.hstack([both[:, run] for run in compared])
        return cls(slots, compared, compared_mask, expected)

    def matches(self, block: NDArray[np.uint8]) -> NDArray[np.bool_]:
        """Return which of the [N, L] payloads have this layout."""
        differs = np.hstack([block[:, run] for run in self._compared])
        differs &= self._mask
        differs ^= self._expected
        return np.asarray(~differs.any(axis=1)) if differs.any() else np.ones(len(block), np.bool_)


def _slot(kind: Kind, spans: Sequence[_FieldSpan]) -> Slot:
    runs: list[tuple[int, int, int]] = []
    end = 0
    for start, stop in spans:
        if start == end and runs[-1][2] == stop - start:
            run_start, count, width = runs[-1]
            runs[-1] = run_start, count + 1, width
        else:
            runs.append((start, 1, stop - start))
        end = stop
    return Slot(kind, len(spans), tuple(runs))


def _read_example(data: bytes) -> dict[str, tuple[Kind | None, list[_FieldSpan]]]:
    features: dict[str, tuple[Kind | None, list[_FieldSpan]]] = {}
    [entries] = _exact_fields(data, _FieldSpan(0, len(data)), FIELD_1)
    for tag, entry in _fields(data, entries):
        if tag != FIELD_1:
            raise _UnusualError
        key, feature = _exact_fields(data, entry, FIELD_1, FIELD_2)
        name = data[key.start : key.stop].decode()
        if name in features:
            raise _UnusualError
        features[name] = _read_feature(data, feature)
    return features


def _read_feature(data: bytes, feature: _FieldSpan) -> tuple[Kind | None, list[_FieldSpan]]:
    lists = list(_fields(data, feature))
    if not lists:
        return None, []
    list_tag, content = lists[0]
    kind = KINDS.get(list_tag)
    if len(lists) > 1 or kind is None:
        raise _UnusualError
    spans: list[_FieldSpan] = []
    for tag, field in _fields(data, content):
        if (kind, tag) in (("bytes", FIELD_1), ("int64", _UNPACKED_INT64), ("float32", _UNPACKED_FLOAT)):
            spans.append(field)
        elif (kind, tag) == ("int64", FIELD_1):
            spans += _varints(data, field)
        elif (kind, tag) == ("float32", FIELD_1) and (field.stop - field.start) % 4 == 0:
            spans += (_FieldSpan(start, start + 4) for start in range(field.start, field.stop, 4))
        else:
            raise _UnusualError
    return kind, spans


def _exact_fields(data: bytes, message: _FieldSpan, *tags: int) -> list[_FieldSpan]:
    """Return the contents of a message that has exactly these fields, in this order."""
    fields = list(_fields(data, message))
    if tuple(tag for tag, _ in fields) != tags:
        raise _UnusualError
    return [span for _, span in fields]


def _fields(data: bytes, message: _FieldSpan) -> Iterator[tuple[int, _FieldSpan]]:
    """Yield the tag and the content of each field."""
    at, end = message
    while at < end:
        tag = data[at]
        start = at + 1
        if tag == _UNPACKED_INT64:
            at = _varint_end(data, start, min(end, start + LONGEST_VARINT))
        elif tag == _UNPACKED_FLOAT:
            at = start + 4
        elif tag in KINDS:
            length = data[start : _varint_end(data, start, min(end, start + LONGEST_LENGTH))]
            start += len(length)
            at = start + sum((byte & 0x7F) << 7 * place for place, byte in enumerate(length))
        else:
            raise _UnusualError
        if at > end:
            raise _UnusualError
        yield tag, _FieldSpan(start, at)


def _varints(data: bytes, run: _FieldSpan) -> Iterator[_FieldSpan]:
    at, end = run
    while at < end:
        start = at
        at = _varint_end(data, start, min(end, start + LONGEST_VARINT))
        yield _FieldSpan(start, at)


def _varint_end(data: bytes, start: int, limit: int) -> int:
    for at in range(start, limit):
        if data[at] < 0x80:
            return at + 1
    raise _UnusualError
