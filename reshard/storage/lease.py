"""A lock on an object store: a small object that its holder keeps rewriting.

No two machines' clocks are compared. A lease has expired once the server says that it is older
than its duration, or once it has been seen not to change for that long.
"""

import json
import secrets
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple, Protocol

from reshard.errors import OutputError, ReshardError
from reshard.storage.base import Entry, occupied
from reshard.storage.retry import AccessDenied, Transient, WriteConflict, retried, setting

if TYPE_CHECKING:  # The module imports aiohttp, which a job on local files does not need.
    from reshard.storage.streams import Body

SECONDS = 30.0

_held: "dict[str, Lease]" = {}


def check_leases(path: str | None = None) -> None:
    """Raise OutputError if this process has lost a lease. With `path`, only its lease counts."""
    for lease in list(_held.values()):
        if path is None or path.startswith(f"{lease.folder}/"):
            lease.check()


def is_held(path: str) -> bool:
    return path in _held


class _Objects(Protocol):
    """The requests that a lease makes. `BucketStore` describes them."""

    def head(self, path: str) -> Entry: ...
    def get(self, path: str) -> "Body": ...
    def put(self, path: str, data: bytes, replacing: str) -> None: ...
    def delete(self, path: str) -> None: ...


class _Record(NamedTuple):
    holder: str
    seconds: float
    stamp: str
    age: float


class Lease:
    def __init__(self, store: _Objects, path: str) -> None:
        self.folder = path.rsplit("/", 2)[0]
        self._store, self._path = store, path
        self._holder = secrets.token_hex(16)
        self._seconds = max(setting("RESHARD_LEASE", SECONDS), 1)
        self._valid_until = 0.0  # This is wall-clock time, which runs on while a laptop sleeps.
        self._lost = False
        self._renewing = threading.Lock()
        self._released = threading.Event()

    def acquire(self) -> None:
        try:
            found = retried(self._path, self._read)
        except AccessDenied:
            # S3 may answer 403 for a missing lock that another run writes just afterwards.
            found = retried(self._path, self._read)
        if found:
            found = self._wait_for_expiry(found)
        try:
            retried(self._path, lambda: self._write(found.stamp if found else ""))
            # Reading it back shows who won a race, and whether a write without an answer arrived.
            retried(self._path, self._renew)
        except BaseException:
            self.release()
            raise
        if self._lost:
            raise occupied(self.folder)
        _held[self._path] = self
        threading.Thread(target=self._renew_until_released, daemon=True).start()

    def check(self) -> None:
        if not self._lost and time.time() > self._valid_until:
            retried(self._path, self._renew)
        if self._lost:
            raise OutputError(
                f"This run lost its lock on {self.folder}, and has stopped writing.",
                "Another reshard may have taken over. If none has, run the same command again.",
                code="lease-lost",
            )

    def release(self) -> None:
        self._released.set()
        if _held.get(self._path) is self:
            del _held[self._path]
        # One try is enough: a lease that is left behind expires.
        with self._renewing, suppress(Transient, ReshardError, FileNotFoundError):
            if (found := self._read()) and found.holder == self._holder:
                self._store.delete(self._path)

    def _wait_for_expiry(self, first: _Record) -> _Record | None:
        """Wait until another run's lease expires or is removed. Raise if that run renews it."""
        expiry = time.monotonic() + first.seconds - max(first.age - 1, 0)  # Ages are rounded.
        while (left := expiry - time.monotonic()) > 0:
            time.sleep(min(left, first.seconds / 12))
            found = retried(self._path, self._read)
            if not found:
                return None
            if found.stamp != first.stamp:
                raise occupied(self.folder)
        return first

    def _renew_until_released(self) -> None:
        while not self._lost and not self._released.wait(self._seconds / 6):
            with suppress(Transient, ReshardError, FileNotFoundError):  # `check` reports these.
                self._renew()

    def _renew(self) -> None:
        with self._renewing:
            if self._released.is_set():
                return
            started = time.time()
            found = self._read()
            if not found or found.holder != self._holder:
                self._lost = True
            elif self._write(found.stamp):
                self._valid_until = started + self._seconds / 2
            else:
                raise Transient("its lock file was being written by another request")

    def _read(self) -> _Record | None:
        try:
            stamp = self._store.head(self._path).stamp
            body = self._store.get(self._path)
        except FileNotFoundError:
            return None
        try:
            record = json.loads(body.read_all())
            return _Record(record["holder"], float(record["seconds"]), stamp, body.age)
        except (ValueError, KeyError, TypeError):  # It may be a lock file copied from a disk.
            return _Record("", 0, stamp, body.age)

    def _write(self, replacing: str) -> bool:
        # The nonce changes the stamp, which is how others see that the holder lives.
        record = {"holder": self._holder, "seconds": self._seconds, "nonce": secrets.token_hex(8)}
        try:
            self._store.put(self._path, json.dumps(record).encode(), replacing)
        except WriteConflict:
            return False
        return True
