"""Keeping freed memory for the next chunk of work, and giving it back to the system."""

import ctypes
import sys

import numpy as np

_LARGEST_REUSED_BYTES = 16_000_000


def keep_freed_memory() -> None:
    """Have glibc reuse the memory of one chunk for the next.

    glibc returns free memory to the system once it exceeds twice the largest block freed so far, and faulting
    those pages back in costs more than parsing them. Freeing one large, untouched block raises that limit.
    """
    np.empty(_LARGEST_REUSED_BYTES, np.uint8)


def release_free_memory() -> None:
    """Return freed memory to the system.

    glibc keeps freed arrays for the thread that made them, so the peaks of all threads would add up.
    """
    if sys.platform == "linux":
        trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
        if trim:
            trim(ctypes.c_size_t(0))
