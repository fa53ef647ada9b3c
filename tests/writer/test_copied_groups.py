"""Parquet row groups are copied undecoded where that is safe, and encoded anew otherwise."""

import datetime
import decimal
import zipfile

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.common import (
    documents,
    flip,
    load,
    published,
    read_rows,
    read_table,
    shard_paths,
    write_rows,
)
from support.inline import in_process

import reshard
from reshard.storage.local import LocalStore

pytestmark = pytest.mark.usefixtures("quick")

ROWS = documents(8000, size=400)


def groups(out):
    """(rows, codec) of each row group in each shard. Sources are snappy, and our own is zstd."""
    footers = map(pq.read_metadata, shard_paths(out))
    found = ([footer.row_group(i) for i in range(footer.num_row_groups)] for footer in footers)
    return [[(group.num_rows, group.column(0).compression) for group in own] for own in found]


@pytest.fixture
def source(tmp_path):
    return write_rows(tmp_path / "a.parquet", ROWS, row_group_size=1000, compression="snappy")


def test_only_the_groups_that_a_shard_boundary_cuts_are_encoded(source, out, tmp_path):
    reshard.convert(source, output=out, target_gpus=3, remainder="spread", jobs=1)
    codecs = [[codec[0] for _, codec in own] for own in groups(out)]
    assert codecs == [["S", "S", "Z"], ["Z", "S", "S", "Z"], ["Z", "S", "S"]]
    assert list(load(out)["train"]) == ROWS
    assert reshard.verify(out, level="rows", against=source).ok
    reshard.convert(source, output=tmp_path / "again", target_gpus=3, remainder="spread", jobs=3)
    assert published(tmp_path / "again") == published(out)


def test_copied_pages_gain_checksums(source, out):
    reshard.convert(source, output=out, target_gpus=1)
    (path,) = shard_paths(out)
    flip(path, 20_000)
    with pytest.raises(OSError, match="CRC"):
        pq.read_table(path, page_checksum_verification=True)


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "zstd"},
        {"row_group_size": 200_000},
        {"compat": True},
        {"source_column": "from"},
        {"columns": ["text", "id"]},
    ],
    ids=str,
)
def test_nothing_is_copied_that_an_option_rules_out(source, out, options):
    reshard.convert(source, output=out, target_gpus=1, **options)
    assert {codec for _, codec in groups(out)[0]} == {"ZSTD"}
    assert read_table(out).select(["id", "text"]).to_pylist() == ROWS


def test_a_new_source_column_is_never_the_old_one_copied(source, out, tmp_path):
    reshard.convert(source, output=tmp_path / "first", target_gpus=1, source_column="from")
    again = {"drop_columns": "from", "source_column": "from"}
    reshard.convert(tmp_path / "first", output=out, target_gpus=1, **again)
    assert {row["from"]["file"] for row in read_rows(out)} == {"data/train-00000-of-00001.parquet"}


def test_a_filter_copies_only_the_groups_that_it_leaves_whole(source, out):
    reshard.convert(source, output=out, target_gpus=1, where="id != 2500", rename={"id": "n"})
    assert [codec for _, codec in groups(out)[0]].count("SNAPPY") == 7
    assert read_table(out)["n"].to_pylist() == [n for n in range(8000) if n != 2500]


def test_a_shard_never_starts_with_a_sliver(tmp_path, out):
    source = write_rows(tmp_path / "a.parquet", ROWS[:7998], row_group_size=1000)
    reshard.convert(source, output=out, target_gpus=2)
    assert [own[0][0] for own in groups(out)] == [1000, 1001]


