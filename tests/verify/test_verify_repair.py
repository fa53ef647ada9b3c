import os
import shutil
import signal
from dataclasses import replace

import pyarrow.parquet as pq
import pytest
import xxhash
from support.common import (
    codes,
    documents,
    flip,
    load,
    manifest,
    published,
    read_rows,
    read_table,
    shard_paths,
    write_rows,
)
from support.inline import in_process
from support.jobs import SHARD, fault, run, run_json
from support.outputs import CLEAN, hidden, inodes, reset

import reshard
from reshard.steps import order


def repair(out, raw, **settings):
    return run_json("verify", out, "--against", raw, "--repair", **settings)


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--shuffle"],
        ["--workers", 3, "--remainder", "hold-out", "--shuffle"],
        ["--validation", 0.2, "--validation-key", "text"],
        ["--balance", "bytes"],
        ["--balance", "id", "--shuffle"],
        ["--where", "id % 3 > 0", "--source-column", "origin", "--compression", "snappy"],
        ["--batch-size", 7, "--row-group-size", "1KiB"],
    ],
    ids=lambda options: " ".join(map(str, options)),
)
def test_repair_rewrites_only_the_damaged_shards_to_their_original_bytes(raw, out, options):
    run("convert", raw, "-o", out, "--target-gpus", 4, *options)
    original, before = published(out), inodes(out)
    train = shard_paths(out)
    damaged = {train[0], train[2], shard_paths(out, "test")[-1], *out.glob("data/[rv]*-00000-*")}
    for index, shard in enumerate(sorted(damaged)):
        [flip, os.unlink, lambda path: os.truncate(path, 9)][index % 3](shard)
    report = repair(out, raw)
    assert sorted(report["repaired"]) == sorted(f"data/{shard.name}" for shard in damaged)
    assert published(out) == original
    rewritten = {path for path, inode in inodes(out).items() if inode != before[path]}
    assert (rewritten, hidden(out)) == (damaged, CLEAN)


def test_copied_row_groups_are_repaired_too(tmp_path, out):
    rows = documents(3000, size=1000)
    source = write_rows(tmp_path / "a.parquet", rows, row_group_size=400, compression="zstd")
    run("convert", source, "-o", out, "--target-gpus", 3)
    original = published(out)
    flip(shard_paths(out)[1])
    repair(out, source)
    assert published(out) == original


def test_the_card_and_the_rejected_rows_are_repaired_and_a_licence_is_kept(raw, out):
    with open(raw / "train-a.jsonl", "a") as file:
        file.write("{broken\n")
    run("convert", raw, "-o", out, "--target-gpus", 2, "--on-error", "skip")
    original = published(out)
    for name in ("README.md", "_rejected.log", *(f"data/{n}" for n in os.listdir(out / "data"))):
        (out / name).unlink()
    (out / "data").rmdir()
    assert len(repair(out, raw)["repaired"]) == 6
    assert published(out) == original

    flip(out / "_rejected.log")
    card = original["README.md"].replace(b"configs:", b"license: mit\nconfigs:") + b"Caf\xe9\n"
    (out / "README.md").write_bytes(card.replace(b"int64", b"int8"))
    assert repair(out, raw)["repaired"] == ["README.md", "_rejected.log"]
    assert (out / "README.md").read_bytes() == card.replace(b"\xe9", b"\\xe9")
    assert load(out).num_rows == {"train": 400, "test": 40}


def test_repair_leaves_an_extra_file_and_still_fails(converted, raw):
    (converted / "data/mine.parquet").write_text("mine")
    flip(shard_paths(converted)[0])
    report = repair(converted, raw, status=1)
    assert (codes(report), len(report["repaired"])) == (["stray-file"], 1)
    assert (converted / "data/mine.parquet").exists()


def _same_size(rows):
    rows[10]["id"] = 99


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (_same_size, "the content has changed in train-a.jsonl."),
        (lambda rows: rows[10].update(text=""), "train-a.jsonl had"),
        (lambda rows: rows.pop(), "train-a.jsonl had"),
        (lambda rows: rows[199].update(more=1), "train-a.jsonl had"),
    ],
)
def test_repair_from_a_changed_source_replaces_nothing_and_names_it(converted, raw, change, words):
    change(rows := documents(200))
    write_rows(raw / "train-a.jsonl", rows)
    flip(shard_paths(converted)[0])
    flip(shard_paths(converted)[7])  # This one could be rebuilt.
    before = inodes(converted)
    report = repair(converted, raw, status=1)
    assert codes(report) == ["corrupt", "corrupt", "source-changed"]
    assert words in report["findings"][-1]["message"]
    assert (report["repaired"], inodes(converted)) == ([], before)


@pytest.fixture
def older(raw, out, monkeypatch):
    """An output of a pyarrow that encoded the same values as other bytes."""

    class Older(pq.ParquetWriter):
        def __init__(self, *arguments, **settings):
            super().__init__(*arguments, **settings | {"data_page_version": "2.0"})

    with monkeypatch.context() as patch, in_process():
        patch.setattr(pq, "ParquetWriter", Older)
        patch.setattr("pyarrow.__version__", "1.0")
        reshard.convert(raw, output=out, target_gpus=2, shuffle=True)
    return out


