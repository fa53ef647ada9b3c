import json
import subprocess
import sys

import pyarrow.parquet as pq
import pytest
import xxhash
from support.common import (
    documents,
    load,
    manifest,
    published,
    read_rows,
    run,
    run_json,
    shard_paths,
    shard_rows,
    write_rows,
)

import reshard

TRAIN, TEST = documents(7473), documents(1319, start=10_000)


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job") / "raw"
    write_rows(folder / "train-0.jsonl", TRAIN[:5000])
    write_rows(folder / "train-1.jsonl.gz", TRAIN[5000:5003])
    write_rows(folder / "train-2.jsonl.zst", TRAIN[5003:6000])
    write_rows(folder / "train-3.parquet", TRAIN[6000:], row_group_size=100)
    write_rows(folder / "test.jsonl", TEST)
    return folder


@pytest.fixture(scope="module")
def converted(raw):
    out = raw.parent / "out"
    return out, run_json(
        "convert", raw, "-o", out, "--target-gpus", 8, "--workers", 16, "--remainder", "spread"
    )


def test_every_value_loads_in_order_streaming_or_not(converted):
    out, _ = converted
    for streaming in (False, True):
        loaded = load(out, streaming=streaming)
        assert {name: list(rows) for name, rows in loaded.items()} == {"train": TRAIN, "test": TEST}


def test_shards_fit_the_topology_and_differ_by_one_row_at_most(converted):
    out, _ = converted
    assert sorted(shard_rows(out)) == [58] * 79 + [59] * 49
    assert sorted(shard_rows(out, "test")) == [10] * 89 + [11] * 39


def test_manifest_describes_exactly_the_files(converted):
    out, printed = converted
    written = manifest(out)
    assert (written["format_version"], written["rejected_rows"]) == (3, 0)
    assert printed["splits"] == written["splits"]
    for name, split in written["splits"].items():
        assert [(s["path"], s["rows"], s["bytes"], s["xxh3_128"]) for s in split["shards"]] == [
            (
                f"data/{name}-{index:05}-of-00128.parquet",
                pq.read_metadata(path).num_rows,
                path.stat().st_size,
                xxhash.xxh3_128_hexdigest(path.read_bytes()),
            )
            for index, path in enumerate(shard_paths(out, name))
        ]
    assert len(published(out)) == 2 * 128 + 2
    assert str(out.parent) not in json.dumps(written)


def test_convert_writes_what_plan_said_and_plan_writes_nothing(raw, converted):
    before = sorted(raw.parent.rglob("*"))
    planned = run_json(
        "plan", raw, "--target-gpus", 8, "--workers", 16, "--remainder", "spread", cwd=raw.parent
    )
    assert sorted(raw.parent.rglob("*")) == before
    assert {name: split["shards"] for name, split in planned["splits"].items()} == {
        name: [{"path": shard["path"], "rows": shard["rows"]} for shard in split["shards"]]
        for name, split in converted[1]["splits"].items()
    }


def test_scan_reports_files_rows_and_schema(raw):
    scanned = run_json("scan", raw)
    assert {name: split["rows"] for name, split in scanned["splits"].items()} == {
        "train": 7473,
        "test": 1319,
    }
    assert scanned["schema"] == {"id": "int64", "text": "string"}
    assert [file["rows"] for file in scanned["files"]] == [1319, 5000, 3, 997, 1473]


def test_bytes_do_not_depend_on_jobs_or_on_where_the_sources_lie(raw, converted, tmp_path, out):
    (tmp_path / "moved").mkdir()
    for path in raw.iterdir():
        (tmp_path / "moved" / path.name).write_bytes(path.read_bytes())
    reshard.convert(
        tmp_path / "moved", output=out, target_gpus=8, workers=16, remainder="spread", jobs=3
    )
    assert published(out) == published(converted[0])


def test_a_missing_shard_raises_instead_of_streaming_short(raw, out):
    reshard.convert(raw, output=out, target_gpus=4)
    shard_paths(out)[2].unlink()
    with pytest.raises(FileNotFoundError):
        list(load(out, streaming=True)["train"])


def test_default_output_is_named_after_the_source(raw, tmp_path):
    printed = run("convert", raw / "train-1.jsonl.gz", "--target-gpus", 1, cwd=tmp_path)
    assert read_rows(tmp_path / "train-1-resharded") == TRAIN[5000:5003]
    assert "rows to train-1-resharded" in printed.stdout
    assert printed.stderr == ""  # No progress bar in a log.


def test_a_script_needs_no_main_guard_and_prints_nothing(raw, tmp_path, out):
    script = tmp_path / "script.py"
    script.write_text(
        "import reshard\n"
        f"result = reshard.convert([{str(raw)!r}], output='out', target_gpus=2, workers=0)\n"
        "assert isinstance(result, reshard.ConvertResult) and result.splits['test'].rows == 1319\n"
        f"assert reshard.verify('out', against={str(raw)!r}).ok\n"
    )
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert (shard_rows(out), shard_rows(out, "train_remainder")) == ([3736, 3736], [1])


def test_a_bad_line_is_named_and_leaves_nothing(tmp_path, out):
    source = write_rows(tmp_path / "rows.jsonl", documents(60_000, size=80))
    with source.open("a") as file:
        file.write('{"id": oops}\n{"id": 1}\n')
    error = run("convert", source, "-o", out, "--target-gpus", 4, status=1).stderr
    assert "rows.jsonl, line 60,001" in error and "--on-error skip" in error
    assert not out.exists()
