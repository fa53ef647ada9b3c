"""JSON that is not a sequence of objects: a list under a key, one object, an array of strings."""

import gzip
import json
import tracemalloc

import datasets
import pytest
from support.common import read_rows
from support.exactness import convert, folder_of, kept, refusal, scan, write

from reshard.formats import streams
from reshard.formats.json.documents import split_documents

ROWS = [{"id": n, "data": ['"]}', "\\", ":,"]} for n in range(40)]
WRAPPED = {"note": '"data": [', "other": {"data": [1]}, "data": ROWS, "after": [{"data": []}]}


@pytest.mark.parametrize("piece_bytes", [1, 7, 10_000])
@pytest.mark.parametrize("indent", [None, 1])
def test_field_takes_the_rows_of_a_list(tmp_path, monkeypatch, piece_bytes, indent):
    monkeypatch.setattr(streams, "BATCH_BYTES", piece_bytes)
    rows = ROWS[: 3 if piece_bytes == 1 else None]
    text = json.dumps(WRAPPED | {"data": rows}, indent=indent).replace('"data"', '"d\\u0061ta"')
    kept(
        write(tmp_path / "a.json", text),
        rows,
        field="data",
        target_gpus=3,
        remainder="spread",
        max_shard_size=1024,
    )


def test_field_reads_compressed_files_and_lists_of_strings(tmp_path):
    text = json.dumps({"v": 1, "data": ["a", "b"]}).encode("utf-16")
    source = write(tmp_path / "a.json.gz", gzip.compress(text))
    kept(source, [{"text": "a"}, {"text": "b"}], field="data")


def test_a_bad_row_under_a_field_is_named_by_its_line_in_the_file(tmp_path):
    source = write(tmp_path / "a.json", '{\n"v": [\n1],\n"data":\n[{"a": 1},\n{"a": oops}]}')
    assert [(error.code, error.line) for error in refusal(source, field="data")] == [("bad-row", 6)]


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        ('{"rows": [{"a": 1}], "v": 1}', "unsupported-format", "Its keys are: 'rows'"),
        ('{"data": {"a": [1]}}', "unsupported-format", "no list under 'data'"),
        ('{"data": 1, "b": [{"a": 1}]}', "unsupported-format", "no list under 'data'"),
        ('{"data": [{"a": 1}], "data": []}', "unsupported-format", "twice"),
        ('{"data": [{"a": 1}]}\n{"more": 1}', "unsupported-format", "not one JSON object"),
        ('[{"data": [{"a": 1}]}]', "unsupported-format", "not one JSON object"),
        ('{"data": [{"a": 1}, {"a"', "truncated", "cut short"),
        ('{"data": [{"a": 1}], "v": [', "truncated", "cut short"),
    ],
)
def test_a_file_without_one_such_list_is_refused(tmp_path, text, code, words):
    (error,) = refusal(write(tmp_path / "a.json", text), field="data")
    assert error.code == code and words in error.message


def test_a_cards_field_is_honoured_as_load_dataset_does(tmp_path):
    card = "---\nconfigs:\n- config_name: default\n  data_files: a.json\n  field: data\n---\n"
    write(tmp_path / "raw/README.md", card)
    source = write(tmp_path / "raw/a.json", json.dumps(WRAPPED)).parent
    loaded = datasets.load_dataset(str(source), cache_dir=str(tmp_path / "cache"))["train"]
    kept(source, list(loaded))


