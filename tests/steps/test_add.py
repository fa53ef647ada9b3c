import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.common import codes, documents, load, manifest, read_rows, read_table, write_rows
from support.inline import in_process

import reshard


@pytest.fixture(autouse=True)
def _inline():
    with in_process():
        yield


def converted(source, out, **options):
    reshard.convert(source, output=out, target_gpus=1, **options)
    assert reshard.verify(out, against=source).ok
    return read_rows(out)


def test_columns_are_computed_in_order_after_the_filter_and_before_the_choice(tmp_path, out):
    rows = [{"q": f"q{n}", "a": f"a{n}", "n": n} for n in range(6)]
    source = write_rows(tmp_path / "a.jsonl", rows)
    add = ["text=q || ' ' || a", "n=length(text) + n", "one=1"]
    found = converted(source, out, add=add, where="n >= 4", columns="n,text,one")
    assert found == [{"n": 9, "text": "q4 a4", "one": 1}, {"n": 10, "text": "q5 a5", "one": 1}]
    assert read_table(out).schema.field("text").type == pa.string()
    counts = [(step["step"], step["rows_in"], step["rows_out"]) for step in manifest(out)["steps"]]
    assert counts[:3] == [("read", 6, 6), ("where", 6, 2), ("add", 2, 2)]


def test_no_row_group_is_copied_past_a_step_that_changes_values(tmp_path, out):
    rows = documents(6000, size=400)
    source = write_rows(tmp_path / "a.parquet", rows, row_group_size=1000, compression="zstd")
    found = converted(source, out, add={"text": "upper(text)"})
    assert found == [{**row, "text": row["text"].upper()} for row in rows]


@pytest.mark.parametrize("suffixes", ["parquet parquet", "jsonl jsonl", "jsonl parquet"])
def test_a_cast_lines_up_files_whose_types_differ(tmp_path, out, suffixes):
    first, second = suffixes.split()
    write_rows(tmp_path / f"raw/a.{first}", [{"id": 1, "t": "x"}, {"id": None, "t": "y"}])
    write_rows(tmp_path / f"raw/b.{second}", [{"id": 'a"7', "t": "z"}])
    found = converted(tmp_path / "raw", out, add="id=CAST(id AS TEXT)", strict=True)
    assert found == [{"id": "1", "t": "x"}, {"id": None, "t": "y"}, {"id": 'a"7', "t": "z"}]


def test_a_row_on_which_the_expression_fails_is_a_bad_row(tmp_path, out):
    source = write_rows(tmp_path / "a.jsonl", [{"n": text} for text in ("1", "2", "x", "4")])
    with pytest.raises(reshard.DataError, match=r"a\.jsonl, row 2: `add` cannot compute `n`"):
        converted(source, out, add="n=CAST(n AS BIGINT)")
    found = converted(source, out, add="n=CAST(n AS BIGINT)", on_error="skip", max_errors=1)
    assert found == [{"n": 1}, {"n": 2}, {"n": 4}]
    assert json.loads((out / "_rejected.log").read_text())["row"] == 2


def test_a_copy_of_a_column_keeps_its_feature(tmp_path, out):
    features = {"label": {"_type": "ClassLabel", "names": ["no", "yes"]}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.table({"label": [0, 1]}, metadata=metadata), tmp_path / "a.parquet")
    converted(tmp_path / "a.parquet", out, add={"same": "label", "label": "label * 5"})
    loaded = load(out, split="train")
    assert loaded.features["same"].names == ["no", "yes"]
    assert loaded.features["label"].dtype == "int64" and list(loaded["label"]) == [0, 5]


ACROSS_ROWS = [
    "t = ANY(u)",
    "t <> ALL(u)",
    "bool_or(b)",
    "bit_or(n) > 0",
    "n > avg(n)",
    "row_number() over () > 1",
    "n IN (SELECT n FROM self)",
    "count(*) > 0",
    "unnest(items) > 0",
]


@pytest.mark.parametrize("option", ["where", "add"])
@pytest.mark.parametrize("sql", ACROSS_ROWS)
def test_an_expression_that_looks_across_rows_is_refused(tmp_path, option, sql):
    source = write_rows(
        tmp_path / "a.jsonl", [{"t": "a", "u": "b", "b": True, "n": 1, "items": [1]}]
    )
    with pytest.raises(reshard.UsageError) as raised:
        reshard.plan(source, target_gpus=1, **{option: sql if option == "where" else {"x": sql}})
    assert codes(raised.value) == ["usage"] and f"`{option}`" in str(raised.value)


@pytest.mark.parametrize(
    "sql", ["t = ANY(tags)", "t IN ('a', 'select')", "array_contains(tags, t)", '"max" > 1']
)
def test_an_expression_within_one_row_is_not_taken_for_one(tmp_path, out, sql):
    rows = [{"t": "a", "tags": ["a"], "max": 2}, {"t": "b", "tags": ["a"], "max": 1}]
    assert converted(write_rows(tmp_path / "a.jsonl", rows), out, where=sql) == rows[:1]


def test_a_cast_for_the_whole_job_lines_the_sources_up_without_a_warning(tmp_path, out):
    write_rows(tmp_path / "a.jsonl", [{"key": 1}])
    write_rows(tmp_path / "b.jsonl", [{"id": "x"}])
    sources = "sources: {a: {path: a.jsonl, rename: {key: id}}, b: b.jsonl}\n"
    (tmp_path / "job.yaml").write_text(sources + "add: {id: CAST(id AS TEXT)}")
    reshard.convert(spec=tmp_path / "job.yaml", output=out, target_gpus=1, strict=True)
    assert read_rows(out) == [{"id": "1"}, {"id": "x"}]
