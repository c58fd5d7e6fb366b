"""The compression of whole shards, as TensorFlow writes and reads it: gzip or zlib around all records."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, Literal, Protocol, TypeAlias, get_args

from tfprep.deflate import fast_zlib
from tfprep.errors import require_choice
from tfprep.records.framing import starts_with_header

Compression: TypeAlias = Literal["none", "gzip", "zlib"]
COMPRESSIONS: tuple[Compression, ...] = get_args(Compression)

HEAD_BYTES = 1024
"""How many of a file's first bytes `detect` needs."""

_CHUNK_BYTES = 1 << 20
_COMPRESSED_CHUNK_BYTES = 1 << 17
_WINDOW_BITS = {"gzip": 31, "zlib": 15}
_LEVEL = 2  # ISA-L has 0 to 3. This one is fast, and packs about as well as zlib's low levels.


class Writable(Protocol):
    def write(self, data: Any, /) -> object:
        """Take any contiguous buffer."""


class StreamError(Exception):
    """The compressed stream breaks off. The message continues a sentence that starts `the gzip stream`."""


class _Deflater:
    def __init__(self, stream: Writable, compression: str) -> None:
        self._stream = stream
        self._codec = fast_zlib.compressobj(_LEVEL, wbits=_WINDOW_BITS[compression])
        self._pending = bytearray()

    def write(self, data: Any, /) -> None:
        # ISA-L's output depends on how its input is cut up, so it always gets the same pieces.
        rest = memoryview(data)
        rest = rest.cast("B") if rest.nbytes else memoryview(b"")  # An empty array cannot be cast.
        while len(rest) >= (missing := _CHUNK_BYTES - len(self._pending)):
            piece = b"".join((self._pending, rest[:missing])) if self._pending else rest[:missing]
            self._stream.write(self._codec.compress(piece))
            self._pending = bytearray()
            rest = rest[missing:]
        self._pending += rest

    def finish(self) -> None:
        self._stream.write(self._codec.compress(self._pending) + self._codec.flush())


@contextmanager
def compressing(stream: Writable, compression: str) -> Iterator[Writable]:
    """Yield a writable that compresses into `stream`, and leaves it open.

    The output holds no time or name, and does not depend on the sizes of the writes.
    """
    require_choice("--compression", compression, COMPRESSIONS)
    if compression == "none":
        yield stream
        return
    deflater = _Deflater(stream, compression)
    yield deflater
    deflater.finish()


def detect(head: bytes) -> Compression:
    """Return the compression of the file that starts with `head`."""
    # Checked first, because a plain record of 35,615 bytes also starts with gzip's magic.
    if starts_with_header(head):
        return "none"
    if head.startswith(b"\x1f\x8b\x08"):
        return "gzip"
    try:
        # Two bytes of zlib header are too weak a sign, so what follows them has to inflate as well.
        inflates = fast_zlib.decompressobj().decompress(head[:HEAD_BYTES], 1)
    except fast_zlib.error:
        return "none"
    is_empty_zlib = head.startswith(b"\x78") and head.endswith(b"\0\0\0\1")
    return "zlib" if inflates or is_empty_zlib else "none"


def sniff(stream: BinaryIO) -> Compression:
    """Return the compression of a seekable stream, which is left at its start."""
    head = stream.read(HEAD_BYTES)
    stream.seek(0)
    return detect(head)


def decompressed(
    stream: BinaryIO, compression: Compression, watch: Callable[[bytes], None] | None = None
) -> Iterator[bytes]:
    """Yield the plain bytes of `stream`, at most a megabyte at a time. `watch` sees the stored bytes.

    Raises `StreamError` at damage, after yielding all that precedes it.
    """
    if compression == "none":
        yield from _chunks(stream, _CHUNK_BYTES, watch)
        return
    yielded = 0
    try:
        for chunk in _inflate(_chunks(stream, _COMPRESSED_CHUNK_BYTES, watch), compression):
            yielded += len(chunk)
            yield chunk
    except fast_zlib.error as error:
        yield from _last_good_bytes(stream, compression, yielded)
        raise StreamError("is damaged") from error


def _chunks(stream: BinaryIO, size: int, watch: Callable[[bytes], None] | None) -> Iterator[bytes]:
    while chunk := stream.read(size):
        if watch:
            watch(chunk)
        yield chunk


def _inflate(pieces: Iterable[bytes], compression: Compression) -> Iterator[bytes]:
    codec = fast_zlib.decompressobj(_WINDOW_BITS[compression])
    for piece in pieces:
        may_hold_more = False
        while piece or (may_hold_more and not codec.eof):
            if codec.eof:  # Files joined with `cat` are one stream after another.
                codec = fast_zlib.decompressobj(_WINDOW_BITS[compression])
            plain = codec.decompress(piece, _CHUNK_BYTES)
            piece = codec.unused_data if codec.eof else codec.unconsumed_tail
            may_hold_more = len(plain) == _CHUNK_BYTES
            if plain:
                yield plain
    if not codec.eof:
        raise StreamError("is cut short")


def _last_good_bytes(stream: BinaryIO, compression: Compression, to_skip: int) -> Iterator[bytes]:
    """Yield the bytes before the damage that a failed call inflated but did not return.

    The stream is inflated again, the failed chunk byte by byte. The first `to_skip` bytes are left out.
    """
    failed_chunk = (stream.tell() - 1) // _COMPRESSED_CHUNK_BYTES

    def pieces() -> Iterator[bytes]:
        stream.seek(0)
        for _ in range(failed_chunk):
            yield stream.read(_COMPRESSED_CHUNK_BYTES)
        last = stream.read(_COMPRESSED_CHUNK_BYTES)
        yield from (last[at : at + 1] for at in range(len(last)))

    rest = bytearray()
    try:
        for chunk in _inflate(pieces(), compression):
            rest += chunk[to_skip:]
            to_skip = max(0, to_skip - len(chunk))
            if len(rest) >= _CHUNK_BYTES:
                yield bytes(rest)
                rest.clear()
    except (fast_zlib.error, StreamError):
        yield bytes(rest)
