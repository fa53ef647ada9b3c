"""Where reads and files end makes no difference to the rows."""

import codecs
import gzip
import json
from itertools import pairwise
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.common import documents
from support.exactness import convert, hashes, kept, refusal, write

from reshard.formats import streams
from reshard.formats.json import fast
from reshard.formats.json.chunks import Chunk, split_lines
from reshard.formats.text_blocks import runs_of_rows
from reshard.model.catalog import SourceFile

ROWS = documents(300)
ENDINGS = [
    lambda text: text,
    lambda text: text[:-1],
    lambda text: text + b"\n \n",
    lambda text: text.replace(b"\n", b"\r\n")[:-1],
    lambda text: codecs.BOM_UTF8 + text + b"\x1a",
    lambda text: gzip.compress(text[:-1]),
    lambda text: text.decode().encode("utf-16"),
    lambda text: b"[" + b",".join(text.splitlines()) + b"]",
]


@settings(max_examples=400)
@given(st.lists(st.text("{}\n\r a", min_size=1, max_size=9).map(str.encode), max_size=9))
def test_lines_are_the_same_wherever_a_read_ends(pieces):
    expected = [
        (number, line.removesuffix(b"\r"), bare[:1] + bare[-1:] == b"{}")
        for number, line in enumerate(b"".join(pieces).split(b"\n"), 1)
        if (bare := line.strip())
    ]
    chunks, size = list[Chunk](), sum(map(len, pieces))

    def cut(text, is_last):
        return split_lines(text, 1 + sum(chunk.newlines for chunk in chunks), is_last)

    with mock.patch.object(streams, "BATCH_BYTES", 5):
        for chunk in runs_of_rows(SourceFile("a", "a", size, ""), pieces, (0, size), cut, 99):
            chunks += [chunk]
    found = [(c.lines[i], c.record(i), c.braced[i]) for c in chunks for i in range(len(c))]
    assert found == expected
    assert sum(chunk.size for chunk in chunks) == size


def tiny_files(folder, rows, endings=ENDINGS):
    for index, (start, stop) in enumerate(pairwise(range(0, len(rows) + 1, 3))):
        text = "".join(json.dumps(row) + "\n" for row in rows[start:stop]).encode()
        write(folder / f"{index:03}.jsonl", endings[index % len(endings)](text))
    return folder


@pytest.mark.parametrize(
    "options", [{}, {"shuffle": True}, {"where": "id % 2 = 0"}, {"validation": 0.1}], ids=str
)
def test_tiny_files_give_the_shards_that_one_file_does(tmp_path, options):
    sources = tiny_files(tmp_path / "tiny", ROWS), write(tmp_path / "one.jsonl", ROWS)
    tiny, one = (hashes(convert(source, target_gpus=7, **options)) for source in sources)
    assert tiny == one


def test_tiny_files_are_parsed_together(tmp_path, monkeypatch):
    source, sizes, parse = (
        tiny_files(tmp_path / "tiny", ROWS, ENDINGS[:2]),
        [],
        fast.FastParser.parse,
    )

    def counting(parser, chunk, start, stop):
        sizes.append(stop - start)
        return parse(parser, chunk, start, stop)

    monkeypatch.setattr(fast.FastParser, "parse", counting)
    kept(source, ROWS)
    assert len(ROWS) in sizes


def test_each_row_of_tiny_files_still_knows_its_own_file(tmp_path):
    rows = [
        row | {"from": {"file": f"{n // 3:03}.jsonl", "row": n % 3}} for n, row in enumerate(ROWS)
    ]
    kept(tiny_files(tmp_path / "tiny", ROWS), rows, source_column="from")


def test_a_late_surprise_or_bad_row_among_tiny_files_is_found_in_its_own_file(tmp_path):
    rows = documents(300, size=8000)
    rows[290]["new"] = True
    source = tiny_files(tmp_path / "tiny", rows, ENDINGS[:2])
    kept(source, rows, target_gpus=2)
    write(source / "097.jsonl", json.dumps(rows[0]) + "\n{oops}\n")
    (error,) = refusal(source)
    assert (error.code, error.path[-9:], error.line) == ("bad-row", "097.jsonl", 2)


@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"where": "text is not null"}], ids=str)
def test_a_rename_keeps_the_values_of_tiny_files_with_either_name(tmp_path, options):
    rows = [{"text": f"row {n}"} for n in range(30)]
    mixed = [{"content": row["text"]} if n // 3 % 2 else row for n, row in enumerate(rows)]
    tiny = convert(tiny_files(tmp_path / "tiny", mixed), rename={"content": "text"}, **options)
    assert hashes(tiny) == hashes(convert(write(tmp_path / "one.jsonl", rows), **options))


def test_encodings_do_not_depend_on_which_parser_met_a_null(tmp_path, monkeypatch):
    rows = [{"meta": {"time": 1_700_000_000 + n} if n % 50 else None} for n in range(300)]
    source = write(tmp_path / "a.jsonl", rows)
    by_pyarrow = hashes(kept(source, rows))
    monkeypatch.setattr(fast.FastParser, "parse", lambda *_: None)
    assert hashes(kept(source, rows)) == by_pyarrow
