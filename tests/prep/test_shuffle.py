import collections
import itertools
import json
import math
import os

import numpy as np
import pytest
from support.common import (
    documents,
    flip,
    published,
    read_rows,
    read_table,
    run,
    run_json,
    shard_paths,
    shard_rows,
    write_rows,
)

import reshard
from reshard.columnar.permutation import Permutation

pytestmark = pytest.mark.usefixtures("quick")

SOURCES, EACH, SHARDS = 8, 5000, 16
ROWS = SOURCES * EACH
OPTIONS = {"target_gpus": SHARDS, "shuffle": True, "seed": 3}

# Loaded by every process of a run. It logs each spill file that is opened, and can damage one.
WATCHER = """
import os, sys

def watch(event, arguments):
    if event == "open" and "reshard-spill-" in str(path := arguments[0]) and arguments[1]:
        os.write(log, f"{arguments[1][0]} {path}\\n".encode())
        marker = os.environ.get("DAMAGE_ONCE")
        if marker and arguments[1][0] == "r" and os.path.exists(path) and path[-1].isdigit():
            try:
                os.unlink(marker)
            except FileNotFoundError:
                return
            os.pwrite(os.open(path, os.O_WRONLY), b"torn", 2000)

log = os.open(os.environ["OPENED"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
sys.addaudithook(watch)
"""


def watched(folder, **more):
    (folder / "sitecustomize.py").write_text(WATCHER)
    return os.environ | {"PYTHONPATH": str(folder), "OPENED": str(folder / "opened"), **more}


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sorted") / "raw"
    for index, suffix in zip(range(SOURCES), itertools.cycle(["jsonl", "jsonl.gz", "parquet"])):
        write_rows(folder / f"{index}.{suffix}", documents(EACH, start=index * EACH, size=100))
    return folder


@pytest.fixture(scope="module")
def shuffled(raw):
    reshard.convert(raw, output=raw.parent / "out", **OPTIONS)
    return raw.parent / "out"


@pytest.fixture(scope="module")
def order(shuffled):
    return read_table(shuffled)["id"].to_numpy()


