"""The shared folder through which the driver and Slurm's jobs talk.

Each job of an array takes tasks until none is left, so that a short task does not cost a turn in
Slurm's queue, and the work gets done however few of the jobs are given a node.
"""

import errno
import hashlib
import os
import secrets
import signal
import sys
from collections.abc import Iterator
from pathlib import Path

from reshard.errors import redact
from reshard.model import serial
from reshard.model.tasks import Failed, Progress, Task
from reshard.runtime.executors.entry import Message, as_line, from_line, run_task

KEY = "RESHARD_TASK_KEY"
DRIVER_TIMEOUT = 300  # A job stops once the driver has sent no heartbeat for so many seconds.


class TaskFolder:
    """Holds a file for each waiting task, a journal for each job, and the driver's heartbeat.

    A task may hold a signed URL and its file may outlive a killed run, so the files are encrypted
    with `key`, which reaches the jobs in their environment.
    """

    def __init__(self, folder: Path, key: str) -> None:
        self.folder, self.key = folder, key
        self._tasks, self._heartbeat = folder / "tasks", folder / "heartbeat"
        self._offsets: dict[str, int] = {}

    # The driver calls these methods.

    def add(self, index: int, task: Task) -> None:
        self._tasks.mkdir(exist_ok=True)
        draft = self.folder / "draft"
        nonce = secrets.token_bytes(16)
        draft.write_bytes(nonce + self._encrypted(nonce, serial.encode(task)))
        draft.replace(self._tasks / str(index))

    def send_heartbeat(self) -> None:
        self._heartbeat.touch()

    def new_messages(self, job: str) -> Iterator[Message]:
        """Yield what a job has written to its journal since the last call."""
        try:
            with open(self._journal(job), "rb") as journal:
                journal.seek(self._offsets.get(job, 0))
                lines = journal.readlines()
        except FileNotFoundError:
            return
        for line in lines:
            if not line.endswith(b"\n") or b"\0" in line:  # Not all of it has arrived yet.
                return
            self._offsets[job] = self._offsets.get(job, 0) + len(line)
            yield from_line(line)

    def has_started(self, job: str) -> bool:
        return self._journal(job).exists()

    def waiting(self) -> list[int]:
        return sorted(map(int, os.listdir(self._tasks)))

    # The jobs call these methods.

    def serve(self, job: str, rank: int, jobs: int) -> None:
        if self.has_started(job):  # It was requeued, and the driver has reassigned its task.
            return
        with open(self._journal(job), "xb", buffering=0) as journal:

            def send(message: Message) -> None:
                journal.write(as_line(message))
                if isinstance(message, Progress) and self._is_driver_gone(job):
                    # This works from any thread. If the driver returns, it adds the task again.
                    os._exit(0)

            for index, task in self._take(job, rank, jobs):
                print(f"Task {index}: {redact(task.label)}", flush=True)
                outcome = run_task(index, task, send)
                if isinstance(outcome, Failed):
                    print(outcome.traceback, flush=True)
                send(outcome)
                os.fsync(journal.fileno())

    def _take(self, job: str, rank: int, jobs: int) -> Iterator[tuple[int, Task]]:
        while waiting := self.waiting():
            # Each job starts with different tasks, so that few compete for the same one.
            for index in waiting[rank % len(waiting) :: jobs]:
                if self._is_driver_gone(job):
                    return
                file = self._tasks / str(index)
                try:
                    data = file.read_bytes()
                    file.unlink()  # This succeeds for one job only.
                except OSError as error:
                    if error.errno not in (errno.ENOENT, errno.ESTALE):
                        raise
                else:
                    yield index, serial.decode(Task, self._encrypted(data[:16], data[16:]))

    def _is_driver_gone(self, job: str) -> bool:
        """Return whether the driver's heartbeat is too old, by the file server's own clock."""
        return self._journal(job).stat().st_mtime - self._heartbeat.stat().st_mtime > DRIVER_TIMEOUT

    def _encrypted(self, nonce: bytes, data: bytes) -> bytes:
        """Encrypt or decrypt `data`: the two are the same operation."""
        mask = hashlib.shake_256(self.key.encode() + nonce).digest(len(data))
        masked = int.from_bytes(data, "big") ^ int.from_bytes(mask, "big")
        return masked.to_bytes(len(data), "big")

    def _journal(self, job: str) -> Path:
        return self.folder / f"{job}.journal"


def serve(folder: str, rank: int, jobs: int) -> None:
    """Run tasks until none is left. submitit calls this in each job."""
    import submitit

    # submitit ignores SIGTERM, which would keep a cancelled job writing for another 30 s.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    if KEY not in os.environ:
        sys.exit("This job did not get reshard's environment. Add --slurm-option export=ALL.")
    TaskFolder(Path(folder), os.environ[KEY]).serve(submitit.JobEnvironment().job_id, rank, jobs)
