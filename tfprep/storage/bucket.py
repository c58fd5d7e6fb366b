"""Locations in an object store: `s3://bucket/key` and `gs://bucket/key`.

A store has keys, not directories. Here a directory is a prefix that some key has, so it comes with its
first file and goes with its last. Nothing is cached.
"""

import errno
import io
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import BinaryIO, Self, cast

import xxhash

from tfprep.errors import StorageError, UsageError
from tfprep.storage.location import WILDCARD, Entry, Location
from tfprep.storage.objects.client import DRIVERS, Client, client_for, in_order
from tfprep.storage.objects.download import Download, read_ranges
from tfprep.storage.objects.driver import Address, Object, Page
from tfprep.storage.objects.listing import PAGE_KEYS, list_objects
from tfprep.storage.objects.upload import Upload

_OTHER_SPELLINGS = {"s3a": "s3", "gcs": "gs"}
_BUCKET_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")
_SECRET_IN_QUERY = re.compile(r"\?[^/]*(key|secret|token|signature|credential)\w*=", re.IGNORECASE)


@dataclass(frozen=True)
class BucketLocation(Location):
    address: Address

    @classmethod
    def from_url(cls, text: str) -> Self:
        """Parse a URL, without any request. An error never repeats the URL, which may hold a secret."""
        scheme, _, rest = text.partition("://")
        scheme = _OTHER_SPELLINGS.get(scheme.lower(), scheme.lower())
        if scheme not in DRIVERS:
            raise UsageError(f"{scheme}:// URLs are not supported. Use a local path, s3:// or gs://.")
        bucket, _, key = rest.partition("/")
        if not _BUCKET_NAME.fullmatch(bucket) or _SECRET_IN_QUERY.search(key):
            raise UsageError(
                f"A URL is not of the form {scheme}://BUCKET/PATH. "
                f"It may hold no host, port or credentials. {DRIVERS[scheme].credentials_hint}"
            )
        return cls(Address(scheme, bucket, "")) / key

    def __str__(self) -> str:
        return str(self.address)

    def __truediv__(self, relative: str) -> Self:
        parts = self.address.key.split("/")
        for part in relative.split("/"):
            if part == "..":
                del parts[-1:]
            elif part != ".":
                parts.append(part)
        return type(self)(self._at("/".join(parts).strip("/")))

    @property
    def name(self) -> str:
        return self.address.key.rpartition("/")[2] or self.address.bucket

    @property
    def parent(self) -> Self:
        return self / ".."

    def absolute(self) -> Self:
        return self

    def stat(self) -> Entry | None:
        stored = self._object() if self.address.key else None
        # Some tools mark a directory with an empty object of its name.
        if (stored is None or not stored.size) and self._holds_anything():
            return Entry(self.name, 0, 0, is_dir=True)
        return None if stored is None else _file_entry(self.name, stored)

    def children(self) -> list[Entry]:
        start = len(self._prefix)
        entries: dict[str, Entry] = {}
        for page in self._pages(self._prefix, shallow=True):
            for stored in page.objects:
                name = stored.key[start:]
                entries[name] = _file_entry(name, stored)
            for prefix in page.prefixes:
                name = prefix[start:-1]
                entries[name] = Entry(name, 0, 0, is_dir=True)
        return sorted(entry for name, entry in entries.items() if name not in ("", ".", ".."))

    def walk(self, skip: Callable[[str], bool] = lambda path: False) -> Iterator[Entry]:
        wanted = {"": True}  # For each directory so far: False if it or an ancestor is skipped.

        def enter(directory: str) -> Iterator[Entry]:
            if directory not in wanted:
                above = directory.rpartition("/")[0]
                yield from enter(above)
                wanted[directory] = wanted[above] and not skip(directory)
                if wanted[directory] and not directory.endswith("/"):
                    yield Entry(self._checked(directory), 0, 0, is_dir=True)

        empty = bool(self.address.key)
        for stored in self._objects_below():
            empty = False
            path = stored.key[len(self._prefix) :]
            directory, _, name = path.rpartition("/")
            yield from enter(directory)
            if name and wanted[directory] and not skip(path):
                yield _file_entry(self._checked(path), stored)
        if empty:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))

    def glob(self) -> list[Self]:
        key = self.address.key
        wildcard = WILDCARD.search(key)
        if wildcard is None:
            return [self] if self.exists() else []
        base = key[: wildcard.start()].rpartition("/")[0]
        pattern = key[len(base) :].lstrip("/").split("/")
        matches = type(self)(self._at(base))._expand(pattern)
        return sorted(set(matches), key=str)

    def open(self) -> BinaryIO:
        return io.BufferedReader(Download(self._client, self.address))

    def read_bytes(self) -> bytes:
        return self._client.fetch(self.address).result().data

    def read_files(self, paths: Sequence[str]) -> Iterator[bytes | OSError]:
        client = self._client
        with closing(in_order(client.fetch((self / path).address) for path in paths)) as futures:
            for future in futures:
                try:
                    yield future.result().data
                except (FileNotFoundError, PermissionError) as error:
                    yield error

    def read_ranges(self, ranges: Sequence[tuple[int, int]]) -> Iterator[bytes]:
        return read_ranges(self._client, self.address, ranges)

    @contextmanager
    def publish(self, *, durable: bool = True) -> Iterator[BinaryIO]:
        with Upload(self._client, self.address) as upload:
            try:
                yield cast(BinaryIO, upload)
                upload.commit()
            except BaseException:
                upload.abort()
                raise

    def move_to(self, target: Self) -> None:
        if target != self:
            client = self._client
            size = client.call(client.driver.head, self.address).size
            client.call(client.driver.copy, self.address, target.address, size)
            client.call(client.driver.delete, self.address)

    def touch(self) -> None:
        """Do nothing: an object's time cannot be set."""

    def sync(self) -> None:
        """Do nothing: a store has made each change durable by the time it answers."""

    def remove(self) -> None:
        if self.address.key:
            client = self._client
            client.call(client.driver.delete, self.address)

    def remove_tree(self) -> None:
        client = self._client
        deletions = (client.submit(client.driver.delete, self._at(key)) for key, *_ in self._objects_below())
        with closing(in_order(deletions)) as futures:
            for future in futures:
                future.result()

    @property
    def _client(self) -> Client:
        return client_for(self.address)

    @property
    def _prefix(self) -> str:
        return f"{self.address.key}/" if self.address.key else ""

    def _at(self, key: str) -> Address:
        return self.address._replace(key=key)

    def _object(self) -> Object | None:
        client = self._client
        try:
            return client.call(client.driver.head, self.address)
        except FileNotFoundError:
            return None
        except PermissionError:
            # The refusal of a HEAD gives no reason, and is also the answer for an absent key under a policy
            # that covers one prefix. A listing tells these apart.
            listed = next(self._pages(self.address.key, shallow=False, limit=1)).objects
            return next((stored for stored in listed if stored.key == self.address.key), None)

    def _holds_anything(self) -> bool:
        pages = self._pages(self._prefix, shallow=False, limit=1)
        return any(page.objects for page in pages) or not self.address.key

    def _objects_below(self) -> Iterator[Object]:
        return list_objects(self._client, self._at(self._prefix))

    def _pages(self, prefix: str, *, shallow: bool, limit: int = PAGE_KEYS) -> Iterator[Page]:
        client = self._client
        token = None
        while True:
            page = client.call(
                client.driver.list_page, self._at(prefix), shallow=shallow, limit=limit, token=token
            )
            yield page
            token = page.next_token
            if token is None:
                return

    def _checked(self, path: str) -> str:
        """Return the path. Raises `StorageError` for a key that would lead out of its directory."""
        if path.startswith("/") or path.rpartition("/")[2] in (".", ".."):
            raise StorageError(f"{self}/{path} has '//', '.' or '..' where a name should be. Rename it.")
        return path

    def _expand(self, pattern: list[str]) -> Iterator[Self]:
        if pattern[0] == "**":
            with suppress(FileNotFoundError):
                yield from (
                    self / entry.path for entry in self.walk() if _matches(entry.path.split("/"), pattern)
                )
                if pattern == ["**"]:
                    yield self
            return
        for child in self.children():
            if _matches([child.path], pattern[:1]):
                if len(pattern) == 1:
                    yield self / child.path
                elif child.is_dir:
                    yield from (self / child.path)._expand(pattern[1:])


def _file_entry(path: str, stored: Object) -> Entry:
    return Entry(path, stored.size, xxhash.xxh3_64_intdigest(stored.version.encode()) >> 1)


def _matches(names: list[str], pattern: list[str]) -> bool:
    """Match the parts of a path to those of a pattern. As in a shell, wildcards skip a leading dot."""
    if not pattern:
        return not names
    visible = bool(names) and (not names[0].startswith(".") or pattern[0].startswith("."))
    if pattern[0] == "**":
        return _matches(names, pattern[1:]) or (visible and _matches(names[1:], pattern))
    return visible and fnmatchcase(names[0], pattern[0]) and _matches(names[1:], pattern[1:])
