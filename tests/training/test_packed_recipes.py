"""The scripts that come with packed rows, exactly as they are printed."""

import json
import re

import pytest
from support import jobs
from support.common import ROOT, write_rows
from support.loopback_ranks import run_ranks

import reshard

JOB = {"target_gpus": 2, "workers": 2, "batch_size": 4, "pack": 32, "shuffle": True}


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch, quick):
    """Train has 5,280 tokens: 165 rows of 32. Test has 65, so its short piece is one token."""
    monkeypatch.chdir(tmp_path)
    documents = [{"input_ids": [(n + at) % 100 for at in range(24)]} for n in range(220)]
    write_rows(tmp_path / "raw/train.jsonl", [*documents, {"input_ids": [1, 2, 3]}])
    write_rows(tmp_path / "raw/test.jsonl", [{"input_ids": list(range(13))}] * 5)


def in_card(folder):
    card = (folder / "README.md").read_text().replace("path/to/this/folder", f"./{folder.name}")
    return re.findall(r"```python\n(.*?)\n```", card, re.S)


def run_script(text, folder):
    (folder / "train.py").write_text(text)
    job = run_ranks(folder / "train.py", cwd=folder)
    assert job.returncode == 0, job.stderr
    return job.stdout


def test_the_terminal_the_card_and_the_examples_have_the_same_scripts(tmp_path):
    flags = ["--target-gpus", 2, "--workers", 2, "--batch-size", 4, "--pack", 32, "--shuffle"]
    printed = jobs.run("convert", "raw", "-o", "out", "--verbose", *flags, cwd=tmp_path).stdout
    result = reshard.convert("raw", output="out", **JOB)
    assert f"\n{result.short_recipe}\n" in printed
    assert {result.short_recipe, result.recipe, result.trainer_recipe} < {
        *in_card(tmp_path / "out")
    }
    assert (ROOT / "examples/train_packed.py").read_text().endswith(f"{result.recipe}\n")
    example = (ROOT / "examples/train_packed_trainer.py").read_text()
    assert example.endswith(f"{result.trainer_recipe}\n")


def test_plan_and_convert_state_tokens_and_steps(tmp_path):
    flags = ["raw", "--target-gpus", 2, "--workers", 2, "--batch-size", 4, "--pack", 32]
    for words in (["plan", *flags], ["convert", *flags, "-o", "out"]):
        printed = jobs.run(*words, cwd=tmp_path).stdout
        assert "5,348 tokens in rows of 32." in printed
        assert "An epoch of train on 2 GPUs takes 22 steps of 256 tokens." in printed
        found = jobs.run_json(*words, cwd=tmp_path)
        stated = [found["packing"][k] for k in ("tokens", "steps_per_epoch", "tokens_per_step")]
        assert stated == [5348, 22, 256]
        tokens = {name: split["tokens"] for name, split in found["splits"].items()}
        assert tokens == {"train": 5280, "train_remainder": 3, "test": 65}


@pytest.mark.slow
def test_the_trainer_script_trains_for_one_epoch_and_evaluates(tmp_path):
    reshard.convert("raw", output="out", **JOB)
    (script,) = (each for each in in_card(tmp_path / "out") if "TrainingArguments(" in each)
    printed = run_script(script, tmp_path)
    state = json.loads((tmp_path / "checkpoints/checkpoint-22/trainer_state.json").read_text())
    assert state["global_step"] == 22
    # The five documents are cut twice, and the first token of a piece is not predicted.
    assert re.search(r"test: loss 4\.\d+ over 58 tokens", printed), printed
