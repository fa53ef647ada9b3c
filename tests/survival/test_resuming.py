import os
import re
import shutil
import signal
import tempfile

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.common import (
    codes,
    documents,
    flip,
    load,
    published,
    read_rows,
    shard_paths,
    write_rows,
)
from support.jobs import SHARD, Job, fault, run, run_json
from support.outputs import CLEAN, assert_whole_or_unloadable, hidden, ids_of, inodes


def interrupt(sample, out, *options, at=SHARD, nth=6):
    """By default, five shards have their receipts."""
    faults = [fault("kill-all", at, nth)]
    run(*sample.command(out, "--jobs", 1, *options), faults=faults, status=-signal.SIGKILL)


def steps(job, pattern):
    return [step["step"] for step in job.trace if re.search(pattern, step["step"])]


def test_finished_shards_and_scanning_are_not_repeated_even_with_other_jobs(sample, out):
    interrupt(sample, out)
    staged = inodes(out / ".reshard/job/shards")
    job = run(*sample.command(out, "--jobs", 3, "--json"), faults=[])
    assert job.json["reused_shards"] == 5
    assert len(set(staged.values()) & set(inodes(out / "data").values())) == 5
    assert not steps(job, "replace .*/scan/")
    assert sample.is_at(out)


@pytest.mark.parametrize("done", [1, 2])
def test_a_scan_that_was_cut_short_goes_on_where_it_stopped(sample, out, tmp_path, done):
    options = ["--where", "id >= 0"]  # After the scan, each split has a pass with a receipt.
    saved = r"replace .*/(scan|segments)/.*\.receipt$"
    whole = run(*sample.command(tmp_path / "whole", "--jobs", 1, *options), faults=[])
    interrupt(sample, out, *options, at=saved, nth=done + 1)
    job = run(*sample.command(out, "--jobs", 2, *options), faults=[])
    assert len(steps(job, saved)) == len(steps(whole, saved)) - done
    assert published(out) == published(tmp_path / "whole")


def test_the_work_of_an_earlier_run_is_not_trusted_blindly(sample, out):
    interrupt(sample, out)
    work = out / ".reshard/job"
    first, second, third, fourth, _ = sorted(p.name.split(".")[0] for p in work.glob("receipts/t*"))
    flip(*work.glob(f"shards/{first}*"))
    os.truncate(*work.glob(f"shards/{second}*"), 100)
    os.unlink(*work.glob(f"shards/{third}*"))
    os.truncate(*work.glob(f"receipts/{fourth}*"), 50)
    flip(next(work.glob("scan/*")))
    assert run_json(*sample.command(out))["reused_shards"] == 1
    assert sample.is_at(out)


def test_a_torn_spill_is_made_again(sample, out, tmp_path):
    run(*sample.command(tmp_path / "whole", "--shuffle"))
    interrupt(sample, out, "--shuffle", nth=1)
    spilled = [path for path in out.glob(".reshard/job/*spill-*/shuffle/**/*") if path.is_file()]
    assert spilled
    for path in spilled:
        flip(path)
    run(*sample.command(out, "--shuffle"))
    assert published(out) == published(tmp_path / "whole")


def test_a_schema_that_a_late_row_overturns_resumes_to_the_same_bytes(tmp_path, out):
    rows = documents(6000, size=2000)
    rows[4321]["late"] = 1.5
    source = write_rows(tmp_path / "late.jsonl", rows)
    command = ["convert", source, "--target-gpus", 4, "--jobs", 1, "-o"]
    run(*command, tmp_path / "whole")
    for moment in [(SHARD, 2), ("replace .*/full-scan", 1), (SHARD, 4)]:
        run(*command, out, faults=[fault("kill-all", *moment)], status=-signal.SIGKILL)
    run(*command, out)
    assert published(out) == published(tmp_path / "whole")
    assert read_rows(out)[4321]["late"] == 1.5


def test_a_finished_job_is_a_no_op(sample, out):
    run(*sample.command(out))
    before = inodes(out)
    assert "Nothing to do" in run(*sample.command(out)).stdout
    assert inodes(out) == before


def test_a_damaged_output_is_not_called_finished(sample, out):
    run(*sample.command(out))
    shard_paths(out)[0].unlink()
    os.truncate(shard_paths(out)[0], 10)
    assert codes(run_json(*sample.command(out), status=1)) == ["missing-file", "truncated"]
    run(*sample.command(out, "--overwrite"))
    flip(shard_paths(out)[2])
    run(*sample.command(out, "--overwrite"))
    assert sample.is_at(out)


def test_overwrite_reads_media_files_again(tmp_path, out):
    image = datasets.Features({"image": datasets.Image(decode=False)})
    (tmp_path / "raw").mkdir()
    table = pa.table({"image": [{"bytes": None, "path": "a.png"}]}, schema=image.arrow_schema)
    pq.write_table(table, tmp_path / "raw/train.parquet")
    command = ["convert", tmp_path / "raw/train.parquet", "-o", out, "--target-gpus", 1]
    for content in (b"one", b"two"):
        (tmp_path / "raw/a.png").write_bytes(content)
        run(*command, "--overwrite")
        assert read_rows(out)[0]["image"]["bytes"] == content


def _edit_in_place(source):
    path = source / "train-a.jsonl"
    path.write_text(path.read_text().replace('"id": 10,', '"id": 77,'))


def _append(source):
    with open(source / "train-a.jsonl", "a") as file:
        file.write('{"id": -1, "text": ""}\n')


CHANGES = {
    "train-a.jsonl was modified": _edit_in_place,
    "train-a.jsonl had": _append,
    "train-c.jsonl is new": lambda source: write_rows(source / "train-c.jsonl", documents(3)),
    "train-b.jsonl.gz is gone": lambda source: (source / "train-b.jsonl.gz").unlink(),
}


