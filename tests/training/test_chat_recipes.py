"""Each training script on two ranks, against the same conversations taken one at a time."""

import re
from pathlib import Path

import pytest
import torch
from support.chat_templates import OWN, said, write_model
from support.common import read_rows, write_rows
from support.inline import in_process
from support.loopback_ranks import run_ranks

import reshard

pytestmark = pytest.mark.slow


def chat(number):
    turn = [said("user", f"{number}?"), said("assistant", "no " * (1 + number % 5))]
    return {"messages": turn * (1 + number % 2), "id": number}


def test_the_first_step_has_the_loss_and_gradients_of_single_conversations(tmp_path, monkeypatch):
    from chats_job import SCRIPTS, new_model

    monkeypatch.chdir(tmp_path)
    write_rows(tmp_path / "a.jsonl", map(chat, range(24)))
    job = {"tokenize": write_model(tmp_path / "model", OWN), "chat": True, "shuffle": True}
    job |= {"target_gpus": 2, "workers": 0, "batch_size": 2, "remainder": "hold-out"}
    with in_process():
        reshard.convert("a.jsonl", output="packed", pack=80, **job)
        reshard.convert("a.jsonl", output="padded", **job)
        for script in SCRIPTS:
            name, folder = script.split("_")
            Path(f"{script}.py").write_text(reshard.show(folder, recipe=name).recipe)
    done = run_ranks(Path(__file__).with_name("chats_job.py"), cwd=tmp_path)
    assert done.returncode == 0, done.stderr

    ranks = [torch.load(f"rank-{rank}.pt") for rank in (0, 1)]
    for script in SCRIPTS:
        seen = "".join(chr(token) for rank in ranks for token in rank[script]["ids"])
        rows = read_rows(tmp_path / "padded")
        rows = [row for row in rows if "".join(map(chr, row["input_ids"])) in seen]
        assert len(rows) == 4 if "padded" in script else len(rows) > 4
        model, counts = new_model(), [sum(n != -100 for n in row["labels"]) for row in rows]
        loss = sum(
            model(torch.tensor([row["input_ids"]]), labels=torch.tensor([row["labels"]])).loss * n
            for row, n in zip(rows, counts, strict=True)
        ) / sum(counts)
        loss.backward()
        printed = re.search(rf"SCRIPT {script}\n.*?loss\D*([\d.]+)", done.stdout, re.S)[1]
        assert float(printed) == pytest.approx(loss.item(), abs=2e-3), script
        expected = [weights.grad for weights in model.parameters()]
        torch.testing.assert_close(ranks[0][script]["gradients"], expected, msg=script)
