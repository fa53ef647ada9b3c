"""What identifies a job's tokenizer, and the copy of it that an output keeps."""

import hashlib
import json
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support import common
from support.common import (
    codes,
    flip,
    load,
    manifest,
    published,
    read_rows,
    shard_paths,
    write_rows,
)
from support.inline import in_process
from support.jobs import fault, run
from support.small_tokenizers import END, expected_ids, texts, write_tokenizer

import reshard

COPY = "_tokenizer.json"


@pytest.fixture(autouse=True)
def _inline():
    with in_process():
        yield


@pytest.fixture
def bpe(tmp_path):
    return write_tokenizer(tmp_path / "model")


@pytest.fixture
def source(tmp_path):
    return write_rows(tmp_path / "a.jsonl", [{"text": text} for text in texts(40)])


def test_the_copy_is_enough_to_verify_and_repair(bpe, source, tmp_path, out):
    reshard.convert(source, output=out, target_gpus=2, tokenize=bpe)
    whole = published(out)
    assert whole[COPY] == (bpe / "tokenizer.json").read_bytes()
    assert str(tmp_path).encode() not in whole["manifest.json"] + whole["README.md"]
    shutil.rmtree(bpe)
    flip(shard_paths(out)[1])
    assert reshard.verify(out, against=source, repair=True).ok
    assert published(out) == whole
    (out / "README.md").unlink()
    assert load(out)["train"].to_list() == read_rows(out)


@pytest.mark.parametrize("damage", [flip, os.unlink])
def test_a_damaged_copy_is_repaired_only_from_the_same_tokenizer(bpe, source, out, damage):
    reshard.convert(source, output=out, target_gpus=2, tokenize=bpe)
    whole = published(out)
    damage(out / COPY)
    with pytest.raises(reshard.VerificationError, match=rf"{COPY} .* `tokenize`"):
        reshard.verify(out)
    with pytest.raises(reshard.UsageError, match="Name it again with `tokenize`"):
        reshard.verify(out, against=source, repair=True)
    other = write_tokenizer(bpe.with_name("other"), "unigram")
    with pytest.raises(reshard.UsageError, match=r"`tokenize` was model .* and is now other"):
        reshard.verify(out, against=source, repair=True, tokenize=other)
    assert reshard.verify(out, against=source, repair=True, tokenize=bpe).repaired == (COPY,)
    assert published(out) == whole


def test_resharding_passes_the_copy_on_and_overwriting_removes_it(bpe, source, tmp_path, out):
    first, second = tmp_path / "first", tmp_path / "second"
    reshard.convert(source, output=first, target_gpus=2, tokenize=bpe)
    assert not codes(reshard.convert(first, output=second, target_gpus=4), "warning")
    reshard.convert(second, output=out, target_gpus=5)
    assert manifest(out)["tokenizer"] == manifest(first)["tokenizer"]
    (out / COPY).unlink()
    assert reshard.verify(out, against=second, repair=True).ok
    assert (out / COPY).read_bytes() == (first / COPY).read_bytes()
    (second / COPY).unlink()
    result = reshard.convert(second, output=out, target_gpus=8, overwrite=True)
    assert "missing-file" in codes(result, "warning")
    assert not (out / COPY).exists() and reshard.verify(out).ok


def test_a_saved_plan_finds_its_tokenizer_from_another_folder(bpe, source, out, monkeypatch):
    monkeypatch.chdir(bpe.parent)
    reshard.plan(source, target_gpus=2, tokenize="model", output="plan.json")
    monkeypatch.chdir(bpe)
    reshard.convert(plan="../plan.json", output=out)
    assert [row["input_ids"] for row in read_rows(out)] == expected_ids(bpe, texts(40), END["bpe"])
    write_tokenizer(bpe, "unigram")
    with pytest.raises(reshard.UsageError, match="not the inputs that the plan was made with"):
        reshard.convert(plan="../plan.json", output=out, overwrite=True)


def test_a_killed_job_goes_on_only_with_the_same_tokenizer(bpe, source, tmp_path, out):
    words = ["convert", source, "-o", out, "--target-gpus", 2, "--tokenize", bpe]
    run(
        *words,
        "--jobs",
        1,
        faults=[fault("kill-all", r"replace .*/segments/.*\.receipt")],
        status=-9,
    )
    options = {"target_gpus": 2, "tokenize": bpe}
    (bpe / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<s>"}))
    with pytest.raises(reshard.OutputError, match=r"`tokenize` was .* end token <s>"):
        reshard.convert(source, output=out, **options)
    write_tokenizer(bpe, decoder=None)
    with pytest.raises(reshard.OutputError, match="`tokenize` was"):
        reshard.convert(source, output=out, **options)
    write_tokenizer(bpe)
    reshard.convert(source, output=out, **options)
    reshard.convert(source, output=tmp_path / "again", **options)
    assert published(out) == published(tmp_path / "again")


@pytest.mark.slow
def test_a_tokenizer_on_the_hub_is_fetched_once(bpe, source, tmp_path, out):
    (bpe / "tokenizer_config.json").write_text(json.dumps({"auto_map": {"AutoTokenizer": "a.B"}}))
    (bpe / "config.json").write_text(json.dumps({"eos_token_id": 0}))
    requests = []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append((self.command, name := self.path.rpartition("/")[2]))
            is_there = self.path.startswith("/owner/model/resolve/") and (bpe / name).exists()
            body = (bpe / name).read_bytes() if is_there else b""
            self.send_response(200 if is_there else 404)
            if not is_there and self.path.startswith("/owner/model/"):
                self.send_header("X-Error-Code", "EntryNotFound")
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_GET = do_HEAD

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {k: v for k, v in os.environ.items() if not k.startswith("HF_")}
        environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
        environment |= {"HF_HOME": str(tmp_path / "home"), "HF_HUB_DISABLE_TELEMETRY": "1"}
        words = ["convert", source, "-o", out, "--target-gpus", 2, "--tokenize"]
        assert "owner/other" in common.run(*words, "owner/other", env=environment, status=2).stderr
        requests.clear()
        environment["TQDM_POSITION"] = "-1"  # The Hub library then draws bars without a terminal.
        printed = common.run(*words, "owner/model", env=environment).stderr
        first = requests.copy()
        requests.clear()
        common.run(*words, "owner/model", "--overwrite", env=environment)
        server.shutdown()
    assert [each for each in requests if each[1].endswith(".json")] == [("HEAD", "tokenizer.json")]
    assert "tokenizer.json:" not in printed
    assert [verb for verb, name in first if name == "tokenizer.json"] == ["HEAD", "GET"]
    assert not [name for _, name in first if name.endswith(".py")]
    assert [row["input_ids"] for row in read_rows(out)] == expected_ids(bpe, texts(40), END["bpe"])
    assert manifest(out)["tokenizer"]["name"] == "owner/model"
