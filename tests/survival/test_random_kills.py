"""kill -9 at seeded moments. KILLS says how many."""

import os
import random
import signal
import time
from contextlib import suppress

import pytest
from support.common import documents, published, write_rows
from support.jobs import Job, run, until
from support.outputs import CLEAN, assert_whole_or_unloadable, hidden, ids_of, reset

KILLS = int(os.environ.get("KILLS", "6"))
ROWS = {"train": documents(9008, size=300), "test": documents(300, start=10_000)}
OLD = {"train": documents(48, start=20_000)}
KINDS = {"fresh": [], "overwrite": ["--overwrite"], "shuffle": ["--shuffle"]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kills")
    for index, suffix in enumerate(["jsonl", "jsonl.zst", "parquet"]):
        write_rows(folder / f"raw/train-{index}.{suffix}", ROWS["train"][index::3])
    write_rows(folder / "raw/test.jsonl", ROWS["test"])
    write_rows(folder / "old.jsonl", OLD["train"])
    run("convert", folder / "old.jsonl", "-o", folder / "earlier", "--target-gpus", 8)
    return folder


def kill_somewhere(command, steps, chance):
    """Moments are a step of the trace and a delay, so that load does not bunch them at the start.

    Returns whether the signal found its victim still running.
    """
    step, delay = chance.randrange(steps), chance.choice([0, 0.002, 0.05]) * chance.random()
    victim = chance.choice(["driver", "driver", "all", "all", "worker"])
    with Job(*command, "--jobs", chance.randint(1, 3), faults=[], cold=True) as job:
        until(lambda: job.read("trace").count("\n") > step or job.has_ended())
        time.sleep(delay)
        if job.has_ended():
            return False
        victims = {"driver": [job.pid], "all": [-job.pid], "worker": job.workers()[:1]}[victim]
        for pid in victims:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        job.wait(0 if victim == "worker" else None)
    assert job.status in (0, -signal.SIGKILL), job.stderr
    return bool(job.status) or "SIGKILL" in job.stderr


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_killed_convert_resumes_to_identical_bytes(folder, out, kind):
    chance, earlier = random.Random(kind), folder / "earlier" if kind == "overwrite" else None
    command = ["convert", folder / "raw", "-o", out, "--target-gpus", 8, "--workers", 2]
    command += KINDS[kind]
    reset(out, earlier)
    steps, reference = len(run(*command, faults=[]).trace), published(out)
    assert assert_whole_or_unloadable(out, ids_of(ROWS))
    left = len(range(list(KINDS).index(kind), KILLS, len(KINDS)))
    while left > 0:
        reset(out, earlier)
        for _ in range(min(left, chance.randint(1, 3))):  # A resumed job may be killed too.
            left -= kill_somewhere(command, steps, chance)
            assert_whole_or_unloadable(out, ids_of(ROWS), *[ids_of(OLD)] * bool(earlier))
        run(*command, "--jobs", chance.randint(1, 3))
        assert published(out) == reference
        assert hidden(out) == CLEAN
