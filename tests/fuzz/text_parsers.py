"""Damaged tables, JSON and specs, with the library that says what each one holds.

Each function writes one input into a folder and reads it. A refusal is a right outcome.
"""

import csv
import io
import json
from contextlib import suppress
from itertools import zip_longest

from fuzz.mutations import mutated
from support.common import read_rows
from support.exactness import canonical, convert, folder_of, write
from support.inline import in_process

import reshard

TABLE = [
    ["id", "text", "score"],
    ["1", 'a, "b"; c', "0.5"],
    ["2", "two\nlines", ""],
    ["3", "café", "7"],
    *([str(number), f"Row {number}.", "1"] for number in range(4, 9)),
]
ROWS = [
    {"id": 1, "text": 'a "b"\n\\ é 😀', "score": 0.7, "tags": ["x", None]},
    {"id": -2, "text": "{[", "score": 1e-5, "turns": [{"role": "user"}, {"call": {"n": 2}}]},
    {"id": 2**53 + 1, "meta": {"ok": True, "none": None}},
]
SPEC = b"""\
sources:
  web: &web {path: raw, weight: 2, split: train}
  more:
    <<: *web
    path: more
    weight: 0.5
    where: id > 0
columns: &names [id, text]
dedup: *names
type: {id: int32}
shuffle: yes
seed: 7
max_errors: 1%
target_gpus: 1
"""


def tables(folder, chance):
    delimiter, ending = chance.choice(",;\t|"), chance.choice(["\n", "\r\n"])
    quoting = chance.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator=ending, quoting=quoting).writerows(TABLE)
    words = [b'"', b'""', b'\\"', b",", b";", b"\t", b"\n", b"\r", b" ", b"\xef\xbb\xbf", b"\x1a"]
    data = mutated(text.getvalue().encode(), words, chance)
    source = write(folder / "a.csv", data)
    flags = {name: chance.random() < 0.2 for name in ("pad_rows", "backslash_escapes")}
    skips = {"on_error": "skip", "max_errors": "100%"} if chance.random() < 0.3 else {}
    result = convert(source, **flags, **skips)
    with in_process():
        reshard.verify(result.output, against=source)
    if not skips and not (flags["backslash_escapes"] and b"\\" in data):
        rows = [list(row.values()) for row in read_rows(folder_of(result))]
        assert any(_is_table_of(rows, data.decode("utf-8-sig"), each) for each in ",;\t|")


def _is_table_of(rows, text, delimiter):
    """Return whether the standard library finds these values below the header, in this order."""
    typed = list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter))
    typed = [cells for cells in typed if "".join(cells).strip(" \t\x1a")][1:]
    rows = [row for row in rows if any(str(v).strip(" \t\x1a") for v in row if v is not None)]
    return len(rows) == len(typed) and all(
        _is_value_of(value, cell)
        for row, cells in zip(rows, typed, strict=True)
        for value, cell in zip_longest(row, cells, fillvalue="")
    )


def _is_value_of(value, cell):
    if value is None or isinstance(value, str):
        return (value or "") == cell
    with suppress(ValueError):
        return value == json.loads(cell.lower())
    return False


def json_rows(folder, chance):
    is_lines, is_ascii = chance.random() < 0.6, chance.random() < 0.5
    texts = [json.dumps(row, ensure_ascii=is_ascii) for row in ROWS]
    text = "\n".join(texts) if is_lines else "[\n" + ",\n".join(texts) + "]"
    words = [*(bytes([byte]) for byte in b'"\\{}[],:\n-.e09 '), b"\\ud800", b"\\u0000", b"NaN"]
    data = mutated(text.encode(), [*words, b"e999", b'"id": 1, ', b"null, ", b"{}, "], chance)
    source = write(folder / ("a.jsonl" if is_lines else "a.json"), data)
    rows = read_rows(folder_of(convert(source)))
    assert canonical(rows) == canonical(_json_rows_in(data.decode("utf-8-sig")))


def _json_rows_in(text):
    """Parse each value at the top level or in its list. What lies between them does not count."""
    rows = []
    while text := text.lstrip(" \t\r\n\x1e\x1a[,]}"):
        row, end = json.JSONDecoder().raw_decode(text)
        rows.append(row)
        text = text[end:]
    return rows


def spec(folder, chance):
    words = [b"*web", b"*names", b"&names ", b"<<: ", b"[", b"{", b"? ", b"- ", b"!!set ", b"~"]
    words += [b"\n", b"  ", b"'", b": ", b", ", b"9", b"e9", b"-", b"---\n", b'"\\0"', b'"\\ud800"']
    for name in ("raw", "more"):
        write(folder / name / "a.jsonl", [{"id": number, "text": name} for number in range(4)])
    data = mutated(SPEC, words, chance)
    source = write(folder / "job.yaml", data)
    if b"/" not in data:  # No change may lead to a path outside the folder, or to a URL.
        with in_process():
            reshard.plan(spec=source)
