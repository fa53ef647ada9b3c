import datetime as dt
import uuid
from decimal import Decimal

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.common import codes, load, read_table
from support.exactness import convert, folder_of, refusal, scan, write
from support.inline import in_process
from support.typed_files import FORMATS, save

import reshard

NOON = dt.datetime(2024, 2, 29, 12, 30, 15)
KEY = uuid.UUID(int=7)
UNCHANGED = {
    "null": pa.nulls(3),
    "bool": pa.array([True, None, False]),
    "int8": pa.array([-128, None, 127], pa.int8()),
    "uint32": pa.array([0, None, 2**32 - 1], pa.uint32()),
    "uint64": pa.array([0, None, 2**64 - 1], pa.uint64()),
    "float16": pa.array(np.array([0.1, -0.0, np.inf], np.float16)),
    "float32": pa.array([0.1, None, -np.inf], pa.float32()),
    "decimal": pa.array([Decimal("-1.50"), None, Decimal("999.99")], pa.decimal128(5, 2)),
    "wide_decimal": pa.array([Decimal(10**60), None, 0], pa.decimal256(70, 0)),
    "date": pa.array([NOON.date(), None, dt.date(1, 1, 1)]),
    "time": pa.array([1000, None, 0], pa.time64("ns")),
    "zoned": pa.array([NOON, None, NOON], pa.timestamp("us", "Asia/Kolkata")),
    "offset": pa.array([NOON, None, NOON], pa.timestamp("ms", "+05:30")),
    "duration": pa.array([-1, None, 5], pa.duration("s")),
    "binary": pa.array([b"\xff\0", None, b""]),
    "large": pa.array([["a"], None, []], pa.large_list(pa.large_string())),
    "vector": pa.array([[1, 2], [None, 3], [4, 5]], pa.list_(pa.int32(), 2)),
    "points": pa.array([[{"x": 1}], [None], [{"x": None}]], pa.list_(pa.struct({"x": "int8"}), 1)),
    "struct": pa.array([{"a": {"b": [1]}}, None, {"a": None}]),
}
PAIRS = [[{"key": "a", "value": 1}, {"key": "a", "value": None}], None, []]
# The source, and the values that stand for it.
REPLACED = {
    "map": (pa.array([[("a", 1), ("a", None)], None, []], pa.map_(pa.string(), pa.int8())), PAIRS),
    "dictionary": (pa.array(["b", None, "b"]).dictionary_encode(), ["b", None, "b"]),
    "numbered": (pa.array([7, None, 7]).dictionary_encode(), [7, None, 7]),
    "seconds": (pa.array([NOON, None, NOON], pa.timestamp("s")), [NOON, None, NOON]),
    "date64": (pa.array([1, None, 0], pa.date64()), None),
    "time32": (pa.array([NOON.time()] * 3, pa.time32("s")), [NOON.time()] * 3),
    "view": (pa.array(["a" * 20, None, ""], pa.string_view()), ["a" * 20, None, ""]),
    "list_view": (pa.array([[1], None, []], pa.list_view(pa.int8())), [[1], None, []]),
    "runs": (pa.RunEndEncodedArray.from_arrays([2, 3], ["a", None]), ["a", "a", None]),
    "fixed": (pa.array([b"ab", None, b"cd"], pa.binary(2)), [b"ab", None, b"cd"]),
    "uuid": (pa.array([KEY.bytes, None, KEY.bytes], pa.uuid()), [KEY.bytes, None, KEY.bytes]),
    "decimal32": (pa.array([Decimal("1.5")] * 3, pa.decimal32(3, 1)), [Decimal("1.5")] * 3),
    "hundreds": (pa.array([Decimal("12e2")] * 3, pa.decimal128(2, -2)), [1200] * 3),
    "tensor": (pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((3, 1, 2))), [[[1, 1]]] * 3),
}


def loaded_tables(out):
    yield read_table(out)
    yield load(out)["train"].data.table
    yield pa.concat_tables(load(out, streaming=True)["train"].with_format("arrow").iter(9))


@pytest.mark.parametrize("name", FORMATS)
def test_types_that_parquet_holds_are_unchanged(tmp_path, name):
    table = pa.table(UNCHANGED)
    source = save(tmp_path / name, table)
    result = convert(source)
    assert "unsupported-type" not in codes(result)
    for found in loaded_tables(folder_of(result)):
        assert found.equals(table)
    with in_process():
        reshard.verify(result.output, against=source)


