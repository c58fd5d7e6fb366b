"""Amazon S3 and compatible stores, through s3fs."""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Any

from tfprep.errors import import_extra
from tfprep.storage.objects.driver import (
    ABSENT,
    CONNECT_SECONDS,
    CONNECTIONS,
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

_MOST_BYTES_IN_ONE_COPY = 5 * 2**30

# Where the status alone would mislead.
_CODES_BY_FAULT = {
    Refusal.NO_BUCKET: {"NoSuchBucket", "InvalidBucketName"},
    Refusal.BAD_CREDENTIALS: {
        "ExpiredToken",
        "InvalidAccessKeyId",
        "InvalidToken",
        "InvalidTokenId",
        "SignatureDoesNotMatch",
        "TokenRefreshRequired",
    },
    Refusal.TRANSIENT: {
        "BadDigest",
        "ConditionalRequestConflict",
        "IncompleteBody",
        "InternalError",
        "OperationAborted",
        "RequestTimeout",
        "SlowDown",
        "XAmzContentSHA256Mismatch",
    },
    Refusal.ARCHIVED: {"InvalidObjectState"},
    Refusal.REFUSED: {"NoSuchUpload", "RequestTimeTooSkewed"},
}


class S3Driver(Driver):
    credentials_hint = (
        "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE; "
        "for a public bucket, set FSSPEC_S3_ANON=true."
    )
    endpoint_hint = "Check the network, and AWS_ENDPOINT_URL if it is set."

    def __init__(self) -> None:
        s3fs = import_extra("s3fs", "s3", "An s3:// URL")
        from fsspec.config import conf

        for library in ("aiobotocore", "s3fs"):  # With no handler at all, Python prints their warnings.
            logging.getLogger(library).addHandler(logging.NullHandler())
        config = {
            "connect_timeout": CONNECT_SECONDS,
            "read_timeout": SILENCE_SECONDS,
            "max_pool_connections": CONNECTIONS,
            "retries": {"total_max_attempts": 1},  # Layers of retries would multiply.
            **conf.get("s3", {}).get("config_kwargs", {}),
        }
        with _as_request_errors():
            self._fs = s3fs.S3FileSystem(
                config_kwargs=config, use_listings_cache=False, skip_instance_cache=True
            )
            self._fs.retries = 1
            self._fs.connect()
        parsers = self._fs.session.get_component("response_parser_factory")
        parsers.set_parser_defaults(timestamp_parser=_parse_time)
        self.loop = self._fs.loop

    @property
    def endpoint(self) -> str:
        return str(self._fs.s3.meta.endpoint_url)

    async def head(self, address: Address) -> Object:
        try:
            reply = await self._call("head_object", address)
        except RequestError as error:
            # An expired token gives 400, and the reply to a HEAD has no body to say more.
            if error.code == "400":
                raise RequestError(Refusal.FORBIDDEN, error.code) from None
            raise
        return Object(address.key, reply["ContentLength"], reply["ETag"])

    async def list_page(
        self, prefix: Address, *, shallow: bool, limit: int, token: str | None, after: str = ""
    ) -> Page:
        options = {}
        if shallow:
            options["Delimiter"] = "/"
        if token:
            options["ContinuationToken"] = token
        if after:
            options["StartAfter"] = after
        with _as_request_errors():
            reply = await self._fs._call_s3(
                "list_objects_v2", Bucket=prefix.bucket, Prefix=prefix.key, MaxKeys=limit, **options
            )
        objects = [
            Object(item["Key"], item["Size"], item.get("ETag", "")) for item in reply.get("Contents", [])
        ]
        prefixes = [item["Prefix"] for item in reply.get("CommonPrefixes", [])]
        next_token = reply["NextContinuationToken"] if reply.get("IsTruncated") else None
        return Page(objects, prefixes, next_token)

    async def get(self, address: Address, span: range | None) -> Piece:
        options = {"Range": range_header(span)} if span else {}
        reply = await self._call("get_object", address, **options)
        with _as_request_errors():
            try:
                body = await reply["Body"].read()
            finally:
                reply["Body"].close()
        return Piece.of_reply(body, reply.get("ContentRange"), reply.get("ETag", ""), span)

    async def put(self, address: Address, data: bytes, *, replacing: str | None = None) -> str:
        condition = {}
        if replacing is not None:
            condition = {"IfNoneMatch": "*"} if replacing == ABSENT else {"IfMatch": replacing}
        try:
            return str((await self._call("put_object", address, Body=data, **condition))["ETag"])
        except RequestError as error:
            if condition and error.code == "NotImplemented":  # Some stores have no conditional writes.
                return await self.put(address, data)
            raise

    async def copy(self, address: Address, target: Address, size: int) -> None:
        if size <= _MOST_BYTES_IN_ONE_COPY:
            await self._call("copy_object", target, CopySource={"Bucket": address.bucket, "Key": address.key})
        else:
            with _as_request_errors():
                await self._fs._cp_file(str(address), str(target))

    async def delete(self, address: Address) -> None:
        await self._call("delete_object", address)

    async def start_upload(self, address: Address) -> str:
        return str((await self._call("create_multipart_upload", address))["UploadId"])

    async def put_part(self, address: Address, upload: str, part: UploadPart) -> str:
        reply = await self._call(
            "upload_part", address, UploadId=upload, PartNumber=part.number, Body=part.data
        )
        return str(reply["ETag"])

    async def finish_upload(self, address: Address, upload: str, receipts: list[str]) -> None:
        parts = [{"PartNumber": number, "ETag": tag} for number, tag in enumerate(receipts, 1)]
        try:
            await self._call(
                "complete_multipart_upload", address, UploadId=upload, MultipartUpload={"Parts": parts}
            )
        except RequestError as error:
            # An attempt whose reply was lost may have finished the upload, which then no longer exists.
            if error.code != "NoSuchUpload" or not await self._is_made_of(address, receipts):
                raise

    async def abort_upload(self, address: Address, upload: str) -> None:
        await self._call("abort_multipart_upload", address, UploadId=upload)

    async def _is_made_of(self, address: Address, tags: list[str]) -> bool:
        """Return whether the object's ETag is that of an upload of these parts."""
        with suppress(RequestError, ValueError):
            digests = b"".join(bytes.fromhex(tag.strip('"')) for tag in tags)
            expected = f"{hashlib.md5(digests, usedforsecurity=False).hexdigest()}-{len(tags)}"
            return (await self.head(address)).version.strip('"') == expected
        return False

    async def _call(self, method: str, address: Address, **options: Any) -> Any:
        with _as_request_errors():
            return await self._fs._call_s3(method, Bucket=address.bucket, Key=address.key, **options)


def _parse_time(value: object) -> object:
    """Parse a timestamp quickly. botocore guesses each one's form, which is most of a listing's cost."""
    with suppress(ValueError):
        if isinstance(value, str) and value.endswith("Z"):
            return datetime.fromisoformat(value)
        if isinstance(value, str) and value.endswith(" GMT"):
            return parsedate_to_datetime(value)
    from botocore.utils import parse_timestamp

    return parse_timestamp(value)


@contextmanager
def _as_request_errors() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise _failure(error) from None


def _failure(error: Exception) -> RequestError:
    import aiohttp
    from botocore import exceptions as boto
    from botocore.parsers import ResponseParserError

    cause = error.__cause__ or error  # s3fs wraps a ClientError in an OSError.
    if isinstance(cause, boto.ClientError):
        code = str(cause.response.get("Error", {}).get("Code"))
        for fault, codes in _CODES_BY_FAULT.items():
            if code in codes:
                return RequestError(fault, code)
        status = cause.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
        return RequestError(Refusal.of_status(status), code)
    name = type(error).__name__
    if isinstance(error, boto.NoCredentialsError):
        return RequestError(Refusal.NO_CREDENTIALS, name)
    if isinstance(error, boto.ConnectionError | boto.ReadTimeoutError):
        return RequestError(Refusal.UNREACHABLE, name)
    broken = (boto.HTTPClientError, boto.IncompleteReadError, boto.FlexibleChecksumError, ResponseParserError)
    if isinstance(error, (*broken, aiohttp.ClientError, ConnectionError, TimeoutError)):
        return RequestError(Refusal.TRANSIENT, name)
    if any(word in name for word in ("Credential", "Profile", "Token")):  # They have no base class.
        return RequestError(Refusal.BAD_CREDENTIALS, name)
    return RequestError(Refusal.REFUSED, name)
