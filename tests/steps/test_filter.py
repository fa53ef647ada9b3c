"""`--filter`, and what the job says of rows whose number a function changes."""

import json

import datasets
import numpy as np
import pyarrow.compute as pc
import pytest
from support.common import manifest, read_rows, run, write_rows

import reshard

pytestmark = pytest.mark.usefixtures("quick")

ROWS = [{"id": n, "text": f"text {n % 8}"} for n in range(12)]


@pytest.fixture
def source(tmp_path):
    return write_rows(tmp_path / "a.jsonl", ROWS)


def dropped(out):
    lines = map(json.loads, (out / "_dropped.log").read_text().splitlines())
    return [(line["row"], line["matched"]["row"]) for line in lines]


def test_a_filter_keeps_columns_and_true_positions(source, tmp_path, out):
    (code := tmp_path / "steps.py").write_text(
        "def odd(batch):\n    return [n % 2 == 1 for n in batch['id']]\n"
    )
    flags = ["--filter", f"{code}:odd", "--dedup", "text", "--source-column", "at"]
    said = run("convert", source, "-o", out, "--target-gpus", 1, *flags).stdout
    assert "--filter leaves out 6 rows." in said and manifest(out)["filtered_rows"] == 6
    assert read_rows(out) == [ROWS[n] | {"at": {"file": "a.jsonl", "row": n}} for n in (1, 3, 5, 7)]
    assert dropped(out) == [(9, 1), (11, 3)]
    assert reshard.verify(out, against=source, filter=f"{code}:odd").ok
    with pytest.raises(reshard.UsageError, match="code never runs"):
        reshard.verify(out, against=source)


@pytest.mark.parametrize(
    ("function", "form"),
    [
        (lambda batch: np.array(batch["double"]) > 14, "python"),
        (lambda batch: [np.int64(n) > 14 for n in batch["double"]], "python"),
        (lambda table: pc.greater(table["double"], 14), "arrow"),
    ],
)
def test_a_callable_sees_the_columns_that_a_map_made(function, form, source, out):
    def double(batch):
        return {"double": np.array(batch["id"]) * 2}

    job = {"target_gpus": 1, "map_format": form, "map_batch_size": 5, "columns": "text"}
    reshard.convert(source, output=out, map=double, filter=function, **job)
    assert read_rows(out) == [{"text": row["text"]} for row in ROWS[8:]]


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda batch: True, "returned bool, and not a list"),
        (lambda batch: batch, "returned dict"),
        (lambda batch: [True], "1 value for 12 rows"),
        (lambda batch: batch["id"], "returned int for a row"),
        (lambda batch: [None] * 12, "returned NoneType for a row"),
    ],
)
def test_anything_but_one_boolean_for_each_row_is_refused(function, words, source):
    with pytest.raises(reshard.UsageError, match=words):
        reshard.plan(source, target_gpus=1, filter=function)


def test_a_row_on_which_the_filter_raises_is_a_bad_row(source):
    with pytest.raises(reshard.DataError, match="row 4: <lambda> raised ZeroDivisionError"):
        reshard.plan(source, target_gpus=1, filter=lambda b: [1 / (n - 4) > 0 for n in b["id"]])


def test_after_a_map_that_drops_rows_no_position_is_given(source, out):
    def odd(batch):
        return {name: values[1::2] for name, values in batch.items()}

    result = reshard.convert(
        source, output=out, target_gpus=1, map=odd, dedup="text", source_column="at"
    )
    assert [row["at"] for row in read_rows(out)] == [{"file": "a.jsonl", "row": None}] * 4
    assert dropped(out) == [(None, None)] * 2
    assert "turns 12 rows into 6." in str(result)


def test_overwrite_runs_the_function_again(source, tmp_path, out):
    def tag(batch):
        return {"tag": [(tmp_path / "word.txt").read_text()] * len(batch["id"])}

    for word in ("old", "new"):
        (tmp_path / "word.txt").write_text(word)
        reshard.convert(source, output=out, target_gpus=1, map=tag, overwrite=True)
        assert {row["tag"] for row in read_rows(out)} == {word}


def test_a_dataset_with_a_transform_is_refused(out):
    data = datasets.Dataset.from_list(ROWS).with_transform(lambda batch: batch)
    with pytest.raises(reshard.UsageError, match="with_transform"):
        reshard.convert(data, output=out, target_gpus=1)
