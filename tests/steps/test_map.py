"""What a function gets and what becomes of its result. Failures are in test_map_failures.py."""

import enum
import io
import json
from datetime import date, datetime
from zoneinfo import ZoneInfo

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from PIL import Image
from support.common import (
    codes,
    documents,
    flip,
    load,
    manifest,
    published,
    read_rows,
    read_table,
    shard_paths,
    shard_rows,
    write_rows,
)
from support.inline import in_process

import reshard


@pytest.fixture(autouse=True)
def _inline():
    with in_process():
        yield


def mapped(source, out, function, **options):
    result = reshard.convert(source, output=out, map=function, **{"target_gpus": 1} | options)
    assert reshard.verify(out, against=source, map=function).ok
    return result


def shouted(batch):
    return {"text": [text.upper() for text in batch["text"]], "size": list(map(len, batch["text"]))}


def words(batch):
    return {"word": [word for text in batch["text"] for word in text.split("a")]}


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.zst", "a.parquet"])
@pytest.mark.parametrize("function", [shouted, words])
def test_the_rows_are_those_that_datasets_gives_and_shards_are_even(tmp_path, out, name, function):
    rows = documents(2500)
    source = write_rows(tmp_path / name, rows)
    planned = reshard.plan(source, map=function, target_gpus=4, remainder="spread")
    mapped(source, out, function, target_gpus=4, remainder="spread")
    removed = ["id", "text"] if function is words else None
    expected = datasets.Dataset.from_list(rows).map(function, batched=True, remove_columns=removed)
    assert read_rows(out) == expected.to_list()
    assert shard_rows(out) == [shard.rows for shard in planned.splits["train"].shards]
    assert max(shard_rows(out)) - min(shard_rows(out)) <= 1
    (step,) = [step for step in manifest(out)["steps"] if step["step"] == "map"]
    assert (step["rows_in"], step["rows_out"]) == (2500, len(expected))


def test_batches_lie_at_fixed_places_of_each_file_and_each_row_is_mapped_once(tmp_path, out):
    write_rows(tmp_path / "raw/a.parquet", documents(250), row_group_size=33)
    write_rows(tmp_path / "raw/b.jsonl.gz", documents(130, start=250))
    calls = tmp_path / "calls"

    def function(batch):
        with calls.open("a") as log:
            print(batch["id"][0], len(batch["id"]), file=log)
        return {}

    options = {"validation": 0.2, "validation_key": "id", "shuffle": True, "balance": "bytes"}
    reshard.convert(
        tmp_path / "raw", output=out, target_gpus=2, map=function, map_batch_size=100, **options
    )
    assert sorted(calls.read_text().splitlines()) == [
        "0 100",
        "100 100",
        "200 50",
        "250 100",
        "350 30",
    ]
    both = read_rows(out) + read_rows(out, "validation")
    assert sorted(row["id"] for row in both) == list(range(380))


def test_a_count_that_changes_in_one_batch_drops_the_other_columns_in_all(tmp_path, out):
    source = write_rows(tmp_path / "a.jsonl", documents(30))
    result = mapped(
        source, out, lambda b: {"id": [n for n in b["id"] if n != 25]}, map_batch_size=10
    )
    assert read_rows(out) == [{"id": n} for n in range(30) if n != 25]
    assert "dropped-columns" in codes(result, "note")


