"""A card's loader options that change the rows are never ignored."""

import shlex

import datasets
import pytest
from support.inline import in_process
from support.source_folders import card, codes, content, converted, listing, make, names

from reshard.errors import DataError

ROWS = [{"n": n, "text": f"row {n}", "extra": -n} for n in range(6)]


def source_with(tmp_path, name, **options):
    config = {"config_name": "default", "data_files": name, **options}
    return make(tmp_path / "source", other={name: content(name, ROWS)} | card(config))


def rows_by_datasets(source):
    return list(datasets.load_dataset(str(source), split="train", streaming=True))


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [
        ("a.jsonl.gz", "encoding", "latin-1"),
        ("a.parquet", "columns", ["n"]),
        ("a.parquet", "filters", [["n", ">", 2]]),
        ("a.csv", "sep", "::"),
        ("a.csv", "header", None),
        ("a.tsv", "decimal", ","),
        ("a.txt", "keep_linebreaks", True),
        ("no-suffix", "encoding", "latin-1"),
    ],
)
def test_an_option_that_changes_the_rows_is_refused(tmp_path, name, option, value):
    source = source_with(tmp_path, name, **{option: value})
    with pytest.raises(DataError, match=rf"README\.md sets `{option}`") as raised:
        listing(source)
    assert raised.value.findings[0].code == "card-option"
    assert names(listing(source / name)) == [name]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.parquet", {"batch_size": 2, "columns": None, "description": "Six rows."}),
        ("a.parquet", {"sep": ";", "field": "data"}),
        ("a.jsonl", {"encoding": "UTF-8", "chunksize": 4096, "columns": ["n"]}),
    ],
)
def test_an_option_that_changes_nothing_in_datasets_is_accepted(tmp_path, name, options):
    source = source_with(tmp_path, name, **options)
    assert rows_by_datasets(source) == ROWS
    assert (names(listing(source)), codes(listing(source))) == ([name], [])


def test_the_suggested_flags_give_the_rows_that_datasets_gives(tmp_path):
    source = source_with(tmp_path, "a.parquet", columns=["text", "n"], filters=[["n", ">", 2]])
    with pytest.raises(DataError) as raised:
        listing(source)
    flag, _, columns = shlex.split(raised.value.findings[0].fix.split(" to ")[0])[1].partition("=")
    assert flag == "--columns"
    with in_process():
        with pytest.raises(DataError, match="`where`"):
            converted(source, tmp_path / "out", columns=columns)
        loaded = converted(source, tmp_path / "out", columns=columns, where="n > 2")
    assert list(loaded["train"]) == rows_by_datasets(source)
    assert len(loaded["train"]) == 3
