"""Slurm's commands. Jobs are watched with squeue, since sacct needs a site with accounting."""

import math
import os
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from reshard.errors import UsageError, WorkerError
from reshard.model.options import Runtime
from reshard.model.units import MIB
from reshard.runtime.executors import slurm_task_folder
from reshard.runtime.executors.extras import require

submitit = require("submitit", "slurm")

DEFAULT_MINUTES = 120
OPTIONS = (
    "Check --slurm-partition, --slurm-time, --slurm-memory and --jobs, and give an account, a QOS "
    "or any other option of sbatch with --slurm-option NAME=VALUE."
)

# With another value for one of these options, the driver could not find its jobs or their logs.
_RESERVED = ("array", "clusters", "error", "job-name", "output", "test-only", "wait", "wrap")
_MEMORY = {"mem", "mem-per-cpu", "mem-per-gpu"}  # sbatch takes only one of these.
_ALSO_SET = ("export", "nodes", "open-mode", "signal", "time")  # submitit sets these.
# An option's variable is SBATCH_ and its name in capitals, but for these.
_VARIABLES = {"array": "ARRAY_INX", "mem": "MEM_PER_NODE", "time": "TIMELIMIT"}
# These are Slurm's words for a controller that is busy or restarting.
_PASSING = re.compile(
    r"(?i)timed out|unable to contact|temporarily|zero bytes|standby mode|communication \w+ fail"
)
_TRY_AGAIN = "Once Slurm answers, run the same command again; it continues from here."


class Status(NamedTuple):
    state: str
    reason: str = ""


def array_limit() -> int:
    """Return the most jobs that the site allows in one array."""
    config = _command("scontrol", "show", "config")
    limits = re.findall(r"(?:MaxArraySize\s*=\s*|max_array_tasks=)(\d+)", config)
    return max(min(map(int, limits), default=1), 1)


def sbatch_options(runtime: Runtime) -> dict[str, str | bool]:
    """Parse each --slurm-option. An option without a value, such as `exclusive`, maps to True."""
    options: dict[str, str | bool] = {}
    for text in runtime.slurm_option:
        if not (option := re.fullmatch(r"(?:--)?([a-z][a-z_-]+)(?:=(.+))?", text)):
            fix = "Write its long name and any value, as in --slurm-option account=lab."
            raise UsageError(f"--slurm-option {text!r} is not an option of sbatch.", fix)
        if (name := option[1].replace("_", "-")) in _RESERVED:
            message = f"--slurm-option cannot set {name}: reshard could not follow its jobs."
            raise UsageError(message, "Leave it out.")
        options[name] = option[2] or True
    return options


class Queue:
    """The jobs of one stage. They share a name, so even one submitted during Ctrl-C is found."""

    def __init__(self, tasks: slurm_task_folder.TaskFolder, runtime: Runtime, memory: int) -> None:
        self._tasks, self._name = tasks, tasks.folder.name
        self._submitter = submitit.SlurmExecutor(tasks.folder)
        given = sbatch_options(runtime)
        megabytes = math.ceil((runtime.slurm_memory or memory) / MIB)
        defaults = {"cpus-per-task": 1} | ({} if _MEMORY & set(given) else {"mem": f"{megabytes}M"})
        partition = ["partition"] if runtime.slurm_partition else []
        self._own_options = {*_RESERVED, *_MEMORY, *_ALSO_SET, *defaults, *given, *partition}
        self._submitter.update_parameters(
            job_name=self._name,
            partition=runtime.slurm_partition,
            time=runtime.slurm_time or DEFAULT_MINUTES,
            array_parallelism=2**20,
            stderr_to_stdout=True,
            use_srun=False,
            wckey=None,
            additional_parameters=defaults | given,
        )

    def submit(self, count: int) -> list[str]:
        """Raises WorkerError for a failure that may pass, and UsageError for any other."""
        arguments = [str(self._tasks.folder)] * count, range(count), [count] * count
        try:
            with self._environment():
                jobs = self._submitter.map_array(slurm_task_folder.serve, *arguments)
        except submitit.core.utils.FailedJobError as error:
            problem = _one_line(str(error))
            if _PASSING.search(problem):
                raise WorkerError(f"Slurm's sbatch failed: {problem}", _TRY_AGAIN) from None
            raise UsageError(f"Slurm refused the job: {problem}", OPTIONS) from None
        return [job.job_id for job in jobs]

    @contextmanager
    def _environment(self) -> Iterator[None]:
        """sbatch passes its environment on, and lets variables override a script's options."""
        names = (_VARIABLES.get(name, name.upper().replace("-", "_")) for name in self._own_options)
        variables = {f"SBATCH_{name}" for name in names} & os.environ.keys()
        hidden = {variable: os.environ.pop(variable) for variable in variables}
        os.environ[slurm_task_folder.KEY] = self._tasks.key
        try:
            yield
        finally:
            os.environ.pop(slurm_task_folder.KEY, None)
            os.environ.update(hidden)

    def statuses(self, states: str = "all") -> dict[str, Status]:
        """Return each job's status. Slurm forgets a job some minutes after it ends."""
        options = "--noheader", "--array", "--all", f"--states={states}", "--format=%i|%T|%r"
        lines = _command("squeue", f"--name={self._name}", *options).splitlines()
        return {job: Status(*rest) for job, *rest in (line.split("|", 2) for line in lines)}

    def cancel(self, job: str) -> None:
        with suppress(WorkerError):
            _command("scancel", job)

    def close(self) -> None:
        """Cancel every job, and give them a moment to go, so that none writes afterwards."""
        deadline = time.monotonic() + 15
        with suppress(WorkerError):
            _command("scancel", f"--name={self._name}")
            while self.statuses("RUNNING,COMPLETING") and time.monotonic() < deadline:
                time.sleep(0.25)


def _command(*words: str) -> str:
    # A user's defaults for these two commands would hide jobs from them.
    env = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        done = subprocess.run(words, env=env, capture_output=True, text=True, timeout=60)
    except FileNotFoundError:
        message = f"--executor slurm needs Slurm's {words[0]}, which is not on the PATH."
        raise UsageError(message, "Run reshard on one of the cluster's login nodes.") from None
    except subprocess.TimeoutExpired:
        problem = "no answer"
    else:
        if done.returncode == 0:
            return done.stdout
        problem = _one_line(done.stderr)
    raise WorkerError(f"Slurm's {words[0]} failed: {problem}", _TRY_AGAIN)


def _one_line(text: str) -> str:
    return " ".join(text.split()).rstrip(".") + "."
