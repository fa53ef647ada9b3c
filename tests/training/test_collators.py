"""The batches that the recipes make of token ids: what is attended to, and what is trained on."""

import pytest
from support.common import read_rows, write_rows

import reshard

NO = -100


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch, quick):
    monkeypatch.chdir(tmp_path)


def collated(tmp_path, rows, recipe="stream", second_file=(), **options):
    """The one batch that a recipe's collator makes of these rows, as lists."""
    sources = [write_rows(tmp_path / "a.jsonl", rows)]
    if second_file:
        sources.append(write_rows(tmp_path / "b.jsonl", second_file))
    reshard.convert(sources, output="out", target_gpus=1, **options)
    exec(reshard.show("out", recipe=recipe).recipe, names := {})
    batch = names["loader"].collate_fn(read_rows(tmp_path / "out"))
    return {name: v.tolist() if hasattr(v, "tolist") else v for name, v in batch.items()}


@pytest.mark.parametrize("mask", ["completion_mask", "assistant_masks"])
@pytest.mark.parametrize("recipe", ["stream", "sampler"])
def test_a_mask_decides_the_labels_of_padded_rows(tmp_path, mask, recipe):
    rows = [{"input_ids": [5, 6, 7], mask: [0, 0, 1]}, {"input_ids": [8, 9], mask: [0, 1]}]
    assert collated(tmp_path, rows, recipe) == {
        "input_ids": [[5, 6, 7], [8, 9, 0]],
        "attention_mask": [[1, 1, 1], [1, 1, 0]],
        "labels": [[NO, NO, 7], [NO, 9, NO]],
    }


def test_a_token_is_trained_only_if_its_label_and_every_mask_allow_it(tmp_path):
    marked = {
        "input_ids": [1, 2, 3, 4, 5, 0],
        "labels": [1, NO, 3, 4, 5, 0],
        "completion_mask": [1, 1, 0, 1, 1, 1],
        "assistant_masks": [True, True, True, False, True, True],
        "attention_mask": [1, 1, 1, 1, 1, 0],
    }
    batch = collated(tmp_path, [marked], second_file=[{"input_ids": [7, 8]}])
    assert batch["labels"] == [[1, NO, NO, NO, 5, NO], [7, 8, NO, NO, NO, NO]]
    assert batch["attention_mask"] == [[1, 1, 1, 1, 1, 0], [1, 1, 0, 0, 0, 0]]


def test_padding_that_came_with_the_rows_stays_padding(tmp_path):
    rows = [
        {"input_ids": [9, 5, 6], "attention_mask": [0, 1, 1]},
        {"input_ids": [7, 9], "attention_mask": [1, 0]},
    ]
    batch = collated(tmp_path, rows)
    assert batch["attention_mask"] == [[0, 1, 1], [1, 0, 0]]
    assert batch["labels"] == [[NO, 5, 6], [7, NO, NO]]


def test_labels_of_another_length_are_padded_by_themselves(tmp_path):
    rows = [
        {"input_ids": [5, 6], "attention_mask": [1, 0], "labels": [1, 2, 3]},
        {"input_ids": [7, 8], "attention_mask": [1, 1], "labels": [4]},
    ]
    assert collated(tmp_path, rows)["labels"] == [[1, 2, 3], [4, NO, NO]]


@pytest.mark.parametrize("name", ["label", "labels"])
def test_a_class_is_not_replaced_by_the_tokens(tmp_path, name):
    batch = collated(tmp_path, [{"input_ids": [5, 6], name: 1}, {"input_ids": [7], name: 0}])
    assert batch.keys() == {"input_ids", "attention_mask", name} and batch[name] == [1, 0]


@pytest.mark.parametrize("mask", ["completion_mask", "assistant_masks"])
def test_a_mask_and_the_labels_decide_the_loss_of_packed_rows(tmp_path, mask):
    rows = [{"input_ids": [1, 2, 3, 4], "labels": [1, 2, NO, 4], mask: [1, 0, 1, 1]}] * 2
    assert collated(tmp_path, rows, pack=8, pack_method="best-fit") == {
        "input_ids": [[1, 2, 3, 4] * 2],
        "position_ids": [[0, 1, 2, 3] * 2],
        "labels": [[NO, NO, NO, 4] * 2],
        "use_cache": False,
    }


def test_rows_that_another_tool_packed_are_kept_apart_too(tmp_path):
    batch = collated(tmp_path, [{"input_ids": [1, 2, 3, 4, 5], "seq_lengths": [2, 3]}])
    assert batch["position_ids"] == [[0, 1, 0, 1, 2]]
    assert batch["labels"] == [[NO, 2, NO, 4, 5]]
