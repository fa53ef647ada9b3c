"""How shards are shared out as tasks: every core has work, and little is decoded twice."""

import pytest
from support.catalogs import block, catalog, file, files

from reshard.model.options import Options
from reshard.model.units import MIB
from reshard.planner import make_plan
from reshard.writer.staging import Staging
from reshard.writer.tasks import write_shards

BLOCKS = [block(1000, 4 * MIB)] * 256
GIANT = file(block(256_000, 1024 * MIB))
SOURCES = {
    "small groups": [file(*BLOCKS)],
    "one plain file": [file(*BLOCKS, format="json")],
    "one stream": [file(*BLOCKS, format="json", codec="zstd")],
    "one giant group": [GIANT],
    "giant groups": files([90_000, 9_000, 61_000, 7_000, 89_000], row_size=4096),
    "tiny files": files([13] * 20_000, row_size=4096),
}


class Recorder:
    def __init__(self, width):
        self.width, self.tasks = width, []

    def run(self, stage, tasks, kind):
        self.tasks += tasks
        return []


def cut(source, shards, width):
    """The number of shards in each task."""
    options = Options(target_gpus=(shards,), remainder="spread")
    plan, runner = make_plan(catalog(train=source), options), Recorder(width)
    write_shards(plan, Staging.under("/out", "work", None, "key"), runner)
    paths = [[shard["path"] for shard in task.argument["shards"]] for task in runner.tasks]
    assert [path for own in paths for path in own] == [s.path for s in plan.splits["train"].shards]
    return [len(own) for own in paths]


@pytest.mark.parametrize("width", [2, 8])
@pytest.mark.parametrize("name", ["small groups", "one plain file", "tiny files"])
def test_a_source_that_can_be_entered_anywhere_is_shared_by_all_cores(name, width):
    counts = cut(SOURCES[name], 128, width)
    assert max(counts) <= 128 // width and counts[-1] <= 2


@pytest.mark.parametrize("name", SOURCES)
def test_ten_thousand_shards_are_not_ten_thousand_tasks(name):
    assert len(cut(SOURCES[name], 10_000, 2)) < 100


@pytest.mark.parametrize("name", ["one stream", "one giant group"])
@pytest.mark.parametrize(("width", "slack"), [(1, 1.01), (2, 1.05), (8, 1.25), (64, 1.4)])
def test_a_stream_is_entered_as_often_as_that_saves_time(name, width, slack):
    """A task first skips the earlier shards, at a fifth of the cost of writing them."""
    ends, start = [0] * width, 0
    for count in cut(SOURCES[name], 128, width):
        ends[ends.index(min(ends))] += start / 5 + count
        start += count
    best = 128 / 5 / (1 - 0.8**width)  # Each task would then have 0.8 times the shards of the last.
    assert max(ends) <= best * slack


@pytest.mark.parametrize("width", [2, 64])
def test_a_tiny_job_is_one_task(width):
    assert cut(files([100, 250, 50], row_size=100), 4, width) == [4]


def test_a_remote_stream_is_fetched_once():
    stream = SOURCES["one stream"][0].but(path="s3://bucket/part.jsonl.zst")
    assert cut([stream], 128, 8) == [128]
