"""A `Store` on an object store, which has no folders, no rename and no locks."""

import os
import re
import tempfile
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice

from reshard.errors import OutputError, StorageError, UsageError
from reshard.storage.base import Entry
from reshard.storage.lease import Lease, check_leases, is_held
from reshard.storage.remote import RemoteStore
from reshard.storage.retry import CONNECTIONS, AccessDenied, concurrently, retried

PAGE = 1000  # A page of a listing holds so many entries.
HEADS_PER_PAGE = 16  # Fetching one page takes about as long as so many HEAD requests.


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


class BucketStore(RemoteStore):
    @abstractmethod
    def put(self, path: str, data: bytes, replacing: str | None = None) -> None:
        """Write an object, with a checksum that makes the store refuse damaged bytes.

        If `replacing` is given, WriteConflict is raised unless the object has that stamp. An empty
        string requires that there is no object yet.
        """

    @abstractmethod
    def upload(self, file: str, path: str) -> None:
        """Upload all of a local file or nothing, with a checksum as in `put`."""

    @abstractmethod
    def copy(self, source: str, target: str) -> None: ...

    @abstractmethod
    def delete(self, path: str) -> None: ...

    def abandon_uploads(self, prefix: str) -> None:
        """Free what killed uploads in several parts left behind, where permissions allow."""

    def resolve(self, location: str) -> str:
        bucket_and_key(location)
        return super().resolve(location)

    def stat(self, path: str) -> Entry | None:
        path, denied = path.rstrip("/"), None
        key = bucket_and_key(path)[1]
        try:
            if key and (entry := super().stat(path)):
                return entry
        except AccessDenied as error:
            denied = error  # A policy for `folder/*` does not cover the key `folder`.
        if next(self._list(f"{path}/"), None):
            return Entry(path, is_folder=True)
        if denied and self._is_listed(path):  # The object exists and may not be read.
            raise denied
        return None

    def altered(self, entries: Sequence[Entry]) -> list[Entry]:
        """Compare with a listing while that is cheaper, and ask for the other entries singly."""
        buckets: dict[str, list[str]] = {}
        for entry in entries:
            buckets.setdefault(bucket_and_key(entry.path)[0], []).append(entry.path)
        unchecked = dict.fromkeys(entries)
        for paths in buckets.values():
            listing = self._list(os.path.commonprefix(paths))  # noqa: RUF071 - keys are strings
            with suppress(StorageError):  # Listing may be forbidden where reading is not.
                for entry in islice(listing, len(paths) // HEADS_PER_PAGE * PAGE):
                    unchecked.pop(entry, None)
        return super().altered(list(unchecked))

    def write(self, path: str, data: bytes, *, sync: bool = True) -> None:
        with _bucket_needed(path):
            self._change(path, lambda: self.put(path, data))

    @contextmanager
    def create(self, path: str, *, sync: bool = True) -> Iterator[str]:
        with tempfile.TemporaryDirectory(prefix="reshard-") as folder:
            file = os.path.join(folder, "upload")
            yield file
            os.stat(file)  # Otherwise a missing local file would be reported as a missing bucket.
            with _bucket_needed(path):
                self._change(path, lambda: self.upload(file, path))

    def move(self, pairs: Sequence[tuple[str, str]]) -> None:
        concurrently(lambda pair: self._move(*pair), pairs, CONNECTIONS)

    def remove(self, paths: Sequence[str]) -> None:
        concurrently(self._remove, [p for p in paths if not is_held(p)], CONNECTIONS)

    def remove_tree(self, folder: str) -> None:
        prefix = folder.rstrip("/") + "/"
        self.remove([entry.path for entry in self._list(prefix) if not entry.is_folder])
        self._change(prefix, lambda: self.abandon_uploads(prefix))

    @contextmanager
    def lock(self, path: str) -> Iterator[None]:
        with _bucket_needed(path):
            held = Lease(self, path)
            held.acquire()
        try:
            yield
        finally:
            held.release()

    def _is_listed(self, path: str) -> bool | None:
        """Tell from the listing whether an object exists. None means that listing is denied."""
        token = None
        try:
            while True:
                entries, token = retried(path, partial(self.page, path, token, False))
                # Every page counts, since S3 Express lists keys in no order.
                is_found = any(entry.path == path and not entry.is_folder for entry in entries)
                if is_found or not token:
                    return is_found
        except (StorageError, FileNotFoundError):
            return None

    def _move(self, source: str, target: str) -> None:
        try:
            self._change(target, lambda: self.copy(source, target))
        except FileNotFoundError:
            if not super().stat(target):  # If the target exists, an earlier run has moved it.
                raise
        self._remove(source)

    def _remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._change(path, lambda: self.delete(path))

    def _change(self, path: str, request: Callable[[], None]) -> None:
        def attempt() -> None:
            check_leases(path)
            request()

        retried(path, attempt)


@contextmanager
def _bucket_needed(path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise OutputError(
            f"The bucket {bucket_and_key(path)[0]} does not exist (HTTP 404).",
            "Create it, or check its name and the endpoint.",
            code="storage",
        ) from None
