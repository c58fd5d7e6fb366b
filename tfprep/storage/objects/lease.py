"""One writer at a time in a store that has no locks.

The holder names itself in an object and rewrites it every few seconds. Each write is conditional on the
version that its writer last saw, so of two that race only one wins. A rival watches the object: if it
changes the holder is alive, and if it stays the same for `EXPIRY_SECONDS` the rival takes it. No clocks are
compared. A holder that was only paused finds out at its next write.
"""

import json
import os
import socket
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from tfprep.errors import StorageError
from tfprep.storage.objects.client import client_for
from tfprep.storage.objects.driver import ABSENT, Address, Piece

RENEWAL_SECONDS = 3.0
"""GCS allows one write a second to an object."""
EXPIRY_SECONDS = 30.0
_WATCH_SECONDS = 0.5
_RELEASE_SECONDS = 3


class Lease:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._client = client_for(address)
        self._id = uuid.uuid4().hex
        self._version = ABSENT
        self._writes = 0
        self._writing = threading.Lock()

    def acquire(self) -> str | None:
        """Take the lease and return None, or return a description of its holder."""
        first = self._read()
        deadline = time.monotonic() + EXPIRY_SECONDS
        current = first
        while (
            current and current == first and not _has_ended(_holder(current)) and time.monotonic() < deadline
        ):
            time.sleep(_WATCH_SECONDS)
            current = self._read()
        if current is None or current == first:
            self._version = current.version if current else ABSENT
            if self._write():
                return None
            current = self._read()
        holder = _holder(current)
        return f"process {holder.get('pid', '?')} on {holder.get('host', 'another machine')}"

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Renew the lease during the block, and release it after."""
        done = threading.Event()
        keeper = threading.Thread(target=self._keep, args=(done,), name="tfprep-lease", daemon=True)
        keeper.start()
        try:
            yield
        finally:
            done.set()
            keeper.join(_RELEASE_SECONDS)  # A store that is down must not hold up the exit.

    def confirm(self) -> None:
        """Renew the lease now, or raise if it has been lost."""
        if not self._write():
            raise StorageError(
                f"{self._address}: this run's lock was removed, or taken by another run while this one was "
                "paused or cut off. Run the same command again once no other run is writing there."
            )

    def _keep(self, done: threading.Event) -> None:
        while not done.wait(RENEWAL_SECONDS):
            with suppress(OSError):  # The store may come back before anyone else wants the lease.
                if not self._write():
                    return
        with suppress(OSError):
            if _holder(self._read()).get("id") == self._id:
                self._client.call(self._client.driver.delete, self._address)

    def _write(self) -> bool:
        """Try to take or renew the lease for `EXPIRY_SECONDS`, and return whether that worked."""
        with self._writing:
            while True:
                self._writes += 1  # On S3 a version is a hash of the content, so the content has to change.
                holder = {
                    "id": self._id,
                    "write": self._writes,
                    "pid": os.getpid(),
                    "host": socket.gethostname(),
                    "processes": _process_table(),
                }
                data = json.dumps(holder).encode()
                with suppress(FileExistsError, FileNotFoundError):
                    put = self._client.driver.put
                    self._version = self._client.call(put, self._address, data, replacing=self._version)
                    return True
                # The conflicting version may be our own write, whose reply was lost.
                current = self._read()
                if (
                    current is None
                    or _holder(current).get("id") != self._id
                    or current.version == self._version
                ):
                    return False
                self._version = current.version

    def _read(self) -> Piece | None:
        try:
            return self._client.fetch(self._address).result()
        except FileNotFoundError:
            return None


def _holder(lease: Piece | None) -> dict[str, Any]:
    """Return what a lease says about its holder. Empty if it is absent or malformed."""
    if lease is None:
        return {}
    try:
        holder = json.loads(lease.data)
    except ValueError:
        return {}
    return holder if isinstance(holder, dict) else {}


def _process_table() -> str | None:
    """Identify the namespace of our process ids. A host name would not do: containers may share one."""
    if sys.platform == "darwin":
        return f"{socket.gethostname()} {uuid.getnode()}"
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        return f"{boot.read().strip()} {os.readlink('/proc/self/ns/pid')}"
    return None


def _has_ended(holder: dict[str, Any]) -> bool:
    """Return whether the holder is known to be a dead process of this machine."""
    table = _process_table()
    pid = holder.get("pid")
    if table is None or holder.get("processes") != table or not isinstance(pid, int):
        return False
    try:
        os.kill(pid, 0)  # Sends nothing.
    except (OSError, OverflowError) as error:
        return isinstance(error, ProcessLookupError)
    return False
