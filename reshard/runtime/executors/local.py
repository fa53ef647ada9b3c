"""Running tasks in worker processes on this machine.

They are plain subprocesses, which need no `__main__` guard and can be watched one by one.
"""

import os
import selectors
import signal
import subprocess
import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress

from reshard.model import serial
from reshard.model.options import Runtime
from reshard.model.tasks import Died, Done, Event, Executor, Failed, Progress, Task, Waiting
from reshard.model.units import MIB
from reshard.runtime.executors.entry import OUT_OF_MEMORY, from_line
from reshard.runtime.executors.launch import EAGER, take
from reshard.runtime.executors.machine import default_jobs


@contextmanager
def start(runtime: Runtime, shared: str | None, memory: int) -> Iterator[tuple[Executor, int]]:
    width = runtime.jobs or default_jobs(memory)
    executor = LocalExecutor(width)
    try:
        yield executor, width
    finally:
        executor.stop()


class _Worker:
    def __init__(self, for_user_code: bool) -> None:
        self.task: int | None = None
        self.inbox, self.outbox = bytearray(), memoryview(b"")
        self._process, self.socket, self._log = take(for_user_code)

    def exchange(self, ready: int) -> list[Event]:
        """Send and receive what can be without waiting. Raises EOFError once it is gone."""
        try:
            if ready & selectors.EVENT_WRITE:
                self.outbox = self.outbox[self.socket.send(self.outbox) :]
            if not ready & selectors.EVENT_READ:
                return []
            data = self.socket.recv(MIB)
        except BlockingIOError:
            return []
        except ConnectionError:
            data = b""
        if not data:
            raise EOFError
        self.inbox += data
        if b"\n" not in data:
            return []
        *lines, self.inbox = self.inbox.split(b"\n")
        return list(map(from_line, lines))

    def cause_of_death(self) -> tuple[str, bool]:
        """Return how it ended, and whether it was killed from outside, as for lack of memory."""
        try:
            status = self._process.wait(2)
        except subprocess.TimeoutExpired:
            return "stopped answering", False
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 300))
        last = self._log.read().decode(errors="replace").strip().splitlines()[-1:]
        words = "".join(f" (it printed: {line})" for line in last)
        if status >= 0:
            return f"exited with status {status}{words}", False
        name = next((s.name for s in signal.Signals if s == -status), f"signal {-status}")
        return f"was killed by {name}{words}", name == "SIGKILL"

    def kill(self) -> None:
        self._process.kill()

    def close(self, deadline: float) -> None:
        # One that is stuck in the kernel, on a dead mount say, ends when that call returns.
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(max(0, deadline - time.monotonic()))
        self.socket.close()
        self._log.close()


class LocalExecutor:
    def __init__(self, width: int) -> None:
        self._width = width
        self._workers: list[_Worker] = []
        self._runs_user_code = False
        self._selector = selectors.PollSelector()

    def run(self, tasks: Sequence[Task]) -> Generator[Event, None, None]:
        queue = deque(enumerate(tasks))
        # The user's code gets workers of its own, so that nothing it changes can reach the shards.
        if (runs_user_code := any(task.stack_path for task in tasks)) or self._runs_user_code:
            self.stop()
        self._runs_user_code = runs_user_code
        try:
            # The first workers start however small this stage is, to be ready for later ones.
            while tasks and len(self._workers) < min(self._width, EAGER):
                self._start_worker()
            while queue or self._busy():
                yield from self._dispatch(queue)
                yield from self._poll() or [Waiting()]
        finally:
            self._dismiss(self._busy())

    def stop(self) -> None:
        self._dismiss(self._workers[:])

    def _busy(self) -> list[_Worker]:
        return [worker for worker in self._workers if worker.task is not None]

    def _dispatch(self, queue: deque[tuple[int, Task]]) -> Iterator[Event]:
        if (surplus := len(self._workers) - self._width) > 0:  # Idle ones hold memory too.
            self._dismiss([worker for worker in self._workers if worker.task is None][:surplus])
        idle = deque(worker for worker in self._workers if worker.task is None)
        for _ in range(min(len(queue), self._width - len(self._busy()))):
            worker = idle.popleft() if idle else self._start_worker()
            worker.task, task = queue.popleft()
            worker.outbox = memoryview(serial.encode([worker.task, task]) + b"\n")
            self._watch(worker)
            yield Progress(worker.task)

    def _start_worker(self) -> _Worker:
        self._workers.append(worker := _Worker(self._runs_user_code))
        self._selector.register(worker.socket, selectors.EVENT_READ, worker)
        return worker

    def _watch(self, worker: _Worker) -> None:
        wanted = selectors.EVENT_READ | (selectors.EVENT_WRITE if worker.outbox else 0)
        self._selector.modify(worker.socket, wanted, worker)

    def _poll(self) -> list[Event]:
        ready = self._selector.select(0.25)
        return [event for key, mask in ready for event in self._hear(key.data, mask)]

    def _hear(self, worker: _Worker, ready: int) -> list[Event]:
        try:
            events = worker.exchange(ready)
        except EOFError:
            cause, was_killed = worker.cause_of_death()
            if was_killed:
                self._narrow()
            self._dismiss([worker])
            return [] if worker.task is None else [Died(worker.task, cause)]
        self._watch(worker)
        if any(isinstance(event, (Done, Failed)) for event in events):
            worker.task = None
        if any(isinstance(e, Failed) and e.findings[0].code == OUT_OF_MEMORY for e in events):
            self._narrow()
            self._dismiss([worker])
        return events

    def _narrow(self) -> None:
        """Halve the width for lack of memory, unless the last halving has yet to take effect."""
        if len(self._workers) <= self._width:
            self._width = max(1, self._width // 2)

    def _dismiss(self, workers: list[_Worker]) -> None:
        for worker in workers:
            worker.kill()
        deadline = time.monotonic() + 1
        for worker in workers:
            self._selector.unregister(worker.socket)
            worker.close(deadline)
            self._workers.remove(worker)
