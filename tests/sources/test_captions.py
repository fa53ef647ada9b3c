"""What is said of media files, in a metadata file or in a file beside each."""

import pytest
from support.common import codes, manifest, published, read_rows, shard_paths
from support.media_sources import images, lines, png, write

import reshard

pytestmark = pytest.mark.usefixtures("quick")


def convert(source, out, **options):
    return reshard.convert(source, output=out, **{"target_gpus": 1} | options)


def metadata(*names):
    return {"metadata.jsonl": lines({"file_name": name, "n": n} for n, name in enumerate(names))}


def numbers(out):
    return {split: [row["n"] for row in read_rows(out, split)] for split in manifest(out)["splits"]}


@pytest.mark.parametrize(
    ("form", "options"),
    [("{}/{}.png", {}), ("{}_{}.png", {"columns": ["n"]}), ("all/{}/cat/{}.png", {"dedup": "n"})],
)
def test_one_metadata_file_serves_all_splits(form, options, tmp_path, out):
    names = [form.format(split, n) for n, split in enumerate(["test", "train", "train"] * 2)]
    source = write(tmp_path / "raw", images(*names) | metadata(*names))
    assert not codes(convert(source, out, **options), "warning")
    assert numbers(out) == {"train": [1, 2, 4, 5], "test": [0, 3]}
    before = published(out)
    shard_paths(out)[0].unlink()
    reshard.verify(out, against=source, repair=True)
    assert published(out) == before


def test_validation_is_drawn_only_from_the_metadatas_rows_of_train(tmp_path, out):
    names = [f"{split}/{n}.png" for n, split in enumerate(["test", "train", "train"] * 2)]
    source = write(tmp_path / "raw", images(*names) | metadata(*names))
    convert(source, out, validation=1, shuffle=True)
    found = numbers(out)
    assert (sorted(found["test"]), len(found["validation"])) == ([0, 3], 1)
    assert sorted(found["train"] + found["validation"]) == [1, 2, 4, 5]


@pytest.mark.parametrize(
    ("archives", "names", "wanted"),
    [
        ({"images.zip": ["0.png", "1.png"]}, ["0.png", "images/1.png"], {"train": [0, 1]}),
        ({"images.tar": ["0.png", "1.png"]}, ["0.png", "1.png"], {"train": [0, 1]}),
        ({"a.zip": ["x/0.png"], "b.zip": ["x/1.png"]}, ["x/0.png", "x/1.png"], {"train": [0, 1]}),
        (
            {"train.zip": ["0.png"], "test.zip": ["1.png"]},
            ["0.png", "1.png"],
            {"train": [0], "test": [1]},
        ),
        (
            {"train.zip": ["0.png"], "test.zip": ["0.png"]},
            ["train/0.png", "test/0.png"],
            {"train": [0], "test": [1]},
        ),
    ],
)
def test_a_metadata_file_names_media_in_the_archives_beside_it(
    archives, names, wanted, tmp_path, out
):
    source, shades = write(tmp_path / "raw", metadata(*names)), iter(range(2))
    for archive, members in archives.items():
        write(source / archive, {member: png(next(shades)) for member in members})
    convert(source, out)
    assert numbers(out) == wanted
    rows = [row for split in wanted for row in read_rows(out, split)]
    assert [row["image"]["bytes"] for row in rows] == [png(0), png(1)]


def test_a_name_that_two_archives_hold_is_not_guessed(tmp_path, out):
    source = write(tmp_path / "raw", metadata("0.png"))
    for archive in ("a.zip", "b.zip"):
        write(source / archive, images("0.png"))
    with pytest.raises(reshard.DataError, match="missing"):
        convert(source, out)


@pytest.mark.parametrize("name", ["raw", "raw.zip"])
@pytest.mark.parametrize(
    ("suffix", "data", "column", "value"),
    [
        ("txt", b"%d", "txt", "1"),
        ("png.json", b'{"n": %d}', "json", {"n": 1}),
        ("normalized.txt", b"%d", "normalized.txt", "1"),
        ("caption", b"%d", "text", "1"),
    ],
)
def test_a_file_beside_each_image_is_a_column(name, suffix, data, column, value, tmp_path, out):
    stems = ["cat/v1.0", "dog/_license"]
    files = images(*(f"{stem}.png" for stem in stems))
    files |= {f"{stem}.{suffix}": data % n for n, stem in enumerate(stems)}
    source = write(tmp_path / name, files)
    convert(source, out)
    cell = {"bytes": png(1), "path": "dog/_license.png"}
    assert read_rows(out)[1] == {"image": cell, "label": 1, column: value}
    reshard.verify(out, against=source)


def test_missing_stray_and_bad_captions_are_reported(tmp_path, out):
    files = images("0.png", "1.png", "2.png", "3.png") | {"00_stats.json": b"{}"}
    files |= {"0.json": b"[0]", "1.json": b"[1", "2.json": b"[2]", "9.json": b"[9]"}
    source = write(tmp_path / "raw", files)
    with pytest.raises(reshard.DataError, match=r"1\.json"):
        convert(source, out)
    result = convert(source, out, on_error="skip", max_errors=1)
    assert {"stray-file", "missing-column", "bad-row"} <= set(codes(result, "warning"))
    assert [(row["image"]["bytes"], row["json"]) for row in read_rows(out)] == [
        (png(0), [0]),
        (png(2), [2]),
        (png(3), None),
    ]


def test_a_plan_notices_a_changed_caption(tmp_path, out):
    source = write(tmp_path / "raw", images("0.png", "1.png") | {"0.txt": b"a", "1.txt": b"b"})
    reshard.plan(source, target_gpus=1, output=tmp_path / "plan.json")
    (source / "1.txt").rename(source / "1.text")
    with pytest.raises(reshard.ReshardError, match="modified"):
        reshard.convert(plan=tmp_path / "plan.json", output=out)


def test_a_manifest_beside_captioned_media_is_still_the_data(tmp_path, out):
    files = images("0.png", "1.png") | {"0.txt": b"a", "1.txt": b"b"}
    convert(write(tmp_path / "raw", files | {"rows.jsonl": lines([{"n": 7}])}), out)
    assert read_rows(out) == [{"n": 7}]


def test_pascal_vocs_annotations_get_a_way_out(tmp_path):
    files = images("JPEGImages/0.jpg", "JPEGImages/1.jpg")
    source = write(tmp_path / "raw", files | {f"Annotations/{n}.xml": b"<a/>" for n in range(2)})
    assert any("Pascal VOC" in finding.fix for finding in reshard.scan(source).findings)
    with pytest.raises(reshard.DataError, match=r"Pascal VOC.*metadata\.jsonl"):
        reshard.scan(source / "Annotations")


@pytest.mark.parametrize("other", ["captions.txt", "captions/0.txt"])
def test_a_tar_whose_captions_lie_apart_gives_no_half_empty_rows(other, tmp_path, out):
    source = write(tmp_path / "a.tar", images("images/0.png", "images/1.png") | {other: b"a"})
    assert codes(convert(source, out), "warning") == ["stray-file"]
    assert [row["image"]["bytes"] for row in read_rows(out)] == [png(0), png(1)]


def test_a_table_that_names_the_media_of_several_splits_gets_a_warning(tmp_path):
    table = {"labels.csv": b"path\ntrain/0.png\ntest/0.png\n"}
    source = write(tmp_path / "raw", images("train/0.png", "test/0.png") | table)
    assert codes(reshard.scan(source, type={"path": "image"}), "warning") == ["ambiguous-split"]
