"""Requests and response bodies on fsspec's event loop, used from ordinary threads."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import BinaryIO, TypeVar

import aiohttp
from fsspec.asyn import get_loop, sync

from reshard.errors import StorageError
from reshard.model.units import MIB
from reshard.storage.retry import Transient, parse_date, timeout

T = TypeVar("T")


class Body:
    """A response that is being read: bytes `position` to `stop` of an object of `size` bytes.

    `stamp` is empty if the response does not name the version of the object. `read` and `release`
    run on the event loop.
    """

    def __init__(
        self,
        path: str,
        headers: Mapping[str, str],
        stamp: str,
        read: Callable[[int], Awaitable[bytes]],
        release: Callable[[], object],
    ) -> None:
        self._path, self.stamp, self._read, self._release = path, stamp, read, release
        if part := re.fullmatch(r"bytes (\d+)-(\d+)/(\d+)", headers.get("content-range", "")):
            self.position, self.stop, self.size = int(part[1]), int(part[2]) + 1, int(part[3])
        elif "content-length" in headers and "content-range" not in headers:
            self.position = 0
            self.stop = self.size = int(headers["content-length"])
        else:
            self.close()
            message = (
                f"The server does not say how long {path} is, so a cut download would go unnoticed."
            )
            raise StorageError(message, "Download it, and give the local file.", path=path)
        now, written = parse_date(headers.get("date")), parse_date(headers.get("last-modified"))
        # The object was written so many seconds ago, by the server's clock.
        self.age = now - written if now and written else 0

    def read_into(self, pieces: list[bytes], stop: int) -> None:
        """Read up to the offset `stop`. What came before a failure stays in `pieces`."""

        async def fill() -> None:
            while self.position < stop:
                if not (piece := await self._read(min(stop - self.position, MIB))):
                    raise Transient(
                        f"the response ended at byte {self.position:,} of {self.size:,}"
                    )
                pieces.append(piece)
                self.position += len(piece)

        wait_for(self._path, fill)

    def read_all(self) -> bytes:
        pieces: list[bytes] = []
        try:
            self.read_into(pieces, self.size)
        finally:
            self.close()
        return b"".join(pieces)

    def close(self) -> None:
        get_loop().call_soon_threadsafe(self._release)


def range_header(span: range) -> str:
    return f"bytes={span.start}-{span.stop - 1}"


def wait_for(path: str, start: Callable[[], Awaitable[T]], upload: BinaryIO | None = None) -> T:
    """Run a request. `upload` is the body that it sends, if any."""

    async def run() -> T:
        # Failures are translated inside the loop, since `sync` would change a time-out's type.
        with network_failures(path):
            return await (_while_sending(start(), upload) if upload else start())

    result: T = sync(get_loop(), run)
    return result


async def _while_sending(request: Awaitable[T], upload: BinaryIO) -> T:
    """Give up once no more of the body is taken. aiohttp's own clock starts only after the body."""
    task, sent, since = asyncio.ensure_future(request), 0, time.monotonic()
    try:
        while not (await asyncio.wait([task], timeout=timeout() / 8))[0]:
            if not upload.closed and upload.tell() != sent:
                sent, since = upload.tell(), time.monotonic()
            elif time.monotonic() - since > timeout():
                raise TimeoutError
        return task.result()
    finally:
        task.cancel()


def tls_failure(error: object) -> Transient | None:
    """In TLS, `internal_error` is the server's own fault, as status 500 is in HTTP."""
    reason = getattr(getattr(error, "os_error", None), "reason", None)
    is_passing = reason in ("TLSV1_ALERT_INTERNAL_ERROR", "UNEXPECTED_EOF_WHILE_READING")
    return Transient("it broke off the TLS handshake") if is_passing else None


@contextmanager
def network_failures(path: str) -> Iterator[None]:
    """Translate aiohttp's errors. Their messages quote signed URLs, so none is passed on."""
    try:
        yield
    except aiohttp.ClientConnectorCertificateError:
        message = f"The certificate of the server for {path} is not trusted."
        fix = "Check the address, or name your authority's certificate in SSL_CERT_FILE."
        raise StorageError(message, fix, path=path) from None
    except (aiohttp.InvalidURL, aiohttp.TooManyRedirects, aiohttp.ClientSSLError) as error:
        message = f"{path} cannot be fetched ({type(error).__name__})."
        raise tls_failure(error) or StorageError(message, "Check the address.", path=path) from None
    except aiohttp.ClientConnectorError as error:
        raise Transient(f"no connection could be made to {error.host}:{error.port}") from None
    except (asyncio.TimeoutError, TimeoutError):
        raise Transient("the request timed out") from None
    except (aiohttp.ClientError, ConnectionError):
        raise Transient("the connection dropped") from None