def test_every_row_is_there_once_and_counts_are_as_planned(shuffled):
    expected = [row for index in range(SOURCES) for row in documents(EACH, index * EACH, 100)]
    assert sorted(read_rows(shuffled), key=lambda row: row["id"]) == expected
    assert shard_rows(shuffled) == [ROWS // SHARDS] * SHARDS


def test_each_source_has_its_share_of_each_shard_by_chance_alone(order):
    counts = np.array(
        [np.bincount(part // EACH, minlength=SOURCES) for part in np.split(order, SHARDS)]
    )
    expected, freedom = ROWS / SHARDS / SOURCES, (SHARDS - 1) * (SOURCES - 1)
    chi_squared = ((counts - expected) ** 2 / expected).sum()
    assert abs(chi_squared - freedom) < 4 * math.sqrt(2 * freedom)  # Too even would be no shuffle.


def test_old_and_new_positions_are_not_correlated(order):
    assert abs(np.corrcoef(order, np.arange(ROWS))[0, 1]) < 4 / math.sqrt(ROWS)
    assert abs(np.corrcoef(order[:-1], order[1:])[0, 1]) < 4 / math.sqrt(ROWS)


def test_neighbours_stay_neighbours_only_by_chance(order):
    gaps = np.abs(np.diff(np.argsort(order)))
    assert (gaps == 1).sum() <= 10  # Two are expected.
    assert abs((gaps <= 100).sum() - 200) < 4 * math.sqrt(200)


@pytest.mark.slow
def test_all_orders_of_a_few_rows_are_equally_likely():
    seen = collections.Counter(tuple(Permutation(3, seed, "")(np.arange(3))) for seed in range(240))
    assert set(seen) == set(itertools.permutations(range(3)))
    assert sum((count - 40) ** 2 / 40 for count in seen.values()) < 20


def test_the_order_follows_the_seed_alone(raw, shuffled, order, tmp_path):
    reshard.convert(raw, output=tmp_path / "jobs", jobs=3, tmp_dir=tmp_path / "spill", **OPTIONS)
    assert published(tmp_path / "jobs") == published(shuffled)
    assert not list((tmp_path / "spill").iterdir())
    reshard.convert(
        raw, output=tmp_path / "cut", **OPTIONS | {"target_gpus": 3, "remainder": "spread"}
    )
    assert (read_table(tmp_path / "cut")["id"].to_numpy() == order).all()
    reshard.convert(raw, output=tmp_path / "seed", **OPTIONS | {"seed": 4})
    assert (read_table(tmp_path / "seed")["id"].to_numpy() == order).sum() <= 10


@pytest.mark.parametrize("balance", ["rows", "bytes"])
def test_holding_a_bucket_in_many_parts_does_not_show(raw, tmp_path, monkeypatch, balance):
    monkeypatch.setattr("reshard.exchange.spill.BUFFER_BYTES", 1)  # A part has whole pieces.
    reshard.convert(raw, output=tmp_path / "whole", balance=balance, **OPTIONS)
    monkeypatch.setattr("reshard.writer.shuffle.PART_BYTES", 1)
    reshard.convert(raw, output=tmp_path / "parts", balance=balance, **OPTIONS)
    assert published(tmp_path / "parts") == published(tmp_path / "whole")


def test_the_plan_states_the_spill_and_none_is_left(raw, shuffled):
    decoded = read_table(shuffled).nbytes
    assert (
        decoded
        < run_json("plan", raw, "--target-gpus", SHARDS, "--shuffle")["spill_bytes"]
        < 1.6 * decoded
    )
    assert [path.name for path in (shuffled / ".reshard").iterdir()] == ["sources.json"]


def test_the_recipe_needs_no_shuffle_buffer(shuffled):
    card = (shuffled / "README.md").read_text()
    first = card.partition("```python")[2].partition("```")[0]
    assert "set_epoch" in first and ".shuffle(" not in first


@pytest.mark.slow
def test_files_and_reads_do_not_grow_as_sources_times_shards(tmp_path, out):
    sources, shards, rows = 1200, 600, documents(12_000, size=200)
    for index in range(sources):
        write_rows(tmp_path / f"raw/{index:04}.jsonl", rows[index * 10 : index * 10 + 10])
    flags = ["--target-gpus", 1, "--num-shards", shards, "--max-shard-size", 5000, "--shuffle"]
    run("convert", tmp_path / "raw", "-o", out, *flags, env=watched(tmp_path))
    opened = [line.split() for line in (tmp_path / "opened").read_text().splitlines()]
    written = [path for mode, path in opened if mode == "w"]
    assert any("/1/" in path for path in written)  # More buckets than one level may fan out to.
    assert len(written) < 50 and shards <= len(opened) < 2 * shards
    reshard.convert(tmp_path / "raw", output=tmp_path / "one-level", target_gpus=1, shuffle=True)
    assert read_rows(out) == read_rows(tmp_path / "one-level") != rows


def test_a_damaged_spill_is_noticed_and_made_again(raw, shuffled, tmp_path, out):
    (marker := tmp_path / "marker").touch()
    flags = ["--target-gpus", SHARDS, "--shuffle", "--seed", 3]
    run("convert", raw, "-o", out, *flags, env=watched(tmp_path, DAMAGE_ONCE=str(marker)))
    assert not marker.exists()
    assert published(out) == published(shuffled)


def test_verify_and_repair_understand_a_shuffle_with_held_out_rows(raw, out):
    reshard.convert(raw, output=out, target_gpus=7, shuffle=True, remainder="hold-out")
    before = published(out)
    assert json.loads(before["manifest.json"])["splits"]["train_remainder"]["rows"] == ROWS % 7
    flip(shard_paths(out)[3])
    shard_paths(out, "train_remainder")[0].unlink()
    assert len(reshard.verify(out, against=raw, repair=True).repaired) == 2
    assert published(out) == before
