"""What a release stored must work in every later one. The fixtures are never regenerated."""

import json
import os
import shutil

import pyarrow
import pytest
from support.common import ROOT, codes, flip, load, manifest, published, read_table
from support.inline import in_process
from support.outputs import CLEAN, hidden, inodes

import reshard

FIXTURES = ROOT / "tests/fixtures"
FINISHED = sorted(
    path.parents[1].relative_to(FIXTURES).as_posix()
    for path in FIXTURES.glob("**/output/manifest.json")
)
# Where today's code gives other rows than a fixture has, these uses of it are refused.
REFUSED = {
    "release-0.2.0/chat": ["verify", "rerun"],  # Its tool calls had each other's keys.
    "release-0.2.0/hub-names": ["plan", "rerun"],  # Its splits were merged.
    "release-0.2.0/metadata": ["verify", "plan", "rerun"],  # Its card was ignored.
    "release-0.3.0/answers": ["verify", "plan", "rerun"],  # Its answers were cut.
    "release-0.3.0/mapped-floats": ["verify", "rerun"],  # Its 0.7 is now spelt 0.700000.
    "release-0.3.0/padded": ["verify", "plan", "rerun"],  # Its padding was packed.
    "release-0.3.0/product": ["verify", "rerun"],  # Its integers wrapped around.
    "release-0.3.0/book": ["rerun"],
    "release-0.3.0/rendered": ["rerun"],
}
# A rerun of these works with the default that they ran with.
WITH_OLD_DEFAULTS = {
    "release-0.3.0/book": {"sample_by": "line"},
    "release-0.3.0/rendered": {"parse_special_tokens": False},
}
# A saved plan knows its sources by their times, which git does not keep.
SOURCE_TIME = 1_700_000_000
FORMAT_1_OPTIONS = {
    "target_gpus": 2,
    "remainder": "hold-out",
    "on_error": "skip",
    "max_errors": 1,
    "shuffle": True,
}


def allowing(use):
    return [name for name in FINISHED if use not in REFUSED.get(name, ())]


@pytest.fixture(autouse=True)
def inline():
    with in_process():
        yield


class Stored:
    """A copy of one fixture, which is the current folder."""

    def __init__(self, name, folder):
        self.output, self.plan = folder / "output", folder / "plan.json"
        path = folder / "options.json"
        self.options = json.loads(path.read_text()) if path.exists() else FORMAT_1_OPTIONS
        self.source = None if "mix" in self.options else "source"
        self.inputs = {
            k: v for k, v in self.options.items() if k in ("mix", "decontaminate", "map")
        }
        self.inputs |= {"tokenize": "tokenizer"} if "tokenize" in self.options else {}
        self.release = name.partition("/")[0].removeprefix("release-")

    def verify(self, output=None, **options):
        return reshard.verify(output or self.output, against=self.source, **self.inputs, **options)

    def rerun(self, **options):
        return reshard.convert(self.source, output=self.output, **self.options, **options)

    def carry_out(self, output):
        return reshard.convert(self.source, plan=self.plan, output=output, **self.inputs)


@pytest.fixture
def stored(name, tmp_path, monkeypatch):
    if name == "release-0.2.0/chat":
        pytest.importorskip("polars", "2.2")  # Its --where takes a field of a list's item.
    if name == "release-0.3.0/uuids":
        pytest.importorskip("datasets", "5.2")  # Its bytes have a fixed size.
    folder = shutil.copytree(FIXTURES / name, tmp_path / "stored")
    for path in (folder / "source").rglob("*"):
        os.utime(path, (SOURCE_TIME, SOURCE_TIME))
    monkeypatch.chdir(folder)
    return Stored(name, folder)


def tables(out):
    return {split: read_table(out, split) for split in manifest(out)["splits"]}


def of_shards(out, *keys):
    splits = manifest(out)["splits"].values()
    return [[shard[key] for key in keys] for split in splits for shard in split["shards"]]


@pytest.mark.parametrize("name", FINISHED)
def test_a_released_output_verifies_and_loads(stored):
    for level in ("structure", "bytes", "rows"):
        assert reshard.verify(stored.output, level=level).findings == ()
    loaded = {name: split.data.table.to_pylist() for name, split in load(stored.output).items()}
    expected = {name: table.to_pylist() for name, table in tables(stored.output).items()}
    for row in (row for rows in expected.values() for row in rows):
        if row.get("label") in ("neg", "pos"):  # 0.2.0 kept a stale ClassLabel on these strings.
            row["label"] = ("neg", "pos").index(row["label"])
    assert loaded == expected
    shown = reshard.show(stored.output, html="page.html")
    assert {name: split.rows for name, split in shown.splits.items()} == {
        name: len(rows) for name, rows in expected.items()
    }
    assert shown.steps[0].rows_in == manifest(stored.output)["read_rows"]


@pytest.mark.parametrize("name", FINISHED)
def test_a_released_output_is_a_source(stored, out):
    reshard.convert(stored.output, output=out, target_gpus=1)

    def rows(folder):
        found = {name: table.to_pylist() for name, table in tables(folder).items()}
        found["train"] += found.pop("train_remainder", [])
        return found

    assert rows(out) == rows(stored.output)
    assert "harbour" not in (out / "manifest.json").read_text()  # It is a benchmark's word.


