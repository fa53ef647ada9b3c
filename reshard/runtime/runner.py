"""Running a stage's tasks to the end: retrying those that die, and never waiting for ever."""

import time
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, TypeVar

from reshard import errors, storage
from reshard.errors import Finding, ReshardError, WorkerError
from reshard.model import serial
from reshard.model.tasks import Died, Done, Event, Executor, Failed, Progress, Task
from reshard.runtime.executors.entry import OUT_OF_MEMORY
from reshard.runtime.progress import Display
from reshard.runtime.stacks import read_stack

R = TypeVar("R")

ATTEMPTS = 3
RESUME = "Run the same command again; it continues from here."
_NO_MEMORY = "ran out of memory"


class JobRunner:
    def __init__(self, executor: Executor, width: int, timeout: float, display: Display) -> None:
        self.width = width
        self._executor, self._timeout, self._display = executor, timeout, display

    def run(self, stage: str, tasks: Sequence[Task], kind: type[R]) -> list[R]:
        results: dict[int, R] = {}
        # The largest start first, so that no long task is left for last.
        pending = sorted(range(len(tasks)), key=lambda index: -tasks[index].size)
        size = sum(tasks[index].size for index in pending)
        with self._display.stage(stage, size) as advance:
            progress, deaths = _ProgressCounter(tasks, advance), Counter[int]()
            while pending:
                with closing(self._round(tasks, pending, progress, deaths)) as finished:
                    for index, plain in finished:
                        results[index] = serial.from_plain(kind, plain)
                pending = [index for index in pending if index not in results]
                pending.sort(key=lambda index: -deaths[index])
        return [results[index] for index in range(len(tasks))]

    def _round(
        self,
        tasks: Sequence[Task],
        pending: list[int],
        progress: "_ProgressCounter",
        deaths: Counter[int],
    ) -> Generator[tuple[int, Any], None, None]:
        """Run the pending tasks once, and yield the results of those whose workers survive."""
        chosen = [self._timed(tasks[index]) for index in pending]
        clock, streak = _StallClock(chosen, self._timeout, self._display), 0
        with closing(self._executor.run(chosen)) as events:
            for event in map(_as_death, events):
                storage.check_leases()
                clock.observe(event)
                if isinstance(event, Progress):
                    progress.add(pending[event.task], event.amount)
                    if event.notice:
                        self._display.waiting(event.notice)
                elif isinstance(event, Done):
                    progress.add(pending[event.task], chosen[event.task].size)
                    streak = 0
                    yield pending[event.task], event.result
                elif isinstance(event, Failed):
                    raise _raised(event)
                elif isinstance(event, Died):
                    deaths[pending[event.task]] += 1
                    self._report_death(chosen[event.task], event.cause, deaths[pending[event.task]])
                    # Where every task dies, the first few use up their tries before the rest start.
                    if (streak := streak + 1) > 2 * self.width:
                        return

    def _timed(self, task: Task) -> Task:
        return replace(task, stall_timeout=self._timeout) if task.stack_path else task

    def _report_death(self, task: Task, cause: str, attempt: int) -> None:
        death = f"The worker on {task.label} {cause}"
        if attempt < ATTEMPTS:
            self._display.notice(f"{death}. It will be tried again.")
            return
        is_memory = "SIGKILL" in cause or cause == _NO_MEMORY
        hint = "It probably needs more memory: free some, or lower --jobs. " if is_memory else ""
        hint += "Check what your --map function does on those rows. " if task.stack_path else ""
        raise WorkerError(f"{death}, on the last of {ATTEMPTS} tries.", hint + RESUME)


def _as_death(event: Event) -> Event:
    """Treat running out of memory as a worker's death, so that the task is tried again."""
    if isinstance(event, Failed) and event.findings[0].code == OUT_OF_MEMORY:
        return Died(event.task, _NO_MEMORY)
    return event


def _raised(event: Failed) -> ReshardError:
    kind: type[ReshardError] = getattr(errors, event.error)
    error = kind.of(event.findings)
    error.__cause__ = Exception(f"in a worker:\n{event.traceback}")
    return error


class _ProgressCounter:
    """Counts each task's bytes once, however often it runs and whatever it reports."""

    def __init__(self, tasks: Sequence[Task], advance: Callable[[int], object]) -> None:
        self._left, self._advance = [task.size for task in tasks], advance

    def add(self, index: int, amount: int) -> None:
        amount = min(amount, self._left[index])
        self._left[index] -= amount
        self._advance(amount)


class _StallClock:
    def __init__(self, tasks: Sequence[Task], timeout: float, display: Display) -> None:
        self._tasks, self._timeout, self._display = tasks, timeout, display
        self._heard: dict[int, float] = {}  # When each task last reported, oldest first.
        self._named: set[int] = set()
        self._now, self._ticked = 0.0, time.monotonic()

    def observe(self, event: Event) -> None:
        # A long gap means that this process was itself suspended, which is no task's fault.
        self._now += min(time.monotonic() - self._ticked, 2)
        self._ticked = time.monotonic()
        if event.task is not None:
            self._heard.pop(event.task, None)
            self._named.discard(event.task)
        if isinstance(event, Progress):
            self._heard[event.task] = self._now
        for index, heard in self._heard.items():
            if self._now - heard < min(60, self._timeout / 2):
                break
            self._report_silence(index, self._now - heard)

    def _report_silence(self, index: int, silence: float) -> None:
        stalled = (
            f"The task on {self._tasks[index].label} has made no progress for {silence:.0f} s."
        )
        if silence >= self._timeout:
            path = self._tasks[index].stack_path
            stack = read_stack(path) if path else None
            cure = (
                "Fix the function, lower --map-batch-size" if stack else "Check its disk or network"
            )
            fix = f"{cure}, or raise --stall-timeout. {RESUME}"
            stalled += " Your function was at this line:" if stack else ""
            raise WorkerError.of([Finding("stalled", "error", stalled, fix, traceback=stack)])
        if index not in self._named:
            self._named.add(index)
            self._display.notice(f"{stalled} The run stops at {self._timeout:g} s.")
