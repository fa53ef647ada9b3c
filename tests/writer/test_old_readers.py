import json
import os
import subprocess
import uuid

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.common import codes, documents, read_table, write_rows

import reshard

ROWS = [
    {"ids": [n, 50_000], "mixed": [3, "PER"], "turns": [{"role": "user", "scores": [n / 2]}]}
    for n in range(20)
]
AS_TEXT = [row | {"mixed": ["3", '"PER"']} for row in ROWS]
READER = """
import json, sys, datasets, pyarrow
assert (pyarrow.__version__[:3], datasets.__version__[:5]) == ("15.", "2.18.")
for streaming in (False, True):
    rows = datasets.load_dataset(sys.argv[1], split="train", streaming=streaming)
    print(json.dumps(list(rows), default=lambda v: v.hex() if type(v) is bytes else v.size))
print(json.dumps({name: type(feature).__name__ for name, feature in rows.features.items()}))
"""


def read_with_old_libraries(out):
    words = [os.environ["OLD_PYTHON"], "-c", READER, out]
    environment = os.environ | {"HF_HOME": str(out.parent / "home"), "HF_DATASETS_OFFLINE": "1"}
    done = subprocess.run(words, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_compat_writes_json_text_as_strings_and_says_so(tmp_path, out):
    result = reshard.convert(
        write_rows(tmp_path / "a.jsonl", ROWS), output=out, target_gpus=2, compat=True
    )
    assert "mixed-types" in codes(result, "warning")
    assert read_table(out).to_pylist() == AS_TEXT
    assert read_table(out).schema.field("mixed").type == pa.list_(pa.string())


@pytest.mark.compat
def test_old_readers_load_converted_json(tmp_path, out):
    reshard.convert(write_rows(tmp_path / "a.jsonl", ROWS), output=out, target_gpus=2, compat=True)
    assert read_with_old_libraries(out)[:2] == [AS_TEXT, AS_TEXT]


@pytest.mark.compat
def test_old_readers_load_uuids(tmp_path, out):
    keys = [uuid.UUID(int=n) for n in range(4)]
    table = pa.table({"key": pa.array([key.bytes for key in keys], pa.uuid())})
    pq.write_table(table, tmp_path / "a.parquet")
    reshard.convert(tmp_path / "a.parquet", output=out, target_gpus=2)
    assert read_with_old_libraries(out)[:2] == [[{"key": key.hex} for key in keys]] * 2


@pytest.mark.compat
def test_old_readers_load_long_text(tmp_path, out):
    rows = documents(400, size=4000)
    reshard.convert(write_rows(tmp_path / "a.jsonl", rows), output=out, target_gpus=2, compat=True)
    assert read_with_old_libraries(out)[:2] == [rows, rows]


@pytest.mark.compat
def test_old_readers_load_features_that_a_new_version_saved(tmp_path, out):
    import datasets as ds
    from support.source_folders import png

    features = ds.Features(
        image=ds.Image(mode="RGB"),
        label=ds.ClassLabel(names=["no", "yes"]),
        grid=ds.Array2D((2, 2), "int32"),
        long=ds.LargeList(ds.Value("int32")),
        pair=ds.List({"x": ds.Value("float32")}, length=2),
    )
    row = {"label": 1, "grid": [[1, 2], [3, 4]], "long": [5], "pair": [{"x": 0.5}, {"x": 1.5}]}
    saved = ds.Dataset.from_list([row | {"image": {"bytes": png(9), "path": None}}] * 2, features)
    saved.save_to_disk(tmp_path / "saved")
    reshard.convert(tmp_path / "saved", output=out, target_gpus=1, compat=True)
    loaded, streamed, kinds = read_with_old_libraries(out)
    assert loaded == streamed == [row | {"image": [3, 2]}] * 2
    assert [kinds[name] for name in ("image", "label", "grid")] == [
        "Image",
        "ClassLabel",
        "Array2D",
    ]
