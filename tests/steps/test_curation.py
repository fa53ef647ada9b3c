"""The steps that curate text, together: what they report, and the promises that they keep."""

import pytest
from support.common import codes, flip, published, read_rows, shard_paths, write_rows
from support.jobs import fault, run
from support.prose import SPANISH, logged, page

import reshard
from reshard.errors import DataError, PlanError, UsageError, VerificationError
from reshard.model.drops import drop_counts

pytestmark = pytest.mark.usefixtures("quick")

SPEC = """
sources:
  web:
    path: web
    text_column: body
    language: en
    quality: web
    quality_thresholds: {c4.max_curly_brackets: off}
    near_dedup: body
  code: {path: code}
quality_thresholds: {gopher.min_words: 20}
dedup: body
target_gpus: 2
"""
SHORT, TWIN, CODE = page(50, 1)[:70], page(0) + " It <b>ended</b> there.", "def f(): return {}"
WEB = [*map(page, range(4)), page(4) + " A {b} c.", SPANISH, SPANISH, SHORT, SHORT, SHORT, TWIN]


@pytest.fixture
def spec(tmp_path):
    write_rows(tmp_path / "web/pages.jsonl.gz", [{"body": text} for text in WEB])
    write_rows(tmp_path / "code/files.parquet", [{"body": text} for text in (CODE, CODE, "pass")])
    (tmp_path / "job.yaml").write_text(SPEC)
    return tmp_path / "job.yaml"


def test_each_source_has_its_own_rules_and_its_own_counts(tmp_path, out, spec):
    planned, result = reshard.plan(spec=spec), reshard.convert(spec=spec, output=out)
    rows = read_rows(out) + (read_rows(out, "train_remainder") if len(result.splits) > 1 else [])
    assert [row["body"] for row in rows] == [*WEB[:5], CODE, "pass"]
    assert planned.steps == result.steps and result.near_duplicate_rows == 1
    counts = drop_counts(result.steps)
    assert [(c.source, c.reason, c.rows, c.of_rows) for c in counts] == [
        ("web", "language", 2, 11),
        ("web", "gopher.min_words", 3, 11),
        ("web", "near-duplicate", 1, 11),
        ("code", "duplicate", 1, 3),
    ]
    assert [c.bytes for c in counts[:3]] == [2 * len(SPANISH.encode()), 3 * 70, len(TWIN)]
    for report in (planned, result):
        assert "gopher.min_words web 3 27.3% 210 B" in " ".join(repr(report).split())
        (warning,) = (each for each in report.findings if each.code == "most-rows-dropped")
        assert "The source web loses 6 of its 11 rows" in warning.message
    reshard.show(out, html=tmp_path / "page.html")
    assert "<td>gopher.min_words</td>" in (tmp_path / "page.html").read_text()


def test_sources_without_names_are_counted_apart(tmp_path, spec):
    sources = [tmp_path / "web", tmp_path / "code"]
    result = reshard.plan(sources, target_gpus=1, near_dedup="body")
    found = [(each.source, each.rows) for each in drop_counts(result.steps)]
    assert found == [("code", 1), ("web", 4)] and "most-rows-dropped" not in codes(result)


def test_dropped_rows_are_shown_from_their_sources(tmp_path, out, spec):
    reshard.convert(spec=spec, output=out)
    web = tmp_path / "web"
    shown = reshard.show(out, dropped="all", against=[web, tmp_path / "code"], n=4)
    assert [each.row["body"] for each in shown.dropped] == [SPANISH, SHORT, TWIN, CODE]
    assert [each.row for each in reshard.show(out, dropped="gopher", against=web).dropped] == [
        {"body": SHORT}
    ] * 3
    twin = reshard.show(out, dropped="near-duplicate", against=web)
    assert twin.to_json()["dropped"][0]["matched_row"] == {"body": page(0)}
    assert "- It <b>ended</b> there." in repr(twin) and "<b>ended" not in twin._repr_html_()
    assert "name its source" in repr(reshard.show(out, dropped="language"))
    with pytest.raises(UsageError, match="Try one of: language"):
        reshard.show(out, dropped="langage")
    write_rows(web / "pages.jsonl.gz", [{"body": "another"}])
    with pytest.raises(UsageError, match="none of the output's source files"):
        reshard.show(out, dropped="all", against=web)
    (out / "_dropped.log").write_text("")
    with pytest.raises(VerificationError, match="missing or damaged"):
        reshard.show(out, dropped="all")


