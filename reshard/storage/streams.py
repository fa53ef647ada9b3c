"""Requests and response bodies on fsspec's event loop, used from ordinary threads."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import BinaryIO, TypeVar

import aiohttp
from fsspec.asyn import get_loop, sync

from reshard.errors import StorageError
from reshard.model.units import MIB
from reshard.storage.retry import Transient, timeout

T = TypeVar("T")


def receiver(
    path: str, read: Callable[[int], Awaitable[bytes]], release: Callable[[], object]
) -> tuple[Callable[[int, list[bytes]], None], Callable[[], None]]:
    """Make the `receive` and `close` of a Body from two functions that need the event loop."""

    async def fill(count: int, pieces: list[bytes]) -> None:
        while count and (piece := await read(min(count, MIB))):
            pieces.append(piece)
            count -= len(piece)

    def close() -> None:
        get_loop().call_soon_threadsafe(release)

    return lambda count, pieces: wait_for(path, lambda: fill(count, pieces)), close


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
