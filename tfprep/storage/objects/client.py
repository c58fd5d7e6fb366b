"""Makes a driver's requests from any thread: retried, overlapping, and failing with errors fit for users."""

import asyncio
import errno
import os
import random
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Generator, Iterable
from concurrent.futures import Future
from itertools import count
from typing import Concatenate, ParamSpec, TypeVar
from urllib.parse import urlsplit

from tfprep.errors import StorageError
from tfprep.storage.objects.driver import CONNECTIONS, Address, Driver, Piece, Refusal, RequestError
from tfprep.storage.objects.gcs import GcsDriver
from tfprep.storage.objects.s3 import S3Driver
from tfprep.text import printable

_P = ParamSpec("_P")
_T = TypeVar("_T")

DRIVERS: dict[str, type[Driver]] = {"s3": S3Driver, "gs": GcsDriver}

PAUSES = (0.05, 0.1, 0.2, 0.5, 1, 2, 4, 8, 8)
"""Seconds between attempts, each stretched by up to a half so that workers do not come back together."""
_FIRST_CONTACT_SECONDS = 1.0
"""An endpoint that has never answered is more likely mistyped than down for a moment."""
_VARIABLE_PREFIXES = ("AWS_", "GOOGLE_", "STORAGE_EMULATOR_")

_clients: dict[object, "Client"] = {}
_clients_lock = threading.Lock()


class Client:
    """Failures are `FileNotFoundError` and `PermissionError` for one object, and else `StorageError`."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self._has_answered = False

    def submit(
        self,
        request: Callable[Concatenate[Address, _P], Awaitable[_T]],
        address: Address,
        *args: _P.args,
        **kwargs: _P.kwargs,
    ) -> Future[_T]:
        """Start one of the driver's requests."""
        attempts = self._with_retries(address, lambda: request(address, *args, **kwargs))
        return asyncio.run_coroutine_threadsafe(attempts, self.driver.loop)

    def call(
        self,
        request: Callable[Concatenate[Address, _P], Awaitable[_T]],
        address: Address,
        *args: _P.args,
        **kwargs: _P.kwargs,
    ) -> _T:
        """Make one of the driver's requests, and wait for it."""
        future = self.submit(request, address, *args, **kwargs)
        try:
            return future.result()
        finally:
            future.cancel()

    def fetch(self, address: Address, span: range | None = None) -> Future[Piece]:
        """Start reading an object, or a span of it. A span past its end gives no bytes and no version."""
        return self.submit(self._get, address, span)

    async def _get(self, address: Address, span: range | None) -> Piece:
        try:
            return await self.driver.get(address, span)
        except RequestError as error:
            if error.fault is not Refusal.PAST_THE_END:
                raise
            return Piece(b"", 0, "")

    async def _with_retries(self, address: Address, attempt: Callable[[], Awaitable[_T]]) -> _T:
        started = time.monotonic()
        for tries in count(1):
            try:
                result = await attempt()
                break
            except RequestError as error:
                self._has_answered |= error.fault is not Refusal.UNREACHABLE
                is_transient = error.fault in (Refusal.TRANSIENT, Refusal.UNREACHABLE)
                may_be_there = self._has_answered or time.monotonic() - started < _FIRST_CONTACT_SECONDS
                if not (is_transient and may_be_there) or tries > len(PAUSES):
                    host = urlsplit(self.driver.endpoint).netloc.rpartition("@")[2]
                    raise _explained(error, address, type(self.driver), host) from None
            await asyncio.sleep(PAUSES[tries - 1] * random.uniform(1, 1.5))
        self._has_answered = True
        return result


def client_for(address: Address) -> Client:
    """Return this process's client for the store. A fork, or changed store variables, get a new one."""
    settings = frozenset(
        (name, os.environ[name]) for name in os.environ if name.startswith(_VARIABLE_PREFIXES)
    )
    key = (address.scheme, os.getpid(), settings)
    with _clients_lock:
        if key not in _clients:
            driver = DRIVERS[address.scheme]
            try:
                _clients[key] = Client(driver())
            except RequestError as error:
                raise _explained(error, address, driver, "the store") from None
        return _clients[key]


def in_order(futures: Iterable[Future[_T]], ahead: int = CONNECTIONS) -> Generator[Future[_T], None, None]:
    """Yield the futures in order, keeping `ahead` of them started. Closing cancels those left."""
    pending: deque[Future[_T]] = deque()
    try:
        for future in futures:
            pending.append(future)
            if len(pending) >= ahead:
                yield pending[0]
                pending.popleft()
        while pending:
            yield pending[0]
            pending.popleft()
    finally:
        for future in pending:
            future.cancel()


def _explained(error: RequestError, address: Address, driver: type[Driver], host: str) -> OSError:
    # `from None` only hides the library's own error, which may quote a key. Dask would still pickle it.
    error.__context__ = None
    url = str(address)
    code = printable(error.code[:60])
    match error.fault:
        case Refusal.NO_OBJECT:
            return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), url)
        case Refusal.FORBIDDEN:
            return PermissionError(
                errno.EACCES, f"Permission denied ({code}). Check the bucket's policy", url
            )
        case Refusal.OTHER_VERSION:
            return FileExistsError(errno.EEXIST, "Another writer has changed it", url)
    problems = {
        Refusal.NO_BUCKET: f"{host} has no bucket named {address.bucket}. Check the name, or create it.",
        Refusal.ARCHIVED: "it is archived, as in Glacier. Restore it, or move it out of the way.",
        Refusal.MISENCODED: f"its Content-Encoding is gzip, but {code}. Upload it again as it is.",
        Refusal.NO_CREDENTIALS: f"no credentials were found. {driver.credentials_hint}",
        Refusal.BAD_CREDENTIALS: f"the credentials do not work ({code}). {driver.credentials_hint}",
        Refusal.UNREACHABLE: f"cannot reach {host} ({code}). {driver.endpoint_hint}",
        Refusal.TRANSIENT: f"{host} failed {len(PAUSES) + 1} attempts in a row ({code}). Try again later.",
    }
    refused = f"the request to {host} was refused ({code}). {driver.endpoint_hint}"
    return StorageError(f"{url}: {problems.get(error.fault, refused)}")
