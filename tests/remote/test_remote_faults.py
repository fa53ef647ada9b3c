"""Servers that stall, break off a handshake, have mirrors, or list keys as S3 Express does."""

import socket
import threading
import time
from contextlib import contextmanager, suppress
from urllib.parse import parse_qs, urlsplit

import fsspec.config
import pytest
from support import loopback_s3
from support.common import documents, read_rows, write_rows
from support.loopback_servers import Files, Server

import reshard
from reshard import storage
from reshard.errors import DataError, StorageError
from reshard.storage.retry import AccessDenied

pytestmark = pytest.mark.usefixtures("inline")

LARGE = bytes(15 * 2**20)  # It is more than the sockets' buffers take.
INTERNAL_ERROR, HANDSHAKE_FAILURE = 80, 40  # These are alerts of RFC 8446.


@contextmanager
def listening(serve):
    """Give a port on which `serve` gets each connection, and the list of those connections."""
    connections = []

    def accept():
        with suppress(OSError):
            while True:
                connections.append(listener.accept()[0])
                serve(connections[-1])

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1], connections
        for connection in connections:
            connection.close()


def point_at(monkeypatch, endpoint):
    loopback_s3.point_at(monkeypatch, endpoint)
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", endpoint)
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setenv("GCSFS_NO_TELEMETRY", "1")
    monkeypatch.setitem(fsspec.config.conf, "gs", {"token": "anon"})
    monkeypatch.setenv("RESHARD_RETRIES", "1")


def read_headers(connection):
    headers = connection.recv(4096)
    if b"100-continue" in headers:
        connection.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_an_upload_that_stalls_times_out(monkeypatch, scheme):
    with listening(read_headers) as (port, connections):
        point_at(monkeypatch, f"http://127.0.0.1:{port}")
        monkeypatch.setenv("RESHARD_TIMEOUT", "1")
        path = f"{scheme}://bucket/a"
        with pytest.raises(StorageError, match="2 times in a row: the request timed out"):
            storage.store_for(path).write(path, LARGE)
        assert connections


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_a_slow_upload_may_outlast_the_timeout(monkeypatch, scheme):
    def read_slowly(connection):
        read_headers(connection)
        left = len(LARGE) - 4096
        while left > 0:
            left -= len(piece := connection.recv(2**16))
            time.sleep(5 * len(piece) / len(LARGE))
        body = b"{}" if scheme == "gs" else b""
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))

    with listening(read_slowly) as (port, connections):
        point_at(monkeypatch, f"http://127.0.0.1:{port}")
        monkeypatch.setenv("RESHARD_TIMEOUT", "3")
        storage.store_for(path := f"{scheme}://bucket/a").write(path, LARGE)
        assert len(connections) == 1


@pytest.mark.parametrize("scheme", ["https", pytest.param("s3", marks=pytest.mark.slow)])
@pytest.mark.parametrize(("alert", "tries"), [(INTERNAL_ERROR, 2), (HANDSHAKE_FAILURE, 1)])
def test_only_a_tls_alert_that_may_pass_is_tried_again(monkeypatch, scheme, alert, tries):
    def refuse(connection):
        connection.recv(4096)
        connection.sendall(bytes([21, 3, 3, 0, 2, 2, alert]))

    with listening(refuse) as (port, connections):
        point_at(monkeypatch, f"https://127.0.0.1:{port}")
        path = "s3://bucket/a" if scheme == "s3" else f"https://127.0.0.1:{port}/a"
        with pytest.raises(StorageError):
            storage.store_for(path).read(path)
        assert len(connections) == tries


class Mirrors(Files):
    """Each answer comes from another mirror, which makes its own ETag."""

    modified = "Mon, 01 Jan 2024 00:00:00 GMT"

    def answer(self, request):
        status, headers, body = super().answer(request)
        own = {"ETag": f'"mirror-{len(self.requests)}"', "Last-Modified": self.modified}
        return status, headers | own, body


def test_mirrors_with_their_own_etags_are_one_source(tmp_path, out):
    rows = documents(50)
    with Mirrors() as server:
        server.files["/a.parquet"] = write_rows(tmp_path / "a.parquet", rows).read_bytes()
        reshard.convert(f"{server.url}/a.parquet", output=out, target_gpus=1)
        assert read_rows(out) == rows
        server.fail("GET", skip=1, before=lambda: setattr(server, "modified", "Tue, 02 Jan 2024"))
        with pytest.raises(DataError, match="changed while"):
            reshard.convert(f"{server.url}/a.parquet", output=tmp_path / "again", target_gpus=1)


class Express(Server):
    """A directory bucket whose objects may not be read. It lists one key a page, last first."""

    keys = ("raw/part", "raw/part-1", "raw/part-2", "raw/rest")

    def answer(self, request):
        query = {key: value for key, (value,) in parse_qs(urlsplit(request.target).query).items()}
        if "list-type" not in query:
            return 403, {}, b""
        if not query["prefix"].endswith("/"):
            return 400, {}, b"<Error><Code>InvalidRequest</Code></Error>"
        keys = [key for key in reversed(self.keys) if key.startswith(query["prefix"])]
        start = int(query.get("continuation-token", 0))
        parts = [f"<Contents><Key>{k}</Key><Size>1</Size></Contents>" for k in keys[start:][:1]]
        if keys[start + 1 :]:
            parts.append("<IsTruncated>true</IsTruncated>")
            parts.append(f"<NextContinuationToken>{start + 1}</NextContinuationToken>")
        return 200, {}, f"<ListBucketResult>{''.join(parts)}</ListBucketResult>".encode()


@pytest.mark.slow
def test_a_directory_bucket_is_listed_by_whole_folders_and_in_any_order(monkeypatch):
    with Express() as server:
        point_at(monkeypatch, server.url)
        # Anonymous requests need no session, which this server could not give.
        monkeypatch.setitem(fsspec.config.conf, "s3", {"anon": True})
        store = storage.store_for(root := "s3://data--use1-az4--x-s3/raw")
        found = sorted(entry.path for entry in store.glob(f"{root}/part-*"))
        assert found == [f"{root}/part-1", f"{root}/part-2"]
        assert store.stat(f"{root}/par") is None
        with pytest.raises(AccessDenied):
            store.stat(f"{root}/part")
