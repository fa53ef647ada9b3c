import json
import os
import shutil
import signal

import pyarrow.parquet as pq
import pytest
import xxhash
import yaml
from support.common import codes, flip, load, manifest, shard_paths
from support.jobs import fault, run, run_json
from support.outputs import inodes

import reshard

LEVELS = ["structure", "bytes", "rows"]


def swap(one, other):
    first, second = one.read_bytes(), other.read_bytes()
    one.write_bytes(second)
    other.write_bytes(first)


def found(report):
    return {os.path.basename(finding["path"]): finding["code"] for finding in report["findings"]}


def edit_manifest(out, change, reseal=False):
    document = manifest(out)
    change(document)
    if reseal:
        del document["digest"]
        text = json.dumps(document, separators=(",", ":"), sort_keys=True)
        document["digest"] = xxhash.xxh3_128_hexdigest(text.encode())
    (out / "manifest.json").write_text(json.dumps(document))


def first_shard(document):
    return document["splits"]["train"]["shards"][0]


def edit_card(out, old, new):
    text = (out / "README.md").read_bytes()
    assert old in text
    (out / "README.md").write_bytes(text.replace(old, new, 1))


@pytest.mark.parametrize("level", LEVELS)
def test_an_intact_output_passes_and_is_not_written_to(converted, level):
    shutil.rmtree(converted / ".reshard")  # As after a copy that leaves out hidden files.
    before = inodes(converted)
    report = run_json("verify", converted, "--level", level)
    assert (report["ok"], report["shards"], report["rows"]) == (True, 16, 440)
    assert report["findings"] == []
    assert inodes(converted) == before


@pytest.mark.parametrize("level", LEVELS)
def test_every_damaged_missing_and_extra_shard_is_listed(converted, level):
    shards = shard_paths(converted)
    shutil.copy(shards[0], converted / "data/train-extra.parquet")
    shards[0].unlink()
    os.truncate(shards[1], 500)
    shards[2].write_bytes(shards[2].read_bytes() + b"\0")
    flip(shards[3], -1)
    flip(shards[4], 300)
    swap(shards[5], shard_paths(converted, "test")[0])
    shards[6].write_bytes(b"")
    expected = {
        "train-extra.parquet": "stray-file",
        shards[0].name: "missing-file",
        shards[1].name: "truncated",
        shards[2].name: "corrupt",
        shards[3].name: "corrupt",
        **({} if level == "structure" else {shards[4].name: "corrupt"}),
        shards[5].name: "truncated",
        "test-00000-of-00008.parquet": "corrupt",
        shards[6].name: "truncated",
    }
    report = run_json("verify", converted, "--level", level, status=1)
    assert found(report) == expected
    assert sorted(report["damaged"]) == sorted(f"data/{name}" for name in expected)


def test_swapped_shards_are_named_as_such(converted):
    swap(*shard_paths(converted)[:2])
    with pytest.raises(reshard.VerificationError) as raised:
        reshard.verify(converted, jobs=1)
    assert "00000-of-00008.parquet holds the bytes of data/train-00001" in str(raised.value)
    assert len(raised.value.result.damaged) == 2


def test_a_flip_anywhere_in_a_footer_is_a_finding_and_never_a_crash(converted):
    shards = sorted(converted.glob("data/*"))
    for start in range(1, 900, 160):
        for offset, shard in enumerate(shards):
            flip(shard, -start - offset * 10)
        report = run_json("verify", converted, "--level", "structure", status=None)
        assert set(codes(report)) <= {"corrupt"}
        assert len(run_json("verify", converted, status=1)["damaged"]) == 16


def test_a_shard_that_cannot_be_read_is_listed_with_the_others(converted):
    first, second, *_ = shard_paths(converted)
    first.unlink()
    first.symlink_to("/proc/self/mem")  # Reading its start gives EIO, as a bad sector does.
    flip(second)
    report = run_json("verify", converted, status=1)
    assert found(report) == {first.name: "corrupt", second.name: "corrupt"}
    assert "Input/output error" in report["findings"][0]["message"]


