"""Starting local worker processes. It imports little, so a command can start them at once."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO, Protocol

from reshard.model.units import MIB
from reshard.runtime.executors.allocator import reuse_buffers
from reshard.runtime.executors.machine import default_jobs

EAGER = 2  # Workers that start before there is a task for them.
MOST_FORKS = 64  # A fork takes a few milliseconds, which a small job should not pay for every core.

# Nothing is imported before the path is set, since `-c` puts the current folder on it.
_BOOT = (
    "import gc, sys; gc.disable(); sys.path[:] = sys.argv[4:];"
    "from reshard.runtime.executors.local_worker import serve;"
    "serve(*map(int, sys.argv[1:4]))"
)
_ENVIRONMENT = {
    # There is a worker for each core already, so libraries need no thread pools of their own.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "POLARS_MAX_THREADS": "1",
    # Importing pyarrow would start this thread, and a process that has threads cannot fork safely.
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
}


class Process(Protocol):
    def wait(self, timeout: float) -> int: ...

    def kill(self) -> None: ...


class _GroupLeader:
    """A worker for the user's code. Killing it also kills the processes that the code started."""

    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        self._process = process

    def wait(self, timeout: float) -> int:
        return self._process.wait(timeout)

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()


Launched = tuple[Process, socket.socket, BinaryIO]  # A worker, our end of its socket, and its log.

_spare: list[Launched] = []  # The workers that `head_start` started and nobody has taken yet.


def head_start(import_command: Callable[[], object], jobs: str | None) -> None:
    """Start a command's first workers. The process must not have started a thread or taken a lock.

    On Linux this calls `import_command` and then forks, so the workers need not repeat the imports.
    Elsewhere, or if an import has started a thread, they are new processes. `jobs` is the text of
    `--jobs`.
    """
    if is_forked := sys.platform == "linux":
        os.environ.update(_ENVIRONMENT | os.environ)
        reuse_buffers()
        import_command()
    with suppress(OSError):  # The executor will get the same error, and report it.
        is_forked = is_forked and len(os.listdir("/proc/self/task")) == 1
        wanted = int(jobs) if jobs and jobs.isdecimal() else default_jobs(256 * MIB)
        for _ in range(min(wanted, MOST_FORKS if is_forked else EAGER)):
            _spare.append(_launch(is_forked))


def take(for_user_code: bool) -> Launched:
    """Return a worker that has no task. It may have been started ahead of time."""
    return _spare.pop(0) if _spare and not for_user_code else _launch(False, for_user_code)


def _launch(is_forked: bool, for_user_code: bool = False) -> Launched:
    ours, theirs = socket.socketpair()
    ours.setblocking(False)
    log = _new_log()
    with theirs:
        process = (
            _fork(theirs.fileno(), log, ours)
            if is_forked
            else _spawn(theirs.fileno(), log, for_user_code)
        )
    return process, ours, log


def _fork(descriptor: int, log: BinaryIO, ours: socket.socket) -> Process:
    from reshard.runtime.executors.fork import Fork

    ends = [ours, *(end for _, end, _ in _spare)]
    return Fork(descriptor, log, ends)


def _spawn(descriptor: int, log: BinaryIO, for_user_code: bool) -> Process:
    """Start a worker. What the user's code prints goes to stderr, so it cannot spoil `--json`."""
    # The path leaves out the current folder, whose files could pass for modules.
    package = os.path.abspath(os.path.join(__file__, "../../../.."))
    paths = [*(str(path) for path in sys.path if path), package]
    process = subprocess.Popen(
        [
            sys.executable,
            "-c",
            _BOOT,
            str(descriptor),
            str(os.getpid()),
            str(int(for_user_code)),
            *paths,
        ],
        stdin=subprocess.DEVNULL,
        stdout=2 if for_user_code else log,
        stderr=2 if for_user_code else log,
        pass_fds=[descriptor],
        env=_ENVIRONMENT | os.environ,
        start_new_session=for_user_code,
    )
    return _GroupLeader(process) if for_user_code else process


def _new_log() -> BinaryIO:
    """Open a log, in memory where possible, since the temporary folder may be full or read-only."""
    with suppress(AttributeError, OSError):
        return open(os.memfd_create("reshard-worker"), "w+b")
    return tempfile.TemporaryFile()
