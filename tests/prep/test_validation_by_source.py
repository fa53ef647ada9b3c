"""A mix's validation split has rows of every source, and can be one split for each."""

import pytest
from support.common import codes, load, manifest, read_rows, write_rows

import reshard

pytestmark = pytest.mark.usefixtures("quick")
SIZES = {"web": 2000, "my-code": 3, "math": 2}


@pytest.fixture
def mix(tmp_path):
    for name, size in SIZES.items():
        rows = [{"from": name, "id": f"{name} {n}", "kind": n % 2} for n in range(size)]
        write_rows(tmp_path / name / "a.jsonl", rows)
    return {tmp_path / name: size for name, size in SIZES.items()}


@pytest.mark.parametrize("how", [{}, {"stratify": "kind"}, {"validation_key": "id"}], ids=str)
def test_the_smallest_source_has_a_row_in_validation(mix, out, how):
    reshard.convert(mix=mix, output=out, validation=0.005, target_gpus=1, **how)
    held, train = read_rows(out, "validation"), read_rows(out)
    assert {row["from"] for row in held} == set(SIZES)
    assert not {row["id"] for row in held} & {row["id"] for row in train}
    assert "validation_key" in how or len(held) == 10
    assert reshard.verify(out, mix=mix).compared_with_source


def test_a_source_of_one_row_keeps_it_for_train(mix, tmp_path, out):
    write_rows(tmp_path / "math/a.jsonl", [{"from": "math", "id": "only", "kind": 0}])
    result = reshard.convert(mix=mix, output=out, validation=1, total=2000, target_gpus=1)
    assert "too-few-rows" in codes(result, "warning")
    assert sorted(row["from"] for row in read_rows(out, "validation")) == ["my-code", "web"]


def test_a_source_whose_drawn_rows_are_dropped_later_is_warned_of(tmp_path, out):
    mix, job = {tmp_path / "web": 1, tmp_path / "code": 1}, {"validation": 2, "target_gpus": 1}
    for source in mix:
        write_rows(source / "a.jsonl", [{"input_ids": [n], "from": source.name} for n in range(9)])
    reshard.convert(mix=mix, output=out, **job)
    drawn = [row["input_ids"][0] for row in read_rows(out, "validation") if row["from"] == "code"]
    rows = [{"input_ids": [n, n] if n in drawn else [n], "from": "code"} for n in range(9)]
    write_rows(tmp_path / "code/a.jsonl", rows)
    assert "Validation has no row of code" in str(reshard.plan(mix=mix, max_tokens=1, **job))


def test_each_source_gets_its_part_of_the_same_sample(mix, tmp_path, out):
    job = {"mix": mix, "validation": 30, "target_gpus": 2}
    reshard.convert(output=tmp_path / "one", **job)
    reshard.convert(output=out, validation_per_source=True, **job)
    whole, loaded = read_rows(tmp_path / "one", "validation"), load(out)
    assert read_rows(out) == read_rows(tmp_path / "one") and "validation" not in loaded
    for name in SIZES:
        ids = loaded[f"validation_{name.replace('-', '_')}"]["id"]
        assert sorted(ids) == sorted(row["id"] for row in whole if row["from"] == name)
    assert reshard.verify(out, mix=mix).compared_with_source


def test_the_sources_own_validation_files_are_kept_apart(mix, tmp_path, out):
    options = {"target_gpus": 1, "validation_per_source": True}
    with pytest.raises(reshard.UsageError, match="Draw one"):
        reshard.plan(mix=mix, **options)
    with pytest.raises(reshard.UsageError, match="have names"):
        reshard.plan(tmp_path / "web", validation=5, **options)
    for name in ("web", "math"):
        write_rows(tmp_path / name / "validation.jsonl", [{"from": name, "id": "", "kind": 0}])
    assert "no row of my-code" in str(reshard.convert(mix=mix, output=out, **options))
    assert list(manifest(out)["splits"]) == ["train", "validation_web", "validation_math"]
    assert [row["from"] for row in read_rows(out, "validation_math")] == ["math"]
