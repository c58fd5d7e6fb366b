"""Google Cloud Storage's JSON API, on gcsfs's credentials and session."""

import gzip
import io
import json
import logging
import uuid
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import quote

from tfprep.errors import import_extra
from tfprep.storage.objects.driver import (
    ABSENT,
    CONNECT_SECONDS,
    SILENCE_SECONDS,
    Address,
    Driver,
    Object,
    Page,
    Piece,
    Refusal,
    RequestError,
    UploadPart,
    range_header,
)

_BINARY = "application/octet-stream"
_TRAILER = 4  # The bytes at the end of gzip data that give the length of its content.


class _Reply(NamedTuple):
    headers: Mapping[str, str]
    body: bytes

    def json(self) -> Any:
        try:
            return json.loads(self.body)
        except ValueError:
            raise RequestError(Refusal.TRANSIENT, "a reply that is not JSON") from None


class GcsDriver(Driver):
    credentials_hint = "Run gcloud auth application-default login, or set GOOGLE_APPLICATION_CREDENTIALS."
    endpoint_hint = "Check the network, and STORAGE_EMULATOR_HOST if it is set."

    def __init__(self) -> None:
        gcsfs = import_extra("gcsfs.core", "gcs", "A gs:// URL")
        for library in ("gcsfs", "google.auth"):  # With no handler at all, Python prints their warnings.
            logging.getLogger(library).addHandler(logging.NullHandler())
        with _as_request_errors():
            self._fs = gcsfs.GCSFileSystem(skip_instance_cache=True)
        self.loop = self._fs.loop
        self._inflated: tuple[Address | None, Piece] = None, Piece(b"", 0, "")
        """The last gzip-encoded object that was read. Reading a range of one needs the whole object."""

    @property
    def endpoint(self) -> str:
        return str(self._fs.base).removesuffix("/storage/v1/")

    async def head(self, address: Address) -> Object:
        reply = await self._call("GET", self._url(address))
        return await self._with_content_size(address, reply.json())

    async def list_page(
        self, prefix: Address, *, shallow: bool, limit: int, token: str | None, after: str = ""
    ) -> Page:
        query = {
            "prefix": prefix.key,
            "delimiter": "/" if shallow else None,
            "maxResults": limit,
            "pageToken": token,
            "startOffset": after or None,
            "fields": "items(name,size,generation,contentEncoding),prefixes,nextPageToken",
        }
        with _not_found_means_no_bucket():
            page = (await self._call("GET", self._objects_url(prefix), query)).json()
        objects = [await self._with_content_size(prefix, resource) for resource in page.get("items", [])]
        return Page(objects, page.get("prefixes", []), page.get("nextPageToken"))

    async def get(self, address: Address, span: range | None) -> Piece:
        cached_address, whole = self._inflated
        if address != cached_address or (await self._raw_head(address)).version != whole.version:
            stored, is_encoded = await self._stored(address, span)
            if not is_encoded:
                return stored
            if len(stored.data) < stored.total:
                stored, _ = await self._stored(address, None)
            whole = _inflated(stored)
            self._inflated = address, whole
        return Piece.of_reply(whole.data, None, whole.version, span)

    async def put(self, address: Address, data: bytes, *, replacing: str | None = None) -> str:
        generation = "0" if replacing == ABSENT else replacing
        query = {"uploadType": "multipart", "ifGenerationMatch": generation}
        boundary = uuid.uuid4().hex
        head = (
            f"--{boundary}\r\nContent-Type: application/json\r\n\r\n{json.dumps({'name': address.key})}\r\n"
            f"--{boundary}\r\nContent-Type: {_BINARY}\r\n\r\n"
        )
        body = b"".join((head.encode(), data, f"\r\n--{boundary}--".encode()))
        headers = {"Content-Type": f'multipart/related; boundary="{boundary}"'}
        with _not_found_means_no_bucket():
            reply = await self._call("POST", self._objects_url(address, "/upload"), query, headers, body)
        return _object(reply.json()).version

    async def copy(self, address: Address, target: Address, size: int) -> None:
        url = f"{self._url(address)}/rewriteTo/b/{target.bucket}/o/{quote(target.key, safe='')}"
        state: dict[str, Any] = {}
        while not state.get("done"):
            query = {"rewriteToken": state.get("rewriteToken")}
            state = (await self._call("POST", url, query, {"Content-Type": "application/json"}, b"{}")).json()

    async def delete(self, address: Address) -> None:
        try:
            await self._call("DELETE", self._url(address))
        except RequestError as error:
            if error.fault is not Refusal.NO_OBJECT:
                raise

    async def start_upload(self, address: Address) -> str:
        query = {"uploadType": "resumable", "name": address.key}
        headers = {"Content-Type": "application/json", "X-Upload-Content-Type": _BINARY}
        metadata = json.dumps({"name": address.key}).encode()
        with _not_found_means_no_bucket():
            reply = await self._call("POST", self._objects_url(address, "/upload"), query, headers, metadata)
        return reply.headers["Location"]

    async def put_part(self, address: Address, upload: str, part: UploadPart) -> str:
        end = part.offset + len(part.data)
        extent = f"bytes {part.offset}-{end - 1}/{end if part.is_last else '*'}"
        reply = await self._call(
            "PUT", upload, None, {"Content-Type": _BINARY, "Content-Range": extent}, part.data
        )
        # A finished upload answers with the object. The store ignores bytes that it gets a second time.
        is_stored = reply.body if part.is_last else reply.headers.get("Range", "").endswith(f"-{end - 1}")
        if not is_stored:
            raise RequestError(Refusal.TRANSIENT, "only some of a part was stored")
        return extent

    async def finish_upload(self, address: Address, upload: str, receipts: list[str]) -> None:
        """Do nothing: the last part has published the object."""

    async def abort_upload(self, address: Address, upload: str) -> None:
        await self._call("DELETE", upload)

    async def _with_content_size(self, within: Address, resource: Mapping[str, Any]) -> Object:
        """Describe an object with its inflated size. After `gsutil cp -Z`, that is in gzip's trailer."""
        stored = _object(resource)
        if resource.get("contentEncoding") != "gzip" or stored.size < _TRAILER:
            return stored
        span = range(stored.size - _TRAILER, stored.size)
        trailer, _ = await self._stored(within._replace(key=stored.key), span)
        return stored._replace(size=int.from_bytes(trailer.data, "little"))

    async def _raw_head(self, address: Address) -> Object:
        return _object((await self._call("GET", self._url(address))).json())

    async def _stored(self, address: Address, span: range | None) -> tuple[Piece, bool]:
        """Return bytes as the store holds them, and whether they are gzip-encoded."""
        headers = {"Accept-Encoding": "gzip"}
        if span:
            headers["Range"] = range_header(span)
        try:
            reply = await self._call("GET", self._url(address, "/download"), {"alt": "media"}, headers)
        except RequestError as error:
            if error.fault is not Refusal.PAST_THE_END or span is None or not span.start:
                raise
            # The range may still lie within the content of an encoded object.
            first, is_encoded = await self._stored(address, range(1))
            if not is_encoded:
                raise
            return first, True
        version = reply.headers.get("X-Goog-Generation", "")
        piece = Piece.of_reply(reply.body, reply.headers.get("Content-Range"), version, span)
        return piece, reply.headers.get("Content-Encoding") == "gzip"

    def _objects_url(self, address: Address, service: str = "") -> str:
        return f"{self.endpoint}{service}/storage/v1/b/{address.bucket}/o"

    def _url(self, address: Address, service: str = "") -> str:
        return f"{self._objects_url(address, service)}/{quote(address.key, safe='')}"

    async def _call(
        self,
        method: str,
        url: str,
        query: Mapping[str, object] | None = None,
        headers: Mapping[str, str] | None = None,
        data: bytes | None = None,
    ) -> _Reply:
        """Make one request. gcsfs's own `_call` would retry for half a minute, and lose the status."""
        import aiohttp

        headers = headers or {}
        body = aiohttp.BytesIOPayload(io.BytesIO(data)) if data else data
        with _as_request_errors():
            session = await self._fs._set_session()
            async with session.request(
                method,
                url,
                params=self._fs._get_params(query or {}),
                headers=self._fs._get_headers(dict(headers)),
                data=body,
                auto_decompress="Accept-Encoding" not in headers,
                allow_redirects=method == "GET",  # To an upload, 308 means "go on".
                timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=SILENCE_SECONDS),
            ) as response:
                reply = _Reply(response.headers, await response.read())
        if response.status == 401 and self._fs.credentials.credentials is None:
            raise RequestError(Refusal.NO_CREDENTIALS, "401")
        if response.status >= 400:
            raise RequestError(Refusal.of_status(response.status), str(response.status))
        return reply


