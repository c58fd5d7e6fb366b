"""What `tfprep.batches` returns: loops that follow one another, and can be saved, copied and resumed."""

import os
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any, Self

from tfprep.batcher.adapters.pairs import TrainingPairs
from tfprep.batcher.assemble.assembler import Batch, BatchAssembler
from tfprep.batcher.loop import Loop
from tfprep.batcher.loop_series import LoopSeries
from tfprep.batcher.options import ContentOptions, default_seed
from tfprep.batcher.order.epochs import RecordOrder
from tfprep.batcher.saved_recipe import save_recipe
from tfprep.batcher.state import Cursor, StateFormat, order_for
from tfprep.batcher.workers import loader_worker, loader_worker_part
from tfprep.diagnostics import Diagnostic
from tfprep.errors import DataError, UsageError, import_extra
from tfprep.storage.location import PathArg


class Batches:
    """What `tfprep.batches` returns. Loop over it, or call `next` on it.

    Threads start with a loop and end with it, however it is left. Another loop goes on to later epochs.
    `next` begins a loop too, and the first `for` after it takes that loop over.
    """

    def __init__(
        self, order: RecordOrder, assembler: BatchAssembler, content: ContentOptions, *, seed_is_given: bool
    ) -> None:
        """`content` has the options that the assembler was planned from. A loaded state must match them."""
        self.split = order.profile.split
        self.classes = order.profile.classes.names
        """Class names in id order, where the data has them."""
        self.first_label = order.profile.classes.first
        self.warnings: tuple[Diagnostic, ...] = ()
        """The warnings that `tfprep.batches` gave."""
        self._order = order
        self._assembler = assembler
        self._content = content
        self._seed_is_given = seed_is_given
        self._process = os.getpid()
        """The process that `_order` was made for."""
        self._closed = False
        self._loops = LoopSeries(Cursor.at_start(order.options.first_epoch))
        self._next_iterator: Iterator[Batch] | None = None
        """The loop that `next(self)` advances."""
        self._may_take_over = False
        """Whether `iter(self)` goes on with that loop: not if it failed, or began inside another."""

    @property
    def records(self) -> int | None:
        """How many records an epoch delivers. None where the files do not say."""
        return self._order.records

    @property
    def seed(self) -> int:
        """The seed that was given, drawn, or loaded with a state."""
        return self._order.options.seed

    def __iter__(self) -> Iterator[Batch]:
        self._divide_among_loader_workers()
        begun = self._next_iterator
        self._next_iterator = None
        if begun and self._may_take_over and not self._closed:
            return begun
        return self._begin_loop(self._loops.next_start)

    def __next__(self) -> Batch:
        self._divide_among_loader_workers()
        if self._next_iterator is None:
            self._may_take_over = not self._loops.is_running
            self._next_iterator = self._begin_loop(self._loops.next_start)
        try:
            return next(self._next_iterator)
        except StopIteration:
            self._next_iterator = None
            raise
        except BaseException:
            self._may_take_over = False
            raise

    def __len__(self) -> int:
        """The number of batches in a whole loop. Raises `TypeError` where that is endless or not known."""
        options = self._order.options
        if self.records is None or options.epochs is None:
            raise TypeError("These batches have no length: they are endless, or their files give no counts.")
        return -(-self.records // options.batch_size) * options.epochs

    def __bool__(self) -> bool:
        return True

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the last batch handed out, as a small dict that JSON can hold."""
        self._divide_among_loader_workers()
        return StateFormat(self._order, self._content).state_of(self._loops.cursor)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next loop resume the one that `state` was saved in. Running loops end.

        Raises `DataError` for a state of other data, and `UsageError` for one of other options.
        """
        self._divide_among_loader_workers()
        order = order_for(state, self._order, takes_seed=not self._seed_is_given)
        cursor = StateFormat(order, self._content).cursor_of(state)
        self._loops.close(UsageError("A state was loaded after this loop began. Load it before the loop."))
        self._restart(order, cursor)

    def to_tf_dataset(self) -> Any:
        """Return a `tf.data.Dataset` of (x, y), with static shapes and a known length.

        Each pass over it is the next loop over these batches.
        """
        import_extra("tensorflow", "tensorflow", "to_tf_dataset")
        from tfprep.batcher.adapters.tf_data import tf_dataset

        return tf_dataset(self._pairs())

    def to_keras(self) -> Any:
        """Return (x, y) for `fit`, `evaluate` and `predict`, on any backend of Keras 3."""
        from tfprep.batcher.adapters.keras_data import keras_dataset

        return keras_dataset(self._pairs())

    def save_recipe(self, folder: PathArg) -> None:
        """Write the classes, the recipe and the normalization into a model's folder, for `export` to find."""
        save_recipe(folder, self._order.profile, self._content, self._assembler)

    def close(self) -> None:
        """End every loop and its threads. Any thread may call this."""
        self._closed = True
        self._loops.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """A copy has no threads. It gives the rest of a loop that is running, or else the next loop."""
        return vars(self) | {"_loops": self._loops.upcoming, "_next_iterator": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _loops=LoopSeries(state["_loops"]))

    def _begin_loop(self, start: Cursor) -> Iterator[Batch]:
        if self._closed:
            raise UsageError("These batches are closed. Read them inside their `with` block.")
        return self._loops.begin(self._order, self._assembler, start)

    def _restart(self, order: RecordOrder, cursor: Cursor) -> None:
        """Forget the earlier loops, and start the next one at `cursor` of `order`."""
        self._order = order
        self._loops = LoopSeries(cursor)
        self._next_iterator = None

    def _pairs(self) -> TrainingPairs:
        order = self._order
        order.count_records()
        readers = {key: replace(reader, for_framework=True) for key, reader in self._assembler.images.items()}
        self._assembler = replace(self._assembler, images=readers)
        start = self._start_of_whole_loop()
        if start != self._loops.next_start:
            self._restart(order, start)
        with closing(Loop(order, self._assembler, Cursor.at_start(0)).items()) as loop:
            first = next(loop, None)
        if first is None:
            raise DataError(
                f"{order.profile.data.name}: these records of {self.split!r} make no batch. "
                "Give a smaller batch_size, or fewer workers."
            )
        length = None if order.options.epochs is None else len(self)
        return TrainingPairs.of(self._whole_loop, length, first, order, self._assembler, self._content)

    def _whole_loop(self) -> Iterator[Batch]:
        self._divide_among_loader_workers()
        self._next_iterator = None
        return self._begin_loop(self._start_of_whole_loop())

    def _start_of_whole_loop(self) -> Cursor:
        """Return the start of the next loop. Frameworks rely on its length, so a partial loop is an error."""
        cursor = self._loops.next_start
        epochs = self._order.options.epochs
        if epochs and cursor.position == (cursor.first_epoch + epochs - 1, self.records):
            return Cursor.at_start(cursor.first_epoch + epochs)  # It was saved at the last batch.
        if epochs and cursor != Cursor.at_start(cursor.first_epoch):
            raise UsageError(
                "The state was saved within a loop, and Keras and tf.data take only whole ones. Start that "
                f"epoch again with first_epoch={cursor.position.epoch} and seed={self.seed}."
            )
        return cursor

    def _divide_among_loader_workers(self) -> None:
        """In a DataLoader's worker, keep only its share. Each worker gets a copy of this, every epoch."""
        if os.getpid() == self._process or loader_worker() is None:
            return
        cursor = self._loops.upcoming
        order = self._order
        if cursor.position.record:
            raise UsageError(
                "These batches stand within an epoch, which a DataLoader's workers cannot divide. Call "
                "tfprep.batches inside each worker, or give num_workers=0: it has threads of its own."
            )
        options = replace(order.options, part=loader_worker_part(order.options.part))
        if not self._seed_is_given:
            options = replace(options, seed=default_seed(shuffle_parts=options.shuffle_parts))
        self._restart(RecordOrder(order.profile.data, order.profile.split, options), cursor)
        self._process = os.getpid()
