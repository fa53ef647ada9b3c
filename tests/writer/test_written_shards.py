import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.common import (
    codes,
    documents,
    flip,
    manifest,
    read_rows,
    read_table,
    shard_paths,
    write_rows,
)

import reshard
from reshard.columnar.hashing import Fingerprint
from reshard.model.options import Options
from reshard.model.schema import DataType, struct
from reshard.writer.readback import read_back
from reshard.writer.shard import ShardWriter

pytestmark = pytest.mark.usefixtures("quick")


def chunks(path):
    group = pq.read_metadata(path).row_group(0)
    return {chunk.path_in_schema: chunk for chunk in map(group.column, range(group.num_columns))}


def test_row_groups_stay_under_the_cap_except_for_one_larger_row(tmp_path, out):
    chance = random.Random(0)
    rows = [
        {"text": "x" * int(chance.lognormvariate(6, 1.5)), "ids": [1] * chance.randrange(99)}
        for _ in range(3000)
    ]
    rows[1500]["text"] = "y" * 200_000
    reshard.convert(
        write_rows(tmp_path / "a.jsonl", rows), output=out, target_gpus=2, row_group_size=50_000
    )
    files = [pq.ParquetFile(path) for path in shard_paths(out)]
    groups = [file.read_row_group(i) for file in files for i in range(file.num_row_groups)]
    assert all(group.nbytes <= 50_000 or len(group) == 1 for group in groups)
    assert sum(group.nbytes for group in groups) / len(groups) > 35_000
    assert read_rows(out) == rows


def test_bytes_do_not_depend_on_how_the_source_is_batched(tmp_path):
    table, written = pa.Table.from_pylist(documents(30_000, size=200)), []
    for size in (777, 30_000):
        with pa.ipc.new_stream(tmp_path / f"{size}.arrow", table.schema) as sink:
            sink.write_table(table, size)
        out = tmp_path / str(size)
        reshard.convert(
            tmp_path / f"{size}.arrow", output=out, target_gpus=3, row_group_size="300KB"
        )
        written.append([path.read_bytes() for path in shard_paths(out)])
    assert written[0] == written[1]


def test_pages_have_checksums(tmp_path, out):
    source = write_rows(tmp_path / "a.jsonl", documents(500))
    reshard.convert(source, output=out, target_gpus=1, compression="none")
    (path,) = shard_paths(out)
    flip(path)
    with pytest.raises(OSError, match="CRC"):
        pq.read_table(path, page_checksum_verification=True)


def test_each_column_gets_the_encoding_that_suits_it(tmp_path, out):
    rows = [row | {"lang": "en", "ids": [row["id"], 7]} for row in documents(400, size=900)]
    reshard.convert(write_rows(tmp_path / "a.jsonl", rows), output=out, target_gpus=1)
    found = chunks(shard_paths(out)[0])
    assert not found["text"].has_dictionary_page and not found["text"].is_stats_set
    assert found["lang"].has_dictionary_page
    assert (found["id"].statistics.min, found["id"].statistics.max) == (0, 399)
    assert set(found["ids.list.element"].encodings) == {"PLAIN", "RLE"}
    assert {chunk.compression for chunk in found.values()} == {"ZSTD"}


@pytest.mark.parametrize(
    ("asked", "stored"), [("auto", "UNCOMPRESSED"), ("zstd:5", "ZSTD"), ("snappy", "SNAPPY")]
)
def test_media_is_compressed_only_on_request(tmp_path, out, asked, stored):
    import datasets

    cells = {"image": [{"bytes": bytes([n]) * 999, "path": None} for n in range(9)]}
    datasets.Dataset.from_dict(cells, datasets.Features(image=datasets.Image())).save_to_disk(
        tmp_path / "saved"
    )
    reshard.convert(tmp_path / "saved", output=out, target_gpus=1, compression=asked)
    assert chunks(shard_paths(out)[0])["image.bytes"].compression == stored
    assert read_table(out).to_pydict() == cells


def test_a_shard_that_turns_out_over_its_cap_gets_a_warning_and_no_new_plan(tmp_path, out):
    rows = [{"text": "x" * 9}] * 99 + [{"text": "y" * 50_000}]
    source, options = (
        write_rows(tmp_path / "a.jsonl", rows),
        {"target_gpus": 2, "max_shard_size": 20_000, "num_shards": 2},
    )
    result = reshard.convert(source, output=out, **options)
    assert "oversized-shard" in codes(result, "warning")
    assert [shard["rows"] for shard in manifest(out)["splits"]["train"]["shards"]] == [50, 50]


def test_strict_does_not_publish_a_shard_whose_size_the_footer_hid(tmp_path, out):
    rows = [{"text": "x"}] * 100 + documents(100, size=400)  # One row group, heavy at its end.
    source = write_rows(tmp_path / "a.parquet", [{"text": row["text"]} for row in rows])
    options = {"target_gpus": 2, "max_shard_size": 30_000, "strict": True}
    assert not reshard.plan(source, **options).findings
    with pytest.raises(reshard.PlanError) as refusal:
        reshard.convert(source, output=out, **options)
    assert codes(refusal.value) == ["oversized-shard", "strict"] and not shard_paths(out)


def test_read_back_refuses_a_shard_that_is_not_what_went_in(tmp_path):
    writer = ShardWriter(struct({"n": DataType("int64")}), Options(compression="none"))
    path, other = tmp_path / "shard", tmp_path / "other"

    def write(where, numbers):
        return writer.write(str(where), [pa.record_batch([numbers], writer.schema)], False, id)

    written = write(path, np.arange(5000))
    shard, doubts = read_back(str(path), "shard", written, writer, id)
    assert shard.rows == 5000 and not doubts.warnings()
    write(other, np.arange(5000)[::-1].copy())
    with pytest.raises(reshard.OutputError, match="other values"):
        read_back(str(other), "shard", written, writer, id)
    flip(path)
    with pytest.raises(reshard.OutputError, match="does not decode"):
        read_back(str(path), "shard", written, writer, id)


def test_fingerprint_sees_values_nulls_and_boundaries_but_not_batches():
    def fingerprint(rows, cut):
        batch, digest = pa.record_batch({"a": pa.array(rows, pa.list_(pa.string()))}), Fingerprint()
        digest.update(batch[:cut])
        digest.update(batch[cut:])
        return digest.hexdigest()

    variants = [
        [["ab", "c"], [], None],
        [["a", "bc"], [], None],
        [["ab"], ["c"], None],
        [["ab", "c"], None, []],
        [["ab", "c"], [None], None],
        [["ab", "c"], [""], None],
    ]
    digests = [{fingerprint(rows, cut) for cut in range(4)} for rows in variants]
    assert all(len(own) == 1 for own in digests)
    assert len(set.union(*digests)) == len(variants)
