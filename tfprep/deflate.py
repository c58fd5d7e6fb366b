"""Inflating, deflating and CRC-32: by ISA-L where it is installed, and else by the slower zlib.

`fast_zlib` has zlib's interface, with levels from 1 to 3. Another kind of CPU may deflate to other bytes.
"""

import zlib
from importlib import import_module
from typing import TYPE_CHECKING, BinaryIO, cast

__all__ = ["LIBRARY", "fast_zlib", "open_gzip"]

if TYPE_CHECKING:  # ISA-L's own stubs call its error an instance.
    import zlib as fast_zlib
else:
    try:
        from isal import isal_zlib as fast_zlib
    except ImportError:  # It has no wheel for Windows on arm64.
        fast_zlib = zlib

_HAS_ISAL = fast_zlib is not zlib
LIBRARY = f"ISA-L {import_module('isal').ISAL_VERSION}" if _HAS_ISAL else f"zlib {zlib.ZLIB_RUNTIME_VERSION}"


def open_gzip(stream: BinaryIO) -> BinaryIO:
    """Return the plain bytes. Damage raises `fast_zlib.error`, `EOFError`, or an `OSError` with no number."""
    return cast(BinaryIO, import_module("isal.igzip" if _HAS_ISAL else "gzip").open(stream))
