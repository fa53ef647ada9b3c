import json
import random
import re
import shutil
import textwrap
import unicodedata

import pytest
from support.common import codes, manifest, published, read_rows, write_rows

import reshard
from reshard.steps.select.contamination import index, strings

pytestmark = pytest.mark.usefixtures("quick")

QUESTION = "Zoë's well-known café sells 1,250 fine rolls on the Straße every single Monday morning."
CHINESE = "小明有十二个苹果，他给了妹妹五个，还剩几个？"  # noqa: RUF001
KOREAN = "철수는 사과 열두 개를 가지고 있었는데 동생에게 다섯 개를 주었다면 남은 사과는 몇 개일까요"
COUNTING = "one two three four five six seven eight nine ten eleven twelve thirteen"


def logged(out):
    return [json.loads(line) for line in (out / "_dropped.log").read_text().splitlines()]


@pytest.fixture
def benchmark(tmp_path):
    rows = [{"q": text, "label": "A"} for text in (QUESTION, CHINESE, KOREAN, COUNTING)]
    return write_rows(tmp_path / "quiz.jsonl", rows)


def dropped_from(rows, benchmark, out, name="a.jsonl", **options):
    """Convert the rows, and return the indices of those that are gone."""
    numbered = [{"id": n, **row} for n, row in enumerate([*rows, {}])]
    source = write_rows(out.parent / name, numbered)
    reshard.convert(source, output=out, target_gpus=1, decontaminate=benchmark, **options)
    return sorted(set(range(len(rows))) - {row["id"] for row in read_rows(out)})


def test_case_punctuation_form_and_wrapping_do_not_matter(benchmark, out):
    same = [
        QUESTION.upper(),
        f"Before.{unicodedata.normalize('NFD', QUESTION)} After",
        QUESTION.replace("fine", "\ufb01ne").replace("'", "\u2019").replace(" ", "\u00a0"),
        QUESTION.replace("Monday", "Mon\u00adday").replace("every", "\uff45very"),
        re.sub(r"[^\w\s]", "", QUESTION),
        re.sub(r"[^\w\s]", " ", QUESTION),
        textwrap.fill(QUESTION, 12),
        COUNTING.replace(" ", '," -- "'),
        f"问题{CHINESE[:4]}\n{CHINESE[4:14]}。",
        unicodedata.normalize("NFD", KOREAN),
    ]
    other = [
        COUNTING.rpartition(" ")[0],
        f"{COUNTING}th",
        f"n{COUNTING}",
        COUNTING.replace("seven", "7"),
        " ".join(reversed(COUNTING.split())),
        CHINESE[:13],  # One of these characters is a comma.
        KOREAN[:30],
        "",
        "?!",
    ]
    rows = [{"text": text} for text in same + other]
    assert dropped_from(rows, benchmark, out) == list(range(len(same)))


def test_strings_at_any_depth_match_but_never_across_strings(benchmark, out):
    head, tail = COUNTING[:27], COUNTING[28:]
    rows = [
        {"meta": {"notes": [["x"], None, ["y", COUNTING]]}},
        {"turns": [{"role": "user"}, {"call": {"query": COUNTING.replace(" ", "\n")}}]},
        {"mixed": QUESTION},
        {"unwritten": COUNTING},
        {"mixed": 7, "meta": {"notes": [[head, tail]]}, "turns": [{"role": head, "to": tail}]},
        {"text": head, "mixed": ["\ud800"]},
        {"text": tail},
    ]
    assert dropped_from(rows, benchmark, out, drop_columns="unwritten") == [0, 1, 2, 3]


def test_a_run_is_found_wherever_a_long_string_is_cut(benchmark, out, monkeypatch):
    for name, value in {"PASSAGE": 64, "LONGEST": 256, "OVERLAP": 100}.items():
        monkeypatch.setattr(strings, name, value)
    rows = [{"text": f"{'ß ' * n}{COUNTING}{' x' * (n % 90)}"} for n in range(0, 300, 3)]
    assert dropped_from(rows, benchmark, out) == list(range(100))


@pytest.mark.parametrize("ngram", [1, 4])
def test_it_agrees_with_sets_of_words(tmp_path, out, ngram):
    chance = random.Random(ngram)
    words = [f"{stem}{n}" for stem in ("é", "ж", "w") for n in range(300 if ngram == 1 else 3)]

    def texts(count):
        return [" ".join(chance.choices(words, k=chance.randrange(12))) for _ in range(count)]

    def runs(text):
        return set(zip(*(text.split()[n:] for n in range(ngram)), strict=False))

    asked, rows = texts(30), texts(3000)
    benchmark = write_rows(tmp_path / "quiz.parquet", [{"q": text} for text in asked])
    known = set().union(*map(runs, asked))
    short = {text for text in asked if len(text.split()) >= 3}
    leaks = [n for n, text in enumerate(rows) if runs(text) & known or text in short]
    assert 50 < len(leaks) < 2900
    assert dropped_from([{"text": text} for text in rows], benchmark, out, ngram=ngram) == leaks


