"""Each fault of a layout is named with its numbers, and the printed command cures it."""

import shlex

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.common import codes, documents, write_rows
from support.jobs import run, run_json
from support.layouts import write_layout

import reshard

pytestmark = pytest.mark.usefixtures("quick")

MIB = 2**20


def repeated(rows, size):
    """Long values that take next to no room in memory or on disk."""
    return pa.DictionaryArray.from_arrays(pa.array([0] * rows, pa.int32()), ["x" * size])


def write_column(path, column, **settings):
    path.parent.mkdir(exist_ok=True)
    pq.write_table(pa.table({"text": column}), path, store_schema=False, **settings)


def large_files(raw):
    for name in "ab":
        write_column(raw / f"{name}.parquet", repeated(640, MIB // 10), row_group_size=20)


def giant_group(raw):
    write_column(raw / "a.parquet", repeated(1_400, MIB // 10))


def overflowing_group(raw):
    write_column(raw / "a.parquet", pa.ListArray.from_arrays(range(4_201), repeated(4_200, 2**19)))


def long_line(raw):
    write_rows(raw / "a.jsonl", [*documents(9), {"id": 9, "text": "x" * 1_200_000}])


def saved(raw):
    datasets.Dataset.from_list(documents(10)).save_to_disk(raw)


CASES = {
    "100 files on 8 GPUs": (
        lambda raw: write_layout(raw, [16] * 100),
        "--target-gpus 8 --workers 2",
        "shards-not-divisible",
        "100 files, which 8 GPUs cannot share equally. Every rank reads every file",
    ),
    "24 files for 128 workers": (
        lambda raw: write_layout(raw, [21] * 24),
        "--target-gpus 8 --workers 16",
        "too-few-shards",
        "24 files for 128 workers (8 GPUs × 16), so 13 of each GPU's 16 sit idle",
    ),
    "ranks 412 steps apart": (
        lambda raw: write_layout(raw, [8 * 100, 8 * 512 - 3]),
        "--target-gpus 2 --batch-size 8",
        "uneven-shards",
        "ranks finish 412 steps apart (100 to 512)",
    ),
    "one of several world sizes": (
        lambda raw: write_layout(raw, [25] * 8),
        "--target-gpus 4,6 --batch-size 3 --drop-last",
        "shards-not-divisible",
        "which 6 GPUs cannot share",
    ),
    "more than the node's memory": (
        large_files,
        "--target-gpus 2 --node-memory 400MiB",
        "loader-memory",
        "over the 400 MiB of --node-memory",
    ),
    "files over the cap": (
        large_files,
        "--target-gpus 2 --max-shard-size 16MiB",
        "oversized-shard",
        "holds 64 MiB uncompressed, over the limit of 16 MiB",
    ),
    "a row group that stalls": (
        giant_group,
        "--target-gpus 1",
        "oversized-row-group",
        "has a row group of 140 MiB uncompressed",
    ),
    "a row group that overflows": (
        overflowing_group,
        "--target-gpus 1 --quick",
        "oversized-row-group",
        "Nested data conversions not implemented",
    ),
    "a long line": (long_line, "--target-gpus 1", "long-line", "has a line of 1.14 MiB"),
    "save_to_disk": (saved, "--target-gpus 1", "save-to-disk-layout", "load_from_disk"),
}


def cure(finding, cwd):
    """Run the command as it was printed, and return its output folder."""
    program, *words = shlex.split(finding["fix"].partition("un: ")[2])
    assert program == "reshard"
    return run_json(*words, cwd=cwd)["output"]


@pytest.mark.parametrize(("write", "flags", "code", "words"), CASES.values(), ids=CASES)
@pytest.mark.slow
def test_a_fault_is_explained_and_its_cure_passes_a_strict_scan(
    tmp_path, write, flags, code, words
):
    write(tmp_path / "raw data")
    report = run_json("scan", "raw data", *flags.split(), "--strict", cwd=tmp_path, status=1)
    (finding,) = [finding for finding in report["findings"] if finding["code"] == code]
    assert words in finding["message"]

    out = cure(finding, tmp_path)
    after = run_json("scan", out, *flags.split(), "--strict", cwd=tmp_path)
    assert after["splits"]["train"]["rows"] == report["splits"]["train"]["rows"]
    assert after["loader"]["before"]["equal_steps"]


def test_the_cure_keeps_the_choice_of_files_splits_rows_and_columns(tmp_path):
    write_layout(tmp_path / "a", [10, 20, 30])
    write_layout(tmp_path / "b", [7])
    flags = ["--split", "train=a", "--split", "check=b", "--exclude", "*2.parquet"]
    flags += ["--where", "id >= 2", "--columns", "id", "--target-gpus", 2]
    report = run_json("scan", *flags, cwd=tmp_path)
    after = run_json("scan", cure(report["findings"][0], tmp_path), cwd=tmp_path)
    assert {name: split["rows"] for name, split in after["splits"].items()} == {
        "train": 28,
        "check": 5,
    }
    assert list(after["schema"]) == ["id"]


def test_the_long_line_finding_quotes_the_error_that_datasets_raises(tmp_path):
    long_line(tmp_path)
    (finding,) = reshard.scan(tmp_path).findings
    quoted = finding.message.split('"')[1::2]
    with pytest.raises(pa.ArrowInvalid, match="|".join(quoted)):
        list(datasets.load_dataset(str(tmp_path), split="train", streaming=True))


def test_a_poor_fit_is_only_a_warning_without_strict(tmp_path):
    done = run("scan", write_layout(tmp_path, [9, 8, 8, 8]), "--target-gpus", 2, "--batch-size", 4)
    shown = " ".join((done.stdout + done.stderr).split())
    assert "ranks finish 1 step apart" in shown
    assert "reshard convert" in shown


def test_a_layout_that_fits_has_no_findings(tmp_path):
    assert not reshard.scan(write_layout(tmp_path, [9] * 8), target_gpus=4, workers=2).findings


def test_held_out_rows_pass_a_strict_scan_and_return_to_train(tmp_path, out):
    raw = write_layout(tmp_path / "raw", [103])
    write_layout(raw, [3], name="test")
    first = reshard.convert(raw, output=out, target_gpus=4, workers=2, remainder="hold-out")
    assert {name: split.rows for name, split in first.splits.items()} == {
        "train": 96,
        "train_remainder": 7,
        "test": 3,
    }
    assert not codes(reshard.scan(out, target_gpus=4, workers=2, strict=True), "warning")
    again = reshard.plan(out, target_gpus=1)
    assert {name: split.rows for name, split in again.splits.items()} == {"train": 103, "test": 3}
