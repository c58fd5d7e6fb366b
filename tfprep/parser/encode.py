"""Features to serialized Examples: one at a time, or a block of small ones at once.

The bytes are written directly. That is faster than filling a message, copies an image once, and gives the
same bytes on every version of protobuf: names in sorted order, and numbers packed.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfprep.errors import UsageError
from tfprep.parser.wire import (
    BYTES_LIST,
    FIELD_1,
    FIELD_2,
    FLOAT_LIST,
    INT64_LIST,
    pack_varints,
    varint,
    varint_widths,
)

FeatureValue: TypeAlias = bytes | str | int | float | Sequence[bytes | str | int | float] | NDArray[Any]
FeatureValues: TypeAlias = dict[str, FeatureValue]

_TEXT_TYPES = (bytes, str, bytearray, memoryview)
_INTEGER_TYPES = (int, np.integer, np.bool_)
_NUMBER_TYPES = (*_INTEGER_TYPES, float, np.floating)
_STORED_FLOAT = np.dtype("<f4")
_LIST_OF_DTYPE_KIND = {
    **dict.fromkeys("biu", INT64_LIST),
    "f": FLOAT_LIST,
    **dict.fromkeys("OSU", BYTES_LIST),
}


def encode_example(features: Mapping[str, FeatureValue]) -> bytes:
    """Return a serialized Example. Equal features give equal bytes.

    A value is bytes, text (stored as UTF-8), an integer or a float, or a list or array of one of these.
    Arrays are flattened. An empty list must be an array: its dtype (int64, float32, object) gives the type.
    """
    pieces = [b""]
    try:
        for name in sorted(features):
            pieces += _entry(name, features[name])
    except (TypeError, AttributeError, IndexError):
        _require_names("features", features)  # Only now, since a check of every record would cost speed.
        raise
    pieces[0] = _head(FIELD_1, sum(map(len, pieces)))
    return b"".join(pieces)


class SharedFeatures:
    """Features that many Examples have in common, encoded once. Each Example adds the `varying` ones."""

    def __init__(self, features: Mapping[str, FeatureValue], varying: Collection[str]) -> None:
        self._before: dict[str, bytes] = {}
        """For each varying name, the shared entries between it and the previous one."""
        self._rest = b""
        for name in sorted({*features, *varying}):
            if name in varying:
                self._before[name] = self._rest
                self._rest = b""
            else:
                self._rest += b"".join(_entry(name, features[name]))

    def encode_with(self, varying: Mapping[str, FeatureValue]) -> bytes:
        """Return the bytes that `encode_example` gives for the shared and the varying features together."""
        pieces = [b""]
        for name, before in self._before.items():
            pieces.append(before)
            pieces += _entry(name, varying[name])
        pieces.append(self._rest)
        pieces[0] = _head(FIELD_1, sum(map(len, pieces)))
        return b"".join(pieces)


def encode_sequence_example(
    context: Mapping[str, FeatureValue], feature_lists: Mapping[str, Iterable[FeatureValue]]
) -> bytes:
    """Return a serialized SequenceExample. Each feature list is a value for each step."""
    entries = []
    _require_names("feature_lists", feature_lists)
    for name in sorted(feature_lists):
        if not isinstance(feature_lists[name], Iterable):
            raise UsageError(
                f"The feature list {name!r} is {feature_lists[name]!r}. Give a value for each step."
            )
        steps = b"".join(_field(FIELD_1, _feature(name, step)) for step in feature_lists[name])
        entries.append(_field(FIELD_1, _field(FIELD_1, name.encode()) + _field(FIELD_2, steps)))
    return encode_example(context) + _field(FIELD_2, b"".join(entries))


def encode_block(columns: Mapping[str, FeatureValue]) -> list[tuple[NDArray[np.intp], NDArray[np.uint8]]]:
    """Encode N Examples at once, each to the bytes that `encode_example` gives.

    A column is uint8 [N, L] (one bytes value a record), integers [N], or anything but an array (the same
    value in every record). Integers differ in length, so the result is groups: row numbers [n], and their
    payloads [n, L].
    """
    arrays = {name: column for name, column in columns.items() if isinstance(column, np.ndarray)}
    if len({len(array) for array in arrays.values()}) != 1:
        raise ValueError("a block needs one or more arrays, all of one length")
    count = len(next(iter(arrays.values())))
    integers = {name: _as_int64(array) for name, array in arrays.items() if array.ndim == 1}

    # Records get the same layout number if each of their integers has the same width, which is below 16.
    layouts = np.zeros(count, np.intp)
    for numbers in integers.values():
        _, layouts = np.unique(layouts * 16 + varint_widths(numbers), return_inverse=True)
    groups = []
    for layout in range(layouts.max(initial=-1) + 1):
        rows = np.flatnonzero(layouts == layout)
        chosen = slice(None) if len(rows) == count else rows
        group = {name: integers.get(name, array)[chosen] for name, array in arrays.items()}
        groups.append((rows, _encode_layout({**columns, **group}, len(rows))))
    return groups


def _require_names(argument: str, features: object) -> None:
    if not isinstance(features, Mapping) or not all(isinstance(name, str) for name in features):
        raise UsageError(f"{argument} is {repr(features)[:80]}. Give a mapping from names to values.")


def _encode_layout(columns: Mapping[str, FeatureValue], count: int) -> NDArray[np.uint8]:
    """Return the payloads of records whose integers take the same room in each."""
    pieces: list[NDArray[np.uint8]] = []
    for name in sorted(columns):
        column = columns[name]
        if not isinstance(column, np.ndarray):
            pieces.append(_row(b"".join(_entry(name, column))))
        elif column.ndim == 1:
            width = int(varint_widths(column[:1])[0])
            pieces += _row(_run_head(name, INT64_LIST, width)), pack_varints(column, width)
        elif column.ndim == 2 and column.dtype == np.uint8:
            pieces += _row(_run_head(name, BYTES_LIST, column.shape[1])), column
        else:
            raise ValueError(f"column {name!r} is {column.dtype} {column.shape}, not uint8 [N, L]")
    pieces.insert(0, _row(_head(FIELD_1, sum(piece.shape[1] for piece in pieces))))
    return np.concatenate([np.broadcast_to(piece, (count, piece.shape[1])) for piece in pieces], axis=1)


def _row(constant: bytes) -> NDArray[np.uint8]:
    return np.frombuffer(constant, np.uint8)[None]


def _entry(name: str, value: FeatureValue) -> Sequence[bytes]:
    """Return the pieces of one entry in the map of features."""
    if type(value) is int:
        return _integer_entry(name, value)
    if type(value) is str and value.isascii():  # Other text may fail to encode: see `_stored_list`.
        value = value.encode()
    if type(value) is bytes:
        return _run_head(name, BYTES_LIST, len(value)), value
    if type(value) is np.ndarray and value.dtype == _STORED_FLOAT and value.size:
        return _run_head(name, FLOAT_LIST, value.nbytes), value.tobytes()
    kind, pieces = _stored_list(name, value)
    return _list_head(name, kind, sum(map(len, pieces))), *pieces


def _feature(name: str, value: FeatureValue) -> bytes:
    kind, pieces = _stored_list(name, value)
    return _field(kind, b"".join(pieces))


def _stored_list(name: str, value: FeatureValue) -> tuple[int, Sequence[bytes]]:
    """Return the kind of list that holds a value, and the pieces of its content."""
    try:
        kind, items = _typed_list(value)
        return kind, _list_content(kind, items)
    except (OverflowError, TypeError, UnicodeError) as error:
        raise UsageError(f"Feature {name!r} cannot be stored: {error}.") from error


def _typed_list(value: FeatureValue) -> tuple[int, Sequence[Any]]:
    """Return the kind of list that holds a value, and its items."""
    if type(value) is str:
        return BYTES_LIST, [value]
    items: Sequence[Any]
    if isinstance(value, np.ndarray):
        if value.dtype.kind not in _LIST_OF_DTYPE_KIND:
            raise TypeError(f"Examples have no type for {value.dtype}")
        items = value.ravel().tolist()
        if items and value.dtype.kind == "O":
            return _typed_list(items)
        return _LIST_OF_DTYPE_KIND[value.dtype.kind], items
    items = value if isinstance(value, Sequence) and not isinstance(value, _TEXT_TYPES) else [value]
    if not items:
        raise TypeError("an empty list has no type, so give an empty array of int64, float32 or object")
    for kind, types in (BYTES_LIST, _TEXT_TYPES), (INT64_LIST, _INTEGER_TYPES), (FLOAT_LIST, _NUMBER_TYPES):
        if all(isinstance(item, types) for item in items):
            return kind, items
    type_names = " and ".join(sorted({type(item).__name__ for item in items}))
    raise TypeError(f"it holds {type_names}, where a feature is a flat list of bytes, integers or floats")


def _list_content(kind: int, items: Sequence[Any]) -> Sequence[bytes]:
    if kind == BYTES_LIST:
        pieces: list[bytes] = []
        for item in items:
            data = item.encode() if isinstance(item, str) else bytes(item)
            pieces += _head(FIELD_1, len(data)), data
        return pieces
    if kind == FLOAT_LIST:
        with np.errstate(over="ignore"):  # Beyond float32 is infinity, as in protobuf.
            run = np.array(items, _STORED_FLOAT).tobytes()
    else:
        run = b"".join([varint(int(item)) for item in items])
    return (_head(FIELD_1, len(run)), run) if run else ()


def _as_int64(numbers: NDArray[Any]) -> NDArray[np.int64]:
    if numbers.dtype.kind not in "biu" or int(numbers.max(initial=0)) >= 2**63:
        raise ValueError(f"a column of {numbers.dtype} does not fit in int64")
    return numbers.astype(np.int64, copy=False)


@lru_cache(maxsize=4096)
def _integer_entry(name: str, number: int) -> tuple[bytes]:
    _, pieces = _stored_list(name, number)
    return (_list_head(name, INT64_LIST, sum(map(len, pieces))) + b"".join(pieces),)


@lru_cache(maxsize=4096)
def _run_head(name: str, kind: int, size: int) -> bytes:
    """Return an entry up to its last `size` bytes, which are one bytes value or packed numbers."""
    run = _head(FIELD_1, size)
    return _list_head(name, kind, len(run) + size) + run


@lru_cache(maxsize=4096)
def _list_head(name: str, kind: int, size: int) -> bytes:
    """Return all of an entry but the `size` bytes inside its list."""
    feature = _head(kind, size)
    entry = _field(FIELD_1, name.encode()) + _head(FIELD_2, len(feature) + size) + feature
    return _head(FIELD_1, len(entry) + size) + entry


def _field(tag: int, content: bytes) -> bytes:
    return _head(tag, len(content)) + content


@lru_cache(maxsize=4096)
def _head(tag: int, size: int) -> bytes:
    return varint(tag) + varint(size)
