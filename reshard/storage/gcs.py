"""gs://, by Google's JSON API, with the credentials and the endpoint that gcsfs finds."""

import base64
import io
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO
from urllib.parse import quote, urlencode

import google_crc32c
from gcsfs.core import GCSFileSystem
from google.auth.exceptions import GoogleAuthError, TransportError

from reshard.errors import StorageError
from reshard.model.units import MIB
from reshard.storage.base import Entry
from reshard.storage.bucket import BucketStore, bucket_and_key, listed
from reshard.storage.client import DAMAGED_UPLOAD, Client
from reshard.storage.retry import Transient
from reshard.storage.streams import Body

_FIX = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."


class Gcs(BucketStore):
    def __init__(self) -> None:
        self._files = GCSFileSystem(skip_instance_cache=True)
        self._host = self._files.base.removesuffix("/storage/v1/")
        self._client = Client(_FIX, self._authorization)

    def head(self, path: str) -> Entry:
        item, _ = self._client.call(path, "GET", self._url(_object(path)))
        return Entry(path, int(item["size"]), str(item["generation"]))

    def get(self, path: str, span: range | None = None) -> Body:
        url = self._url(_object(path), "/download", alt="media")
        # Accepting gzip gets the bytes as they are stored; otherwise Google may inflate them.
        return self._client.get(path, url, span, lambda h: h.get("x-goog-generation", ""), "gzip")

    def page(self, prefix: str, token: str | None, deep: bool) -> tuple[list[Entry], str | None]:
        bucket, key = bucket_and_key(prefix)
        delimiter = None if deep else "/"
        url = self._url(f"b/{bucket}/o", prefix=key or None, pageToken=token, delimiter=delimiter)
        answer, _ = self._client.call(prefix, "GET", url)
        entries = [listed(f"gs://{bucket}/{name}") for name in answer.get("prefixes", ())]
        for item in answer.get("items", ()):
            path = f"gs://{bucket}/{item['name']}"
            entries.append(listed(path, int(item["size"]), str(item["generation"])))
        return entries, answer.get("nextPageToken")

    def put(self, path: str, data: bytes, replacing: str | None = None) -> None:
        self._upload(path, io.BytesIO(data), "0" if replacing == "" else replacing)

    def upload(self, file: str, path: str) -> None:
        with open(file, "rb") as content:
            self._upload(path, content)

    def copy(self, source: str, target: str) -> None:
        route, answer = f"{_object(source)}/rewriteTo/{_object(target)}", {"done": False}
        while not answer["done"]:
            url = self._url(route, rewriteToken=answer.get("rewriteToken"))
            answer, _ = self._client.call(source, "POST", url)

    def delete(self, path: str) -> None:
        self._client.call(path, "DELETE", self._url(_object(path)))

    def _upload(self, path: str, content: BinaryIO, generation: str | None = None) -> None:
        bucket, key = bucket_and_key(path)
        url = self._url(
            f"b/{bucket}/o", "/upload", uploadType="media", name=key, ifGenerationMatch=generation
        )
        checksum = _crc32c(content)
        headers = {"X-Goog-Hash": f"crc32c={checksum}"}
        stored, _ = self._client.call(path, "POST", url, content, headers)
        if stored.get("crc32c", checksum) != checksum:  # The server has ignored the header.
            with suppress(FileNotFoundError):
                self.delete(path)
            raise Transient(DAMAGED_UPLOAD)

    def _url(self, route: str, service: str = "", **query: object) -> str:
        if payer := self._files.requester_pays:
            query["userProject"] = payer if isinstance(payer, str) else self._files.project
        given = {name: value for name, value in query.items() if value is not None}
        return f"{self._host}{service}/storage/v1/{route}?{urlencode(given, quote_via=quote)}"

    def _authorization(self) -> dict[str, str]:
        headers: dict[str, str] = {}
        try:
            self._files.credentials.apply(headers)
        except Exception as error:  # gcsfs wraps Google's errors in several types of its own.
            causes = [cause for cause in _causes(error) if isinstance(cause, GoogleAuthError)]
            if not causes:
                raise
            if any(map(_is_transient, causes)):
                raise Transient("its credentials could not be refreshed") from None
            raise StorageError("Google refused to refresh the credentials.", _FIX) from None
        return headers


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _is_transient(error: GoogleAuthError) -> bool:
    """Tell a failure of the token server from its refusal of the credentials."""
    # google-auth does not count a 502 as retryable, and gives only the gateway's HTML page for it.
    is_gateway_page = str(error).lstrip()[:1] in ("<", "")
    return error.retryable or isinstance(error, TransportError) or is_gateway_page


def _crc32c(content: BinaryIO) -> str:
    """Compute the checksum of a file as Google spells it, and rewind the file."""
    value = 0
    while piece := content.read(MIB):
        value = google_crc32c.extend(value, piece)
    content.seek(0)
    return base64.b64encode(value.to_bytes(4, "big")).decode()


def _object(path: str) -> str:
    bucket, key = bucket_and_key(path)
    return f"b/{bucket}/o/{quote(key, safe='')}"
