"""On real files, the largest shard stays within 25% of its cap, in bytes as Arrow decodes them."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.common import codes, shard_paths, shard_rows, write_rows

import reshard

pytestmark = pytest.mark.usefixtures("quick")

CAP = 2**19


def skewed(seed):
    """Runs of 100 rows, which are now and then fifty times as large."""
    draw = random.Random(seed)
    sizes = [5_000 if run in (3, 4, 17) else 100 for run in range(30) for _ in range(100)]
    return [{"text": draw.randbytes(size // 2).hex()} for size in sizes]


def write_sources(raw):
    """One split for each way in which stored sizes can mislead."""
    write_rows(raw / "lines.jsonl", skewed(0))
    write_rows(raw / "stream.jsonl.zst", skewed(1))
    write_rows(raw / "groups.parquet", skewed(2), row_group_size=100)
    table = pa.Table.from_pylist(skewed(3))
    with pa.ipc.new_file(str(raw / "batches.arrow"), table.schema) as writer:
        writer.write_table(table, max_chunksize=100)
    repeats = [{"text": letter * 4_000} for letter in "ab" for _ in range(500)]
    write_rows(raw / "dictionary.parquet", repeats)
    prefixes = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
    write_rows(raw / "prefixes.parquet", repeats, write_statistics=False, **prefixes)
    write_rows(raw / "bare.parquet", repeats, write_statistics=False)
    write_rows(raw / "runs.parquet", [{"mask": [1] * 500}] * 1_000)
    write_rows(raw / "digits.jsonl", [{"mask": [1] * 500}] * 1_000)
    return {path.name.partition(".")[0]: path for path in raw.iterdir()}


@pytest.mark.parametrize("order", [{}, {"shuffle": True}], ids=["in order", "shuffled"])
@pytest.mark.slow
def test_shards_respect_the_cap_and_are_those_of_the_plan(tmp_path, out, order):
    splits = write_sources(tmp_path)
    options = {"split": splits, "target_gpus": 2, "max_shard_size": CAP, **order}
    plan = reshard.plan(**options)
    reshard.convert(output=out, **options)
    for name in splits:
        largest = max(pq.read_table(path).nbytes for path in shard_paths(out, name))
        assert CAP / 2 < largest <= 1.25 * CAP, name
        assert shard_rows(out, name) == [shard.rows for shard in plan.splits[name].shards]


def test_skew_within_a_file_does_not_break_the_node_memory(tmp_path, out):
    rows = [{"text": "x" * 10}] * 4_000 + [{"text": "x" * 30_000}] * 400
    write_rows(tmp_path / "raw.jsonl", rows + rows[:4_000])
    limit = {"target_gpus": 1, "node_memory": "150MiB"}
    reshard.convert(tmp_path / "raw.jsonl", output=out, **limit)
    assert len(shard_paths(out)) > 1
    assert not codes(reshard.scan(out, **limit), "warning")
