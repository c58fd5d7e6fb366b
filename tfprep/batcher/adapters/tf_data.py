"""The batches as a `tf.data.Dataset`. Importing this imports TensorFlow."""

import ctypes
import itertools
import platform
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

import tensorflow as tf

from tfprep.batcher.adapters.pairs import TrainingPairs
from tfprep.parser.columns import Column

_M_MMAP_THRESHOLD = -3
_GLIBC_MOST_REUSED_BYTES = 32 << 20


def tf_dataset(pairs: TrainingPairs) -> Any:
    passes = _Passes(pairs)
    length = tf.data.INFINITE_CARDINALITY if pairs.length is None else pairs.length
    # The generator gives only a number for each pass, since TensorFlow copies whatever a generator yields.
    numbers = tf.data.Dataset.from_generator(passes.open, output_signature=tf.TensorSpec((), tf.int64))
    dataset = numbers.flat_map(lambda number: tf.data.Dataset.from_tensors(number).repeat(length))
    dataset = _mapped_in_place(dataset, lambda number: _next_pair(pairs, passes, number))
    options = tf.data.Options()
    options.autotune.enabled = False  # It has nothing to tune here, and can idle for seconds after each pass.
    return dataset.apply(tf.data.experimental.assert_cardinality(length)).with_options(options)


def _mapped_in_place(dataset: Any, function: Callable[[Any], Any]) -> Any:
    """Like `dataset.map`, but on the thread that asks. A hop to TensorFlow's pool takes about 0.1 ms."""
    traced = tf.function(function, autograph=False).get_concrete_function(dataset.element_spec)
    element_spec = tf.nest.map_structure(
        lambda it: tf.TensorSpec(it.shape, it.dtype), traced.structured_outputs
    )
    mapped = tf.raw_ops.MapDataset(
        input_dataset=tf.data.experimental.to_variant(dataset),
        other_arguments=traced.captured_inputs,
        f=traced,
        output_types=[tensor.dtype for tensor in traced.outputs],
        output_shapes=[tensor.shape for tensor in traced.outputs],
        use_inter_op_parallelism=False,
    )
    result = tf.data.experimental.from_variant(mapped, element_spec)
    result.made_from = dataset, traced  # TensorFlow forgets a function once Python has dropped it.
    return result


class _Passes:
    """The passes that are running, each under a number. A dataset may have several iterators at once."""

    def __init__(self, pairs: TrainingPairs) -> None:
        self._pairs = pairs
        self._numbers = itertools.count()
        self._running: dict[int, Iterator[dict[str, Column]]] = {}

    def open(self) -> Iterator[int]:
        """Yield the number of a new pass, which lasts as long as this generator."""
        _restore_memory_reuse()
        number = next(self._numbers)
        with closing(self._pairs.arrays()) as arrays:
            self._running[number] = arrays
            try:
                yield number
            finally:
                del self._running[number]

    def next_arrays(self, number: int) -> list[Column]:
        arrays = next(self._running[number])
        types = self._pairs.types
        return [arrays[key].astype(array_type.dtype, copy=False) for key, array_type in types.items()]


def _restore_memory_reuse() -> None:
    """Have glibc reuse freed blocks of up to 32 MB, as it does when it is left alone.

    On Python 3.11, `from_generator` lowers that limit to 128 kB for the whole process. Every array is then
    mapped anew, and batches of small images take three times as long.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, _GLIBC_MOST_REUSED_BYTES)


def _next_pair(pairs: TrainingPairs, passes: _Passes, number: Any) -> Any:
    dtypes = [tf.as_dtype(array_type.dtype) for array_type in pairs.types.values()]
    tensors = tf.nest.flatten(tf.numpy_function(passes.next_arrays, [number], dtypes))
    shaped = {}
    for (key, array_type), tensor in zip(pairs.types.items(), tensors, strict=True):
        shaped[key] = tf.ensure_shape(tensor, array_type.shape)
    pair = pairs.paired(shaped)
    return pair if pairs.y_keys else pair[0]