def test_functions_run_one_after_another_on_batches_of_the_given_size(tmp_path, out):
    source = write_rows(tmp_path / "a.jsonl", [{"n": n} for n in range(8)])
    functions = [
        lambda batch: {"n": [n for n in batch["n"] for _ in range(3)]},
        lambda batch: {"size": [len(batch["n"])] * len(batch["n"])},
    ]
    mapped(source, out, functions, map_batch_size=4, source_column="at")
    assert [(r["n"], r["size"], r["at"]["row"]) for r in read_rows(out)] == [
        (n // 3, 4, None) for n in range(24)
    ]


BATCHES = {
    "null first": ([None, None, "a", None], "string"),
    "empty first": ([[], [], [1], None], "list<item: int64>"),
    "floats later": ([1, 2, 0.5, 3], "double"),
    "keys later": ([{"a": 1}, {"a": 2}, {"a": 3, "b": "x"}, None], "struct<a: int64, b: string>"),
    "kinds differ": ([1, 2, "x", "y"], "extension<arrow.json>"),
    "inexact": ([2**53 + 1, 1, 0.5, 0.25], "extension<arrow.json>"),
    "huge": ([2**63, 1, None, None], "uint64"),
    "calls": ([[{"a": 0.7}], [], [{"b": 1}], [{}]], "list<item: extension<arrow.json>>"),
    "bytes": ([b"a", None, b"", b"\xff"], "binary"),
}


@pytest.mark.parametrize("case", BATCHES)
def test_types_merge_across_batches_without_changing_a_value(tmp_path, out, case):
    values, kind = BATCHES[case]
    source = write_rows(tmp_path / "a.jsonl", [{"n": n} for n in range(4)])
    mapped(source, out, lambda batch: {"v": [values[n] for n in batch["n"]]}, map_batch_size=2)
    assert str(read_table(out).schema.field("v").type).replace("element", "item") == kind
    filled = [{"b": None} | v if isinstance(v, dict) else v for v in values]
    assert list(load(out, split="train")["v"]) == filled


def test_types_that_nothing_holds_together_are_named(tmp_path, out):
    source = write_rows(tmp_path / "a.jsonl", [{"n": 0}, {"n": 1}])
    with pytest.raises(reshard.DataError, match="`v` as binary in one batch and as int64"):
        mapped(source, out, lambda batch: {"v": [batch["n"][0] or b"x"]}, map_batch_size=1)


def test_numpy_arrays_keep_their_types(tmp_path, out):
    def function(batch):
        count = len(batch["id"])
        return {
            "matrix": np.ones((count, 2), np.float32),
            "ragged": [np.arange(n, dtype=np.int32) for n in batch["id"]],
            "flags": np.arange(count) > 0,
            "cube": np.zeros((count, 1, 2), np.uint8),
        }

    mapped(write_rows(tmp_path / "a.jsonl", documents(3)), out, function, drop_columns="id,text")
    lists = [pa.list_(pa.float32()), pa.list_(pa.int32())]
    assert read_table(out).schema.types == [*lists, pa.bool_(), pa.list_(pa.list_(pa.uint8()))]
    assert read_rows(out)[2] == {
        "matrix": [1, 1],
        "ragged": [0, 1],
        "flags": True,
        "cube": [[0, 0]],
    }


def test_json_columns_arrive_as_values_and_return_as_they_were(tmp_path, out):
    rows = [{"m": [{"a": 0.7}, {"b": [1, "x"]}], "v": 1}, {"m": [{}], "v": "two"}]

    def function(batch):
        assert batch == {"m": [row["m"] for row in rows], "v": [1, "two"]}
        return batch

    mapped(write_rows(tmp_path / "a.jsonl", rows), out, function)
    assert list(load(out, split="train")) == rows


def test_a_batch_that_is_returned_whole_keeps_every_feature(tmp_path, out):
    features = datasets.Features(
        image=datasets.Image(),
        label=datasets.ClassLabel(names=["a", "b"]),
        ids=datasets.List(datasets.Value("int32")),
        pair=datasets.List(datasets.Value("float32"), length=2),
        grid=datasets.Array2D((1, 2), "int16"),
    )
    row = {
        "image": Image.new("L", (4, 4)),
        "label": 1,
        "ids": [1],
        "pair": [0.1, 2],
        "grid": [[1, 2]],
    }
    datasets.Dataset.from_list([row] * 2, features).to_parquet(tmp_path / "a.parquet")

    def function(batch):
        small = [Image.open(io.BytesIO(cell["bytes"])).resize((2, 2)) for cell in batch["image"]]
        return {**batch, "same": batch["image"], "small": small}

    mapped(tmp_path / "a.parquet", out, function)
    loaded = load(out, split="train")
    assert loaded.features == {**features, "same": datasets.Image(), "small": datasets.Image()}
    assert (loaded[0]["same"].size, loaded[0]["small"].size) == ((4, 4), (2, 2))


def test_the_arrow_format_passes_tables(tmp_path, out):
    source = write_rows(tmp_path / "a.jsonl", documents(9))
    mapped(source, out, lambda t: t.filter(pc.greater(t["id"], 6)), map_format="arrow")
    assert read_rows(out) == documents(9)[7:]


def test_code_runs_only_when_it_is_named_again_and_is_the_same(tmp_path, out):
    source, code = write_rows(tmp_path / "a.jsonl", documents(20)), tmp_path / "code.py"
    (tmp_path / "its_helper.py").write_text("def twice(n):\n    return 2 * n\n")
    code.write_text("import its_helper\nf = lambda b: {'id': [*map(its_helper.twice, b['id'])]}\n")
    function, plan = f"{code}:f", tmp_path / "plan.json"
    reshard.plan(source, map=function, target_gpus=2, output=plan)
    with pytest.raises(reshard.UsageError, match=r"code\.py:f.*again with `map`"):
        reshard.convert(plan=plan, output=out)
    reshard.convert(plan=plan, output=out, map=function)
    assert [row["id"] for row in read_rows(out)] == list(range(0, 40, 2))
    assert str(tmp_path) not in json.dumps(manifest(out)) and reshard.verify(out).ok
    whole = published(out)
    flip(shard_paths(out)[0])
    with pytest.raises(reshard.UsageError, match="again with `map`"):
        reshard.verify(out, against=source, repair=True)
    assert reshard.verify(out, against=source, repair=True, map=function).repaired
    assert published(out) == whole
    (tmp_path / "its_helper.py").write_text("def twice(n):\n    return 3 * n\n")
    with pytest.raises(reshard.UsageError, match=r"`map` was code\.py:f"):
        reshard.verify(out, against=source, map=function)
    with pytest.raises(reshard.OutputError, match=r"`map` was code\.py:f"):
        reshard.convert(source, output=out, target_gpus=2, map=function)


def test_a_closure_is_known_by_its_code_and_by_the_values_that_it_holds(tmp_path, out):
    def adding(amount):
        return lambda batch: {"id": [n + amount for n in batch["id"] if str(n) not in {"a", "b"}]}

    source = write_rows(tmp_path / "a.jsonl", documents(3))
    mapped(source, out, adding(1))
    assert reshard.convert(source, output=out, target_gpus=1, map=adding(1)).reused_shards == 1
    with pytest.raises(reshard.OutputError, match="`map` was"):
        reshard.convert(source, output=out, target_gpus=1, map=adding(2))


TOKYO = ZoneInfo("Asia/Tokyo")
Colour = enum.Enum("Colour", {"RED": "red"}, type=str)
EXACT = {
    "nanoseconds": ([pd.Timestamp(1001), datetime(2020, 1, 1)], None),
    "short durations": ([pd.Timedelta(1), None], None),
    "zones": ([datetime(2020, 1, 1, tzinfo=TOKYO), pd.Timestamp(1, tz="UTC")], None),
    "NaT": ([pd.Timestamp(0), pd.NaT], [datetime(1970, 1, 1), None]),
    "NA": ([1, pd.NA], [1, None]),
    "days": ([np.datetime64("2020-01-02"), None], [date(2020, 1, 2), None]),
    "enum": ([Colour.RED, "blue"], ["red", "blue"]),
    "masked": ([np.ma.array([1, 2], mask=[0, 1]), range(2)], [[1, None], [0, 1]]),
    "series": (pd.Series(["a", None]), ["a", None]),
}


@pytest.mark.parametrize("case", EXACT)
def test_values_of_other_libraries_are_stored_exactly(tmp_path, out, case):
    values, expected = EXACT[case]
    mapped(write_rows(tmp_path / "a.jsonl", documents(2)), out, lambda batch: {"v": values})
    assert read_table(out)["v"].to_pylist() == (expected or values)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([datetime(2020, 1, 1), datetime(2020, 1, 1, tzinfo=TOKYO)], "with a time zone"),
        ([{1: "a", "1": "b"}, None], "a key of type int"),
        ([{"a", "b"}, None], "of type set"),
        (np.array(1), "not a list"),
    ],
)
def test_a_value_that_storing_would_change_is_refused(tmp_path, out, values, message):
    with pytest.raises(reshard.ReshardError, match=message):
        source = write_rows(tmp_path / "a.jsonl", documents(2))
        mapped(
            source,
            out,
            lambda batch: {"v": values[: len(batch["id"])] if np.ndim(values) else values},
        )


