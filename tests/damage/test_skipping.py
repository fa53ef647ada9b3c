import bz2
import gzip
import json
import lzma
import zlib

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from backports import zstd
from support.common import (
    codes,
    documents,
    flip,
    load,
    manifest,
    read_rows,
    run,
    run_json,
    shard_rows,
)
from support.exactness import convert, folder_of, kept, refusal, scan, write
from support.typed_files import save

import reshard

ROWS = documents(400, size=100)
LINES = [json.dumps(row).encode() + b"\n" for row in ROWS]
DATA = b"".join(LINES)
TABLE = pa.Table.from_pylist(ROWS)
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:" + "0" * 64 + "\nsize 9\n"
PAGE = "\n<!DOCTYPE html>\n<html><body>429 Too Many Requests</body></html>\n"
BAD_LINES = {
    b'{"id": 1, "id": 2}': "twice",
    b'{"id": null, "\\u0069d": 2}': "twice",
    b'{"id": 1, "text": "caf\xe9"}': "UTF-8",
    b'{"text": "\xed\xa0\x80"}': "UTF-8",
    b"[1, 2]": "not an object",
    b"null": "not an object",
    b'{"id": 1} {"id": 2}': "not valid JSON",
    b'{"id": 1, "text": "cut': "not valid JSON",
    b"{'id': 1}": "not valid JSON",
    b'{"id": 01}': "not valid JSON",
    b'{"text": "a\tb"}': "not valid JSON",
    b"\0\0\0\0": "not valid JSON",
    b'{"text": ' + b"[" * 5000 + b"]" * 5000 + b"}": "levels deep",
}


def rejected(out):
    return [json.loads(line) for line in (out / "_rejected.log").read_text().splitlines()]


def cut(path, share=0.6):
    return write(path, path.read_bytes()[: int(path.stat().st_size * share)])


