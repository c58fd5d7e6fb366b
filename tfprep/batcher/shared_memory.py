"""Memory in which one process builds arrays, and from which another copies them. It needs Linux."""

import math
import mmap
import os
import pickle
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tfprep.batcher.buffers import ALIGNMENT, BufferPool

_BYTES = 1 << 32  # What is not used costs only addresses.


class Parcel(NamedTuple):
    """A pickled value, less those of its arrays that lie in the shared memory."""

    pickled: bytes
    spans: list[slice]


class SharedMemory:
    def __init__(self, descriptor: int, path: str) -> None:
        self.path = path
        self._bytes = np.frombuffer(mmap.mmap(descriptor, 0), np.uint8)
        self._used = 0

    @classmethod
    def new(cls) -> Self:
        """Make memory that has no name on any disk, and so cannot outlive its users."""
        descriptor = os.memfd_create("tfprep")
        os.ftruncate(descriptor, _BYTES)
        return cls(descriptor, f"/proc/{os.getpid()}/fd/{descriptor}")

    @classmethod
    def at(cls, path: str) -> Self:
        with open(path, "r+b", buffering=0) as file:
            return cls(file.fileno(), path)

    def take(self, shape: tuple[int, ...]) -> NDArray[np.uint8]:
        """As `BufferPool.take`, but the array lasts only until `clear`."""
        start = self._used + -self._used % ALIGNMENT
        stop = start + math.prod(shape)
        if stop > len(self._bytes):
            return np.empty(shape, np.uint8)
        self._used = stop
        return self._bytes[start:stop].reshape(shape)

    def clear(self) -> None:
        self._used = 0

    def pack(self, value: object) -> Parcel:
        spans = []

        def needs_pickling(buffer: pickle.PickleBuffer) -> bool:
            array = np.frombuffer(buffer.raw(), np.uint8)
            start = array.ctypes.data - self._bytes.ctypes.data
            is_shared = 0 <= start < len(self._bytes)
            if is_shared:
                spans.append(slice(start, start + len(array)))
            return not is_shared

        return Parcel(pickle.dumps(value, pickle.HIGHEST_PROTOCOL, buffer_callback=needs_pickling), spans)

    def unpack(self, parcel: Parcel, buffers: BufferPool) -> Any:
        """Return the value, with arrays that are copies."""
        copies = []
        for span in parcel.spans:
            copies.append(buffers.take((span.stop - span.start,)))
            copies[-1][:] = self._bytes[span]
        return pickle.loads(parcel.pickled, buffers=copies)
