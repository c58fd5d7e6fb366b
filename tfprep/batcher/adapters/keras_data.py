"""The batches for Keras's `fit`, `evaluate` and `predict`. Importing this imports Keras."""

from collections.abc import Generator, Iterator
from typing import Any

import keras

from tfprep.batcher.adapters.pairs import Pairs
from tfprep.errors import UsageError
from tfprep.parser.columns import Column

_MOST_PEEKED = 2
"""Before its first epoch, Keras builds the model on a batch, and may fetch one more ahead."""


def keras_dataset(pairs: Pairs) -> Any:
    if keras.backend.backend() == "tensorflow":
        # There, Keras would take any shape that the first two batches of a PyDataset share for fixed.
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
    """Gives the next batch whatever the index, so that the batcher's threads can work ahead."""

    def __init__(self, pairs: Pairs) -> None:
        super().__init__()
        self._pairs = pairs
        self._pass: Generator[dict[str, Column], None, None] | None = None
        self._given = 0
        self._peeked: list[dict[str, Column]] | None = []
        """The batches of the very first pass, for as long as that may be only a peek."""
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
        self._pass = self._pass or self._pairs.arrays()
        arrays = self._replayed.pop(0) if self._replayed else next(self._pass)
        self._given += 1
        if self._peeked is not None:
            self._peeked = [*self._peeked, arrays] if self._given <= _MOST_PEEKED else None
        if self._given == self._pairs.length:
            self._end_pass()
        return self._pairs.paired(arrays)

    def on_epoch_end(self) -> None:
        """Have the next batch be the first of a pass. A peek costs no epoch, so resuming is exact."""
        if self._peeked:
            self._replayed, self._peeked, self._given = self._peeked, None, 0
        elif self._given and self._pairs.length is not None:
            self._end_pass()

    on_epoch_begin = on_epoch_end

    def _end_pass(self) -> None:
        if self._pass:
            self._pass.close()
        self._pass, self._given, self._peeked, self._replayed = None, 0, None, []
