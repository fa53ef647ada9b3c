"""s3://, through s3fs, which finds the credentials, the region and the endpoint."""

import base64
import hashlib
import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import fsspec.config
import s3fs
from botocore import exceptions
from botocore.parsers import ResponseParserError

from reshard.errors import ReshardError, StorageError
from reshard.model.units import GIB, MIB
from reshard.storage.base import Entry, changed
from reshard.storage.bucket import BucketStore, bucket_and_key, listed
from reshard.storage.lease import check_leases
from reshard.storage.retry import (
    CONNECTIONS,
    AccessDenied,
    Transient,
    WriteConflict,
    concurrently,
    missing,
    refusal,
    retried,
    timeout,
)
from reshard.storage.streams import Body, range_header, tls_failure, wait_for

PART = 16 * MIB
MOST_PARTS = 10_000
LARGEST_COPY = 5 * GIB  # One request can copy an object of this size.

_FIX = (
    "Check AWS_PROFILE or AWS_ACCESS_KEY_ID, AWS_ENDPOINT_URL and the bucket's policy. "
    "For a public bucket, set FSSPEC_S3_ANON=true."
)
# A request that fails with one of these codes is tried again, although its status is 400.
_TRANSIENT_CODES = (
    *("RequestTimeout", "SlowDown", "InternalError", "IncompleteBody"),
    *("BadDigest", "XAmzContentSHA256Mismatch"),  # The upload was damaged on its way.
)
_DROPPED = (exceptions.HTTPClientError, exceptions.ConnectionError, exceptions.IncompleteReadError)


class _Unsupported(StorageError):
    """The server lacks a feature."""


class _Forbidden(AccessDenied):
    """A policy may have denied the request: the server has not called the credentials wrong."""


