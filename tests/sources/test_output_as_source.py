import json
import shutil

import pytest
from support.source_folders import codes, content, converted, listing, make, splits

import reshard

ROWS = [{"n": n} for n in range(131)]
SHARD = "data/train-00003-of-00008.parquet"


@pytest.fixture(scope="module")
def for_eight(tmp_path_factory):
    folder = tmp_path_factory.mktemp("eight")
    make(folder, other={"a": content("a", ROWS), "b": content("b", ROWS[:8])})
    reshard.convert(
        split={"train": folder / "a", "val": folder / "b"},
        output=folder / "out",
        target_gpus=8,
        remainder="hold-out",
        jobs=1,
    )
    return folder / "out"


@pytest.fixture
def earlier(for_eight, tmp_path):
    return shutil.copytree(for_eight, tmp_path / "outputs/eight")


def test_an_output_for_8_gpus_becomes_one_for_64_with_its_held_out_rows(earlier, tmp_path):
    assert list(earlier.glob("data/train_remainder-*"))
    loaded = converted(earlier, tmp_path / "out", target_gpus=64, remainder="spread")
    assert {split: rows.to_list() for split, rows in loaded.items()} == {
        "train": ROWS,
        "val": ROWS[:8],
    }
    assert len(list(tmp_path.glob("out/data/train-*"))) == 64


def test_an_output_is_recognised_below_a_source_and_extra_files_are_not_rows(earlier):
    make(earlier, ["data/train-00008-of-00008.parquet", "_rejected.log"])
    found = listing(earlier.parent)
    assert {split: len(files) for split, files in splits(found).items()} == {"train": 9, "val": 8}
    assert codes(found) == [("stray-file", "warning")]


def flip(path):
    # A byte of the writer's name, which no Parquet checksum covers.
    path.write_bytes(path.read_bytes().replace(b"parquet-cpp", b"parquet-cpq"))


@pytest.mark.parametrize(
    ("damage", "code"),
    [
        (lambda path: path.unlink(), "missing-file"),
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), "truncated"),
        (flip, "corrupt"),
    ],
)
def test_a_shard_that_differs_from_the_manifest_is_refused(earlier, tmp_path, damage, code):
    damage(earlier / SHARD)
    with pytest.raises(reshard.ReshardError, match=SHARD) as raised:
        converted(earlier, tmp_path / "out", target_gpus=64)
    assert code in [finding.code for finding in raised.value.findings]
    assert not list(tmp_path.glob("out/data/*"))


def test_an_edited_manifest_is_refused(earlier):
    manifest = json.loads((earlier / "manifest.json").read_text())
    manifest["splits"]["train"]["shards"].pop()
    (earlier / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(reshard.ReshardError, match="was edited"):
        listing(earlier)


@pytest.mark.parametrize("source", ["eight", "", "eight/data", "eight/data/*.parquet"])
def test_an_output_whose_commit_was_interrupted_is_refused(earlier, source):
    make(earlier, other={"data/train--unfinished.parquet": "Not finished."})
    with pytest.raises(reshard.ReshardError, match="eight is an unfinished"):
        listing(earlier.parent / source)


def test_an_output_that_is_still_being_written_is_refused(tmp_path):
    make(tmp_path, ["a.jsonl", "out/.reshard/plan.json"])
    with pytest.raises(reshard.ReshardError, match="out is an unfinished"):
        listing(tmp_path)


@pytest.mark.usefixtures("quick")
@pytest.mark.parametrize("part", ["data", "data/*.parquet", "data/train-00000-*"])
def test_shards_without_their_manifest_are_still_known_to_repeat_rows(part, tmp_path):
    raw = make(tmp_path / "raw", other={"a.jsonl": content("a", [{"n": n} for n in range(100)])})
    reshard.convert(raw, output=tmp_path / "m", target_gpus=1, total=300)
    with pytest.raises(reshard.ReshardError) as refusal:
        reshard.convert(tmp_path / "m" / part, output=tmp_path / "v", target_gpus=1, validation=30)
    assert refusal.value.findings[0].code == "repeated-rows"
    (tmp_path / "m/manifest.json").write_text('{"format_version": 1, "xxh3_128": ')
    found = listing(tmp_path / "m" / part)
    assert found.files and not found.earlier
