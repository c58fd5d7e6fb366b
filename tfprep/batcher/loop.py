"""One running loop: epochs of chunks, assembled into batches by a queue runner."""

import os
from collections.abc import Generator, Iterator
from typing import Generic, Protocol, TypeVar

from tfprep.batcher.order.chunk import CheckStop, Fetch, Position, RecordChunk
from tfprep.batcher.order.epochs import RecordOrder
from tfprep.batcher.state import Cursor
from tfprep.batcher.threads import Coordinator, Queue, QueueClosedError, QueueRunner
from tfprep.runners.cores import usable_cores
from tfprep.runners.memory import keep_freed_memory

_Item = TypeVar("_Item")

# A chunk holds enough whole batches to make the cost of passing it between threads small.
_CHUNK_RECORDS = 4096
_CHUNK_BYTES = 2_000_000
_CHUNK_IMAGES = 16
_QUEUED_CHUNKS = 2

_MOST_PIXEL_THREADS = 16  # The GIL is held for up to a twentieth of the work on a JPEG, so more would wait.
_MOST_PARSING_THREADS = 2  # Only copying and inflating are done without the GIL, so more would take turns.


class Assembler(Protocol[_Item]):
    """Turns a chunk of records into an item for each of its batches."""

    @property
    def has_pixel_work(self) -> bool:
        """Whether images are decoded or resized, which is slow but leaves the GIL to other threads."""

    @property
    def holds_gil(self) -> bool:
        """Whether one thread is faster than several, which would only hand the GIL to and fro."""

    def assemble(self, chunk: RecordChunk, batch_size: int, check_stop: CheckStop) -> list[_Item]: ...


class Loop(Generic[_Item]):
    """One pass over the epochs. Its threads never refer to its iterator, so dropping that ends them."""

    def __init__(self, order: RecordOrder, assembler: Assembler[_Item], start: Cursor) -> None:
        self.closed = False
        self._order = order
        self._options = order.options
        self._assembler = assembler
        self._first_epoch = start.first_epoch
        self._position: Position | None = start.position
        self._chunk_records = _chunk_records(order, assembler.has_pixel_work)
        self._coordinator = Coordinator()
        self._error: Exception | None = None

    @property
    def cursor(self) -> Cursor | None:
        """The place after the last batch handed out. None once the loop has run to its end."""
        if self._position is None:
            return None
        return Cursor(self._first_epoch, self._position)

    @property
    def following(self) -> Cursor:
        """The start of the loop after this one. An endless loop uses up the epochs that it has reached."""
        if self._options.epochs is None and self._position:
            return Cursor.at_start(self._position.epoch + 1)
        return Cursor.at_start(self._first_epoch + (self._options.epochs or 1))

    def items(self) -> Generator[_Item, None, None]:
        try:
            while self._position is not None and not self.closed:
                yield from self._items_in_this_process(self._position)
            if self._error:
                raise self._error
        finally:
            self.close()

    def close(self, error: Exception | None = None) -> None:
        """End the threads. A consumer that asks for more then gets `error`, or the end of the loop."""
        if not self.closed:
            self._error = error
            self.closed = True
        self._coordinator.close()

    def _items_in_this_process(self, start: Position) -> Iterator[_Item]:
        """Yield from threads of this process. A forked child lacks them, and starts its own."""
        process = os.getpid()
        for chunk_items in self._start_threads(start):
            for position_after, item in chunk_items:
                if self.closed:
                    return
                self._position = position_after
                yield item
            if os.getpid() != process:
                return
        if self._coordinator.should_stop():  # The interpreter's exit stops it without calling `close`.
            self.closed = True
        else:
            self._position = None

    def _start_threads(self, start: Position) -> Queue[list[tuple[Position, _Item]]]:
        options = self._options
        one_chunk = options.capacity is not None and options.capacity < _QUEUED_CHUNKS * self._chunk_records
        queue: Queue[list[tuple[Position, _Item]]] = Queue(1 if one_chunk else _QUEUED_CHUNKS)
        threads = options.threads or self._default_threads()
        end = None if options.epochs is None else self.following.first_epoch
        fetches = self._order.fetches(start, self._chunk_records, self._check_stop, end)
        keep_freed_memory()
        self._coordinator = Coordinator()
        if self.closed:  # Another thread closed the loop, and may have stopped only the previous coordinator.
            self._coordinator.request_stop()
        QueueRunner(queue, self._work, fetches, threads=threads).start(self._coordinator)
        return queue

    def _default_threads(self) -> int:
        if self._assembler.holds_gil:
            return 1
        most = _MOST_PIXEL_THREADS if self._assembler.has_pixel_work else _MOST_PARSING_THREADS
        return min(usable_cores(), most)

    def _check_stop(self) -> None:
        if self._coordinator.should_stop():
            raise QueueClosedError("The batches are closed.")

    def _work(self, fetch: Fetch) -> list[tuple[Position, _Item]]:
        """Return each batch of a chunk, with the position that follows it."""
        chunk = fetch()
        batch_size = self._options.batch_size
        if self._options.drop_remainder:
            chunk = chunk._replace(records=chunk.records - chunk.records % batch_size)
        epoch, first = chunk.position
        items = self._assembler.assemble(chunk, batch_size, self._check_stop)
        return [
            (Position(epoch, first + min(number * batch_size, chunk.records)), item)
            for number, item in enumerate(items, 1)
        ]


def _chunk_records(order: RecordOrder, has_pixel_work: bool) -> int:
    options = order.options
    most_records = _CHUNK_IMAGES if has_pixel_work else _CHUNK_RECORDS
    wanted = min(most_records, _CHUNK_BYTES // order.profile.record_bytes)
    if options.capacity is not None:
        wanted = min(wanted, options.capacity // _QUEUED_CHUNKS)
    return max(1, wanted // options.batch_size) * options.batch_size
