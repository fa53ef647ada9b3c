"""Jobs share a cache with each other and with pruning, and survive kills and a full disk."""

import signal
import time

import pytest
from support.common import codes, documents, published, write_rows
from support.jobs import Job, fault, run, run_json

import reshard
from reshard.caching import receipts

pytestmark = pytest.mark.usefixtures("quick")

ENTRY = r"replace .*/reshard-cache/entries/.*\.(receipt|results)$"


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def words(tmp_path, cache):
    """A command but for its output, and the files that it must write."""
    for name in ("a.jsonl", "b.jsonl.gz"):
        write_rows(tmp_path / "raw" / name, documents(60))
    (tmp_path / "steps.py").write_text("def f(batch):\n    return {'twice': batch['id']}\n")
    options = {"map": f"{tmp_path}/steps.py:f", "dedup": "text", "target_gpus": 2}
    reshard.convert(tmp_path / "raw", output=tmp_path / "plain", **options)
    flags = [word for k, v in options.items() for word in (f"--{k.replace('_', '-')}", v)]
    return ["convert", tmp_path / "raw", *flags, "--jobs", 1, "--cache", cache, "-o"]


def is_right(out):
    return published(out) == published(out.parent / "plain")


def filled(cache, folder):
    reshard.plan(write_rows(folder / "a.jsonl", documents(9)), target_gpus=1, cache=cache)


def sources_in(cache):
    return [step.source.rpartition("/")[2] for step in reshard.cache(cache).steps]


@pytest.mark.slow
@pytest.mark.parametrize("nth", [1, 2, 3, 4, 6, 8, 10])
def test_a_kill_harms_neither_that_job_nor_one_that_runs_beside_it(nth, words, tmp_path, out):
    with Job(*words, tmp_path / "other", faults=[fault("pause", ENTRY, 1)]) as other:
        other.wait_for_pause()
        run(*words, out, faults=[fault("kill-all", ENTRY, nth)], status=-signal.SIGKILL)
        other.go_on()
        run(*words, out)
        other.wait()
    assert is_right(out) and is_right(tmp_path / "other")


def test_pruning_spares_a_running_job_and_not_a_dead_one(words, cache, tmp_path, out):
    filled(cache, tmp_path / "old")
    with Job(*words, out, faults=[fault("pause", r"replace .*/shards/")]) as job:
        job.wait_for_pause()
        result = reshard.cache(cache, prune=True, max_size=0)
        assert codes(result) == ["in-use"] and set(sources_in(cache)) == {"raw"}
        job.go_on()
        job.wait()
    assert is_right(out)
    run(*words, tmp_path / "dead", faults=[fault("kill-all", "replace .*/shards/")], status=-9)
    assert not reshard.cache(cache, prune=True, max_size=0).steps
    assert not [path for path in cache.rglob("*") if path.is_file()]


def test_pruning_goes_by_last_use_and_deletes_only_entries(cache, tmp_path, monkeypatch):
    now = time.time()
    for name, days in [("oldest", 9), ("used", 8), ("old", 5), ("new", 1)]:
        with monkeypatch.context() as patch:
            patch.setattr(receipts, "time", lambda days=days: now - days * 24 * 3600)
            filled(cache, tmp_path / name)
    reshard.plan(tmp_path / "used" / "a.jsonl", target_gpus=1, cache=cache)
    others = [cache / "notes.txt", *(folder / "mine.receipt" for folder in cache.rglob("scan"))]
    for path in others:
        path.write_text("Keep this.")
    before = reshard.cache(cache)
    assert [step.step for step in before.steps] == ["scan"] * 4
    result = reshard.cache(cache, prune=True, older_than="1w")
    assert sources_in(cache) == ["new", "old", "used"]
    assert result.pruned_bytes == before.bytes - result.bytes > 0
    reshard.cache(cache, prune=True, max_size=result.bytes - 1)
    assert sources_in(cache) == ["new", "used"]
    assert all(path.exists() for path in others)


def test_the_command_lists_sources_and_steps(words, cache, out):
    run(*words, out)
    steps = run_json("cache", cache)["steps"]
    assert {"scan", "map", "dedup"} <= {step["step"] for step in steps}
    assert all(step["bytes"] and time.time() - step["last_use"] < 600 for step in steps)
    assert "last use" in run("cache", cache).stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prune": True}, "needs to know what to delete"),
        ({"max_size": "1GB"}, "Add prune=True"),
        ({"prune": True, "older_than": "30"}, "such as 12h or 30d"),
    ],
)
def test_pruning_needs_a_limit_and_a_limit_needs_pruning(options, message, tmp_path):
    with pytest.raises(reshard.UsageError, match=message):
        reshard.cache(tmp_path, **options)


@pytest.mark.parametrize("place", ["raw/cache", "out/cache"])
def test_a_cache_inside_a_source_or_the_output_is_refused(place, tmp_path, out):
    write_rows(tmp_path / "raw" / "a.jsonl", documents(3))
    with pytest.raises(reshard.OutputError, match="lies inside"):
        reshard.convert(tmp_path / "raw", output=out, target_gpus=1, cache=tmp_path / place)
    assert not (tmp_path / place).exists()


def test_a_full_cache_disk_is_named_and_the_job_goes_on_later(words, cache, out):
    failed = run(*words, out, "--json", faults=[fault("disk-full", ENTRY, 4)], status=1)
    (finding,) = failed.json["findings"]
    assert finding["code"] == "disk-full" and "reshard cache" in finding["fix"]
    assert run_json(*words, out)["reuse"][0] == {
        "step": "scan",
        "reused_rows": 120,
        "computed_rows": 0,
    }
    assert is_right(out)
