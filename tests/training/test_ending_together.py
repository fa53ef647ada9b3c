"""The printed recipes as two-rank jobs, with a collective in each step, as gradients need."""

from collections import Counter
from pathlib import Path

import pytest
from support.common import write_rows
from support.loopback_ranks import run_ranks

import reshard

STEP = "dist.barrier(); print(len(batch), file=open(f'{__file__}.{rank}', 'a'))"


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch, quick):
    monkeypatch.chdir(tmp_path)


def write_script(name, rows, recipe="stream", **options):
    """Convert rows whose weight is 1, or 3 from the 24th on, and save a recipe that logs steps."""
    source = [{"id": n, "weight": 1 if n < 24 else 3} for n in range(rows)]
    reshard.convert(write_rows(Path(f"{name}.jsonl"), source), output=name, **options)
    script = reshard.show(name, recipe=recipe).recipe
    Path(f"{name}.py").write_text(script.replace("...  # Put your training step here.", STEP))
    return Path(f"{name}.py")


def batch_sizes(script):
    return [Counter(map(int, Path(f"{script}.{rank}").read_text().split())) for rank in (0, 1)]


@pytest.mark.slow
def test_the_default_recipe_runs_as_printed_with_spawned_workers(tmp_path):
    script = write_script("out", 33, target_gpus=2, workers=2)
    spawning = 'collate_fn=list, multiprocessing_context="spawn"'
    script.write_text(script.read_text().replace("collate_fn=list", spawning))
    job = run_ranks(script, cwd=tmp_path)
    assert job.returncode == 0, job.stderr
    assert batch_sizes(script) == [{8: 2}, {8: 2}]


@pytest.mark.slow
def test_ranks_end_together_where_the_shards_promise_nothing(tmp_path):
    spread = {"target_gpus": 2, "workers": 2, "remainder": "spread"}
    resized = write_script("resized", 33, target_gpus=2, workers=2, batch_size=5)
    resized.write_text(resized.read_text().replace("batch_size=5", "batch_size=4"))
    steps = {
        write_script("spread", 33, **spread): 2,  # The ranks have 3 and 2 batches.
        write_script("epochs", 33, "epochs", **spread): 3 * 2,
        write_script("evaluate", 34, "evaluate", validation=1, **spread): 2,
        write_script("sampler", 33, "sampler", **spread): 3 * 2,
        write_script("balanced", 32, target_gpus=2, balance="weight"): 1,  # 24 and 8 rows.
        write_script("single", 33, target_gpus=1): 2,  # 17 and 16 rows.
        resized: 4,
    }
    job = run_ranks(Path(__file__).with_name("loops_job.py"), *steps, cwd=tmp_path)
    assert job.returncode == 0, job.stderr
    for script, count in steps.items():
        assert [sizes.total() for sizes in batch_sizes(script)] == [count, count], script


@pytest.mark.parametrize("recipe", ["stream", "sampler"])
def test_a_rank_with_no_batch_stops_the_job(monkeypatch, recipe):
    script = write_script("out", 1, recipe, target_gpus=2)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    exec(script.read_text(), names := {})
    with pytest.raises(AssertionError, match="A rank has no batch"):
        names["main"]()
