import random
import re
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.common import manifest, read_rows, write_rows
from support.prose import logged, page

import reshard
from reshard.columnar import arrays
from reshard.errors import UsageError
from reshard.model.quality_rules import PAGE_RULES, RULE_SETS
from reshard.steps.select.quality import measures
from reshard.steps.select.quality.pages import Pages
from reshard.steps.select.quality.step import Quality

pytestmark = pytest.mark.usefixtures("quick")


def unique(count, start=0, length=5):
    """Return so many different words of one length."""
    digits = (f"{number:0{length}}" for number in range(start, start + count))
    return " ".join("".join(chr(97 + int(digit)) for digit in each) for each in digits)


def lines(count, form="{}.", words=12):
    return [form.format(unique(words, 100 * line)) for line in range(count)]


def twice(n, others):
    return f"{unique(n)} {unique(others, 100)} {unique(n)}"


# For each rule there is a page that fails it first, with its measure worked out by hand.
FAILURES = {
    "gopher.min_words": (unique(49) + " , ; !", 49),
    "gopher.max_words": ("the " * 100_001, 100_001),
    "gopher.min_word_length": (unique(60, length=2), 2),
    "gopher.max_word_length": (unique(60, length=11), 11),
    "gopher.max_hashes": (unique(70) + " #" * 10, 10 / 80),
    "gopher.max_ellipses": (unique(70) + " ... …" * 5, 10 / 80),
    "gopher.max_bullet_lines": ("\n".join([*lines(19, " • {}"), "end"]), 0.95),
    "gopher.max_ellipsis_lines": ("\r\n".join(lines(2, "{}... ") + lines(3)), 0.4),
    "gopher.min_alphabetic_words": (unique(75) + " 12" * 25, 0.75),
    "gopher.min_stop_words": (unique(60) + " the the The Of", 1),
    "repetition.min_chars": ("", 0),
    "repetition.max_paragraphs": ("a\n\nb\n\n\na\n", 1 / 3),
    "repetition.max_paragraph_chars": ("aaaaaaaa\n\nb\n\nc\n\naaaaaaaa", 8 / 24),
    "repetition.max_lines": ("a\nb\na", 1 / 3),
    "repetition.max_line_chars": ("aaaaaaaa\nb\nc\naaaaaaaa", 8 / 21),
    "repetition.max_top_2gram": (twice(2, 10), 22 / 83),
    "repetition.max_top_3gram": (twice(3, 20), 34 / 155),
    "repetition.max_top_4gram": (twice(4, 30), 46 / 227),
    "c4.max_lorem_ipsum": (page(1) + "\nsome Lorem Ipsum here", 1),
    "c4.max_curly_brackets": (page(1) + "\nif (a) { b }", 1),
    "c4.min_sentences": ('Mr. Lee left at 3.5 p.m. today. "Why?" she asked\nIt was late.', 4),
    "fineweb.min_punctuated_lines": ("\n".join(lines(9, "{}") + lines(1)), 0.1),
    "fineweb.max_short_lines": ("\n".join(lines(7, words=5) + lines(3)), 0.7),
    "fineweb.max_repeated_line_chars": ("\n".join(lines(9) + lines(1)), 0.1),
    "fineweb.max_newlines": ("\n\n\n\n\n".join(lines(10)), 45 / 130),
}


@pytest.mark.parametrize("rule_set", RULE_SETS)
def test_each_rule_drops_the_page_that_fails_it(tmp_path, out, rule_set):
    own = {rule: case for rule, case in FAILURES.items() if rule.startswith(rule_set)}
    rows = [{"text": text} for text in (*(text for text, _ in own.values()), page(0))]
    source = write_rows(tmp_path / "a.jsonl", rows)
    reshard.convert(source, output=out, target_gpus=1, quality=rule_set)
    assert read_rows(out) == rows[-1:]
    assert [(each["row"], each["reason"], each["value"]) for each in logged(out)] == [
        (row, rule, pytest.approx(value, 1e-5))
        for row, (rule, (_, value)) in enumerate(own.items())
    ]


@pytest.mark.parametrize(("limit", "reason"), [("60", "gopher.max_words"), ("off", "")])
def test_the_start_of_a_huge_page_decides_only_if_it_has_too_many_words(monkeypatch, limit, reason):
    monkeypatch.setattr("reshard.steps.select.quality.step._START", 500)
    text = f"{unique(100)} {page(0, 20)}"  # Its start has no stop word.
    verdict = Quality("text", ("gopher",), {"gopher.max_words": limit}).judge(
        arrays.from_texts([text])
    )
    assert verdict["reason"].to_pylist() == [reason]


