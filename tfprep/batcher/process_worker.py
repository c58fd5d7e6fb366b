"""What a process of `batcher/processes.py` runs. It serves one loop."""

import io
import pickle
from typing import Any

from tfprep.batcher.buffers import BufferPool
from tfprep.batcher.shared_memory import Parcel, SharedMemory
from tfprep.batcher.work import LoopWork


class _Worker:
    def __init__(self, pickled_work: bytes) -> None:
        self.memory = SharedMemory.new()
        self._work: LoopWork[Any] = _SharingUnpickler(pickled_work, self.memory).load()
        self._fetches = enumerate(self._work.fetches(lambda: None))

    def assemble(self, number: int) -> Parcel:
        fetch = next(fetch for its_number, fetch in self._fetches if its_number == number)
        self.memory.clear()
        return self.memory.pack(self._work.items_of(fetch, lambda: None))


class _SharingUnpickler(pickle.Unpickler):
    """Gives an assembler the shared memory in place of each of its pools, so it builds its batches there."""

    def __init__(self, pickled: bytes, memory: SharedMemory) -> None:
        super().__init__(io.BytesIO(pickled))
        self._memory = memory

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return (lambda: self._memory) if found is BufferPool else found


_worker: _Worker


def begin(pickled_work: bytes) -> str:
    """Take on a `LoopWork`, and return the path of the shared memory."""
    global _worker
    _worker = _Worker(pickled_work)
    return _worker.memory.path


def assemble(number: int) -> Parcel:
    """Make the items of a later chunk than the last, whose memory they overwrite."""
    return _worker.assemble(number)
