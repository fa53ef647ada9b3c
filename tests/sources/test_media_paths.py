import json
import os
import shutil

import datasets as ds
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.common import shard_rows
from support.exactness import peak_memory
from support.source_folders import cache, converted, make, png

import reshard


def write(path, columns, **features):
    """A Parquet file whose media cells are as given, since `datasets` might embed them."""
    schema = ds.Features(features).arrow_schema
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns, schema=schema), path)
    return path


def cell(path):
    return {"bytes": None, "path": str(path)}


def write_images(path, images):
    columns = {"n": range(len(images)), "image": [cell(image) for image in images]}
    return write(path, columns, n=ds.Value("int64"), image=ds.Image())


def shades(images):
    return [image and image.getpixel((0, 0))[0] for image in images]


def test_media_paths_are_embedded_so_the_output_stands_alone(tmp_path):
    source = make(tmp_path / "raw", other={"top.png": png(1), "part/img/near.png": png(2)})
    whole = source / "top.png"
    cells = [cell("top.png"), cell("img/near.png"), cell(whole), cell(whole.as_uri())]
    cells += [None, {"bytes": png(3), "path": "/gone/already embedded.png"}]
    columns = {"image": cells, "pages": [[{"scan": one}] * n for n, one in enumerate(cells)]}
    write(source / "part/a.parquet", columns, image=ds.Image(), pages=[{"scan": ds.Image()}])
    reshard.convert(source, output=tmp_path / "out", target_gpus=2, jobs=1)
    reshard.verify(tmp_path / "out", against=source)
    shutil.rmtree(source)
    rows = list(ds.load_dataset(str(tmp_path / "out"), streaming=True)["train"])
    expected = [1, 2, 1, 1, None, 3]
    assert shades(row["image"] for row in rows) == expected
    assert [shades(page["scan"] for page in row["pages"]) for row in rows] == [
        [shade] * n for n, shade in enumerate(expected)
    ]


def test_a_missing_media_file_is_a_bad_row(tmp_path):
    source = make(tmp_path / "raw", other={"a.png": png(1), "b.png": png(2)})
    os.mkfifo(source / "pipe.png")
    write_images(source / "a.parquet", ["a.png", "gone.png", "pipe.png", "x" * 300, "b.png"])
    with pytest.raises(reshard.ReshardError, match=r"a\.parquet, row 1.*gone\.png"):
        converted(source, tmp_path / "out")
    loaded = converted(source, tmp_path / "out", on_error="skip", max_errors=3)
    assert shades(loaded["train"]["image"]) == [1, 2]
    assert json.loads((tmp_path / "out/manifest.json").read_text())["rejected_rows"] == 3


@pytest.mark.parametrize("path", ["{}/raw-too/a.png", "../raw-too/a.png", "link.png", ".own/a.png"])
def test_a_file_outside_the_source_or_hidden_in_it_needs_media_root(tmp_path, path):
    make(tmp_path, other={"raw-too/a.png": png(7), "raw/.own/a.png": png(7)})
    source = write_images(tmp_path / "raw/a.parquet", [path.format(tmp_path)]).parent
    (source / "link.png").symlink_to("../raw-too/a.png")
    with pytest.raises(reshard.ReshardError, match="`media_root`") as raised:
        converted(source, tmp_path / "out", on_error="skip", max_errors="100%")
    assert "external-media" in [finding.code for finding in raised.value.findings]
    assert not list(tmp_path.glob("out/data/*"))
    root = source / ".own" if path.startswith(".own") else tmp_path / "raw-too"
    assert shades(converted(source, tmp_path / "out", media_root=root)["train"]["image"]) == [7]


def test_media_in_the_hubs_cache_is_inside_the_source(tmp_path):
    table = write_images(tmp_path / "a.parquet", ["img/a.png"]).read_bytes()
    cache(tmp_path / "datasets--a--b", "1", {"data/a.parquet": table, "img/a.png": png(5)})
    loaded = converted(tmp_path / "datasets--a--b/snapshots/1", tmp_path / "out")
    assert shades(loaded["train"]["image"]) == [5]


def test_the_media_of_a_filtered_row_is_not_read(tmp_path):
    source = make(tmp_path / "raw", other={"a.png": png(1)})
    write_images(source / "a.parquet", ["a.png", "../elsewhere.png"])
    assert shades(converted(source, tmp_path / "out", where="n = 0")["train"]["image"]) == [1]


def test_shards_are_sized_by_the_media_and_not_by_its_paths(tmp_path):
    source = make(tmp_path / "raw", other={"a.png": bytes(100_000)})
    write_images(source / "a.parquet", ["a.png"] * 40)
    reshard.convert(source, output=tmp_path / "out", target_gpus=1, max_shard_size="1MB", jobs=1)
    sizes = [pq.read_table(path).nbytes for path in tmp_path.glob("out/data/*")]
    assert sum(sizes) > 4_000_000 and max(sizes) <= 1_000_000


@pytest.mark.slow
def test_media_is_read_a_few_files_at_a_time(tmp_path, out):
    source = make(tmp_path / "raw", other={"a.png": bytes(2_000_000)})
    write_images(source / "a.parquet", ["a.png"] * 300)
    assert peak_memory("convert", source, "-o", out, "--target-gpus", 1) < 500 * 2**20
    assert sum(shard_rows(out)) == 300
