"""The reason for a bad row is published, so only the terminal may quote the row."""

import json

import pytest
from support.exactness import convert, folder_of, refusal, write


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", '{"n": 1}\n{"n": "secret"}\n'),
        ("a.jsonl", '{"n": 1}\n{"n": 2, "by": {"secret": 1, "secret": 2}}\n'),
        ("a.csv", "n,t\n1,a\nsecret,b\n"),
    ],
)
def test_a_value_is_shown_and_never_logged(tmp_path, name, text):
    source, pin = write(tmp_path / name, text), {"type": {"n": "int8"}}
    assert "'secret'" in refusal(source, **pin)[0].message
    out = folder_of(convert(source, on_error="skip", max_errors=1, **pin))
    assert "secret" not in json.loads((out / "_rejected.log").read_text())["reason"]
