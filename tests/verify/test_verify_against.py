import shutil

import numpy as np
import pyarrow.json
import pyarrow.parquet as pq
import pytest
from support.common import codes, documents, flip, shard_paths, write_rows
from support.inline import in_process
from support.jobs import run, run_json

import reshard


def rewrite(raw, *changed):
    rows = documents(200)
    for number in changed:
        rows[number]["text"] = "changed"
    write_rows(raw / "train-a.jsonl", rows)


def place_of(out, number):
    """The shard and the row in it that hold this id."""
    for path in out.glob("data/*"):
        if number in (ids := pq.read_table(path)["id"].to_pylist()):
            return f"{path}, row {ids.index(number):,}"
    raise LookupError(number)


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--shuffle", "--seed", 3],
        ["--workers", 3, "--remainder", "hold-out"],
        ["--workers", 3, "--remainder", "hold-out", "--shuffle"],
        ["--validation", 150],
        ["--balance", "id", "--shuffle"],
        ["--where", "id % 2 = 1", "--source-column", "origin"],
    ],
    ids=lambda options: " ".join(map(str, options)),
)
def test_one_wrong_value_is_named_by_row_and_column(raw, out, options):
    run("convert", raw, "-o", out, "--target-gpus", 4, *options)
    assert run_json("verify", out, "--against", raw)["compared_with_source"]
    rewrite(raw, 137)
    (finding,) = run_json("verify", out, "--against", raw, status=1)["findings"]
    assert (finding["code"], finding["column"]) == ("source-mismatch", "text")
    assert finding["message"].startswith(f"{place_of(out, 137)} differs from ")
    assert "train-a.jsonl, row 137" in finding["message"]
    assert "'changed' in the source" in finding["message"]


def test_a_wrong_value_among_the_held_out_rows_is_named(tmp_path, out):
    source = write_rows(tmp_path / "a.jsonl", rows := documents(11))
    run("convert", source, "-o", out, "--target-gpus", 4, "--remainder", "hold-out")
    write_rows(source, [*rows[:10], {**rows[10], "id": -1}])
    assert "remainder-" in place_of(out, 10)
    assert place_of(out, 10) in run("verify", out, "--against", source, status=1).stderr


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--shuffle"]])
def test_a_wrong_value_is_found_among_many_rows_and_tasks(tmp_path, out, options):
    ids, source = np.arange(1_200_000), tmp_path / "a.parquet"
    pq.write_table(pyarrow.table({"id": ids}), source, row_group_size=100_000)
    run("convert", source, "-o", out, "--target-gpus", 2, *options)
    pq.write_table(pyarrow.table({"id": ids + (ids == 987_654)}), source, row_group_size=70_000)
    text = run("verify", out, "--against", source, status=1).stderr
    assert f"{place_of(out, 987_654)} differs from {source}, row 987,654" in text


def test_every_differing_shard_is_listed_beside_the_damaged_ones(converted, raw):
    shards = shard_paths(converted)
    flip(shards[0])
    shards[7].unlink()
    rewrite(raw, 10, 60, 199)
    report = run_json("verify", converted, "--against", raw, status=1)
    assert [(finding["code"], finding["path"]) for finding in report["findings"]] == [
        ("corrupt", str(shards[0])),
        ("missing-file", str(shards[7])),
        ("source-mismatch", str(shards[1])),
        ("source-mismatch", str(shards[3])),
    ]


def test_rows_in_another_order_differ(converted, raw):
    rows = documents(200)
    write_rows(raw / "train-a.jsonl", [rows[1], rows[0], *rows[2:]])
    assert codes(run_json("verify", converted, "--against", raw, status=1)) == ["source-mismatch"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([[1, 2], [3]], [[1], [2, 3]]),
        ([], None),
        ("", None),
        ({"a": "x", "b": "y"}, {"a": "y", "b": "x"}),
        (0.0, -0.0),
        (2**53, 2**53 + 1),
    ],
)
def test_values_that_are_nearly_the_same_differ(tmp_path, out, before, after):
    source = write_rows(tmp_path / "a.jsonl", [{"value": before}, {"value": before}])
    run("convert", source, "-o", out, "--target-gpus", 1)
    write_rows(source, [{"value": before}, {"value": after}])
    assert "row 1: `value` is" in run("verify", out, "--against", source, status=1).stderr


