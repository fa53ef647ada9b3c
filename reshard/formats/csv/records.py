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
from reshard.formats.text_blocks import after_last_line
from reshard.model.catalog import Table
from reshard.model.units import MIB

MAX_RECORD_BYTES = 64 * MIB

_SAMPLE_RECORDS = 20
_NEWLINE, _RETURN = b"\n\r"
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

    data: bytes | memoryview
    sizes: Ints  # The bytes of each record that is not empty.
    lines: int
    bare_delimiters: int  # How many of the empty records have delimiters.
    has_wrong_quotes: bool
    longest: list[tuple[int, bytes]]  # Some with the most lines, each after the lines before it.

    @property
    def size(self) -> int:
        return len(self.data)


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
    codes = np.frombuffer(data, np.uint8)
    breaks = _line_breaks(data, codes)
    quotes = _positions(data, codes, ord(table.quote)) if table.quote else breaks[:0]
    is_open, has_wrong_quotes = len(quotes) % 2 == 1, False
    if _are_paired(codes, quotes, table) and not (is_last and is_open) and not table.has_escapes:
        ends = _outside_quotes(breaks, quotes, len(data)) + 1
        if not is_open and data[-1] not in b"\r\n":
            ends = np.append(ends, len(data))
    else:
        found = [(len(each.data), each.cells is None) for each in parsed(data, table, is_last)]
        ends = np.cumsum([size for size, _ in found], dtype=np.int64)
        has_wrong_quotes = any(is_wrong for _, is_wrong in found)
    edges = np.concatenate([[0], ends])
    starts, size = edges[:-1], int(edges[-1])
    is_filler = _among(f"{table.delimiter}{_PADDING}\r\n")
    doubtful = np.flatnonzero(is_filler[codes[starts]])
    second_last = np.maximum(ends[doubtful] - 2, starts[doubtful])
    doubtful = doubtful[is_filler[codes[second_last]]]
    texts = (data[starts[index] : ends[index]].decode("latin-1") for index in doubtful)
    is_empty = empty_pattern(table).fullmatch
    empty = {index: text for index, text in zip(doubtful, texts, strict=True) if is_empty(text)}
    bare = sum(table.delimiter in text for text in empty.values())
    sizes, longest = np.delete(ends - starts, list(empty)), _longest(data, edges, breaks)
    lines = int(np.searchsorted(breaks, size))
    return Records(memoryview(data)[:size], sizes, lines, bare, has_wrong_quotes, longest)


def last_end(table: Table, data: bytes) -> int:
    """Return where the last record ends in text from the middle of a file, or 0 if that is unclear.

    The text starts inside quotes or outside them, and mostly just one of these fits its quotes.
    Text that is too long for a usual cell is taken to start outside.
    """
    is_long, data = len(data) >= BATCH_BYTES, data[: after_last_line(data)]
    codes = np.frombuffer(data, np.uint8)
    breaks = _line_breaks(data, codes)
    quotes = _positions(data, codes, ord(table.quote)) if table.quote else breaks[:0]
    outside, inside = (_are_paired(codes, own, table) for own in (quotes, quotes[1:]))
    if table.quote and outside == inside and not is_long:
        return 0
    open_quotes = 1 if inside and not outside else 0
    ends = breaks[(quotes.searchsorted(breaks) + open_quotes) % 2 == 0]
    return int(ends[-1]) + 1 if len(ends) else 0


def _outside_quotes(breaks: Ints, quotes: Ints, size: int) -> Ints:
    """Return the line breaks between quoted cells. Long texts have far more breaks than cells."""
    if not len(quotes):
        return breaks
    starts = np.append(0, quotes[1::2] + 1)
    stops = np.append(quotes[0::2], size)[: len(starts)]
    is_filled = starts < stops  # A doubled quote leaves no room.
    low, high = breaks.searchsorted(starts[is_filled]), breaks.searchsorted(stops[is_filled])
    counts = high - low
    return breaks[np.repeat(high - np.cumsum(counts), counts) + np.arange(counts.sum())]


def _longest(data: bytes, edges: Ints, breaks: Ints) -> list[tuple[int, bytes]]:
    if np.array_equal(edges[1:] - 1, breaks):  # Most tables have one line for each record.
        return []
    first, last = breaks.searchsorted(edges[:-1]), breaks.searchsorted(edges[1:] - 1)
    most = np.sort(np.argsort(first - last, kind="stable")[:_SAMPLE_RECORDS])
    return [(int(first[i]), data[edges[i] : edges[i + 1]]) for i in most if last[i] > first[i]]


def _positions(data: bytes, codes: np.ndarray, byte: int) -> Ints:
    return np.flatnonzero(codes == byte) if byte in data else np.empty(0, np.int64)


def _line_breaks(data: bytes, codes: np.ndarray) -> Ints:
    """Return where the last byte of each LF, CRLF or CR is."""
    newlines, returns = _positions(data, codes, _NEWLINE), _positions(data, codes, _RETURN)
    lone = returns[codes.take(returns + 1, mode="clip") != _NEWLINE]
    return np.union1d(newlines, lone) if len(lone) else newlines


def _among(characters: str) -> np.ndarray:
    """Return a table that says of each byte whether it is one of these."""
    table = np.zeros(256, bool)
    table[list(characters.encode())] = True
    return table


def _are_paired(codes: np.ndarray, quotes: Ints, table: Table) -> bool:
    """Return whether every quote starts a cell, ends one, or is doubled within one."""
    is_edge = _among(f"{table.delimiter}{table.quote or ''}\r\n")
    before = codes.take(quotes[0::2] - 1, mode="clip")
    after = codes.take(quotes[1::2] + 1, mode="clip")
    return bool(is_edge[before].all() and is_edge[after].all())
