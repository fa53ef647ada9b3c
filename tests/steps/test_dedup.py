import json
import random
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.common import codes, documents, flip, load, manifest, published, read_rows, write_rows
from support.exactness import peak_memory
from support.jobs import fault, run

import reshard
from reshard.engine import masks
from reshard.exchange import levels
from reshard.formats.parquet import reader
from reshard.steps.select import dedup
from reshard.writer.copier import GroupCopier

pytestmark = pytest.mark.usefixtures("quick")


def logged(out):
    return [json.loads(line) for line in (out / "_dropped.log").read_text().splitlines()]


def ids(out, split="train"):
    return [row["id"] for row in read_rows(out, split)]


@pytest.fixture
def corpus(tmp_path):
    """Three files of train and one of test, whose keys repeat. Returns each file's rows."""
    chance, files = random.Random(1), {}
    for index, name in enumerate(["a.parquet", "b.jsonl.gz", "c.jsonl", "test.jsonl"]):
        keys = [chance.choice([None, *[f"k{chance.randrange(900)}"] * 9]) for _ in range(300)]
        files[name] = [{"id": 300 * index + row, "key": key} for row, key in enumerate(keys)]
        write_rows(tmp_path / "raw" / name, files[name], row_group_size=70)
    return files


def expected(files, is_wanted=lambda row: True):
    """Return the ids that train keeps, and the log, worked out with a dictionary."""
    first, kept, log = {}, [], []
    for name in sorted(files, key=lambda name: name != "test.jsonl"):
        split = "test" if name == "test.jsonl" else "train"
        for position, row in enumerate(files[name]):
            if not is_wanted(row):
                continue
            here = {"split": split, "file": name, "row": position}
            matched = here if row["key"] is None else first.setdefault(row["key"], here)
            if split == "train" and matched is here:
                kept.append(row["id"])
            elif split == "train":
                log.append({"file": name, "row": position, "reason": "duplicate"})
                log[-1]["matched"] = matched
    return kept, log


@pytest.mark.parametrize("is_divided", [False, True])
def test_the_first_row_of_each_key_is_kept(tmp_path, out, corpus, monkeypatch, is_divided):
    if is_divided:  # Many masks and buckets, and several levels of spill, as with billions of rows.
        monkeypatch.setattr(masks, "MASK_ROWS", 48)
        monkeypatch.setattr(dedup, "BUCKET_ROWS", 64)
        monkeypatch.setattr(levels, "FAN_OUT", 4)
        monkeypatch.setattr(levels, "task_bytes", lambda _: 3000)
    planned = reshard.plan(tmp_path / "raw", target_gpus=4, dedup="key")
    result = reshard.convert(tmp_path / "raw", output=out, target_gpus=4, dedup="key")
    kept, log = expected(corpus)
    assert ids(out) == kept and logged(out) == log
    assert read_rows(out, "test") == corpus["test.jsonl"]
    recorded = manifest(out)
    assert planned.duplicate_rows == result.duplicate_rows == recorded["duplicate_rows"] == len(log)
    assert recorded["read_rows"] == recorded["written_rows"] + len(log) == 1200
    assert [s.rows for s in planned.splits["train"].shards] == [
        s.rows for s in result.splits["train"].shards
    ]
    assert reshard.verify(out, against=tmp_path / "raw").ok


@pytest.mark.parametrize(
    "options",
    [
        {"shuffle": True, "validation": 40},
        {"balance": "id", "validation": 0.1, "validation_key": "id"},
        {"columns": "id", "balance": "bytes"},
        {"map": lambda batch: batch, "source_column": "origin"},
    ],
    ids="+".join,
)
def test_it_follows_where_and_comes_before_the_other_steps(tmp_path, out, corpus, options):
    raw = tmp_path / "raw"
    renamed = {"rename": "key=k", "dedup": "k", "where": "id % 3 > 0"}
    reshard.convert(raw, output=out, target_gpus=2, remainder="spread", **renamed, **options)
    kept, log = expected(corpus, lambda row: row["id"] % 3)
    held = ids(out, "validation") if "validation" in options else []
    assert sorted(ids(out) + held) == kept and logged(out) == log
    steps = manifest(out)["steps"]
    assert [step["rows_in"] for step in steps[1:]] == [step["rows_out"] for step in steps[:-1]]
    assert reshard.verify(out, against=raw, map=options.get("map")).ok


