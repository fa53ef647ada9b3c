import json
import math

import pytest
from support.common import codes, documents, load, read_table, write_rows
from support.exactness import canonical, convert, folder_of, hashes, kept, refusal, scan, write

import reshard

# For each column: its values, and the type that the documented rules give it.
COLUMNS = {
    "dates": (["2024-01-02", "2024-01-02T03:04:05Z", "1970-01-01 00:00:00"], "string"),
    "digits": (["007", "1e3", "NaN"], "string"),
    "widest": ([-(2**63), 2**63 - 1], "int64"),
    "unsigned": ([0, 2**64 - 1], "uint64"),
    "numbers": ([1, 0.7, 2**53, 2**60], "float64"),
    "special": ([math.nan, math.inf, -math.inf, 5e-324], "float64"),
    "nothing": ([None, None], "null"),
    "no_items": ([[], []], "list<null>"),
    "holes": ([[None], [None, 1], None], "list<int64>"),
    "reordered": ([{"b": 1, "a": "x"}, {"a": "y", "b": 2}, {}], "{b: int64, a: string}"),
    "span": ([[3, 7, "PER"]], "list<json>"),
    "either": ([{"a": [1]}, "text", "[1]"], "json"),
    "narrow": ([{"ok": 1, "odd": 1}, {"ok": 2, "odd": "1"}], "{ok: int64, odd: json}"),
    "turns": ([[{"say": "a"}, {"say": ["b"]}], []], "list<{say: json}>"),
    "grid": ([[[{"a": 1}], [{"a": 1, "b": 1}, {"b": "1"}]]], "list<list<json>>"),
    "inexact": ([2**53 + 1, 0.5], "json"),
    "signs": ([-1, 2**63], "json"),
    "mixed_float": ([0.7, "a"], "json"),
    "flag": ([True, 1], "json"),
    "empty": ([{}, {}], "json"),
    "nul_key": ([{"a\0": 1}], "json"),
}
# The decoder in `datasets` would alter these.
FRAGILE = {
    "huge": [2**64, 1],
    "surrogate": ["\ud800 alone", "fine"],
    "surrogate_key": [{"\udc00": 1}],
    "mixed_nan": [{"deep": [math.nan]}, "a"],
}


def rows_of(columns):
    return [{k: v[i] for k, v in columns.items() if i < len(v)} for i in range(4)]


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("repeats", [1, 50])
def test_each_kind_of_value_gets_its_type_and_loads_unchanged(tmp_path, step, repeats):
    rows = rows_of({name: values for name, (values, _) in COLUMNS.items()})[::step] * repeats
    source = write(tmp_path / "a.jsonl", rows)
    schema, expected = scan(source).schema, {name: kind for name, (_, kind) in COLUMNS.items()}
    if step < 0:
        expected["reordered"] = "{a: string, b: int64}"
    assert schema == expected
    out = folder_of(kept(source, rows))
    for streaming in (False, True):
        assert canonical(list(load(out, streaming=streaming)["train"])) == canonical(rows)


def test_values_that_the_loader_would_alter_stay_as_text(tmp_path):
    rows = rows_of(FRAGILE)
    result = kept(write(tmp_path / "a.jsonl", rows), rows)
    said = {f.column for f in result.findings if "decode: false" in f.message}
    assert said == set(FRAGILE)
    loaded = load(folder_of(result))["train"]
    parsed = [{k: v and json.loads(v) for k, v in row.items()} for row in loaded]
    assert canonical(parsed) == canonical(rows)


@pytest.mark.parametrize("repeats", [1, 40])
def test_numbers_in_json_text_are_spelt_as_in_the_source(tmp_path, repeats):
    spellings = ["1.10", "1E5", "1e999", "0.1000000000000000000001", "-0.0", '"a"'] * repeats
    source = write(tmp_path / "a.jsonl", "".join(f'{{"n": {text}}}\n' for text in spellings))
    assert read_table(folder_of(convert(source)))["n"].to_pylist() == spellings


def test_the_sign_of_a_float_zero_is_kept(tmp_path):
    source = write(tmp_path / "a.jsonl", '{"x": 0.5}\n' * 20 + '{"x": -0.0}\n{"x": -0}\n')
    values = read_table(folder_of(kept(source, [{"x": 0.5}] * 20 + [{"x": 0}] * 2)))["x"]
    assert [repr(value) for value in values.to_pylist()[-2:]] == ["-0.0", "0.0"]


