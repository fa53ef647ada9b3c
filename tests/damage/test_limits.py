import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from backports import zstd
from support.common import shard_rows
from support.exactness import kept, peak_memory, refusal, write

from reshard.formats import streams
from reshard.formats.json import chunks
from reshard.scanner import parts

MIB = 2**20


@pytest.mark.parametrize("start", [b'{"a": "', b'[{"a": "'])
@pytest.mark.slow
def test_a_small_file_that_inflates_to_an_endless_row_is_refused(tmp_path, start):
    source = write(tmp_path / "a.zst", zstd.compress(start) + zstd.compress(b"x" * MIB) * 100_000)
    assert peak_memory("scan", source, status=1) < 600 * MIB
    (error,) = refusal(source, on_error="skip", max_errors="100%")
    assert error.code == "long-line" and "256 MiB" in error.message


@pytest.mark.parametrize("length", [100_000, 400_000])
def test_a_long_line_is_measured_across_the_parts_of_a_file(tmp_path, monkeypatch, length):
    monkeypatch.setattr(parts, "PART_BYTES", 10_000)
    monkeypatch.setattr(chunks, "MAX_RECORD_BYTES", 100_000)
    monkeypatch.setattr(streams, "BATCH_BYTES", 5_000)
    rows = [{"a": "x"}, {"a": "x" * 99_000}, {"a": "x"}]
    kept(write(tmp_path / "a.jsonl", rows), rows)
    (error,) = refusal(write(tmp_path / "a.jsonl", [*rows, {"a": "x" * length}, *rows]))
    assert error.code == "long-line" and "line 4" in error.message


@pytest.mark.slow
def test_too_many_columns_are_refused_until_some_are_chosen(tmp_path):
    source = write(tmp_path / "a.jsonl", [{"id": n, f"k{n}": n} for n in range(10_001)])
    (error,) = refusal(source)
    assert "10,000" in error.message and "--columns" in error.fix
    kept(source, [{"id": n} for n in range(10_001)], columns="id")


@pytest.mark.slow
def test_too_many_nested_fields_are_refused_until_kept_as_text(tmp_path):
    inner = {f"k{n}": 1 for n in range(1000)}
    rows = [{f"c{c}": {f"g{g}": inner for g in range(9)} for c in range(6)}]
    source = write(tmp_path / "a.jsonl", rows)
    (error,) = refusal(source)
    assert "50,000" in error.message and "--type c0=json" in error.fix
    kept(source, rows, type=[f"c{c}=json" for c in range(6)])


@pytest.mark.slow
def test_short_rows_with_many_columns_are_converted_a_few_at_a_time(tmp_path, out):
    wide = json.dumps({f"k{n}": n for n in range(200)})
    source = write(tmp_path / "a.jsonl", wide + '\n{"k1":1}' * 230_000)  # 370 MB as a table
    assert peak_memory("convert", source, "-o", out, "--target-gpus", 1) < 400 * MIB
    assert sum(shard_rows(out)) == 230_001


@pytest.mark.slow
def test_a_giant_nested_row_group_is_never_held_whole(tmp_path, out):
    rows = 600  # Of 1 MiB each, which a dictionary stores once.
    texts = pa.DictionaryArray.from_arrays(np.zeros(rows * 16, np.int32), ["x" * 2**16])
    column = pa.ListArray.from_arrays(np.arange(rows + 1) * 16, texts)
    pq.write_table(pa.table({"turns": column}), tmp_path / "a.parquet", store_schema=False)
    peak = peak_memory("convert", tmp_path / "a.parquet", "-o", out, "--target-gpus", 1)
    assert peak < 500 * MIB and shard_rows(out) == [200] * 3
