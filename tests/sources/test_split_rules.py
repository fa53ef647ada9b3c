import sys

import datasets
import pytest
from support.source_folders import card, codes, listing, make, names, splits

from reshard.errors import DataError


@pytest.mark.parametrize(
    ("name", "split"),
    [
        ("c4-validation.00000-of-00001.json.gz", "validation"),
        ("val.jsonl.zst", "validation"),
        ("valid_0", "validation"),
        ("squad.DEV.json", "validation"),
        ("val2017/a.jsonl", "validation"),
        ("中文dev.jsonl", "validation"),
        ("train_val/val.jsonl", "validation"),
        ("Testing/deep/a.jsonl", "test"),
        ("test/my eval.jsonl", "test"),
        ("TestSet/a.jsonl", "test"),
        ("testA.jsonl", "test"),
        ("evaluation/a.jsonl", "test"),
        ("train1.jsonl", "train"),
        ("interval.jsonl", "train"),
        ("HumanEval.jsonl", "train"),
        ("latest/devices.jsonl", "train"),
        ("déval.jsonl", "train"),
    ],
)
def test_a_whole_word_names_the_split(tmp_path, name, split):
    assert splits(listing(make(tmp_path, [name]))) == {split: [name]}


def test_a_sources_own_name_counts_with_several_sources_or_a_glob(tmp_path):
    make(tmp_path, ["training/a.jsonl", "dev/a.jsonl"])
    assert splits(listing(tmp_path / "dev")) == {"train": ["a.jsonl"]}
    expected = {"validation": ["dev/a.jsonl"], "train": ["training/a.jsonl"]}
    assert splits(listing(tmp_path / "dev", tmp_path / "training")) == expected
    assert splits(listing(tmp_path / "*")) == expected


@pytest.mark.parametrize("name", ["train/val.jsonl", "test/train/a.jsonl", "train_dev.jsonl"])
def test_names_that_disagree_are_refused_until_the_user_decides(tmp_path, name):
    make(tmp_path, [name, "train.jsonl"])
    with pytest.raises(DataError, match="--split") as raised:
        listing(tmp_path)
    assert raised.value.findings[0].code == "ambiguous-split"
    assert splits(listing(tmp_path, exclude=(name,))) == {"train": ["train.jsonl"]}
    forced = listing((tmp_path, "train"))
    assert (list(splits(forced)), forced.split_rule) == (["train"], "--split")


def test_unlabelled_files_beside_labelled_ones_go_to_train_with_a_warning(tmp_path):
    found = listing(make(tmp_path, ["extra.jsonl", "test.jsonl"]))
    assert splits(found) == {"train": ["extra.jsonl"], "test": ["test.jsonl"]}
    assert codes(found) == [("ambiguous-split", "warning")]
    assert "extra.jsonl" in found.findings[0].message


def test_a_plain_source_beside_a_named_split_needs_no_warning(tmp_path):
    make(tmp_path, ["a.jsonl", "b.jsonl"])
    found = listing(tmp_path / "a.jsonl", (tmp_path / "b.jsonl", "val"))
    assert (splits(found), codes(found)) == ({"train": ["a.jsonl"], "val": ["b.jsonl"]}, [])


def test_files_that_a_shell_took_out_of_split_folders_get_a_warning(tmp_path):
    make(tmp_path, ["train/a.jsonl", "val/b.jsonl"])
    assert codes(listing(*sorted(tmp_path.glob("*/*")))) == [("ambiguous-split", "warning")]


def test_names_that_cannot_load_are_mapped_without_collisions(tmp_path):
    given = ["test-hard", "test hard", "test_hard", "all", "v1.2"]
    make(tmp_path, [f"{n}.jsonl" for n in range(5)])
    found = listing(*((tmp_path / f"{n}.jsonl", name) for n, name in enumerate(given)))
    assert list(splits(found)) == ["test_hard_2", "test_hard_3", "test_hard", "all_data", "v1.2"]
    assert list(found.renamed_splits) == ["test-hard", "test hard", "all"]
    assert codes(found) == [("renamed-split", "note")] * 3


def hub_files(*split_names, folder=""):
    return [f"{folder}data/{name}-00000-of-00001-ab12.parquet" for name in split_names]


@pytest.mark.parametrize(
    ("files", "other"),
    [
        (hub_files("train_sft", "train_gen", "test_sft", "test_gen"), {}),
        (hub_files("validation_matched", "validation_mismatched", "dev", "v1.2", "train_dev"), {}),
        (hub_files("easy", "hard", folder="en/"), card({"config_name": "en", "data_dir": "en"})),
        (hub_files("part", folder="deeper/"), {}),
    ],
)
def test_the_hubs_file_names_give_the_splits_that_datasets_gives(tmp_path, files, other):
    source = make(tmp_path / "source", files, other)
    builder = datasets.load_dataset_builder(str(source), cache_dir=str(tmp_path / "cache"))
    expected = {
        str(split): [path.removeprefix(f"{source}/") for path in paths]
        for split, paths in builder.config.data_files.items()
    }
    assert (splits(listing(source)), codes(listing(source))) == (expected, [])


def test_the_hubs_file_names_are_merged_only_with_a_warning(tmp_path):
    make(tmp_path, hub_files("train_sft", "train_gen"))
    found = listing(tmp_path / "data")
    assert (list(splits(found)), codes(found)) == (["train"], [("ambiguous-split", "warning")])
    assert list(splits(listing((tmp_path, "train")))) == ["train"]


def test_a_file_beside_the_hubs_file_names_is_kept_with_a_warning(tmp_path):
    found = listing(make(tmp_path, [*hub_files("train"), "test.jsonl"]))
    assert list(splits(found)) == ["train", "test"]
    assert codes(found) == [("ambiguous-split", "warning")]


def test_a_source_named_test_does_not_join_train_through_the_hubs_file_names(tmp_path):
    make(tmp_path, hub_files("train", folder="train/") + hub_files("train", folder="test/"))
    with pytest.raises(DataError, match="its folder 'test' says test"):
        listing(tmp_path / "train", tmp_path / "test")


@pytest.mark.parametrize("is_near", [True, False])
def test_lerobots_description_of_the_frames_is_left_out(tmp_path, monkeypatch, is_near):
    monkeypatch.chdir(tmp_path if is_near else sys.prefix)
    frames, meta = "data/chunk-000/episode_000000.parquet", ["meta/a.jsonl", "meta/b/c.parquet"]
    found = listing(make(tmp_path, [frames, *meta]))
    assert (names(found), codes(found)) == ([frames], [("stray-file", "warning")])
    assert "meta/a.jsonl, meta/b/c.parquet" in found.findings[0].message
    assert names(listing(tmp_path, include=("meta",))) == meta
