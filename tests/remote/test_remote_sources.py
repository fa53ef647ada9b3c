"""The four commands on sources that lie elsewhere."""

import json
import math
import os
import subprocess
import sys

import pytest
from support.common import codes, documents, read_rows, run, write_rows
from support.loopback_hub import REPO
from support.remote_corpus import FLAGS, NAMES, TOPOLOGY, corpus, hashes, local_hashes, put_corpus

import reshard

SIGNATURE = "X-Amz-Credential=top-secret&X-Amz-Signature=top'secret%2B"
ONE = {**TOPOLOGY, "jobs": 1}


def files_holding(folder, secret):
    return [p for p in folder.rglob("*") if p.is_file() and secret in p.read_bytes()]


def test_a_bucket_that_throttles_fails_and_drops_gives_the_shards_that_a_disk_gives(s3, out):
    raw = put_corpus(s3)
    faults = [s3.fail("list-type", status=500), s3.fail("^HEAD", lose_answer=True)]
    faults.append(s3.fail("^GET .*/a.jsonl", status=429, headers={"Retry-After": "1"}))
    for name in ("a.jsonl", "jsonl.gz", "jsonl.zst", "f.parquet"):  # In the scan and after it.
        faults += [s3.fail(f"^GET .*{name}", cut=5, skip=skip) for skip in (1, 2)]
    reshard.convert(raw, output=out, **TOPOLOGY)
    assert hashes(out) == local_hashes()
    assert [fault for fault in faults if fault.times] == []


@pytest.mark.parametrize(
    "suffix, shuffle, most",
    [
        ("parquet", False, 1.1),
        ("parquet", True, 1.1),
        ("jsonl", False, 2.05),
        ("jsonl.gz", True, 2.05),
    ],
)
@pytest.mark.usefixtures("inline")
def test_parquet_is_fetched_once_and_json_lines_twice(s3, tmp_path, out, suffix, shuffle, most):
    size = 0
    for index in range(4):  # Shards end inside files, and inside row groups.
        rows = documents(3000, start=3000 * index, size=1000)
        file = write_rows(tmp_path / f"{index}.{suffix}", rows, row_group_size=700)
        s3.put(f"raw/{file.name}", file.read_bytes())
        size += file.stat().st_size
    options = {"target_gpus": 7, "remainder": "spread", "shuffle": shuffle, "jobs": 2}
    reshard.convert(f"{s3.root}/raw", output=out, tmp_dir=f"{s3.root}/tmp", **options)
    assert sorted(row["id"] for row in read_rows(out)) == list(range(12_000))
    assert 0.95 < s3.sent("^GET [^?]*/raw/") / size < most
    spilled = sum(len(request.body) for request in s3.seen("^PUT [^?]*/tmp/"))
    assert bool(spilled) == shuffle and s3.sent("^GET [^?]*/tmp/") <= 1.1 * spilled
    assert s3.names("tmp") == []


@pytest.mark.parametrize("suffix", ["jsonl", "jsonl.zst"])
@pytest.mark.usefixtures("inline")
def test_json_lines_for_large_shards_are_fetched_once(s3, tmp_path, out, suffix):
    file = write_rows(tmp_path / f"a.{suffix}", documents(36_000, size=4000))
    reshard.convert(
        s3.put(f"raw/{file.name}", file.read_bytes()), output=out, target_gpus=3, remainder="spread"
    )
    assert s3.sent("^GET [^?]*/raw/") < 1.3 * file.stat().st_size  # Its start is sampled first.
    reshard.convert(file, output=tmp_path / "local", target_gpus=3, remainder="spread")
    assert hashes(out) == hashes(tmp_path / "local")


@pytest.mark.usefixtures("inline")
def test_parquet_is_planned_from_a_sliver_of_its_bytes(s3, tmp_path):
    file = write_rows(tmp_path / "a.parquet", documents(8000, size=1000), row_group_size=1000)
    splits = reshard.plan(s3.put("a.parquet", file.read_bytes()), **ONE).splits
    assert {name: split.rows for name, split in splits.items()} == {
        "train": 7998,
        "train_remainder": 2,
    }
    assert s3.sent("^GET") < 0.02 * file.stat().st_size


@pytest.mark.usefixtures("inline")
def test_a_cut_object_is_damage_and_a_cut_connection_is_not(s3, monkeypatch):
    for name in NAMES[1:]:
        s3.put(f"cut/{name}", corpus()[name][:-1000])
    with pytest.raises(reshard.DataError) as caught:
        reshard.scan(f"{s3.root}/cut", jobs=1)
    assert codes(caught.value, "error") == ["truncated"] * 3

    monkeypatch.setenv("RESHARD_RETRIES", "1")
    s3.fail("^GET [^?]*/raw/", cut=0, skip=1, times=math.inf)
    with pytest.raises(reshard.StorageError, match="not the file"):
        reshard.scan(f"{put_corpus(s3)}/*.parquet", jobs=1, on_error="skip")


@pytest.mark.usefixtures("inline")
def test_an_object_that_is_replaced_mid_job_stops_it_before_anything_is_published(s3):
    raw, changed = put_corpus(s3), corpus()["a.jsonl"].replace(b'"id": 7,', b'"id": 8,')
    s3.fail("^PUT .*/shards/", skip=5, before=lambda: s3.put("raw/a.jsonl", changed))
    with pytest.raises(reshard.DataError, match=r"a\.jsonl changed"):
        reshard.convert(raw, output=f"{s3.root}/out", **ONE)
    assert [name for name in s3.names("out/") if "/." not in name] == []


