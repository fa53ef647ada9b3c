"""Features count only where they fit, and a card's features count as they do for load_dataset."""

import json

import datasets as ds
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.common import codes, load, read_table
from support.exactness import convert, folder_of, refusal, write
from support.inline import in_process
from support.media_sources import png
from support.typed_files import card, save, with_features

import reshard

LABEL = {"_type": "ClassLabel", "names": ["neg", "pos"]}
IMAGE = {"_type": "Image", "decode": False}
GRID = {"_type": "Array2D", "shape": [1, 2], "dtype": "int64"}
FILE = {"bytes": b"\x89PNG", "path": "a.png"}


def parquet(path, values, feature=None):
    table = pa.table({"x": values})
    return save(path, with_features(table, {"x": feature}) if feature else table)


def same_as_source(source, **options):
    result = convert(source, **options)
    theirs, ours = load(source)["train"], load(folder_of(result))["train"]
    assert (ours.features, list(ours)) == (theirs.features, list(theirs))
    with in_process():
        reshard.verify(result.output, against=source)
    return result


def stored_features(result):
    return json.loads(read_table(folder_of(result)).schema.metadata[b"huggingface"])["info"][
        "features"
    ]


@pytest.mark.parametrize(
    ("values", "feature"),
    [
        (["neg", "pos"], LABEL),
        ([[0.25], []], [LABEL]),
        ([{"in": FILE | {"caption": "c"}}], {"in": IMAGE}),
        ([{"en": "a", "fr": "b"}], {"_type": "Translation", "languages": ["de", "en"]}),
        (['{"a": 1}'], {"_type": "Json"}),
        ([[[1, 2, 3]]], GRID),
    ],
)
def test_a_stale_feature_is_dropped_as_load_dataset_drops_it(tmp_path, values, feature):
    parquet(tmp_path / "raw/a.parquet", values, feature)
    assert "x" in {finding.column for finding in same_as_source(tmp_path / "raw").findings}


def test_an_unknown_feature_becomes_its_plain_type_beside_a_known_one(tmp_path):
    rows = [{"cam": {"path": "a.mp4"}, "label": 1}]
    feature = {"cam": {"_type": "VideoFrame"}, "label": LABEL}
    result = convert(parquet(tmp_path / "a.parquet", rows, feature))
    assert [f.column for f in result.findings if "VideoFrame" in f.message] == ["x.cam"]
    loaded = load(folder_of(result))["train"]
    assert (loaded["x"], loaded.features["x"]["label"].names) == (rows, ["neg", "pos"])


@pytest.mark.parametrize(
    ("values", "old", "new"),
    [
        ([1], LABEL | {"num_classes": 2, "names_file": None}, LABEL),
        ([FILE], {"_type": "Audio", "mono": True, "decode": True, "id": None}, {"_type": "Audio"}),
    ],
)
def test_retired_keys_and_defaults_do_not_make_features_differ(tmp_path, values, old, new):
    parquet(tmp_path / "raw/a.parquet", values, old)
    parquet(tmp_path / "raw/b.parquet", values, new)
    assert stored_features(convert(tmp_path / "raw")) == {"x": new}


def test_a_label_with_no_name_in_another_file_costs_the_feature_and_a_warning(tmp_path):
    parquet(tmp_path / "raw/a.parquet", [0, 1], LABEL)
    parquet(tmp_path / "raw/b.parquet", [7])
    result = convert(tmp_path / "raw")
    assert any("b.parquet" in f.message for f in result.findings if f.severity == "warning")
    assert stored_features(result)["x"]["_type"] == "Value"


def test_features_that_only_the_card_declares_are_kept(tmp_path):
    cell = FILE | {"bytes": png(0)}
    table = pa.table({"label": [0, 1], "image": [cell, None], "raw": [png(1), None], "n": [1, 2]})
    save(tmp_path / "raw/train.parquet", table)
    image = ds.Image(decode=False)
    label = ds.ClassLabel(names=["no", "01"])
    card(tmp_path / "raw", {"label": label, "image": image, "raw": image, "n": ds.Value("int8")})
    assert not codes(same_as_source(tmp_path / "raw"), "warning")


def test_a_card_gives_json_its_labels_and_narrower_types(tmp_path):
    row = {"y": "pos", "tags": [{"t": "neg"}], "v": [0.5, 2], "g": [[1, 2]], "n": 7}
    write(tmp_path / "raw/train.jsonl", [row, dict.fromkeys(row) | {"g": [[3, 4]]}])
    label = ds.ClassLabel(names=["neg", "pos"])
    features = {
        "y": label,
        "tags": ds.List({"t": label}),
        "v": ds.List(ds.Value("float32"), length=2),
        "g": ds.Array2D((1, 2), "int32"),
        "n": ds.Value("uint8"),
        "absent": ds.Value("string"),
    }
    card(tmp_path / "raw", features)
    assert not codes(same_as_source(tmp_path / "raw"), "warning")


