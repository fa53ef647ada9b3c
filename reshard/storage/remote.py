"""A `Store` that reads from a remote service, whose objects it opens as seekable files."""

import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import BinaryIO, cast

from fsspec.utils import glob_translate

from reshard.errors import StorageError
from reshard.model.stamps import is_same_version
from reshard.model.units import KIB, MIB
from reshard.storage.base import Entry, Store, changed
from reshard.storage.retry import Backoff, Transient, concurrently, retried
from reshard.storage.seeking import Slice
from reshard.storage.streams import Body

_WILDCARD = re.compile(r"[*?\[]")
MIN_READ_AHEAD = 64 * KIB
MAX_READ_AHEAD = 16 * MIB


class RemoteStore(Store):
    """A service's class supplies the abstract methods, which are its requests.

    Each tries once, and raises Transient, FileNotFoundError or StorageError. They are retried here,
    because the libraries' own retries ignore Retry-After and start bodies again.
    """

    # The start of the last file, which is read to tell its format and then read again.
    first_bytes: tuple[Entry | None, bytes] = (None, b"")

    @abstractmethod
    def head(self, path: str) -> Entry: ...

    @abstractmethod
    def get(self, path: str, span: range | None = None) -> Body:
        """Start a download. The server may answer with more or less than `span`."""

    @abstractmethod
    def page(self, prefix: str, token: str | None, deep: bool) -> tuple[list[Entry], str | None]:
        """Return one page of the entries under `prefix`, and the token for the next page."""

    def resolve(self, location: str) -> str:
        scheme, _, rest = location.partition("://")
        return f"{scheme.lower()}://{rest.rstrip('/')}"

    def stat(self, path: str) -> Entry | None:
        try:
            return self._head(path)
        except FileNotFoundError:
            return None

    def walk(self, folder: str) -> Iterator[Entry]:
        prefix = folder.rstrip("/") + "/"
        hidden = set()
        for entry in self._list(prefix):
            if inside := re.search(r"(?:^|/)\.[^/]*(?=/)", entry.path[len(prefix) :]):
                hidden.add(entry.path[: len(prefix) + inside.end()])
            elif not entry.is_folder:
                yield entry
        yield from (Entry(path, is_folder=True) for path in hidden)

    def glob(self, pattern: str) -> list[Entry]:
        if not (wildcard := _WILDCARD.search(pattern)):
            return [entry] if (entry := self.stat(pattern)) else []
        root = pattern[: pattern.rindex("/", 0, wildcard.start()) + 1]
        rest = pattern[len(root) :]
        wanted = re.compile(glob_translate(re.sub(r"[^/]*\*\*[^/]*", _plain_stars, rest)))
        dotted = re.search(r"(^|/)\.", rest)
        found = {}
        for listed in self._list(pattern[: wildcard.start()], deep="/" in rest or "**" in rest):
            for entry in _with_folders(listed, root):
                name = entry.path[len(root) :]
                if wanted.match(name) and (dotted or "/." not in f"/{name}"):
                    found[name] = entry
        return list(found.values())

    def open(self, path: str, expect: Entry | None = None) -> BinaryIO:
        """With `expect`, no request is made yet, and each response is checked against it."""
        if expect and expect.size:
            entry = Entry(path, expect.size, expect.stamp)
        else:
            entry = self._head(path)
            if expect and entry.size:
                raise changed(path)
        return cast(BinaryIO, RangedFile(self, entry))

    def altered(self, entries: Sequence[Entry]) -> list[Entry]:
        found = concurrently(self.stat, [entry.path for entry in entries])
        return [
            entry for entry, now in zip(entries, found, strict=True) if not _is_same(entry, now)
        ]

    def read(self, path: str) -> bytes:
        return retried(path, lambda: self.get(path).read_all())

    def _head(self, path: str) -> Entry:
        return retried(path, lambda: self.head(path))

    def _list(self, prefix: str, *, deep: bool = True) -> Iterator[Entry]:
        token = None
        with suppress(FileNotFoundError):  # A 404 on the first page means an empty folder.
            entries, token = retried(prefix, partial(self.page, prefix, None, deep))
            yield from entries
        while token:
            entries, token = retried(prefix, partial(self.page, prefix, token, deep))
            yield from entries


