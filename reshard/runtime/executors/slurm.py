"""Tasks on a Slurm cluster, as job arrays."""

import secrets
import shutil
import tempfile
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from reshard.errors import WorkerError
from reshard.model.options import Runtime
from reshard.model.tasks import Died, Event, Executor, Failed, Progress, Task, Waiting
from reshard.model.units import MIB
from reshard.runtime.executors.slurm_logs import Logs, cache_folder
from reshard.runtime.executors.slurm_pending import PendingJobs
from reshard.runtime.executors.slurm_queue import Queue, Status, array_limit, sbatch_options
from reshard.runtime.executors.slurm_task_folder import TaskFolder
from reshard.storage import show

DEFAULT_JOBS = 64
INTERPRETER_MEMORY = 512 * MIB
POLL_SECONDS = 0.25
MAX_FAILED_STARTS = 3  # The run stops when so many jobs in a row end before they take a task.

_ENDINGS = {
    "CANCELLED": "was cancelled",
    "OUT_OF_MEMORY": "ran out of memory; raise --slurm-memory",
    "TIMEOUT": "ran out of time; raise --slurm-time",
    "DEADLINE": "missed its deadline",
    "FAILED": "was killed or crashed",
    "BOOT_FAIL": "lost its node",
    "NODE_FAIL": "lost its node",
    "UNLISTED": "left the queue",
}
_REQUEUED = ("PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED")


@contextmanager
def start(runtime: Runtime, shared: str | None, memory: int) -> Iterator[tuple[Executor, int]]:
    sbatch_options(runtime)  # A mistake in them is reported before anything is written.
    width = min(runtime.jobs or DEFAULT_JOBS, array_limit())
    place = Path(shared) if shared else cache_folder()
    place.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=".reshard-slurm-", dir=place))
    try:
        yield SlurmExecutor(runtime, folder, width), width
    finally:
        shutil.rmtree(folder, ignore_errors=True)


class SlurmExecutor:
    def __init__(self, runtime: Runtime, folder: Path, width: int) -> None:
        self.runtime, self.folder, self.width = runtime, folder, width

    def run(self, tasks: Sequence[Task]) -> Generator[Event, None, None]:
        if not tasks:
            return
        folder = Path(tempfile.mkdtemp(prefix="reshard-", dir=self.folder))
        task_folder, logs = TaskFolder(folder, secrets.token_hex(32)), Logs(folder)
        memory = max(task.memory for task in tasks) + INTERPRETER_MEMORY
        queue = Queue(task_folder, self.runtime, memory)
        try:
            yield from _Stage(self, tasks, task_folder, queue, logs).events()
        finally:
            queue.close()
            logs.complete()


@dataclass
class _Job:
    task: int | None = None
    finished: int = 0