@pytest.mark.parametrize(
    ("value", "feature"),
    [
        (0.1, ds.Value("float32")),
        (300, ds.Value("int8")),
        (7, ds.Value("string")),
        ("maybe", ds.ClassLabel(names=["neg", "pos"])),
        ([1, 2, 3], ds.List(ds.Value("int64"), length=2)),
    ],
)
def test_a_card_never_changes_a_value_and_a_warning_says_so(tmp_path, value, feature):
    write(tmp_path / "raw/train.jsonl", [{"x": None}] * 3000 + [{"x": value}])
    card(tmp_path / "raw", {"x": feature})
    result = convert(tmp_path / "raw")
    assert read_table(folder_of(result))["x"][-1].as_py() == value
    assert [f.column for f in result.findings if "README.md declares" in f.message] == ["x"]


@pytest.mark.parametrize(
    ("values", "feature"),
    [
        ([{"a": 1}, {"b": 0.5}, None], ds.Json()),
        ([{"m": {"a": 1}}, {"m": {"a": 2}}], {"m": ds.Json()}),
        (
            [[{"t": "neg"}], [{"t": "pos", "n": 1}]],
            ds.List({"t": ds.ClassLabel(names=["neg", "pos"]), "n": ds.Value("int8")}),
        ),
    ],
)
def test_a_card_decides_whether_objects_are_json_text_or_structs(tmp_path, values, feature):
    write(tmp_path / "raw/train.jsonl", [{"x": value} for value in values])
    card(tmp_path / "raw", {"x": feature})
    assert not codes(same_as_source(tmp_path / "raw"), "warning")


def test_cards_that_number_their_labels_differently_are_refused(tmp_path):
    for name, labels in (("a", ["neg", "pos"]), ("b", ["pos", "neg"])):
        parquet(tmp_path / name / "train.parquet", [0, 1])
        card(tmp_path / name, {"x": ds.ClassLabel(names=labels)})
    with in_process(), pytest.raises(reshard.DataError, match="'pos', 'neg'"):
        reshard.plan([tmp_path / "a", tmp_path / "b"], target_gpus=1)


def test_files_that_number_their_labels_differently_are_refused(tmp_path):
    parquet(tmp_path / "raw/a.parquet", [0], LABEL)
    parquet(tmp_path / "raw/b.parquet", [0], LABEL | {"names": ["pos", "neg"]})
    assert [error.code for error in refusal(tmp_path / "raw")] == ["schema-drift"]


def test_a_json_column_keeps_decoding_where_that_is_exact(tmp_path):
    parquet(tmp_path / "raw/a.parquet", pa.array(['{"a":1}', "[0.5]", '"s"', None], pa.json_()))
    assert not codes(same_as_source(tmp_path / "raw"), "warning")


@pytest.mark.parametrize("text", ["0.7", "NaN", str(2**70), '"\\ud800"', "{broken"])
def test_a_json_column_that_the_decoder_would_alter_stays_text(tmp_path, text):
    source = parquet(tmp_path / "a.parquet", pa.array(["1", text], pa.json_()))
    result = convert(source)
    assert "mixed-types" in codes(result, "warning")
    assert stored_features(result)["x"] == {"_type": "Json", "decode": False}
    assert read_table(folder_of(result)).equals(pq.read_table(source))


@pytest.mark.parametrize("place", ["config", "dataset_infos.json"])
def test_features_count_wherever_load_dataset_finds_them(tmp_path, place):
    write(tmp_path / "raw/train.jsonl", [{"x": 1}])
    if place == "config":
        features = [{"name": "x", "dtype": {"class_label": {"names": ["neg", "pos"]}}}]
        config = {"config_name": "default", "data_files": "train.jsonl", "features": features}
        write(tmp_path / "raw/README.md", f"---\n{json.dumps({'configs': [config]})}\n---\n")
    else:
        write(tmp_path / "raw" / place, json.dumps({"old": {"features": {"x": LABEL}}}))
    assert stored_features(same_as_source(tmp_path / "raw")) == {"x": LABEL}


def test_a_column_that_only_the_card_has_can_be_dropped(tmp_path):
    write(tmp_path / "raw/train.jsonl", [{"x": 1}])
    card(tmp_path / "raw", {"x": ds.Value("int8"), "y": ds.Value("string")})
    assert read_table(folder_of(convert(tmp_path / "raw", drop_columns="y"))).column_names == ["x"]
