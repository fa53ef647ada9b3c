"""`show --step` and `--after-step` know the rows that real DataLoaders give.

`make test-compat` runs this with other versions of `datasets` too.
"""

import random

import datasets
import pytest
from accelerate.data_loader import prepare_data_loader
from datasets.distributed import split_dataset_by_node
from packaging.version import Version
from support.common import documents, load, read_rows, shard_paths, write_rows
from support.jobs import run
from support.small_tokenizers import texts, write_tokenizer
from torch.utils.data import DataLoader

import reshard
from reshard.formats.parquet import handle
from reshard.planner.loader import Loader
from reshard.planner.stream import Epoch

pytestmark = [
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),
    pytest.mark.usefixtures("quick"),
]
# Older versions read the shards of every epoch in the order of the first.
EPOCHS = 3 if Version(datasets.__version__) >= Version("4.6") else 1


def real_steps(out, job, epochs):
    """For each epoch, the ids that each rank gets at each step, until any rank has run out."""
    ranks = []
    for rank in range(job.gpus):
        data = load(out, split="train", streaming=True)
        if job.splitter == "by-node":
            data = split_dataset_by_node(data, rank, job.gpus)
        loader = DataLoader(
            data,
            job.batch_size,
            num_workers=job.workers,
            drop_last=job.drop_last,
            collate_fn=lambda rows: [row["id"] for row in rows],
            multiprocessing_context="fork",
        )
        if job.splitter == "accelerate":
            loader = prepare_data_loader(loader, None, job.gpus, rank, dispatch_batches=False)
        ranks.append([])
        for epoch in range(epochs):
            data.set_epoch(epoch)
            ranks[-1].append(list(loader))
    return [list(map(list, zip(*epoch, strict=False))) for epoch in zip(*ranks, strict=True)]