@pytest.mark.parametrize("name", allowing("verify"))
def test_every_file_of_a_released_output_can_be_repaired(stored):
    output = stored.output
    before, released = tables(output), manifest(output)
    assert stored.verify().compared_with_source
    names = sorted(set(published(output)) - {"manifest.json"})
    flip(output / names[-1])
    assert stored.verify(repair=True).repaired == (names[-1],)
    for name in names:
        (output / name).unlink()
    assert sorted(stored.verify(repair=True).repaired) == names
    assert reshard.verify(output, level="rows").ok and tables(output) == before
    for key in ("schema", "sources", "versions"):
        assert manifest(output)[key] == released[key]


@pytest.mark.parametrize("name", allowing("plan"))
def test_a_released_plan_is_carried_out(stored, name, out):
    stored.carry_out(out)
    assert of_shards(out, "path", "rows") == of_shards(stored.output, "path", "rows")
    if manifest(out)["schema"] == manifest(stored.output)["schema"]:
        assert of_shards(out, "fingerprint") == of_shards(stored.output, "fingerprint")
    else:  # Their JSON now loads as the values that the source has, or their types are wider.
        with_json = ("chat", "floats", "mapped-floats", "checked-floats")
        assert name.partition("/")[2] in (*with_json, "sum", "product", "uuids")
    assert manifest(out)["format_version"] == 3
    assert stored.verify(out).ok


@pytest.mark.parametrize("name", ["release-0.3.0/packed", "release-0.3.0/photos"])
def test_the_same_job_gives_the_released_values_and_with_its_pyarrow_its_bytes(stored, out):
    reshard.convert(stored.source, output=out, **stored.options)
    is_same_library = manifest(stored.output)["versions"]["pyarrow"] == pyarrow.__version__
    key = "xxh3_128" if is_same_library else "fingerprint"
    assert of_shards(out, "path", key) == of_shards(stored.output, "path", key)


@pytest.mark.parametrize("name", [*allowing("rerun"), *WITH_OLD_DEFAULTS])
def test_a_rerun_of_a_released_job_changes_nothing(stored, name):
    before, shards = inodes(stored.output), len(of_shards(stored.output))
    assert stored.rerun(**WITH_OLD_DEFAULTS.get(name, {})).reused_shards == shards
    assert stored.carry_out(stored.output).reused_shards == shards
    assert inodes(stored.output) == before


@pytest.mark.parametrize("name", REFUSED)
def test_other_rows_change_nothing_and_name_the_release(stored, name, out):
    def refused(use):
        before = inodes(stored.output)
        with pytest.raises(reshard.ReshardError, match=f"install reshard {stored.release} "):
            use()
        assert inodes(stored.output) == before and not list(out.glob("data/*"))

    uses = {"rerun": stored.rerun, "verify": stored.verify, "plan": lambda: stored.carry_out(out)}
    for use in REFUSED[name]:
        refused(uses[use])
    if "verify" in REFUSED[name]:
        flip(next((stored.output / "data").iterdir()))
        refused(lambda: stored.verify(repair=True))


@pytest.mark.parametrize("name", ["release-0.2.0/hub-names"])
def test_overwriting_a_released_output_applies_todays_rules(stored):
    stored.rerun(overwrite=True)
    assert sorted(manifest(stored.output)["splits"]) == ["test_sft", "train_gen", "train_sft"]


@pytest.mark.parametrize("name", ["release-0.2.0/unfinished", "release-0.3.0/unfinished"])
def test_a_released_unfinished_job_is_refused_with_the_way_out(stored):
    words = f"(?s)unfinished job: .*--overwrite|overwrite=True.*install reshard {stored.release}"
    with pytest.raises(reshard.OutputError, match=words):
        stored.rerun()
    stored.rerun(overwrite=True)
    assert tables(stored.output) == tables(FIXTURES / "release-0.2.0/shuffle/output")
    assert hidden(stored.output) == CLEAN


@pytest.mark.parametrize("name", ["release-0.4.0/unfinished"])
def test_an_unfinished_job_of_this_release_is_finished(stored):
    versions = manifest(FIXTURES / "release-0.4.0/shuffle/output")["versions"]
    if versions["pyarrow"] != pyarrow.__version__:
        pytest.skip("A job is resumed only with the pyarrow that began it.")
    stored.rerun()
    assert tables(stored.output) == tables(FIXTURES / "release-0.2.0/shuffle/output")
    assert hidden(stored.output) == CLEAN


@pytest.mark.parametrize("name", ["release-0.2.0/rejected"])
def test_a_log_whose_reasons_are_worded_anew_needs_untouched_sources(stored):
    def places():
        lines = map(json.loads, (stored.output / "_rejected.log").read_text().splitlines())
        return [(line["file"], line["line"]) for line in lines]

    originals = places()
    (stored.output / "_rejected.log").unlink()
    os.utime("source/a.jsonl")
    with pytest.raises(reshard.VerificationError) as refusal:
        stored.verify(repair=True)
    assert codes(refusal.value) == ["missing-file", "source-changed", "other-release"]
    os.utime("source/a.jsonl", (SOURCE_TIME, SOURCE_TIME))
    assert stored.verify(repair=True).repaired == ("_rejected.log",)
    assert reshard.verify(stored.output).ok and places() == originals
