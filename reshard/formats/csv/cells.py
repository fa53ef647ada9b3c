"""Parsing whole records into cells of text: with pyarrow, or with the standard library."""

import codecs
from dataclasses import dataclass, field
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from reshard.formats.csv import quotes, records, values
from reshard.formats.csv.records import Record
from reshard.formats.rejects import Reject
from reshard.formats.text_blocks import count_lines, not_utf8
from reshard.model.catalog import Block, Table
from reshard.model.units import counted


@dataclass
class Cells:
    """The good rows of a block, and its bad ones."""

    columns: dict[str, pa.Array]
    rejects: list[Reject] = field(default_factory=list)

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))


def quickly(data: bytes, table: Table, pins: dict[str, str]) -> Cells | None:
    """Parse records whose quotes are known to be right. Return None if any is unusual or bad."""
    if data.startswith(codecs.BOM_UTF8) or b"\0" in data:  # pyarrow may drop or misread these.
        return None
    # pyarrow takes an empty cell at the very end for a quoted one, if the one before it is quoted.
    data += b"\n" if data.endswith(table.delimiter.encode()) else b""
    try:
        rows = csv.read_csv(
            pa.BufferReader(quotes.doubled(data, table)),
            csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=table.names),
            csv.ParseOptions(
                delimiter=table.delimiter, quote_char=table.quote or False, newlines_in_values=True
            ),
            csv.ConvertOptions(
                column_types=dict.fromkeys(table.names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
    except pa.ArrowInvalid:
        return None
    if all(column.null_count for column in rows.columns):
        rows = rows.filter(reduce(pc.or_, map(pc.is_valid, rows.columns)))
    columns = {
        name: column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        for name, column in zip(table.names, rows.columns, strict=True)
    }
    fit = all(values.column_as(columns[name], pin) is not None for name, pin in pins.items())
    return Cells(columns) if fit else None


def carefully(data: bytes, block: Block, table: Table, pins: dict[str, str]) -> Cells:
    """Parse any records. `pins` has the numeric and boolean types that `--type` asks for."""
    is_empty = records.empty_pattern(table).fullmatch
    needs_quotes = quotes.are_needed(data, table)
    pinned = {table.names.index(name): pin for name, pin in pins.items()}
    rows, rejects = list[list[str | None]](), list[Reject]()
    for record in records.parsed(data, table):
        if is_empty(record.text):
            continue
        if record.cells and table.pads_rows:
            record.cells.extend([""] * (len(table.names) - len(record.cells)))
        if not (fault := _fault(record, table, pinned, needs_quotes)):
            rows.append(_with_nulls(record, table, pinned))
            continue
        is_short = record.is_open or 0 < len(record.cells or ()) < len(table.names)
        code = "truncated" if is_short and not record.text.endswith(("\n", "\r")) else "bad-row"
        row, line = block.first + len(rows) + len(rejects), block.line + record.line
        text = record.data.rstrip(b"\r\n")
        rejects.append(Reject(row, fault[0], line, text, code, detail=fault[1]))
    columns = zip(*rows, strict=True) if rows else [()] * len(table.names)
    arrays = (pa.array(column, pa.string()) for column in columns)
    return Cells(dict(zip(table.names, arrays, strict=True)), rejects)


def _fault(
    record: Record, table: Table, pinned: dict[int, str], needs_quotes: bool
) -> tuple[str, str] | None:
    """Return why the record is a bad row, if it is one, and the cell at fault."""
    try:
        record.data.decode()
    except UnicodeDecodeError as error:
        return not_utf8(error), ""
    if record.cells is None or len(record.cells) != len(table.names):
        lines = count_lines(record.data.rstrip(b"\r\n")) + 1
        row = f"the row of {lines:,} lines" if lines > 1 else "the row"
        return f"{row} has {_problem(record, table, needs_quotes)}", ""
    for index, pin in pinned.items():
        if (cell := record.cells[index]) and values.cell_as(cell, pin) is None:
            reason = f"`{table.names[index]}` is not {pin} as --type asks"
            return reason, f"it holds {cell!a:.40}"
    return None


def _problem(record: Record, table: Table, needs_quotes: bool) -> str:
    """Say what is wrong with a record's form. A flag is named only if it spoils no other row."""
    problem = "a quote that is never closed" if record.is_open else "text after a closing quote"
    if record.cells is not None:
        found, wanted = counted(len(record.cells), "cell"), len(table.names)
        problem = f"{found} between {table.delimiter!r}, and the header has {wanted:,}"
    if f"\\{table.quote}" in record.text and not table.has_escapes:
        return f"{problem}. If a backslash escapes quotes in this file, add --backslash-escapes"
    if record.cells is None and not needs_quotes:
        return f"{problem}. {quotes.AS_TEXT}"
    if record.cells and len(record.cells) < len(table.names):
        return f"{problem}. If rows leave off their empty last cells, add --pad-rows"
    return problem


def _with_nulls(record: Record, table: Table, pinned: dict[int, str]) -> list[str | None]:
    """An empty cell is null, unless it is quoted and may be text.

    The standard library does not say which cells were quoted, but their lengths lead to them.
    """
    cells, quote = record.cells or [], table.quote
    if not quote or "" not in cells or quote * 2 not in record.text:
        return [cell or None for cell in cells]
    text = quotes.doubled(record.data, table).decode()
    row, position = list[str | None](), 0
    for index, cell in enumerate(cells):
        is_quoted = text.startswith(quote, position)
        row.append(cell if cell or (is_quoted and index not in pinned) else None)
        position += len(cell) + 1 + (cell.count(quote) + 2 if is_quoted else 0)
    return row