def random_job(seed, tmp_path, out):
    """Convert for one job, and return another, so that shards may not divide among its ranks."""
    draw = random.Random(seed)
    source = write_rows(tmp_path / "a.jsonl", documents(draw.randint(60, 110)))
    gpus = draw.randint(2, 3)
    shards = [gpus * draw.randint(2, 3), gpus * draw.randint(1, 2) + 1, gpus - 1][seed % 3]
    options = {"shuffle": True, "seed": seed, "remainder": "spread"}
    reshard.convert(source, output=out, target_gpus=shards, **options)
    splitter = ["by-node", "accelerate"][seed % 2]
    return Loader(gpus, draw.randint(1, 3), draw.randint(2, 5), draw.random() < 0.3, splitter)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 12))]
)
def test_every_step_has_the_rows_of_a_real_loader(tmp_path, out, seed):
    job = random_job(seed, tmp_path, out)
    flags = {"target_gpus": job.gpus, "workers": job.workers, "batch_size": job.batch_size}
    flags |= {"drop_last": job.drop_last, "loader": job.splitter}
    epochs, ids = real_steps(out, job, EPOCHS), [row["id"] for row in read_rows(out)]
    assert all(epochs)
    for step, ranks in enumerate(ranks for epoch in epochs for ranks in epoch):
        result = reshard.show(out, step=step, **flags)
        assert [[ids[place] for place in batch.places] for batch in result.batches] == ranks
        assert [row["id"] for row in result.rows] == [each for own in ranks for each in own]
    stopped = {f"stopped_{name}": flags[name] for name in ("workers", "batch_size", "drop_last")}
    stopped |= {"stopped_gpus": job.gpus, "loader": job.splitter, "overwrite": True}
    for number, epoch in enumerate(epochs):
        for within in (len(epoch) // 2, len(epoch) - 1):
            steps, rest = sum(map(len, epochs[:number])) + within, tmp_path / "rest"
            reshard.convert(out, output=rest, after_step=steps, target_gpus=1, **stopped)
            used = {each for ranks in epoch[:within] for own in ranks for each in own}
            assert [row["id"] for row in read_rows(rest)] == [n for n in ids if n not in used]


def test_the_used_rows_are_those_of_the_steps_so_far():
    draw = random.Random(0)
    for _ in range(80):
        files = [draw.randint(1, 14) for _ in range(draw.randint(1, 8))]
        sizes = [draw.randint(1, 4) for _ in range(3)]
        job = Loader(*sizes, draw.random() < 0.3, draw.choice(["by-node", "accelerate"]))
        epoch, seen = Epoch(files, job, draw.randint(0, 2)), set()
        for step in range(epoch.steps):
            seen.update(*(epoch.batch(step, rank).places for rank in range(job.gpus)))
            assert seen == {
                sum(files[:shard]) + position
                for shard, ends in epoch.used(step + 1).items()
                for position in range(files[shard])
                if position < ends[position % len(ends)]
            }


def test_a_step_opens_only_the_row_groups_of_its_rows(tmp_path, out, monkeypatch):
    source = write_rows(tmp_path / "a.jsonl", documents(800, size=2000))
    job = {"target_gpus": 4, "batch_size": 2, "shuffle": True, "row_group_size": "64KiB"}
    reshard.convert(source, output=out, **job)
    rows, groups, real = read_rows(out), [], handle.batches
    monkeypatch.setattr(handle, "batches", lambda *a: groups.append(a[1]) or real(*a))
    for path in shard_paths(out)[:3]:
        path.unlink()
    result = reshard.show(out, step=99, rank=3)
    assert result.to_json()["batches"] == ({"rank": 3, "worker": 0, "places": (798, 799)},)
    assert list(result.rows) == rows[798:]
    assert len(groups) == 1 and groups[0] > 2


@pytest.mark.slow
def test_the_terminal_has_each_ranks_text_and_origins(tmp_path, out):
    own = [f"Text {number}. {text}" for number, text in enumerate(texts(16, 20))]
    source = write_rows(tmp_path / "a.jsonl", [{"text": text} for text in own])
    options = {"tokenize": write_tokenizer(tmp_path / "bpe"), "source_column": "at"}
    reshard.convert(source, output=out, target_gpus=2, batch_size=2, shuffle=True, **options)
    printed = run("show", out, "--step", 1).stdout.split("Rank ")
    for rank, places in enumerate([(2, 3), (10, 11)]):
        for row in (read_rows(out)[place]["at"]["row"] for place in places):
            assert f"Text {row}." in printed[rank + 1]
            assert f"a.jsonl row {row}\n" in printed[rank + 1]
    assert "step 1 of epoch 0" in printed[-1]


def test_each_piece_of_a_packed_row_is_printed_above_its_origin(tmp_path, out):
    source = write_rows(tmp_path / "a.jsonl", [{"input_ids": [n, n]} for n in range(100, 124)])
    options = {"pack": 6, "source_column": "at", "shuffle": True, "batch_size": 1}
    reshard.convert(source, output=out, target_gpus=2, **options)
    printed = " ".join(str(reshard.show(out, step=2, rank=0)).split())
    ids = read_rows(out)[2]["input_ids"][::2]
    assert " ".join(f"{n} {n} from a.jsonl row {n - 100}" for n in ids) in printed


@pytest.mark.parametrize(
    ("shuffle", "flags", "message"),
    [
        (False, {"step": 0}, "shuffle buffer"),
        (True, {"step": 0, "rank": 2}, "no rank 2"),
        (True, {"rank": 0}, "is a setting of"),
        (True, {"step": 0, "count": "id"}, "cannot go with"),
        (True, {"step": 0, "target_gpus": 50}, "no batch at all"),
    ],
)
def test_a_step_that_cannot_be_known_is_refused(tmp_path, out, shuffle, flags, message):
    source = write_rows(tmp_path / "a.jsonl", documents(20))
    reshard.convert(source, output=out, target_gpus=2, shuffle=shuffle)
    with pytest.raises(reshard.UsageError, match=message):
        reshard.show(out, **flags)