def test_rows_that_a_function_made_of_one_row_are_told_apart(tmp_path, out):
    source = write_rows(tmp_path / "a.jsonl", [{"text": "a b a"}, {"text": "c b d"}])

    def words(batch):
        return {"word": [word for text in batch["text"] for word in text.split()]}

    reshard.convert(source, output=out, target_gpus=1, map=words, dedup="word")
    assert [row["word"] for row in read_rows(out)] == list("abcd")


def test_a_source_of_a_spec_may_have_a_key_of_its_own(tmp_path, out):
    for name, column, keys in [("a", "body", "xyzx"), ("b", "text", "zww")]:
        rows = [{"id": f"{name}{n}", column: key, "site": n % 2} for n, key in enumerate(keys)]
        write_rows(tmp_path / f"{name}.parquet", rows)
    (spec := tmp_path / "job.yaml").write_text(
        "sources:\n"
        "  a: {path: a.parquet, rename: {body: text}}\n"
        "  b: {path: b.parquet, dedup: site}\n"
        "dedup: text\n"
    )
    assert reshard.convert(spec=spec, output=out, target_gpus=1).duplicate_rows == 3
    assert ids(out) == ["a0", "a1", "a2", "b1"]
    assert [line["row"] for line in logged(out)] == [3, 0, 2]


NAN = float("nan")
KEYS = {
    "text": (["", "a", "A", "a ", "a", "", None, None], [0, 1, 2, 3, 6, 7]),
    "integers": ([0, -1, 2**63 - 1, 0, None], [0, 1, 2, 4]),
    "floats": ([0.0, -0.0, NAN, -NAN, 1.5], [0, 2, 4]),
    "booleans": ([True, False, True], [0, 1]),
    "decimals": ([Decimal(1), Decimal(2**70), Decimal(2**70)], [0, 1]),
    "lists": ([[1, 2], [2, 1], [], [None], [0], [1, 2], [], None], [0, 1, 2, 3, 4, 7]),
    "nested": ([[["a"], ["b"]], [["a", "b"]], [["ab"]], [["a", "b"]], [[], []]], [0, 1, 2, 4]),
    "structs": ([{"a": 1, "b": None}, {"a": None, "b": 1}, {"a": 1, "b": None}], [0, 1]),
}


@pytest.mark.parametrize("name", KEYS)
def test_keys_of_every_type(tmp_path, out, name):
    keys, kept = KEYS[name]
    source = tmp_path / "a.parquet"
    pq.write_table(pa.table({"id": range(len(keys)), "key": keys}), source, row_group_size=3)
    reshard.convert(source, output=out, target_gpus=1, dedup="key")
    assert ids(out) == kept


def test_a_key_of_several_columns_is_null_only_if_all_are(tmp_path, out):
    pairs = [("a", "bc"), ("ab", "c"), ("a", None), (None, "a"), ("a", None), *[(None, None)] * 2]
    rows = [{"id": n, "x": x, "meta": {"y": y, "z": n}} for n, (x, y) in enumerate(pairs)]
    source = write_rows(tmp_path / "a.parquet", rows)
    reshard.convert(source, output=out, target_gpus=1, dedup="x,meta.y")
    assert ids(out) == [0, 1, 2, 3, 5, 6]


def test_wrong_columns_and_missing_splits_are_explained(tmp_path, out):
    source = write_rows(tmp_path / "a.jsonl", documents(3) * 2)
    with pytest.raises(reshard.UsageError, match="`dedup` names `txt`"):
        reshard.plan(source, target_gpus=1, dedup="txt")
    result = reshard.convert(split={"test": source}, output=out, target_gpus=1, dedup="text")
    assert "no-train-split" in codes(result, "warning") and result.written_rows == 6
    with pytest.raises(reshard.UsageError, match="only rows of train"):  # A job would train on it.
        reshard.plan(split={"train_sft": source}, target_gpus=1, dedup="text")


