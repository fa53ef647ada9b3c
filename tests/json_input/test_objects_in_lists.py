"""Objects inside lists whose keys differ, such as chat messages and tool calls."""

import json
import math
import random
import shlex
import struct

import pytest
from datasets.utils.json import ujson_loads
from support.common import load, read_table
from support.exactness import convert, folder_of, hashes, scan, write
from support.inline import in_process

import reshard
from reshard.formats.json.values import encode, parse_text
from reshard.scanner import parts

USER = {"role": "user", "content": "go"}


def chat(name, arguments):
    call = {"function": {"name": name, "arguments": arguments}}
    return {"messages": [USER, {"role": "assistant", "tool_calls": [call]}]}


CHATS = [
    chat("dim", {"level": 3}),
    chat("dim", {"level": 3.0, "by": 0.7}),
    chat("say", {"z": None, "a": "é\n\0", "id": 2**64 - 1, "far": -math.inf}),
    chat("stop", {}),
    {"messages": [{"content": None, "role": "user"}, None, {}]},
]
STRUCT = "list<{role: string, content: string}>"


def types_of(source, **options):
    return scan(source, **options).schema


def assert_loads_as(result, rows):
    """Compared as text, so that the order of keys and 3 against 3.0 count."""
    for streaming in (False, True):
        loaded = load(folder_of(result), streaming=streaming)["train"]
        assert json.dumps(list(loaded)) == json.dumps(rows)


def test_chats_load_as_the_same_dicts_with_a_note(tmp_path):
    source = write(tmp_path / "a.jsonl", CHATS * 20)
    result = convert(source, strict=True)
    assert_loads_as(result, CHATS * 20)
    (note,) = [finding for finding in result.findings if finding.column]
    assert (note.severity, note.column, note.line) == ("note", "messages[]", 1)
    assert "--compat" in note.fix and "messages[]=object" in shlex.split(note.fix)
    with in_process():
        reshard.verify(result.output, against=source)


@pytest.mark.parametrize(
    "options",
    [{"compat": True}, {"type": {"m[]": "object"}}, {"type": {"m[].role": "string"}}],
)
def test_a_struct_can_be_asked_for(tmp_path, options):
    source = write(tmp_path / "a.jsonl", [{"m": [USER, {"role": "tool"}]}] * 20)
    rows = read_table(folder_of(convert(source, **options))).to_pylist()
    assert rows == [{"m": [USER, {"role": "tool", "content": None}]}] * 20


@pytest.mark.parametrize(
    ("odd", "kind"),
    [
        ({"role": "a", "content": None}, STRUCT),
        ({"content": "b", "role": "a"}, STRUCT),
        (None, STRUCT),
        ({"role": "a"}, "list<json>"),
        ({}, "list<json>"),
        (USER | {"name": None}, "list<json>"),
    ],
)
@pytest.mark.parametrize("name", ["m", 'quoted "m"'])
def test_only_another_set_of_keys_makes_text(tmp_path, monkeypatch, odd, kind, name):
    usual = [{name: [USER]}] * 300
    source = write(tmp_path / "a.jsonl", [*usual, {name: [odd]}, *usual])
    assert types_of(source) == {name: kind}
    monkeypatch.setattr(parts, "PART_BYTES", 5000)
    assert types_of(source) == {name: kind}


def test_keys_may_differ_only_between_tasks_or_renamed_columns(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "GROUP_BYTES", 1)
    write(tmp_path / "raw/a.jsonl", [{"m": [USER], "old": None}])
    write(tmp_path / "raw/b.jsonl", [{"m": [{"role": "a"}]}])
    assert types_of(tmp_path / "raw")["m"] == "list<json>"
    write(tmp_path / "raw/a.jsonl", [{"old": [USER]}])
    assert types_of(tmp_path / "raw", rename={"old": "m"})["m"] == "list<json>"


def test_the_text_starts_at_the_outermost_differing_object_inside_a_list(tmp_path):
    rows = [{"meta": {key: 1}, "calls": [{"name": "f", "args": {key: 0.7}}]} for key in "ab"]
    assert types_of(write(tmp_path / "a.jsonl", rows)) == {
        "meta": "{a: int64, b: int64}",
        "calls": "list<{name: string, args: json}>",
    }


def test_floats_stay_exact_where_the_text_must_start_higher_up(tmp_path):
    rows = [{"g": [[{"a": None}], [{"a": {"x": 0.7}}, {"a": {"y": 0.7}}]]}]
    result = convert(write(tmp_path / "a.jsonl", rows), strict=True)
    assert_loads_as(result, rows)
    assert any("g[][].a=object" in finding.fix for finding in result.findings)


