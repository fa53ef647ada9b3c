"""Datasets, tables and streams that are passed to the Python functions."""

import io
import subprocess
import sys
import zipfile
from unittest import mock

import datasets
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import ClassLabel, Dataset, DatasetDict, Features, IterableDataset, Value
from PIL import Image

import reshard
from reshard.api import converting
from reshard.formats import in_memory

pytestmark = pytest.mark.usefixtures("quick")

ROWS = [
    {"id": n, "text": f"a text that no view holds inline {n}", "label": n % 3} for n in range(60)
]
FEATURES = Features(id=Value("int32"), text=Value("string"), label=ClassLabel(names=list("abc")))


def dataset():
    return Dataset.from_list(ROWS, FEATURES)


def reader():
    return pa.Table.from_pylist(ROWS).to_reader(7)


def loaded(out):
    return datasets.load_dataset(str(out), cache_dir=str(out.parent / "cache"))


def files(folder):
    paths = [*folder.glob("data/*"), folder / "manifest.json"]
    return {path.name: path.read_bytes() for path in paths}


def jpeg(shade):
    Image.new("RGB", (8, 8), (shade, 0, 0)).save(buffer := io.BytesIO(), "JPEG")
    return buffer.getvalue()


def test_a_dataset_dict_is_its_rows_and_not_the_paths_that_its_keys_spell(out, monkeypatch):
    monkeypatch.chdir(out.parent)
    for name in ("train", "val"):
        (out.parent / name).write_text('{"other": 1}\n')
    train = dataset().shuffle(seed=1).filter(lambda row: row["id"] % 5).with_format("numpy", ["id"])
    data = DatasetDict(train=train, val=dataset().select(range(9, 3, -1)))
    reshard.convert(data, output=out, target_gpus=2)
    found = loaded(out)
    assert list(found) == ["train", "val"]
    for name in found:
        assert found[name].features == FEATURES
        assert found[name].to_list() == list(data[name].with_format(None))
    assert not list(out.rglob("*.arrow"))


@pytest.mark.parametrize(
    "make",
    [
        lambda: pa.Table.from_pylist(ROWS),
        lambda: pl.DataFrame(ROWS),
        lambda: pd.DataFrame(ROWS),
        reader,
        lambda: dataset().to_iterable_dataset(3),
        lambda: dataset().to_iterable_dataset(3).map(lambda row: row),
        lambda: IterableDataset.from_generator(lambda: iter(ROWS)),
        lambda: [pa.Table.from_pylist(ROWS[:9]), pl.DataFrame(ROWS[9:])],
    ],
)
def test_every_kind_of_data_gives_its_rows(make, out):
    reshard.convert(make(), output=out, target_gpus=2)
    assert pq.read_table(out / "data").to_pylist() == ROWS
    assert reshard.verify(out, against=make()).compared_with_source


def test_rows_of_a_generator_may_differ_in_their_keys_and_types(out):
    rows = [{"a": None}] * 3 + [{"a": 1}] * 30 + [{"a": 0.5, "b": "x"}] * 90
    reshard.convert(IterableDataset.from_generator(lambda: iter(rows)), output=out, target_gpus=1)
    assert loaded(out)["train"].to_list() == [{"b": None} | row for row in rows]


@pytest.mark.parametrize("is_generated", [False, True])
def test_images_keep_their_bytes(is_generated, out):
    features = Features(image=datasets.Image())
    rows = [{"image": {"bytes": jpeg(n), "path": None}} for n in range(6)]
    data = Dataset.from_list(rows, features)
    if is_generated:
        data = IterableDataset.from_generator(lambda: iter(rows), features)
    reshard.convert(data, output=out, target_gpus=1)
    found = loaded(out)["train"]
    assert (found.features, found.data.to_pylist()) == (features, rows)


def test_media_paths_need_a_media_root(tmp_path, out):
    (path := tmp_path / "photos" / "a.jpg").parent.mkdir()
    path.write_bytes(jpeg(1))
    data = Dataset.from_dict({"image": [str(path)]}).cast_column("image", datasets.Image())
    with pytest.raises(reshard.DataError, match=r"(?s)dataset.arrow \(in memory\).*`media_root`"):
        reshard.convert(data, output=out, target_gpus=1)
    assert not out.exists()
    reshard.convert(data, output=out, target_gpus=1, media_root=path.parent)
    assert loaded(out)["train"].data.to_pylist()[0]["image"]["bytes"] == jpeg(1)


