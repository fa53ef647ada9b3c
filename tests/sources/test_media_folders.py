"""Folders of images, audio and video, compared with the builders of `datasets`."""

import os
import signal
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import jobs
from support.common import codes, load, manifest, published, read_rows, shard_paths, write_rows
from support.media_sources import assert_loads_as_source, images, lines, png, write

import reshard
from reshard.discovery import media_folders
from reshard.model import serial
from reshard.runtime.executors import entry

pytestmark = pytest.mark.usefixtures("quick")

CLASSES = images(*(f"{kind}/{n}.png" for kind in ("cat", "dog", "owl") for n in range(4)))
CAPTIONS = images("0.png", "1.png", "deep/2.png") | {
    "metadata.jsonl": lines(
        {"id": n, "file_name": name, "text": f"c{n}"}
        for n, name in enumerate(["1.png", "deep/2.png", "0.png"])
    )
}
NESTED = {
    "mask_file_name": "1.png",
    "view_file_names": ["0.png", "1.png"],
    "turns": [{"say": "a", "shown_file_name": "0.png"}],
}


def below(folder, files):
    return {f"{folder}/{name}": data for name, data in files.items()}


def convert(source, out, **options):
    return reshard.convert(source, output=out, **{"target_gpus": 1} | options)


LAYOUTS = {
    "classes": CLASSES | {"README.md": b"# Pets", "cat/.DS_Store": b"x"},
    "flat": images("_DSC1.PNG", "a.png", "b.png"),
    "one class": images("all/a.png", "all/b.png"),
    "splits": below("train", CLASSES) | images("test/cat/train_1.png", "test/eel/1.png"),
    "splits by file": images("test_0.png", "train_0.png", "train_1.png"),
    "metadata": CAPTIONS,
    "metadata in splits": below("train", CAPTIONS) | below("test", CAPTIONS),
    "nested names": images("0.png", "1.png") | {"metadata.jsonl": lines([NESTED])},
    "csv": images("0.png", "1.png") | {"metadata.csv": b"file_name,n\n1.png,4\n0.png,5\n"},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_image_folder_loads_as_it_did(layout, tmp_path, out):
    source = write(tmp_path / "raw", LAYOUTS[layout])
    convert(source, out)
    assert_loads_as_source(out, source)
    reshard.verify(out, against=source)


def test_metadata_in_parquet(tmp_path, out):
    source = write(tmp_path / "raw", images("0.png", "1.png"))
    write_rows(
        source / "metadata.parquet",
        [{"file_name": "1.png", "score": 0.5}, NESTED | {"file_name": "0.png", "score": 1.0}],
    )
    convert(source, out)
    assert_loads_as_source(out, source)


@pytest.mark.parametrize("suffix", ["wav", "mp4"])
@pytest.mark.parametrize("has_metadata", [False, True])
def test_audio_and_video_give_what_their_builders_give(suffix, has_metadata, tmp_path, out):
    files = {f"{kind}/{n}.{suffix}": f"{kind}{n}".encode() for kind in ("no", "go") for n in (1, 2)}
    if has_metadata:
        files["metadata.jsonl"] = lines({"file_name": name, "text": name} for name in files)
    source = write(tmp_path / "raw", files)
    convert(source, out)
    # Loading the source would need FFmpeg, so its builder is asked for the examples.
    builder = datasets.load_dataset_builder(str(source), cache_dir=str(tmp_path / "cache"))
    (split,) = builder._split_generators(datasets.DownloadManager())
    features, column = builder.info.features, {"wav": "audio", "mp4": "video"}[suffix]
    wanted = [example for _, example in builder._generate_examples(**split.gen_kwargs)]
    for example in wanted:
        path = Path(example[column])
        example[column] = {"bytes": path.read_bytes(), "path": str(path.relative_to(source))}
        if not has_metadata:
            example["label"] = features["label"].str2int(example["label"])
    assert read_rows(out) == wanted
    assert load(out)["train"].features == features


def test_a_class_may_have_the_name_of_a_split(tmp_path, out):
    classes = images("bus/1.png", "test tube/1.png", "train/1.png")
    convert(write(tmp_path / "raw", below("train", classes) | below("test", classes)), out)
    for split in load(out).values():
        assert split.features["label"].int2str(list(split["label"])) == [
            "bus",
            "test tube",
            "train",
        ]


def test_folders_of_splits_are_no_classes(tmp_path, out):
    convert(write(tmp_path / "a", images("train/1.png", "test/1.png")), out)
    assert load(out).column_names == {"train": ["image"], "test": ["image"]}
    source = write(tmp_path / "b", below("train", CLASSES) | images("test/1.png", "logo.png"))
    assert "stray-file" in codes(convert(source, out, overwrite=True), "warning")
    assert [row["label"] for row in read_rows(out, "test")] == [None]
    assert len(read_rows(out)) == 12


def test_a_split_without_metadata_keeps_its_images(tmp_path, out):
    convert(write(tmp_path / "raw", below("train", CAPTIONS) | images("test/9.png")), out)
    cell = {"bytes": png(0), "path": "test/9.png"}
    assert read_rows(out, "test") == [{"id": None, "image": cell, "text": None}]


@pytest.mark.parametrize(
    ("extra", "code"),
    [
        ({"cat/0.txt": b"a caption", "cat/0.wav": b"RIFF"}, "stray-file"),
        (images("cat/old/1.png"), "missing-column"),
        ({"metadata.jsonl": lines([{"file_name": "cat/0.png"}])}, "stray-file"),
    ],
)
def test_what_is_left_out_is_warned_of(extra, code, tmp_path):
    assert code in codes(reshard.scan(write(tmp_path / "raw", CLASSES | extra)), "warning")


def test_a_folder_with_data_is_no_media_folder(tmp_path, out):
    source = write(tmp_path / "raw", CLASSES | {"rows.jsonl": lines([{"a": 1}])})
    convert(source, out)
    assert read_rows(out) == [{"a": 1}]
    convert(sorted(source.iterdir()), out, overwrite=True)
    assert read_rows(out) == [{"a": 1}]
    convert(source, out, overwrite=True, exclude="rows.jsonl")
    assert len(read_rows(out)) == 12


@pytest.mark.parametrize(
    ("files", "options", "wanted"),
    [
        (CLASSES, {"where": "label = 1"}, [png(n) for n in range(4, 8)]),
        (CLASSES, {"exclude": "cat", "max_files": 2}, [png(4), png(5)]),
        (CAPTIONS, {"where": "id > 0", "columns": ["image"]}, [png(2), png(0)]),
        (CAPTIONS, {"rename": {"image": "photo"}, "columns": ["photo"]}, [png(1), png(2), png(0)]),
    ],
)
def test_options_apply(files, options, wanted, tmp_path, out):
    source = write(tmp_path / "raw", files)
    convert(source, out, **options)
    assert [next(iter(row.values()))["bytes"] for row in read_rows(out)] == wanted
    reshard.verify(out, against=source)


@pytest.mark.parametrize("files", [CLASSES, CAPTIONS])
def test_a_shuffled_output_is_repaired_from_a_moved_source(files, tmp_path, out, monkeypatch):
    monkeypatch.setattr(media_folders, "GROUP_FILES", 5)
    convert(write(tmp_path / "raw", files), out, target_gpus=3, shuffle=True)
    before, moved = published(out), write(tmp_path / "moved", files)
    assert not any(os.fsencode(tmp_path) in data for data in before.values())
    shard_paths(out)[1].unlink()
    reshard.verify(out, against=moved, repair=True)
    assert published(out) == before
    next(moved.rglob("1.png")).write_bytes(png(1)[::-1])
    with pytest.raises(reshard.VerificationError):
        reshard.verify(out, against=moved)


@pytest.mark.parametrize("files", [CLASSES, CAPTIONS])
@pytest.mark.parametrize("change", ["edit", "add", "rename"])
def test_a_plan_notices_changed_media(files, change, tmp_path, out):
    source, plan = write(tmp_path / "raw", files), tmp_path / "plan.json"
    reshard.plan(source, target_gpus=1, output=plan)
    image = sorted(source.rglob("1.png"))[-1]
    if change == "edit":
        os.utime(image, (1, 1))
    elif change == "add":
        image.with_name("9.png").write_bytes(png(9))
    else:
        image.rename(image.with_name("1b.png"))
    with pytest.raises(reshard.ReshardError, match=r"modified|is new"):
        reshard.convert(plan=plan, output=out)


def test_a_killed_job_resumes(tmp_path, out):
    source = write(tmp_path / "raw", CLASSES)
    command = ("convert", source, "--target-gpus", 4, "--jobs", 1, "-o", out)
    jobs.run(*command, faults=[jobs.fault("kill-all", jobs.SHARD, 3)], status=-signal.SIGKILL)
    jobs.run(*command)
    convert(source, tmp_path / "whole", target_gpus=4)
    assert [path.read_bytes() for path in shard_paths(out)] == [
        path.read_bytes() for path in shard_paths(tmp_path / "whole")
    ]


@pytest.mark.parametrize("files", [CLASSES, CAPTIONS])
def test_empty_and_missing_files_are_bad_rows(files, tmp_path, out):
    source = write(tmp_path / "raw", files)
    empty, gone = sorted(source.rglob("*.png"))[:2]
    empty.write_bytes(b"")
    gone.unlink()
    gone.symlink_to("nowhere")
    with pytest.raises(reshard.DataError, match=r"empty.*0\.png|0\.png.*empty"):
        convert(source, out)
    convert(source, out, on_error="skip", max_errors=2)
    assert manifest(out)["rejected_rows"] == 2
    assert len(read_rows(out)) == sum(name.endswith("png") for name in files) - 2
    reshard.verify(out, against=source)


@pytest.mark.parametrize("kind", ["raw", "raw.zip"])
@pytest.mark.parametrize("is_absolute", [False, True])
def test_metadata_names_no_file_outside(kind, is_absolute, tmp_path, out):
    private = write(tmp_path / "private", images("me.png"))
    name = str(private / "me.png") if is_absolute else "../private/me.png"
    files = images("0.png") | {"metadata.jsonl": lines([{"file_name": name}])}
    with pytest.raises(reshard.DataError) as refusal:
        convert(write(tmp_path / kind, files), out)
    assert codes(refusal.value, "error") == ["external-media"]


def test_an_embedded_cell_keeps_only_the_name_of_an_absolute_path(tmp_path, out):
    source = write(tmp_path / "raw", images("a/0.png"))
    cells = [{"bytes": None, "path": path} for path in (str(source / "a/0.png"), "a/0.png")]
    schema = datasets.Features(image=datasets.Image()).arrow_schema
    pq.write_table(pa.table({"image": cells}, schema), source / "rows.parquet")
    convert(source, out)
    assert [row["image"]["path"] for row in read_rows(out)] == ["0.png", "a/0.png"]


def test_a_name_that_is_not_utf8(tmp_path, out):
    convert(write(tmp_path / "raw", images("a/1.png", os.fsdecode(b"\xe9/\xff.png"))), out)
    assert read_rows(out)[1]["image"] == {"bytes": png(1), "path": "\\xe9/\\xff.png"}
    assert load(out)["train"].features["label"].names == ["\\xe9", "a"]


def test_no_task_lists_the_media_beside_a_metadata_file(tmp_path, out, monkeypatch):
    sent = []
    monkeypatch.setattr(
        "support.inline.run_task",
        lambda index, task, report: sent.append(task) or entry.run_task(index, task, report),
    )
    convert(write(tmp_path / "raw", CAPTIONS), out)
    assert sent
    assert not any(b"deep/2.png" in serial.encode(task) for task in sent)


def test_files_of_no_known_format_do_not_hide_a_media_folder(tmp_path, out):
    strays = {"NOTES": b"hello", "cache.pkl": b"\x80\x04", "cat/9.heic": b"\0\0\0\x18ftyp"}
    source = write(tmp_path / "raw", CLASSES | strays)
    assert codes(convert(source, out), "warning") == ["stray-file"]
    assert_loads_as_source(out, source)
    write(source, {"part-00000": lines([{"n": 1}])})
    convert(source, out, include=["part-*"], overwrite=True)
    assert read_rows(out) == [{"n": 1}]


@pytest.mark.parametrize("table", ["labels.csv", "metadata.csv"])
def test_images_that_no_row_holds_are_warned_of(table, tmp_path, out):
    source = write(tmp_path / "raw", CLASSES | {table: b"picture\ncat/0.png\n"})
    assert codes(convert(source, out), "warning") == ["stray-file"]
    for cure in ({"type": {"picture": "image"}}, {"exclude": "*.png"}, {"exclude": table}):
        assert not codes(reshard.scan(source, **cure), "warning")


def test_splits_may_have_metadata_in_different_formats(tmp_path, out):
    test = images("0.png") | {"metadata.csv": b"file_name,text\n0.png,x\n"}
    convert(write(tmp_path / "raw", below("train", CAPTIONS) | below("test", test)), out)
    assert [row["text"] for row in read_rows(out, "test")] == ["x"]


def test_a_metadata_column_named_image_is_refused_with_a_cure(tmp_path, out):
    files = images("0.png") | {"metadata.csv": b"file_name,image\n0.png,x\n"}
    source = write(tmp_path / "raw", files)
    with pytest.raises(reshard.DataError) as refusal:
        convert(source, out)
    assert "--rename file_name=image_file" in refusal.value.findings[0].fix
    convert(source, out, rename={"file_name": "image_file"})
    assert read_rows(out) == [{"image_file": {"bytes": png(0), "path": "0.png"}, "image": "x"}]


def test_copies_of_an_image_under_other_names_are_duplicates(tmp_path, out):
    files = {"a/1.png": png(1), "a/2.png": png(2), "b/3.png": png(1)}
    convert(write(tmp_path / "raw", files), out, dedup="image")
    assert [row["image"]["path"] for row in read_rows(out)] == ["a/1.png", "a/2.png"]


def test_one_scan_finds_both_empty_and_broken_files(tmp_path):
    with pytest.raises(reshard.DataError) as refusal:
        reshard.scan(write(tmp_path / "raw", {"1.png": b"", "2.png": b"<html>", "3.png": png(1)}))
    empty, page = refusal.value.result.findings
    assert (empty.code, page.code) == ("bad-row", "bad-row")
    assert "row 0" in empty.message and "row 1" in page.message


def test_an_empty_path_is_a_bad_row_and_a_windows_path_is_found(tmp_path, out):
    files = images("a/0.png") | {"rows.jsonl": lines([{"p": ""}, {"p": "a\\0.png"}])}
    convert(write(tmp_path / "raw", files), out, type={"p": "image"}, on_error="skip", max_errors=1)
    assert [row["p"]["bytes"] for row in read_rows(out)] == [png(0)]


def test_images_inside_chat_messages_can_be_embedded(tmp_path, out):
    files = images("0.png") | {"rows.jsonl": lines([{"parts": [{"text": "a"}, {"at": "0.png"}]}])}
    convert(write(tmp_path / "raw", files), out, type={"parts[].at": "image"})
    assert load(out)["train"][0]["parts"][1]["at"].size == (3, 2)


@pytest.mark.parametrize("cell", [b"1", b""])
def test_metadata_whose_names_are_not_text_gets_a_warning(cell, tmp_path):
    files = images("1.png") | {"metadata.csv": b"file_name,text\n%b,a\n" % cell}
    findings = reshard.scan(write(tmp_path / "raw", files)).findings
    (found,) = [f for f in findings if f.code == "stray-file" and f.severity == "warning"]
    assert "names none of the 1 media file" in found.message


def test_a_zip_beside_the_metadata_can_be_the_media_root(tmp_path, out):
    source = write(tmp_path / "raw", {"metadata.csv": b"file_name\nall/0.png\n"})
    convert(source, out, media_root=f"{write(source / 'images.zip', images('all/0.png'))}::")
    assert read_rows(out) == [{"image": {"bytes": png(0), "path": "all/0.png"}}]


def test_one_image_is_refused_with_a_pointer_to_its_folder(tmp_path):
    with pytest.raises(reshard.DataError, match="Give the folder"):
        reshard.scan(write(tmp_path, images("0.png")) / "0.png")