def test_keys_that_mean_something_to_yaml_or_datasets_name_columns(tmp_path):
    keys = ["", " ", "a.b", "a", "A", "no", "01", "~", "x: y", "名", "a\nb", '"', "\\", "#", "a[]"]
    keys += ["name", "dtype", "list", "struct", "sequence", "feature", "id", "length", "_type"]
    inner = dict.fromkeys(keys, "v")
    rows = [inner | {"a": {"b": 1}, "in": inner, "all": [inner], "typed": {"_type": {"x": 1}}}]
    out = folder_of(kept(write(tmp_path / "a.jsonl", rows), rows))
    assert list(load(out)["train"]) == list(load(out, streaming=True)["train"]) == rows


def test_a_list_of_objects_named_type_loads(tmp_path):
    rows = [{"_type": [{"a": 1}], "in": {"_type": [{"b": "x"}]}}]
    out = folder_of(kept(write(tmp_path / "a.jsonl", rows), rows))
    assert list(load(out)["train"]) == list(load(out, streaming=True)["train"]) == rows


@pytest.mark.parametrize("names", ["abc", "cba"])
def test_the_order_of_files_does_not_change_the_types(tmp_path, names):
    files = [
        [{"tags": [], "score": 1}] * 20,
        [{"score": 2, "tags": [{"k": "v"}]}] * 20,
        [{"score": 2.5, "tags": None}] * 20 + [{"late": True}],
    ]
    by_name = dict(sorted(zip(names, files, strict=True)))
    for name, rows in by_name.items():
        write(tmp_path / f"raw/{name}.jsonl", rows)
    kept(tmp_path / "raw", [row for rows in by_name.values() for row in rows])
    expected = {"tags": "list<{k: string}>", "score": "float64", "late": "bool"}
    assert scan(tmp_path / "raw").schema == expected


def test_a_million_nulls_and_then_text(tmp_path):
    source = write(tmp_path / "a.jsonl", '{"a":null}\n' * 1_000_000 + '{"a":"at last"}\n')
    column = read_table(folder_of(convert(source)))["a"]
    assert (column.null_count, column[-1].as_py()) == (1_000_000, "at last")


USUAL = {"n": 1, "x": 0.5, "s": "a", "none": None, "l": [], "o": {"k": 1}}
SURPRISES = [
    {},
    {"late": 1},
    {"o": {"late": 1}},
    {"o": {}},
    {"n": 0.5},
    {"n": 1.0},
    {"n": 2**63},
    {"n": 2**64},
    {"n": "1"},
    {"n": True},
    {"x": 3},
    {"x": 2**53},
    {"x": 2**53 + 1},
    {"x": 2**70},
    {"x": 1e300},
    {"x": math.nan},
    {"x": "0.5"},
    {"s": 1},
    {"s": "\udfff"},
    {"none": {}},
    {"l": [[]]},
    {"l": [None]},
]


@pytest.mark.parametrize("surprise", SURPRISES, ids=ascii)
def test_a_guessed_schema_gives_the_bytes_of_a_full_scan(tmp_path, surprise):
    # Only the first 2 MiB of a file are sampled.
    rows = [USUAL | {"text": "x" * 50_000}] * 50 + [USUAL | surprise]
    source = write(tmp_path / "a.jsonl", rows)
    guessed = kept(source, rows, target_gpus=2, remainder="spread")
    # Pinning a type makes it read every row first.
    assert hashes(guessed) == hashes(
        convert(source, target_gpus=2, remainder="spread", type="text=string")
    )


@pytest.mark.parametrize("row", [0, 7])
@pytest.mark.parametrize("surprise", [{}, {"id": 0.5}, {"late": 1}, {"text": None}], ids=str)
def test_a_guess_from_one_row_of_each_small_file_gives_the_same_bytes(tmp_path, surprise, row):
    rows = documents(400, size=4000)
    rows[390 + row] |= surprise
    for index in range(40):
        write_rows(tmp_path / f"raw/{index:02}.jsonl", rows[index * 10 : index * 10 + 10])
    guessed = kept(tmp_path / "raw", rows, target_gpus=3, remainder="spread")
    assert hashes(guessed) == hashes(
        convert(tmp_path / "raw", target_gpus=3, remainder="spread", type="text=string")
    )


def test_a_late_field_in_the_last_file_is_found_by_real_workers(tmp_path, out):
    rows = [*documents(3000, size=2000), {"id": -1, "late": [1]}]
    write_rows(tmp_path / "raw/a.jsonl", rows[:1500])
    write_rows(tmp_path / "raw/b.jsonl.gz", rows[1500:])
    result = reshard.convert(tmp_path / "raw", output=out, target_gpus=4, remainder="spread")
    assert canonical(list(load(out)["train"])) == canonical(rows)
    assert hashes(result) == hashes(
        convert(tmp_path / "raw", target_gpus=4, remainder="spread", strict=True)
    )


