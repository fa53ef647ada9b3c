"""Input that could take minutes or gigabytes: very many bad rows, and very crowded ones."""

import json
from unittest import mock

import pytest
from support.common import read_rows
from support.exactness import convert, folder_of, refusal, scan, write

import reshard
from reshard.formats import text_blocks
from reshard.formats.json import chunks, fast

BAD = ["oops", '{"a": oops}', '{"a": 1, "a": 2}', '{"a": "pinned"}']


@pytest.mark.parametrize("bad", BAD)
def test_bad_lines_between_good_ones_do_not_each_cost_a_parse(tmp_path, bad):
    source = write(tmp_path / "a.jsonl", "".join(f'{{"a": {n}}}\n{bad}\n' for n in range(3000)))
    parse = fast.FastParser.parse
    with mock.patch.object(fast.FastParser, "parse", autospec=True, side_effect=parse) as spy:
        result = convert(source, on_error="skip", max_errors=3000, type={"a": "int64"})
    assert spy.call_count < 100
    assert read_rows(folder_of(result)) == [{"a": n} for n in range(3000)]
    log = (folder_of(result) / "_rejected.log").read_text().splitlines()
    assert [json.loads(entry)["line"] for entry in log] == list(range(2, 6001, 2))


def test_a_refusal_does_not_wait_for_the_end_of_a_very_bad_file(tmp_path, monkeypatch):
    monkeypatch.setattr(text_blocks, "MOST_BAD_ROWS", 10)
    source = write(tmp_path / "a.jsonl", ('{"a": 1}\n' + "x" * 20_000 + "\n") * 500)
    errors = refusal(source)
    assert errors[0].line == 2 and "not read beyond" in errors[-1].message
    with pytest.raises(reshard.DataError, match="495 more bad rows"):
        scan(source)


def test_a_row_may_have_only_so_many_objects_lists_and_keys(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "MAX_RECORD_PARTS", 104)
    row = {"text": '{[:"\\' * 200, "items": [{"a": n} for n in range(50)]}
    assert read_rows(folder_of(convert(write(tmp_path / "a.jsonl", [row])))) == [row]
    (error,) = refusal(write(tmp_path / "a.jsonl", [row, row | {"b": 1}]))
    assert error.code == "long-line" and "line 2 with 105 objects" in error.message
