"""The batches for Keras's `fit`, `evaluate` and `predict`. Importing this imports Keras."""

from collections.abc import Generator, Iterator
from typing import Any

import keras

from tfprep.batcher.adapters.pairs import TrainingPairs
from tfprep.errors import UsageError
from tfprep.parser.columns import Column

_MOST_PEEKED = 2
"""Before its first epoch, Keras builds the model on a batch, and may fetch one more ahead."""


def keras_dataset(pairs: TrainingPairs) -> Any:
    if keras.backend.backend() == "tensorflow":
        # Here Keras would treat any dimension that a PyDataset's first two batches share as fixed.
        from tfprep.batcher.adapters.tf_data import tf_dataset

        return tf_dataset(pairs)
    distribution = keras.distribution.distribution()
    if getattr(distribution, "auto_shard_dataset", False) and getattr(distribution, "num_data_shards", 1) > 1:
        raise UsageError(
            "Keras would divide these batches among its processes by index, and they have none. Give the "
            "distribution auto_shard_dataset=False, and give each process's batches a `part`."
        )
    return KerasBatches(pairs)


class KerasBatches(keras.utils.PyDataset):  # type: ignore[misc]
    """Returns the next batch and ignores the index, so that the batcher's threads can work ahead."""

    def __init__(self, pairs: TrainingPairs) -> None:
        super().__init__()
        self._pairs = pairs
        self._pass: Generator[dict[str, Column], None, None] | None = None
        self._batches_given = 0
        self._peeked: list[dict[str, Column]] | None = []
        """The first batches, kept for replay. None once Keras has read more than a peek."""
        self._replayed: list[dict[str, Column]] = []

    @property
    def num_batches(self) -> int | None:
        return self._pairs.length

    def __len__(self) -> int:
        if self._pairs.length is None:
            raise TypeError("These batches have no length: they are endless.")
        return self._pairs.length

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return map(self._pairs.paired, self._pairs.arrays())

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        if self._pass is None:
            self._pass = self._pairs.arrays()
        arrays = self._replayed.pop(0) if self._replayed else next(self._pass)
        self._batches_given += 1
        if self._batches_given > _MOST_PEEKED:
            self._peeked = None
        elif self._peeked is not None:
            self._peeked.append(arrays)
        if self._batches_given == self._pairs.length:
            self._end_pass()
        return self._pairs.paired(arrays)

    def on_epoch_end(self) -> None:
        """Start a new pass. Peeked batches are replayed and use up no epoch, so resuming is exact."""
        if self._peeked:
            self._replayed = self._peeked
            self._peeked = None
            self._batches_given = 0
        elif self._batches_given and self._pairs.length is not None:
            self._end_pass()

    on_epoch_begin = on_epoch_end

    def _end_pass(self) -> None:
        if self._pass:
            self._pass.close()
        self._pass = None
        self._batches_given = 0
        self._peeked = None
        self._replayed = []