@pytest.mark.parametrize("streaming", [False, True])
def test_images_that_were_loaded_from_a_zip_are_embedded(streaming, tmp_path, out):
    (path := tmp_path / "photos" / "a.zip").parent.mkdir()
    with zipfile.ZipFile(path, "w") as archive:
        for n in range(2):
            archive.writestr(f"{n}.jpg", jpeg(n))
    data = datasets.load_dataset(
        "imagefolder", data_files=str(path), streaming=streaming, cache_dir=str(tmp_path / "cache")
    )
    with pytest.raises(reshard.DataError, match="only under `media_root`"):
        reshard.convert(data, output=out, target_gpus=1, media_root=tmp_path / "cache")
    reshard.convert(data, output=out, target_gpus=1, media_root=path.parent)
    wanted = [{"image": {"bytes": jpeg(n), "path": f"{n}.jpg"}} for n in range(2)]
    assert loaded(out)["train"].data.to_pylist() == wanted


@pytest.mark.parametrize(
    ("value", "kind"), [(1, pl.Int128), ([{"a": 1}], pl.List(pl.Struct({"a": pl.UInt128})))]
)
def test_a_column_of_128_bit_integers_is_refused_by_name(value, kind):
    with pytest.raises(reshard.DataError) as refusal:
        reshard.scan(pl.DataFrame({"id": [1], "wide": pl.Series([value], dtype=kind)}))
    assert [(f.code, f.column) for f in refusal.value.findings] == [("unsupported-type", "wide")]


def test_splits_and_mixes_take_data(tmp_path):
    empty = dataset().select([])
    split = {"train": [dataset(), dataset()], "test": dataset(), "dev": empty}
    result = reshard.scan(split=split)
    assert {name: each.rows for name, each in result.splits.items()} == {"train": 120, "test": 60}
    assert any("dev has no rows" in finding.message for finding in result.findings)
    mixed = reshard.plan(mix={dataset(): 2, dataset(): 1}, target_gpus=1)
    assert mixed.splits["train"].rows == 90


@pytest.mark.parametrize(
    ("value", "name"),
    [
        ({"train": "a.jsonl"}, "dict"),
        (ROWS, "dict"),
        (pl.LazyFrame(ROWS), "polars.LazyFrame"),
        (io.StringIO("a.jsonl"), "StringIO"),
        (3, "int"),
    ],
)
def test_any_other_object_is_refused_by_its_type(value, name):
    with pytest.raises(reshard.UsageError, match=f"an object of type \\S*{name}"):
        reshard.scan(value)


def test_any_series_of_paths_is_still_paths(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"a": 1}\n')
    for paths in (tmp_path.glob("*.jsonl"), pd.Series([str(tmp_path / "a.jsonl")])):
        assert reshard.scan(paths).schema == {"a": "int64"}


def test_the_output_does_not_depend_on_the_spool_or_the_jobs(tmp_path):
    options = {"target_gpus": 2, "shuffle": True, "source_column": "origin"}
    reshard.convert(dataset(), output=tmp_path / "a", **options)
    reshard.convert(dataset(), output=tmp_path / "b", tmp_dir=tmp_path / "t", jobs=2, **options)
    assert files(tmp_path / "a") == files(tmp_path / "b")
    assert not list((tmp_path / "t").rglob("*"))