def test_the_log_the_accounts_and_the_notes(tmp_path, out, benchmark):
    texts = ["fine", COUNTING, COUNTING, f"So: {COUNTING}!", "fine", CHINESE, "also fine"]
    write_rows(tmp_path / "raw/train.jsonl.zst", [{"text": text} for text in texts])
    write_rows(tmp_path / "raw/test.jsonl", [{"text": QUESTION}])
    options = {"target_gpus": 1, "dedup": "text", "decontaminate": benchmark}
    result = reshard.convert(tmp_path / "raw", output=out, **options)
    assert read_rows(out) == [{"text": "fine"}, {"text": "also fine"}]
    assert read_rows(out, "test") == [{"text": QUESTION}]
    lines = logged(out)
    assert [(line["row"], line["reason"][0]) for line in lines] == list(enumerate("cdcdc", 1))
    assert lines[2]["matched"] == {"file": "quiz.jsonl", "row": 3}
    recorded, planned = manifest(out), reshard.plan(tmp_path / "raw", **options)
    assert (recorded["duplicate_rows"], recorded["contaminated_rows"]) == (2, 3)
    assert planned.contaminated_rows == result.contaminated_rows == 3
    assert str(tmp_path) not in json.dumps(recorded)
    notes = {finding.code: finding.message for finding in result.findings}
    assert notes["short-benchmark-strings"].startswith("--decontaminate leaves out 4 short")
    assert (
        f'rows: "{COUNTING}" (2 rows); "小明有十二个苹果他给了妹妹"' in notes["most-matched-runs"]
    )


def test_every_split_of_every_benchmark_counts(tmp_path, out):
    write_rows(tmp_path / "one/train.jsonl", [{"q": COUNTING}])
    write_rows(tmp_path / "one/test.jsonl.gz", [{"q": "short"}, {"q": QUESTION}])
    two = write_rows(tmp_path / "two.parquet", [{"q": [KOREAN]}])
    rows = [{"text": text} for text in (COUNTING, QUESTION, KOREAN, CHINESE)]
    assert dropped_from(rows, [tmp_path / "one", two], out, include="a.jsonl") == [0, 1, 2]
    places = [(line["matched"]["file"], line["matched"]["row"]) for line in logged(out)]
    assert places == [("one/train.jsonl", 0), ("one/test.jsonl.gz", 1), ("two.parquet", 0)]


def test_the_benchmark_is_known_by_its_content(tmp_path, out, benchmark):
    source = write_rows(tmp_path / "a.jsonl", [{"text": COUNTING}, {"text": "fine"}])
    reshard.plan(source, target_gpus=1, decontaminate=benchmark, output=tmp_path / "plan.json")
    reshard.convert(plan=tmp_path / "plan.json", output=out)
    whole, moved = published(out), shutil.copy(benchmark, tmp_path / "moved.jsonl")
    (out / "_dropped.log").unlink()
    with pytest.raises(reshard.UsageError, match=r"checked against quiz\.jsonl"):
        reshard.verify(out, against=source)
    assert reshard.verify(out, against=source, decontaminate=moved, repair=True).ok
    assert published(out) == whole
    write_rows(benchmark, [{"q": QUESTION}])
    with pytest.raises(reshard.UsageError, match=r"`decontaminate` was quiz\.jsonl"):
        reshard.verify(out, against=source, decontaminate=benchmark)
    with pytest.raises(reshard.OutputError, match="`decontaminate` was"):
        reshard.convert(source, output=out, target_gpus=1, decontaminate=benchmark)


def test_unusable_benchmarks_are_explained(tmp_path, benchmark, monkeypatch):
    source = write_rows(tmp_path / "a.jsonl", [{"text": "fine"}])

    def plan(benchmark, **options):
        return reshard.plan(source, target_gpus=1, decontaminate=benchmark, **options)

    with pytest.raises(reshard.UsageError, match="`decontaminate` cannot use"):
        plan(tmp_path / "nowhere.jsonl")
    (tmp_path / "cut.jsonl").write_text('{"q": "a"}\n{"q": \n{"q": "b"}\n')
    with pytest.raises(reshard.DataError, match=r"`decontaminate` cannot use .*cut\.jsonl"):
        plan(tmp_path / "cut.jsonl")
    answers = write_rows(tmp_path / "answers.jsonl", [{"answer": "yes"}])
    assert "short-benchmark-strings" in codes(plan(answers), "warning")
    monkeypatch.setattr(index, "MOST_WORDS", 20)
    with pytest.raises(reshard.UsageError, match="over 20 words"):
        plan(benchmark)


def test_nothing_is_written_into_a_benchmark(tmp_path):
    source = write_rows(tmp_path / "a.jsonl", [{"text": "fine"}])
    quiz = write_rows(tmp_path / "quiz/test.jsonl", [{"q": COUNTING}]).parent
    with pytest.raises(reshard.OutputError, match="lies inside"):
        reshard.convert(source, output=quiz / "out", target_gpus=1, decontaminate=quiz)
