"""What `tfprep.batches` returns: loops that follow one another, and can be saved, copied and resumed."""

import os
import sys
import warnings
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, Self

from tfprep.batcher.assemble.assembler import Batch, BatchAssembler
from tfprep.batcher.loop import Loop
from tfprep.batcher.options import ContentOptions
from tfprep.batcher.order.epochs import RecordOrder
from tfprep.batcher.saved_recipe import save_recipe
from tfprep.batcher.state import Cursor, StateFormat
from tfprep.diagnostics import Diagnostic, collecting, warn
from tfprep.diagnostics.batches import OrderWarning
from tfprep.errors import UsageError
from tfprep.storage.location import PathArg


class Batches:
    """What `tfprep.batches` returns. Loop over it, or call `next` on it.

    Threads start with a loop and end with it, however it is left. Another loop goes on to later epochs.
    """

    def __init__(self, order: RecordOrder, assembler: BatchAssembler, content: ContentOptions) -> None:
        """`content` is what the assembler was planned for. A saved state is held to it."""
        self.split = order.profile.split
        self.classes = order.profile.classes.names
        """Class names in id order, where the data has them."""
        self.first_label = order.profile.classes.first
        self.records = order.records
        """How many records an epoch delivers. None where the files do not say."""
        self.warnings: tuple[Diagnostic, ...] = ()
        """Those that `tfprep.batches` collected, and any that a loop has given since."""
        self._order = order
        self._assembler = assembler
        self._content = content
        self._states = StateFormat(order, content)
        self._maker = os.getpid()
        self._closed = False
        self._next_loop = Cursor.at_start(order.options.first_epoch)
        self._latest: Loop[Batch] | None = None
        self._stepped: Iterator[Batch] | None = None
        self._loops: weakref.WeakSet[Loop[Batch]] = weakref.WeakSet()
        self._warn_of_repetition()

    def __iter__(self) -> Iterator[Batch]:
        with collecting() as found:
            self._warn_of_repetition()
        for warning in found:
            if warning not in self.warnings:
                self.warnings += (warning,)
                warnings.warn(warning, stacklevel=2)
        if self._stepped is not None:
            return self._stepped
        if self._closed:
            raise UsageError("These batches are closed. Read them inside their `with` block.")
        self._latest = loop = Loop(self._order, self._assembler, self._next_loop)
        self._next_loop = loop.following
        self._loops.add(loop)
        return loop.items()

    def __next__(self) -> Batch:
        self._stepped = iter(self)
        return next(self._stepped)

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
        return self._states.state_of(self._latest.cursor if self._latest else self._next_loop)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Have the next loop give the rest of the one that `state` was saved in. Running loops end.

        Raises `DataError` for a state of other data, and `UsageError` for one of other options.
        """
        cursor = self._states.cursor_of(state)
        for loop in list(self._loops):
            loop.close(UsageError("A state was loaded after this loop began. Load it before the loop."))
        self._next_loop, self._latest, self._stepped = cursor, None, None

    def save_recipe(self, folder: PathArg) -> None:
        """Write the classes, the recipe and the normalization into a model's folder, for `export` to find."""
        save_recipe(folder, self._order.profile, self._content, self._assembler)

    def close(self) -> None:
        """End every loop and its threads. Any thread may call this."""
        self._closed = True
        for loop in list(self._loops):
            loop.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """A copy has no threads. It gives the rest of a loop that is running, or else the next loop."""
        cursor = self._latest.cursor if self._latest and not self._latest.closed else self._next_loop
        return {**vars(self), "_next_loop": cursor, "_latest": None, "_stepped": None, "_loops": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _loops=weakref.WeakSet())

    def _warn_of_repetition(self) -> None:
        """Warn if the workers of a DataLoader are sure to read the same records."""
        get_worker_info = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", None)
        worker = get_worker_info() if get_worker_info else None
        shares = self._order.options.part[1] if os.getpid() == self._maker else 1
        if worker and shares < worker.num_workers:
            warn(OrderWarning.WORKERS_REPEAT_RECORDS, workers=worker.num_workers)
