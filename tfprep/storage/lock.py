"""One writer at a time."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from tfprep.errors import TfprepError
from tfprep.storage.location import Location


class LockHeldError(TfprepError):
    """A living process holds the lock."""


def hold_lock(location: Location) -> AbstractContextManager[Callable[[], None]]:
    """Hold the lock at `location`, or raise `LockHeldError`. A dead holder's lock frees itself.

    Gives a function to call before a step that only one writer may take. It raises if the lock has been
    lost, which can happen only in a bucket.
    """
    return _hold_lease(location) if location.local_path is None else _hold_file(location.local_path)


@contextmanager
def _hold_lease(location: Location) -> Iterator[Callable[[], None]]:
    from tfprep.storage.bucket import BucketLocation
    from tfprep.storage.objects.lease import Lease

    assert isinstance(location, BucketLocation)
    lease = Lease(location.address)
    holder = lease.acquire()
    if holder is not None:
        raise LockHeldError(f"{location} is held by {holder}.")
    with lease.kept():
        yield lease.confirm


@contextmanager
def _hold_file(path: Path) -> Iterator[Callable[[], None]]:
    from filelock import FileLock, Timeout

    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise LockHeldError(f"{path} is held by another process.") from None
    try:
        yield lambda: None
    finally:
        lock.release()
