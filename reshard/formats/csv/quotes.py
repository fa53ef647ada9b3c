"""Quotes that do not follow the standard: stray ones, and those that a backslash escapes."""

import re

from reshard.errors import DataError
from reshard.formats.base import damage
from reshard.model import shell
from reshard.model.catalog import SourceFile, Table

AS_TEXT = "If quotes are ordinary text in this file, add --quote none"
SAMPLE_LINES = 50


def look_like_rows(text: bytes, table: Table) -> bool:
    """Return whether nearly all the lines of one record could be rows of the table by themselves.

    Such a line has the header's cells, and starts with a number if the record does. A comma before
    a space is taken for prose.
    """
    delimiter = b",(?! )" if table.delimiter == "," else re.escape(table.delimiter.encode())
    split, sign = re.compile(delimiter).split, table.delimiter.encode()
    start = b"\n".join(text.split(b"\n", SAMPLE_LINES)[:SAMPLE_LINES])  # The rest may be long.
    lines = [line for line in start.splitlines()[:SAMPLE_LINES] if line]
    widths = range(2 if table.pads_rows else len(table.names), len(table.names) + 1)
    cells = [split(line) for line in lines if line.count(sign) >= widths.start - 1]
    is_numbered = bool(cells) and split(lines[0])[0].isdigit()
    rows = [
        each for each in cells if len(each) in widths and (each[0].isdigit() or not is_numbered)
    ]
    return len(lines) > 1 and 4 * len(rows) > 3 * len(lines)


def merged_rows(file: SourceFile, table: Table, line: int, needs_quotes: bool) -> DataError:
    problem = f"has a quote at line {line:,} that makes one cell of lines that look like rows"
    fix = "If that quote is a stray one, remove it" if needs_quotes else AS_TEXT
    fix += f". If the cell has those lines, add {shell.command('--quote', table.quote or '')}."
    return damage(file, "ambiguous-table", problem, fix)


def are_needed(data: bytes, table: Table) -> bool:
    """Return whether `--quote none` would cut a cell that holds delimiters or else line breaks."""
    quote, delimiter = re.escape(table.quote or '"'), re.escape(table.delimiter)
    one_line, one_cell = rf"[^{quote}\r\n]*", f"[^{quote}{delimiter}]*"
    content = rf"(?={one_line}{delimiter}){one_line}|(?={one_cell}\n){one_cell}"
    cell = rf"{quote}(?<![^{delimiter}\r\n]{quote})({content}){quote}(?![^{delimiter}\r\n])"
    return re.search(cell.encode(), data) is not None


def doubled(data: bytes, table: Table) -> bytes:
    """Return the text with a doubled quote for each one that a backslash escapes.

    Spark escapes only quotes and backslashes, and quotes each cell in which it does. So any other
    backslash stays, as do all those in a cell that has no quote.
    """
    if not (table.has_escapes and table.quote):
        return data
    sign = table.quote.encode()
    plain = {b"\\\\": b"\\", b"\\" + sign: sign * 2}

    def standard(cell: re.Match[bytes]) -> bytes:
        text = re.sub(rb"\\.", lambda escape: plain.get(escape[0], escape[0]), cell[0])
        return text if cell[0].startswith(sign) else sign + text + sign

    quote, inside = re.escape(table.quote), rf"[^{re.escape(table.delimiter)}\r\n]"
    quoted = rf"{quote}(?:[^{quote}\\]+|\\.|{quote}{quote})*{quote}?"
    cells = rf"(?s)(?<!{inside})(?:{quoted}|{inside}*\\{quote}{inside}*)"
    return re.sub(cells.encode(), standard, data)
