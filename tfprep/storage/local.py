"""Locations on this machine's file system."""

import errno
import glob
import io
import os
import re
import shutil
import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, Self

from tfprep.errors import StorageError
from tfprep.iterables import batched
from tfprep.storage.location import Entry, Location

UNPUBLISHED_NAME = re.compile(r"\.tfprep-[0-9a-f]{16}\.tmp")
"""What a killed `publish` leaves behind. Hidden, and unlike any final name, so that no pattern matches it."""

# What is wrong with one file rather than with the disk or the process.
_FILE_FAULTS = {errno.ENOENT, errno.EACCES, errno.EPERM, errno.ELOOP, errno.EISDIR, errno.ENOTDIR}
_BROKEN_LINK = {errno.ENOENT, errno.ELOOP, errno.ENOTDIR}
_LARGE_WRITE_BYTES = 1 << 17
_SMALL_FILE_BYTES = 1 << 14
_FILES_AHEAD = 128
_BYTES_AHEAD = 1 << 20
"""How much of each file is prefetched. The system reads further ahead by itself."""
_READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)  # Windows would translate line ends.


@dataclass(frozen=True)
class LocalLocation(Location):
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def __truediv__(self, relative: str) -> Self:
        return type(self)(self.path / relative)

    @property
    def name(self) -> str:
        return os.path.basename(os.path.abspath(self.path))

    @property
    def parent(self) -> Self:
        return self / ".." if self.path.name in ("", "..") else type(self)(self.path.parent)

    @property
    def local_path(self) -> Path:
        return self.path

    def absolute(self) -> Self:
        return type(self)(Path(os.path.realpath(self.path)))

    def stat(self) -> Entry | None:
        try:
            return _entry(self.name, os.stat(self.path))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def children(self) -> list[Entry]:
        try:
            with os.scandir(self.path) as listing:
                return sorted(_entry(child.name, _status(child)) for child in listing)
        except (FileNotFoundError, NotADirectoryError):
            return []

    def walk(self, skip: Callable[[str], bool] = lambda path: False) -> Iterator[Entry]:
        root = self.absolute().path
        # The directories above the root count too: a link to one of them leads back here.
        pending = [("", [_VisitedDirectory.at(str(above)) for above in (root, *root.parents)])]
        while pending:
            prefix, ancestors = pending.pop()
            with os.scandir(os.path.join(self.path, prefix)) as listing:
                for child in listing:
                    path = prefix + child.name
                    if skip(path):
                        continue
                    status = _target_status(child)
                    if status is not None and stat.S_ISDIR(status.st_mode):
                        folder = _VisitedDirectory.at(child.path)
                        if any(map(folder.is_same, ancestors)):
                            continue
                        pending.append((path + "/", [*ancestors, folder]))
                    elif status is not None and not stat.S_ISREG(status.st_mode):
                        continue  # Opening a pipe or a device could block for ever.
                    yield _entry(path, status)

    def glob(self) -> list[Self]:
        return [type(self)(Path(match)) for match in sorted(glob.glob(str(self.path), recursive=True))]

    def open(self) -> BinaryIO:
        return open(self.path, "rb")

    def read_files(self, paths: Sequence[str]) -> Iterator[bytes | OSError]:
        prefix = os.path.join(self.path, "")
        for path in _prefetched([prefix + path for path in paths]):
            try:
                data = _read_file(path)
            except OSError as error:
                if error.errno not in _FILE_FAULTS:
                    raise
                yield error
            else:
                yield data

    def read_ranges(self, ranges: Sequence[tuple[int, int]]) -> Iterator[bytes]:
        # The smallest buffer: no read-ahead between scattered ranges, yet short reads are still completed.
        with open(self.path, "rb", buffering=2) as stream:
            descriptor = stream.fileno()
            pread = getattr(os, "pread", None)  # Windows has none.
            for offset, size in ranges:
                data = pread(descriptor, size, offset) if pread else b""
                if len(data) < size:
                    stream.seek(offset)
                    data = stream.read(size)
                yield data

    @contextmanager
    def publish(self, *, durable: bool = True) -> Iterator[BinaryIO]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        unpublished = self.path.parent / f".tfprep-{os.urandom(8).hex()}.tmp"
        try:
            buffered = _EagerWriter if durable else io.BufferedWriter
            with buffered(open(unpublished, "xb", buffering=0)) as stream:
                yield stream
                if durable:
                    stream.flush()
                    os.fsync(stream.fileno())
            os.replace(unpublished, self.path)
        except BaseException as error:
            with suppress(OSError):
                unpublished.unlink()
            if isinstance(error, OSError) and error.errno and error.filename in (None, str(unpublished)):
                error.filename = str(self.path)
            raise

    def move_to(self, target: Self) -> None:
        target.path.parent.mkdir(parents=True, exist_ok=True)
        os.replace(self.path, target.path)

    def require_replaceable(self) -> None:
        try:
            os.rename(self.path, self.path)  # This changes nothing, and Windows refuses it for an open file.
        except FileNotFoundError:
            pass
        except PermissionError as error:
            raise StorageError(
                f"{self.path} cannot be replaced ({error.strerror}), so nothing was changed. "
                "Close the program that has it open, and run this again."
            ) from error

    def touch(self) -> None:
        os.utime(self.path)

    def sync(self) -> None:
        if os.name == "nt":  # Windows cannot open a directory, and journals its renames.
            return
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some network and FUSE mounts.
                raise
        finally:
            os.close(descriptor)

    def remove(self) -> None:
        if self.path.is_symlink() or not self.path.is_dir():
            self.path.unlink(missing_ok=True)
        elif not any(self.path.iterdir()):
            self.path.rmdir()

    def remove_tree(self) -> None:
        if self.path.is_symlink():
            self.path.unlink()
        elif self.path.exists():
            shutil.rmtree(self.path)


