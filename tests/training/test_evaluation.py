"""The printed recipe evaluates on every row once, with equal steps on all ranks."""

import json
from pathlib import Path

import datasets
import pyarrow.parquet as pq
import pytest
from datasets.distributed import split_dataset_by_node
from support.inline import in_process
from support.layouts import write_layout
from support.loopback_ranks import run_ranks
from torch.utils.data import DataLoader

import reshard

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
JOB = {"target_gpus": 2, "workers": 2, "batch_size": 4}


def convert(tmp_path, out, **options):
    with in_process():
        return reshard.convert(write_layout(tmp_path / "raw", [300]), output=out, **JOB | options)


def validation_ids(out):
    return sorted(pq.read_table(list(out.glob("data/validation-*")))["id"].to_pylist())


def test_a_split_that_streams_with_unequal_steps_is_named(tmp_path, out):
    fit = convert(tmp_path, out, validation=81).loader
    data = datasets.load_dataset(str(out), split="validation", streaming=True)
    loaders = [DataLoader(split_dataset_by_node(data, r, 2), 4, num_workers=2) for r in (0, 1)]
    assert [sum(1 for _ in loader) for loader in loaders] == [11, 10]
    assert (fit.split, fit.unequal_splits) == ("train", ("validation",))
    assert convert(tmp_path, tmp_path / "even", validation=80).loader.unequal_splits == ()


@pytest.mark.parametrize(("rows", "world", "steps"), [(81, 2, 11), (80, 2, 10), (2, 3, 1)])
def test_the_recipe_gives_equal_steps_and_each_row_once(
    tmp_path, out, monkeypatch, rows, world, steps
):
    recipe = convert(tmp_path, out, validation=rows).recipe
    monkeypatch.setenv("WORLD_SIZE", str(world))
    batches = []
    for rank in range(world):
        monkeypatch.setenv("RANK", str(rank))
        exec(recipe, names := {})
        batches += names["eval_loader"]
        assert len(batches) == steps * (rank + 1)
    assert max(map(len, batches)) <= 4
    assert sorted(row["id"] for batch in batches for row in batch) == validation_ids(out)
    cache = Path(names["eval_data"].cache_files[0]["filename"]).parent
    assert not list(cache.glob("*train*"))


@pytest.mark.parametrize("trained", ["train_sft", "web"])
def test_the_recipe_takes_the_hubs_names_for_what_they_say(tmp_path, out, trained):
    raw = write_layout(tmp_path / "raw", [8, 8])
    splits = {"test_sft": raw / "part-0000.parquet", trained: raw / "part-0001.parquet"}
    with in_process():
        exec(reshard.convert(split=splits, output=out, target_gpus=1).recipe, names := {})
    assert sorted(row["id"] for row in names["data"]) == list(range(8, 16))
    assert [row["id"] for row in names["eval_data"]] == list(range(8))


@pytest.mark.slow
def test_two_processes_evaluate_every_row_once_with_pytorch_and_the_trainer(
    tmp_path, out, monkeypatch
):
    monkeypatch.chdir(tmp_path)  # A recipe's path may be relative to the folder it was made in.
    (tmp_path / "recipe.txt").write_text(convert(tmp_path, out, validation=81).recipe)
    job = run_ranks(Path(__file__).with_name("evaluation_job.py"), "recipe.txt", cwd=tmp_path)
    assert job.returncode == 0, job.stderr
    for rank in (0, 1):
        seen = json.loads((tmp_path / f"rank-{rank}.json").read_text())
        assert sorted(seen["plain"]) == sorted(seen["trainer"]) == validation_ids(out)
