"""The work of one loop as a value: its chunks in order, and what is made of each."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from tfprep.batcher.order.chunk import CheckStop, Fetch, Position, RecordChunk
from tfprep.batcher.order.epochs import RecordOrder

_Item = TypeVar("_Item")


class Assembler(Protocol[_Item]):
    """Turns a chunk of records into an item for each of its batches."""

    @property
    def has_pixel_work(self) -> bool:
        """Whether images are decoded or resized, which is slow but leaves the GIL to other threads."""

    @property
    def holds_gil(self) -> bool:
        """Whether one thread is faster than several, which would only hand the GIL to and fro."""

    @property
    def suits_processes(self) -> bool:
        """Whether it pickles, and waiting for the GIL would cost threads more than copying each batch."""

    def assemble(self, chunk: RecordChunk, batch_size: int, check_stop: CheckStop) -> list[_Item]: ...


@dataclass(frozen=True)
class LoopWork(Generic[_Item]):
    """A copy has the same chunks and makes the same items, so a chunk's number is enough to ask for it."""

    order: RecordOrder
    assembler: Assembler[_Item]
    start: Position
    end: int | None
    """The epoch after the last. None is endless."""
    chunk_records: int

    def fetches(self, check_stop: CheckStop) -> Iterator[Fetch]:
        return self.order.fetches(self.start, self.chunk_records, check_stop, self.end)

    def items_of(self, fetch: Fetch, check_stop: CheckStop) -> list[tuple[Position, _Item]]:
        """Return each batch of a chunk, with the position that follows it."""
        options = self.order.options
        chunk, batch_size = fetch(), options.batch_size
        if options.drop_remainder:
            chunk = chunk._replace(records=chunk.records - chunk.records % batch_size)
        epoch, first = chunk.position
        return [
            (Position(epoch, first + min(number * batch_size, chunk.records)), item)
            for number, item in enumerate(self.assembler.assemble(chunk, batch_size, check_stop), 1)
        ]
