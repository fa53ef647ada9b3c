"""The requests that a remote service answers.

Each method tries once, and raises Transient, FileNotFoundError or StorageError. Retrying is left
to the callers, because the libraries' own retries ignore Retry-After and start bodies again.
"""

import re
from functools import partial
from typing import TYPE_CHECKING, Protocol

from reshard.errors import StorageError, UsageError
from reshard.storage.base import Entry
from reshard.storage.retry import retried

if TYPE_CHECKING:  # A job on a disk need not import aiohttp.
    from reshard.storage.streams import Body


def range_header(span: range) -> str:
    return f"bytes={span.start}-{span.stop - 1}"


def bucket_and_key(path: str) -> tuple[str, str]:
    scheme, _, rest = path.partition("://")
    bucket, _, key = rest.partition("/")
    if not re.fullmatch(r"[\w.-]+", bucket):
        # The URL is not shown: a secret key may hold a slash, which hides it from `redact`.
        raise UsageError(
            f"A {scheme}:// URL must start with a bucket's name.",
            f"Write {scheme}://BUCKET/PATH, and leave credentials to the store's usual settings.",
        )
    return bucket, key


def listed(path: str, size: int = 0, stamp: str = "") -> Entry:
    """Make the entry for a line of a listing. A name that ends with a slash is a folder."""
    return Entry(path[:-1], is_folder=True) if path.endswith("/") else Entry(path, size, stamp)


class Readable(Protocol):
    def head(self, path: str) -> Entry: ...

    def get(self, path: str, span: range | None = None) -> "Body":
        """Start a download. The server may answer with more or less than `span`."""

    def page(self, prefix: str, token: str | None, deep: bool) -> tuple[list[Entry], str | None]:
        """Return one page of the entries under `prefix`, and the token for the next page."""


class Writable(Readable, Protocol):
    def put(self, path: str, data: bytes, replacing: str | None = None) -> None:
        """Write an object, with a checksum that makes the store refuse damaged bytes.

        If `replacing` is given, WriteConflict is raised unless the object has that stamp. An empty
        string requires that there is no object yet.
        """

    def upload(self, file: str, path: str) -> None:
        """Upload all of a local file or nothing, with a checksum as in `put`."""

    def copy(self, source: str, target: str) -> None: ...

    def delete(self, path: str) -> None: ...

    def abandon_uploads(self, prefix: str) -> None:
        """Free what killed uploads left behind, where permissions allow."""


def is_listed(service: Readable, path: str) -> bool | None:
    """Tell from a bucket's listing whether an object exists. None means that listing is denied."""
    token = None
    try:
        while True:
            entries, token = retried(path, partial(service.page, path, token, False))
            # Every page counts, since S3 Express lists keys in no order.
            is_found = any(entry.path == path and not entry.is_folder for entry in entries)
            if is_found or not token:
                return is_found
    except (StorageError, FileNotFoundError):
        return None
