import pytest
from support.common import write_rows
from support.inline import in_process
from support.small_tokenizers import END, expected_ids, texts, write_tokenizer

import reshard


@pytest.fixture(scope="module")
def tokenized(tmp_path_factory):
    """An output of tokenized documents, and the ids that `tokenizers` gives for each split."""
    folder = tmp_path_factory.mktemp("tokenized")
    tokenizer, splits = write_tokenizer(folder / "bpe"), {"train": texts(300), "test": texts(40)}
    for name, own in splits.items():
        write_rows(folder / f"raw/{name}.jsonl", [{"text": text} for text in own])
    with in_process():
        reshard.convert(folder / "raw", output=folder / "out", tokenize=tokenizer, target_gpus=4)
    ids = {name: expected_ids(tokenizer, own, END["bpe"]) for name, own in splits.items()}
    return folder / "out", ids


@pytest.fixture
def of_rows(tmp_path, quick):
    """Give a function that makes an output of some rows of train and of test."""

    def convert(train, test=(), **options):
        for name, rows in {"train": train, "test": test}.items():
            if rows:
                write_rows(tmp_path / f"raw/{name}.jsonl", rows)
        reshard.convert(tmp_path / "raw", output=tmp_path / "made", target_gpus=1, **options)
        return tmp_path / "made"

    return convert


@pytest.fixture
def small_parts(monkeypatch):
    """Give each shard a file of its own."""
    monkeypatch.setattr("reshard.exporter.job._SMALLEST_PART", 1)
