"""Pages of snappy text from several writers, and damage to their headers, bodies and footer."""

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.common import codes, flip, manifest, run_json
from support.exactness import convert, folder_of, kept, refusal

from reshard.formats.parquet import footer as f
from reshard.formats.parquet import thrift
from reshard.formats.parquet.footer import Footer

ROWS = [
    {
        "n": n,
        "text": None if n % 11 == 0 else f"{n} " + f"words to repeat {n % 97} é " * (n % 60),
        "turns": [{"content": f"turn {n} of a long talk " * 9}] * (n % 4),
    }
    for n in range(6000)
]
ENCODE = {"compression": "zstd"}  # So that no row group is copied.


def by_pyarrow(**settings):
    settings = {
        "compression": "snappy",
        "data_page_size": 100_000,
        "write_batch_size": 99,
    } | settings
    return lambda table, path: pq.write_table(table, path, 4000, **settings)


WRITERS = {
    "dictionary": by_pyarrow(write_page_checksum=True),
    "dictionary, then plain": by_pyarrow(dictionary_pagesize_limit=20_000),
    "second version": by_pyarrow(data_page_version="2.0", use_dictionary=False),
    "tiny pages": by_pyarrow(data_page_size=1, write_batch_size=5, use_dictionary=False),
    "polars": lambda table, path: pl.from_arrow(table).write_parquet(path, compression="snappy"),
    "duckdb": lambda table, path: duckdb.from_arrow(table).write_parquet(str(path)),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_every_writers_rows_are_kept(tmp_path, writer):
    source = tmp_path / "a.parquet"
    WRITERS[writer](pa.Table.from_pylist(ROWS), source)
    kept(source, ROWS, target_gpus=3, remainder="spread", **ENCODE)


def test_a_page_that_fails_its_checksum_is_reported_or_skipped(tmp_path):
    source = tmp_path / "a.parquet"
    by_pyarrow(write_page_checksum=True, use_dictionary=False)(pa.Table.from_pylist(ROWS), source)
    chunk = pq.read_metadata(source).row_group(0).column(1)
    flip(source, chunk.data_page_offset + chunk.total_compressed_size - 50)
    (error,) = refusal(source, **ENCODE)
    assert error.code == "corrupt" and "CRC" in error.message
    skipped = convert(source, on_error="skip", max_errors="100%", **ENCODE)
    assert manifest(folder_of(skipped))["rejected_rows"]


def test_a_footer_that_would_abort_pyarrow_is_reported_as_damage(tmp_path):
    source = tmp_path / "a.parquet"
    by_pyarrow()(pa.Table.from_pylist(ROWS), source)
    footer = Footer.read(pa.OSFile(str(source)))
    histogram = thrift.key(3, thrift.LIST)  # Of the definition levels, of which there are two.
    fields, _ = thrift.decode(footer.data)
    f.chunks_of(fields[f.ROW_GROUPS][1][0])[1][f.SIZE_STATISTICS][histogram] = (
        thrift.I64,
        [1, 2, 3],
    )
    body = source.read_bytes()[: -len(f.framed(footer.data))]
    source.write_bytes(body + f.framed(thrift.encode(fields)))
    flags = ["--target-gpus", 1, "--compression", "zstd"]
    result = run_json("convert", source, "-o", tmp_path / "out", *flags, status=1)
    assert codes(result) == ["corrupt"]


@pytest.mark.parametrize("field", ["size", "levels", "endless number"])
def test_a_page_header_with_an_impossible_size_is_reported_as_damage(tmp_path, field):
    source = tmp_path / "a.parquet"
    WRITERS["second version"](pa.Table.from_pylist(ROWS), source)
    start = pq.read_metadata(source).row_group(0).column(1).data_page_offset
    data = bytearray(source.read_bytes())
    header, _ = thrift.decode(bytes(data), start)
    if field == "size":
        header[f.PAGE_UNCOMPRESSED] = 2**45 + 1
    else:
        header[f.DATA_PAGE_V2][f.DEFINITION_BYTES] = -(2**45) - 9
    damage = b"\x15" + b"\xff" * 100_000 if field == "endless number" else thrift.encode(header)
    data[start : start + len(damage)] = damage
    source.write_bytes(data)
    assert [error.code for error in refusal(source, **ENCODE)] == ["corrupt"]
