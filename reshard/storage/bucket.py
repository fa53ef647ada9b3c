"""A `Store` on an object store, which has no folders, no rename and no locks."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice

from reshard.errors import OutputError, StorageError
from reshard.storage.base import Entry
from reshard.storage.lease import Lease, check_leases, is_held
from reshard.storage.remote import RemoteStore
from reshard.storage.retry import CONNECTIONS, AccessDenied, concurrently, retried
from reshard.storage.service import Writable, bucket_and_key, is_listed

PAGE = 1000  # A page of a listing holds so many entries.
HEADS_PER_PAGE = 16  # Fetching one page takes about as long as so many HEAD requests.


class BucketStore(RemoteStore):
    _service: Writable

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
        if denied and is_listed(self._service, path):  # The object exists and may not be read.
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
            self._change(path, lambda: self._service.put(path, data))

    @contextmanager
    def create(self, path: str, *, sync: bool = True) -> Iterator[str]:
        with tempfile.TemporaryDirectory(prefix="reshard-") as folder:
            file = os.path.join(folder, "upload")
            yield file
            os.stat(file)  # Otherwise a missing local file would be reported as a missing bucket.
            with _bucket_needed(path):
                self._change(path, lambda: self._service.upload(file, path))

    def move(self, pairs: Sequence[tuple[str, str]]) -> None:
        concurrently(lambda pair: self._move(*pair), pairs, CONNECTIONS)

    def remove(self, paths: Sequence[str]) -> None:
        concurrently(self._remove, [p for p in paths if not is_held(p)], CONNECTIONS)

    def remove_tree(self, folder: str) -> None:
        prefix = folder.rstrip("/") + "/"
        self.remove([entry.path for entry in self._list(prefix) if not entry.is_folder])
        self._change(prefix, lambda: self._service.abandon_uploads(prefix))

    @contextmanager
    def lock(self, path: str) -> Iterator[None]:
        with _bucket_needed(path):
            held = Lease(self._service, path)
            held.acquire()
        try:
            yield
        finally:
            held.release()

    def _move(self, source: str, target: str) -> None:
        try:
            self._change(target, lambda: self._service.copy(source, target))
        except FileNotFoundError:
            if not super().stat(target):  # If the target exists, an earlier run has moved it.
                raise
        self._remove(source)

    def _remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._change(path, lambda: self._service.delete(path))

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
