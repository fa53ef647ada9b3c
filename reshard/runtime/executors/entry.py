"""The one way in which every executor runs a task."""

import json
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from reshard.caching.receipts import write_receipt
from reshard.errors import ReshardError, WorkerError, redact
from reshard.model import notices, serial
from reshard.model.tasks import Done, Failed, Progress, Task, call
from reshard.runtime import stacks
from reshard.storage.failures import explain

REPORT_SECONDS = 0.1
OUT_OF_MEMORY = "out-of-memory"

Message = Progress | Done | Failed  # What a worker tells the driver.
_KINDS: dict[str, type[Message]] = {"Progress": Progress, "Done": Done, "Failed": Failed}


def as_line(message: Message) -> bytes:
    return serial.encode([type(message).__name__, message]) + b"\n"


def from_line(line: bytes | bytearray) -> Message:
    kind, plain = json.loads(line)
    return serial.from_plain(_KINDS[kind], plain)


def run_task(index: int, task: Task, emit: Callable[[Progress], None]) -> Done | Failed:
    """Run a task in this process. `emit` is called from any thread, but by one at a time."""
    emit(Progress(index))
    try:
        with _watching(task, emit) as watched_emit:
            report = _Throttle(index, watched_emit)
            with notices.sent_to(report.send_notice):
                result = call(task.function, task.argument, report)
                plain = serial.to_plain(result)
                if task.entry:
                    write_receipt(task.entry, plain, getattr(result, "hashes", None))
        return Done(index, plain)
    except Exception as raised:
        trace = redact(traceback.format_exc())
        error = _explained(raised, task)
        kind = next(c for c in type(error).__mro__ if c.__module__ == ReshardError.__module__)
        return Failed(index, kind.__name__, error.findings, trace)


@contextmanager
def _watching(task: Task, emit: Callable[[Progress], None]) -> Iterator[Callable[[Progress], None]]:
    """Have a task that runs the user's code write its stack if it stops reporting progress."""
    if not task.stack_path:
        yield emit
        return
    with stacks.watched(task.stack_path, task.stall_timeout) as restart:

        def emit_and_restart(progress: Progress) -> None:
            restart()
            emit(progress)

        yield emit_and_restart


def _explained(error: Exception, task: Task) -> ReshardError:
    if isinstance(error, ReshardError):
        return error
    if isinstance(error, MemoryError):
        return WorkerError(f"A worker ran out of memory on {task.label}.", code=OUT_OF_MEMORY)
    if isinstance(error, OSError) and error.errno:
        return explain(error)
    return WorkerError(
        f"A worker failed on {task.label}: {type(error).__name__}: {error}",
        "Run again with --debug for its traceback, and please report it.",
    )


class _Throttle:
    """Adds up a task's reports, and passes them on a few times a second."""

    def __init__(self, index: int, emit: Callable[[Progress], None]) -> None:
        self._index, self._emit = index, emit
        self._amount, self._sent = 0, time.monotonic()
        self._lock = threading.Lock()

    def send_notice(self, text: str) -> None:
        with self._lock:
            self._emit(Progress(self._index, notice=text))

    def __call__(self, amount: int) -> None:
        with self._lock:
            self._amount += amount
            if time.monotonic() - self._sent >= REPORT_SECONDS:
                self._emit(Progress(self._index, self._amount))
                self._amount, self._sent = 0, time.monotonic()
