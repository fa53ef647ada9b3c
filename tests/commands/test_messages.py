"""Findings name the right file, and their numbers are true of what they name."""

import re

import datasets
import pytest
from PIL import Image
from support.common import documents, write_rows

import reshard
from reshard.discovery import media_folders
from reshard.reports.keywords import with_keywords

pytestmark = pytest.mark.usefixtures("quick")


def finding(result, code):
    (found,) = (each for each in result.findings if each.code == code)
    return found


@pytest.mark.parametrize("data_files", [1, 3])
def test_a_stray_file_is_named_even_if_it_holds_the_largest_column(tmp_path, data_files):
    for n in range(data_files):
        write_rows(tmp_path / f"raw/part-{n}.jsonl", documents(10))
    write_rows(tmp_path / "raw/vocabulary.jsonl", [{"id": 0, "words": "a" * 100_000}])
    found = finding(reshard.scan(tmp_path / "raw"), "missing-column")
    assert found.path.endswith("vocabulary.jsonl")
    assert re.match(r"Only \S+vocabulary.jsonl has `words`", found.message)
    assert f"the {10 * data_files} rows of" in found.message


def test_attribute_files_are_named_even_if_they_outnumber_the_documents(tmp_path):
    write_rows(tmp_path / "raw/documents.jsonl", documents(10))
    for name in ("language", "quality"):
        write_rows(tmp_path / f"raw/{name}.jsonl", [{"id": n, name: 1} for n in range(10)])
    found = finding(reshard.scan(tmp_path / "raw"), "missing-column")
    assert re.match(r"\S+language.jsonl and 1 other file have no `text`", found.message)


def test_a_key_that_some_items_of_a_list_lack_is_counted_by_rows(tmp_path):
    turns = [{"role": "user"}, {"role": "tool", "name": "a"}, {"role": "tool", "name": "b"}]
    source = write_rows(tmp_path / "a.jsonl", [{"turns": turns}] * 2 + [{"turns": turns[:1]}])
    found = finding(reshard.scan(source, type={"turns[]": "object"}), "schema-drift")
    assert "in some list items, such as one at" in found.message
    assert found.message.endswith("At least one item has it in 2 of 3 rows.")


def test_a_media_folder_is_counted_by_its_files_and_streams_as_one_shard(tmp_path, monkeypatch):
    monkeypatch.setattr(media_folders, "GROUP_FILES", 2)
    for n in range(8):
        (folder := tmp_path / "photos" / "ab"[n % 2]).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (2, 2)).save(folder / f"{n}.png")
    source = tmp_path / "photos"
    stream = datasets.load_dataset("imagefolder", data_dir=source, split="train", streaming=True)
    result = reshard.scan(source, target_gpus=4)
    assert result.splits["train"].files == 8 and "Scanned 8 files" in str(result)
    assert result.loader.before.files == stream.num_shards == 1
    assert "media files of train as 1 shard" in finding(result, "shards-not-divisible").message
    reshard.convert(source, output=tmp_path / "out", target_gpus=1)
    assert [(s.name, s.rows) for s in reshard.show(tmp_path / "out").sources] == [
        ("media files", 8)
    ]


def test_the_damage_that_a_scan_raises_names_keywords(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"a": 1}\n{\n{"a": 2}\n')
    with pytest.raises(reshard.DataError, match="with on_error='skip'"):
        reshard.scan(tmp_path / "a.jsonl")


@pytest.mark.parametrize(
    ("with_flags", "in_python"),
    [
        ("Add --quote none.", "Add quote='none'."),
        ("Add --delimiter tab if so.", "Add delimiter='tab' if so."),
        ("Check --delimiter first.", "Check `delimiter` first."),
        ("Name it (as in --encoding cp1252).", "Name it (as in encoding='cp1252')."),
    ],
)
def test_a_flags_value_is_told_from_the_rest_of_the_sentence(with_flags, in_python):
    assert with_keywords(with_flags) == in_python


def test_a_split_that_a_filter_empties_blames_the_filter(tmp_path):
    write_rows(tmp_path / "raw/train.jsonl", documents(8))
    write_rows(tmp_path / "raw/test.jsonl", documents(3, start=100))
    found = finding(reshard.plan(tmp_path / "raw", target_gpus=1, where="id < 50"), "empty-file")
    assert found.message == "The split test is left out: none of its 3 rows remains."
    assert found.fix == "To keep some, check --where."


def test_balancing_by_a_column_that_packing_drops_says_so(tmp_path):
    source = write_rows(tmp_path / "a.jsonl", [{"input_ids": [1, 2, 3], "seconds": 4}] * 8)
    with pytest.raises(reshard.UsageError, match="after `pack`, which have no column `seconds`"):
        reshard.plan(source, target_gpus=1, pack=4, pack_method="best-fit", balance="seconds")


def test_a_refusal_for_memory_adds_up_and_its_advice_is_enough(tmp_path):
    source, job = write_rows(tmp_path / "a.jsonl", documents(64)), {"target_gpus": 2, "workers": 2}
    with pytest.raises(reshard.PlanError) as raised:
        reshard.plan(source, node_memory="10MiB", **job)
    found = finding(raised.value, "loader-memory")
    each, total = map(float, re.findall(r"([\d.]+) MiB", found.message))
    assert total == pytest.approx(4 * each, rel=0.01)
    enough = re.search(r"--node-memory (\w+) or more \(enough for shards of 16 MiB", found.fix)[1]
    assert reshard.plan(source, node_memory=enough, **job).splits["train"].rows == 64


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["a"], "No file or folder name says which split it is, so all rows go to train."),
        (["a", "test"], "The splits come from file and folder names. The other files go to train."),
    ],
)
def test_a_report_says_where_the_splits_come_from(tmp_path, names, words):
    for name in names:
        write_rows(tmp_path / f"raw/{name}.jsonl", documents(2))
    assert words in str(reshard.scan(tmp_path / "raw")).splitlines()