@pytest.mark.parametrize("finished", [False, True])
def test_changed_options_and_sources_are_named_and_never_mixed_in(sample, out, tmp_path, finished):
    run(*sample.command(out)) if finished else interrupt(sample, out)
    before, options = inodes(out), ["--compression", "snappy"]
    refusal = run(*sample.command(out, *options), status=1).stderr
    assert "--compression was auto and is now snappy" in refusal
    for words, change in CHANGES.items():
        change(sample.source)
        refusal = run(*sample.command(out), status=1).stderr
        assert words in refusal
        assert "--overwrite" in refusal
    assert inodes(out) == before
    assert run_json(*sample.command(out, *options, "--overwrite"))["reused_shards"] == 0
    run(*sample.command(tmp_path / "fresh", *options))
    assert published(out) == published(tmp_path / "fresh")


@pytest.mark.parametrize("words", CHANGES)
@pytest.mark.parametrize("moment", [("replace .*/job.json", 1), (SHARD, 8)], ids=["early", "late"])
def test_a_source_that_changes_during_a_run_is_an_error(sample, out, words, moment):
    with Job(*sample.command(out, "--jobs", 1, "--json"), faults=[fault("pause", *moment)]) as job:
        job.wait_for_pause()
        CHANGES[words](sample.source)
        job.go_on()
        job.wait(1)
    assert codes(job.json) == ["source-changed"]
    assert words.split()[0] in job.json["findings"][0]["message"]
    assert not published(out)


@pytest.mark.parametrize("ending", ["noticed", "killed", "restored in time"])
def test_no_work_survives_a_source_that_was_overwritten_and_restored(tmp_path, out, ending):
    source = write_rows(tmp_path / "a.jsonl", [{"text": f"old {n:06}"} for n in range(8)])
    saved, rows = shutil.copy2(source, tmp_path / "saved"), source.read_bytes()
    command = ["convert", source, "-o", out, "--target-gpus", 4, "--jobs", 1, "--json"]
    faults = [fault("pause", "replace .*/scan/"), fault("kill-all", SHARD, 4)]
    if ending == "restored in time":
        faults = [fault("pause", SHARD, 2)]
    with Job(*command, faults=faults[: 1 + (ending == "killed")]) as job:
        job.wait_for_pause()
        source.write_bytes(rows.replace(b"old", b"new"))
        # With its old time, the file looks unchanged to a worker that opens it.
        shutil.copystat(saved, source)
        if ending == "restored in time":
            shutil.copy2(saved, source)
        job.go_on()
        job.wait(-signal.SIGKILL if ending == "killed" else 1)
    assert ending == "killed" or codes(job.json) == ["source-changed"]
    assert not published(out)
    shutil.copy2(saved, source)
    assert run_json(*command)["reused_shards"] == 0
    assert read_rows(out) == [{"text": f"old {n:06}"} for n in range(8)]


def test_a_finished_job_stays_finished_when_its_source_is_restored(sample, out, tmp_path):
    run(*sample.command(out))
    path = sample.source / "train-a.jsonl"
    shutil.copy2(shutil.copy2(path, tmp_path / "saved"), path)
    assert "Nothing to do" in run(*sample.command(out)).stdout


def test_data_on_another_disk_is_refused_before_anything_changes(sample, out, tmp_path):
    if not os.path.isdir("/dev/shm") or os.stat("/dev/shm").st_dev == tmp_path.stat().st_dev:
        pytest.skip("There is no second file system to link to.")
    run(*sample.command(out))
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other:
        (out / "data").symlink_to(shutil.move(out / "data", other))
        assert "Nothing to do" in run(*sample.command(out)).stdout
        assert (
            "another disk" in run(*sample.command(out, "--shuffle", "--overwrite"), status=1).stderr
        )
        assert run_json("verify", out, "--against", sample.source)["ok"]
        assert (ids_of(load(out)), hidden(out)) == (sample.ids, CLEAN)
        assert len(os.listdir(out / "data")) == 8
        flip(shard_paths(out)[0])
        command = ["verify", out, "--against", sample.source, "--repair"]
        assert "another disk" in run(*command, status=1).stderr


def test_load_dataset_gives_the_new_rows_after_overwriting_and_not_its_cache(tmp_path, out):
    for text in ("old", "new"):  # The same names, rows and sizes.
        source = write_rows(tmp_path / "raw.jsonl", [{"text": text}] * 4)
        run("convert", source, "-o", out, "--target-gpus", 2, "--overwrite")
        for path in out.rglob("*"):
            os.utime(path, (1e9, 1e9))  # As after a copy that keeps no times.
        loaded = datasets.load_dataset(str(out), split="train", cache_dir=str(tmp_path / "cache"))
        assert list(loaded["text"]) == [text] * 4


def test_an_overwrite_that_fails_leaves_the_old_output(sample, out):
    run(*sample.command(out))
    with open(sample.source / "train-a.jsonl", "a") as file:
        file.write("{broken\n")
    assert "bad-row" in codes(run_json(*sample.command(out, "--overwrite"), status=1))
    assert sample.is_at(out)
    assert hidden(out) == CLEAN
    assert assert_whole_or_unloadable(out, sample.ids)


def test_a_card_edited_after_an_interrupted_commit_keeps_its_edits(sample, out):
    interrupt(sample, out, at="replace .*/sources.json", nth=1)
    with open(out / "README.md", "a") as card:
        card.write("Our own words.\n")
    run(*sample.command(out))
    assert (out / "README.md").read_text().endswith("Our own words.\n")
