import numpy as np
import pytest
from support.common import load, published, read_table, shard_paths, shard_rows, write_rows

import reshard

pytestmark = pytest.mark.usefixtures("quick")

COUNT = 12_000


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    folder = tmp_path_factory.mktemp("raw")
    rows = [{"id": n, "text": f"document {n % 3000}"} for n in range(COUNT)]
    write_rows(folder / "train-0.jsonl.gz", rows[:7000])
    write_rows(folder / "train-1.parquet", rows[7000:], row_group_size=700)
    write_rows(folder / "test.jsonl", rows[:40])
    return folder


def ids(out, split):
    return read_table(out, split)["id"].to_pylist()


@pytest.mark.parametrize(("asked", "rows"), [(0.05, 600), (500, 500)])
def test_the_sample_is_exact_disjoint_random_and_fitted(raw, out, asked, rows):
    options = {"target_gpus": 4, "workers": 2, "validation": asked, "remainder": "spread"}
    assert reshard.plan(raw, **options).splits["validation"].rows == rows
    reshard.convert(raw, output=out, **options)
    train, held = ids(out, "train"), ids(out, "validation")
    assert sorted(train + held) == list(range(COUNT)) and train == sorted(train)
    tenths = np.bincount(np.array(held) * 10 // COUNT)
    assert ((tenths - rows / 10) ** 2 / (rows / 10)).sum() < 30
    assert len(shard_rows(out, "validation")) == 8 and np.ptp(shard_rows(out, "validation")) <= 1
    assert load(out).num_rows == {"train": COUNT - rows, "test": 40, "validation": rows}


def test_the_sample_follows_the_seed_and_can_be_repaired(raw, out, tmp_path):
    reshard.convert(raw, output=out, target_gpus=2, validation=300, seed=1, jobs=1)
    reshard.convert(raw, output=tmp_path / "other", target_gpus=2, validation=300, seed=2)
    assert len(set(ids(out, "validation")) & set(ids(tmp_path / "other", "validation"))) < 25
    before = published(out)
    shard_paths(out, "validation")[1].unlink()
    shard_paths(out, "train")[0].unlink()
    assert reshard.verify(out, against=raw, repair=True).ok
    assert published(out) == before


def test_duplicates_never_straddle_the_splits_even_by_a_dropped_key(raw, out):
    reshard.convert(
        raw, output=out, target_gpus=2, validation=0.1, validation_key="text", columns="id"
    )
    train, held = ({n % 3000 for n in ids(out, split)} for split in ("train", "validation"))
    assert not train & held and len(train | held) == 3000
    assert 230 < len(held) < 370
    assert reshard.verify(out, against=raw).ok


def test_a_sample_that_cannot_be_taken_is_refused(raw):
    with pytest.raises(reshard.PlanError, match="all 12,000 rows"):
        reshard.plan(raw, target_gpus=1, validation=COUNT)
    with pytest.raises(reshard.PlanError, match="already has a validation"):
        splits = {"train": raw / "train-0.jsonl.gz", "validation": raw / "test.jsonl"}
        reshard.plan(split=splits, target_gpus=1, validation=5)
