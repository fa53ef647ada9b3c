"""Counting the rows that --where keeps need not decode the columns that it ignores."""

import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.common import documents, read_rows, shard_paths, shard_rows, write_rows

import reshard
from reshard.formats.parquet.reader import Opened

pytestmark = pytest.mark.usefixtures("quick")
# Every fourth row is nine times as large as the others, and `is_long` says so.
ROWS = [
    {"id": row["id"], "is_long": is_long, "text": row["text"] * (9 if is_long else 1)}
    for row in documents(20_000, size=600)
    for is_long in [row["id"] % 4 == 0]
]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_rows(tmp_path_factory.mktemp("raw") / "a.parquet", ROWS, row_group_size=500)


@pytest.mark.parametrize("is_long", [True, False])
def test_sizes_follow_the_rows_that_are_kept(source, out, monkeypatch, is_long):
    real, with_text = Opened.read, []

    def read(self, *where):
        with_text.append("text" in (leaf.column for leaf in self.leaves))
        return real(self, *where)

    monkeypatch.setattr(Opened, "read", read)
    job = {"where": f"is_long = {is_long}", "target_gpus": 1, "max_shard_size": "4MiB"}
    planned = reshard.plan(source, **job).splits["train"]
    assert len(with_text) == 40 and sum(with_text) <= 10
    kept = [row for row in ROWS if row["is_long"] == is_long]
    assert planned.decoded_bytes == pytest.approx(sum(len(r["text"]) + 13 for r in kept), rel=0.03)
    reshard.convert(source, output=out, **job)
    assert read_rows(out) == kept and len(shard_paths(out)) == len(planned.shards)


def test_weights_stay_exact(source, out):
    job = {"where": "is_long", "balance": "id", "target_gpus": 4}
    result = reshard.convert(source, output=out, **job)
    totals = [shard.total for shard in result.splits["train"].shards]
    assert sum(totals) == sum(range(0, 20_000, 4)) and max(totals) - min(totals) < 40_000


def test_plan_and_convert_agree_on_a_file_that_only_convert_stores(source, tmp_path, out):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.write(source, source.name)
    # The first blocks keep short rows and the others long ones, so a sample would mislead.
    job = {"where": "is_long = (id > 6000)", "target_gpus": 1, "max_shard_size": "4MiB"}
    planned = reshard.plan(tmp_path / "a.zip", **job).splits["train"]
    reshard.convert(tmp_path / "a.zip", output=out, **job)
    assert shard_rows(out) == [shard.rows for shard in planned.shards]


@pytest.mark.parametrize("kind", ["post", "book"])
def test_sizes_hold_where_later_blocks_keep_another_share_of_their_rows(tmp_path, out, kind):
    """The first row group mixes posts with books, and the others hold only the kind that stays."""
    sizes = {"post": 200, "book": 30_000}
    kinds = ["post", "book"] * 300 + [kind] * (12_000_000 // sizes[kind])
    texts = [f"{index:{sizes[each]}}" for index, each in enumerate(kinds)]
    table = pa.table({"kind": kinds, "text": texts})
    with pq.ParquetWriter(tmp_path / "a.parquet", table.schema) as writer:
        writer.write_table(table[:600])
        writer.write_table(table[600:], row_group_size=len(table) // 8)
    job = {"where": f"kind = '{kind}'", "target_gpus": 1, "max_shard_size": "4MiB"}
    planned = reshard.plan(tmp_path / "a.parquet", **job).splits["train"]
    assert planned.decoded_bytes == pytest.approx(kinds.count(kind) * (sizes[kind] + 12), rel=0.03)
    reshard.convert(tmp_path / "a.parquet", output=out, **job)
    assert max(pq.read_table(path).nbytes for path in shard_paths(out)) <= 4 * 2**20