def test_other_types_get_an_exact_equivalent_and_a_note(tmp_path):
    table = pa.table({name: array for name, (array, _) in REPLACED.items()})
    result = convert(save(tmp_path / "a.arrows", table), target_gpus=2, remainder="spread")
    assert {f.column for f in result.findings if f.code == "unsupported-type"} == set(REPLACED)
    expected = {name: values for name, (_, values) in REPLACED.items()}
    expected["date64"] = [dt.datetime(1970, 1, 1, 0, 0, 0, 1000), None, dt.datetime(1970, 1, 1)]
    for found in loaded_tables(folder_of(result)):
        assert found.to_pydict() == expected


def test_a_fixed_size_list_may_be_null_or_absent(tmp_path):
    vectors = pa.array([[1, 2], None], pa.list_(pa.int32(), 2))
    save(tmp_path / "raw/a.arrows", pa.table({"id": [1, 2], "v": vectors}))
    save(tmp_path / "raw/b.parquet", pa.table({"id": [3]}))
    if pa.cpp_version_info.major < 26:  # `make test-floors` takes this branch.
        with pytest.raises(reshard.DataError, match=r"`v` has lists .* Install pyarrow 26"):
            convert(tmp_path / "raw")
        return
    for found in loaded_tables(folder_of(convert(tmp_path / "raw"))):
        assert found["v"].to_pylist() == [[1, 2], None, None]


UNION = pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1]), pa.array(["a"])])
TWICE = pa.StructArray.from_arrays([pa.array([1]), pa.array([2])], ["a", "a"])


@pytest.mark.parametrize(
    "array", [UNION, TWICE, pa.array([{}]), pa.array([(1, 2, 3)], pa.month_day_nano_interval())]
)
def test_a_type_with_no_equivalent_is_refused_until_it_is_dropped(tmp_path, array):
    inner = pa.StructArray.from_arrays([array], ["inner"])
    source = save(tmp_path / "a.arrows", pa.table({"id": [1], "odd": inner}))
    (error,) = refusal(source, on_error="skip", max_errors="100%")
    assert (error.code, error.column) == ("unsupported-type", "odd.inner")
    assert read_table(folder_of(convert(source, drop_columns="odd"))).to_pylist() == [{"id": 1}]


def two_files(folder, one, other):
    """Each value lies in a struct in a list, and the second file has its fields in reverse."""
    for name, array, step in (("a.parquet", one, 1), ("b.arrows", other, -1)):
        fields = [("v", array), (name[0], pa.array([1]))][::step]
        items = pa.StructArray.from_arrays([a for _, a in fields], [n for n, _ in fields])
        save(folder / name, pa.table({"l": pa.ListArray.from_arrays([0, 1], items)}))
    return folder


@pytest.mark.parametrize(
    ("one", "other", "merged"),
    [
        ((2**31 - 1, "int32"), (2**40, "int64"), "int64"),
        ((255, "uint8"), (-1, "int8"), "int16"),
        ((0.1, "float32"), (0.1, "float64"), "float64"),
        ((2**31 - 1, "int32"), (0.1, "float32"), "float64"),
        ((None, "null"), ("a", "string"), "string"),
        (("a", "string"), ("b", "large_string"), "large_string"),
        ((b"a", pa.binary(1)), (b"bc", pa.binary(2)), "binary"),
        ((NOON, "timestamp[ms]"), (NOON, "timestamp[us]"), "timestamp[us]"),
        ((NOON.time(), "time32[ms]"), (NOON.time(), "time64[us]"), "time64[us]"),
        ((99, pa.decimal128(2)), (Decimal("0.25"), pa.decimal128(2, 2)), "decimal128(4, 2)"),
        (([1], pa.list_(pa.int8(), 1)), ([2, 3], pa.list_(pa.int8(), 2)), "list<int8>"),
    ],
)
def test_types_are_widened_by_name_where_that_is_exact(tmp_path, one, other, merged):
    arrays = [pa.array([value], kind) for value, kind in (one, other)]
    source = two_files(tmp_path / "raw", *arrays)
    assert scan(source).schema == {"l": f"list<{{v: {merged}, a: int64, b: int64}}>"}
    assert read_table(folder_of(convert(source)))["l"].to_pylist() == [
        [{"v": arrays[0][0].as_py(), "a": 1, "b": None}],
        [{"v": arrays[1][0].as_py(), "a": None, "b": 1}],
    ]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ((2**53 + 1, "int64"), (0.5, "float64")),
        ((1, "int64"), (1, "uint64")),
        ((1, "int64"), ("1", "string")),
        ((True, "bool"), (1, "int8")),
        (("a", "string"), (b"a", "binary")),
        ((0, "timestamp[us]"), (0, pa.timestamp("us", "UTC"))),
    ],
)
def test_other_conflicts_are_refused_with_both_files_and_types(tmp_path, monkeypatch, one, other):
    monkeypatch.chdir(tmp_path)
    source = two_files(tmp_path / "raw", *(pa.array([value], kind) for value, kind in (one, other)))
    (error,) = refusal(source)
    assert (error.code, error.column) == ("schema-drift", "l[].v")
    for kind, name in ((one[1], "a.parquet"), (other[1], "b.arrows")):
        assert f"{kind} in raw/{name}" in error.message


