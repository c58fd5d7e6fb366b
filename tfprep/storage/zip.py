"""Zip files, listed once and then read by offset.

`zipfile` keeps half a kilobyte for each member, and would parse all of them again in every worker.
"""

import errno
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from tfprep.deflate import fast_zlib
from tfprep.errors import DataError
from tfprep.storage.archive import MAX_MEMBER_BYTES, check_expansion, member_path, oversized
from tfprep.storage.files import CHUNK_BYTES, File, Files, Span, Store, stream_of
from tfprep.storage.tree import Tree, TreeBuilder

_END = struct.Struct("<10xHII2x")
_END64 = struct.Struct("<32xQQQ")
_LOCATOR64_BYTES = 20
_ENTRY = struct.Struct("<4s4xHH4xIIIHHH8xI")
_HEADER = struct.Struct("<4s22xHH")
_IN_ZIP64 = 0xFFFFFFFF
_STORED, _DEFLATED = 0, 8
_ENCRYPTED, _UTF8 = 0x1, 0x800
# A member's own header has extra fields of unknown length. This covers those of common writers in one read.
_EXTRA_ALLOWANCE = 64


class _DamageError(OSError):
    """A member is not what the archive's directory says."""


@dataclass(frozen=True)
class ZipStore(Store):
    """A member's stamp is its CRC, and its place is (header offset, name length, packed size, method)."""

    archive: Span
    where: str

    def read(self, files: Files) -> Iterator[bytes | OSError]:
        rows = files.numbers.tolist()
        ranges = [
            (self.archive.offset + offset, _HEADER.size + name + _EXTRA_ALLOWANCE + packed)
            for size, _, offset, name, packed, _ in rows
            if max(size, packed) <= MAX_MEMBER_BYTES
        ]
        contents = self.archive.location.read_ranges(ranges)
        for size, crc, offset, _, packed, method in rows:
            if max(size, packed) > MAX_MEMBER_BYTES:
                yield oversized(size)
                continue
            try:
                data = next(contents)
                start = _data_start(data)
                body = data[start : start + packed]
                if len(body) < packed:
                    body = self.archive.read(offset + start, packed)
                yield b"".join(_unpacked(iter([body]), method, size, crc))
            except _DamageError as error:
                yield OSError(errno.EIO, str(error))

    def span(self, file: File) -> Span | None:
        if file.place[-1] != _STORED:
            return None
        for _ in self._chunks(file):  # Check the CRC now, since a reader of parts cannot.
            pass
        return self._packed(file)

    def open(self, file: File) -> BinaryIO:
        return stream_of(self._chunks(file))

    def _packed(self, file: File) -> Span:
        offset, _, packed, _ = file.place
        start = self.archive.offset + offset + _data_start(self.archive.read(offset, _HEADER.size))
        return Span(self.archive.location, start, packed)

    def _chunks(self, file: File) -> Iterator[bytes]:
        try:
            pieces = self._packed(file).chunks(CHUNK_BYTES // 8)
            yield from _unpacked(pieces, file.place[-1], file.size, file.stamp)
        except _DamageError as error:
            raise DataError(f"{self.where}: {file.path}: {error}. Fetch the archive again.") from error


def _data_start(header: bytes) -> int:
    if len(header) < _HEADER.size or not header.startswith(b"PK\3\4"):
        raise _DamageError("its header in the archive is damaged")
    _, name, extra = _HEADER.unpack_from(header)
    return int(_HEADER.size + name + extra)


def _unpacked(pieces: Iterator[bytes], method: int, size: int, crc: int) -> Iterator[bytes]:
    actual_crc = 0
    chunks = pieces if method == _STORED else _inflated(pieces)
    for chunk in chunks:
        size -= len(chunk)
        if size < 0:
            raise _DamageError("it is larger than the archive says")
        actual_crc = fast_zlib.crc32(chunk, actual_crc)
        yield chunk
    if size or actual_crc != crc:
        raise _DamageError("it fails its checksum in the archive")


def _inflated(pieces: Iterator[bytes]) -> Iterator[bytes]:
    codec = fast_zlib.decompressobj(-15)
    try:
        for piece in pieces:
            while not codec.eof and (chunk := codec.decompress(piece, CHUNK_BYTES)):
                yield chunk
                piece = codec.unconsumed_tail
    except fast_zlib.error as error:
        raise _DamageError("its compressed data in the archive is damaged") from error


def list_zip(archive: Span, where: str) -> Tree:
    """Return the members of a zip file. Raises `DataError` if it is damaged, encrypted or past a limit."""
    builder = TreeBuilder(ZipStore(archive, where), where, place_width=4)
    total = 0
    try:
        for name, flags, numbers in _entries(archive):
            path = member_path(name, builder)
            if path is None:
                continue
            if name.endswith("/"):
                builder.add_folder(path)
                continue
            _check_readable(f"{where}: {path}", flags, numbers[-1])
            total += numbers[0]
            check_expansion(where, archive.size, total)
            builder.add_file(path, numbers)
    except (struct.error, _DamageError) as error:
        raise DataError(f"{where}: this zip file is cut short or damaged. Fetch it again.") from error
    return builder.build()


def _entries(archive: Span) -> Iterator[tuple[str, int, tuple[int, ...]]]:
    """Yield each member's name, its flags, and its size, stamp and place."""
    directory, shift, count = _find_directory(archive)
    with stream_of(directory.chunks()) as stream:
        while entry := stream.read(_ENTRY.size):
            magic, flags, method, crc, packed, size, *lengths, offset = _ENTRY.unpack(entry)
            name, extra, _ = map(stream.read, lengths)
            size, packed, offset = _widened(extra, size, packed, offset)
            if magic != b"PK\1\2" or not 0 <= offset + shift <= archive.size - packed:
                raise _DamageError
            numbers = size, crc, offset + shift, len(name), packed, method
            yield _decoded(name, flags).replace("\\", "/"), flags, numbers
            count -= 1
    if count > 0:  # Below zero is fine: some writers let the count wrap at 65,536.
        raise _DamageError


def _find_directory(archive: Span) -> tuple[Span, int, int]:
    """Return the central directory, the number of bytes before the zip data, and the member count."""
    start = max(0, archive.size - (_END64.size + _LOCATOR64_BYTES + _END.size + 0xFFFF))
    tail = archive.read(start, archive.size)
    end = tail.rfind(b"PK\5\6")
    if end < 0:
        raise _DamageError
    count, size, offset = _END.unpack_from(tail, end)
    end64 = end - _LOCATOR64_BYTES - _END64.size
    if end64 >= 0 and tail.startswith(b"PK\6\6", end64):
        end = end64
        count, size, offset = _END64.unpack_from(tail, end64)
    directory_start = start + end - size
    if directory_start < 0:
        raise _DamageError
    return Span(archive.location, archive.offset + directory_start, size), directory_start - offset, count


def _widened(extra: bytes, *values: int) -> tuple[int, ...]:
    """Return the size, packed size and offset, with those that pass 4 GiB taken from the Zip64 field."""
    at = 0
    while _IN_ZIP64 in values and at < len(extra):
        kind, length = struct.unpack_from("<HH", extra, at)
        if kind == 1:
            wide = iter(struct.unpack_from(f"<{values.count(_IN_ZIP64)}Q", extra, at + 4))
            return tuple(next(wide) if value == _IN_ZIP64 else value for value in values)
        at += 4 + length
    return values


def _decoded(name: bytes, flags: int) -> str:
    try:
        return name.decode()  # macOS and Linux write UTF-8 without saying so.
    except UnicodeDecodeError:
        return name.decode(errors="surrogateescape") if flags & _UTF8 else name.decode("cp437")


def _check_readable(where: str, flags: int, method: int) -> None:
    if flags & _ENCRYPTED:
        raise DataError(f"{where} is encrypted. Unpack the archive, and convert the folder.")
    if method not in (_STORED, _DEFLATED):
        raise DataError(
            f"{where} is packed by zip method {method}, and only deflate is read. "
            "Unpack the archive, and convert the folder."
        )