@pytest.mark.parametrize(("keys", "is_text"), [(1000, False), (1001, True), (50_000, True)])
def test_an_object_with_over_1000_distinct_keys_is_json_text(tmp_path, keys, is_text):
    rows = [{"m": {f"k{n}": n for n in range(start, keys, 20)}, "id": start} for start in range(20)]
    result = kept(write(tmp_path / "a.jsonl", rows), rows)
    assert ("mixed-types" in codes(result)) == is_text


def test_an_object_with_too_many_fields_below_it_is_json_text(tmp_path):
    rows = [{"m": {f"a{i}": {f"b{j}": j for j in range(101)}}, "id": i} for i in range(100)]
    source = write(tmp_path / "a.jsonl", rows)
    kept(source, rows)
    assert scan(source).schema == {"m": "json", "id": "int64"}


@pytest.mark.parametrize("depth", [32, 33, 150, 200])
@pytest.mark.parametrize("wrap", [lambda value: {"a": value}, lambda value: [value]])
def test_deep_values_are_kept_and_load(tmp_path, depth, wrap):
    value = 1
    for _ in range(depth - 1):
        value = wrap(value)
    out = folder_of(kept(write(tmp_path / "a.jsonl", [{"v": value}] * 20), [{"v": value}] * 20))
    assert load(out)["train"][0] == {"v": value}


def test_scan_says_which_paths_drift_how_often_and_where(tmp_path):
    write(tmp_path / "raw/a.jsonl", [{"m": {"year": 1999}}] * 300)
    odd = [{"m": {"year": "unknown"}, "extra": 1}] * 3
    write(tmp_path / "raw/b.jsonl", [{"m": {"year": 2000}}] * 40 + odd)
    found = {finding.column: finding for finding in scan(tmp_path / "raw").findings}
    year, extra = found["m.year"], found["extra"]
    assert (year.code, year.line, extra.code, extra.line) == ("mixed-types", 41, "schema-drift", 41)
    assert year.path.endswith("b.jsonl") and extra.path.endswith("b.jsonl")
    assert "number in 340 rows" in year.message and "text in 3 rows" in year.message
    assert "3 of 343 rows" in extra.message
    assert "--type m.year=int64" in year.fix


@pytest.mark.parametrize(
    ("pin", "usual", "stray", "kind"),
    [
        ("v=int64", 1, "1", "int64"),
        ("v=int64", 1, 1.5, "int64"),
        ("v=uint8", 255, 256, "uint8"),
        ("v=float64", 1, 2**53 + 1, "float64"),
        ("v=string", "a", 1, "string"),
        ("v=string", "a", "\ud800", "string"),
        ("v=bool", True, 1, "bool"),
        ("v=object", {"a": 1}, "a", "{a: int64}"),
        ("v=list", [1], 1, "list<int64>"),
        ("v[].a=int32", [{"a": 1}], [{"a": 1}, {"a": []}], "list<{a: int32}>"),
        ("v.a=int8", {"a": 1, "b": [1, "x"]}, {"a": 300}, "{a: int8, b: list<json>}"),
    ],
)
def test_a_pinned_type_rejects_the_stray_row(tmp_path, pin, usual, stray, kind):
    source = write(tmp_path / "a.jsonl", [{"v": v} for v in [usual] * 150 + [stray] + [usual] * 9])
    (error,) = refusal(source, type=pin)
    assert (error.code, error.line) == ("bad-row", 151) and "--type" in error.message
    assert kept(source, [{"v": usual}] * 159, type=pin, on_error="skip").rejected_rows == 1
    assert scan(source, type=pin, on_error="skip").schema == {"v": kind}


def test_any_path_can_be_pinned_as_json_text(tmp_path):
    rows = [{"a": {"b": n}, "c": {"d": [n]}, "e": "x"} for n in range(50)]
    source, pins = write(tmp_path / "a.jsonl", rows), ["a=json", "c.d=json", "e=json"]
    assert list(load(folder_of(kept(source, rows, type=pins, strict=True)))["train"]) == rows
    assert scan(source, type=pins).schema == {"a": "json", "c": "{d: json}", "e": "json"}
    with pytest.raises(reshard.UsageError, match=r"Did you mean `c\.d`"):
        scan(source, type="c.dd=int64")


@pytest.mark.usefixtures("quick")
def test_a_note_gives_no_count_that_only_a_sample_supports(tmp_path, out):
    rows = [{"text": "x" * 2000} | ({"extra": 1} if n % 2 else {}) for n in range(5000)]
    (source := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    notes = [
        next(f.message for f in result.findings if f.code == "schema-drift")
        for result in (reshard.scan(source), reshard.convert(source, output=out, target_gpus=1))
    ]
    assert "in 2,500 of 5,000 rows" in notes[0] and "in some rows" in notes[1]
