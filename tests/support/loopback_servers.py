"""Small HTTP servers on loopback that count what they send and fail on request."""

import http.client
import re
import socket
import ssl
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import xxhash


def free_port():
    """A port that a server can bind, and that the system gives to nobody else for a minute.

    Closing a connection from this end leaves the port in TIME_WAIT, which reserves it that long.
    """
    with socket.create_server(("127.0.0.1", 0)) as probe:
        with socket.create_connection(probe.getsockname()):
            probe.accept()[0].close()
        return probe.getsockname()[1]


@dataclass
class Request:
    method: str
    target: str
    headers: http.client.HTTPMessage
    body: bytes
    time: float = field(default_factory=time.monotonic)
    sent: int = 0

    @property
    def path(self):
        return unquote(urlsplit(self.target).path)


@dataclass
class Fault:
    """What happens to requests that match `"METHOD target"`, after `skip` of them have passed."""

    pattern: str
    times: float = 1
    skip: int = 0
    status: int | None = None  # Answer with this and `headers`, without serving the request.
    headers: dict = field(default_factory=dict)
    cut: int | None = None  # Serve it, but drop the connection after this much of the body.
    lose_answer: bool = False  # Serve it, and send nothing.
    flip: bool = False  # Change one bit of the request's body before serving it.
    before: Callable | None = None  # Called first.


class Server:
    def __init__(self, certificate=None):
        self.requests, self.faults = [], []
        self._lock = threading.Lock()
        self._server = _Listener(("127.0.0.1", 0), _Handler)
        self._server.owner = self
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            certificate.configure_cert(context)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' if certificate else ''}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def answer(self, request):
        """Status, headers and body."""
        raise NotImplementedError

    def fail(self, pattern, **how):
        self.faults.append(Fault(pattern, **how))
        return self.faults[-1]

    def seen(self, pattern):
        return [r for r in self.requests if re.search(pattern, f"{r.method} {unquote(r.target)}")]

    def sent(self, pattern):
        return sum(request.sent for request in self.seen(pattern))

    def fault_for(self, request):
        with self._lock:
            self.requests.append(request)
            line = f"{request.method} {unquote(request.target)}"
            for fault in self.faults:
                if fault.times > 0 and re.search(fault.pattern, line):
                    fault.skip -= 1
                    if fault.skip < 0:
                        fault.times -= 1
                        return fault
        return Fault("")


class _Listener(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_):
        """Clients hang up when they are killed, or have read enough."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        length = int(self.headers.get("Content-Length", 0))
        request = Request(self.command, self.path, self.headers, self.rfile.read(length))
        if len(request.body) < length:
            raise ConnectionResetError
        fault = self.server.owner.fault_for(request)
        if fault.before:
            fault.before()
        if fault.flip:
            request.body = bytes([request.body[0] ^ 1]) + request.body[1:]
        if fault.status:
            status, headers, body = fault.status, fault.headers, b""
        else:
            status, headers, body = self.server.owner.answer(request)
        self.close_connection = fault.lose_answer or fault.cut is not None
        if fault.lose_answer:
            return
        self.send_response_only(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            if value is None:
                self.close_connection = True
            else:
                self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            request.sent = len(body[: fault.cut])
            self.wfile.write(body[: fault.cut])
            if fault.cut:
                time.sleep(0.1)  # aiohttp discards what it has not handed on when a line drops.

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve


class Proxy(Server):
    """Stands before a real server. The Host header is kept, since signatures cover it."""

    def __init__(self, port):
        super().__init__()
        self._port = port

    def answer(self, request):
        upstream = http.client.HTTPConnection("127.0.0.1", self._port, timeout=60)
        try:
            headers = {k: v for k, v in request.headers.items() if k.lower() != "expect"}
            upstream.request(request.method, request.target, request.body, headers)
            response = upstream.getresponse()
            hop_by_hop = ("Transfer-Encoding", "Connection")
            headers = {k.title(): v for k, v in response.getheaders() if k not in hop_by_hop}
            return response.status, headers, response.read()
        finally:
            upstream.close()


class Files(Server):
    """A web server that follows RFC 9110 on ranges."""

    def __init__(self, certificate=None):
        super().__init__(certificate)
        self.files = {}
        self.ranges = True
        self.longest_range = 2**62
        self.signature = None  # A query that every request must carry, to the letter.

    def answer(self, request):
        signature, _, signed_range = urlsplit(request.target).query.partition("&ByteRange=")
        if self.signature and signature != self.signature:
            return 403, {}, b""
        if signed_range and signed_range != request.headers["Range"]:
            return 403, {}, b"Auth failed: invalid range"
        if (data := self.files.get(request.path)) is None:
            return 404, {}, b""
        headers = {"ETag": f'"{xxhash.xxh3_64_hexdigest(data)}"'}
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("Range", ""))
        if not (wanted and self.ranges):
            return 200, headers, data
        start = int(wanted[1])
        if start >= len(data):
            return 416, {"Content-Range": f"bytes */{len(data)}"}, b""
        part = data[start : int(wanted[2] or len(data)) + 1][: self.longest_range]
        headers["Content-Range"] = f"bytes {start}-{start + len(part) - 1}/{len(data)}"
        return 206, headers, part
