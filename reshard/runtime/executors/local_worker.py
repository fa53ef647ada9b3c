"""A local worker process: it runs the tasks that arrive on a socket until its parent ends."""

import ctypes
import gc
import importlib
import os
import signal
import socket
import sys
import threading
import time

from reshard.model import serial
from reshard.model.tasks import Task
from reshard.runtime.executors.allocator import reuse_buffers
from reshard.runtime.executors.entry import as_line, run_task

_PR_SET_PDEATHSIG = 1


class _NoPandas:
    """Blocks the import of pandas, on which pyarrow would spend half a second for a type check."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("workers do without pandas", name=name)


def serve(descriptor: int, parent: int, for_user_code: int = False) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what Ctrl-C means.
    _die_with(parent)
    reuse_buffers()
    if for_user_code:
        sys.stdout = sys.stderr  # Its lines are not held back, so a kill loses none.
        # A process that the user's code starts must not hold the socket open after a crash.
        os.set_inheritable(descriptor, False)
        nothing = os.open(os.devnull, os.O_RDONLY)
        os.register_at_fork(after_in_child=lambda: os.dup2(nothing, descriptor, inheritable=False))
    else:
        sys.meta_path.insert(0, _NoPandas())
    importlib.import_module("pyarrow.parquet")
    gc.freeze()  # Collection was off for the imports, whose objects it need never look at.
    gc.enable()
    connection = socket.socket(fileno=descriptor)
    for line in connection.makefile("rb"):
        index, task = serial.decode(tuple[int, Task], line)
        outcome = run_task(index, task, lambda progress: connection.sendall(as_line(progress)))
        sys.stderr.flush()
        connection.sendall(as_line(outcome))


def _die_with(parent: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    else:
        threading.Thread(target=_watch, args=[parent], daemon=True).start()
    # A launcher in a virtual environment may stand between, so only a dead parent counts.
    try:
        os.kill(parent, 0)
    except ProcessLookupError:
        os._exit(1)


def _watch(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)
