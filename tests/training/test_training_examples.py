"""The examples, as real two-process jobs with DataLoader workers."""

import json
import zlib
from collections import Counter
from pathlib import Path

import pytest
from support.layouts import write_layout
from support.loopback_ranks import run_ranks

import reshard

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"
UNEVEN = [70, 11, 41, 9]
# Spread out, 131 rows give a worker 32 to 34: 4 or 5 batches of 8. So 3 are held out.
KEPT, STEPS = 128, 8


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    return write_layout(tmp_path_factory.mktemp("raw"), UNEVEN)


@pytest.fixture(scope="module")
def out(raw, tmp_path_factory):
    folder = tmp_path_factory.mktemp("converted") / "out"
    reshard.convert(raw, output=folder, target_gpus=2, workers=2, batch_size=8, num_shards=8)
    return folder


def train(name, data, cwd, *arguments):
    return run_ranks(EXAMPLES / f"train_{name}.py", data, "--trace", cwd, *arguments, cwd=cwd)


def traces(folder):
    """For each rank, each step's rows."""
    logs = [(folder / f"rank-{rank}.jsonl").read_text() for rank in (0, 1)]
    return [[json.loads(line) for line in log.splitlines()] for log in logs]


def assert_two_whole_epochs(ranks):
    assert [len(steps) for steps in ranks] == [2 * STEPS] * 2
    epochs = [
        [row for steps in ranks for step in steps[start : start + STEPS] for row in step]
        for start in (0, STEPS)
    ]
    each_once = Counter(zlib.crc32(f"row {index}".encode()) for index in range(KEPT))
    assert Counter(epochs[0]) == Counter(epochs[1]) == each_once
    assert epochs[0] != epochs[1]


@pytest.mark.parametrize("name", ["ddp", "accelerate"])
def test_ranks_take_equal_steps_and_see_every_row_once_an_epoch(out, tmp_path, name):
    job = train(name, out, tmp_path)
    assert job.returncode == 0, job.stderr
    assert_two_whole_epochs(traces(tmp_path))


def test_the_trainer_resumes_in_its_second_epoch_and_evaluates(out, tmp_path):
    resuming = ["--resume", f"trainer-output/checkpoint-{STEPS + 3}"]
    for flags in ([STEPS + 3], [2 * STEPS, *resuming, "--eval-split", "train_remainder"]):
        job = train("trainer", out, tmp_path, "--max-steps", *flags)
        assert job.returncode == 0, job.stderr
    assert_two_whole_epochs(traces(tmp_path))
    assert f"over {3 * len('row 128')} tokens" in job.stdout


def test_a_job_stopped_in_the_middle_of_an_epoch_loses_and_repeats_no_row(out, tmp_path):
    for stop in (STEPS + 3, None):
        job = train("resume", out, tmp_path, *(["--stop-after", stop] if stop else []))
        assert job.returncode == 0, job.stderr
        assert len(traces(tmp_path)[0]) == (stop or 2 * STEPS)
    assert_two_whole_epochs(traces(tmp_path))


def test_the_same_job_on_uneven_files_ends_on_both_ranks_together(raw, tmp_path):
    job = train("ddp", raw, tmp_path, "--epochs", 1)
    assert job.returncode == 0, job.stderr
    first, second = map(len, traces(tmp_path))
    assert first == second > 0
    assert job.stdout.count("skips its last batches") == 1