@pytest.mark.usefixtures("inline")
def test_a_source_that_is_absent_or_forbidden_fails_at_once(s3):
    with pytest.raises(reshard.UsageError, match="typo does not exist"):
        reshard.scan(f"{s3.root}/typo")
    raw = put_corpus(s3)
    s3.fail("^GET [^?]*/raw/", status=403, times=math.inf)
    with pytest.raises(reshard.StorageError, match=r"a\.jsonl is denied.*AWS_PROFILE"):
        reshard.scan(raw, jobs=1, on_error="skip")
    assert len(s3.seen("^GET [^?]*/raw/")) == 1


@pytest.mark.slow
def test_a_saved_plan_holds_the_hub_to_one_revision(hub, tmp_path, out):
    sha = hub.commit({f"data/{name}": data for name, data in corpus().items()})
    plan, dataset = tmp_path / "plan.json", f"hf://datasets/{REPO}"
    reshard.plan(dataset, output=plan, **ONE)
    hub.commit({"data/a.jsonl": b'{"id": 0}\n'})
    hub.fail("/resolve/", status=429, headers={"RateLimit": '"resolvers";r=0;t=1'})
    reshard.convert(plan=plan, output=out, jobs=1)
    assert hashes(out) == local_hashes()
    assert reshard.verify(out, against=f"{dataset}@{sha}", jobs=1).compared_with_source
    assert not [r for r in hub.seen("paths-info") if b"jsonl" in r.body], "requests are rationed"
    assert files_holding(tmp_path, hub.token.encode()) == files_holding(tmp_path, b"secret") == []


@pytest.mark.slow
def test_a_signature_is_never_stored_or_shown_and_may_be_renewed_mid_job(web, tmp_path, out):
    web.files = {f"/{name}": data for name, data in corpus().items()}
    plan, said = tmp_path / "plan.json", []

    def command(*words, signature, status=0):
        web.signature = signature.replace("'", "%27")
        urls = [f"{web.url}/{name}?{signature}".replace("//", "//me:top@secret@") for name in NAMES]
        done = run(*words, *urls, "--jobs", 1, "--debug", status=status, cwd=tmp_path)
        said.append(done.stdout + done.stderr)
        assert "secret" not in said[-1] and files_holding(tmp_path, b"secret") == []

    def expire_after_a_shard():
        if list(out.glob(".reshard/job/receipts/train*")):
            web.signature = "another"

    command("plan", *FLAGS, "-o", plan, signature=SIGNATURE)
    expiry = web.fail("^GET", times=math.inf, before=expire_after_a_shard)
    command("convert", "--plan", plan, "-o", out, signature=SIGNATURE, status=1)
    assert "expired" in said[-1]
    expiry.times = 0
    command("convert", "--plan", plan, "-o", out, "--json", signature="X-Amz-Signature=new-secret")
    assert hashes(out) == local_hashes() and json.loads(said[-1])["reused_shards"]


@pytest.mark.parametrize(
    "package, extra, words",
    [
        ("s3fs", "s3", ["s3://bucket/raw"]),
        ("gcsfs", "gcs", ["a.jsonl", "-o", "gs://bucket/out"]),
        ("huggingface_hub", "hf", [f"hf://datasets/{REPO}"]),
        ("ray", "ray", ["a.jsonl", "--executor", "ray"]),
        ("submitit", "slurm", ["a.jsonl", "--executor", "slurm"]),
    ],
)
@pytest.mark.slow
def test_a_missing_extra_names_the_install_command(tmp_path, package, extra, words):
    write_rows(tmp_path / "a.jsonl", documents(9))
    script = f"import sys; sys.modules['{package}'] = None; from reshard.cli import main; main()"
    command = [sys.executable, "-c", script, "convert", *words, *FLAGS, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 2
    assert f"reshard[{extra}]" in done.stdout and f"pip install {package}" in done.stdout
    assert os.listdir(tmp_path) == ["a.jsonl"]


@pytest.mark.usefixtures("inline")
def test_small_files_are_not_fetched_again_for_their_format(s3, tmp_path, out):
    files = [write_rows(tmp_path / f"{n}.jsonl", documents(99, 99 * n, 900)) for n in range(5)]
    urls = [s3.put(f"raw/{file.name}", file.read_bytes()) for file in files]
    reshard.convert(urls, output=out, target_gpus=1)
    assert s3.sent("^GET [^?]*/raw/") == 2 * sum(file.stat().st_size for file in files)


@pytest.mark.usefixtures("inline")
def test_a_saved_dataset_and_an_earlier_output_are_read_from_a_bucket(s3, tmp_path, out):
    import datasets

    rows = documents(300)
    datasets.Dataset.from_list(rows).save_to_disk(tmp_path / "saved", num_shards=2)
    for file in (tmp_path / "saved").iterdir():
        s3.put(f"saved/{file.name}", file.read_bytes())
    reshard.convert(
        f"{s3.root}/saved", output=f"{s3.root}/first", target_gpus=3, remainder="spread"
    )
    reshard.convert(f"{s3.root}/first", output=out, target_gpus=2, remainder="spread")
    assert read_rows(out) == rows
