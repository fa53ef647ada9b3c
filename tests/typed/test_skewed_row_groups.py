"""A few large rows among very many short ones must not be read as if they were average."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.common import manifest, read_table, shard_paths
from support.exactness import convert, folder_of, peak_memory

from reshard.formats.parquet import pacing, unpacking
from reshard.formats.parquet import reader as parquet_reader

KIB, MIB = 2**10, 2**20


def skewed(form, short, long, size):
    chance = random.Random(0)
    texts = [f"row {n % 1000}" for n in range(short)]
    if form == "dictionary":
        entries = pa.array([*texts[:1000], "x" * size])
        indices = pa.array([n % 1000 for n in range(short)] + [1000] * long, pa.int32())
        return pa.DictionaryArray.from_arrays(indices, entries)
    if form == "numbers":
        offsets = [*range(short), *range(short, short + (long + 1) * (size // 8), size // 8)]
        return pa.ListArray.from_arrays(offsets, pa.repeat(7, offsets[-1]))
    array = pa.array(texts + [chance.randbytes(size // 2).hex() for _ in range(long)])
    if form == "nested":
        turns = pa.StructArray.from_arrays([array], ["content"])
        return pa.ListArray.from_arrays(list(range(len(array) + 1)), turns)
    return array


def save_whole(path, array, **settings):
    """Write one row group or one record batch."""
    table = pa.table({"value": array})
    if path.suffix == ".parquet":
        pq.write_table(table, path, row_group_size=len(table), store_schema=False, **settings)
    else:
        with pa.ipc.new_stream(path, table.schema) as writer:
            writer.write_table(table)
    return path


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "form"),
    [("a.parquet", "nested"), ("a.parquet", "dictionary"), ("a.arrows", "dictionary")],
)
def test_large_rows_after_a_million_short_ones_take_under_512_mib(tmp_path, name, form):
    source = save_whole(tmp_path / name, skewed(form, 1_000_000, 2100, 256 * KIB))
    out = tmp_path / "out"
    assert peak_memory("convert", source, "-o", out, "--target-gpus", 1) < 512 * MIB
    assert manifest(out)["splits"]["train"]["rows"] == 1_002_100
    for path in [source, *shard_paths(out)]:
        path.unlink()


@pytest.mark.parametrize("form", ["text", "dictionary", "nested", "numbers"])
def test_no_batch_of_a_skewed_group_is_large(tmp_path, monkeypatch, form):
    monkeypatch.setattr(pacing, "SAFE_BYTES", 8 * MIB)
    sizes, read = [], parquet_reader.Opened.read

    def measured(self, *where):
        for batch in read(self, *where):
            sizes.append(batch.nbytes)
            yield batch

    monkeypatch.setattr(parquet_reader.Opened, "read", measured)
    source = save_whole(tmp_path / "a.parquet", skewed(form, 30_000, 400, 64 * KIB))
    assert read_table(folder_of(convert(source, target_gpus=2, remainder="spread"))).equals(
        pq.read_table(source)
    )
    assert 0 < max(sizes) < 13 * MIB


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("codec", ["snappy", "zstd", "gzip", "brotli", "lz4", "none"])
def test_huge_pages_are_read_through_a_temporary_file(tmp_path, monkeypatch, codec, version):
    monkeypatch.setattr(pacing, "SAFE_BYTES", 4 * KIB)
    monkeypatch.setattr(pacing, "HUGE_PAGES", 4 * KIB)
    monkeypatch.setattr(unpacking, "COPY_BYTES", 4 * KIB)
    monkeypatch.setattr(unpacking, "HUGE_DICTIONARY", 4 * KIB)
    made, unpacked = [], parquet_reader.unpacked
    monkeypatch.setattr(
        parquet_reader, "unpacked", lambda *given: made.append(unpacked(*given)) or made[-1]
    )
    turns = [None if n % 7 == 0 else [f"turn {n}" * 40, None, "end"] for n in range(200)]
    table, source = pa.table({"id": range(200), "turns": turns}), tmp_path / "a.parquet"
    settings = {"compression": codec, "data_page_version": version, "write_page_checksum": True}
    pq.write_table(table, source, dictionary_pagesize_limit=9000, write_batch_size=50, **settings)
    assert read_table(folder_of(convert(source, target_gpus=2, remainder="spread"))).equals(table)
    assert made and all(made)
    file, footer = made[0]
    assert pq.ParquetFile(file, metadata=footer.metadata).read().equals(table)