@dataclass(frozen=True)
class _VisitedDirectory:
    path: str
    inode: tuple[int, int]
    """The device and the inode number."""

    @classmethod
    def at(cls, path: str) -> Self:
        status = os.stat(path)
        return cls(path, (status.st_dev, status.st_ino))

    @cached_property
    def real_path(self) -> str:
        return os.path.realpath(self.path)

    def is_same(self, other: Self) -> bool:
        """Compare inodes, then real paths: mounts such as WebDAV and sshfs give all files one inode."""
        return self.inode == other.inode and self.real_path == other.real_path


class _EagerWriter(io.BufferedWriter):
    """Starts large writes to the disk at once, so that the closing sync has little left to wait for."""

    def write(self, data: Any, /) -> int:
        size = super().write(data)
        if sys.platform == "linux" and size >= _LARGE_WRITE_BYTES:
            # Linux answers this advice by writing dirty pages out, and leaves them in the cache.
            with suppress(OSError):
                os.posix_fadvise(self.fileno(), self.tell() - size, size, os.POSIX_FADV_DONTNEED)
        return size


def _prefetched(paths: Sequence[str]) -> Iterator[str]:
    """Yield the paths. Files that are not in memory are first asked for in batches, so that waits overlap."""
    for batch in batched(paths, _FILES_AHEAD):
        if sys.platform == "linux" and _is_uncached(batch[0]):
            for path in batch[1:]:
                with suppress(OSError), open(path, "rb", buffering=0) as file:  # Reading reports the fault.
                    os.posix_fadvise(file.fileno(), 0, _BYTES_AHEAD, os.POSIX_FADV_WILLNEED)
        yield from batch


def _is_uncached(path: str) -> bool:
    """Return whether reading a file would wait for the disk. False where the system does not say."""
    without_waiting = getattr(os, "RWF_NOWAIT", None)
    if without_waiting is None:
        return False
    try:
        with open(path, "rb", buffering=0) as file:
            os.preadv(file.fileno(), [bytearray(1)], 0, without_waiting)
    except (OSError, NotImplementedError) as error:
        return isinstance(error, BlockingIOError)
    return False


def _read_file(path: str) -> bytes:
    """Read a whole file. For a small one this takes half the system calls that `open` makes."""
    descriptor = os.open(path, _READ_FLAGS)
    try:
        data = os.read(descriptor, _SMALL_FILE_BYTES)
        if not os.read(descriptor, 1):
            return data
        with open(descriptor, "rb", buffering=0, closefd=False) as stream:
            stream.seek(0)
            return stream.readall()
    finally:
        os.close(descriptor)


def _status(child: os.DirEntry[str]) -> os.stat_result | None:
    """Return a child's status. None for a broken link, or a file that is forbidden or has just gone."""
    try:
        return child.stat()
    except OSError as error:
        if error.errno not in _FILE_FAULTS:
            raise
        return None


def _target_status(child: os.DirEntry[str]) -> os.stat_result | None:
    """Return a child's status, or None for a broken link. Other errors raise, or a walk would miss files."""
    try:
        return child.stat()
    except OSError as error:
        if child.is_symlink() and error.errno in _BROKEN_LINK:
            return None
        raise


def _entry(path: str, status: os.stat_result | None) -> Entry:
    if status is None:
        return Entry(path, 0, 0)
    # The change time catches a file that was replaced by one with the same size and modification time.
    stamp = (status.st_mtime_ns * 31 + status.st_ctime_ns) % 2**63
    return Entry(path, status.st_size, stamp, stat.S_ISDIR(status.st_mode))
