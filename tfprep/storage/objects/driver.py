"""The requests that tfprep makes of an object store, and the ways in which they fail.

fsspec supplies each store's configuration, credentials and connection. Its file interface does not fit:
it holds a whole listing in memory, spends a second request on each small read, publishes half a file when
a writer fails, and gives a forbidden object and an expired key the same error.
"""

from abc import ABC, abstractmethod
from asyncio import AbstractEventLoop
from enum import Enum, auto
from typing import NamedTuple, Self

CONNECTIONS = 32
"""Requests in flight from one process. At 30 ms each that is 1,000 a second, more than one core can make."""
CONNECT_SECONDS = 5
SILENCE_SECONDS = 30

ABSENT = ""
"""The version of an object that does not exist."""


class Address(NamedTuple):
    scheme: str
    bucket: str
    key: str

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.key}".removesuffix("/")


class Object(NamedTuple):
    key: str
    size: int
    version: str


class Page(NamedTuple):
    objects: list[Object]
    prefixes: list[str]
    """What a shallow listing shows of deeper keys, each ending in a slash."""
    next_token: str | None


class Piece(NamedTuple):
    """Some or all of an object's bytes."""

    data: bytes
    total: int
    """The size of the whole object."""
    version: str

    @classmethod
    def of_reply(cls, body: bytes, content_range: str | None, version: str, span: range | None) -> Self:
        """Build a piece from a reply, which may hold the whole object although a range was requested."""
        if content_range is not None:
            return cls(body, int(content_range.rpartition("/")[2]), version)
        return cls(body if span is None else body[span.start : span.stop], len(body), version)


class UploadPart(NamedTuple):
    """One of an upload's parts. All but the last have the same size, and none is empty."""

    data: bytes
    number: int
    """From 1."""
    offset: int
    is_last: bool


class Refusal(Enum):
    """Why a request failed."""

    NO_OBJECT = auto()
    NO_BUCKET = auto()
    FORBIDDEN = auto()
    NO_CREDENTIALS = auto()
    BAD_CREDENTIALS = auto()
    ARCHIVED = auto()
    MISENCODED = auto()
    PAST_THE_END = auto()
    OTHER_VERSION = auto()
    UNREACHABLE = auto()
    TRANSIENT = auto()
    REFUSED = auto()

    @classmethod
    def of_status(cls, status: int) -> "Refusal":
        if status in (408, 429) or (status >= 500 and status != 501):
            return cls.TRANSIENT
        return {
            401: cls.BAD_CREDENTIALS,
            403: cls.FORBIDDEN,
            404: cls.NO_OBJECT,
            412: cls.OTHER_VERSION,
            416: cls.PAST_THE_END,
        }.get(status, cls.REFUSED)


class RequestError(Exception):
    """A failed request. `code` is a status or an error's name, never a message, which may quote a secret."""

    def __init__(self, fault: Refusal, code: str) -> None:
        super().__init__(fault, code)
        self.fault = fault
        self.code = code


class Driver(ABC):
    """Each coroutine makes one attempt, raises `RequestError` if it fails, and is safe to repeat."""

    loop: AbstractEventLoop
    credentials_hint: str
    endpoint_hint: str

    @property
    @abstractmethod
    def endpoint(self) -> str:
        """The URL that requests go to."""

    @abstractmethod
    async def head(self, address: Address) -> Object: ...

    @abstractmethod
    async def list_page(
        self, prefix: Address, *, shallow: bool, limit: int, token: str | None, after: str = ""
    ) -> Page:
        """List the keys that start with `prefix`. The store may skip those up to `after`."""

    @abstractmethod
    async def get(self, address: Address, span: range | None) -> Piece: ...

    @abstractmethod
    async def put(self, address: Address, data: bytes, *, replacing: str | None = None) -> str:
        """Store `data` and return its version. With `replacing`, only if that version is there now."""

    @abstractmethod
    async def copy(self, address: Address, target: Address, size: int) -> None: ...

    @abstractmethod
    async def delete(self, address: Address) -> None:
        """Delete an object. A missing one is no error."""

    @abstractmethod
    async def start_upload(self, address: Address) -> str:
        """Start an upload in parts, invisible until finished, and return its id, which may be a secret."""

    @abstractmethod
    async def put_part(self, address: Address, upload: str, part: UploadPart) -> str:
        """Add the next part, and return its receipt."""

    @abstractmethod
    async def finish_upload(self, address: Address, upload: str, receipts: list[str]) -> None:
        """Publish the object, after its last part."""

    @abstractmethod
    async def abort_upload(self, address: Address, upload: str) -> None: ...


def range_header(span: range) -> str:
    return f"bytes={span.start}-{span.stop - 1}"
