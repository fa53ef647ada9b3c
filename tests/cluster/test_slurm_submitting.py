"""Submitting jobs to a mock of Slurm's commands, which records the environment that sbatch gets."""

import os
from itertools import islice

import pytest
from support.cluster_tasks import squares

from reshard.errors import UsageError, WorkerError
from reshard.model.options import Runtime
from reshard.runtime.executors import slurm

BUSY = "Batch job submission failed: Socket timed out on send/recv operation"
SBATCH = """#!/bin/sh
cd "$(dirname "$0")"
echo >> tries
env | grep ^SBATCH_ > variables
if [ -f failure ]; then cat failure >&2; exit 1; fi
echo Submitted batch job 7 | tee submitted
"""


@pytest.fixture
def commands(tmp_path, monkeypatch):
    scripts = dict.fromkeys(["srun", "squeue", "scancel", "sacct"], "#!/bin/sh\n")
    for name, script in (scripts | {"sbatch": SBATCH}).items():
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return tmp_path


def run_until(name, commands, **options):
    """Advance a run until sbatch has written this file."""
    events = slurm.SlurmExecutor(Runtime(**options), commands, 2).run(squares([1, 2]))
    assert any((commands / name).exists() for _ in islice(events, 100))
    return events


def test_variables_do_not_override_our_options(commands, monkeypatch):
    ours = ["JOB_NAME", "OUTPUT", "TIMELIMIT", "MEM_PER_CPU", "WAIT", "EXPORT", "PARTITION", "QOS"]
    for name in [*ours, "ACCOUNT"]:
        monkeypatch.setenv(f"SBATCH_{name}", "1")
    run_until("submitted", commands, slurm_partition="short", slurm_option=("qos=low",)).close()
    assert (commands / "variables").read_text().split() == ["SBATCH_ACCOUNT=1"]
    assert os.environ["SBATCH_QOS"] == "1"


def test_a_busy_controller_is_asked_again(commands):
    (commands / "failure").write_text(BUSY)
    events = run_until("tries", commands)
    (commands / "failure").unlink()
    assert any((commands / "submitted").exists() for _ in islice(events, 100))
    events.close()


@pytest.mark.parametrize(
    ("failure", "error"), [(BUSY, WorkerError), ("Invalid account", UsageError)]
)
def test_a_failure_that_does_not_pass_ends_the_run(commands, failure, error):
    (commands / "failure").write_text(failure)
    with pytest.raises(error, match=failure):
        run_until("submitted", commands, stall_timeout=0.1)
