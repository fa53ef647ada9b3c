"""A second command with the same cache repeats no slow work, and writes the same bytes."""

import pytest
from support import random_jobs
from support.common import published, run, write_rows
from support.media_sources import images, write
from support.small_tokenizers import texts, write_tokenizer

import reshard
from reshard.api import planning
from reshard.steps.columns.tokenizer import checking, libraries
from reshard.steps.select import check_media

pytestmark = pytest.mark.usefixtures("quick")

CODE = """
import os

def seen(step, batch):
    with open(os.path.join(os.path.dirname(__file__), "calls.log"), "a") as log:
        log.writelines(f"{step} {number}\\n" for number in batch["id"])

def longer(batch):
    seen("map", batch)
    return {"text": [text + "!" for text in batch["text"]]}

def most(batch):
    seen("filter", batch)
    return [number % 10 > 0 for number in batch["id"]]
"""


class Bench:
    """Sources, and a count of the work that is really done, apart from what reports say."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.tokenized, self._outputs = folder, [], 0
        self.texts = [f"{text} #{number}" for number, text in enumerate(texts(600))]
        for index, name in enumerate(["a.jsonl", "b.jsonl.gz", "c.parquet"]):
            self.write(f"raw/{name}", 100 * index)
        (folder / "steps.py").write_text(CODE)
        self.tokens = {"tokenize": write_tokenizer(folder / "model"), "parse_special_tokens": False}
        self.code = {"map": f"{folder}/steps.py:longer", "filter": f"{folder}/steps.py:most"}
        real = libraries.Reference.encode

        def encode(own, batch, parses_special):
            self.tokenized += [int(text.rpartition("#")[2].rstrip("!")) for text in batch]
            return real(own, batch, parses_special)

        monkeypatch.setattr(checking, "choose", lambda _: (False, None))
        monkeypatch.setattr(libraries.Reference, "encode", encode)

    def write(self, name, first):
        rows = [{"id": n, "text": self.texts[n], "key": n // 2} for n in range(first, first + 100)]
        return write_rows(self.folder / name, rows)

    def work(self):
        """Return the ids that each step has worked on since the last call."""
        log, found = self.folder / "calls.log", {"tokenize": sorted(self.tokenized)}
        for line in log.read_text().splitlines() if log.exists() else ():
            found.setdefault(line.split()[0], []).append(int(line.split()[1]))
        log.unlink(missing_ok=True)
        self.tokenized.clear()
        return {step: sorted(ids) for step, ids in found.items() if ids}

    def settings(self, **options):
        sources = {} if "mix" in options else {"sources": self.folder / "raw"}
        return {**sources, "target_gpus": 1, **options}

    def convert(self, **options):
        """Return the work and the report's computed rows. The bytes must be those of no cache."""
        self._outputs += 1
        cached, plain = (self.folder / f"{name}-{self._outputs}" for name in ("cached", "plain"))
        self.work()
        result = reshard.convert(output=cached, cache=self.cache, **self.settings(**options))
        work = self.work()
        reshard.convert(output=plain, **self.settings(**options))
        assert published(cached) == published(plain)
        return work, {each.step: each.computed_rows for each in result.reuse if each.computed_rows}

    @property
    def cache(self):
        return self.folder / "cache"


@pytest.fixture
def bench(tmp_path, monkeypatch):
    return Bench(tmp_path, monkeypatch)


@pytest.mark.parametrize("first", [reshard.plan, reshard.scan])
@pytest.mark.parametrize("has_code", [False, True])
def test_convert_repeats_nothing_after_a_command_that_only_reads(first, has_code, bench):
    options = {**bench.tokens, **(bench.code if has_code else {}), "dedup": "key"}
    cold = first(cache=bench.cache, **bench.settings(**options))
    assert bench.work()["tokenize"] and not any(each.reused_rows for each in cold.reuse)
    assert bench.convert(**options, pack=32) == ({}, {})


@pytest.mark.parametrize(
    "change",
    [{"pack": 48}, {"seed": 5}, {"total": 2000}, {"target_gpus": 2, "workers": 2, "batch_size": 2}],
)
def test_another_layout_repeats_nothing(change, bench):
    options = {**bench.tokens, **bench.code, "dedup": "key", "pack": 32, "shuffle": True}
    bench.convert(**options)
    assert bench.convert(**options | change) == ({}, {})


