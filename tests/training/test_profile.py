"""`scan --profile`."""

import io
import math
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from rich.console import Console
from support.common import run_json, write_rows

import reshard
from reshard.preview.profile import ColumnProfile, Lengths
from reshard.reports.profile import draw_profile


def percentile(values, percent):
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


def test_every_row_of_every_split_and_format_counts(tmp_path):
    draw = random.Random(0)
    rows = [
        {
            "id": index,
            "text": None if index % 10 == 0 else "é" * int(draw.lognormvariate(6, 1)),
            "tokens": [7] * draw.randint(0, 200),
            "nothing": None,
        }
        for index in range(3_000)
    ]
    write_rows(tmp_path / "train-a.jsonl.gz", rows[:1_000])
    write_rows(tmp_path / "train-b.parquet", rows[1_000:2_500], row_group_size=400)
    write_rows(tmp_path / "test.jsonl", rows[2_500:])
    columns = {it["name"]: it for it in run_json("scan", tmp_path, "--profile")["profile"]}

    texts = [len(row["text"]) for row in rows if row["text"] is not None]
    tokens = [len(row["tokens"]) for row in rows]
    sizes = {"id": 24_000, "text": 2 * sum(texts) + 12_000, "tokens": 8 * sum(tokens) + 12_000}
    for name, size in sizes.items():
        assert columns[name]["decoded_bytes"] == pytest.approx(size, rel=0.03)
        assert columns[name]["share"] == pytest.approx(size / sum(sizes.values()), rel=0.03)
    assert [it["nulls"] for it in columns.values()] == [0, 300, 0, 3_000]
    assert columns["id"]["lengths"] is columns["nothing"]["lengths"] is None
    exact = {f"p{n}": percentile(tokens, n) for n in (50, 90, 99)}
    assert columns["tokens"]["lengths"] == {"unit": "items", "min": 0, "max": 200, **exact}
    found = columns["text"]["lengths"]
    assert (found["unit"], found["min"], found["max"]) == ("characters", min(texts), max(texts))
    for n in (50, 90, 99):
        assert 0.99 * percentile(texts, n) < found[f"p{n}"] <= percentile(texts, n)


def test_lengths_of_nested_and_binary_values_follow_the_chosen_rows(tmp_path):
    table = {
        "keep": [True, True, False],
        "blob": pa.array([b"abc", None, b"x" * 99], pa.large_binary()),
        "long": pa.array(["é", "four", "x" * 99], pa.large_string()),
        "pair": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.int8(), 2)),
        "image": [{"bytes": b"x" * 1_000}, None, {"bytes": b"x" * 9_000}],
    }
    pq.write_table(pa.table(table), tmp_path / "a.parquet")
    _, blob, long, pair, image = reshard.scan(tmp_path, profile=True, where="keep").profile
    assert (blob.nulls, blob.lengths) == (1, Lengths("bytes", 3, 3, 3, 3, 3))
    assert long.lengths == Lengths("characters", 1, 1, 4, 4, 4)
    assert pair.lengths == Lengths("items", 2, 2, 2, 2, 2)
    assert image.nulls == 1 and 1_000 <= image.lengths.min == image.lengths.max < 1_010


def test_the_table_fits_80_columns_and_shows_names_as_plain_text():
    huge = Lengths("characters", 0, 99_999, 999_999, 123_456_789, 2**31)
    columns = [
        ColumnProfile("[red]a[/red]\x1b[2J", "string", 1, 0.00001, 0, None),
        ColumnProfile("long_" * 9, "list<{role: string}>", 1_023 * 2**30, 1.0, 10**8, huge),
        *(ColumnProfile(f"c{index}", "int64", 0, 0, 0, None) for index in range(50)),
    ]
    console = Console(file=io.StringIO(), width=80, color_system=None)
    console.print(draw_profile(columns))
    shown = console.file.getvalue()
    heaviest = shown.splitlines()[2].split()
    assert " ".join(heaviest[2:]) == "100.0% 1,023 GiB 100.0M 99,999 999k 123.5M 2.1G chars"
    assert "[red]a" in shown and "\x1b" not in shown
    assert "and 12 more columns" in shown