class _Stage:
    """Keeps enough jobs in the queue for one list of tasks, and reports what happens to them."""

    def __init__(
        self,
        executor: SlurmExecutor,
        tasks: Sequence[Task],
        folder: TaskFolder,
        queue: Queue,
        logs: Logs,
    ) -> None:
        self._executor, self._tasks, self._folder, self._queue = executor, tasks, folder, queue
        self._logs, self._unfinished = logs, set(range(len(tasks)))
        self._jobs: dict[str, _Job] = {}
        self._failed_starts = 0
        self._answered = time.monotonic()
        self._failing_since: float | None = None  # It is set while sbatch fails.

    def events(self) -> Iterator[Event]:
        began = due = time.monotonic()
        pending = PendingJobs()
        while True:
            is_due = time.monotonic() >= due
            # Statuses come first, so that a job's last messages are read before it counts as ended.
            statuses = self._poll_queue() if is_due else None
            for name, job in self._jobs.items():
                yield from self._read_journal(name, job)
            if not self._unfinished:
                return
            if statuses is not None:
                pending.check([status for name, status in statuses.items() if name in self._jobs])
                for name in list(self._jobs):
                    yield from self._handle_status(name, statuses.get(name, Status("UNLISTED")))
                yield from self._submit_missing_jobs()
            if is_due:  # The interval grows, to spare a busy controller.
                due = time.monotonic() + min(1 + (time.monotonic() - began) / 30, 15)
            yield Waiting()
            time.sleep(POLL_SECONDS)

    def _poll_queue(self) -> dict[str, Status] | None:
        self._folder.send_heartbeat()
        try:
            statuses = self._queue.statuses() if self._jobs else {}
        except WorkerError:  # Jobs run on while the controller restarts.
            if time.monotonic() - self._answered > self._executor.runtime.stall_timeout:
                raise
            return None
        self._answered = time.monotonic()
        return statuses

    def _read_journal(self, name: str, job: _Job) -> Iterator[Event]:
        for message in self._folder.new_messages(name):
            self._failed_starts = 0
            if message.task not in self._unfinished:
                continue
            if isinstance(message, Progress):
                job.task = message.task
            else:
                job.task, job.finished = None, job.finished + 1
                self._unfinished.remove(message.task)
            yield self._with_log(message, name) if isinstance(message, Failed) else message

    def _handle_status(self, name: str, status: Status) -> Iterator[Event]:
        job, state = self._jobs[name], status.state
        requeued = state in _REQUEUED and (job.task is not None or "held" in status.reason)
        if state in _ENDINGS or state in ("COMPLETED", "PREEMPTED") or requeued:
            yield from self._handle_ended_job(name, state)
        elif state == "SUSPENDED" and job.task is not None:
            yield Waiting(job.task)

    def _handle_ended_job(self, name: str, state: str) -> Iterator[Event]:
        job = self._jobs.pop(name)
        if state not in _ENDINGS and state != "COMPLETED":
            # Slurm holds a requeued job back for minutes, so a new job takes its place.
            self._queue.cancel(name)
        if job.task is None or job.task not in self._unfinished:
            if state not in ("COMPLETED", "PREEMPTED") and not job.finished:
                self._count_failed_start(name, state)
        elif state not in _ENDINGS or (state == "TIMEOUT" and job.finished):
            # The task is not at fault, so this does not use up one of its tries.
            self._folder.add(job.task, self._tasks[job.task])
            yield Waiting(job.task)
        else:
            self._unfinished.remove(job.task)
            where = f"Slurm job {name}, log: {self._logs.keep(name)}"
            yield Died(job.task, f"{_ENDINGS[state]} ({where})")

    def _count_failed_start(self, name: str, state: str) -> None:
        self._failed_starts += 1
        if self._failed_starts < MAX_FAILED_STARTS or any(
            job.task is not None for job in self._jobs.values()
        ):
            return
        if self._logs.of(name).exists():
            ending, log = _ENDINGS.get(state, "was requeued"), self._logs.keep(name)
            raise WorkerError(
                f"Slurm job {name} {ending} before it took a task. Its log: {log}",
                "Every node needs this Python environment, at the same path.",
            )
        if state in ("CANCELLED", "UNLISTED"):
            message = "Slurm's jobs were cancelled before they started."
            raise WorkerError(message, "Run the same command again; it continues from here.")
        raise WorkerError(
            f"Slurm's nodes cannot write to {show(str(self._executor.folder.parent))}.",
            "Put a local --output, and --tmp-dir, on a file system that they share.",
            code="not-shared",
        )

    def _submit_missing_jobs(self) -> Iterator[Event]:
        # The tasks are added at the start, and again if a job died just as it took one.
        if not self._jobs:
            for index in sorted(self._unfinished):
                self._folder.add(index, self._tasks[index])
                yield Waiting()
        busy = sum(job.task is not None for job in self._jobs.values())
        waiting = len(self._folder.waiting()) if self._unfinished else 0
        wanted = min(self._executor.width, busy + waiting) - len(self._jobs)
        if wanted > 0:
            self._submit(wanted)

    def _submit(self, count: int) -> None:
        try:
            self._jobs |= {name: _Job() for name in self._queue.submit(count)}
            self._failing_since = None
        except WorkerError:  # The next poll tries again.
            self._failing_since = self._failing_since or time.monotonic()
            if time.monotonic() - self._failing_since > self._executor.runtime.stall_timeout:
                raise

    def _with_log(self, failure: Failed, name: str) -> Failed:
        *others, last = failure.findings
        fix = f"{last.fix} The task's log: {self._logs.keep(name)}".strip()
        return replace(failure, findings=(*others, replace(last, fix=fix)))
