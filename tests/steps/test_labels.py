"""Class labels: making them, naming them in SQL, stratifying by them, and the warnings."""

import json
import random
from collections import Counter

import datasets
import pyarrow.parquet as pq
import pytest
from datasets import ClassLabel, Dataset, Features, List, Value

import reshard
from reshard.steps.columns import features
from reshard.steps.select import stratify

pytestmark = pytest.mark.usefixtures("quick")

NAMES = ["cat", "dog", "it's", "7"]


def write(path, rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def rows_of(out, split="train"):
    paths = sorted(out.glob(f"data/{split}-*"))
    return [row for path in paths for row in pq.read_table(path).to_pylist()]


def loaded(out):
    return datasets.load_dataset(str(out), cache_dir=str(out.parent / "cache"))


def codes(result):
    return {finding.code for finding in result.findings if finding.severity == "warning"}


def labelled(path, labels, names=NAMES, **settings):
    label = ClassLabel(names=names)
    kinds = Features(id=Value("int64"), label=label, tags=List(label), text=Value("string"))
    rows = [
        {"id": n, "label": k, "tags": [k], "text": "label = 'cat'"} for n, k in enumerate(labels)
    ]
    Dataset.from_list(rows, kinds).to_parquet(path, **settings)
    return path


def test_a_label_is_what_class_encode_column_makes(tmp_path, out):
    rows = [{"kind": kind} for kind in ("pear", "Zebra", None, "apple", "pear", "é")]
    source = write(tmp_path / "a.jsonl", rows)
    reshard.convert(source, output=out, target_gpus=1, type="kind=label")
    ours, theirs = loaded(out)["train"], Dataset.from_list(rows).class_encode_column("kind")
    assert (ours.features, ours.to_list()) == (theirs.features, theirs.to_list())
    assert reshard.verify(out, against=source).compared_with_source


def test_names_come_from_all_splits_and_numbers_sort_as_numbers(tmp_path, out):
    write(tmp_path / "raw/train.jsonl", [{"m": {"tags": [10, 2]}}, {"m": None}, {"m": {}}])
    write(tmp_path / "raw/test.jsonl", [{"m": {"tags": [1]}}])
    reshard.convert(tmp_path / "raw", output=out, target_gpus=1, type="m.tags[]=label")
    found = loaded(out)["train"]
    assert found.features["m"]["tags"].feature.names == ["1", "2", "10"]
    assert list(found["m"]) == [{"tags": [2, 1]}, None, {"tags": None}]


def test_a_computed_column_can_be_a_label(tmp_path, out):
    source = write(tmp_path / "a.jsonl", [{"file": "dog_1"}, {"file": "cat_2"}])
    reshard.convert(source, output=out, target_gpus=1, add="k=left(file, 3)", type="k=label")
    found = loaded(out)["train"]
    assert (found.features["k"].names, list(found["k"])) == (["cat", "dog"], [1, 0])


def test_sources_of_a_spec_share_the_names(tmp_path, out):
    write(tmp_path / "a.jsonl", [{"k": "dog"}])
    write(tmp_path / "b.jsonl", [{"c": "cat"}])
    (spec := tmp_path / "job.yaml").write_text(
        "sources:\n  a: {path: a.jsonl}\n  b: {path: b.jsonl, rename: {c: k}}\ntype: {k: label}\n"
    )
    reshard.convert(spec=spec, output=out, target_gpus=1)
    assert rows_of(out) == [{"k": 1}, {"k": 0}]


def test_what_cannot_be_a_label_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(features, "MOST_CLASSES", 5)
    monkeypatch.setattr(stratify, "MOST_CLASSES", 5)
    source = write(tmp_path / "a.jsonl", [{"id": n, "x": 0.5, "l": [n]} for n in range(6)])
    for options, words in [
        ({"type": "id=label"}, "too many distinct values"),
        ({"type": "x=label"}, "needs text, integers or booleans"),
        ({"type": "ib=label"}, "no source has"),
        ({"stratify": "id", "validation": 2}, "up to 5 classes"),
        ({"stratify": "l", "validation": 2}, "one class for each row"),
        ({"stratify": "id"}, "needs `validation`"),
        ({"stratify": "id", "validation": 0.5, "validation_key": "x"}, "Use one of them"),
    ]:
        with pytest.raises(reshard.ReshardError, match=words):
            reshard.plan(source, target_gpus=1, **options)


@pytest.mark.parametrize(
    ("where", "ids"),
    [
        ("label = 'dog'", [1]),
        ("'it''s' <> \"label\"", [0, 1, 3]),
        ("label in ('cat', '7') OR label = 1", [0, 1, 3]),
        ("label NOT IN ('cat', 2)", [1, 3]),
        ("array_contains(tags, 'dog')", [1]),
        ("label ILIKE '%T%'", [0, 2]),
        ("label NOT LIKE 'x%'", [0, 1, 2, 3]),
        ("label >= 2 AND text = 'label = ''cat'''", [2, 3]),
        ("label IN (0, 3) AND CAST(label AS TEXT) = '3' AND '3' = label::text", [3]),
    ],
)
def test_where_takes_class_names_and_numbers(where, ids, tmp_path, out):
    source = labelled(tmp_path / "a.parquet", [0, 1, 2, 3, None])
    reshard.convert(source, output=out, target_gpus=1, where=where)
    assert [row["id"] for row in rows_of(out)] == ids


def test_a_misspelt_class_is_refused(tmp_path):
    source = write(tmp_path / "a.jsonl", [{"k": "cat"}, {"k": "dog"}])
    with pytest.raises(reshard.UsageError, match="Did you mean 'dog'"):
        reshard.scan(source, type="k=label", where="k = 'dogs'")
    assert reshard.scan(source, type="k=label", where="k = 'dog'").filtered_rows == 1


@pytest.mark.parametrize(
    "options",
    [{}, {"shuffle": True, "where": "id % 7 > 0"}, {"balance": "id"}, {"drop_columns": "label"}],
)
def test_validation_gets_the_share_of_each_class(options, tmp_path, out, monkeypatch):
    monkeypatch.setattr(stratify, "BUCKET_ROWS", 100)
    labels = [k for k in range(30) for _ in range(1 + k * k // 4)] + [None] * 40
    source = labelled(tmp_path / "a.parquet", labels, list(map(str, range(30))), batch_size=170)
    kept = [n for n in range(len(labels)) if n % 7 or "where" not in options]
    options |= {"target_gpus": 2, "remainder": "spread", "validation": 0.1, "stratify": "label"}
    planned = reshard.plan(source, **options)
    reshard.convert(source, output=out, **options)
    held, rest = ([row["id"] for row in rows_of(out, name)] for name in ("validation", "train"))
    assert sorted(held + rest) == kept
    assert len(held) == planned.splits["validation"].rows == round(len(kept) / 10)
    found = Counter(labels[n] for n in held)
    for label, count in Counter(labels[n] for n in kept).items():
        assert abs(found[label] - count * len(held) / len(kept)) < 1
    shard = next(out.glob("data/validation-*"))
    before = shard.read_bytes()
    shard.unlink()
    assert reshard.verify(out, against=source, repair=True).ok
    assert shard.read_bytes() == before


def test_the_stratified_sample_follows_the_seed_and_not_the_files(tmp_path):
    rows = [{"id": n, "k": "ab"[n % 3 > 0]} for n in range(300)]
    write(tmp_path / "one/a.jsonl", rows)
    for start in range(0, 300, 50):
        write(tmp_path / f"many/{start:03}.jsonl", rows[start : start + 50])

    def held(name, seed):
        out = tmp_path / f"{name}-{seed}"
        options = {"target_gpus": 1, "validation": 30, "stratify": "k", "seed": seed}
        reshard.convert(tmp_path / name, output=out, **options)
        return rows_of(out, "validation")

    assert held("one", 0) == held("many", 0) != held("one", 1)


def test_rows_that_are_sorted_by_class_get_a_warning(tmp_path, out):
    names, labels = list("abcdefghij"), [n // 100 for n in range(1000)]
    source = labelled(tmp_path / "a.parquet", labels, names, batch_size=30)
    for command in (reshard.scan, reshard.plan):
        assert "sorted-by-class" in codes(command(source, target_gpus=1))
    with pytest.raises(reshard.PlanError, match="met 1 warning"):
        reshard.convert(source, output=out, target_gpus=1, strict=True)
    assert not codes(reshard.plan(source, target_gpus=1, shuffle=True))
    text = write(tmp_path / "a.jsonl", [{"k": names[k]} for k in labels])
    assert "sorted-by-class" in codes(reshard.plan(text, target_gpus=1, type="k=label"))
    random.Random(0).shuffle(labels)
    for fine in (labels, [0] * 1000, [int(k == 3 and n % 9 == 0) for n, k in enumerate(labels)]):
        assert not codes(reshard.plan(labelled(source, fine, names), target_gpus=1))


@pytest.mark.parametrize(
    "options", [{"balance": "label"}, {"validation": 0.5, "validation_key": "label"}]
)
def test_a_label_as_a_key_or_a_weight_gets_a_warning(options, tmp_path):
    source = labelled(
        tmp_path / "a.parquet", [n % 20 for n in range(99)], list("abcdefghijklmnopqrst")
    )
    assert "class-label" in codes(reshard.plan(source, target_gpus=1, **options))