@pytest.mark.parametrize(
    ("rewrite", "level", "words"),
    [
        (lambda table: table.slice(1), "structure", "has 49 rows"),
        (lambda table: table.rename_columns(["id", "other"]), "structure", "another schema"),
        (lambda table: table.sort_by([("id", "descending")]), "rows", "other values"),
    ],
)
def test_a_shard_is_checked_inside_even_if_its_hash_agrees(converted, rewrite, level, words):
    shard = shard_paths(converted)[0]
    pq.write_table(rewrite(pq.read_table(shard)), shard)
    data = shard.read_bytes()
    proof = {"bytes": len(data), "xxh3_128": xxhash.xxh3_128_hexdigest(data)}
    edit_manifest(converted, lambda document: first_shard(document).update(proof), reseal=True)
    assert words in run("verify", converted, "--level", level, status=1).stderr


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"    - data/train-00003-of-00008.parquet\n", b""),
        (b"split: test", b"split: validation"),
        (b"dtype: int64", b"dtype: int32"),
        (b"configs:", b"configs: ["),
        (b"configs:", b"configs: &loop [*loop]\nwere:"),
        (b"configs:", b"configs: {1: a, b: 2001-01-01}\nwere:"),
        (b"---", b"\xef\xbb\xbf---"),
        (b"## Training", b"## Caf\xe9"),
    ],
)
def test_a_card_that_would_load_otherwise_is_caught(converted, old, new):
    edit_card(converted, old, new)
    report = run_json("verify", converted, "--level", "structure", status=1)
    assert found(report) == {"README.md": "corrupt"}


def test_users_may_edit_the_prose_and_add_a_licence(converted):
    _, front, _ = (converted / "README.md").read_text().split("---\n", 2)
    metadata = {"license": "mit", **yaml.safe_load(front)}
    text = f"---\n# Ours.\n{yaml.dump(metadata, sort_keys=False, indent=4)}---\nCafé\n\n---\n"
    (converted / "README.md").write_bytes(text.replace("\n", "\r\n").encode())
    (converted / "LICENSE").write_text("MIT")
    assert run_json("verify", converted)["ok"]
    assert load(converted).num_rows == {"train": 400, "test": 40}


@pytest.mark.parametrize(
    ("change", "reseal", "words"),
    [
        (lambda d: first_shard(d).update(rows=49), False, "was edited"),
        (lambda d: d["splits"]["train"]["shards"].pop(), False, "was edited"),
        (lambda d: d.pop("digest"), False, "was edited"),
        (lambda d: d.pop("splits"), True, "is not a reshard manifest"),
        (lambda d: d.update(format_version="1"), True, "is not a reshard manifest"),
        (lambda d: d.update(format_version=4, splits=[]), False, "format version 4"),
        (lambda d: first_shard(d).update(path="../raw/test.jsonl.zst"), True, "outside"),
        (lambda d: first_shard(d).update(path="/a-00000-of-00001.parquet"), True, "outside"),
        (lambda d: first_shard(d).update(path="data/../../a-00000-of-00001.parquet"), 1, "outside"),
    ],
)
def test_an_edited_newer_or_escaping_manifest_is_refused(converted, raw, change, reseal, words):
    edit_manifest(converted, change, reseal)
    before = inodes(converted.parent)
    assert words in run("verify", converted, "--against", raw, "--repair", status=1).stderr
    overwrite = ["convert", raw, "-o", converted, "--target-gpus", 2, "--overwrite"]
    assert words in run(*overwrite, status=1).stderr
    assert inodes(converted.parent) == before


@pytest.mark.parametrize("size", [0, 1, 2000, -3])
def test_a_cut_manifest_is_refused(converted, size):
    path = converted / "manifest.json"
    path.write_bytes(path.read_bytes()[:size])
    assert "cut short" in run("verify", converted, status=1).stderr


def test_a_folder_that_is_no_output_is_refused(raw, out):
    assert "has no manifest.json" in run("verify", raw, status=1).stderr
    assert "There is no folder" in run("verify", out, status=2).stderr


@pytest.mark.parametrize("step", ["--unfinished", "00003-of-00004.parquet", "manifest.json"])
def test_an_unfinished_output_is_called_that_and_is_not_repaired(converted, raw, step):
    command = ["convert", raw, "-o", converted, "--target-gpus", 4, "--overwrite"]
    run(*command, faults=[fault("kill-all", f"driver replace .*{step}")], status=-signal.SIGKILL)
    report = run_json("verify", converted, "--against", raw, "--repair", status=1)
    assert codes(report) == ["unfinished-output"]