def test_a_group_that_decodes_past_the_cap_is_not_kept_whatever_its_footer_says(tmp_path, out):
    texts = [row["text"][:40] for row in documents(300, size=400)] + ["long" * 2000] * 2000
    frame = pl.DataFrame({"text": texts + [row["text"] for row in documents(9000, size=700)]})
    frame.write_parquet(tmp_path / "a.parquet", compression="snappy", row_group_size=len(frame))
    reshard.convert(tmp_path / "a.parquet", output=out, target_gpus=1, row_group_size="10MB")
    file = pq.ParquetFile(shard_paths(out)[0])
    assert max(file.read_row_group(i).nbytes for i in range(file.num_row_groups)) <= 10**7
    assert file.read()["text"].to_pylist() == frame["text"].to_list()


def test_a_corrupt_page_is_never_copied(tmp_path, out):
    source = write_rows(tmp_path / "a.parquet", ROWS, row_group_size=1000, write_page_checksum=True)
    flip(source)
    with pytest.raises(reshard.DataError, match=r"a\.parquet is corrupt in row group [34]"):
        reshard.convert(source, output=out, target_gpus=1)
    assert not out.exists()


def test_copies_from_several_writers_read_alike_in_pyarrow_polars_and_duckdb(tmp_path, out):
    rows = [
        {
            "n": n if n % 7 else None,
            "word": f"w{n % 5}",
            "when": datetime.datetime(2020, 1, 1) + datetime.timedelta(hours=n),
            "price": decimal.Decimal(n) / 4 + 10**20,
            "turns": [{"role": "user", "ids": list(range(n % 4))}] * (n % 3),
        }
        for n in range(300)
    ]
    table, raw = pa.Table.from_pylist(rows), tmp_path / "raw"
    raw.mkdir()
    pq.write_table(table, raw / "0.parquet")
    pq.write_table(
        table, raw / "1.parquet", data_page_version="2.0", data_page_size=200, write_batch_size=10
    )
    pq.write_table(table, raw / "2.parquet", use_dictionary=False, write_page_index=True)
    pq.write_table(table, raw / "3.parquet", use_compliant_nested_type=False)
    pq.write_table(table, raw / "4.parquet", compression="gzip")
    duckdb.from_arrow(table).write_parquet(str(raw / "5.parquet"), compression="snappy")
    reshard.convert(raw, output=out, target_gpus=6)
    assert [own[0][1] for own in groups(out)][:5] == ["SNAPPY"] * 4 + ["ZSTD"]
    pattern = str(out / "data/*.parquet")
    assert read_rows(out) == rows * 6
    assert pl.read_parquet(pattern).to_dicts() == rows * 6
    assert pa.table(duckdb.read_parquet(pattern)).to_pylist() == rows * 6
    assert len(duckdb.read_parquet(pattern).filter("n = 299").fetchall()) == 6  # By statistics.


def test_free_space_does_not_decide_whether_a_zip_s_groups_are_copied(tmp_path, monkeypatch):
    source = write_rows(tmp_path / "a.parquet", documents(1000, size=1000), row_group_size=500)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(source, source.name)
    job = {"target_gpus": 1, "where": "id > 5"}
    with in_process():
        reshard.convert(tmp_path / "a.zip", output=tmp_path / "roomy", **job)
        monkeypatch.setattr(LocalStore, "free_bytes", lambda *_: 2_000_000)
        reshard.convert(tmp_path / "a.zip", output=tmp_path / "tight", **job)
    assert published(tmp_path / "tight") == published(tmp_path / "roomy")


def test_a_wide_shard_of_copied_and_encoded_groups_has_the_fingerprint_of_its_rows(tmp_path, out):
    """The read-back takes an encoded group in bands of columns, and `verify` all at once."""
    numbers = {f"c{index}": [index * row for row in range(300)] for index in range(250)}
    table = pa.table(numbers | {"pairs": [[row, 7] for row in range(300)]})
    pq.write_table(table, source := tmp_path / "a.parquet", row_group_size=100)
    with in_process():
        reshard.convert(source, output=out, target_gpus=2)
        assert reshard.verify(out, level="rows").ok
    assert [[codec[0] for _, codec in own] for own in groups(out)] == [["S", "Z"], ["Z", "S"]]
    assert read_table(out).to_pydict() == table.to_pydict()
