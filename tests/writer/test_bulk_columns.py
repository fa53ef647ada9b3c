"""Long text, media and lists of numbers are laid out without pyarrow, and read alike anywhere."""

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.common import documents, flip, load, read_table, shard_paths
from support.exactness import convert, folder_of, hashes

import reshard
from reshard.model.options import Options
from reshard.model.schema import DataType, struct
from reshard.writer import bulk
from reshard.writer.readback import read_back
from reshard.writer.shard import ShardWriter

ROWS = 600
TEXTS = [row["text"] + "é数" for row in documents(ROWS - 2, size=4000)] + ["", "x" * 90_000]


def lists(dtype, kind=pa.ListArray):
    """Every bit pattern, in lists of one to 1,200 numbers."""
    chance = np.random.default_rng(0)
    offsets = np.cumsum([0, 1, 2, *chance.integers(1, 1200, ROWS - 2)])
    values = np.frombuffer(chance.bytes(offsets[-1] * np.dtype(dtype).itemsize), dtype)
    return kind.from_arrays(offsets, values)


def nested(**fields):
    return pa.StructArray.from_arrays(list(fields.values()), list(fields))


NUMBERS = pa.array([None if n % 9 == 0 else n for n in range(ROWS)])
COLUMNS = {
    "string": pa.array(TEXTS),
    "large binary": pa.array(TEXTS, pa.large_binary()),
    "json text": pa.array([f'"{text}"' for text in TEXTS], pa.json_()),
    "int32": lists("int32"),
    "uint32": lists("uint32"),
    "int64": lists("int64", pa.LargeListArray),
    "uint64": lists("uint64"),
    "fixed length": pa.FixedSizeListArray.from_arrays(np.arange(ROWS * 512, dtype="f4"), 512),
    "alone in a struct": nested(inner=nested(text=pa.array(TEXTS))),
    "between fields": nested(a=NUMBERS, text=pa.array(TEXTS), b=NUMBERS, ids=lists("int32")),
}


def saved(tmp_path, table, batch_rows=250):
    path = tmp_path / f"{batch_rows}.arrow"
    with pa.ipc.new_stream(path, table.schema) as sink:
        sink.write_table(table, batch_rows)
    return path


def direct_chunks(path):
    """In each row group. Only a direct chunk lists its values' encoding before its levels'."""
    footer = pq.read_metadata(path)
    groups = map(footer.row_group, range(footer.num_row_groups))
    chunks = (map(group.column, range(group.num_columns)) for group in groups)
    return [sum(chunk.encodings[1:] == ("RLE",) for chunk in own) for own in chunks]


def assert_reads_alike(path, table):
    checked = pq.ParquetFile(path, page_checksum_verification=True, arrow_extensions_enabled=True)
    assert checked.read().equals(table)
    assert pa.table(duckdb.read_parquet(str(path))).to_pylist() == table.to_pylist()
    if not isinstance(table.schema.field(1).type, pa.JsonType):  # polars gives that as bytes.
        assert pl.read_parquet(path).to_dicts() == table.to_pylist()


@pytest.mark.parametrize("name", COLUMNS)
def test_pyarrow_polars_and_duckdb_read_the_same_values(tmp_path, monkeypatch, name):
    monkeypatch.setattr(bulk, "PAGE_BYTES", 50_000)
    table = pa.table({"before": NUMBERS, "bulk": COLUMNS[name], "after": NUMBERS})
    (path,) = shard_paths(folder_of(convert(saved(tmp_path, table), row_group_size="1MB")))
    assert len(direct_chunks(path)) > 1 and all(direct_chunks(path))
    assert_reads_alike(path, table)


@pytest.mark.parametrize("compression", ["zstd:7", "snappy", "none"])
def test_each_compression_is_honoured(tmp_path, compression):
    table = pa.table({"text": TEXTS})
    out = folder_of(convert(saved(tmp_path, table), compression=compression))
    stored = pq.read_metadata(shard_paths(out)[0]).row_group(0).column(0).compression
    assert stored == {"zstd:7": "ZSTD", "snappy": "SNAPPY", "none": "UNCOMPRESSED"}[compression]
    assert direct_chunks(shard_paths(out)[0]) == [1]
    assert [row["text"] for row in load(out, split="train", streaming=True)] == TEXTS


def test_every_bit_of_a_float_is_kept(tmp_path):
    column = lists("float32")
    out = folder_of(convert(saved(tmp_path, pa.table({"a": column}))))
    assert direct_chunks(shard_paths(out)[0]) == [1]
    found = read_table(out)["a"].combine_chunks()
    assert found.values.to_numpy().tobytes() == column.values.to_numpy().tobytes()


