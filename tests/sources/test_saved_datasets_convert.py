import io
import json
import random
import wave

import datasets as ds
import pyarrow as pa
import pytest
from support.source_folders import converted, png

import reshard


def test_a_dataset_dict_with_a_shuffle_cache_loads_and_its_images_decode(tmp_path):
    source, label = tmp_path / "saved", ds.ClassLabel(names=["sharp", "blurred"])
    features = ds.Features(before=ds.Image(), after=ds.Image(), label=label)

    def split(shades):
        rows = [
            {"before": {"bytes": png(n)}, "after": {"bytes": png(n + 100)}, "label": n % 2}
            for n in shades
        ]
        return ds.Dataset.from_list(rows, features)

    shades = {"train": range(8), "val": range(8, 12)}
    ds.DatasetDict({name: split(values) for name, values in shades.items()}).save_to_disk(source)
    ds.load_from_disk(source).shuffle(seed=0)
    with pytest.raises(Exception) as control:  # its type differs between versions
        ds.load_dataset(str(source), cache_dir=str(tmp_path / "control"))
    assert "indices" in f"{control.value} {control.value.__cause__}"

    loaded = converted(source, tmp_path / "out", target_gpus=2)
    assert list(loaded) == ["train", "val"]
    for name, values in shades.items():
        assert loaded[name].features == features
        assert [
            (row["before"].getpixel((0, 0))[0], row["after"].getpixel((0, 0))[0], row["label"])
            for row in loaded[name]
        ] == [(n, n + 100, n % 2) for n in values]


