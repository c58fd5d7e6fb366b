"""Copying to scratch what cannot be read at random: compressed files, zip members and remote arrays."""

from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO, cast

from tfprep.deflate import fast_zlib, open_gzip
from tfprep.errors import DataError
from tfprep.progress import Progress
from tfprep.storage.archive import check_expansion
from tfprep.storage.files import CHUNK_BYTES, Directory, File, Span
from tfprep.storage.location import Location

_GZIP, _BZIP2, _XZ = b"\x1f\x8b\x08", b"BZh", b"\xfd7zXZ\0"


def _is_compressed(head: bytes) -> bool:
    return head.startswith((_GZIP, _XZ)) or (head.startswith(_BZIP2) and head[4:10] == b"1AY&SY")


def _plain_chunks(
    file: File, where: str, size: int = CHUNK_BYTES, watch: Callable[[BinaryIO], None] | None = None
) -> Iterator[bytes]:
    """Yield a file's content, decompressing gzip, bzip2 or xz. `watch` gets the raw stream at each chunk."""
    head = file.head(10)
    with file.open() as stream:
        plain, faults = _decompressor(stream, head) if _is_compressed(head) else (stream, ())
        try:
            while chunk := plain.read(size):
                if watch:
                    watch(stream)
                yield chunk
        except faults as error:
            if getattr(error, "errno", None):  # The disk failed, not the data.
                raise
            raise DataError(
                f"{where}: its compressed data is cut short or damaged ({error}). Fetch the file again."
            ) from error


def plain_head(file: File, where: str, size: int) -> bytes:
    """Return the start of a file's decompressed content."""
    return next(_plain_chunks(file, where, size), b"")


def _decompressor(stream: BinaryIO, head: bytes) -> tuple[BinaryIO, tuple[type[Exception], ...]]:
    """Return a stream of the plain bytes, and the errors by which it reports damage."""
    if head.startswith(_GZIP):
        return open_gzip(stream), (EOFError, OSError, fast_zlib.error)
    import bz2
    import lzma

    plain = lzma.open(stream) if head.startswith(_XZ) else bz2.open(stream)  # noqa: SIM115
    return cast(BinaryIO, plain), (EOFError, OSError, lzma.LZMAError)


class Unpacker:
    """Unpacks each file once, to a numbered scratch file. One limit on expansion covers them all."""

    def __init__(self, scratch: Callable[[], Location], progress: Progress | None) -> None:
        self._scratch = scratch
        self._progress = progress
        self._spans: dict[File, Span] = {}
        self._packed = self._unpacked = self._count = 0

    def admit(self, file: File) -> None:
        """Raise the expansion allowance for a file. An archive's member is already counted in the archive."""
        if isinstance(file.store, Directory):
            self._packed += file.size

    def span(self, file: File, where: str, *, remote: bool = False) -> Span:
        """Return the decompressed content of a file. `remote` says that it may stay in a bucket."""
        if file not in self._spans:
            span = file.store.span(file)
            if span and (remote or span.location.local_path) and not _is_compressed(file.head(10)):
                self.admit(file)
            else:
                span = self._unpack(file, where)
            self._spans[file] = span
        return self._spans[file]

    def _unpack(self, file: File, where: str) -> Span:
        before = self._packed

        def admit_so_far(stream: BinaryIO) -> None:
            # If its whole size counted up front, a large bomb could unpack hundreds of gigabytes first.
            self._packed = before + stream.tell()

        watch = admit_so_far if isinstance(file.store, Directory) else None
        return self.write(_plain_chunks(file, where, watch=watch), where)

    def write(self, chunks: Iterable[bytes], where: str) -> Span:
        """Write these bytes, which come from the input at `where`, to a new scratch file."""
        self._count += 1
        target = self._scratch().absolute() / f"unpacked-{self._count}"
        size = 0
        with target.publish(durable=False) as stream:
            for chunk in chunks:
                size += len(chunk)
                self._unpacked += len(chunk)
                check_expansion(where, self._packed, self._unpacked)
                stream.write(chunk)
                if self._progress:
                    self._progress("unpacking", self._unpacked, None)
        return Span(target, 0, size)