def _is_same(entry: Entry, now: Entry | None) -> bool:
    if not now or now.is_folder:
        return False
    return now.size == entry.size and is_same_version(now.stamp, entry.stamp)


def _plain_stars(name: re.Match[str]) -> str:
    """Make `**` cross folders only where it is a whole name, as it does on a disk."""
    return name[0] if name[0] == "**" else re.sub(r"\*+", "*", name[0])


def _with_folders(entry: Entry, root: str) -> Iterator[Entry]:
    """Yield an entry and the folders between it and `root`, which object stores do not list."""
    while len(entry.path) > len(root):
        yield entry
        entry = Entry(entry.path.rpartition("/")[0], is_folder=True)


class RangedFile(Slice):
    """Fetches only what is asked for after a seek, and reads ahead while reads are sequential.

    It reads ahead by an eighth of the bytes read since the seek, so little is fetched in vain.
    """

    def __init__(self, store: RemoteStore, entry: Entry) -> None:
        self._store, self._entry = store, entry
        super().__init__(self._read_range, 0, entry.size)
        (last, data), store.first_bytes = store.first_bytes, (None, b"")
        self._buffer, self._buffer_start = data if last == entry else b"", 0
        self._sequential_bytes = 0
        self._body: Body | None = None  # It stays open only if the server ignores ranges.

    def _read_range(self, start: int, size: int) -> bytes:
        stop = start + size
        data = self._from_buffer(start, stop)
        if start + len(data) < stop:
            self._refill_buffer(start + len(data), stop)
            data += self._from_buffer(start + len(data), stop)
        return data

    def close(self) -> None:
        self._close_response()
        self._buffer = b""
        super().close()

    def _from_buffer(self, start: int, stop: int) -> bytes:
        offset = self._buffer_start
        return self._buffer[start - offset : stop - offset] if start >= offset else b""

    def _refill_buffer(self, start: int, stop: int) -> None:
        if self._buffer and start == self._buffer_start + len(self._buffer):
            self._sequential_bytes += len(self._buffer)
            ahead = min(max(self._sequential_bytes // 8, MIN_READ_AHEAD), MAX_READ_AHEAD)
            stop = min(max(stop, start + ahead), self._entry.size)
        else:
            self._sequential_bytes = 0
        self._buffer, self._buffer_start = self._fetch(start, stop), start
        if not start and self._entry.stamp and len(self._buffer) <= MIN_READ_AHEAD:
            self._store.first_bytes = (self._entry, self._buffer)

    def _fetch(self, start: int, stop: int) -> bytes:
        pieces: list[bytes] = []
        reached, backoff = start, Backoff(self._entry.path)
        while reached < stop:
            failure = None
            try:
                self._receive(reached, stop, pieces)
            except Transient as error:
                failure = error
                self._close_response()
            before, reached = reached, start + sum(map(len, pieces))
            if reached > before:  # Only failures without progress count towards giving up.
                backoff = Backoff(self._entry.path)
            if failure:
                backoff.wait(failure)
        return b"".join(pieces)

    def _receive(self, start: int, stop: int, pieces: list[bytes]) -> None:
        body = self._body
        if not (body and body.position <= start < body.stop):
            body = self._request(range(start, stop))
        while body.position < start:
            body.read_into([], min(start, body.position + MAX_READ_AHEAD))
        body.read_into(pieces, min(stop, body.stop))
        if body.position == body.stop:
            self._close_response()

    def _request(self, span: range) -> Body:
        self._close_response()
        path, stamp = self._entry.path, self._entry.stamp
        try:
            body = self._body = self._store.get(path, span)
        except FileNotFoundError:
            # A format's reader would take an OSError for damage in the file.
            message = f"{path} was listed, but is not there now (HTTP 404)."
            fix = "Put it back, or run again with --overwrite."
            raise StorageError(message, fix, code="missing-file", path=path) from None
        is_other = stamp and body.stamp and not is_same_version(stamp, body.stamp)
        if is_other or body.size != self._entry.size:
            self._close_response()
            raise changed(path)
        if not body.position <= span.start < body.stop:
            raise Transient("the server sent a range that was not asked for")
        return body

    def _close_response(self) -> None:
        if self._body:
            self._body.close()
            self._body = None