def test_only_keys_are_decoded_and_whole_groups_are_copied(tmp_path, out, monkeypatch):
    rows = documents(800, size=1000)
    rows[250]["id"] = 3
    source = write_rows(tmp_path / "a.parquet", rows, row_group_size=200, compression="zstd")
    decoded, copied, read, copy = [], [], reader.Opened.read, GroupCopier.copy

    def reading(handle, block, *rest):
        decoded.append((block.start, len(handle.leaves)))
        return read(handle, block, *rest)

    def copying(copier, handle, block):
        copied.append(block.start)
        return copy(copier, handle, block)

    monkeypatch.setattr(reader.Opened, "read", reading)
    monkeypatch.setattr(GroupCopier, "copy", copying)
    reshard.convert(source, output=out, target_gpus=1, dedup="id")
    assert decoded == [(0, 1), (1, 1), (2, 1), (3, 1), (1, 2)] and copied == [0, 2, 3]
    assert read_rows(out) == rows[:250] + rows[251:]


def test_dropping_many_tiny_rows_does_not_make_shards_too_large(tmp_path, out):
    rows = [row for each in documents(300, size=2000) for row in [each, *[{"text": ""}] * 9]]
    source = write_rows(tmp_path / "a.parquet", rows)
    result = reshard.convert(
        source, output=out, target_gpus=1, dedup="text", max_shard_size="250KB"
    )
    assert len(result.splits["train"].shards) == 3 and "oversized-shard" not in codes(result)


def test_the_log_is_verified_repaired_replaced_and_never_data(tmp_path, out, corpus):
    raw, log = tmp_path / "raw", out / "_dropped.log"
    reshard.convert(raw, output=out, target_gpus=2, dedup="key")
    whole = published(out)
    assert list(load(out)["train"]["id"]) == expected(corpus)[0]
    assert reshard.scan(out).splits["train"].rows == len(ids(out))
    flip(log)
    (out / "data/train-00001-of-00002.parquet").unlink()
    with pytest.raises(reshard.VerificationError) as failure:
        reshard.verify(out)
    assert "_dropped.log" in failure.value.result.damaged
    assert len(reshard.verify(out, against=raw, repair=True).repaired) == 2
    assert published(out) == whole
    reshard.convert(raw, output=out, target_gpus=2, dedup="id", overwrite=True)
    assert not log.exists() and manifest(out)["dropped_xxh3_128"] is None


@pytest.mark.parametrize(
    ("killed_at", "torn", "hashes_again"),
    [
        (r"replace .*spill/dropped/buckets", None, False),
        (r"replace .*spill/dropped/0/0", "*.spill/keys/0/0", True),
        (r"replace .*/shards/", None, False),
        (r"replace .*/shards/", "*.0", True),
    ],
)
@pytest.mark.slow
def test_a_killed_job_keeps_the_work_that_is_whole(
    tmp_path, out, corpus, killed_at, torn, hashes_again
):
    words = ["convert", tmp_path / "raw", "-o", out, "--target-gpus", 2, "--dedup", "key"]
    run(*words, faults=[fault("kill-all", killed_at)], status=-9)
    if torn:
        flip(next(out.glob(f".reshard/job/*/segments/{torn}")))
    resumed = run(*words, faults=[])
    steps = [step["step"] for step in resumed.trace]
    assert any(" replace " in step and ".spill/keys/" in step for step in steps) == hashes_again
    assert "--dedup drops" in resumed.stdout and "_dropped.log" in resumed.stdout
    reshard.convert(tmp_path / "raw", output=tmp_path / "again", target_gpus=2, dedup="key")
    assert published(tmp_path / "again") == published(out)


@pytest.mark.slow
def test_memory_does_not_grow_when_one_key_fills_the_data(tmp_path, out):
    def peak(rows):
        source = tmp_path / f"{rows}.parquet"
        pq.write_table(pa.table({"key": pa.repeat(7, rows)}), source, row_group_size=10**8)
        words = ["-o", out, "--target-gpus", 1, "--jobs", 1, "--dedup", "key", "--overwrite"]
        return peak_memory("convert", source, *words)

    assert peak(6_000_000) < min(1.2 * peak(2_000_000), 512 * 2**20)
    assert manifest(out)["written_rows"] == 1
