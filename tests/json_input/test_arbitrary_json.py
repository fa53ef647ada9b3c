import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.common import load, read_rows
from support.exactness import canonical, convert, folder_of, hashes, kept, write

KEYS = st.sampled_from(["a", "b", "c", "a.b", "", "é", '"'])
EDGES = st.builds(int.__add__, st.sampled_from([2**53, 2**63, -(2**63), 2**64]), st.integers(-1, 1))
TEXT = st.text(st.characters(exclude_categories=[]), max_size=5)
SCALARS = [st.booleans(), st.integers(-9, 9), EDGES, st.floats(), st.text(max_size=5), TEXT]
ANYTHING = st.recursive(
    st.one_of(st.none(), *SCALARS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS | TEXT, inner, max_size=3),
    max_leaves=6,
)


def objects(fields):
    return st.fixed_dictionaries({}, optional={k: v | st.none() for k, v in fields.items()})


# Strategies whose values are alike, as a real column's are.
ALIKE = st.recursive(
    st.sampled_from([*SCALARS, st.integers(-9, 9) | st.floats(), ANYTHING]),
    lambda inner: (
        inner.map(lambda item: st.lists(item | st.none(), max_size=3))
        | st.dictionaries(KEYS, inner, max_size=3).map(objects)
    ),
    max_leaves=4,
)


@st.composite
def datasets(draw):
    """Runs of similar rows, long enough for the fast parser, and a few strays."""
    usual = objects(draw(st.dictionaries(KEYS, ALIKE, min_size=1, max_size=3)))
    rows = draw(st.lists(usual, min_size=1, max_size=6)) * draw(st.sampled_from([1, 12]))
    for stray in draw(st.lists(st.dictionaries(KEYS, ANYTHING, max_size=2), max_size=2)):
        rows.insert(draw(st.integers(0, len(rows))), stray)
    # Two halves of a surrogate pair that meet become one character in JSON.
    return json.loads(json.dumps([{"id": n} | row for n, row in enumerate(rows)]))


@pytest.mark.slow
@settings(max_examples=150)
@given(datasets(), st.integers(0, 20))
def test_any_rows_come_out_unchanged_however_they_are_saved(tmp_path_factory, rows, cut):
    folder = tmp_path_factory.mktemp("json")
    whole = kept(write(folder / "whole.jsonl", rows), rows)
    write(folder / "parts/a.json", json.dumps(rows[:cut], indent=1))
    write(folder / "parts/b.jsonl", rows[cut:])
    assert hashes(convert(folder / "parts")) == hashes(whole)


def as_loaded(value, feature):
    """Parse the JSON text that the features say is not decoded."""
    if value is None or (type(feature).__name__ == "Json" and feature.decode):
        return value
    if type(feature).__name__ == "Json":
        return json.loads(value)
    if isinstance(value, dict):
        return {key: as_loaded(item, feature[key]) for key, item in value.items()}
    return [as_loaded(item, feature.feature) for item in value] if type(value) is list else value


@settings(max_examples=30)
@given(datasets())
@pytest.mark.slow
def test_any_rows_load_unchanged(tmp_path_factory, rows):
    out = folder_of(convert(write(tmp_path_factory.mktemp("json") / "a.jsonl", rows)))
    for streaming in (False, True):
        loaded = load(out, streaming=streaming)["train"]
        assert canonical([as_loaded(row, loaded.features) for row in loaded]) == canonical(rows)


@pytest.mark.slow
@settings(max_examples=150)
@given(datasets(), st.data())
def test_a_garbled_line_is_rejected_exactly_when_it_is_not_one_object(tmp_path_factory, rows, data):
    lines = [json.dumps(row).encode() for row in rows]
    line = data.draw(st.sampled_from(lines))
    at = data.draw(st.integers(0, len(line)))
    pieces = [bytes([byte]) for byte in b'{}[]",:\\0-+.eE \t\0\xff'] + [b"", b'"id":null,', line]
    line = (
        line[:at] + data.draw(st.sampled_from(pieces)) + line[at + data.draw(st.integers(0, 1)) :]
    )
    try:
        odd = [json.loads(line.decode(), object_pairs_hook=without_repeats)]
    except ValueError:
        odd = []
    odd = [row for row in odd if isinstance(row, dict) and is_nameable("".join(row))]
    text = b"\n".join([*lines * 17, line, *lines])
    result = convert(
        write(tmp_path_factory.mktemp("json") / "a.jsonl", text), on_error="skip", max_errors=1
    )
    assert canonical(read_rows(folder_of(result))) == canonical(rows * 17 + odd + rows)
    assert result.rejected_rows == 1 - len(odd)


def without_repeats(pairs):
    if len(dict(pairs)) < len(pairs):
        raise ValueError
    return dict(pairs)


def is_nameable(key):
    return "\0" not in key and not any("\ud800" <= letter <= "\udfff" for letter in key)