class S3(BucketStore):
    def __init__(self) -> None:
        config = {
            "retries": {"total_max_attempts": 1},
            "read_timeout": timeout(),
            "connect_timeout": timeout(),
            # The extra connections keep the lock's renewals from waiting for a free one.
            "max_pool_connections": CONNECTIONS + 4,
            # Uploads carry Content-MD5, which every store checks. Many refuse botocore's CRC32.
            "request_checksum_calculation": "when_required",
            **fsspec.config.conf.get("s3", {}).get("config_kwargs", {}),
        }
        self._files = s3fs.S3FileSystem(config_kwargs=config, skip_instance_cache=True)
        self._quotes_etags = True

    def head(self, path: str) -> Entry:
        answer = self._read("head_object", path)
        return Entry(path, answer["ContentLength"], _stamp(answer))

    def get(self, path: str, span: range | None = None) -> Body:
        answer = self._read("get_object", path, **({"Range": range_header(span)} if span else {}))
        headers = answer["ResponseMetadata"]["HTTPHeaders"]

        async def read(count: int) -> bytes:
            with _translated_errors(path):
                return bytes(await answer["Body"].read(count))

        return Body(path, headers, _stamp(answer), read, answer["Body"].close)

    def page(self, prefix: str, token: str | None, deep: bool) -> tuple[list[Entry], str | None]:
        bucket, key = bucket_and_key(prefix)
        options = ({"ContinuationToken": token} if token else {}) | (
            {} if deep else {"Delimiter": "/"}
        )
        # The directory buckets of S3 Express take only prefixes that end with a slash.
        asked = key[: key.rfind("/") + 1] if bucket.endswith(("--x-s3", "--xa-s3")) else key
        answer = self._call("list_objects_v2", prefix, Prefix=asked, **options)
        root = f"s3://{bucket}/"
        folders = [item["Prefix"] for item in answer.get("CommonPrefixes", ())]
        entries = [listed(root + folder) for folder in folders if folder.startswith(key)]
        for item in answer.get("Contents", ()):
            if item["Key"].startswith(key):
                entries.append(listed(root + item["Key"], item["Size"], _stamp(item)))
        return entries, answer["NextContinuationToken"] if answer.get("IsTruncated") else None

    def put(self, path: str, data: bytes, replacing: str | None = None) -> None:
        if replacing is not None:
            with suppress(_Unsupported):
                if replacing:
                    self._replace(path, data, replacing)
                else:
                    self._call("put_object", path, **_checked_body(data), IfNoneMatch="*")
                return
        self._call("put_object", path, **_checked_body(data))

    def upload(self, file: str, path: str) -> None:
        def send(span: range, **part: Any) -> Any:
            with open(file, "rb") as content:
                content.seek(span.start)
                body = _checked_body(content.read(len(span)))
            return self._call("upload_part", path, **body, **part)

        if (size := os.path.getsize(file)) > PART:
            self._in_parts(path, size, PART, send)
            return
        with open(file, "rb") as content:
            self.put(path, content.read())

    def copy(self, source: str, target: str) -> None:
        origin = dict(zip(("Bucket", "Key"), bucket_and_key(source), strict=True))

        def send(span: range, **part: Any) -> Any:
            part |= {"CopySource": origin, "CopySourceRange": range_header(span)}
            return self._call("upload_part_copy", target, **part)["CopyPartResult"]

        if (size := self.head(source).size) > LARGEST_COPY:
            self._in_parts(target, size, LARGEST_COPY, send)
        else:
            self._call("copy_object", target, CopySource=origin)

    def delete(self, path: str) -> None:
        self._call("delete_object", path)

    def abandon_uploads(self, prefix: str) -> None:
        bucket, key = bucket_and_key(prefix)
        with suppress(StorageError, FileNotFoundError):
            for item in self._call("list_multipart_uploads", prefix, Prefix=key).get("Uploads", ()):
                if item["Key"].startswith(key):
                    self._abort(f"s3://{bucket}/{item['Key']}", item["UploadId"])

    def _read(self, method: str, path: str, **options: Any) -> Any:
        """Send a HEAD or GET request for an object.

        S3 answers 403 for a missing key unless the caller may list the whole bucket. A listing of
        that key alone, which a policy for a prefix allows, tells the two cases apart.
        """
        try:
            return self._call(method, path, **options)
        except _Forbidden:
            if self._is_listed(path) is False:
                raise missing(path) from None
            raise

    def _replace(self, path: str, data: bytes, etag: str) -> None:
        """Write an object on the condition that it still has this ETag.

        Cloudflare R2 requires quotes around the ETag. Ceph and DigitalOcean Spaces answer 412 to
        them, so the other spelling is tried when an unchanged object is said to have changed.
        """

        def send(quoted: bool) -> None:
            condition = f'"{etag}"' if quoted else etag
            self._call("put_object", path, **_checked_body(data), IfMatch=condition)
            self._quotes_etags = quoted

        quoted = self._quotes_etags
        try:
            try:
                send(quoted)
            except WriteConflict:
                if self.head(path).stamp != etag:
                    raise
                send(not quoted)
        except FileNotFoundError:
            raise WriteConflict from None

    def _in_parts(self, path: str, size: int, step: int, send: Callable[..., Any]) -> None:
        """Write an object in parts, each retried by itself. It appears with the last request."""
        step = max(step, -(-size // MOST_PARTS))
        upload = self._call("create_multipart_upload", path)["UploadId"]

        def part(start: int) -> dict[str, Any]:
            span, number = range(start, min(start + step, size)), start // step + 1
            answer = retried(path, lambda: send(span, UploadId=upload, PartNumber=number))
            return {"PartNumber": number, "ETag": answer["ETag"]}

        def complete(parts: list[dict[str, Any]]) -> None:
            check_leases(path)
            listing = {"Parts": parts}
            self._call("complete_multipart_upload", path, UploadId=upload, MultipartUpload=listing)

        try:
            parts = concurrently(part, range(0, size, step), threads=4)
            retried(path, lambda: complete(parts))
        except BaseException as error:
            self._abort(path, upload)
            # The store may have completed the upload in a request whose answer was lost.
            if isinstance(error, FileNotFoundError):
                raise Transient("the store forgot an upload") from None
            raise

    def _abort(self, path: str, upload: str) -> None:
        with suppress(Transient, ReshardError, FileNotFoundError):
            self._call("abort_multipart_upload", path, UploadId=upload)

    def _call(self, method: str, path: str, **options: Any) -> Any:
        bucket, key = bucket_and_key(path)

        # s3fs holds the user's settings for all requests, such as who pays and how to encrypt.
        settings = self._files.s3_additional_kwargs | self._files.req_kw
        defaults = {"Bucket": bucket, "Key": key, **settings}

        async def request() -> Any:
            with _translated_errors(path):
                await self._files.set_session()
                client = await self._files.get_s3(bucket)
                operation = client.meta.method_to_api_mapping[method]
                accepted = client.meta.service_model.operation_model(operation).input_shape.members
                given = {name: value for name, value in defaults.items() if name in accepted}
                return await getattr(client, method)(**(given | options))

        return wait_for(path, request, options.get("Body"))


def _checked_body(data: bytes) -> dict[str, Any]:
    """Return the arguments that upload `data` with a checksum."""
    digest = hashlib.md5(data, usedforsecurity=False).digest()
    return {"Body": io.BytesIO(data), "ContentMD5": base64.b64encode(digest).decode()}


def _stamp(answer: dict[str, Any]) -> str:
    return str(answer.get("ETag", "")).strip('"')


@contextmanager
def _translated_errors(path: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _explained(error, path) from None


def _explained(error: Exception, path: str) -> Exception:
    """Translate an S3 error. Only its code is kept, since its message may quote the access key."""
    if isinstance(error, exceptions.ClientError):
        code, answer = error.response["Error"].get("Code", ""), error.response["ResponseMetadata"]
        status = answer["HTTPStatusCode"]
        if status == 412 or code == "ConditionalRequestConflict":
            return WriteConflict()
        if status == 416:
            return changed(path)
        if status == 501:
            return _Unsupported(f"The S3 server lacks a feature that {path} needs (HTTP 501).")
        if status < 500 and status != 429 and code in _TRANSIENT_CODES:
            return Transient(f"HTTP {status} {code}")
        failure = refusal(path, status, answer["HTTPHeaders"], "" if code.isdigit() else code, _FIX)
        if isinstance(failure, AccessDenied) and code in ("403", "AccessDenied"):
            return _Forbidden.of(failure.findings)
        return failure
    if isinstance(error, exceptions.SSLError):
        fix = "Check AWS_ENDPOINT_URL, or name your authority's certificate in AWS_CA_BUNDLE."
        message = f"No trusted connection could be made for {path}."
        return tls_failure(error.kwargs.get("error")) or StorageError(message, fix, path=path)
    if isinstance(error, exceptions.EndpointConnectionError):
        return Transient("no connection could be made to the endpoint")
    if isinstance(error, (exceptions.ReadTimeoutError, exceptions.ConnectTimeoutError)):
        return Transient("the request timed out")
    if isinstance(error, (*_DROPPED, ResponseParserError)):
        return Transient("the connection dropped")
    if isinstance(error, (exceptions.BotoCoreError, ValueError)):
        return StorageError(f"{path} cannot be reached ({type(error).__name__}).", _FIX, path=path)
    return error