def test_other_weights_and_another_source_leave_the_first_one_done(bench):
    raw, other = bench.folder / "raw", bench.write("other/d.jsonl", 300).parent
    options = {**bench.tokens, "dedup": "key", "pack": 32}
    bench.convert(**options)
    work, computed = bench.convert(**options, mix={raw: 1, other: 1})
    assert work == {"tokenize": [*range(300, 400, 2)]}
    assert computed["scan"] == 100
    assert bench.convert(**options, mix={raw: 5, other: 1}) == ({}, {})


def test_only_a_new_or_changed_file_is_worked_on(bench):
    options, new = {**bench.tokens, **bench.code}, [*range(300, 400)]
    bench.convert(**options)
    added = bench.write("raw/aa.jsonl", 300)
    work, computed = bench.convert(**options)
    assert work == {"map": new, "filter": new, "tokenize": [n for n in new if n % 10]}
    assert computed == {"scan": 100, "map": 100, "filter": 100, "tokenize": 90}
    bench.write("raw/a.jsonl", 400)
    assert bench.convert(**options)[0]["map"] == [*range(400, 500)]
    added.unlink()
    assert bench.convert(**options) == ({}, {})


def test_only_the_keys_of_a_new_file_are_hashed(bench):
    bench.convert(dedup="key")
    bench.write("raw/aa.jsonl", 300)
    assert bench.convert(dedup="key")[1] == {"scan": 100, "dedup": 100}


def test_another_selection_tokenizes_only_rows_that_none_has_wanted_before(bench):
    options = {**bench.tokens, "map": bench.code["map"]}
    assert bench.convert(**options, dedup="key")[0]["tokenize"] == [*range(0, 300, 2)]
    assert bench.convert(**options, validation=0.2)[0] == {"tokenize": [*range(1, 300, 2)]}
    quiz = write_rows(bench.folder / "quiz.jsonl", [{"q": text} for text in bench.texts[:9]])
    assert bench.convert(**options, validation=0.3, seed=1, decontaminate=quiz)[0] == {}


@pytest.mark.parametrize("first", [reshard.plan, reshard.scan])
def test_media_are_decoded_once(first, bench, monkeypatch):
    decoded, real = [], check_media.decoding_fault
    monkeypatch.setattr(check_media, "decoding_fault", lambda *a: decoded.append(1) or real(*a))
    photos = write(bench.folder / "photos", images("a/1.png", "a/2.png", "b/1.png"))
    job = {"target_gpus": 1, "check_media": True, "cache": bench.cache}
    first(photos, **job)
    reshard.convert(photos, output=bench.folder / "out", **job)
    assert len(decoded) == 3


def test_the_variable_and_a_spec_name_the_cache_too(bench, monkeypatch):
    (spec := bench.folder / "job.yaml").write_text("sources: [raw]\ncache: cache\ntarget_gpus: 1\n")
    assert reshard.plan(spec=spec).reuse[0].computed_rows == 300
    monkeypatch.setenv("RESHARD_CACHE", str(bench.cache))
    assert reshard.plan(**bench.settings()).reuse[0].reused_rows == 300
    assert reshard.cache().steps[0].entries == 3


def test_the_terminal_says_what_was_reused(bench):
    words = ["plan", bench.folder / "raw", "--target-gpus", 1, "--cache", bench.cache]
    run(*words)
    assert ["scan", "300", "0"] in [line.split() for line in run(*words).stdout.splitlines()]


def test_a_slow_plan_says_what_a_cache_would_save(bench, monkeypatch):
    assert "cache" not in repr(reshard.plan(**bench.settings())).replace(str(bench.folder), "")
    clock = iter(range(0, 10**6, 75))
    monkeypatch.setattr(planning, "monotonic", lambda: next(clock))
    assert "would not repeat these 75 seconds" in repr(reshard.plan(**bench.settings()))
    assert reshard.plan(cache=bench.cache, **bench.settings()).seconds_to_save is None


@pytest.mark.slow
def test_random_jobs_that_share_a_cache_give_the_bytes_of_none(tmp_path, out):
    random_jobs.write_sources(sources := tmp_path / "sources")
    jobs = [random_jobs.job(seed, sources) for seed in range(30)]
    plain = [random_jobs.outcome(job, out) for job in jobs]
    assert sum(isinstance(each, dict) for each in plain) > 20
    for _ in ("partly filled", "warm"):
        assert [random_jobs.outcome(job, out, cache=tmp_path / "cache") for job in jobs] == plain
