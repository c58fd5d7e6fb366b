"""A process for each thread of a long loop, for work whose threads would wait for the GIL.

A process reads a chunk and builds its batches in shared memory. Its thread copies them out, so nothing can
change a batch later. The thread does a chunk itself while the process starts, and whenever that fails. So
processes change only the speed: the batches and the errors are those of threads.
"""

import os
import pickle
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from tfprep.batcher import process_worker
from tfprep.batcher.buffers import BufferPool
from tfprep.batcher.order.chunk import CheckStop, Fetch, Position
from tfprep.batcher.shared_memory import SharedMemory
from tfprep.batcher.work import LoopWork
from tfprep.batcher.workers import loader_worker
from tfprep.runners.pool import WorkerProcess

_Item = TypeVar("_Item")

_FEWEST_RECORDS = 20_000  # A shorter loop would not win back the time that a process takes to start.
_CHUNKS_BEFORE_START = 4  # A thread does fewer for a caller who only looks at the first batch.


def gains_from_processes(work: LoopWork[Any], threads: int) -> bool:
    """Only Linux has memory to share that needs no room in /dev/shm. A DataLoader has processes already."""
    if threads == 1 or sys.platform != "linux" or loader_worker():
        return False
    if not sys.executable or getattr(sys, "frozen", False):  # There is no Python to start.
        return False
    if not (work.assembler.suits_processes and work.order.has_random_access):
        return False
    if work.end is None:
        return True
    records = (work.order.records or 0) * (work.end - work.start.epoch) - work.start.record
    return records >= _FEWEST_RECORDS


class ChunkProcesses(Generic[_Item]):
    """Each thread that calls it gets a process of its own, which ends with that thread."""

    def __init__(self, work: LoopWork[_Item], check_stop: CheckStop) -> None:
        self._work = work
        self._check_stop = check_stop
        self._buffers = BufferPool()
        self._of_thread = threading.local()

    def items_of(self, task: tuple[int, Fetch]) -> list[tuple[Position, _Item]]:
        """`LoopWork.items_of`, for a chunk's number and its fetch. A thread's numbers must rise."""
        number, fetch = task
        if not hasattr(self._of_thread, "process"):
            self._of_thread.process = _ChunkProcess(self._work, self._buffers)
        items: list[tuple[Position, _Item]] | None = self._of_thread.process.items_of(number)
        return self._work.items_of(fetch, self._check_stop) if items is None else items


class _ChunkProcess:
    def __init__(self, work: LoopWork[Any], buffers: BufferPool) -> None:
        self._work = work
        self._buffers = buffers
        self._chunks = 0
        self._process: WorkerProcess | None = None
        self._memory: SharedMemory | None = None

    def items_of(self, number: int) -> Any:
        """Return None where the caller must do this chunk itself."""
        self._chunks += 1
        try:
            if self._chunks == _CHUNKS_BEFORE_START:
                self._process = WorkerProcess(process_worker.__name__)
                weakref.finalize(self, _end, self._process, os.getpid()).atexit = False
            if self._process is None or not self._process.has_started():
                return None
            if self._memory is None:
                self._memory = SharedMemory.at(self._call(process_worker.begin, pickle.dumps(self._work)))
            return self._memory.unpack(self._call(process_worker.assemble, number), self._buffers)
        except (OSError, EOFError, pickle.UnpicklingError):  # It could not start, died, or met an error.
            if self._process:
                self._process.kill()
            self._process = None
            return None

    def _call(self, function: Callable[[Any], Any], argument: object) -> Any:
        assert self._process
        failed, result = self._process.exchange(pickle.dumps((function, argument)))
        if failed:
            raise ChildProcessError from result
        return result


def _end(process: WorkerProcess, parent: int) -> None:
    if os.getpid() == parent:  # A fork drops the threads too, and their processes are not its own.
        process.kill()
        process.reap()
