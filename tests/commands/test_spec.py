import json
import runpy
import shutil
import sys
from unittest import mock

import pytest
from support.common import ROOT, codes, load, manifest, published, read_rows, write_rows

import reshard
from reshard.model import serial

pytestmark = pytest.mark.usefixtures("quick")

SPEC = """\
sources:
  web: {path: raw/web, rename: {content: text}, where: "score > 0.5", on_error: skip, max_errors: 1}
  math:
    path: raw/math/train.jsonl
    add: {text: "question || ' ' || answer"}
    map: code.py:shout
columns: [text]
where: length(text) > 2
target_gpus: 2
remainder: spread
"""
TEXTS = ["web 6", "web 7", "web 8", "web 9", "Q0 A0", "Q1 A1", "Q2 A2"]


@pytest.fixture
def spec(tmp_path):
    folder = tmp_path / "repo"
    web = [{"id": n, "content": f"web {n}", "score": n / 10} for n in range(10)]
    with write_rows(folder / "raw/web/a.jsonl", [*web, {"content": "x", "score": 1}]).open(
        "a"
    ) as file:
        file.write("{oops\n")
    math = [{"id": [n], "question": f"q{n}", "answer": f"a{n}"} for n in range(3)]
    write_rows(folder / "raw/math/train.jsonl", math)
    (folder / "code.py").write_text("shout = lambda b: {'text': [t.upper() for t in b['text']]}\n")
    (folder / "job.yaml").write_text(SPEC)
    return folder / "job.yaml"


def test_sources_follow_one_another_after_their_own_options(spec, out):
    result = reshard.convert(spec=spec, output=out)
    assert read_rows(out) == [{"text": text} for text in TEXTS]
    assert codes(result, "warning") == ["bad-row"] and result.filtered_rows == 7
    steps = manifest(out)["steps"]
    assert [s["rows_in"] for s in steps[1:]] == [s["rows_out"] for s in steps[:-1]]
    assert (steps[0]["rows_in"], steps[1]["figures"], steps[-1]["rows_out"]) == (
        15,
        {"source": "web"},
        7,
    )
    assert reshard.scan(spec=spec).splits["train"].rows == 7
    assert reshard.verify(out, spec=spec).compared_with_source
    with pytest.raises(reshard.UsageError, match="again with `map`"):
        reshard.verify(out, against=[spec.parent / "raw/web", spec.parent / "raw/math/train.jsonl"])


def test_another_clone_gives_the_same_bytes_and_changed_code_is_noticed(spec, out, tmp_path):
    reshard.convert(spec=spec, output=out)
    clone = shutil.copytree(spec.parent, tmp_path / "elsewhere/clone")
    reshard.convert(spec=clone / "job.yaml", output=tmp_path / "again")
    assert published(tmp_path / "again") == published(out)
    (spec.parent / "code.py").write_text("shout = lambda b: b\n")
    with pytest.raises(reshard.OutputError, match="the list of sources was"):
        reshard.convert(spec=spec, output=out)


def test_flags_override_only_the_jobs_options(spec, out):
    options = {"where": "body LIKE 'web%'", "rename": {"text": "body"}, "target_gpus": 4}
    reshard.convert(spec=spec, output=out, **options)
    assert read_rows(out) == [{"body": text} for text in TEXTS[:4]]
    assert len(manifest(out)["splits"]["train"]["shards"]) == 4


def test_weights_mix_the_sources_and_a_saved_plan_needs_the_code_again(spec, out, tmp_path):
    spec.write_text(
        SPEC.replace("{path", "{weight: 1, path").replace("    map", "    weight: 3\n    map")
    )
    reshard.plan(spec=spec, total=12, output=tmp_path / "plan.json")
    with pytest.raises(reshard.UsageError, match="again with `map`"):
        reshard.convert(plan=tmp_path / "plan.json", output=out)
    reshard.convert(plan=tmp_path / "plan.json", spec=spec, output=out)
    assert sorted(row["text"] for row in read_rows(out))[:9] == sorted(TEXTS[4:] * 3)


def test_columns_that_differ_between_sources_keep_their_values(spec, out):
    result = reshard.convert(spec=spec, output=out, columns="id,score")
    rows = list(load(out, split="train"))
    assert [row["id"] for row in rows] == [6, 7, 8, 9, [0], [1], [2]]
    assert {"mixed-types", "missing-column"} <= set(codes(result, "warning"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "target_gpus",
            "target-gpu",
            r"line 9: There is no key target-gpu\. Did you mean target_gpus",
        ),
        ("    add", "    ad", r"line 5: There is no key ad\. Did you mean add"),
        ("target_gpus: 2", "columns: [a]", "line 9: The key columns is already on line 7"),
        ("  math", "  web", "line 3: The key web is already on line 2"),
        ("target_gpus: 2", "target_gpus: two", "line 9: target_gpus cannot be 'two'"),
        ("    map", "    shuffle: true\n    map", "line 6: shuffle applies to the whole job"),
        ("    map", "    weight: 1\n    map", "math has a weight, and web not"),
        ("    path: raw/math/train.jsonl\n", "", "line 4: The source math has no path"),
        ("    add", "\tadd", "line 5 is not valid YAML"),
        ("score >", "scor >", "In the source web: `where` cannot be evaluated"),
    ],
)
def test_a_mistake_is_refused_with_its_line(spec, old, new, message):
    spec.write_text(SPEC.replace(old, new))
    with pytest.raises(reshard.UsageError, match=message):
        reshard.plan(spec=spec)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_spec_as_an_editor_saves_it_and_with_words_that_yaml_would_change(tmp_path, encoding):
    write_rows(tmp_path / "a.jsonl", [{"no": 1, "010": 2, "other": 3}])
    text = "sources: a.jsonl\r\ncolumns: [no, 010]\r\nshuffle: yes\r\n"
    text += "seed:\r\ntarget_gpus: 1\r\noutput: out\r\n"
    (tmp_path / "job.yml").write_bytes(text.encode(encoding))
    reshard.plan(spec=tmp_path / "job.yml")
    reshard.convert(spec=tmp_path / "job.yml")
    assert read_rows(tmp_path / "out") == [{"no": 1, "010": 2}]
    assert manifest(tmp_path / "out")["options"]["shuffle"] is True