@pytest.mark.parametrize(
    ("value", "form", "cure"),
    [
        ({"version": "1", "data": ROWS}, "40 records in a list under 'data'", "--field data"),
        ({"images": ROWS[:9], "notes": ROWS}, "under 'notes'", "'images'"),
        ({"lines": ["a", "b"]}, "under 'lines'", "--field lines"),
        ({"reply": {"data": ROWS}}, "below 'reply'", "JSON Lines"),
        ({f"id{row['id']}": row for row in ROWS}, "40 records keyed by id", "JSON Lines"),
        ({f"doc{n}": "A text." for n in range(3)}, "3 records keyed by id", "JSON Lines"),
        ({"columns": ["a", "b"], "data": [[1, 2], [3, 4]]}, "lists of cells", 'orient="split"'),
        ({"a": [1, 2, 3], "b": list("xyz")}, "3 records stored by column", "JSON Lines"),
        ({"a": {"0": 1, "1": 2}, "b": {"0": 3, "1": 4}}, "stored by column", "JSON Lines"),
    ],
)
@pytest.mark.parametrize("indent", [None, 1])
def test_a_table_in_one_object_gets_a_warning(tmp_path, value, form, cure, indent):
    findings = scan(write(tmp_path / "a.json", json.dumps(value, indent=indent))).findings
    (found,) = [finding for finding in findings if finding.code == "one-object"]
    assert found.severity == "warning" and form in found.message and cure in found.fix


def test_files_that_are_meant_as_one_row_each_get_no_warning(tmp_path):
    write(tmp_path / "raw/plain.json", json.dumps({"text": "A long text.", "tags": ["a", "b"]}))
    write(tmp_path / "raw/line.jsonl", [{"messages": ROWS}])
    assert "one-object" not in [finding.code for finding in scan(tmp_path / "raw").findings]
    for number in range(12):
        write(tmp_path / f"raw/{number}.json", json.dumps({"messages": ROWS}))
    findings = scan(tmp_path / "raw").findings
    assert [finding.severity for finding in findings if finding.code == "one-object"] == ["note"]


def test_an_array_of_strings_gives_a_text_column(tmp_path):
    texts = [None, "a", '"}', "", "é"]
    kept(write(tmp_path / "a.json", json.dumps(texts)), [{"text": t} for t in texts])


@pytest.mark.parametrize(
    "values",
    [[3, None, 1], [0.5, 2], [True, False], [[1, 2], [], [3]], [["a", 1]], ["a", 3, {"text": "b"}]],
)
@pytest.mark.parametrize("indent", [None, 1])
def test_an_array_of_other_values_loads_as_its_source_does(tmp_path, values, indent):
    source = write(tmp_path / "raw/a.json", json.dumps(values, indent=indent)).parent
    before, after = (
        datasets.load_dataset(str(folder), cache_dir=str(tmp_path / "cache"))["train"]
        for folder in (source, folder_of(convert(source)))
    )
    assert list(after) == list(before) == [{"text": value} for value in values]
    assert after.features == before.features


@pytest.mark.slow
def test_an_array_of_digits_is_cut_in_little_memory():
    text = b"[" + b"1," * 500_000 + b"1]"
    tracemalloc.start()
    try:
        rows = sum(map(len, split_documents([text], 1, "strings", True, True)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert rows == 500_001 and peak < 80 * 2**20


def test_an_array_of_conversations_gives_a_row_for_each(tmp_path):
    chats = [[{"role": "user"}, {"role": "assistant"}], [{"role": "user"}]]
    kept(write(tmp_path / "a.json", json.dumps(chats)), [{"text": chat} for chat in chats])


def test_field_takes_numbers_but_not_lists_of_cells(tmp_path):
    source = write(tmp_path / "a.json", '{"index": [4, 5], "data": [[1, "x"]]}')
    kept(source, [{"text": 4}, {"text": 5}], field="index")
    cells = write(tmp_path / "cells/a.json", source.read_text())
    assert [error.code for error in refusal(cells, field="data")] == ["bad-row"]


def test_invalid_values_and_values_among_objects_are_bad_rows(tmp_path):
    skip = {"on_error": "skip", "max_errors": 2}
    source = write(tmp_path / "a.json", '["a", 01, "\\x"]')
    out = folder_of(convert(source, keep_rejected=tmp_path / "bad", **skip))
    assert (tmp_path / "bad").read_bytes() == b'01\n"\\x"\n'
    assert read_rows(out) == [{"text": "a"}]
    kept(write(tmp_path / "a.json", '[{"a": 1}, "stray"]'), [{"a": 1}], **skip)
    kept(write(tmp_path / "a.json", '[0, {"a": 1}]'), [{"a": 1}], **skip)