def silence():
    data = io.BytesIO()
    with wave.open(data, "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(160))
    return data.getvalue()


TAGS = ds.ClassLabel(names=["O", "no", "01", "1e3", "~", "a: b", "é"])
COLUMNS = {
    "label": (TAGS, 2),
    "grey": (ds.Image(mode="L"), {"bytes": png(9), "path": "a.png"}),
    "raw": (ds.Image(decode=False), {"bytes": png(9), "path": None}),
    "sound": (ds.Audio(sampling_rate=8000, decode=False), {"bytes": silence(), "path": None}),
    "tags": (ds.Sequence(TAGS), [0, 6]),
    "pages": (ds.Sequence(ds.Image(decode=False)), [{"bytes": png(1), "path": None}]),
    "vector": (ds.Sequence(ds.Value("float32"), length=2), [0.5, 1.5]),
    "boxes": (ds.Sequence(ds.Sequence(ds.Value("int16"), length=2)), [[1, 2], [3, 4]]),
    "answers": (ds.Sequence({"tag": TAGS, "at": ds.Value("int32")}), {"tag": [1], "at": [7]}),
    "turns": ([{"tag": TAGS, "_type": ds.Value("string")}], [{"tag": 3, "_type": "x"}]),
    "grid": (ds.Array2D((2, 2), "int32"), [[1, 2], [3, 4]]),
    "ragged": (ds.Array2D((None, 1), "float64"), [[0.1], [0.2], [0.3]]),
    "cube": (ds.Array3D((1, 2, 1), "uint8"), [[[1], [2]]]),
    "grids": (ds.Sequence(ds.Array2D((1, 2), "int64")), [[[1, 2]], [[3, 4]]]),
    "long": (ds.LargeList(TAGS), [1, 2]),
    "free": (ds.Json(), {"a": [1, "b"]}),
}


@pytest.mark.parametrize("saved_as", ["save_to_disk", "to_parquet"])
def test_features_and_values_survive(tmp_path, saved_as):
    features = ds.Features({name: feature for name, (feature, _) in COLUMNS.items()})
    row = {name: value for name, (_, value) in COLUMNS.items()}
    # Encoding audio needs torchcodec, so that column is made as another kind of media.
    plain = ds.Features(features | {"sound": ds.Image(decode=False)})
    table = ds.Dataset.from_list([row, row], plain).data.table.replace_schema_metadata()
    original = ds.Dataset(table, ds.DatasetInfo(features=features))
    getattr(original, saved_as)(str(tmp_path / "source"))
    loaded = converted(tmp_path / "source", tmp_path / "out")["train"]
    streamed = ds.load_dataset(str(tmp_path / "out"), streaming=True)["train"]
    for dataset in (loaded, streamed):
        assert dataset.features == features
        assert next(iter(dataset))["grey"].mode == "L"
    assert loaded.to_list() == original.to_list()
    reshard.verify(tmp_path / "out", level="rows", against=tmp_path / "source")


def test_translations_survive(tmp_path):
    features = ds.Features(
        pair=ds.Translation(["en", "no"]), many=ds.TranslationVariableLanguages(["en", "fr"])
    )
    row = {"pair": {"en": "yes", "no": "ja"}, "many": {"en": "a", "fr": ["b", "c"]}}
    original = ds.Dataset.from_list([row], features)
    original.save_to_disk(tmp_path / "source")
    loaded = converted(tmp_path / "source", tmp_path / "out")["train"]
    assert (loaded.features, loaded.to_list()) == (features, original.to_list())


def test_class_labels_that_conflict_are_refused(tmp_path):
    for folder, names in (("a", ["cat", "dog"]), ("b", ["dog", "cat"])):
        features = ds.Features(pet=ds.ClassLabel(names=names))
        ds.Dataset.from_dict({"pet": [0, 1]}, features).save_to_disk(tmp_path / "pets" / folder)
    with pytest.raises(reshard.ReshardError, match="pet") as raised:
        converted(tmp_path / "pets", tmp_path / "out")
    assert "a/data-" in str(raised.value) and "b/data-" in str(raised.value)
    assert not list(tmp_path.glob("out/data/*"))


def test_a_split_name_that_cannot_load_is_mapped_and_recorded(tmp_path):
    rows = ds.Dataset.from_dict({"n": [1, 2]})
    ds.DatasetDict({"train": rows, "test-hard": rows}).save_to_disk(tmp_path / "saved")
    assert list(converted(tmp_path / "saved", tmp_path / "out")) == ["train", "test_hard"]
    manifest = json.loads((tmp_path / "out/manifest.json").read_text())
    assert manifest["renamed_splits"] == {"test-hard": "test_hard"}


def test_a_listed_file_that_is_missing_stops_the_conversion(tmp_path):
    ds.Dataset.from_dict({"n": range(4)}).save_to_disk(tmp_path / "saved", num_shards=2)
    (tmp_path / "saved/data-00001-of-00002.arrow").unlink()
    with pytest.raises(reshard.ReshardError, match=r"00001-of-00002\.arrow is listed in"):
        converted(tmp_path / "saved", tmp_path / "out")


def save_with_indices(folder, rows, indices):
    """As `datasets` 1.x saved a dataset after `select` or `shuffle`."""
    rows.save_to_disk(folder, num_shards=3)
    table = ds.Dataset(pa.table({"indices": pa.array(indices, pa.uint64())}))
    table.save_to_disk(folder.with_name("indices"))
    next(folder.with_name("indices").glob("*.arrow")).rename(folder / "indices.arrow")
    state = json.loads((folder / "state.json").read_text())
    state["_indices_data_files"] = [{"filename": "indices.arrow"}]
    (folder / "state.json").write_text(json.dumps(state))
    return folder


def test_old_indices_select_and_order_the_rows(tmp_path):
    features = ds.Features(n=ds.Value("int64"), tag=TAGS, grid=ds.Array2D((1, 1), "int32"))
    rows = [{"n": n, "tag": n % 7, "grid": [[n]]} for n in range(900)]
    indices = random.Random(0).choices(range(900), k=1300)
    source = save_with_indices(tmp_path / "old", ds.Dataset.from_list(rows, features), indices)
    loaded = converted(source, tmp_path / "out", target_gpus=3, remainder="spread")["train"]
    assert loaded.to_list() == [rows[index] for index in indices]
    assert loaded.features == features


@pytest.mark.parametrize("index", [3, 2**63, None])
def test_an_index_that_names_no_row_is_damage(tmp_path, index):
    source = save_with_indices(tmp_path / "old", ds.Dataset.from_dict({"n": range(3)}), [0, index])
    with pytest.raises(reshard.ReshardError, match=r"indices\.arrow lists a row"):
        converted(source, tmp_path / "out")
