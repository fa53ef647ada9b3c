"""A task that starts inside a large row group does not decode the pages before its first row."""

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.common import flip, published, read_table
from support.inline import in_process

import reshard
from reshard.formats.base import Description, Scanning
from reshard.formats.parquet import reader, skipping
from reshard.model.catalog import SourceFile
from reshard.model.options import Options

ROWS = 4000


@pytest.fixture(autouse=True)
def small_chunks_count(monkeypatch):
    monkeypatch.setattr(reader, "LEAST_SKIPPED", 0)
    monkeypatch.setattr(skipping, "LEAST_CHUNK", 0)


def table():
    chance = np.random.default_rng(0)
    texts = [None if n % 7 == 3 else chance.bytes(n % 300).hex() for n in range(ROWS)]
    pairs = [None if n % 5 == 0 else {"a": n, "b": texts[-n]} for n in range(ROWS)]
    columns = {
        "text": texts,
        "label": [f"class {n % 9}" for n in range(ROWS)],
        "pair": pa.array(pairs, pa.struct([pa.field("a", pa.int64(), False), ("b", pa.string())])),
        "flag": [n % 3 == 0 for n in range(ROWS)],
        "ids": [list(range(n % 4)) for n in range(ROWS)],
        "required": chance.random(ROWS),
    }
    made = pa.table(columns)
    return made.cast(made.schema.set(5, made.schema.field(5).with_nullable(False)))


def write(path, **settings):
    sizes = {"data_page_size": 2000, "write_batch_size": 64, "dictionary_pagesize_limit": 9000}
    pq.write_table(table(), path, write_page_checksum=True, **sizes, **settings)


def described(path):
    status, found = path.stat(), Description()
    file = SourceFile(str(path), path.name, status.st_size, str(status.st_mtime_ns))
    reader.describe(file, Scanning(Options(), "plan", lambda _: None), found)
    return file, found.blocks[0]


def rows_from(path, start):
    file, block = described(path)
    with reader.opened(file, Options()) as handle:
        batches = list(reader.read_block(file, handle, block, start))
    assert np.concatenate([b.positions for b in batches]).tolist() == list(range(start, ROWS))
    return [row for batch in batches for row in batch.rows.to_pylist()]


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("codec", ["none", "snappy", "zstd"])
def test_the_rows_are_right_wherever_reading_starts(tmp_path, version, codec):
    write(path := tmp_path / "a.parquet", data_page_version=version, compression=codec)
    expected = table().to_pylist()
    for start in (1, 63, 64, 65, 2048, ROWS - 1):
        assert rows_from(path, start) == expected[start:]


def test_the_rows_of_another_writer_are_right_too(tmp_path):
    pl.from_arrow(table()).write_parquet(path := tmp_path / "a.parquet", data_page_size=4000)
    assert described(path)[1].skippable
    assert rows_from(path, 2500) == table().to_pylist()[2500:]


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_an_earlier_page_is_not_decoded_but_its_own_task_finds_its_damage(tmp_path, version):
    write(path := tmp_path / "a.parquet", data_page_version=version)
    chunk = pq.read_metadata(path).row_group(0).column(0)
    flip(path, chunk.data_page_offset + chunk.total_compressed_size // 4)
    assert rows_from(path, 3000) == table().to_pylist()[3000:]
    with pytest.raises(reshard.DataError, match="corrupt in row group 0"):
        rows_from(path, 500)


def test_a_chunk_of_one_page_is_not_counted_as_skippable(tmp_path):
    pq.write_table(table().select(["text"]), path := tmp_path / "a.parquet", write_batch_size=ROWS)
    assert described(path)[1].skippable == 0


@pytest.mark.parametrize(
    "options", [{}, {"source_column": "origin"}, {"where": "flag"}, {"validation": 0.1}]
)
def test_the_shards_do_not_depend_on_where_tasks_start(tmp_path, monkeypatch, options):
    write(path := tmp_path / "a.parquet")
    settings = {"target_gpus": 5, "remainder": "spread", **options}
    with in_process():
        reshard.convert(path, output=tmp_path / "one", **settings)
        monkeypatch.setattr("reshard.writer.tasks.MOST_SHARDS", 1)
        monkeypatch.setattr("reshard.model.slices.Order.waste", lambda *_, **__: 0)
        reshard.convert(path, output=tmp_path / "many", **settings)
    assert published(tmp_path / "many") == published(tmp_path / "one")
    if not options:
        assert read_table(tmp_path / "many").to_pylist() == table().to_pylist()
