"""The caller's own function, applied to each sample of a batch."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfprep.batcher.options import Transform
from tfprep.batcher.order.chunk import CheckStop, SampleSeeds
from tfprep.errors import UsageError, some_of
from tfprep.parser.columns import Column
from tfprep.parser.spec import object_column


class TransformError(Exception):
    """Wraps a transform's exception with its row, so that the assembler can name the record."""

    def __init__(self, row: int) -> None:
        super().__init__(row)
        self.row = row


@dataclass(frozen=True)
class SampleTransform:
    function: Transform
    images: Collection[str]
    variable: Collection[str]
    """The keys that stay ragged even where all samples of a batch agree on their length."""
    paired: Collection[str] = ()
    """Keys that must stay equal in length, such as boxes and their labels."""

    def apply(
        self, batch: Mapping[str, Column], seeds: SampleSeeds, check_stop: CheckStop
    ) -> dict[str, Column]:
        """Return the batch with the function applied to each sample. Raises `TransformError`."""
        samples: list[dict[str, Any]] = []
        for row in range(len(seeds)):
            check_stop()
            try:
                samples.append(self._transformed(_sample_at(batch, row), seeds.generator(row)))
                _require_same_keys(samples[-1], samples[0])
            except Exception as error:
                raise TransformError(row) from error
        return {key: self._column(key, [sample[key] for sample in samples]) for key in samples[0]}

    def _transformed(self, given: dict[str, Any], rng: np.random.Generator) -> dict[str, Any]:
        result = self.function(dict(given), rng)
        if not isinstance(result, Mapping) or not result:
            raise UsageError(f"transform returned {repr(result)[:80]}. Return the sample, which is a dict.")
        sample = dict(result)
        for key in sample.keys() & self.variable:
            sample[key] = _as_array_like(given[key], sample[key])
        for key in sample.keys() & self.images:
            sample[key] = _image(key, sample[key])
        lengths = {key: len(sample[key]) for key in self.paired if key in sample}
        if len(set(lengths.values())) > 1:
            given_lengths = {len(given[key]) for key in lengths}
            if len(given_lengths) == 1:  # Otherwise the record is at fault, and not the transform.
                counts = " and ".join(f"{length} {key}" for key, length in lengths.items())
                raise UsageError(f"transform returned {counts}. Drop or add them together.")
        return sample

    def _column(self, key: str, values: Sequence[Any]) -> Column:
        if isinstance(values[0], str | bytes):
            return np.fromiter(values, object)
        arrays = list(map(np.asarray, values))
        if key in self.variable or len({array.shape for array in arrays}) > 1:
            return object_column(arrays)
        return np.stack(arrays)


def writable(array: Column) -> Column:
    """Return the array, or a copy unless it is contiguous and may be written to."""
    return np.require(array, None, ("C", "W"))


def _sample_at(batch: Mapping[str, Column], row: int) -> dict[str, Any]:
    sample = {}
    for key, column in batch.items():
        value = column[row]
        sample[key] = writable(value) if isinstance(value, np.ndarray) else value
    return sample


def _as_array_like(given: Column, value: Any) -> Column:
    """Give a list the type and axes of the array that it replaces. Libraries return lists of objects."""
    array = value if isinstance(value, np.ndarray) and value.size else np.asarray(value, given.dtype)
    return array.reshape(0, *given.shape[1:]) if array.shape == (0,) else array


def _image(key: str, value: Any) -> Column:
    pixels = np.asarray(value)
    if pixels.ndim not in (2, 3):
        raise UsageError(f"transform returned {key!r} with the shape {pixels.shape}. Keep it [H, W, C].")
    return np.atleast_3d(pixels)


def _require_same_keys(keys: Iterable[str], first: Iterable[str]) -> None:
    differing = sorted(map(repr, {*keys} ^ {*first}))
    if differing:
        raise UsageError(
            f"transform returned {some_of(differing)} for only some samples. Return the same keys for all."
        )