@pytest.mark.parametrize("line", BAD_LINES, ids=lambda line: ascii(line[:30]))
def test_a_bad_row_stops_the_conversion_with_its_line(tmp_path, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    source = write(tmp_path / "a.jsonl", DATA + line + b"\n" + DATA)
    (error,) = refusal(source)
    assert (error.code, error.line, error.path) == ("bad-row", 401, "a.jsonl")
    assert BAD_LINES[line] in error.message and "--on-error skip" in error.fix


@pytest.mark.parametrize("odd", [b'{"m": {"a": 1, "a": 2}}', b'{"m": 1, "m": 1}', b'{"m": "\xff"}'])
def test_a_bad_row_is_found_in_a_mixed_or_dropped_column(tmp_path, odd):
    good = b'{"id": 1, "m": "a"}\n{"id": 1, "m": [1]}\n' * 100
    source = write(tmp_path / "a.jsonl", good + odd + b"\n" + good)
    assert [error.line for error in refusal(source)] == [201]
    kept(source, [{"id": 1, "m": "a"}, {"id": 1, "m": [1]}] * 200, on_error="skip")
    kept(source, [{"id": 1}] * 400, on_error="skip", drop_columns="m")


def test_a_bad_row_after_the_sampled_lines_is_found(tmp_path):
    (error,) = refusal(write(tmp_path / "a.jsonl", DATA * 50 + b'{"id": 1, "id": 2}\n'))
    assert (error.code, error.line) == ("bad-row", 20_001)


def test_skipped_rows_are_kept_aside_and_shards_stay_even(tmp_path, out):
    lines = list(LINES)
    for number, line in enumerate(BAD_LINES, 1):
        lines.insert(number * 20 - 1, line + b"\n")
    write(tmp_path / "raw/sub/a.jsonl.gz", gzip.compress(b"".join(lines)))
    skip = ["--on-error", "skip", "--max-errors", len(BAD_LINES), "--remainder", "spread"]
    skip += ["--keep-rejected", tmp_path / "bad"]
    done = run("convert", tmp_path / "raw", "-o", out, "--target-gpus", 7, *skip)
    assert "_rejected.log" in done.stdout
    assert max(shard_rows(out)) - min(shard_rows(out)) == 1
    assert list(load(out)["train"]) == list(load(out, streaming=True)["train"]) == ROWS
    assert manifest(out)["rejected_rows"] == len(BAD_LINES)
    records = rejected(out)
    places = [("sub/a.jsonl.gz", number * 20) for number, _ in enumerate(BAD_LINES, 1)]
    assert [(r["file"], r["line"]) for r in records] == places
    assert (tmp_path / "bad").read_bytes() == b"\n".join([*BAD_LINES, b""])
    assert all(why in r["reason"] for why, r in zip(BAD_LINES.values(), records, strict=True))
    assert scan(out).splits["train"].rows == 400


@pytest.mark.parametrize(
    ("bad", "limit", "passes"),
    [(4, "1%", True), (5, None, False), (5, 5, True), (5, 4, False), (5, "1.5%", True)],
)
def test_too_many_errors_stop_a_skipping_conversion(tmp_path, bad, limit, passes):
    source = write(tmp_path / "a.jsonl", DATA + b"oops\n" * bad)
    options = {"on_error": "skip"} | ({"max_errors": limit} if limit else {})
    if passes:
        assert kept(source, ROWS, **options).rejected_rows == bad
    else:
        (error,) = refusal(source, **options)
        assert "--max-errors 5" in error.fix


def test_a_download_that_mostly_failed_does_not_pass_by_its_one_good_file(tmp_path):
    write(tmp_path / "raw/a.jsonl", DATA)
    for name in "bcd":
        write(tmp_path / f"raw/{name}.jsonl", POINTER)
    (error,) = refusal(tmp_path / "raw", on_error="skip")
    assert "3 of 4 files" in error.message
    kept(tmp_path / "raw", ROWS, on_error="skip", max_errors=3)


def unfinished_zstd(data):
    compressor = zstd.ZstdCompressor()
    return compressor.compress(data, compressor.FLUSH_BLOCK)


def unfinished_gzip(data):
    compressor = zlib.compressobj(wbits=31)
    return compressor.compress(data) + compressor.flush(zlib.Z_SYNC_FLUSH)


HEAD = b"".join(LINES[:300])
CUT_AFTER_300 = {
    "zstd at a line end": unfinished_zstd(HEAD),
    "zstd in a line": unfinished_zstd(HEAD + b'{"id": 3'),
    "gzip at a line end": unfinished_gzip(HEAD),
    "gzip without its checksum": gzip.compress(HEAD)[:-4],
    "second bz2 stream": bz2.compress(HEAD) + bz2.compress(DATA)[:500],
    "xz": lzma.compress(HEAD)[:-8],
    "array": json.dumps(ROWS[:301])[:-20],
    "array between rows": json.dumps(ROWS[:300])[:-1],
    "pretty objects": "".join(json.dumps(row, indent=1) for row in ROWS[:301])[:-9],
    "utf-16": HEAD.decode().encode("utf-16") + b"{",
}


@pytest.mark.parametrize("form", CUT_AFTER_300)
def test_a_file_that_is_cut_short_fails_or_gives_its_readable_rows(tmp_path, form):
    source = write(tmp_path / "a.data", CUT_AFTER_300[form])
    assert [error.code for error in refusal(source)] == ["truncated"]
    result = kept(source, ROWS[:300], on_error="skip", target_gpus=4)
    assert "a.data is cut short" in manifest(folder_of(result))["sources"][0]["lost_tail"]


@pytest.mark.parametrize("name", ["a.arrows", "a.arrows.gz"])
def test_an_arrow_stream_that_is_cut_short_gives_its_whole_batches(tmp_path, name):
    source = cut(save(tmp_path / name, TABLE, 100))
    assert [error.code for error in refusal(source)] == ["truncated"]
    kept(source, ROWS[:200], on_error="skip")


def test_an_arrow_stream_that_is_cut_between_batches_is_noticed(tmp_path):
    source = save(tmp_path / "a.arrows", TABLE, 100)
    write(source, source.read_bytes()[:-8])
    assert [error.code for error in refusal(source)] == ["truncated"]


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_no_row_of_a_frame_that_fails_its_checksum_is_kept(tmp_path, compress):
    first, second = compress(HEAD), compress(DATA * 3)
    source = write(tmp_path / "a.data", first + second)
    flip(source, len(first) + len(second) // 2)
    assert {error.code for error in refusal(source)} == {"corrupt"}
    kept(source, ROWS[:300], on_error="skip")


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress, zstd.compress])
@pytest.mark.parametrize("stray", [b"\n", b"junk", b"<html>" * 50])
def test_bytes_after_a_whole_stream_are_named_as_the_cause(tmp_path, compress, stray):
    source = write(tmp_path / "a.data", compress(HEAD) + stray)
    (error,) = refusal(source)
    assert error.code == "corrupt" and "other bytes follow the end of its" in error.message
    kept(source, ROWS[:300], on_error="skip")


