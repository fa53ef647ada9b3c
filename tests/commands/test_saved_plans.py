import json
import os

import pytest
from support.common import documents, published, run, write_rows

import reshard

pytestmark = pytest.mark.usefixtures("quick")

OPTIONS = {"target_gpus": 3, "workers": 2, "remainder": "hold-out", "compression": "snappy"}


@pytest.fixture
def saved(tmp_path):
    write_rows(tmp_path / "raw/a.jsonl", documents(50))
    write_rows(tmp_path / "raw/b.jsonl", documents(50, start=50))
    reshard.plan(tmp_path / "raw", output=tmp_path / "plan.json", **OPTIONS)
    return tmp_path / "plan.json"


def test_a_saved_plan_gives_the_same_bytes_from_any_folder(tmp_path, out):
    write_rows(tmp_path / "raw/a.jsonl", documents(100))
    flags = [
        "--target-gpus",
        3,
        "--workers",
        2,
        "--remainder",
        "hold-out",
        "--compression",
        "snappy",
    ]
    run("plan", "raw", *flags, "-o", "plan.json", cwd=tmp_path)
    run("convert", "--plan", tmp_path / "plan.json", "-o", out, "--jobs", 1)
    reshard.convert(tmp_path / "raw", output=tmp_path / "direct", **OPTIONS)
    assert published(out) == published(tmp_path / "direct")


def test_a_plan_whose_sources_changed_is_refused(saved, out):
    a, b = sorted((saved.parent / "raw").iterdir())
    changes = {
        "c.jsonl is new": lambda: write_rows(a.with_name("c.jsonl"), documents(1)),
        "a.jsonl was modified": lambda: os.utime(a, (1, 1)),
        "b.jsonl had .* bytes": lambda: write_rows(b, documents(3)),
        "b.jsonl is gone": b.unlink,
    }
    for words, change in changes.items():
        change()
        with pytest.raises(reshard.PlanError, match=words):
            reshard.convert(plan=saved, output=out)
    assert not out.exists()


def test_an_edited_cut_or_newer_plan_is_refused(saved, out):
    text = saved.read_text()
    edits = {
        "was edited": text.replace('"stop": 16', '"stop": 15'),
        "cut short": text[:-40],
        "Upgrade": json.dumps(json.loads(text) | {"format_version": 99}),
    }
    for words, edited in edits.items():
        saved.write_text(edited)
        with pytest.raises(reshard.PlanError, match=words):
            reshard.convert(plan=saved, output=out)


def test_options_cannot_contradict_a_plan(saved, out):
    with pytest.raises(reshard.UsageError, match="`workers`"):
        reshard.convert(plan=saved, output=out, workers=5)


def test_saving_replaces_a_plan_and_no_other_file(saved):
    raw = saved.parent / "raw"
    reshard.plan(raw, output=saved, target_gpus=5)
    assert len(json.loads(saved.read_text())["splits"]["train"]["shards"]) == 5
    before = published(raw)
    with pytest.raises(reshard.OutputError, match="not a saved plan"):
        reshard.plan(raw / "b.jsonl", output=raw / "a.jsonl", target_gpus=5)
    with pytest.raises(reshard.OutputError, match="inside, the source"):
        reshard.plan(raw, output=raw / "plan.json", target_gpus=5)
    with pytest.raises(reshard.OutputError, match="inside, the source"):
        reshard.plan(raw, tmp_dir=raw / "tmp", target_gpus=5)
    assert published(raw) == before
