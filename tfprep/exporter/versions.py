"""Writing, numbering, publishing and pruning the versions in a base directory that a server is watching.

A server takes every child whose name is a number for a version, complete or not. On a file system a version
is therefore built under a hidden name and renamed. An object store has no rename, so the graph goes last.
"""

import os
import random
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from tfprep.dataset.layout import is_plain_name
from tfprep.errors import DataError, UsageError, require_at_least
from tfprep.models.card import CARD_NAME, EXTRA_DIR
from tfprep.models.find import ONNX_FILE, is_complete, versions
from tfprep.progress import Progress
from tfprep.storage.local import UNPUBLISHED_NAME
from tfprep.storage.locate import locate
from tfprep.storage.location import Location, PathArg

_CLAIMS = ".tfprep-claims"
_LARGEST_VERSION = 2**63 - 1

_CHUNK = 4 << 20


@dataclass(frozen=True)
class VersionFiles:
    graph_name: str
    """The file whose presence tells a server that the version is complete."""
    graph: bytes
    others: Mapping[str, bytes | Location]
    """The content of each other file, or the file to copy, by its path in the version."""

    def adding(self, files: Mapping[str, bytes | Location]) -> Self:
        return replace(self, others={**self.others, **files})

    def write(self, folder: Location, progress: Progress | None) -> None:
        """Fill a directory, with the graph last."""
        to_copy = {path: file for path, file in self.others.items() if isinstance(file, Location)}
        _copy(to_copy, folder, progress)
        for path, content in self.others.items():
            if isinstance(content, bytes):
                (folder / path).write_bytes(content)
        (folder / self.graph_name).write_bytes(self.graph)
        for directory in {folder, *((folder / path).parent for path in self.others)}:
            directory.sync()


def locate_extras(asset_extra: Mapping[str, PathArg] | None) -> dict[str, Location]:
    """Check the files of `--asset-extra`, and return them by their paths in a version."""
    files = {name: locate(file) for name, file in (asset_extra or {}).items()}
    for name, file in files.items():
        if name == CARD_NAME or not all(map(is_plain_name, name.split("/"))):
            raise UsageError(
                f"--asset-extra is named {name!r}. Give a relative path within {EXTRA_DIR}, "
                f"other than {CARD_NAME}."
            )
        if not file.is_file():
            raise DataError(f"{file}: no such file for --asset-extra {name}. Check the path.")
    return {f"{EXTRA_DIR}/{name}": file for name, file in files.items()}


def _copy(files: Mapping[str, Location], folder: Location, progress: Progress | None) -> None:
    """Copy rather than link: a later save over the model must not reach a served version."""
    before = {path: file.stat() for path, file in files.items()}
    total = sum(entry.size for entry in before.values() if entry)
    done = 0
    for path, file in files.items():
        with file.open() as source, (folder / path).publish() as target:
            while chunk := source.read(_CHUNK):
                target.write(chunk)
                done += len(chunk)
                if progress:
                    progress("copying", done, total)
    for path, file in files.items():
        if file.stat() != before[path]:
            raise DataError(f"{file} changed while it was being copied. Export again when it is saved.")
        if not (folder / path).exists():
            raise DataError(f"{folder / path} was removed while the export was running. Export again.")


def timestamped_export_dir(base: PathArg) -> str:
    """Return the path of the next version: seconds since the epoch, or one more than the newest version.

    Nothing is made or reserved.
    """
    return str(locate(base) / str(_next_number(locate(base), None)))


def check_base(base: Location, version: int | None) -> None:
    """Refuse early what `publish_version` would refuse after copying the weights."""
    require_at_least("--version", version, 0)
    if base.is_file():
        raise DataError(f"{base}: this is a file. Give EXPORT_BASE a directory for the numbered versions.")
    if is_complete(base):
        raise DataError(
            f"{base}: this is a SavedModel itself. Give it as --model, and EXPORT_BASE another directory."
        )
    if (base / ONNX_FILE).is_file():
        raise DataError(f"{base}: this holds a {ONNX_FILE} itself. Give EXPORT_BASE another directory.")
    _next_number(base, version)


def publish_version(
    base: Location,
    files: VersionFiles,
    version: int | None,
    progress: Progress | None = None,
    checks: Sequence[Callable[[Location], None]] = (),
) -> Location:
    """Write a new version, which appears whole or not at all, and return its directory.

    `checks` get the written files before any server can see them. If one raises, the base stays as it was.
    """
    if base.local_path is not None:
        with _removed_on_failure(base.local_path), _staging(base, base.local_path) as staging:
            files.write(staging, progress)
            for check in checks:
                check(staging)
            with _locked(base.local_path):
                folder = _rename_to_next(staging, base, version)
        base.sync()
        return folder
    if not checks:
        return _upload(base, files, version, progress)
    # A runtime loads only local files, so the copy that it checks is made here, and is then uploaded.
    with tempfile.TemporaryDirectory(prefix="tfprep-") as scratch:
        staging = locate(scratch)
        files.write(staging, progress)
        for check in checks:
            check(staging)
        return _upload(base, files.adding({path: staging / path for path in files.others}), version, progress)