@pytest.mark.parametrize(
    ("name", "odd"),
    [
        ("string", None),
        ("int32", None),
        ("int32", []),
        ("int32", [1, None]),
        ("alone in a struct", None),
        ("alone in a struct", {"inner": None}),
    ],
    ids=str,
)
def test_only_a_group_with_a_gap_goes_to_pyarrow_and_duckdb_reads_the_mix(tmp_path, name, odd):
    values = COLUMNS[name].to_pylist()
    column = pa.array([*values, odd, *values], COLUMNS[name].type)
    table = pa.table({"n": np.arange(len(column)), "bulk": column})
    (path,) = shard_paths(folder_of(convert(saved(tmp_path, table), row_group_size="500KB")))
    assert direct_chunks(path)[:2] == [1, 1] and direct_chunks(path).count(0) in (1, 2)
    assert_reads_alike(path, table)


def test_long_text_that_repeats_keeps_its_dictionary(tmp_path):
    out = folder_of(convert(saved(tmp_path, pa.table({"prompt": TEXTS[:3] * 200}))))
    assert pq.read_metadata(shard_paths(out)[0]).row_group(0).column(0).has_dictionary_page


def test_bytes_do_not_depend_on_how_the_source_is_batched(tmp_path, monkeypatch):
    monkeypatch.setattr(bulk, "PAGE_BYTES", 100_000)
    table = pa.table({"a": COLUMNS["between fields"], "b": COLUMNS["int64"]})
    options = {"target_gpus": 2, "row_group_size": "2MB"}
    found = [hashes(convert(saved(tmp_path, table, rows), **options)) for rows in (1, 77, ROWS)]
    assert found[0] == found[1] == found[2]


@pytest.mark.parametrize("kind", ["int32", "int64"])
def test_integers_that_start_close_together_may_later_be_anything(tmp_path, kind):
    low, high = np.iinfo(kind).min, np.iinfo(kind).max
    values = [*range(50_000), *[low, high, None, 0, high, low, -1] * 999]
    table = pa.table({"a": pa.array(values, kind), "b": pa.array(values[::-1], kind)})
    (path,) = shard_paths(folder_of(convert(saved(tmp_path, table, 9999), row_group_size="200KB")))
    footer = pq.read_metadata(path)
    assert "DELTA_BINARY_PACKED" in footer.row_group(footer.num_row_groups - 1).column(0).encodings
    assert_reads_alike(path, table)


def written_text(path):
    writer = ShardWriter(struct({"text": DataType("string")}), Options(compression="none"))
    written = writer.write(str(path), [pa.record_batch([TEXTS], writer.schema)], False, id)
    return lambda: read_back(str(path), "shard", written, writer, id)


@pytest.mark.parametrize("offset", [6, 5000, -30])
def test_read_back_sees_a_flipped_bit_in_a_header_a_page_or_the_footer(tmp_path, offset):
    check = written_text(tmp_path / "shard")
    shard, doubts = check()
    assert shard.rows == ROWS and not doubts.warnings()
    flip(tmp_path / "shard", offset)
    with pytest.raises(reshard.OutputError, match="other bytes"):
        check()


def test_read_back_sees_a_checksum_that_was_wrong_from_the_start(tmp_path, monkeypatch):
    monkeypatch.setattr(bulk, "checksum", len)
    with pytest.raises(reshard.OutputError, match="checksum"):
        written_text(tmp_path / "shard")()


def test_read_back_sees_values_that_were_encoded_wrongly(tmp_path, monkeypatch):
    plain = bulk._plain
    monkeypatch.setattr(bulk, "_plain", lambda *given: plain(*given).replace(b"xxx", b"xyx"))
    with pytest.raises(reshard.OutputError, match="other values"):
        written_text(tmp_path / "shard")()


@pytest.mark.parametrize(
    ("kind", "odd", "is_indexed"),
    [("int32", 0, True), ("int64", 0, True), ("int32", 2**16, False), ("int32", -100, False)],
)
def test_ids_that_fit_16_bits_are_their_own_indices(tmp_path, monkeypatch, kind, odd, is_indexed):
    monkeypatch.setattr(bulk, "PAGE_BYTES", 100_000)
    ids = np.random.default_rng(0).integers(0, 3000, 301 * 999).astype(kind)
    ids[-1] = odd
    table = pa.table({"n": range(301), "ids": list(ids.reshape(301, 999))})
    outputs = [convert(saved(tmp_path, table, rows)) for rows in (7, 301)]
    assert hashes(outputs[0]) == hashes(outputs[1])
    (path,) = shard_paths(folder_of(outputs[0]))
    chunk = pq.read_metadata(path).row_group(0).column(1)
    assert chunk.has_dictionary_page == is_indexed
    assert (chunk.total_compressed_size < len(pa.Codec("zstd", 1).compress(ids))) or not is_indexed
    assert_reads_alike(path, table)


def test_ids_stay_plain_where_a_dictionary_would_cost_more_than_it_saves(tmp_path):
    table = pa.table({"ids": [[*range(500), 2**16 - 1]] * 300})
    (path,) = shard_paths(folder_of(convert(saved(tmp_path, table))))
    assert direct_chunks(path) == [1]