def test_an_empty_array_does_not_make_integers_floats(tmp_path, out):
    source = write_rows(tmp_path / "a.jsonl", [{"n": 0}, {"n": 1}])
    mapped(source, out, lambda batch: {"v": [np.array([7] * batch["n"][0])]}, map_batch_size=1)
    assert read_table(out)["v"].type.value_type == pa.int64()


def test_values_that_python_cannot_hold_are_kept_or_named(tmp_path, out):
    table = pa.table({"t": pa.array([1], pa.time64("ns"))})
    pq.write_table(table, tmp_path / "a.parquet")
    mapped(tmp_path / "a.parquet", out, lambda batch: batch)
    assert read_table(out)["t"].equals(table["t"])
    pq.write_table(pa.table({"t": pa.array([2**50], pa.timestamp("ms"))}), tmp_path / "b.parquet")
    with pytest.raises(reshard.DataError, match=r"row 0: .* needs map_format='arrow' for `t`"):
        reshard.plan(tmp_path / "b.parquet", target_gpus=1, map=lambda batch: batch)


def test_each_function_imports_the_modules_beside_its_own_file(tmp_path, out):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "beside.py").write_text(f"NAME = '{name}'")
        code = f"import beside\ndef f(batch): return dict({name}=[beside.NAME])"
        (tmp_path / name / "labels.py").write_text(code)
    functions = [f"{tmp_path}/{name}/labels.py:f" for name in "ab"]
    mapped(write_rows(tmp_path / "a.jsonl", [{"n": 0}]), out, functions)
    assert read_rows(out) == [{"n": 0, "a": "a", "b": "b"}]


def test_tensors_are_stored_as_a_model_gives_them(tmp_path, out):
    torch = pytest.importorskip("torch")
    tensors = {
        "embedding": torch.ones(1, 2, requires_grad=True) * 2,
        "score": torch.full([1], 0.5, dtype=torch.bfloat16),
    }
    mapped(write_rows(tmp_path / "a.jsonl", [{"n": 0}]), out, lambda batch: tensors)
    assert read_rows(out) == [{"n": 0, "embedding": [2, 2], "score": 0.5}]


def test_a_function_may_filter_out_a_whole_table_of_chats(tmp_path, out, quick):
    rows = [{"n": n, "chat": [{"say": "hi"}, {"call": n}]} for n in range(4)]
    options = {"map": lambda table: table.filter(pc.field("n") > 1), "map_format": "arrow"}
    source = write_rows(tmp_path / "a.jsonl", rows)
    reshard.convert(source, output=out, target_gpus=1, map_batch_size=2, **options)
    assert read_rows(out) == rows[2:]