def test_the_same_data_resumes_and_other_data_does_not(out):
    with (
        mock.patch.object(converting, "commit", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        reshard.convert(dataset(), output=out, target_gpus=4)
    other = dataset().shuffle(seed=0)
    with pytest.raises(reshard.OutputError, match="unfinished job"):
        reshard.convert(other, output=out, target_gpus=4)
    for _ in ("unfinished", "finished"):
        assert reshard.convert(dataset(), output=out, target_gpus=4).reused_shards == 4


def test_verify_compares_with_data_and_repairs_from_it(out):
    data = DatasetDict(train=dataset(), test=dataset().select(range(9)))
    reshard.convert(data, output=out, target_gpus=2)
    before = files(out)
    next(out.glob("data/train*")).unlink()
    assert reshard.verify(out, against=data, repair=True).repaired
    assert files(out) == before
    with pytest.raises(reshard.VerificationError, match="differs"):
        reshard.verify(out, against=data.shuffle(seed=0))


def test_a_saved_plan_needs_the_data_again(tmp_path, out):
    reshard.plan(dataset(), target_gpus=2, output=(plan := tmp_path / "plan.json"))
    assert "spool" not in plan.read_text()
    with pytest.raises(reshard.UsageError, match="Pass the same data again"):
        reshard.convert(plan=plan, output=out)
    with pytest.raises(reshard.PlanError, match="changed"):
        reshard.convert(dataset().shuffle(seed=0), plan=plan, output=out)
    assert reshard.convert(dataset(), plan=plan, output=out).written_rows == 60


def test_what_is_left_of_a_stream_is_not_taken_for_all_of_it(out):
    reshard.plan(stream := reader(), target_gpus=1)
    with pytest.raises(reshard.DataError, match="make it again"):
        reshard.convert(stream, output=out, target_gpus=1)
    stream = reader()
    with (
        mock.patch.object(in_memory, "slices", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        reshard.convert(stream, output=out, target_gpus=1)
    with pytest.raises(reshard.UsageError, match="only once"):
        reshard.convert(stream, output=out, target_gpus=1)


def test_a_table_that_arrow_cannot_hold_is_explained():
    with pytest.raises(reshard.DataError, match=r"pandas\.DataFrame raised"):
        reshard.scan(pd.DataFrame({"a": [1, "x"]}))


@pytest.mark.slow
def test_datasets_is_not_imported_for_a_table():
    code = "import sys, reshard, pyarrow; reshard.scan(pyarrow.table({'a': [1]}), jobs=1); "
    subprocess.run(
        [sys.executable, "-c", f"{code}assert 'datasets' not in sys.modules"], check=True
    )


def test_the_cure_that_scan_suggests_is_a_python_call(out):
    fix = reshard.scan(dataset(), target_gpus=4, where="id > 3").findings[0].fix
    call = fix[fix.index("reshard.convert(") :].replace("...", "dataset(), output=out")
    assert len(eval(call).splits["train"].shards) == 4


def test_the_chats_of_a_generator_keep_their_keys(out):
    rows = [{"chat": [{"say": "hi"}, {"call": {"level": 3}}]}, {"chat": [{"call": {"x": 0.7}}]}]
    data = IterableDataset.from_generator(lambda: iter(rows))
    reshard.convert(data, output=out, target_gpus=1)
    assert list(loaded(out)["train"]) == rows
    assert reshard.verify(out, against=data).compared_with_source


def test_a_generator_may_start_with_rows_that_json_can_hold(out):
    rows = [{"n": 0, "data": None}, {"n": 1, "data": b"\xff"}, {"n": 2, "data": None}]
    reshard.convert(IterableDataset.from_generator(lambda: iter(rows)), output=out, target_gpus=1)
    assert list(loaded(out)["train"]) == rows


def test_a_column_of_a_dataset_is_not_taken_for_paths():
    with pytest.raises(reshard.UsageError, match=r"type datasets\.Column"):
        reshard.scan(dataset()["text"])


def test_a_benchmark_may_be_in_memory(tmp_path, out):
    quiz = DatasetDict(test=Dataset.from_dict({"question": ["Holds inline 7?", "Holds inline 9?"]}))
    pq.write_table(pa.Table.from_pylist(ROWS), source := tmp_path / "rows.parquet")
    options = {"decontaminate": quiz, "ngram": 3, "target_gpus": 7}
    assert reshard.scan(source, **options).contaminated_rows == 2
    reshard.plan(source, output=(plan := tmp_path / "plan.json"), remainder="spread", **options)
    with pytest.raises(reshard.UsageError, match="same benchmark again"):
        reshard.convert(plan=plan, output=out)
    reshard.convert(plan=plan, output=out, decontaminate=quiz)
    assert set(range(60)) - set(loaded(out)["train"]["id"]) == {7, 9}
    assert reshard.verify(out, against=source, decontaminate=quiz).compared_with_source