def test_a_corrupt_row_group_costs_only_its_own_rows(tmp_path):
    source = save(tmp_path / "a.parquet", TABLE, 100)
    flip(source, pq.read_metadata(source).row_group(1).column(1).dictionary_page_offset + 200)
    (error,) = refusal(source)
    assert error.code == "corrupt" and "row group 1" in error.message
    result = kept(source, ROWS[:100] + ROWS[200:], on_error="skip", max_errors="25%", target_gpus=3)
    assert result.rejected_rows == 100
    assert [(r["row"], r["rows"]) for r in rejected(folder_of(result))] == [(100, 100)]


@pytest.mark.parametrize("rows", [0, 399, 401])
def test_a_footer_that_miscounts_a_row_group_is_corrupt(tmp_path, rows):
    source = save(tmp_path / "a.parquet", TABLE)
    data = source.read_bytes()
    at = data.rindex(b"\x16\xa0\x06")  # A 64-bit field of 400 in Thrift. The last is the group's.
    write(source, data[: at + 1] + bytes([rows * 2 & 127 | 128, rows >> 6]) + data[at + 3 :])
    assert pq.read_metadata(source).row_group(0).num_rows == rows
    assert [error.code for error in refusal(source)] == ["corrupt"]


def test_an_absurd_length_is_damage_and_not_a_lack_of_memory(tmp_path):
    source = save(tmp_path / "a.feather", TABLE)
    flip(source, source.read_bytes().index(b"\x04\x22\x4d\x18") - 2)  # Before an lz4 frame.
    assert [error.code for error in refusal(source)] == ["corrupt"]


def test_scan_lists_all_damage_in_one_run_and_skip_names_it_all(tmp_path):
    raw = tmp_path / "raw"
    write(raw / "a.jsonl", DATA)
    cut(write(raw / "b.jsonl.gz", gzip.compress(DATA)), 0.0005)
    cut(save(raw / "c.parquet", TABLE))
    cut(save(raw / "d.feather", TABLE))
    flip(write(raw / "e.jsonl.gz", gzip.compress(DATA)))
    write(raw / "f.parquet", POINTER)
    write(raw / "g.jsonl.zst", PAGE)
    write(raw / "h.parquet", bytes(5000))
    write(raw / "i.jsonl", b"")
    write(raw / "j.jsonl", b'{"id": 1, "te')
    findings = run_json("scan", raw, status=1)["findings"]
    assert {f["path"].rpartition("/")[2][0]: (f["code"], f["severity"]) for f in findings} == {
        **dict.fromkeys("bcdj", ("truncated", "error")),
        **dict.fromkeys("egh", ("corrupt", "error")),
        "f": ("lfs-pointer", "error"),
        "i": ("empty-file", "warning"),
    }
    sources = manifest(folder_of(kept(raw, ROWS, on_error="skip", max_errors=8)))["sources"]
    assert [source["name"][0] for source in sources if source["lost_tail"]] == list("bcdefgh")


def test_an_empty_file_or_split_is_only_a_warning(tmp_path):
    write(tmp_path / "raw/train-a.jsonl", DATA)
    write(tmp_path / "raw/train-b.jsonl.gz", gzip.compress(b"\n"))
    save(tmp_path / "raw/test.parquet", TABLE.slice(0, 0))
    result = kept(tmp_path / "raw", ROWS)
    assert codes(result, "warning") == ["empty-file"] * 3 and list(result.splits) == ["train"]


def test_a_listed_file_that_is_missing_can_be_skipped_and_is_named(tmp_path):
    datasets.Dataset(TABLE).save_to_disk(tmp_path / "saved", num_shards=2)
    (tmp_path / "saved/data-00000-of-00002.arrow").unlink()
    assert [error.code for error in refusal(tmp_path / "saved")] == ["missing-file"]
    result = kept(tmp_path / "saved", ROWS[200:], on_error="skip")
    assert codes(result, "warning") == ["missing-file"]
    lost = [source["lost_tail"] for source in manifest(folder_of(result))["sources"]]
    assert lost == ["data-00000-of-00002.arrow is missing.", None]


@pytest.mark.parametrize("name", ["a.parquet", "a.arrows", "a.feather", "a.arrows.gz"])
@pytest.mark.slow
def test_a_flipped_bit_anywhere_never_crashes(tmp_path, name):
    """Only Parquet's pages and gzip have checksums, so elsewhere a flip may go unseen."""
    table = TABLE.slice(0, 6).append_column("l", [[[{"a": "x"}]] * 6])
    source = save(tmp_path / name, table, 3)
    size, refused = source.stat().st_size, 0
    for offset in range(0, size, size // 40):
        flip(source, offset)
        try:
            rows = read_rows(folder_of(convert(source)))
            assert rows == table.to_pylist() or not name.endswith(".gz")
        except reshard.DataError:
            refused += 1
        flip(source, offset)
    assert refused
