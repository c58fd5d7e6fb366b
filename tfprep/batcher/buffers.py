"""Large arrays whose memory is used again once nothing refers to them."""

import math
import weakref
from collections import deque
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

_SPARE_BUFFERS = 2

ALIGNMENT = 64
"""TensorFlow and JAX take an array without copying it if its address is a multiple of this."""
_MISALIGNMENT = 16


class BufferPool:
    """Reuses memory. The system zeroes new pages, which takes a tenth as long as decoding JPEGs into them."""

    def __init__(self) -> None:
        self._spare: deque[NDArray[np.uint8]] = deque(maxlen=_SPARE_BUFFERS)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return BufferPool, ()

    def take(self, shape: tuple[int, ...], *, aligned: bool = True) -> NDArray[np.uint8]:
        """Return an uninitialised array that shares no living array's memory. Any thread may call this."""
        offset = 0 if aligned else _MISALIGNMENT
        size = offset + math.prod(shape)
        memory = None
        with suppress(IndexError):
            memory = self._spare.pop()
        if memory is None or not size <= len(memory) <= 2 * size:
            memory = _aligned(size + size // 4)  # Headroom for a larger array. Untouched pages cost nothing.
        # An array over a memoryview becomes the `base` of all its views, so each of them keeps `lent` alive.
        lent = np.frombuffer(memory.data, np.uint8, size - offset, offset)
        weakref.finalize(lent, self._spare.append, memory).atexit = False
        return lent.reshape(shape)


def _aligned(size: int) -> NDArray[np.uint8]:
    memory = np.empty(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size]
