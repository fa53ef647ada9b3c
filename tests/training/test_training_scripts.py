"""The scripts `train` and `trainer` on two ranks, compared with one process and no packing."""

import re
from pathlib import Path

import pytest
import torch
from support.common import write_rows
from support.inline import in_process
from support.loopback_ranks import run_ranks

import reshard

pytestmark = pytest.mark.slow

LENGTH, STEPS = 6, 3


def document(number):
    """Its first id is its number. Later documents have longer answers, and the first have none."""
    answer = number // 5
    ids = [number, *((7 * number + 3 * at) % 64 for at in range(1, LENGTH))]
    return {"input_ids": ids, "completion_mask": [0] * (LENGTH - answer) + [1] * answer}


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Two shards of 7 and 6 rows, with two documents in a row, give ranks 4 and 3 batches."""
    folder = tmp_path_factory.mktemp("scripts")
    write_rows(folder / "raw/train.jsonl", map(document, range(26)))
    write_rows(folder / "raw/test.jsonl", map(document, [0, 6, 12, 18, 24]))
    options = {"target_gpus": 2, "pack": 2 * LENGTH, "pack_method": "best-fit"}
    with in_process(), pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        reshard.convert("raw", output="out", remainder="spread", **options)
        for name in ("train", "trainer"):
            script = reshard.show("out", recipe=name).recipe
            Path(f"{name}.py").write_text(script.replace("batch_size=8", "batch_size=2"))
    done = run_ranks(Path(__file__).with_name("scripts_job.py"), cwd=folder)
    assert done.returncode == 0, done.stderr
    return done.stdout, [torch.load(folder / f"rank-{rank}.pt") for rank in (0, 1)]


def mean_loss(model, numbers):
    """Give the model the documents as one plain batch, and let it compute its own loss."""
    ids, marks = (torch.tensor([document(n)[name] for n in numbers]) for name in document(0))
    return model(ids, labels=ids.masked_fill(marks == 0, -100)).loss


def numbers_in(batches):
    return [number for batch in batches for number in batch[::LENGTH]]


@pytest.mark.parametrize(("run", "batches"), [("train", 1), ("trainer", 1), ("accumulated", 2)])
def test_the_gradients_are_those_of_one_process_on_the_marked_tokens(job, run, batches):
    from scripts_job import new_model

    _, ranks = job
    numbers = [numbers_in(rank[run]["batches"][:batches]) for rank in ranks]
    assert len({sum(n // 5 for n in own) for own in numbers}) == 2  # The ranks' tokens differ.
    model = new_model()
    mean_loss(model, numbers[0] + numbers[1]).backward()
    for rank in ranks:
        torch.testing.assert_close(rank[run]["gradients"], [p.grad for p in model.parameters()])


def test_ranks_with_unequal_batches_end_an_epoch_together_and_say_so(job):
    printed, ranks = job
    assert [len(rank["train"]["batches"]) for rank in ranks] == [STEPS, STEPS]
    assert f"skips its batches after step {STEPS}" in printed
    for start in (0, STEPS, 2 * STEPS):
        epoch = [n for r in ranks for n in numbers_in(r["trainer"]["batches"][start:][:STEPS])]
        assert len(epoch) == len(set(epoch)) == 24


def test_the_trainer_resumes_in_its_second_epoch_with_the_next_batch(job):
    for rank in job[1]:
        assert rank["resumed"]["batches"] == rank["trainer"]["batches"][5:] != []
        torch.testing.assert_close(rank["resumed"]["weights"], rank["trainer"]["weights"])


def test_the_evaluation_is_that_of_one_process_on_the_marked_tokens(job):
    from scripts_job import new_model

    printed, ranks = job
    losses = re.findall(r"test: loss ([\d.]+) over 10 tokens", printed)
    for run, loss in zip(ranks[0].values(), losses, strict=True):
        model = new_model()
        model.load_state_dict(run["weights"])
        assert float(loss) == pytest.approx(mean_loss(model, [0, 6, 12, 18, 24]).item(), abs=1e-4)