def test_a_nested_text_is_shown_beside_its_match(tmp_path, out):
    source = write_rows(tmp_path / "a.jsonl", [{"doc": {"body": t}} for t in (page(0), TWIN)])
    reshard.convert(source, output=out, target_gpus=1, rename="doc=page", near_dedup="page.body")
    shown = repr(reshard.show(out, dropped="all", against=source))
    assert "- It <b>ended</b> there." in shown and "body" not in shown
    with pytest.raises(UsageError, match="nothing else"):
        reshard.show(out, dropped="all", split="test")


def test_the_rules_are_named_when_no_row_is_left(tmp_path):
    source = write_rows(tmp_path / "a.jsonl", [{"text": t} for t in (SPANISH, SHORT, SHORT)])
    with pytest.raises(DataError, match=r"no rows.*gopher.min_words \(2\).*language \(1\)"):
        reshard.plan(source, target_gpus=1, language="en", quality="web")
    mix = {source: 1, write_rows(tmp_path / "b.jsonl", [{"text": page(0)}, {"text": CODE}]): 1}
    with pytest.raises(PlanError, match=r"a share.*gopher.min_words \(3\)\."):
        reshard.plan(mix=mix, target_gpus=1, quality="web")


@pytest.mark.parametrize(
    ("own", "job", "message"),
    [
        ("similarity: 0.6", "near_dedup: body", "ignore a source's settings"),
        ("quality_thresholds: {gopher.min_words: 9}", "quality: web", "ignore a source's settings"),
        ("text_column: body", "language: en", "ignore a source's settings"),
        ("near_dedup: body", "quality: web", "miss the copies"),
        ("dedup: body", "quality: c4", "miss the copies"),
    ],
)
def test_what_a_source_would_have_in_vain_is_refused(spec, own, job, message):
    spec.write_text(f"sources:\n  web: {{path: web, {own}}}\n{job}\ntarget_gpus: 1\n")
    with pytest.raises(UsageError, match=message):
        reshard.plan(spec=spec)


def test_a_shard_and_the_log_are_verified_and_repaired(out, spec):
    reshard.convert(spec=spec, output=out)
    before = published(out)
    assert reshard.verify(out, spec=spec).compared_with_source
    flip(shard_paths(out)[0])
    flip(out / "_dropped.log")
    assert len(reshard.verify(out, spec=spec, repair=True).repaired) == 2
    assert published(out) == before


def test_a_cache_keeps_each_verdict_whatever_comes_before(tmp_path, out, spec):
    options = {"text_column": "body", "quality": "web", "target_gpus": 1}
    web, cache = tmp_path / "web", tmp_path / "cache"
    reshard.plan(web, cache=cache, **options)
    result = reshard.convert(web, output=out, cache=cache, language="en", **options)
    assert [(r.reused_rows, r.computed_rows) for r in result.reuse if r.step == "quality"] == [
        (9, 0)
    ]
    reshard.convert(web, output=tmp_path / "plain", language="en", **options)
    assert published(out) == published(tmp_path / "plain") and len(logged(out)) == 6


@pytest.mark.slow
def test_a_killed_job_gives_the_same_output_and_the_flag_needs_no_reason(tmp_path, out, spec):
    words = ["convert", "--spec", spec, "-o", out, "--jobs", 2]
    run(*words, faults=[fault("kill-all", r".* replace .*spill/bands/buckets")], status=-9)
    assert "--dropped --against SOURCE" in run(*words).stdout
    reshard.convert(spec=spec, output=tmp_path / "again")
    assert published(out) == published(tmp_path / "again")
    assert "Mañana" in run("show", out, "--dropped", "--against", tmp_path / "web").stdout