def test_a_shard_with_other_bytes_and_the_same_values_is_accepted_and_recorded(older, raw):
    rows, before, shard = read_rows(older), published(older), shard_paths(older)[0]
    flip(shard)
    assert repair(older, raw)["repaired"] == [f"data/{shard.name}"]
    changed = {name for name, _ in published(older).items() ^ before.items()}
    assert changed == {f"data/{shard.name}", "manifest.json", "README.md"}
    record = manifest(older)["splits"]["train"]["shards"][0]
    data = shard.read_bytes()
    assert (record["bytes"], record["xxh3_128"]) == (len(data), xxhash.xxh3_128_hexdigest(data))
    assert run_json("verify", older, "--level", "rows")["ok"]
    assert list(load(older)["train"]) == rows


def test_other_values_replace_nothing_whatever_the_versions(older, raw):
    _same_size(rows := documents(200))
    write_rows(raw / "train-a.jsonl", rows)
    for shard in shard_paths(older):
        flip(shard)
    before = inodes(older)
    message = repair(older, raw, status=1)["findings"][-1]["message"]
    assert "the content has changed" in message and "pyarrow was version 1.0" in message
    assert inodes(older) == before


@pytest.mark.slow
def test_a_killed_repair_that_records_new_hashes_harms_nothing(older, raw, tmp_path):
    rows, shard = read_rows(older), shard_paths(older)[0]
    shard.unlink()
    damaged = shutil.copytree(older, tmp_path / "damaged")
    command = ["verify", older, "--against", raw, "--repair", "--jobs", 1]
    for name in (shard.name, "README.md", "manifest.json"):
        reset(older, damaged)
        run(*command, faults=[fault("kill-all", f"replace .*/{name}$")], status=-signal.SIGKILL)
        assert set(run_json("verify", older, status=1)["damaged"]) <= {
            f"data/{shard.name}",
            "README.md",
        }
        run(*command)
        assert run_json("verify", older, "--level", "rows")["ok"]
        assert (read_rows(older), hidden(older)) == (rows, CLEAN)


@pytest.mark.parametrize("in_tmp_dir", [False, True])
@pytest.mark.parametrize("moment", [SHARD, "driver rmdir "], ids=["writing", "tidying"])
@pytest.mark.parametrize("then", ["repair", "convert"])
@pytest.mark.slow
def test_the_next_run_removes_a_killed_repairs_spill(raw, out, tmp_path, in_tmp_dir, moment, then):
    convert = ["convert", raw, "-o", out, "--target-gpus", 2, "--shuffle"]
    run(*convert)
    flip(shard_paths(out)[0])
    (tmp := tmp_path / "tmp").mkdir()
    command = ["verify", out, "--against", raw, "--repair", *["--tmp-dir", tmp] * in_tmp_dir]
    run(*command, faults=[fault("kill-all", moment)], status=-signal.SIGKILL)
    assert list(tmp_path.rglob("reshard-spill-*"))
    repair(out, raw) if then == "repair" else run(*convert)
    assert (list(tmp_path.rglob("reshard-spill-*")), hidden(out)) == ([], CLEAN)


def test_the_manifests_schema_holds_where_another_version_inferred_it(raw, out, monkeypatch):
    real, source = order.build_catalog, raw / "train-a.jsonl"
    with monkeypatch.context() as patch, in_process():
        patch.setattr("reshard.output.identity.__version__", "0.2.1")
        patch.setattr(
            "reshard.steps.order.build_catalog",
            lambda files, given, *rest: real(files, replace(given, types={"id": "float64"}), *rest),
        )
        reshard.convert(source, output=out, target_gpus=2)
    assert read_table(out).schema.field("id").type == "double"
    original = published(out)
    flip(shard_paths(out)[0])
    assert codes(repair(out, source)) == ["recorded-schema"]
    assert published(out) == original


@pytest.mark.slow
def test_a_repair_that_is_killed_at_any_step_harms_nothing_and_can_be_run_again(converted, raw):
    original, shards = published(converted), shard_paths(converted)[:2]
    for number in range(1, 100):
        for shard in shards:
            flip(shard)
        faults = [fault("kill-all", " (replace|rmdir) ", number)]
        job = run("verify", converted, "--against", raw, "--repair", faults=faults, status=None)
        changed = published(converted).items() ^ original.items()
        assert {name for name, _ in changed} <= {f"data/{shard.name}" for shard in shards}
        repair(converted, raw)
        assert (published(converted), hidden(converted)) == (original, CLEAN)
        if job.status != -signal.SIGKILL:
            break
    assert (job.status, number > 6) == (0, True)


def test_repair_needs_a_source(converted):
    assert "--against" in run("verify", converted, "--repair", status=2).stderr
