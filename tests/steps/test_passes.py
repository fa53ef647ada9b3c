import pytest
from support.common import documents, published, write_rows
from support.inline import in_process

import reshard
from reshard.engine.pass_runner import PassRunner
from reshard.formats import streams

JOBS = [
    {"where": "id % 3 > 0"},
    {"where": "id % 3 > 0", "validation": 0.2, "validation_key": "text"},
    {"validation": 50, "shuffle": True, "balance": "bytes"},
    {"add": "n=id + 1", "map": lambda batch: batch, "validation": 0.1},
    {"dedup": "text", "validation": 50},
]


@pytest.mark.parametrize("options", JOBS, ids=lambda options: "+".join(options))
def test_a_compressed_source_is_decompressed_at_most_twice(tmp_path, out, monkeypatch, options):
    source = write_rows(tmp_path / "a.jsonl.zst", documents(20_000, size=200))
    real, sizes = streams.inflated, []

    def counting(*arguments):
        for piece in real(*arguments):
            sizes.append(len(piece))
            yield piece

    monkeypatch.setattr(streams, "inflated", counting)
    with in_process():
        reshard.convert(source, output=out, target_gpus=4, **options)
    size = write_rows(tmp_path / "a.jsonl", documents(20_000, size=200)).stat().st_size
    assert size < sum(sizes) < 2.1 * size  # The format is told from the first 64 KiB.


def test_the_bytes_are_the_same_where_the_disk_has_no_room_for_segments(tmp_path, out, monkeypatch):
    source = write_rows(tmp_path / "a.jsonl.gz", documents(3000))
    options = {"target_gpus": 2, "max_shard_size": "16KiB", **JOBS[1]}
    with in_process():
        reshard.convert(source, output=out, **options)
        monkeypatch.setattr(PassRunner, "has_room", lambda *_: False)
        reshard.convert(source, output=tmp_path / "again", **options)
    assert published(tmp_path / "again") == published(out)


@pytest.mark.parametrize(
    "options",
    [
        {"where": "id >= 100"},
        {"filter": lambda batch: [number >= 100 for number in batch["id"]]},
        {"dedup": "text"},
    ],
    ids=lambda options: "+".join(options),
)
@pytest.mark.parametrize("train", ["train", "train_sft"])
def test_a_job_that_leaves_rows_only_outside_train_is_refused(tmp_path, out, options, train):
    if "dedup" in options and train != "train":
        options = {"where": "id >= 100", **options}
    write_rows(tmp_path / f"raw/data/{train}-00000-of-00001.jsonl", [{"id": 1, "text": "a"}])
    write_rows(tmp_path / "raw/data/test-00000-of-00001.jsonl", [{"id": 100, "text": "a"}])
    with in_process(), pytest.raises(reshard.ReshardError, match=f"No row is left in {train},"):
        reshard.convert(tmp_path / "raw", output=out, target_gpus=1, **options)
