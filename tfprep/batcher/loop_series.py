"""The loops over one `Batches`: where the next one starts, and which one a saved state describes."""

import weakref
from collections.abc import Iterator
from contextlib import closing

from tfprep.batcher.assemble.assembler import Batch, BatchAssembler
from tfprep.batcher.loop import Loop
from tfprep.batcher.order.epochs import RecordOrder
from tfprep.batcher.state import Cursor


class LoopSeries:
    """Gives each loop the epochs after those of the earlier ones, which may still be running.

    It holds no iterator, so dropping one ends its threads.
    """

    def __init__(self, start: Cursor) -> None:
        self._start = start
        self._latest: Loop[Batch] | None = None
        """The loop that was last begun or advanced."""
        self._loops: weakref.WeakSet[Loop[Batch]] = weakref.WeakSet()

    @property
    def next_start(self) -> Cursor:
        """Where the next loop starts."""
        if self._latest is None:
            return self._start
        return max(self._start, self._latest.following)

    @property
    def cursor(self) -> Cursor:
        """The place after the last batch handed out, or the start of the next loop if its loop has ended."""
        cursor = self._latest.cursor if self._latest else None
        return cursor or self.next_start

    @property
    def upcoming(self) -> Cursor:
        """The place of the next batch: in a loop that is running, or else in the next loop."""
        return self.cursor if self._latest and not self._latest.closed else self.next_start

    @property
    def is_running(self) -> bool:
        return not all(loop.closed for loop in list(self._loops))

    def begin(self, order: RecordOrder, assembler: BatchAssembler, start: Cursor) -> Iterator[Batch]:
        """Return the batches of a new loop. `start` is `next_start`, or a later place."""
        loop = Loop(order, assembler, start)
        self._start = loop.following
        self._latest = loop
        self._loops.add(loop)
        return self._batches(loop)

    def close(self, error: Exception | None = None) -> None:
        """End every loop. A consumer that asks for more then gets `error`, or the end of its loop."""
        for loop in list(self._loops):
            loop.close(error)

    def _batches(self, loop: Loop[Batch]) -> Iterator[Batch]:
        with closing(loop.items()) as batches:
            for batch in batches:
                self._latest = loop
                yield batch
        self._latest = loop
