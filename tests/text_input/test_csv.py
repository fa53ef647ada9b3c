"""CSV files give the rows that were typed into them, however they were saved."""

import bz2
import csv
import gzip
import io
import json
import random
import shlex

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.common import read_rows
from support.exactness import convert, folder_of, hashes, kept, refusal, scan, write
from support.inline import in_process

import reshard
from reshard.formats import streams, text_blocks

ROWS = [
    {"id": 1, "text": 'a, "b"; c', "score": 0.5, "ok": True},
    {"id": -2, "text": "two\nlines\r\n\nof café", "score": None, "ok": False},
    {"id": 3, "text": None, "score": 2.0, "ok": None},
]


def saved(rows=ROWS, header=True, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0], **{"lineterminator": "\n"} | dialect)
    if header:
        writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def warnings(result, code="ambiguous-table"):
    return [finding for finding in result.findings if finding.code == code]


@pytest.fixture
def small_runs(monkeypatch):
    """Cut files every few rows, as large ones are cut every few megabytes."""
    monkeypatch.setattr(text_blocks, "FIRST_RUN_BYTES", 64)
    monkeypatch.setattr(streams, "BATCH_BYTES", 200)


FORMS = {
    "bom": "\ufeff" + saved(),
    "crlf": saved(lineterminator="\r\n"),
    "cr": saved(lineterminator="\r"),
    "semicolons": saved(delimiter=";"),
    "tabs": saved(delimiter="\t"),
    "bars": saved(delimiter="|"),
    "no final break": saved().rstrip(),
    "empty rows": "\n,,,\n" + saved(lineterminator="\n#").replace("\n#", "\n\n,,,\n  \n") + "\x1a",
    "sep line": "\ufeffsep=:\r\n" + saved(delimiter=":"),
    "utf-16": saved(delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "gzip": gzip.compress(saved().encode()),
    "bz2 of utf-16": bz2.compress(saved().encode("utf-16")),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_way_of_saving_gives_the_same_rows(tmp_path, form):
    result = kept(write(tmp_path / "a.csv", FORMS[form]), ROWS)
    assert not warnings(result)
    assert bool(warnings(result, "empty-rows")) == (form == "empty rows")


def test_columns_splits_and_values_are_those_of_load_dataset(tmp_path):
    text = ',a,a,a.1,,a\n0,"x\ny",1.5,TRUE,é,"7"\n1,,2,false,"q""",8\n'
    for name in ("train.tsv", "test.tsv"):
        write(tmp_path / "raw" / name, text.replace(",", "\t"))
    theirs = datasets.load_dataset(str(tmp_path / "raw"), cache_dir=tmp_path / "cache")
    ours = datasets.load_dataset(str(convert(tmp_path / "raw").output), streaming=True)
    assert set(ours) == set(theirs) == {"train", "test"}
    for split in ours:
        assert list(ours[split]) == list(theirs[split])
        assert ours[split].column_names == theirs[split].column_names


def test_a_column_has_a_type_only_if_json_would_write_every_cell_so(tmp_path):
    typed = {
        "int64": (["0", "-9223372036854775808"], [0, -(2**63)]),
        "uint64": (["1", "18446744073709551615"], [1, 2**64 - 1]),
        "double": (["1", "-2.5E-3"], [1.0, -0.0025]),
        "bool": (["tRuE", "FALSE"], [True, False]),
        "null": (["", ""], [None, None]),
    }
    odd = ["02100", "NA", "2024-01-02", "+1", " 1", "0x1F", ".5", "5.", "nan", "1e999", "1\n2", "٣"]
    texts = [["1", cell] for cell in (*odd, "true", str(2**64))] + [["0.5", str(2**53 + 1)]]
    cells = {k: v[0] for k, v in typed.items()} | {f"s{n}": pair for n, pair in enumerate(texts)}
    values = cells | {name: pair[1] for name, pair in typed.items()}
    source = write(tmp_path / "a.csv", saved([{k: v[n] for k, v in cells.items()} for n in (0, 1)]))
    result = kept(source, [{k: v[n] for k, v in values.items()} for n in (0, 1)])
    schema = pq.read_schema(next(folder_of(result).glob("data/*")))
    assert list(map(str, schema.types)) == [*typed, *["string"] * len(texts)]


def test_only_an_unquoted_empty_cell_is_null(tmp_path):
    source = write(tmp_path / "a.csv", 'a,b,c\n"x""",,""\n"",5" disk,\n')
    kept(source, [{"a": 'x"', "c": ""}, {"a": "", "b": '5" disk'}])
    kept(write(source, 'a,b\n"x","y"\n"z",'), [{"a": "x", "b": "y"}, {"a": "z"}])


@pytest.mark.parametrize("last", ["02100", "1.5", "7"])
def test_the_last_cell_of_the_last_file_counts(tmp_path, small_runs, last):
    write(tmp_path / "raw/a.csv", "zip,n\n" + "1,2\n" * 99)
    write(tmp_path / "raw/b.csv", "n,zip\n" + "2,1\n" * 99 + f"2,{last}\n")
    kind = {"02100": str, "1.5": float, "7": int}[last]
    rows = [{"zip": kind(cell), "n": 2} for cell in ["1"] * 198 + [last]]
    # Asking to skip bad rows makes the scan parse every row, where it otherwise samples.
    assert hashes(kept(tmp_path / "raw", rows)) == hashes(
        convert(tmp_path / "raw", on_error="skip")
    )


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_rows_are_found_wherever_the_text_is_cut(tmp_path, small_runs, ending):
    draw = random.Random(0)
    cells = [
        "x" + "".join(draw.choices('a,"\n\r é', k=draw.choice([0, 3, 3, 300]))) for _ in range(30)
    ]
    lines = [f'{n},"' + cell.replace('"', '""') + '"' for n, cell in enumerate(cells)]
    lines[14], cells[14] = '14,5" disk', '5" disk'
    rows = [{"n": n, "text": cell} for n, cell in enumerate(cells)]
    text = ending.join(["n,text", *lines]).encode()
    kept(write(tmp_path / "a.csv", text), rows, num_shards=3)
    kept(write(tmp_path / "a.csv.gz", gzip.compress(text)), rows, num_shards=3)


def test_bad_rows_are_refused_or_logged_with_their_lines_and_bytes(tmp_path, small_runs):
    bad = [b"1", b"1,2,3", b'1,"a"b', b"1,caf\xe9", b"one,a", b'1,"never\nclosed']
    source = write(
        tmp_path / "a.csv", b"n,t\n" + b"".join(b'7,"a\nb"\n' * 9 + r + b"\n" for r in bad)
    )
    lines, pin = [20, 39, 58, 77, 96, 115], {"type": {"n": "int8"}}
    errors = refusal(source, **pin)
    assert [error.line for error in errors[:5]] == lines[:5]
    assert "closing quote" in errors[2].message and "--encoding" in errors[3].message
    skip = {"on_error": "skip", "max_errors": 6, "keep_rejected": tmp_path / "bad"}
    result = kept(source, [{"n": 7, "t": "a\nb"}] * 54, **skip, **pin)
    log = list(map(json.loads, (folder_of(result) / "_rejected.log").read_text().splitlines()))
    assert [entry["line"] for entry in log] == lines
    assert (tmp_path / "bad").read_bytes() == b"\n".join([*bad, b""])


def test_a_late_bad_row_is_found_without_a_full_scan_being_asked_for(tmp_path, small_runs):
    (error,) = refusal(write(tmp_path / "a.csv", "a,b\n" + "1,x\n" * 200 + "2"))
    assert (error.code, error.line) == ("truncated", 202)


@pytest.mark.parametrize("name", ["a.csv", "a.txt"])
def test_a_file_of_bad_rows_is_not_read_to_its_end(tmp_path, small_runs, monkeypatch, name):
    monkeypatch.setattr(text_blocks, "MOST_BAD_ROWS", 10)
    errors = refusal(write(tmp_path / name, b"word\n" + b"caf\xe9\n" * 500))
    assert "not read beyond line" in errors[-1].message


def test_a_cut_stream_keeps_its_whole_rows(tmp_path):
    data = gzip.compress(b"n,t\n" + b"".join(b"%d,x\n" % n for n in range(5000)))
    source = write(tmp_path / "a.csv.gz", data[: len(data) // 2])
    assert [error.code for error in refusal(source)] == ["truncated"]
    rows = read_rows(folder_of(convert(source, on_error="skip")))
    assert len(rows) > 1000 and rows == [{"n": n, "t": "x"} for n in range(len(rows))]


@pytest.mark.parametrize(
    ("data", "flag", "options"),
    [
        ("Report\n\n" + saved(), "--skip-rows 2", {"skip_rows": 2}),
        ("Report;;;\n;;;\n" + saved(delimiter=";"), "--skip-rows 2", {"skip_rows": 2}),
        ("Sales, 2024\n" + saved(delimiter=";"), "--skip-rows 1", {"skip_rows": 1}),
        (saved().encode("cp1252"), "--encoding", {"encoding": "cp1252"}),
        (saved().encode("utf-16-be"), "--encoding", {"encoding": "utf-16-be"}),
    ],
)
def test_a_refusal_names_the_flag_that_gives_the_rows(tmp_path, data, flag, options):
    source = write(tmp_path / "a.csv", data)
    assert any(flag in error.message + error.fix for error in refusal(source))
    kept(source, ROWS, **options)


@pytest.mark.parametrize("text", ["name;price, EUR\na;1,5\n", "price\n1,5\n2,25\n3,5\n"])
def test_decimal_commas_are_never_taken_for_delimiters(tmp_path, text):
    (error,) = refusal(write(tmp_path / "a.csv", text), on_error="skip", max_errors="100%")
    assert "--delimiter ';'" in error.fix


def test_local_numbers_get_a_warning_whose_flags_give_the_numbers(tmp_path):
    source = write(tmp_path / "a.csv", "price;count\n1.234,5;1.500\n2,25;20\n")
    found = warnings(convert(source))
    assert [finding.column for finding in found] == ["price", "count"]
    words = [shlex.split(finding.fix.split(" add ")[1].split(". ", 1)[0]) for finding in found]
    options = {"add": [each[-1] for each in words], "type": words[1][1]}
    kept(source, [{"price": 1234.5, "count": 1500.0}, {"price": 2.25, "count": 20.0}], **options)


@pytest.mark.parametrize(
    ("text", "flag"),
    [("Who,,Sums\nid,name,n\n1,a,2\n", "--skip-rows 1"), ("a, b\n1, 2\n", "--add")],
)
def test_an_odd_header_is_pointed_out(tmp_path, text, flag):
    (found,) = warnings(scan(write(tmp_path / "a.csv", text)))
    assert flag in found.fix


def test_quotes_can_be_ordinary_text(tmp_path):
    source = write(tmp_path / "a.tsv", 'a\tb\n"Hi" he said\t"open\nx\t""\n')
    kept(source, [{"a": '"Hi" he said', "b": '"open'}, {"a": "x", "b": '""'}], quote="none")


@pytest.mark.parametrize("name", ["ORCID", "PARENT", "[id]", "{x}", "PAR1"])
def test_a_header_is_not_taken_for_a_signature(tmp_path, name):
    kept(write(tmp_path / "a.csv", f"{name},b\nx,y\n"), [{name: "x", "b": "y"}])


def test_renamed_columns_and_other_formats_share_one_type(tmp_path):
    sources = [write(tmp_path / "a.csv", "zip,x\n1,2\n"), write(tmp_path / "b.csv", "code\n3\n")]
    pq.write_table(pa.table({"zip": ["04"]}), tmp_path / "c.parquet")
    with in_process():
        options = {"rename": {"code": "zip"}, "drop_columns": "x", "target_gpus": 1}
        reshard.convert([*sources, tmp_path / "c.parquet"], output=tmp_path / "out", **options)
    assert read_rows(tmp_path / "out") == [{"zip": "1"}, {"zip": "3"}, {"zip": "04"}]


def test_a_lost_shard_is_rebuilt_with_the_stored_options(tmp_path, small_runs):
    source = write(tmp_path / "a.dat", ("Title\n" + saved(ROWS * 9, False)).encode("cp1252"))
    options = {"format": "csv", "skip_rows": 1, "header": list(ROWS[0]), "encoding": "cp1252"}
    result = kept(source, ROWS * 9, num_shards=3, **options)
    shard = sorted(folder_of(result).glob("data/*"))[1]
    before = shard.read_bytes()
    shard.unlink()
    with in_process():
        reshard.verify(result.output, against=source, repair=True)
    assert shard.read_bytes() == before


@pytest.mark.parametrize(
    ("odd_row", "severity", "options", "numbers"),
    [
        ('"","x"', "warning", {"type": {"n": "float64"}}, [1, None, 3]),
        ("n,t", "warning", {"type": {"n": "float64"}, "on_error": "skip"}, [1, 3]),
        ("Total,", "warning", {"type": {"n": "float64"}, "on_error": "skip"}, [1, 3]),
        ("#DIV/0!,x", "note", {"add": {"n": 'TRY_CAST("n" AS DOUBLE)'}}, [1, None, 3]),
    ],
)
def test_the_cell_that_makes_text_of_numbers_is_named(
    odd_row, severity, options, numbers, tmp_path, out, quick
):
    (source := tmp_path / "a.csv").write_text(f"n,t\n1,a\n{odd_row}\n3,02100\n")
    (finding,) = warnings(reshard.scan(source), "mixed-types")
    assert (finding.column, finding.severity) == ("n", severity)
    assert repr(next(csv.reader([odd_row]))[0]) in finding.message
    result = reshard.convert(source, output=out, target_gpus=1, max_errors=1, **options)
    assert [row["n"] for row in read_rows(out)] == numbers
    assert not warnings(result, "mixed-types")
