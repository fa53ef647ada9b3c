"""Each recipe of `show --recipe` is run as it is printed."""

import pytest
from support import jobs
from support.common import documents, write_rows

import reshard

STEP = "...  # Put your training step here."


def run_recipe(name, step="..."):
    exec(reshard.show("out", recipe=name).recipe.replace(STEP, step), names := {"seen": {}})
    return names


def epochs_of(name):
    step = "seen.setdefault(epoch, []).append(tuple(row['id'] for row in batch))"
    names = run_recipe(name, step)
    names["main"]()
    return names["seen"]


def test_only_the_recipe_for_several_epochs_makes_new_batches(tmp_path):
    source = write_rows(tmp_path / "a.jsonl", documents(64))
    result = reshard.convert(source, output="out", target_gpus=2, shuffle=True)
    assert "Every epoch has the same batches" in result.short_recipe
    names, streamed = run_recipe("stream"), []
    for epoch in (0, 1):
        names["data"].set_epoch(epoch)
        streamed.append({tuple(row["id"] for row in batch) for batch in names["loader"]})
    assert streamed[0] == streamed[1]
    first, second, _ = epochs_of("epochs").values()
    assert set(first).isdisjoint(second) and sorted(sum(second, ())) == list(range(64))


def test_the_sampler_gives_ranks_equal_steps_and_no_row_twice(tmp_path, monkeypatch):
    source = write_rows(tmp_path / "a.jsonl", documents(33))
    reshard.convert(source, output="out", target_gpus=2, remainder="spread")
    monkeypatch.setenv("WORLD_SIZE", "2")
    ranks = []
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        ranks.append(epochs_of("sampler"))
    assert len(ranks[0][0]) == len(ranks[1][0]) == 2 and ranks[0][0] != ranks[0][1]
    assert len(set(sum(ranks[0][0] + ranks[1][0], ()))) == 32


@pytest.mark.parametrize("name", ["stream", "epochs", "evaluate", "sampler"])
def test_images_come_as_tensors(pictures, name):
    reshard.convert(pictures, output="out", target_gpus=1)
    names = run_recipe(name)
    (batch,) = names["eval_loader" if name == "evaluate" else "loader"]
    labels = [0, 1] if name == "evaluate" else [0] * 6 + [1] * 2
    assert batch["image"].shape == (len(labels), 3, 224, 224)
    assert batch["image"][0, :, 9, 9].tolist() == [1, 0, 0]
    assert batch["label"].sort().values.tolist() == labels
    assert reshard.show("out", recipe=name).recipe.startswith("# pip install datasets torch pillow")


def test_token_ids_are_padded_and_packed_rows_are_joined(tmp_path):
    source = write_rows(tmp_path / "a.jsonl", [{"input_ids": [5, 6, 7]}, {"input_ids": [8]}])
    reshard.convert(source, output="out", target_gpus=1)
    (batch,) = run_recipe("stream")["loader"]
    assert sorted(batch["input_ids"].tolist()) == [[5, 6, 7], [8, 0, 0]]
    assert sorted(batch["attention_mask"].tolist()) == [[1, 0, 0], [1, 1, 1]]
    assert sorted(batch["labels"].tolist()) == [[5, 6, 7], [8, -100, -100]]
    reshard.convert(source, output="out", target_gpus=1, pack=4, overwrite=True)
    (batch,) = run_recipe("epochs")["loader"]
    assert batch["position_ids"].tolist() == [[0, 1, 2, 0]]


@pytest.mark.parametrize("kind", ["images", "padded", "packed"])
def test_no_line_of_the_printed_recipe_passes_the_edge_of_a_small_screen(tmp_path, pictures, kind):
    row = {"input_ids": [5, 6], "labels": [5, 6], "attention_mask": [1, 1]}
    tokens = write_rows(tmp_path / "a.jsonl", [row] * 8)
    job = {"target_gpus": 1, "workers": 2, "batch_size": 128, "drop_last": True}
    source, pack = pictures if kind == "images" else tokens, 4 if kind == "packed" else None
    recipe = reshard.convert(source, output="out", pack=pack, **job).short_recipe
    assert max(map(len, recipe.splitlines())) <= 80


def test_the_command_prints_the_script_alone_or_says_which_there_are(tmp_path):
    source = write_rows(tmp_path / "a.jsonl", documents(4))
    result = reshard.convert(source, output="out", target_gpus=1)
    printed = jobs.run("show", "out", "--recipe", "stream", cwd=tmp_path).stdout
    assert printed == result.short_recipe + "\n"
    with pytest.raises(reshard.UsageError, match="Choose from stream, epochs, sampler"):
        reshard.show("out", recipe="trainer")
