import sys

import pytest
from support.common import read_rows, write_rows
from support.prose import GERMAN, SPANISH, logged, page

import reshard
from reshard.errors import UsageError
from reshard.steps.select import language

pytestmark = pytest.mark.usefixtures("quick")

TEXTS = [
    page(0),
    SPANISH,
    GERMAN,
    page(1, 8) + SPANISH * 40,  # Its first kilobyte is English.
    SPANISH * 8 + page(2, 40),
    "\0" + page(3),
    "12345 67890 " * 20,
    "ok",
    None,
]


@pytest.mark.parametrize(
    ("codes", "dropped"),
    [
        ("en", {1: "es", 2: "de", 3: "es", 6: "unknown"}),
        ("de,es", {0: "en", 4: "en", 5: "en", 6: "unknown"}),
    ],
)
def test_a_text_is_judged_as_a_whole_and_a_short_one_is_kept(tmp_path, out, codes, dropped):
    rows = [{"text": text} for text in TEXTS]
    source = write_rows(tmp_path / "a.jsonl", rows)
    result = reshard.convert(source, output=out, target_gpus=1, language=codes)
    assert read_rows(out) == [row for index, row in enumerate(rows) if index not in dropped]
    assert logged(out) == [
        {"file": "a.jsonl", "row": row, "reason": "language", "language": code}
        for row, code in dropped.items()
    ]
    assert "keeps 2 rows with too little text to judge" in repr(result)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("eng", "en"),
        ("EN", "en"),
        ("spanish", "es"),
        ("German", "de"),
        ("zh-CN", "zh"),
        ("pt_BR", "pt"),
    ],
)
def test_a_wrong_code_is_refused_with_the_nearest(tmp_path, typed, meant):
    source = write_rows(tmp_path / "a.jsonl", [{"text": "a"}])
    with pytest.raises(UsageError, match=rf"Did you mean {meant}\?"):
        reshard.plan(source, target_gpus=1, language=typed)


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "eldc", None)
    language._detector.cache_clear()
    source = write_rows(tmp_path / "a.jsonl", [{"text": "a"}])
    with pytest.raises(UsageError, match=r"reshard\[language\]"):
        reshard.plan(source, target_gpus=1, language="en")