@pytest.mark.parametrize("n", range(5, 11))
def test_a_repeated_phrase_counts_once_for_each_later_use(n):
    text = f"{twice(n, 7)} {unique(3, 500)} {unique(n)}"
    found = dict(measures.repetition(Pages(arrays.from_texts([unique(n), text]))))
    assert found[f"repetition.max_{n}grams"].tolist() == [0, pytest.approx(10 * n / len(text))]
    assert f"repetition.max_{n}grams" in PAGE_RULES


def test_the_top_gram_is_the_one_that_counting_finds():
    chance = random.Random(0)
    pages = [chance.choices(["a", "bb", "ccc", "dddd"], k=chance.randint(4, 40)) for _ in range(50)]
    found = dict(measures.repetition(Pages(arrays.from_texts([" ".join(each) for each in pages]))))
    for n in (2, 3, 4):
        for words, value in zip(pages, found[f"repetition.max_top_{n}gram"], strict=True):
            grams = Counter(" ".join(words[at : at + n]) for at in range(len(words) - n + 1))
            ((gram, uses),) = grams.most_common(1)
            assert value == pytest.approx(len(gram) * uses / len(" ".join(words)))


@pytest.mark.parametrize(
    "words",
    [
        '"|Well|,|"| Mr.| Lee| said|...| (|twice|)|.',
        "a| well|-|known| fact|—|it|'s| 1,250| or| 3.5|%|!",
        "see| https://example.org/a-b| e.g.| jo@example.org| --| and|/|or",
    ],
)
def test_punctuation_counts_as_words_of_its_own(words):
    pages = Pages(arrays.from_texts([words.replace("|", "")]))
    found = [pages.text[start:stop] for start, stop, _ in zip(*pages.words, strict=True)]
    assert found == [word.strip() for word in words.split("|")]


@settings(max_examples=25)
@given(st.lists(st.text("ab A1.'-…#{\n\r\u2028\0東🙂", max_size=40), min_size=1, max_size=4))
def test_a_verdict_does_not_depend_on_the_neighbouring_pages(texts):
    def measured(texts):
        pages = Pages(arrays.from_texts(texts))
        found = [*measures.gopher(pages), *measures.repetition(pages), *measures.fineweb(pages, 30)]
        cleaned = Quality("text", ("c4",), {"c4.min_sentences": "0"}).judge(
            arrays.from_texts(texts)
        )
        columns = [values.tolist() for _, values in found] + [measures.sentences(pages).tolist()]
        return list(zip(*columns, cleaned["new text"].to_pylist(), strict=True))

    assert measured(texts) == [measured([text])[0] for text in texts]


def test_c4_removes_lines_in_every_split_and_counts_the_change(tmp_path, out):
    extra = [
        "Home page",
        "Turn on JavaScript {now}.",
        "Read our Privacy Policy.",
        "a b " + "x" * 1001,
    ]
    dirty = "\r\n".join([*extra, f"  {page(0)}[12][edit]", "", "a line with no full stop"])
    clean = f"{page(0)}\na line with no full stop"
    for name in ("train", "test"):
        rows = [{"body": dirty}, {"body": page(1)}, {"body": None}]
        write_rows(tmp_path / f"raw/{name}.parquet", rows)
    options = {"quality": "c4", "text_column": "body"}
    result = reshard.convert(tmp_path / "raw", output=out, target_gpus=1, **options)
    assert read_rows(out) == read_rows(out, "test") == [{"body": clean}, {"body": page(1)}]
    (figures,) = (step["figures"] for step in manifest(out)["steps"] if step["step"] == "quality")
    assert (figures["changed_rows"], figures["removed_bytes"]) == (2, 2 * (len(dirty) - len(clean)))
    assert "changes the text of 2 rows" in repr(result)
    assert sorted(each["file"] for each in logged(out)) == ["test.parquet", "train.parquet"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quality": "goper"}, "gopher"),
        ({"quality": "web", "quality_thresholds": {"min_words": 3}}, "mean gopher.min_words"),
        ({"quality": "web", "quality_thresholds": "gopher.min_words=few"}, "a number"),
        ({"quality": "c4", "quality_thresholds": "gopher.min_words=3"}, "is not asked for"),
        ({"quality": "web", "text_column": "id"}, "needs text"),
        ({"quality": "web", "text_column": "body"}, "which no source has"),
        ({"text_column": "id"}, "is a setting of"),
    ],
)
def test_wrong_options_are_refused(tmp_path, options, message):
    source = write_rows(tmp_path / "a.jsonl", [{"id": 1, "text": "a"}])
    with pytest.raises(UsageError, match=re.escape(message)):
        reshard.plan(source, target_gpus=1, **options)
