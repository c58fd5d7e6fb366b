"""Uncompressed tar files, listed once and then read by offset."""

import posixpath
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO, cast

from tfprep.errors import DataError
from tfprep.storage.archive import MAX_MEMBER_BYTES, member_path, oversized
from tfprep.storage.files import File, Files, Span, Store, stream_of
from tfprep.storage.tree import Tree, TreeBuilder

_MAX_HEADER_BYTES = 1 << 20
_MAX_LINK_STEPS = 8


@dataclass(frozen=True)
class TarStore(Store):
    """A member's stamp is the archive's, and its place is the offset of its bytes."""

    archive: Span

    def read(self, files: Files) -> Iterator[bytes | OSError]:
        rows = files.numbers.tolist()
        contents = self.archive.location.read_ranges(
            [(self.archive.offset + offset, size) for size, _, offset in rows if size <= MAX_MEMBER_BYTES]
        )
        return (next(contents) if size <= MAX_MEMBER_BYTES else oversized(size) for size, _, _ in rows)

    def span(self, file: File) -> Span:
        return Span(self.archive.location, self.archive.offset + file.place[0], file.size)

    def open(self, file: File) -> BinaryIO:
        return stream_of(self.span(file).chunks(1 << 16))


class _Headers:
    """The stream given to `tarfile`. It limits reads, since `tarfile` trusts the stated length of a name."""

    def __init__(self, stream: BinaryIO) -> None:
        self._read = stream.read
        self.seek = stream.seek
        self.tell = stream.tell

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _MAX_HEADER_BYTES:
            raise tarfile.ReadError("a header has an absurd size")
        return self._read(size)


def list_tar(archive: Span, where: str, stamp: int) -> Tree:
    """List a tar file's members, following links among them. Raises `DataError` if it is damaged."""
    builder = TreeBuilder(TarStore(archive), where, place_width=1)
    links: dict[str, str] = {}
    for member in _members(archive, where):
        path = member_path(member.name, builder)
        if path is None:
            continue
        if member.isdir():
            builder.add_folder(path)
        elif member.islnk() or member.issym():
            base = posixpath.dirname(path) if member.issym() else ""
            links[path] = posixpath.normpath(posixpath.join(base, member.linkname))
        elif member.isreg() and not member.issparse():
            builder.add_file(path, (member.size, stamp, member.offset_data - archive.offset))
        else:
            builder.leave_out(path, "not a regular file")
    tree = builder.build()
    return _with_links(tree, links, where) if links else tree


def _members(archive: Span, where: str) -> Iterator[tarfile.TarInfo]:
    end = archive.offset + archive.size
    with archive.location.open() as stream:
        stream.seek(archive.offset)
        try:
            with tarfile.TarFile(fileobj=cast(BinaryIO, _Headers(stream)), encoding="utf-8") as tar:
                while (member := tar.next()) is not None:
                    tar.members.clear()  # type: ignore[attr-defined]  # It would keep every header.
                    if member.size < 0 or tar.offset > end:
                        raise tarfile.ReadError(f"it ends inside {member.name}")
                    yield member
                # tarfile takes a bad or missing header for the end, which would lose the rest in silence.
                if archive.read(tar.offset - archive.offset, tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                    raise tarfile.ReadError(f"no header is at byte {tar.offset - archive.offset:,}")
        except (tarfile.TarError, ValueError, OverflowError, IndexError, RecursionError) as error:
            raise DataError(
                f"{where}: this tar file is cut short or damaged ({error}). Fetch it again."
            ) from error


def _with_links(tree: Tree, links: dict[str, str], where: str) -> Tree:
    builder = TreeBuilder(tree.files.store, where, place_width=1)
    for folder in tree.folders:
        builder.add_folder(folder)
    for path, reason in tree.left_out:
        builder.leave_out(path, reason)
    for path, numbers in zip(tree.files.paths, tree.files.numbers, strict=True):
        builder.add_file(path, numbers)
    for path, target in links.items():
        for _ in range(_MAX_LINK_STEPS):
            target = links.get(target, target)
        file = tree.find(target)
        if file:
            builder.add_file(path, (file.size, file.stamp, *file.place))
        else:
            builder.leave_out(path, "link to no file in the archive")
    return builder.build()