def test_a_time_that_the_finer_unit_cannot_hold_is_refused(tmp_path):
    late = pa.array([dt.datetime(9999, 1, 1)], "timestamp[ms]")
    (error,) = refusal(two_files(tmp_path / "raw", late, pa.array([1], "timestamp[ns]")))
    assert error.code == "schema-drift" and "a.parquet" in error.message


def test_json_and_typed_files_share_one_schema(tmp_path):
    save(tmp_path / "raw/lang=007/a.parquet", pa.table({"n": pa.array([1], pa.int32())}))
    (tmp_path / "raw/z.jsonl").write_text('{"s": "x", "n": 2}\n')
    assert read_table(folder_of(convert(tmp_path / "raw"))).to_pylist() == [
        {"n": 1, "lang": "007", "s": None},
        {"n": 2, "lang": None, "s": "x"},
    ]


def test_a_files_own_values_win_over_its_folders_name(tmp_path):
    save(tmp_path / "raw/lang=de/a.parquet", pa.table({"lang": ["de-CH", None]}), 1)
    write(tmp_path / "raw/lang=en/b.jsonl", [{"lang": "en-GB"}, {"n": 1}])
    found = read_table(folder_of(convert(tmp_path / "raw")))["lang"]
    assert found.to_pylist() == ["de-CH", None, "en-GB", "en"]
    write(tmp_path / "raw/lang=en/b.jsonl", [{"lang": 7}, {"n": 1}])
    assert [error.column for error in refusal(tmp_path / "raw", exclude="*.parquet")] == ["lang"]


@pytest.mark.parametrize("year", [1500, 2000, 9999])
def test_spark_timestamps_do_not_wrap(tmp_path, year):
    table = pa.table({"at": [NOON.replace(year=year, day=1, microsecond=7), None]})
    pq.write_table(table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True)
    found = read_table(folder_of(convert(tmp_path / "a.parquet")))
    assert found.cast(table.schema).equals(table)


def test_spark_timestamps_that_pyarrow_misreads_are_refused(tmp_path):
    table = pa.table({"at": pa.array([9089380393200000000], "timestamp[us]")})
    pq.write_table(table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True)
    (error,) = refusal(tmp_path / "a.parquet")
    assert error.code == "unsupported-type" and "INT96" in error.message


def by_duckdb(table, path):
    duckdb.from_arrow(table).write_parquet(str(path))


def by_pyarrow(**settings):
    return lambda table, path: pq.write_table(table, path, **settings)


@pytest.mark.parametrize(
    "writer",
    [
        by_duckdb,
        lambda table, path: pl.from_arrow(table).write_parquet(path),
        by_pyarrow(compression="zstd", data_page_size=500, write_page_index=True),
        by_pyarrow(data_page_version="2.0", write_page_checksum=True),
        by_pyarrow(version="1.0", store_schema=False, use_compliant_nested_type=False),
        by_pyarrow(use_dictionary=False, column_encoding={"text": "DELTA_BYTE_ARRAY"}),
        by_pyarrow(compression="brotli"),
    ],
)
def test_row_groups_of_any_writer_read_alike_in_three_libraries(tmp_path, writer):
    rows = [
        {"id": n, "text": f"row {n % 9}", "on": n % 3 == 0, "in": {"l": [n, None][: n % 3]}}
        for n in range(4000)
    ]
    (tmp_path / "raw").mkdir()
    for start in (0, 2000):
        writer(pa.Table.from_pylist(rows[start : start + 2000]), tmp_path / f"raw/{start}.parquet")
    out = folder_of(convert(tmp_path / "raw", target_gpus=2))
    assert read_table(out).to_pylist() == rows
    assert pl.read_parquet(out / "data/*.parquet").to_dicts() == rows
    found = duckdb.read_parquet(f"{out}/data/*.parquet").fetchall()
    assert found == [tuple(row.values()) for row in rows]
