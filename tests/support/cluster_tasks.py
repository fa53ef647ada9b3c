"""Tasks for testing executors, and a way to watch them."""

import os
import sys
import time
from contextlib import closing
from pathlib import Path

from reshard.errors import DataError
from reshard.model.tasks import Died, Done, Failed, Report, task_of


def square(number: int, report: Report) -> int:
    if number < 0:
        raise DataError(f"{number} is negative.", "Mend it.")
    return number * number


def linger(folder: str, report: Report) -> None:
    """Leaves a file named after its process, which names its node, and runs until told to go."""
    draft = Path(folder, str(os.getpid()))
    draft.write_text(os.environ.get("SLURM_JOB_ID") or _ray_node())
    draft.rename(draft.with_suffix(".pid"))
    while not Path(folder, "go").exists():
        report(1)
        time.sleep(0.05)


def _ray_node():
    ray = sys.modules.get("ray")  # Only a worker of Ray has imported it.
    return ray.get_runtime_context().get_node_id() if ray else "local"


def squares(numbers):
    return [task_of(square, (number,), f"number {number}", 0) for number in numbers]


def lingering(folder, count, **options):
    return [task_of(linger, (str(folder),), "a wait", 0, **options)] * count


def processes(folder):
    """The node or job of each process that has started to linger."""
    return {int(file.stem): file.read_text() for file in folder.glob("*.pid")}


def endings(events):
    ended = [event for event in events if isinstance(event, (Done, Failed, Died))]
    return sorted(ended, key=lambda event: event.task)


class Watch(closing):
    """A run that a test advances step by step."""

    def __init__(self, run):
        super().__init__(run)
        self.events = []

    def __enter__(self):
        return self

    def until(self, condition, seconds=90):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, self.events[-10:]
            self.events.append(next(self.thing))

    def progressing(self):
        return {event.task for event in self.events if getattr(event, "amount", 0)}

    def finish(self, folder):
        (folder / "go").touch()
        self.events += self.thing
        return endings(self.events)
