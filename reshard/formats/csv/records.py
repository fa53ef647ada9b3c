"""Telling a table's rows apart. A record is the text of one row, which may have several lines."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from reshard.columnar.arrays import Ints
from reshard.formats.base import BATCH_BYTES
from reshard.formats.csv import quotes as quoting
from reshard.formats.csv.marks import count_through, marks_of, positions
from reshard.formats.text_blocks import after_last_line
from reshard.model.catalog import Table
from reshard.model.units import MIB

MAX_RECORD_BYTES = 64 * MIB

_SAMPLE_RECORDS = 20
_PADDING = " \t\x1a"  # The last is the end-of-file mark of DOS.


class Record(NamedTuple):
    text: str  # With its line break. Bytes that are not UTF-8 are lone surrogates.
    cells: list[str] | None  # It is None if the quotes are wrong.
    line: int  # The number of lines before it.
    is_open: bool = False  # Whether the text ends inside its quotes.

    @property
    def data(self) -> bytes:
        return self.text.encode(errors="surrogateescape")


@dataclass
class Records:
    """Whole records, which are counted but not parsed."""

    text: bytes  # They take the first `size` bytes of it.
    size: int
    sizes: Ints  # The bytes of each record that is not empty.
    lines: int
    bare_delimiters: int  # How many of the empty records have delimiters.
    has_wrong_quotes: bool
    # Some with the most lines, each with the number of lines before it and its own.
    longest: list[tuple[int, int, bytes]]

    @property
    def data(self) -> bytes:
        return self.text[: self.size]


def parsed(data: bytes, table: Table, is_last: bool = True) -> Iterator[Record]:
    """Yield every record, as the standard library parses it.

    Where a wrong quote has taken in lines that look like rows, each of them is a record. Where it
    has taken in a long rest of the file, each line is a bad one, so that the loss is counted.
    """
    lines, is_exhausted = data.splitlines(keepends=True), False

    def feed() -> Iterator[str]:
        nonlocal is_exhausted
        standard = quoting.doubled(data, table).splitlines(keepends=True)
        yield from (line.decode(errors="surrogateescape") for line in standard)
        is_exhausted = True

    csv.field_size_limit(max(csv.field_size_limit(), len(data)))
    # With no quote character, the module takes quotes for ordinary text.
    reader = csv.reader(feed(), delimiter=table.delimiter, quotechar=table.quote, strict=True)
    while (start := reader.line_num) < len(lines):
        try:
            cells = next(reader)
        except csv.Error:
            cells = None
        if is_exhausted and not is_last:
            return
        text = b"".join(lines[start : reader.line_num])
        if cells is None and quoting.look_like_rows(text, table):
            for number in range(start, reader.line_num):
                yield next(parsed(lines[number], table))._replace(line=number)
        elif is_exhausted and len(lines) - start > quoting.SAMPLE_LINES:
            for number in range(start, len(lines)):
                yield Record(lines[number].decode(errors="surrogateescape"), None, number, True)
        else:
            yield Record(text.decode(errors="surrogateescape"), cells, start, is_exhausted)


def empty_pattern(table: Table) -> re.Pattern[str]:
    """Match a record with no value. In a table of one column, spaces are a value."""
    padding = f"|[{_PADDING}]*" if len(table.names) > 1 else "|\x1a"
    return re.compile(rf"(?:{re.escape(table.delimiter)}*{padding})\r?\n?")


def whole_records(table: Table, data: bytes, is_last: bool) -> Records:
    """Return the records that end in these lines. At the end of the file, that is all of them."""
    marks, has_wrong_quotes = marks_of(data, table, not table.has_escapes), False
    if marks.are_paired and not (is_last and marks.is_open) and not table.has_escapes:
        ends = positions(marks.record_ends) + 1
        if not marks.is_open and data[-1] not in b"\r\n":
            ends = np.append(ends, len(data))
    else:
        found = [(len(each.data), each.cells is None) for each in parsed(data, table, is_last)]
        ends = np.cumsum([size for size, _ in found], dtype=np.int64)
        has_wrong_quotes = any(is_wrong for _, is_wrong in found)
    edges = np.concatenate([[0], ends])
    empty = _empty_records(data, edges, table)
    bare = sum(table.delimiter in text for text in empty.values())
    sizes = np.delete(np.diff(edges), list(empty))
    lines = np.concatenate([[0], count_through(marks.line_ends, ends - 1)])
    longest = _longest(data, edges, lines)
    return Records(data, int(edges[-1]), sizes, int(lines[-1]), bare, has_wrong_quotes, longest)


def _empty_records(data: bytes, edges: Ints, table: Table) -> dict[int, str]:
    """Return the text of each record that has no value. Two of its bytes rule most others out."""
    codes, is_filler = np.frombuffer(data, np.uint8), np.zeros(256, bool)
    is_filler[list(f"{table.delimiter}{_PADDING}\r\n".encode())] = True
    doubtful = np.flatnonzero(is_filler.take(codes.take(edges[:-1])))
    second_last = np.maximum(edges[doubtful + 1] - 2, edges[doubtful])
    doubtful = doubtful[is_filler[codes[second_last]]]
    texts = ((i, data[edges[i] : edges[i + 1]].decode("latin-1")) for i in doubtful.tolist())
    is_empty = empty_pattern(table).fullmatch
    return {index: text for index, text in texts if is_empty(text)}


def _longest(data: bytes, edges: Ints, lines: Ints) -> list[tuple[int, int, bytes]]:
    """`lines` has the number of line breaks before each of the records' `edges`."""
    counts = np.diff(lines)
    if len(counts) and data[edges[-1] - 1] not in b"\r\n":
        counts[-1] += 1
    chosen = np.flatnonzero(counts > 1)
    if len(chosen) > _SAMPLE_RECORDS:  # Those with more lines come first, and then earlier ones.
        ranks = chosen - counts[chosen] * len(counts)
        chosen = np.sort(chosen[np.argpartition(ranks, _SAMPLE_RECORDS)[:_SAMPLE_RECORDS]])
    return [(int(lines[i]), int(counts[i]), data[edges[i] : edges[i + 1]]) for i in chosen]


def last_end(table: Table, data: bytes) -> int:
    """Return where the last record ends in text from the middle of a file, or 0 if that is unclear.

    The text starts inside quotes or outside them, and mostly just one of these fits its quotes.
    Text that is too long for a usual cell is taken to start outside.
    """
    is_long, data = len(data) >= BATCH_BYTES, data[: after_last_line(data)]
    marks, opening = marks_of(data, table, allow_strays=False), b""
    if table.quote:
        inside = marks_of(table.quote.encode() + data, table, allow_strays=False)
        if inside.are_paired == marks.are_paired and not is_long:
            return 0
        if inside.are_paired and not marks.are_paired:
            marks, opening = inside, table.quote.encode()
    ends = positions(marks.record_ends)
    return int(ends[-1]) + 1 - len(opening) if len(ends) else 0
