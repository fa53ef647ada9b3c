"""Joining or starting Ray, without giving it this process's signals or its standard output."""

import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from urllib.parse import urlsplit

from reshard.errors import UsageError, WorkerError
from reshard.model.options import Runtime
from reshard.runtime.executors.extras import require

# Under `uv run`, Ray would upload the current folder, data included, to every node. It reads this
# setting when it is imported.
os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
ray = require("ray", "ray")

_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_ADDRESS = "Check --ray-address or RAY_ADDRESS, or leave both out to start Ray on this machine."


@contextmanager
def connected(runtime: Runtime) -> Iterator[None]:
    if ray.is_initialized():  # The caller has connected, and will also disconnect.
        yield
        return
    address = runtime.ray_address or os.environ.get("RAY_ADDRESS") or "local"
    _require_answer(address)
    with redirect_stdout(sys.stderr):  # Ray prints there when a node dies, which spoils --json.
        try:
            _join(address, runtime.jobs)
            yield
        finally:
            with _uninterrupted():
                ray.shutdown()


@contextmanager
def calling_ray() -> Iterator[None]:
    """Surround calls to a Ray that has been joined, which reports a lost connection as OSError."""
    try:
        with _uninterrupted():
            yield
    except OSError as error:
        raise WorkerError(
            f"The connection to Ray on this machine was lost ({error.strerror or error}).",
            "Start Ray here again, then run the same command again; it continues from here.",
        ) from error


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold back a signal, since Ray loses or garbles what a handler raises inside its calls."""
    caught: list[int] = []

    def note(number: int, _frame: object) -> None:
        caught.append(number)
        signal.signal(number, signal.SIG_DFL)  # A second signal takes effect at once.

    handlers = {n: signal.getsignal(n) for n in _STOPS if _is_main_thread()}
    handlers = {number: handler for number, handler in handlers.items() if callable(handler)}
    try:
        for number in handlers:
            signal.signal(number, note)
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if caught:
            signal.raise_signal(caught[0])


def _join(address: str, jobs: int | None) -> None:
    local = {"include_dashboard": False, "num_cpus": jobs} if address == "local" else {}
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        with _uninterrupted():
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **local)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise UsageError(f"Ray at {address} cannot be joined: {error}", _ADDRESS) from None
    if on_sigterm is not None and _is_main_thread():
        signal.signal(signal.SIGTERM, on_sigterm)  # Ray's handler exits with the wrong status.


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _require_answer(address: str) -> None:
    """Fail if nothing listens at the address. Ray itself would keep trying for many minutes."""
    with suppress(ValueError):
        url = urlsplit(address if "://" in address else f"//{address}")
        try:
            if url.port:
                socket.create_connection((url.hostname, url.port), timeout=10).close()
        except OSError as error:
            reason = error.strerror or "timed out"
            raise UsageError(f"No Ray cluster answers at {address} ({reason}).", _ADDRESS) from None
