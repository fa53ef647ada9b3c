"""Zips and tars that are read as the folders that they hold."""

import gzip
import io
import itertools
import operator
import random
import tarfile
import zipfile

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.common import codes, documents, flip, manifest, read_rows, shard_paths
from support.media_sources import assert_loads_as_source, images, lines, write

import reshard
from reshard.discovery import archives
from reshard.storage import seeking, tars

pytestmark = pytest.mark.usefixtures("quick")

KINDS = ["a.zip", "stored.zip", "a.tar", "a.tar.gz"]


def parquet(rows):
    sink = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), sink, row_group_size=7)
    return sink.getvalue()


def arrow(rows):
    sink, table = io.BytesIO(), pa.Table.from_pylist(rows)
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


JUNK = {"__MACOSX/set/._1.png": b"\0\5\26\7", "set/README.md": b"# A set"}
FOLDERS = {
    "data": {
        "set/train/b.parquet": parquet(documents(30, 30)),
        "set/train/a.jsonl": lines(documents(30)),
        "set/train/c.arrow": arrow(documents(9, 60)),
        "set/test.jsonl.gz": gzip.compress(lines(documents(5, 90))),
    },
    "classes": images("set/dog/dog.1.png", "set/dog/dog.2.png", "set/cat/cat.1.png"),
    "metadata": images("set/0.png", "set/b/1.png")
    | {"set/metadata.jsonl": lines([{"file_name": "b/1.png"}, {"file_name": "./0.png"}])},
}


def convert(source, out, **options):
    return reshard.convert(source, output=out, **{"target_gpus": 1} | options)


def refusal(source, out, **options):
    with pytest.raises(reshard.DataError) as raised:
        convert(source, out, **options)
    return codes(raised.value, "error")


@pytest.mark.parametrize("content", FOLDERS)
@pytest.mark.parametrize("kind", KINDS)
def test_an_archive_gives_the_rows_of_its_folder(kind, content, tmp_path, out):
    files, plain = JUNK | FOLDERS[content], tmp_path / "plain"
    convert(write(tmp_path / "folder", files), plain)
    source = write(tmp_path / "in" / kind, files)
    for given in (source, source.parent):
        convert(given, out, overwrite=True)
        assert manifest(out)["splits"].keys() == manifest(plain)["splits"].keys()
        for split in manifest(plain)["splits"]:
            assert read_rows(out, split) == read_rows(plain, split)
        assert manifest(out)["schema"] == manifest(plain)["schema"]
    shard_paths(out)[0].unlink()
    reshard.verify(out, against=source.parent, repair=True)
    assert list(source.parent.iterdir()) == [source]


def test_archives_are_chosen_and_name_splits_as_files_do(tmp_path, out):
    for name, start in (("train.zip", 0), ("test.tar.xz", 10), ("old.zip", 20)):
        write(tmp_path / "raw" / name, {"rows.jsonl": lines(documents(2, start))})
    (tmp_path / "raw/broken.zip").write_bytes(b"PK\3\4")
    convert(tmp_path / "raw", out, include=["train.zip", "test.*"])
    assert (read_rows(out), read_rows(out, "test")) == (documents(2), documents(2, 10))
    card = "---\nconfigs:\n- config_name: default\n  data_files: old.zip\n---\n"
    (tmp_path / "raw/README.md").write_text(card)
    convert(tmp_path / "raw", out, overwrite=True)
    assert read_rows(out) == documents(2, 20)


def test_a_zip_beside_its_unpacked_copy_is_warned_of(tmp_path):
    files = {"rows.jsonl": lines(documents(3))}
    write(write(tmp_path / "raw", files) / "rows.zip", files)
    assert "duplicate-source" in codes(reshard.scan(tmp_path / "raw"), "warning")


