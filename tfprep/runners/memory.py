"""Giving freed memory back to the system."""

import ctypes
import sys


def release_free_memory() -> None:
    """Return freed memory to the system.

    glibc keeps freed arrays for the thread that made them, so the peaks of all threads would add up.
    """
    if sys.platform == "linux":
        trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
        if trim:
            trim(ctypes.c_size_t(0))
