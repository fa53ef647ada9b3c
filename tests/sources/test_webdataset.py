"""WebDataset tars, compared with the builder of `datasets`."""

import gzip
import io
import json
import random

import numpy as np
import pytest
from support.common import codes, manifest, published, read_rows, shard_paths
from support.media_sources import assert_loads_as_source, png, write

import reshard
from reshard.formats.webdataset import reader

pytestmark = pytest.mark.usefixtures("quick")


def npy(array):
    sink = io.BytesIO()
    np.save(sink, array)
    return sink.getvalue()


def samples(numbers):
    return {
        f"part/{n:03}.{suffix}": data
        for n in numbers
        for suffix, data in {
            "png": png(n),
            "cls": b"%d\n" % (n % 3),
            "txt": f"naïve\n{n}".encode(),
            "json": json.dumps({"n": n, "tags": ["a"], "box": {"x": n / 2}}, indent=1).encode(),
            "seg.png": png(n + 1),
            "npy": npy(np.arange(6, dtype="float32").reshape(2, 3) + n),
            "more.json.gz": gzip.compress(b"[1, 2]"),
            "bin": random.Random(n).randbytes(300),
        }.items()
    }


def convert(source, out, **options):
    return reshard.convert(source, output=out, **{"target_gpus": 1} | options)


def keys(out):
    return [int(row["__key__"].removeprefix("part/")) for row in read_rows(out)]


def test_it_loads_as_it_did(tmp_path, out):
    shards = {"train-0.tar": range(6), "train-1.tar": range(6, 9), "test-0.tar": range(9, 11)}
    for name, numbers in shards.items():
        write(tmp_path / "raw" / name, samples(numbers))
    convert(tmp_path / "raw", out)
    assert_loads_as_source(out, tmp_path / "raw", apart_from=["__url__"])
    rows = read_rows(out)
    assert [row["__url__"] for row in rows] == ["train-0.tar"] * 6 + ["train-1.tar"] * 3
    assert rows[2]["png"] == {"bytes": png(2), "path": "part/002.png"}


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a.tar.bz2"])
def test_options_and_repair(name, tmp_path, out, monkeypatch):
    monkeypatch.setattr(reader, "_BATCH_SAMPLES", 3)
    source = write(tmp_path / name, samples(range(30)))
    options = {"where": "cls = 1 AND json.n > 1", "shuffle": True, "max_shard_size": "2KiB"}
    convert(source, out, target_gpus=3, rename={"png": "image"}, drop_columns=["bin"], **options)
    assert sorted(keys(out)) == list(range(4, 30, 3)) != keys(out)
    assert [row["image"]["bytes"] for row in read_rows(out)] == list(map(png, keys(out)))
    before = published(out)
    shard_paths(out)[1].unlink()
    reshard.verify(out, against=source, repair=True)
    assert published(out) == before


def test_types_come_from_every_sample(tmp_path, out):
    files = {f"{n}.{s}": data for n in range(7) for s, data in (("json", b'{"a":1}'), ("txt", b""))}
    files |= {"7.json": b'{"a": 0.5, "b": "x"}', "7.wav": b"RIFF", "7.pth": b"\x80"}
    assert "unsupported-type" in codes(convert(write(tmp_path / "a.tar", files), out), "warning")
    first, *_, last = read_rows(out)
    assert (first["json"], first["wav"], first["txt"]) == ({"a": 1.0, "b": None}, None, "")
    assert (last["json"], last["txt"], last["pth"]) == ({"a": 0.5, "b": "x"}, None, b"\x80")


@pytest.mark.parametrize(
    ("suffix", "data"),
    [
        ("cls", b"cat"),
        ("txt", b"\xff"),
        ("json", b'1, "png": 2'),
        ("json", b'{"n": 1, "n": 2}'),
        ("npy", npy(np.array([{}]))),
        ("more.json.gz", b"\x1f\x8b"),
    ],
)
def test_a_member_that_does_not_decode_is_a_bad_row(suffix, data, tmp_path, out):
    source = write(tmp_path / "a.tar", samples(range(3)) | {f"part/001.{suffix}": data})
    with pytest.raises(reshard.DataError, match="part/001"):
        convert(source, out)
    convert(source, out, on_error="skip", max_errors=1)
    assert (keys(out), manifest(out)["rejected_rows"]) == ([0, 2], 1)
    reshard.verify(out, against=source)