def test_other_rows_columns_and_splits_are_named(converted, raw):
    write_rows(raw / "train-a.jsonl", [{**row, "more": 1} for row in documents(199)])
    (raw / "test.jsonl.zst").unlink()
    text = run("verify", converted, "--against", raw, status=1).stderr
    assert "399 rows of train, and the output 400" in text
    assert "0 rows of test, and the output 40" in text
    assert "`more` is int64 in the source and absent in the output" in text
    assert "test.jsonl.zst is gone" in text


def test_a_damaged_or_missing_source_is_not_blamed_on_the_output(converted, raw):
    with open(raw / "train-a.jsonl", "a") as file:
        file.write("{broken\n")
    report = run_json("verify", converted, "--against", raw, status=1)
    assert (codes(report), report["damaged"]) == (["bad-row"], [])
    run("verify", converted, "--against", raw / "nowhere", status=2)


@pytest.mark.parametrize(
    ("splits", "against"),
    [
        (["train=raw"], ["raw"]),
        (["one=raw/train-b.parquet", "two=raw/test.jsonl.zst"], ["raw/*.zst", "raw/*.parquet"]),
        (["one=raw/train-b.parquet", "two=raw/test.jsonl.zst"], ["raw"]),
        (["one=raw", "two=copy"], ["copy", "raw"]),
        (["one=raw/train-a.jsonl", "two=copy/train-a.jsonl"], ["raw/*a.jsonl", "copy/*a.jsonl"]),
    ],
)
def test_named_splits_find_their_sources_again(raw, out, tmp_path, splits, against):
    rewrite(shutil.copytree(raw, tmp_path / "copy"), 5)
    if against == ["raw"] and len(splits) > 1:
        (raw / "train-a.jsonl").unlink()
    named = [f"--split={split}" for split in splits]
    run("convert", *named, "-o", out, "--target-gpus", 2, cwd=tmp_path)
    sorted(out.glob("data/*"))[-1].unlink()
    sources = [f"--against={source}" for source in against]
    assert len(run_json("verify", out, *sources, "--repair", cwd=tmp_path)["repaired"]) == 1


@pytest.mark.parametrize(
    "options", [["--max-files", 1], ["--exclude", "*.parquet"], ["--rename", "text=body"]]
)
def test_the_choice_of_files_and_columns_is_remembered(raw, out, options):
    run("convert", raw, "-o", out, "--target-gpus", 2, *options)
    assert run_json("verify", out, "--against", raw)["ok"]


def test_the_same_rows_in_another_file_and_format_pass(tmp_path, out):
    run("convert", write_rows(tmp_path / "a.jsonl", documents(9)), "-o", out, "--target-gpus", 2)
    other = write_rows(tmp_path / "b.parquet", documents(9))
    assert run_json("verify", out, "--against", other)["ok"]


def test_a_mistake_of_the_fast_parser_is_not_shared(raw, out, monkeypatch):
    value, parse = documents(200)[150]["text"].encode(), pyarrow.json.read_json

    def mistaken(source, *arguments, **settings):
        data = source.read().replace(value, b"mistake")
        return parse(pyarrow.BufferReader(data), *arguments, **settings)

    monkeypatch.setattr(pyarrow.json, "read_json", mistaken)
    with in_process():
        reshard.convert(raw, output=out, target_gpus=2)
        with pytest.raises(reshard.VerificationError, match="'mistake' in the output"):
            reshard.verify(out, against=raw)
