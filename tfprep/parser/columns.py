"""One feature of many records as one array, the first axis being the record.

A fixed-length feature gives a dense array. A variable-length one, or a feature list, gives a ragged array:
one of dtype `object` that holds an array for each record.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import accumulate, pairwise
from operator import attrgetter, itemgetter
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfprep.errors import DataError, counted, some_of
from tfprep.parser.decode import as_array, stored_list
from tfprep.parser.layout import Slot
from tfprep.parser.spec import FeatureSpec, Kind, object_column
from tfprep.parser.tensors import read_tensor
from tfprep.parser.wire import row_bytes
from tfprep.protos.example import Feature, SequenceExample

Column: TypeAlias = NDArray[Any]

_STORED_VALUES = {
    "bytes": attrgetter("bytes_list.value"),
    "int64": attrgetter("int64_list.value"),
    "float32": attrgetter("float_list.value"),
}
_WHOLE_LIST = itemgetter(slice(None))


class RowError(DataError):
    """One of several records does not fit. `reason` continues a sentence about the record at `row`."""

    def __init__(self, row: int, reason: str) -> None:
        super().__init__(row, reason)
        self.row = row
        self.reason = reason

    def __str__(self) -> str:
        return f"Record {self.row} {self.reason}"


class MismatchError(RowError):
    """A feature is not what its spec says. `advice` is for the person who wrote the spec."""

    def __init__(self, row: int, finding: str, advice: str) -> None:
        super().__init__(row, f"{finding} {advice}")
        self.args = row, finding, advice
        self.finding = finding
        self.advice = advice


def columns_of_messages(specs: Sequence[FeatureSpec], messages: Sequence[SequenceExample]) -> list[Column]:
    """Return a column for each spec. Raises `MismatchError` for the first message that does not fit one."""
    contexts = [message.context.feature for message in messages]
    return [
        _sequences(spec, messages) if spec.sequence else _plain_column(spec, messages, contexts)
        for spec in specs
    ]


def _plain_column(
    spec: FeatureSpec, messages: Sequence[SequenceExample], contexts: Sequence[Mapping[str, Feature]]
) -> Column:
    name = spec.name
    features = [context[name] if name in context else None for context in contexts]  # noqa: SIM401 (slower)
    try:
        return _column(spec, features)
    except MismatchError as error:
        if features[error.row] is not None:
            raise
        message = messages[error.row]
        names = sorted({*message.context.feature, *message.feature_lists.feature_list})
        advice = f"The record has {some_of(names, 12) or 'no features'}. {error.advice}"
        raise MismatchError(error.row, error.finding, advice) from None


def column_of_block(spec: FeatureSpec, slot: Slot | None, block: NDArray[np.uint8]) -> Column | None:
    """Return the column from payloads of one layout. None if in doubt, so that protobuf decides."""
    count = len(block)
    if spec.stored == "tensor":
        return None
    if spec.sequence:
        return _split(_column(spec, []), [0] * count)
    if slot is None and spec.is_variable:
        return _column(spec, [None] * count)
    if slot is None:
        return defaults(spec, count)
    values = _slot_values(spec, slot, block) if slot.kind == spec.kind else None
    if values is None:
        return None
    values = _cast(spec, values)
    if spec.is_variable:
        return object_column(values.reshape(count, values.shape[1] // spec.size, *spec.fixed_shape))
    return values.reshape(count, *spec.fixed_shape)


def column_of_single_values(spec: FeatureSpec, kind: Kind, values: Column) -> Column | None:
    """Return the column for a spec of one value. None if the values are of another kind, or overflow."""
    if kind != spec.kind or _first_overflow(spec, values) is not None:
        return None
    return _cast(spec, values)


def defaults(spec: FeatureSpec, count: int) -> Column | None:
    """Return the column for records that lack a fixed-length feature. None if it has no default."""
    return None if spec.default is None else np.repeat(spec.filler()[None], count, axis=0)


def padded(spec: FeatureSpec, column: Column) -> Column:
    """Return the column as a dense array, each variable axis as long as its longest."""
    if spec.stored == "tensor" and spec.shape == (None,) and not spec.sequence:
        return _padded_tensors(spec, column)
    if spec.sequence and spec.is_variable:
        longest = max((len(step) for steps in column for step in steps), default=0)
        records = [_stacked(spec, steps, (longest,)) for steps in column]
        return _stacked(spec, records, (_longest(column), longest))
    if spec.sequence or spec.is_variable:
        return _stacked(spec, column, (_longest(column),))
    return column


def _slot_values(spec: FeatureSpec, slot: Slot, block: NDArray[np.uint8]) -> Column | None:
    """Return the values as [N, count], or None if they do not fit the spec."""
    if spec.is_raw:
        if slot.count != 1:
            return None
        [data] = slot.strings(block)
        return _from_raw(spec, data.copy()) if _fits(spec, data.shape[1] / spec.dtype.itemsize) else None
    if not _fits(spec, slot.count):
        return None
    if slot.kind != "bytes":
        numbers = slot.numbers(block)
        return numbers if _first_overflow(spec, numbers) is None else None
    values = np.empty((len(block), slot.count), object)
    for place, strings in enumerate(slot.strings(block)):
        values[:, place] = np.array(row_bytes(strings), object)
    return values


def _longest(column: Column) -> int:
    return max(map(len, column), default=0)


def _stacked(spec: FeatureSpec, arrays: Sequence[Column] | Column, lengths: tuple[int, ...]) -> Column:
    dense = np.empty((len(arrays), *lengths, *spec.fixed_shape), spec.dtype)
    dense[...] = spec.filler()
    for row, array in enumerate(arrays):
        dense[row, : len(array)] = array
    return dense


def _padded_tensors(spec: FeatureSpec, tensors: Column) -> Column:
    axes = max((tensor.ndim for tensor in tensors), default=1)
    arrays = [tensor.reshape(tensor.shape + (1,) * (axes - tensor.ndim)) for tensor in tensors]
    shape = np.max([(0,) * axes, *(array.shape for array in arrays)], axis=0).tolist()
    dense = np.full((len(arrays), *shape), spec.filler(), spec.dtype)
    for row, array in enumerate(arrays):
        dense[row][tuple(map(slice, array.shape))] = array
    return dense


def _tensor(spec: FeatureSpec, row: int, feature: Feature | None) -> Column:
    kind, values = stored_list(feature)
    if kind is None and spec.is_variable:
        return np.empty((0, *spec.fixed_shape), spec.dtype)
    if kind is None and spec.default is not None:
        return spec.filler()
    tensor = read_tensor(values[0]) if kind == "bytes" and len(values) == 1 else None
    if tensor is None:
        raise _mismatch(spec, row, kind, values)
    shape = (*tensor.shape[:1], *spec.fixed_shape) if spec.is_variable else spec.fixed_shape
    if tensor.dtype != spec.dtype or not (spec.shape == (None,) or shape == tensor.shape):
        finding = f"does not fit {spec}: it holds a {tensor.dtype} tensor of shape {list(tensor.shape)}."
        raise MismatchError(row, finding, f"Try {spec.name}={tensor.dtype}@tensor:var.")
    return np.array(tensor, ndmin=int(spec.is_variable))


def _sequences(spec: FeatureSpec, messages: Sequence[SequenceExample]) -> Column:
    lists = [message.feature_lists.feature_list.get(spec.name) for message in messages]
    steps = [[] if feature_list is None else feature_list.feature[:] for feature_list in lists]
    counts = list(map(len, steps))
    try:
        return _split(_column(spec, [step for record in steps for step in record]), counts)
    except MismatchError as error:
        row = _row_of(error.row, counts)
        finding = f"at step {error.row - sum(counts[:row])} {error.finding}"
        raise MismatchError(row, finding, error.advice) from None


def _column(spec: FeatureSpec, features: Sequence[Feature | None]) -> Column:
    if spec.stored == "tensor":
        tensors = [_tensor(spec, row, feature) for row, feature in enumerate(features)]
        if spec.is_variable:
            return object_column(tensors)
        return np.array(tensors, spec.dtype).reshape(-1, *spec.fixed_shape)
    flat, counts = _flattened(spec, features)
    if spec.is_raw:
        values = _from_raw(spec, np.frombuffer(bytearray().join(flat), np.uint8))
    else:
        values = as_array(spec.kind, flat)
        place = _first_overflow(spec, values)
        if place is not None:
            value = values[place]
            finding = f"has the value {value} in feature {spec.name!r}, which does not fit in {spec.type}."
            raise MismatchError(_row_of(place, counts), finding, "Use int64.")
    values = _cast(spec, values).reshape(-1, *spec.fixed_shape)
    if spec.is_variable:
        return _split(values, [count // spec.size for count in counts])
    if len(values) == len(features):
        return values
    column = np.repeat(spec.filler()[None], len(features), axis=0)
    column[np.flatnonzero(counts)] = values
    return column


def _flattened(spec: FeatureSpec, features: Sequence[Feature | None]) -> tuple[list[Any], list[int]]:
    """Return all the stored values, and how many parsed values each feature gives."""
    if not (spec.is_raw or spec.shape):  # The commonest kind, in a third of the time.
        # It fails if a feature is absent, or has no single value of this kind.
        with suppress(AttributeError, ValueError):
            stored = map(_STORED_VALUES[spec.kind], features)
            return [value for [value] in map(_WHOLE_LIST, stored)], [1] * len(features)
    flat: list[Any] = []
    counts = []
    wanted = spec.kind
    is_raw = spec.is_raw
    itemsize = spec.dtype.itemsize
    may_be_missing = spec.is_variable or spec.default is not None
    valid_counts = set()
    for row, (kind, values) in enumerate(map(stored_list, features)):
        values = values[:]
        count: float = len(values)
        if is_raw and kind == wanted and count:
            count = len(values[0]) / itemsize if count == 1 else np.nan
        if kind != wanted or count not in valid_counts:
            if kind == wanted and _fits(spec, count):
                valid_counts.add(count)
            elif kind or not may_be_missing:
                raise _mismatch(spec, row, kind, values)
        flat += values
        counts.append(int(count))
    return flat, counts


def _fits(spec: FeatureSpec, count: float) -> bool:
    return count % spec.size == 0 if spec.is_variable else count == spec.size


def _from_raw(spec: FeatureSpec, data: NDArray[np.uint8]) -> Column:
    return data.astype(np.bool_) if spec.type == "bool" else data.view(spec.dtype.newbyteorder("<"))


def _first_overflow(spec: FeatureSpec, values: Column) -> int | None:
    """Return the flat position of the first integer that the cast would wrap around."""
    if spec.dtype.kind not in "iu" or spec.dtype == values.dtype:
        return None
    outside = values.astype(spec.dtype) != values
    return int(outside.argmax()) if outside.any() else None


def _cast(spec: FeatureSpec, values: Column) -> Column:
    if values.dtype == spec.dtype:
        return values
    with np.errstate(over="ignore", invalid="ignore"):  # Beyond float16 is infinity, as in TensorFlow.
        return values.astype(spec.dtype)


def _split(values: Column, counts: Sequence[int]) -> Column:
    return object_column(values[start:stop] for start, stop in pairwise(accumulate(counts, initial=0)))


def _row_of(place: int, counts: Sequence[int]) -> int:
    return int(np.searchsorted(np.cumsum(counts), place, side="right"))


def _mismatch(spec: FeatureSpec, row: int, kind: Kind | None, values: Sequence[Any]) -> MismatchError:
    if kind is None:
        actual = "that it is missing"
        advice = f"Check the name, or allow for that with {FeatureSpec(spec.name, spec.kind, (None,))}."
    elif kind == "bytes" and len(values) == 1:
        size = len(values[0])
        actual = f"one bytes value of {counted(size, 'byte')}"
        advice = f"Try {spec.name}=bytes, or {spec.name}=uint8:{size or 'var'} for its bytes as numbers."
    else:
        actual = counted(len(values), f"{kind} value")
        shape = () if len(values) == 1 else (None,)
        advice = f"Try {FeatureSpec(spec.name, kind, shape)}"
        if kind == "int64" and kind != spec.kind and spec.dtype != object:
            advice += f", or {FeatureSpec(spec.name, spec.type, shape, stored=kind)} to cast"
        advice += "."
    finding = f"does not fit {spec}: expected {_expected(spec)} in feature {spec.name!r}, found {actual}."
    return MismatchError(row, finding, advice)


def _expected(spec: FeatureSpec) -> str:
    """Describe what a record must hold to fit the spec."""
    if spec.stored == "tensor":
        return "one serialized tensor"
    if spec.is_raw:
        size = counted(spec.size * spec.dtype.itemsize, "byte")
        return f"one bytes value of {'a multiple of ' if spec.is_variable else ''}{size}"
    if not spec.is_variable:
        return counted(spec.size, f"{spec.kind} value")
    return f"{spec.kind} values in groups of {spec.size:,}" if spec.size > 1 else f"{spec.kind} values"