def test_the_example_builds_its_set(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["mix.py", str(tmp_path)])
    runpy.run_path(ROOT / "examples/mix.py")
    printed, rows = capsys.readouterr().out, read_rows(tmp_path / "out")
    assert "25 benchmark leaks" in printed and "web: 1800 rows" in printed and len(rows) == 3000
    leaks = (tmp_path / "raw/benchmark.jsonl").read_text().lower()
    assert not any(row["text"][:40] in leaks for row in rows)


def test_verify_finds_the_sources_that_a_spec_gives_as_splits(tmp_path, out):
    for name in ("a", "b"):
        write_rows(tmp_path / f"{name}.jsonl", [{"text": name}])
    (spec := tmp_path / "job.yaml").write_text("split: {train: a.jsonl, test: b.jsonl}")
    reshard.convert(spec=spec, output=out, target_gpus=1)
    assert reshard.verify(out, spec=spec).compared_with_source


def test_a_share_of_errors_is_one_of_all_the_sources_rows(tmp_path, out):
    (tmp_path / "few.jsonl").write_text('{"n": 1}\n{oops\n')
    write_rows(tmp_path / "many.jsonl", [{"n": 2}] * 198)
    spec = tmp_path / "job.yaml"
    spec.write_text("sources: {few: {path: few.jsonl, where: n > 0}, many: many.jsonl}")
    assert reshard.scan(spec=spec, on_error="skip").rejected_rows == 1
    for options in ({"max_errors": "0.4%"}, {"max_errors": 0}, {"max_errors": 0, "dedup": "n"}):
        with pytest.raises(reshard.DataError) as refusal:
            reshard.convert(spec=spec, output=out, target_gpus=1, on_error="skip", **options)
        assert codes(refusal.value, "error") == ["too-many-errors"]


def test_a_saved_plan_finds_the_benchmark_of_one_source(tmp_path, out):
    write_rows(tmp_path / "a.jsonl", [{"text": "two plus two"}, {"text": "a river"}])
    write_rows(tmp_path / "quiz.jsonl", [{"question": "Two plus two?"}])
    spec, plan = tmp_path / "job.yaml", tmp_path / "plan.json"
    spec.write_text("sources: {a: {path: a.jsonl, decontaminate: quiz.jsonl, ngram: 3}}")
    reshard.plan(spec=spec, output=plan, target_gpus=1)
    reshard.convert(plan=plan, output=out)
    assert read_rows(out) == [{"text": "a river"}]


def test_a_column_that_is_not_written_is_not_missed(spec):
    assert "missing-column" not in codes(reshard.scan(spec=spec, map=lambda batch: batch))


def test_a_plan_that_names_the_function_of_one_source_does_not_run_it(spec, tmp_path, out):
    reshard.plan(spec=spec, output=(plan := tmp_path / "plan.json"))
    stored = json.loads(plan.read_text())
    stored["inputs"]["by_source"]["math"]["functions"] = [f"{spec.parent}/code.py:shout"]
    with mock.patch.object(serial, "is_intact", return_value=True):
        plan.write_text(json.dumps(stored))
        with pytest.raises(reshard.UsageError, match="never runs"):
            reshard.convert(plan=plan, output=out)


@pytest.mark.parametrize("level", ["[{0}, {0}, {0}]", "{{<<: [{0}, {0}, {0}]}}"])
def test_aliases_that_multiply_are_refused_with_their_line(spec, level):
    levels = [f"  - &a{n + 1} {level.format(f'*a{n}')}" for n in range(40)]
    spec.write_text("\n".join(["rename:", "  - &a0 {a: b}", *levels]))
    with pytest.raises(reshard.UsageError, match="limit of 1,000,000") as raised:
        reshard.plan(spec=spec, target_gpus=1)
    assert 10 < raised.value.findings[0].line < 16


def test_keys_inside_keys_are_refused(spec):
    spec.write_text("? " * 40 + "a: b")
    with pytest.raises(reshard.UsageError, match="line 1: A key is a list or a mapping"):
        reshard.plan(spec=spec, target_gpus=1)