@pytest.mark.parametrize(
    ("usual", "late"),
    [
        ([USER], [{"role": "a"}]),
        ([USER], [USER | {"name": None}]),
        ([USER], [{"role": "a", "content": None}]),
        ([USER, {}], [{"x": 0.7}]),
        ([USER, {}], [{"x": 2**64}]),
        ([USER, {}], [{"x": math.nan}]),
        ([USER, {}], [{"x": "\ud800"}]),
        ([USER, {}], [0.7]),
        ([{"a": {"x": 1}}, {"a": {}}], [{}]),
        ([[{"a": {"x": 1}}, {"a": {}}]], [[{"a": None}]]),
    ],
)
def test_a_guess_gives_the_bytes_of_a_full_scan(tmp_path, monkeypatch, usual, late):
    monkeypatch.setattr("reshard.formats.json.reader.GUESS_BYTES", 0)
    write(tmp_path / "raw/a.jsonl", [{"m": usual}] * 20)
    write(tmp_path / "raw/b.jsonl", [{"m": usual}] * 20 + [{"m": late}] + [{"m": usual}] * 20)
    guessed, scanned = convert(tmp_path / "raw"), convert(tmp_path / "raw", on_error="skip")
    assert hashes(guessed) == hashes(scanned)


@pytest.mark.parametrize("value", [2**64, -(2**63) - 1, math.nan, "\ud800"])
def test_what_no_spelling_can_save_is_not_decoded(tmp_path, value):
    rows = [{"m": [USER, {}]}] * 20 + [{"m": [{"x": [value, 0.7]}]}]
    result = convert(write(tmp_path / "a.jsonl", rows))
    assert any("decode: false" in finding.message for finding in result.findings)
    assert any(f.severity == "warning" and f.column == "m[]" for f in result.findings)
    (text,) = load(folder_of(result))["train"][20]["m"]
    assert json.dumps(json.loads(text)) == json.dumps(rows[20]["m"][0])


def test_every_float_has_a_spelling_that_both_decoders_read_exactly():
    draw = random.Random(0)
    values = [round(draw.uniform(-99, 99), digits) for digits in (2, 6, 17) for _ in range(1000)]
    values += [x for x in struct.unpack("3000d", draw.randbytes(24_000)) if 1e-280 < abs(x) < 1e308]
    values += [0.0, -0.0, 5e-324, 1e22, 1e23, 1e210, 2.0**63, 1.7976931348623157e308, math.inf]
    text = encode(parse_text(json.dumps(values)), exact_floats=True).decode()
    assert repr(ujson_loads(text)) == repr(json.loads(text)) == repr(values)


TURNS = [{"id": n, "m": [{"role": ["user", "tool"][n % 2]}, {"score": n / 10}]} for n in range(9)]


@pytest.mark.parametrize(
    ("where", "ids"),
    [
        ("(m[1]).role = 'user'", [0, 2, 4, 6, 8]),
        ("m[1]->>'role' = 'tool'", [1, 3, 5, 7]),
        ("(m[2]).score = 0.7 AND (m[2]).role IS NULL", [7]),
        ("m[1] LIKE '%tool%' AND array_length(m) = 2", [1, 3, 5, 7]),
    ],
)
def test_where_reaches_into_the_objects_of_a_source_and_of_an_output(tmp_path, where, ids):
    source = write(tmp_path / "a.jsonl", TURNS)
    for each in (source, folder_of(convert(source))):
        loaded = load(folder_of(convert(each, where=where)))["train"]
        assert list(loaded) == [TURNS[n] for n in ids]


def test_add_reaches_into_the_objects_and_a_wrong_field_is_refused(tmp_path):
    source = write(tmp_path / "a.jsonl", TURNS)
    out = folder_of(convert(source, add={"role": "(m[1]).role"}))
    assert read_table(out)["role"].to_pylist() == [row["m"][0]["role"] for row in TURNS]
    with pytest.raises(reshard.UsageError, match=r"m\[\].score"):
        convert(source, where="(m[1]).rol = 'user'")


def test_floats_in_other_json_text_load_as_values(tmp_path):
    rows = [{"mixed": 0.7, "huge": 0.7}, {"mixed": [{"a": 0.3}, {}], "huge": 2**64}]
    source = write(tmp_path / "a.jsonl", rows)
    decoded = load(folder_of(convert(source)))["train"]
    assert [row["mixed"] for row in decoded] == [0.7, [{"a": 0.3}, {}]]
    assert [row["huge"] for row in decoded] == ["0.7", str(2**64)]
