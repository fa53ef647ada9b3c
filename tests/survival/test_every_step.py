"""A job is stopped before each step that changes the disk, in the driver or in a worker."""

import re
import signal

import pytest
from support.common import documents, published, write_rows
from support.jobs import fault, run, run_json
from support.outputs import CLEAN, assert_whole_or_unloadable, hidden, ids_of, reset

# A sync changes nothing that a kill could show. Only the first removals of a tree differ in kind.
CHANGE = r" (mkdir|replace|unlink|rmdir) /| rmdir "
OLD = {"train": documents(30, start=500), "validation": documents(4, start=600)}
NEW = {"train": documents(60), "test": documents(1, start=100)}


@pytest.fixture
def earlier(tmp_path):
    """It shares shard names with the new output, and has a split that the new one lacks."""
    for name, rows in OLD.items():
        write_rows(tmp_path / f"old/{name}.jsonl", rows)
    run("convert", tmp_path / "old", "-o", tmp_path / "earlier", "--target-gpus", 2)
    with open(tmp_path / "earlier/README.md", "a") as card:
        card.write("\nOur own words.\n")
    return tmp_path / "earlier"


@pytest.fixture
def command(tmp_path, out):
    for name, rows in NEW.items():
        write_rows(tmp_path / f"raw/{name}.jsonl", rows)
    return ["convert", tmp_path / "raw", "-o", out, "--target-gpus", 2]


def sweep(command, out, action, earlier=None, steps=CHANGE):
    """Yields each stopped job while `out` is as it left it, and then has it finished."""
    reset(out, earlier)
    whole = run(*command, "--jobs", 1, faults=[])
    reference = published(out)
    assert assert_whole_or_unloadable(out, ids_of(NEW))
    count = sum(bool(re.search(steps, step["step"])) for step in whole.trace)
    assert count >= 20
    for number in range(1, count + 1):
        reset(out, earlier)
        job = run(*command, "--jobs", 1, faults=[fault(action, steps, number)], status=None)
        loads = assert_whole_or_unloadable(out, ids_of(NEW), *[ids_of(OLD)] * bool(earlier))
        if earlier and not any(step["step"].endswith("commit.json") for step in job.trace):
            assert loads
            assert published(out) == published(earlier)
        yield job
        run(*command, "--jobs", 2)
        assert published(out) == reference, job.trace[-1]
        assert hidden(out) == CLEAN, job.trace[-1]


@pytest.mark.slow
def test_a_kill_at_any_step_leaves_nothing_that_loads_short_and_resumes(command, out):
    for job in sweep(command, out, "kill-all"):
        assert job.status == -signal.SIGKILL


@pytest.mark.slow
def test_a_kill_at_any_step_of_overwriting_leaves_the_old_rows_or_the_new(command, out, earlier):
    for job in sweep([*command, "--overwrite"], out, "kill-all", earlier):
        assert job.status == -signal.SIGKILL
    assert "Our own words." in (out / "README.md").read_text()


@pytest.mark.slow
def test_a_kill_at_any_step_of_a_shuffle_with_bad_rows_resumes(command, out, earlier, tmp_path):
    with open(tmp_path / "raw/train.jsonl", "a") as source:
        source.write("{broken\n")
    spill = tmp_path / "spill"
    spill.mkdir()
    options = ["--shuffle", "--on-error", "skip", "--max-errors", 1, "--tmp-dir", spill]
    for job in sweep([*command, *options, "--overwrite"], out, "kill-all", earlier):
        assert job.status == -signal.SIGKILL
        assert len(list(spill.glob("*"))) <= 1
    assert (out / "_rejected.log").exists()
    assert not list(spill.glob("*"))


@pytest.mark.slow
def test_a_full_disk_at_any_step_is_explained_and_resumes(command, out, earlier):
    for job in sweep([*command, "--overwrite"], out, "disk-full", earlier, " (mkdir|replace) /"):
        assert job.status == 1
        assert "The disk is full" in job.stderr


@pytest.mark.slow
def test_ctrl_c_at_any_step_says_how_to_go_on_and_resumes(command, out):
    for job in sweep(command, out, "ctrl-c", steps="driver (mkdir|replace|unlink) /"):
        assert job.status == 130
        assert "continues from here" in job.stderr


@pytest.mark.parametrize("step", ["README.md", "train-00001-of-00002.parquet", "sources.json"])
@pytest.mark.slow
def test_another_job_can_replace_one_that_was_killed_in_its_commit(command, out, earlier, step):
    kill = [fault("kill-all", f"driver replace .*{step}")]
    run(*command, faults=kill, status=-signal.SIGKILL)
    other = ["convert", earlier.parent / "old", "-o", out, "--target-gpus", 2]
    assert "--overwrite" in run(*other, status=1).stderr
    run(*other, "--overwrite")
    assert published(out).keys() == published(earlier).keys()
    assert run_json("verify", out, "--against", earlier.parent / "old")["ok"]


def test_the_ordinary_command_resumes_from_a_kill_inside_a_worker(command, out):
    reference = run_json(*command)["splits"]
    reset(out)
    kill = [fault("kill-all", "worker replace .*/shards/", 3)]
    run(*command, "--jobs", 1, faults=kill, cold=True, status=-signal.SIGKILL)
    assert not assert_whole_or_unloadable(out)
    result = run_json(*command, cold=True)
    assert (result["splits"], result["reused_shards"]) == (reference, 2)