def _inflated(stored: Piece) -> Piece:
    try:
        content = gzip.decompress(stored.data)
    except (OSError, EOFError, zlib.error):
        raise RequestError(Refusal.MISENCODED, "it is not gzip") from None
    if len(content) != int.from_bytes(stored.data[-_TRAILER:], "little"):
        raise RequestError(Refusal.MISENCODED, "it has several parts, or over 4 GiB")
    return Piece(content, len(content), stored.version)


def _object(resource: Mapping[str, Any]) -> Object:
    return Object(resource["name"], int(resource["size"]), str(resource["generation"]))


@contextmanager
def _not_found_means_no_bucket() -> Iterator[None]:
    """Report a 404 as a missing bucket, for a request that needs no object to exist."""
    try:
        yield
    except RequestError as error:
        if error.fault is Refusal.NO_OBJECT:
            raise RequestError(Refusal.NO_BUCKET, error.code) from None
        raise


@contextmanager
def _as_request_errors() -> Iterator[None]:
    import aiohttp
    from google.auth.exceptions import TransportError

    try:
        yield
    except (aiohttp.ClientConnectorError, TimeoutError) as error:
        raise RequestError(Refusal.UNREACHABLE, type(error).__name__) from None
    except aiohttp.InvalidURL as error:
        raise RequestError(Refusal.REFUSED, type(error).__name__) from None
    except (aiohttp.ClientError, ConnectionError, TransportError) as error:
        raise RequestError(Refusal.TRANSIENT, type(error).__name__) from None
    except MemoryError:
        raise
    except Exception as error:
        # Any other error comes from finding or refreshing credentials. Those errors have no base class.
        raise RequestError(Refusal.BAD_CREDENTIALS, type(error).__name__) from None
