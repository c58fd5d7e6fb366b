"""Pads a ragged column to a dense array."""

from collections.abc import Sequence

import numpy as np

from tfprep.parser.columns import Column
from tfprep.parser.spec import FeatureSpec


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


def _longest(column: Column) -> int:
    return max(map(len, column), default=0)


def _stacked(spec: FeatureSpec, arrays: Sequence[Column] | Column, lengths: tuple[int, ...]) -> Column:
    """Return the arrays as [N, *lengths, *fixed shape], padded with the spec's filler."""
    dense = np.empty((len(arrays), *lengths, *spec.fixed_shape), spec.dtype)
    dense[...] = spec.filler()
    for row, array in enumerate(arrays):
        dense[row, : len(array)] = array
    return dense


def _padded_tensors(spec: FeatureSpec, tensors: Column) -> Column:
    """Pad tensors of any shapes on every axis. One with fewer axes first gains trailing axes of length 1."""
    axes = max((tensor.ndim for tensor in tensors), default=1)
    arrays = [tensor.reshape(tensor.shape + (1,) * (axes - tensor.ndim)) for tensor in tensors]
    shape = np.max([(0,) * axes, *(array.shape for array in arrays)], axis=0).tolist()
    dense = np.full((len(arrays), *shape), spec.filler(), spec.dtype)
    for row, array in enumerate(arrays):
        corner = tuple(map(slice, array.shape))
        dense[row][corner] = array
    return dense