@pytest.mark.parametrize("kind", KINDS)
def test_a_cut_archive_is_truncated(kind, tmp_path, out):
    files = {f"{n}.jsonl": lines(documents(200, 200 * n)) for n in range(4)}
    source = write(tmp_path / kind, files)
    source.write_bytes(source.read_bytes()[: source.stat().st_size * 3 // 5])
    assert refusal(source, out) == ["truncated"]
    if "tar" in kind:
        assert refusal(source, out, include="0.jsonl") == ["truncated"]
        convert(source, out, on_error="skip", max_errors=1)
        assert read_rows(out) == documents(200) + documents(200, 200)
        assert "cut short" in manifest(out)["sources"][-1]["lost_tail"]
        reshard.verify(out, against=source)


@pytest.mark.parametrize("kind", ["a.zip", "stored.zip", "a.tar.gz"])
def test_a_flipped_bit_is_corrupt(kind, tmp_path, out):
    source = write(tmp_path / kind, {"a.jsonl": lines(documents(500))})
    flip(source)
    assert "corrupt" in refusal(source, out)


def test_a_corrupt_image_in_a_zip_is_a_bad_row(tmp_path, out):
    source = write(tmp_path / "stored.zip", {"a/1.png": b"first", "b/1.png": b"second"})
    flip(source, source.read_bytes().index(b"first"))
    assert refusal(source, out) == ["corrupt"]
    convert(source, out, on_error="skip", max_errors=1, overwrite=True)
    assert [row["image"]["bytes"] for row in read_rows(out)] == [b"second"]


@pytest.mark.parametrize("kind", ["a.zip", "a.tar"])
def test_a_name_that_leads_outside_is_refused(kind, tmp_path, out):
    source = write(tmp_path / kind, {"a.jsonl": lines([{"a": 1}]), "../b.jsonl": lines([{"a": 2}])})
    assert refusal(source, out, on_error="skip") == ["unsupported-format"]


@pytest.mark.parametrize("kind", ["a.zip", "a.tar"])
def test_links_are_not_followed(kind, tmp_path, out):
    private = str(write(tmp_path / "private", {"b.jsonl": lines([{"a": 2}])}) / "b.jsonl")
    source = write(tmp_path / kind, {"a.jsonl": lines([{"a": 1}])})
    if kind == "a.zip":
        with zipfile.ZipFile(source, "a") as archive:
            link = zipfile.ZipInfo("b.jsonl")
            link.external_attr = 0o120777 << 16
            archive.writestr(link, private)
    else:
        with tarfile.open(source, "a") as archive:
            for name, link_type in (("b.jsonl", tarfile.SYMTYPE), ("c.jsonl", tarfile.LNKTYPE)):
                link = tarfile.TarInfo(name)
                link.type, link.linkname = link_type, private
                archive.addfile(link)
    assert "stray-file" in codes(convert(source, out), "warning")
    assert read_rows(out) == [{"a": 1}]


@pytest.mark.parametrize("kind", ["a.zip", "a.tar.gz"])
@pytest.mark.parametrize("name", ["a.jsonl", "a.bin"])
def test_an_archive_that_inflates_too_far_is_refused(kind, name, tmp_path, out, monkeypatch):
    monkeypatch.setattr(tars, "FREE_BYTES", 10**6)
    source = write(tmp_path / kind, {name: bytes(4 * 10**6)})
    with pytest.raises(reshard.DataError, match="expands from"):
        convert(source, out, on_error="skip")


def test_a_compressed_tar_keeps_its_order_where_sorting_would_be_slow(tmp_path, out, monkeypatch):
    monkeypatch.setattr(archives, "_MOST_REREAD_BYTES", 0)
    numbers = range(29, 9, -1)
    source = write(tmp_path / "a.tar.gz", {f"{n}.jsonl": lines([{"n": n}]) for n in numbers})
    assert "archive-order" in codes(convert(source, out))
    assert read_rows(out) == [{"n": n} for n in numbers]


def test_a_compressed_stream_is_read_at_any_offset():
    chance = random.Random(0)
    data = chance.randbytes(5000)
    inflater = seeking.Inflater(lambda: (data[at : at + 100] for at in range(0, 5000, 100)), "a.gz")
    for _ in range(300):
        offset, size = chance.randrange(5200), chance.randrange(400)
        assert inflater.read_at(offset, size) == data[offset : offset + size]


@pytest.mark.parametrize("layout", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT, tarfile.USTAR_FORMAT])
def test_members_are_found_where_tarfile_finds_them(layout):
    sink, names = (
        io.BytesIO(),
        ["a.jpg", "é.jpg", "x" * 100, "d" * 90 + "/" + "y" * 90, "\udcff" * 99],
    )
    with tarfile.open(fileobj=sink, mode="w", format=layout) as archive:
        for name, size, time in itertools.product(names, (0, 1, 512, 513), (1, 1.5)):
            member = tarfile.TarInfo(name)
            member.size, member.mtime = size, time
            archive.addfile(member, io.BytesIO(bytes(size)))
    data, facts = sink.getvalue(), operator.attrgetter("name", "size", "offset", "offset_data")
    ours = tars.Tar(lambda at, size: data[at : at + size], len(data), None, "a.tar").members()
    with tarfile.open(fileobj=io.BytesIO(data)) as theirs:
        assert list(map(facts, ours)) == list(map(facts, theirs))


def test_a_damaged_header_is_corrupt(tmp_path, out):
    source = write(tmp_path / "a.tar", {f"{n}.jsonl": lines([{"n": n}]) for n in range(3)})
    flip(source, source.read_bytes().index(b"1.jsonl"))
    assert refusal(source, out) == ["corrupt"]


@pytest.mark.parametrize(
    ("files", "options", "texts"),
    [
        ({"wiki.test.txt": b"c\n", "wiki.train.txt": b"a\nb\n"}, {}, ["a", "b"]),
        ({"w/test.txt": b"c\n", "w/train.txt": b"a\nb\n"}, {}, ["a", "b"]),
        ({"1.txt": b"a\nb\n", "2.txt": b"c"}, {"format": "text"}, ["a", "b", "c"]),
        ({"1.txt": b"a\nb", "2.txt": b"c"}, {"sample_by": "document"}, ["a\nb", "c"]),
        ({"rows.jsonl": b'{"text": "a"}\n', "rows.txt": b"Notes"}, {}, ["a"]),
    ],
)
def test_a_tar_of_text_is_a_folder_where_names_or_options_say_so(
    files, options, texts, tmp_path, out
):
    convert(write(tmp_path / "a.tar", files), out, **options)
    assert read_rows(out) == [{"text": text} for text in texts]


@pytest.mark.parametrize("suffix", ["tar", "tar.gz"])
def test_a_tar_with_no_members_is_an_empty_file(suffix, tmp_path, out):
    write(tmp_path / f"raw/0.{suffix}", {"0.cls": b"1", "0.txt": b"a"})
    result = convert(write(tmp_path / f"raw/1.{suffix}", {}).parent, out)
    assert [row["txt"] for row in read_rows(out)] == ["a"]
    assert codes(result, "warning") == ["empty-file"]


@pytest.mark.parametrize("files", [{"test.jsonl": b'{"a": 1}\n'}, images("0.png", "1.png")])
def test_zips_that_are_named_as_the_hub_names_shards_keep_their_splits(files, tmp_path, out):
    for split in ("train_sft", "train_gen"):
        write(tmp_path / f"raw/data/{split}-00000-of-00001.zip", files)
    convert(tmp_path / "raw", out)
    assert set(manifest(out)["splits"]) == {"train_sft", "train_gen"}
    assert_loads_as_source(out, tmp_path / "raw")


def test_numbered_zips_of_images_are_parts_and_not_classes(tmp_path, out):
    for number in (9, 10):
        write(tmp_path / f"raw/photos-{number}.zip", images(f"{number}.png"))
    convert(tmp_path / "raw", out)
    assert [list(row) for row in read_rows(out)] == [["image"], ["image"]]
    assert_loads_as_source(out, tmp_path / "raw")


def test_a_zipped_hub_folder_keeps_the_names_of_its_splits(tmp_path, out):
    files = {f"set/data/{name}-00000-of-00001.parquet": parquet(documents(1)) for name in "ab"}
    convert(write(tmp_path / "set.zip", files), out)
    assert set(manifest(out)["splits"]) == {"a", "b"}


def test_a_tar_without_classes_is_a_folder_beside_a_tar_with_classes(tmp_path, out):
    write(tmp_path / "raw/train-0.tar", images("cat/0.png", "dog/1.png"))
    write(tmp_path / "raw/train-1.tar", images("owl/2.png"))
    write(tmp_path / "raw/test.tar", images("3.png"))
    convert(tmp_path / "raw", out)
    assert [row["label"] for row in read_rows(out)] == [0, 1, 2]
    assert [row["label"] for row in read_rows(out, "test")] == [None]


@pytest.mark.parametrize("kind", ["a.tar", "a.zip"])
def test_class_folders_beside_a_webdataset_are_not_left_out_silently(kind, tmp_path):
    write(tmp_path / "raw" / kind, images("cat/0.png", "dog/1.png"))
    write(tmp_path / "raw/b.tar", images("2.png") | {"2.cls": b"0"})
    findings = reshard.scan(tmp_path / "raw").findings
    (warning,) = [f for f in findings if f.code == "stray-file" and f.severity == "warning"]
    assert warning.message.endswith(f"2 media files beside them, such as {kind}::/cat/0.png.")


def test_pairs_of_json_files_are_samples(tmp_path, out):
    files = {f"{n}.{side}.json": b'{"n": %d}' % n for n in range(3) for side in ("in", "out")}
    convert(write(tmp_path / "a.tar", files), out)
    assert [(r["in.json"], r["out.json"]) for r in read_rows(out)] == [
        ({"n": n}, {"n": n}) for n in range(3)
    ]


@pytest.mark.parametrize("kind", ["a.tar", "a.tar.gz"])
def test_numbered_json_objects_are_samples_as_for_load_dataset(kind, tmp_path, out):
    files = {f"{n:03}.json": b'{\n"n": %d\n}' % n for n in range(6)}
    source = str(write(tmp_path / kind, files))
    convert(source, out)
    cache = str(tmp_path / "cache")
    loaded = datasets.load_dataset("webdataset", data_files=source, cache_dir=cache)["train"]
    assert read_rows(out) == [row | {"__url__": kind} for row in loaded]


@pytest.mark.parametrize(
    ("files", "options"),
    [
        ({"0.json": b'{"n": 0}\n{"n": 1}\n'}, {}),
        ({"0.json": b'[{"n": 0}]', "1.json": b'[{"n": 1}]'}, {}),
        ({"train/0.json": b'{"n": 0}', "train/1.json": b'{"n": 1}'}, {}),
        ({"0.json": b'{"n": 0}', "1.json": b'{"n": 1}'}, {"format": "json"}),
    ],
)
def test_other_json_members_are_data_files(files, options, tmp_path, out):
    convert(write(tmp_path / "a.tar", files), out, **options)
    assert read_rows(out) == [{"n": 0}, {"n": 1}]


def test_what_tools_write_beside_a_webdataset_is_left_out(tmp_path, out):
    beside = {"00.parquet": parquet(documents(2)), "00.tar.idx": b"\0\1"}
    beside |= dict.fromkeys(["00_stats.json", "sizes.json"], b'{"count": 1}')
    source = write(tmp_path / "raw", beside)
    write(source / "00.tar", images("0.png") | {"0.txt": b"A caption"})
    result = convert(source, out)
    assert [row["txt"] for row in read_rows(out)] == ["A caption"]
    assert {each.name for each in result.left_out} == set(beside)
    assert codes(result, "warning") == ["stray-file"]
    convert(source, out, include="*.parquet", overwrite=True)
    assert read_rows(out) == documents(2)


@pytest.mark.parametrize("spelt", ["é".encode(), "éé".encode("cp437")])
def test_a_zip_name_without_the_flag_is_utf8_if_it_can_be(tmp_path, out, spelt):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, image in images("cafXX/1.png", "tea/2.png").items():
            archive.writestr(name, image)
    (tmp_path / "a.zip").write_bytes(file.getvalue().replace(b"XX/", spelt + b"/"))
    reshard.convert(tmp_path / "a.zip", output=out, target_gpus=1)
    expected = "café/1.png" if spelt == "é".encode() else "caféé/1.png"
    assert read_rows(out)[0]["image"]["path"] == expected


def test_a_zip_that_claims_several_disks_is_corrupt(tmp_path):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("a.jsonl", lines(documents(3)))
    locator = b"PK\x06\x07" + b"\x02" * 16
    (tmp_path / "a.zip").write_bytes(file.getvalue()[:-22] + locator + file.getvalue()[-22:])
    with pytest.raises(reshard.DataError, match="is corrupt"):
        reshard.scan(tmp_path / "a.zip")


def test_a_tar_member_larger_than_any_file_is_a_cut(tmp_path):
    member = tarfile.TarInfo("a.jsonl")
    member.size = 2**70
    (tmp_path / "a.tar").write_bytes(member.tobuf(tarfile.GNU_FORMAT) + bytes(4096))
    with pytest.raises(reshard.DataError, match="cut short"):
        reshard.scan(tmp_path / "a.tar")
