"""`--after-step` gives a job on other GPUs the rest of the epoch."""

import json
import re
from collections import Counter

import pytest
from support.common import documents, manifest, read_rows, write_rows
from support.corpora import write_corpora
from support.loopback_ranks import run_ranks

import reshard

pytestmark = pytest.mark.usefixtures("quick")
LOADER = {"workers": 2, "batch_size": 2}


def rows_of(out, *splits):
    present = (name for name in splits if name in manifest(out)["splits"])
    return Counter(json.dumps(row) for name in present for row in read_rows(out, name))


@pytest.mark.slow
def test_three_jobs_in_turn_use_each_packed_row_once(tmp_path):
    write_corpora(tmp_path)
    out, mix = tmp_path / "0", {tmp_path / "web": 3, tmp_path / "code": 1}
    options = {"pack": 16, "source_column": "origin", "validation": 9, "row_group_size": "64KiB"}
    reshard.convert(mix=mix, output=out, target_gpus=4, **options, **LOADER)
    left, validation = rows_of(out, "train", "train_remainder"), read_rows(out, "validation")
    for gpus, steps in [(3, 11), (5, 7), (2, 0)]:
        for step in range(steps):
            left.subtract(map(json.dumps, reshard.show(out, step=step).rows))
        rest = tmp_path / str(gpus)
        result = reshard.convert(out, output=rest, after_step=steps, target_gpus=gpus, **LOADER)
        assert rows_of(rest, "train", "train_remainder") == left
        assert read_rows(rest, "validation") == validation
        assert result.packing and "data.shuffle(" not in result.recipe
        assert reshard.verify(rest, against=out).compared_with_source
        out = rest
    assert [source.name for source in reshard.show(out).sources] == ["web", "code"]
    with pytest.raises(reshard.UsageError, match="only the steps that were taken on"):
        reshard.plan(out, after_step=500, target_gpus=1)


@pytest.mark.parametrize(
    ("first", "options", "message"),
    [
        ({"shuffle": False}, {"after_step": 1}, "shuffle buffer"),
        ({"target_gpus": [2, 4]}, {"after_step": 1}, "several numbers of GPUs"),
        ({"batch_size": None}, {"after_step": 1}, "no batch size"),
        ({}, {"after_step": 10}, "nothing is left"),
        ({}, {"stopped_gpus": 2}, "describe the job of"),
    ],
)
def test_a_job_that_cannot_be_known_is_refused(tmp_path, out, first, options, message):
    source = write_rows(tmp_path / "a.jsonl", documents(40))
    reshard.convert(source, output=out, **{"target_gpus": 2, "shuffle": True, **LOADER, **first})
    with pytest.raises(reshard.UsageError, match=message):
        reshard.plan(out, target_gpus=3, **options)
    with pytest.raises(reshard.UsageError, match="the one output"):
        reshard.plan(source, target_gpus=3, after_step=1)


def run_recipe(out, ranks, steps):
    """Run the printed recipe for so many steps, and return the ids that its ranks got."""
    step = f"""
        if len(seen) == {steps}:
            break
        seen.append([row["id"] for row in batch])
    open(f"{out.name}-{{rank}}.json", "w").write(repr(seen))"""
    script = reshard.show(out, recipe="stream").recipe.replace("def main():", "def main(seen=[]):")
    path = out.with_suffix(".py")
    path.write_text(script.replace("\n        ...  # Put your training step here.", step))
    job = run_ranks(path, cwd=out.parent, ranks=ranks)
    assert job.returncode == 0, job.stderr
    return [json.loads(each.read_text()) for each in sorted(out.parent.glob(f"{out.name}-*.json"))]


@pytest.mark.slow
def test_a_real_job_stops_on_four_ranks_and_ends_on_three(tmp_path, out, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = write_rows(tmp_path / "a.jsonl", [{"id": n} for n in range(192)])
    reshard.convert(source, output=out, target_gpus=4, shuffle=True, **LOADER)
    before = run_recipe(out, 4, steps=9)
    assert [row["id"] for row in reshard.show(out, step=8, rank=3).rows] == before[3][8]
    reshard.convert(out, output=tmp_path / "rest", after_step=9, target_gpus=3, **LOADER)
    after = run_recipe(tmp_path / "rest", 3, steps=None)
    assert list(map(len, before + after)) == [9] * 4 + [20] * 3
    assert sorted(n for rank in before + after for batch in rank for n in batch) == [*range(192)]


@pytest.mark.slow
def test_the_training_script_reports_the_loss_of_each_source(tmp_path, out, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_corpora(tmp_path, {"web": 60, "code": 30})
    options = {"pack": 16, "source_column": "origin", "validation_per_source": True}
    result = reshard.convert(
        mix={"web": 2, "code": 1}, output=out, validation=20, target_gpus=2, **options
    )
    (tmp_path / "train.py").write_text(result.recipe)
    job = run_ranks("train.py", cwd=tmp_path)
    assert job.returncode == 0, job.stderr
    reported = dict(re.findall(r"(\w+): loss [\d.]+ over (\d+) tokens", job.stdout))
    assert reported == {
        name: str(sum(n - 1 for row in read_rows(out, name) for n in row["seq_lengths"]))
        for name in ("validation_web", "validation_code")
    }