def test_a_cut_at_any_block_is_truncated(tmp_path):
    source = write(
        tmp_path / "a.tar", {"0.png": png(0), "0.cls": b"1", "1.png": bytes(range(200)) * 4}
    )
    whole = source.read_bytes()
    for size in range(512, len(whole.rstrip(b"\0")) + 256, 256):
        source.write_bytes(whole[:size])
        with pytest.raises(reshard.DataError) as raised:
            convert(source, tmp_path / "out")
        assert codes(raised.value, "error") == ["truncated"], size


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
def test_the_whole_samples_of_a_cut_tar_can_be_kept(name, tmp_path, out):
    source = write(tmp_path / name, samples(range(20)))
    source.write_bytes(source.read_bytes()[: source.stat().st_size // 2])
    assert "truncated" in codes(convert(source, out, on_error="skip", max_errors=1), "warning")
    assert 6 < len(keys(out)) < 11
    assert keys(out) == list(range(len(keys(out))))
    assert all(None not in row.values() for row in read_rows(out))
    reshard.verify(out, against=source)


def test_joined_tars_lose_no_sample(tmp_path, out):
    parts = [write(tmp_path / f"{n}.tar", samples([n])).read_bytes() for n in range(3)]
    (tmp_path / "all.tar").write_bytes(b"".join(parts))
    convert(tmp_path / "all.tar", out)
    assert keys(out) == [0, 1, 2]


def test_a_sample_whose_files_lie_apart_is_refused(tmp_path, out):
    files = {"0.png": png(0), "1.png": png(1), "0.txt": b"a", "1.txt": b"b"}
    with pytest.raises(reshard.DataError, match="--sort=name"):
        convert(write(tmp_path / "a.tar", files), out)


def captioned(*names):
    return {f"{n}.{kind}": n.encode() for n in names for kind in ("bin", "txt")}


@pytest.mark.parametrize(
    "names",
    [
        ["dawn", "lake v1.2", "shot 10.30.15", "st. ives"],
        ["cat.1", "cat.2"],
        ["v1", "v1.2"],
        ["john.smith", "dawn"],
        ["a_jpg.rf.9f3c", "b_jpg.rf.77ab"],
    ],
)
def test_dots_in_keys_are_refused_until_the_user_decides(names, tmp_path, out):
    source = write(tmp_path / "a.tar", captioned(*names))
    with pytest.raises(reshard.DataError, match="key_ends='last-dot'"):
        convert(source, out)
    convert(source, out, key_ends="last-dot")
    assert read_rows(out) == [
        {"bin": name.encode(), "txt": name, "__key__": name, "__url__": "a.tar"} for name in names
    ]


@pytest.mark.parametrize(
    ("suffixes", "options"),
    [
        (["left.txt", "right.txt"], {}),
        (["0.bin", "1.bin", "txt"], {}),
        (["R.txt", "r.txt"], {}),
        (["0.bin", "1.bin"], {"key_ends": "first-dot"}),
    ],
)
def test_dots_in_suffixes_name_columns(suffixes, options, tmp_path, out):
    files = {f"{n}.{suffix}": b"x" for n in range(2) for suffix in suffixes}
    convert(write(tmp_path / "a.tar", files), out, **options)
    assert [list(row) for row in read_rows(out)] == [[*suffixes, "__key__", "__url__"]] * 2


@pytest.mark.parametrize("options", [{}, {"columns": ["TXT", "JSON", "bin", "npy"]}])
def test_a_suffix_in_two_cases_is_one_column(options, tmp_path, out):
    for n, (binary, array) in enumerate([("BIN", "npy"), ("bin", "NPY")]):
        files = {"TXT": b"a", "JSON": b"[%d]" % n, binary: b"b", array: npy(np.array([n]))}
        write(tmp_path / f"raw/{n}.tar", {f"{n}.{suffix}": data for suffix, data in files.items()})
    convert(tmp_path / "raw", out, **options)
    assert [list(row.items())[:4] for row in read_rows(out)] == [
        [("TXT", "a"), ("JSON", [n]), ("bin", b"b"), ("npy", [n])] for n in range(2)
    ]


def test_only_the_formats_own_names_are_left_out_and_they_are_counted(tmp_path, out):
    files = captioned("__k3Zp", "_b7", "__meta__", "c9") | {"._c9.txt": b"\0"}
    findings = convert(write(tmp_path / "a.tar", files), out).findings
    (warning,) = [finding for finding in findings if finding.code == "stray-file"]
    assert "2 files in no sample" in warning.message
    assert [row["txt"] for row in read_rows(out)] == ["__k3Zp", "_b7", "c9"]


def test_an_array_of_very_many_empty_rows_is_a_bad_row(tmp_path, out):
    files = {"0.cls": b"1", "0.npy": npy(np.empty((10**9, 0), "float32"))}
    with pytest.raises(reshard.DataError, match=r"\(1000000000, 0\).*0\.npy"):
        convert(write(tmp_path / "a.tar", files), out)


def test_the_limit_on_inflating_is_for_the_whole_sample(tmp_path, out, monkeypatch):
    monkeypatch.setattr("reshard.formats.webdataset.samples.MAX_RECORD_BYTES", 1000)
    page = gzip.compress(b"x" * 400)
    files = {f"{n}.{side}.txt.gz": page for n, own in enumerate(["abc", "ab"]) for side in own}
    source = write(tmp_path / "a.tar", files)
    with pytest.raises(reshard.DataError, match="takes the sample past its limit"):
        convert(source, out)
    convert(source, out, on_error="skip", max_errors=1)
    assert [row["__key__"] for row in read_rows(out)] == ["1"]


def test_a_key_in_two_cases_does_not_split_a_sample(tmp_path, out):
    with pytest.raises(reshard.DataError, match="Spell its key alike"):
        convert(write(tmp_path / "a.tar", {"A.png": png(0), "a.txt": b"x"}), out)


def test_a_tar_of_unknown_suffixes_gets_a_warning(tmp_path):
    source = write(tmp_path / "a.tar", {"europarl.de": b"eins\n", "europarl.en": b"one\n"})
    assert codes(reshard.scan(source), "warning") == ["unsupported-type"]
