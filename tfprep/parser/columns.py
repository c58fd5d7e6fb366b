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

from tfprep.errors import some_of
from tfprep.parser.decode import as_array, stored_list
from tfprep.parser.layout import Slot
from tfprep.parser.mismatch import MismatchError, mismatch_error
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


def columns_of_messages(specs: Sequence[FeatureSpec], messages: Sequence[SequenceExample]) -> list[Column]:
    """Return a column for each spec. Raises `MismatchError` for the first message that does not fit one."""
    contexts = [message.context.feature for message in messages]
    return [
        _sequence_column(spec, messages) if spec.sequence else _context_column(spec, messages, contexts)
        for spec in specs
    ]


def _context_column(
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
        return _ragged(_column(spec, []), [0] * count)
    if slot is None and spec.is_variable:
        return _column(spec, [None] * count)
    if slot is None:
        return defaults(spec, count)
    if slot.kind != spec.kind:
        return None
    values = _slot_values(spec, slot, block)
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
    return None if spec.default is None else _filler_column(spec, count)


def _filler_column(spec: FeatureSpec, count: int) -> Column:
    return np.repeat(spec.filler()[None], count, axis=0)


def _slot_values(spec: FeatureSpec, slot: Slot, block: NDArray[np.uint8]) -> Column | None:
    """Return the values as [N, count], or None if they do not fit the spec."""
    if spec.is_raw:
        if slot.count != 1:
            return None
        [data] = slot.strings(block)
        if not _fits(spec, data.shape[1] / spec.dtype.itemsize):
            return None
        return _from_raw(spec, data.copy())
    if not _fits(spec, slot.count):
        return None
    if slot.kind != "bytes":
        numbers = slot.numbers(block)
        return numbers if _first_overflow(spec, numbers) is None else None
    values = np.empty((len(block), slot.count), object)
    for place, strings in enumerate(slot.strings(block)):
        values[:, place] = np.array(row_bytes(strings), object)
    return values


def _tensor(spec: FeatureSpec, row: int, feature: Feature | None) -> Column:
    kind, values = stored_list(feature)
    if kind is None and spec.is_variable:
        return np.empty((0, *spec.fixed_shape), spec.dtype)
    if kind is None and spec.default is not None:
        return spec.filler()
    tensor = read_tensor(values[0]) if kind == "bytes" and len(values) == 1 else None
    if tensor is None:
        raise mismatch_error(spec, row, kind, values)
    shape = (*tensor.shape[:1], *spec.fixed_shape) if spec.is_variable else spec.fixed_shape
    shape_fits = spec.shape == (None,) or shape == tensor.shape
    if tensor.dtype != spec.dtype or not shape_fits:
        finding = f"does not fit {spec}: it holds a {tensor.dtype} tensor of shape {list(tensor.shape)}."
        raise MismatchError(row, finding, f"Try {spec.name}={tensor.dtype}@tensor:var.")
    return np.array(tensor, ndmin=int(spec.is_variable))


def _sequence_column(spec: FeatureSpec, messages: Sequence[SequenceExample]) -> Column:
    lists = [message.feature_lists.feature_list.get(spec.name) for message in messages]
    steps = [[] if feature_list is None else feature_list.feature[:] for feature_list in lists]
    counts = list(map(len, steps))
    all_steps = [step for record in steps for step in record]
    try:
        return _ragged(_column(spec, all_steps), counts)
    except MismatchError as error:
        row = _row_of(error.row, counts)
        step = error.row - sum(counts[:row])
        raise MismatchError(row, f"at step {step} {error.finding}", error.advice) from None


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
        return _ragged(values, [count // spec.size for count in counts])
    if len(values) == len(features):
        return values
    column = _filler_column(spec, len(features))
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
            count = len(values[0]) / itemsize if count == 1 else np.nan  # NaN fits no spec.
        if kind != wanted or count not in valid_counts:
            if kind == wanted and _fits(spec, count):
                valid_counts.add(count)
            elif kind or not may_be_missing:
                raise mismatch_error(spec, row, kind, values)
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


def _ragged(values: Column, counts: Sequence[int]) -> Column:
    return object_column(values[start:stop] for start, stop in pairwise(accumulate(counts, initial=0)))


def _row_of(place: int, counts: Sequence[int]) -> int:
    """Return the row of a flat position, where each row has its count of values."""
    return int(np.searchsorted(np.cumsum(counts), place, side="right"))
