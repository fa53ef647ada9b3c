"""Single HTTP requests, on the session of fsspec's HTTP file system."""

import json
import ssl
import urllib.request
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import aiohttp
import yarl
from fsspec.implementations.http import HTTPFileSystem

from reshard.storage.base import changed
from reshard.storage.retry import Transient, WriteConflict, refusal, timeout
from reshard.storage.streams import Body, range_header, wait_for

DAMAGED_UPLOAD = "the upload was damaged on its way"


async def _session(**options: Any) -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context())
    # Offsets count stored bytes, so nothing may be decompressed on the way.
    defaults = {"auto_decompress": False, "requote_redirect_url": False}
    return aiohttp.ClientSession(**{"connector": connector, **defaults, **options})


class Client:
    """In each method, `path` is the user's name for `url`. Messages show only `path`.

    `fix` tells the user where credentials come from, and `credentials` gives their headers.
    """

    def __init__(
        self, fix: str, credentials: Callable[[], dict[str, str]] = dict, *, use_netrc: bool = False
    ) -> None:
        self._fix, self._credentials, self._use_netrc = fix, credentials, use_netrc
        # aiohttp's `trust_env` covers both proxies and `.netrc`, whose login clashes with a token
        # or a signature. Without it, `send` looks up the proxy.
        self._files = HTTPFileSystem(
            get_client=_session, client_kwargs={"trust_env": use_netrc}, skip_instance_cache=True
        )

    def send(
        self,
        path: str,
        method: str,
        url: str,
        headers: Mapping[str, str] | None = None,
        data: Any = None,
        *,
        follow_redirects: bool = True,
    ) -> aiohttp.ClientResponse:
        options = {
            "headers": {"Accept-Encoding": "identity", **self._credentials(), **(headers or {})},
            "timeout": aiohttp.ClientTimeout(sock_connect=timeout(), sock_read=timeout()),
            "allow_redirects": follow_redirects,
        }

        async def request() -> aiohttp.ClientResponse:
            session: aiohttp.ClientSession = await self._files.set_session()
            target = _exactly(url)
            proxy = None if self._use_netrc else _proxy_for(target)
            send: Callable[..., Awaitable[aiohttp.ClientResponse]] = session.request
            response = await send(method, target, data=data, proxy=proxy, **options)
            if response.status < (300 if follow_redirects else 400):
                return response
            async with response:
                raise await self._failure(path, response)

        return wait_for(path, request, data if hasattr(data, "tell") else None)

    def call(
        self,
        path: str,
        method: str,
        url: str,
        data: Any = None,
        headers: Mapping[str, str] | None = None,
    ) -> tuple[Any, aiohttp.ClientResponse]:
        """Send a request and decode its JSON answer. A DELETE has none."""
        response = self.send(path, method, url, headers, data)
        text = wait_for(path, response.read)
        try:
            return json.loads(text) if method != "DELETE" else None, response
        except ValueError:
            raise Transient("its answer was not whole JSON") from None

    def get(
        self,
        path: str,
        url: str,
        span: range | None,
        stamp: Callable[[Mapping[str, str]], str],
        encoding: str = "identity",
    ) -> Body:
        """Start a download. `stamp` finds the object's version in the headers of the answer."""
        headers = {"Accept-Encoding": encoding} | ({"Range": range_header(span)} if span else {})
        response = self.send(path, "GET", url, headers)
        version = stamp(response.headers)
        return Body(path, response.headers, version, response.content.read, response.release)

    async def _failure(self, path: str, response: aiohttp.ClientResponse) -> Exception:
        status = response.status
        if status == 412 and response.method != "GET":
            return WriteConflict()
        if status == 416:  # The object has become shorter than the range.
            return changed(path)
        # Google gives a wrong checksum no code of its own, so only the message tells.
        if status == 400 and response.method == "POST" and b"CRC32C" in await response.read():
            return Transient(DAMAGED_UPLOAD)
        return refusal(path, status, response.headers, "", self._fix)


def _proxy_for(url: yarl.URL) -> str | None:
    proxy = urllib.request.getproxies().get(url.scheme)
    return proxy if proxy and not urllib.request.proxy_bypass(url.host or "") else None


def _exactly(url: str) -> yarl.URL:
    """Return the URL, quoted only if it has to be, since a signature covers its exact spelling."""
    try:
        return yarl.URL(url, encoded=url.isascii() and " " not in url)
    except ValueError:
        raise aiohttp.InvalidURL("") from None
