import random
import subprocess
import sys

import pyarrow.parquet as pq
import pytest
from support.common import (
    ROOT,
    documents,
    flip,
    load,
    manifest,
    published,
    read_rows,
    run,
    run_json,
    shard_paths,
    write_rows,
)

import reshard

pytestmark = pytest.mark.usefixtures("quick")

_CHANCE = random.Random(0)
# Sorted by length, with weightless rows at both ends: the worst case for cutting by rows.
_LENGTHS = [0] * 30 + sorted(int(_CHANCE.lognormvariate(3, 1)) for _ in range(6000)) + [0] * 30
ROWS = [
    {"id": n, "ids": [n] * size, "meta": {"tokens": size or None}}
    for n, size in enumerate(_LENGTHS)
]


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    folder = tmp_path_factory.mktemp("raw")
    write_rows(folder / "a.jsonl.zst", ROWS[:2500])
    write_rows(folder / "b.parquet", ROWS[2500:], row_group_size=400)
    return folder


def tokens(out, split="train"):
    return [
        sum(map(len, pq.read_table(path)["ids"].to_pylist())) for path in shard_paths(out, split)
    ]


@pytest.mark.parametrize(
    ("column", "shuffle"), [("ids", False), ("meta.tokens", False), ("ids", True)]
)
@pytest.mark.slow
def test_totals_are_equal_to_within_one_row(raw, out, column, shuffle):
    options = {"target_gpus": 4, "workers": 3, "balance": column, "shuffle": shuffle}
    target = sum(_LENGTHS) / 12
    assert reshard.plan(raw, **options).splits["train"].target_total == round(target)
    reshard.convert(raw, output=out, **options)
    assert len(tokens(out)) == 12
    assert all(abs(total - target) <= max(_LENGTHS) for total in tokens(out))
    assert [shard["total"] for shard in manifest(out)["splits"]["train"]["shards"]] == tokens(out)
    assert sorted(read_rows(out), key=lambda row: row["id"]) == ROWS
    assert (read_rows(out) == ROWS) != shuffle

    before = published(out)
    for path in shard_paths(out)[::11]:
        flip(path)
    assert reshard.verify(out, against=raw, repair=True, jobs=3).ok
    assert published(out) == before


def test_balance_by_bytes_evens_out_decoded_sizes(raw, out, tmp_path):
    planned = run_json(
        "plan", raw, "--target-gpus", 6, "--balance", "bytes", "-o", tmp_path / "plan.json"
    )
    run("convert", "--plan", tmp_path / "plan.json", "-o", out)
    target = planned["splits"]["train"]["target_total"]
    sizes = [pq.read_table(path).nbytes for path in shard_paths(out)]
    assert len(sizes) == 6
    assert all(abs(size - target) <= 8 * max(_LENGTHS) + target / 40 for size in sizes)
    assert read_rows(out) == ROWS


def test_balance_is_refused_with_a_batch_size_and_says_why(raw):
    error = run(
        "plan", raw, "--target-gpus", 2, "--balance", "ids", "--batch-size", 8, status=2
    ).stderr
    assert "equal steps need equal row counts" in error


@pytest.mark.parametrize(
    ("weights", "words"),
    [
        ([1, -1, 1, 1], "negative"),
        (["a"] * 4, "numbers or lists"),
        ([1, 1, 1000, 1], "1,000"),
        ([0] * 4, "balance"),
    ],
)
def test_weights_that_cannot_be_balanced_are_refused(tmp_path, weights, words):
    source = write_rows(tmp_path / "a.jsonl", [{"n": weight} for weight in weights])
    with pytest.raises(reshard.ReshardError, match=words):
        reshard.plan(source, target_gpus=4, balance="n", jobs=1)


@pytest.mark.slow
def test_the_example_goes_from_raw_files_to_balanced_shards(tmp_path, out):
    for script, *arguments in (["make_sample.py", "raw"], ["prepare.py", "raw", "out"]):
        subprocess.run(
            [sys.executable, ROOT / "examples" / script, *arguments], cwd=tmp_path, check=True
        )
    loaded = load(out)
    assert not set(loaded["train"]["text"]) & set(loaded["validation"]["text"])
    assert min(map(len, loaded["train"]["text"])) > 100
    texts = [pq.read_table(path)["text"].to_pylist() for path in shard_paths(out)]
    words = [sum(len(text.split()) for text in own) for own in texts]
    assert len(words) == 8 and max(words) < 1.02 * min(words)


def test_rows_are_weighed_again_once_they_have_their_source_column(tmp_path, out, quick):
    source, same = write_rows(tmp_path / "a.jsonl", documents(60)), lambda batch: batch
    options = {"map": same, "source_column": "origin", "balance": "bytes"}
    reshard.convert(source, output=out, target_gpus=2, **options)
    first, second = (shard["total"] for shard in manifest(out)["splits"]["train"]["shards"])
    assert abs(first - second) < 200
    shard_paths(out)[0].unlink()
    assert reshard.verify(out, against=source, map=same, repair=True).repaired
