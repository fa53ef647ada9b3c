"""A remote object as a seekable file."""

from reshard.errors import StorageError
from reshard.model.stamps import is_same_version
from reshard.model.units import KIB, MIB
from reshard.storage.base import Entry, changed
from reshard.storage.retry import Backoff, Transient
from reshard.storage.seekable import SeekableFile
from reshard.storage.service import Body, Readable

MIN_READ_AHEAD = 64 * KIB
MAX_READ_AHEAD = 16 * MIB


class FirstBytesCache:
    """Keeps the start of the last file, which is read to tell its format and then read again."""

    def __init__(self) -> None:
        self._last: tuple[Entry | None, bytes] = (None, b"")

    def keep(self, entry: Entry, data: bytes) -> None:
        if entry.stamp and len(data) <= MIN_READ_AHEAD:
            self._last = (entry, data)

    def take(self, entry: Entry) -> bytes:
        (kept, data), self._last = self._last, (None, b"")
        return data if kept == entry else b""


class RangedFile(SeekableFile):
    """Fetches only what is asked for after a seek, and reads ahead while reads are sequential.

    It reads ahead by an eighth of the bytes read since the seek, so little is fetched in vain.
    """

    def __init__(self, service: Readable, entry: Entry, first_bytes: FirstBytesCache) -> None:
        self._service, self._entry, self._first_bytes = service, entry, first_bytes
        super().__init__(entry.size)
        self._buffer, self._buffer_start = first_bytes.take(entry), 0
        self._sequential_bytes = 0
        self._body: Body | None = None  # It stays open only if the server ignores ranges.

    def read_range(self, start: int, stop: int) -> bytes:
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
        if not start:
            self._first_bytes.keep(self._entry, self._buffer)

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
            body = self._body = self._service.get(path, span)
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