def _upload(base: Location, files: VersionFiles, version: int | None, progress: Progress | None) -> Location:
    with _claimed(base, version) as folder:
        try:
            files.write(folder, progress)
        except BaseException:
            with suppress(OSError):
                _remove_version(folder, files.graph_name)
            raise
    return folder


@contextmanager
def _removed_on_failure(base: Path) -> Iterator[None]:
    """If the block fails, remove the base that it made. Triton would try to load an empty one."""
    is_new = not base.exists()
    try:
        yield
    except BaseException:
        if is_new:
            with suppress(OSError):  # Another export has put something in it.
                base.rmdir()
        raise


def prune_versions(newest: Location, graph_name: str, keep: int, spare: Location | None) -> list[Location]:
    """Remove the oldest complete versions, so that `keep` remain with `newest`. Return the removed ones.

    Versions above `newest` are left alone, and so is `spare`.
    """
    base = newest.parent
    older = [base / name for number, name in versions(base) if number < int(newest.name)]
    complete = [folder for folder in older if (folder / graph_name).is_file()]
    surplus = complete[: max(0, len(complete) - keep + 1)]
    if spare is not None:
        surplus = [folder for folder in surplus if folder.absolute() != spare.absolute()]
    for folder in surplus:
        with suppress(FileNotFoundError):  # Another export is pruning too.
            _remove_version(folder, graph_name)
    return surplus


def _next_number(base: Location, asked: int | None, floor: int = 0) -> int:
    newest = max((number for number, _ in versions(base)), default=-1)
    number = max(int(time.time()), newest + 1, floor) if asked is None else asked
    if number <= newest:
        raise DataError(
            f"{base} has version {newest} already, and a server takes the highest. "
            "Give --version a higher number, or leave it out."
        )
    if number > _LARGEST_VERSION:
        raise UsageError(
            f"Version {number} is more than a server can count to. Use a lower one, in a new base."
        )
    return number


def _rename_to_next(staging: Location, base: Location, version: int | None) -> Location:
    while True:
        folder = base / str(_next_number(base, version))
        try:
            staging.move_to(folder)
        except OSError:
            if not folder.exists():  # Otherwise a writer that the lock does not reach took the number.
                raise
        else:
            return folder


def _remove_version(folder: Location, graph_name: str) -> None:
    """Remove a version, so that a server never sees one that looks complete and is not."""
    if folder.local_path is None:
        (folder / graph_name).remove()
        folder.remove_tree()
        return
    with _staging(folder.parent, folder.local_path.parent) as hidden:
        folder.move_to(hidden / folder.name)


@contextmanager
def _staging(base: Location, path: Path) -> Iterator[Location]:
    """Yield a hidden directory, locked while in use. An unlocked one was left by a killed export."""
    path.mkdir(parents=True, exist_ok=True)
    name = f".tfprep-{os.urandom(8).hex()}.tmp"
    with ExitStack() as held:
        with _locked(path):
            _remove_abandoned(base, path)
            (path / name).mkdir()
            held.enter_context(_locked(path / name))
            held.callback((base / name).remove_tree)
        yield base / name


def _remove_abandoned(base: Location, path: Path) -> None:
    for child in base.children():
        if child.is_dir and UNPUBLISHED_NAME.fullmatch(child.path):
            with suppress(OSError), _locked(path / child.path, wait=False) as is_abandoned:
                if is_abandoned:
                    (base / child.path).remove_tree()


@contextmanager
def _locked(directory: Path, *, wait: bool = True) -> Iterator[bool]:
    """Lock a directory without a lock file. Yields False if it is held elsewhere, or cannot be locked."""
    if sys.platform == "win32":
        yield False
        return
    import fcntl

    descriptor = os.open(directory, os.O_RDONLY)
    try:
        has_lock = False
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            has_lock = True
        yield has_lock
    finally:
        os.close(descriptor)


@contextmanager
def _claimed(base: Location, version: int | None) -> Iterator[Location]:
    """Yield a version's directory in an object store, which no other export will take.

    Each export writes a claim and then lists the claims. Of two that want one number, at least one sees the
    other, and tries again. A claim that a killed export left only makes its number unusable.
    """
    claims = base / _CLAIMS
    while True:
        number = _next_number(base, version, floor=1 + max(_claimed_numbers(claims), default=0))
        claim = claims / f"{number}-{os.urandom(8).hex()}"
        claim.write_bytes(b"")
        try:
            if _claimed_numbers(claims).count(number) == 1 and not (base / str(number)).exists():
                yield base / str(number)
                return
        finally:
            claim.remove()
        if version is not None:
            raise DataError(
                f"{base}: another export has claimed version {version}. Give another --version, or remove "
                f"{claims} if no export is running."
            )
        time.sleep(random.uniform(0, 0.2))


def _claimed_numbers(claims: Location) -> list[int]:
    numbers = (child.path.partition("-")[0] for child in claims.children())
    return [int(number) for number in numbers if number.isdecimal()]
