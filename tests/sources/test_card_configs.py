import datasets
import pytest
from support.source_folders import card, codes, config, listing, make, names, splits

from reshard.errors import DataError, UsageError

FILES = ["a.jsonl", "b.jsonl", "en/train.jsonl", "en/val.jsonl", "en/x/1.jsonl", "fr/train.jsonl"]
FILES += ["fr/test.jsonl", "fr/.hidden.jsonl", "en/a.jsonl"]


@pytest.mark.parametrize(
    "configs",
    [
        [{"config_name": "only", "data_files": "*.jsonl"}],
        [{"config_name": "only", "data_files": ["b.jsonl", "a.jsonl"]}],
        [config("only", train=["fr/*", "[ab].jsonl"], val="en/val.*")],
        [config("only", train="en/**")],
        [config("only", train="**/train.jsonl", hard="en/?/*.jsonl")],
        [{"config_name": "only", "data_dir": "fr"}],
        [{**config("only", dev="a.jsonl"), "data_dir": "en"}],
        [config("en", train="en/*"), {**config("fr", train="fr/t*"), "default": True}],
        [config("en", train="en/*"), config("default", test="a.jsonl")],
    ],
)
def test_a_card_chooses_the_files_that_datasets_chooses(tmp_path, configs):
    source = make(tmp_path / "source", FILES, card(*configs))
    builder = datasets.load_dataset_builder(str(source), cache_dir=str(tmp_path / "cache"))
    expected = {
        str(split): [path.removeprefix(f"{source}/") for path in paths]
        for split, paths in builder.config.data_files.items()
    }
    found = listing(source)
    assert splits(found) == expected
    assert sorted(names(found) + [i.name for i in found.left_out]) == sorted([*FILES, "README.md"])


def test_several_configs_need_a_choice_and_are_listed(tmp_path):
    make(tmp_path, FILES, card(config("en", train="en/*"), config("fr", test="fr/test*")))
    for wanted in (None, "de"):
        with pytest.raises(UsageError, match="--config: en, fr"):
            listing(tmp_path, config=wanted)
    assert splits(listing(tmp_path, config="fr")) == {"test": ["fr/test.jsonl"]}
    assert splits(listing((tmp_path, "train"), config="fr")) == {"train": ["fr/test.jsonl"]}


def test_a_config_is_not_silently_ignored(tmp_path):
    with pytest.raises(UsageError, match="no dataset card"):
        listing(make(tmp_path, FILES), config="en")


def test_config_names_that_look_like_other_values_stay_text(tmp_path):
    text = "\ufeff---\nconfigs:\n- {config_name: no, data_files: a.jsonl}\n"
    text += "- {config_name: 01, data_files: b.jsonl}\n---\n"
    make(tmp_path, FILES, {"README.md": text.replace("\n", "\r\n")})
    assert [names(listing(tmp_path, config=c)) for c in ("no", "01")] == [["a.jsonl"], ["b.jsonl"]]


@pytest.mark.parametrize("text", ["# Notes", "---\nlicense: [\n---", "---\nconfigs: [en, fr]\n---"])
def test_a_card_without_patterns_chooses_nothing(tmp_path, text):
    assert names(listing(make(tmp_path, ["a.jsonl"], {"README.md": text}))) == ["a.jsonl"]


@pytest.mark.parametrize("configs", ["[", "[{data_files: [{split: a}]}]", "[{data_dir: [a]}]"])
def test_configs_that_cannot_be_read_are_refused(tmp_path, configs):
    make(tmp_path, FILES, {"README.md": f"---\nconfigs: {configs}\n---\n"})
    with pytest.raises(DataError, match=r"README\.md cannot be read"):
        listing(tmp_path)


@pytest.mark.parametrize("pattern", ["../other.jsonl", "en/../../*.jsonl", "{}/other.jsonl"])
def test_a_pattern_may_not_leave_the_folder(tmp_path, pattern):
    make(tmp_path, ["other.jsonl"])
    source = make(tmp_path / "source", FILES, card(config("x", train=pattern.format(tmp_path))))
    with pytest.raises(DataError, match="outside its folder"):
        listing(source)


def test_what_a_card_names_and_the_folder_lacks_is_reported(tmp_path):
    make(tmp_path, FILES, card(config("x", train=["a.jsonl", "gone.jsonl"], test="de/*")))
    assert sorted(codes(listing(tmp_path))) == [
        ("missing-file", "error"),
        ("missing-file", "warning"),
    ]


def test_a_file_in_two_splits_is_refused(tmp_path):
    make(tmp_path, FILES, card(config("x", train="en/*", validation="en/val.jsonl")))
    with pytest.raises(DataError, match=r"reached twice.*train.*validation"):
        listing(tmp_path)


def test_a_card_that_puts_validation_files_in_train_gets_a_warning(tmp_path):
    make(tmp_path, FILES, card({"config_name": "x", "data_files": "en/*"}))
    assert codes(listing(tmp_path)) == [("ambiguous-split", "warning")]


def test_a_card_below_the_source_rules_only_its_own_folder(tmp_path):
    make(tmp_path, ["a-train.jsonl", "z-train.jsonl"])
    make(tmp_path / "hub", FILES, card(config("x", train=["b.jsonl", "a.jsonl"])))
    expected = ["a-train.jsonl", "hub/b.jsonl", "hub/a.jsonl", "z-train.jsonl"]
    assert names(listing(tmp_path)) == expected


def test_a_file_that_the_card_names_is_data_though_it_is_named_like_metadata(tmp_path):
    other = card(config("default", train="a.jsonl", test="index.json")) | {"index.json": '{"a": 1}'}
    found = listing(make(tmp_path, ["a.jsonl"], other))
    assert splits(found) == {"train": ["a.jsonl"], "test": ["index.json"]}
