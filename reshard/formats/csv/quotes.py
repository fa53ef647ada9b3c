"""Quotes that do not follow the standard: stray ones, and those that a backslash escapes."""

import re

from reshard.model.catalog import Table

AS_TEXT = "If quotes are ordinary text in this file, add --quote none"

_SAMPLE_LINES = 50


def look_like_rows(text: bytes, table: Table) -> bool:
    """Return whether nearly all the lines of one record could be rows of the table by themselves.

    Such a line has the header's cells, and starts with a number if the record does. A comma before
    a space is taken for prose.
    """
    delimiter = b",(?! )" if table.delimiter == "," else re.escape(table.delimiter.encode())
    lines = [re.split(delimiter, line) for line in text.splitlines()[:_SAMPLE_LINES] if line]
    widths = range(2 if table.pads_rows else len(table.names), len(table.names) + 1)
    rows = [c for c in lines if len(c) in widths and (c[0].isdigit() or not lines[0][0].isdigit())]
    return len(lines) > 1 and 4 * len(rows) > 3 * len(lines)


def are_needed(data: bytes, table: Table) -> bool:
    """Return whether some cell holds the delimiter, so that `--quote none` would cut it in two."""
    quote, delimiter = re.escape(table.quote or '"'), re.escape(table.delimiter)
    edge, text = rf"[^{delimiter}\r\n]", rf"[^{quote}\r\n]*"
    cell = rf"{quote}(?<!{edge}{quote})(?={text}{delimiter}){text}{quote}(?!{edge})"
    return re.search(cell.encode(), data) is not None


def doubled(data: bytes, table: Table) -> bytes:
    """Return the text with a doubled quote for each one that a backslash escapes.

    As in Spark, a backslash escapes only a quote or a backslash, and only inside quotes.
    """
    if not (table.has_escapes and table.quote):
        return data
    plain = {b"\\\\": b"\\", f"\\{table.quote}".encode(): table.quote.encode() * 2}
    quote, delimiter = re.escape(table.quote), re.escape(table.delimiter)
    cell = rf"(?s)(?<![^{delimiter}\r\n]){quote}(?:[^{quote}\\]+|\\.|{quote}{quote})*{quote}?"
    escape = re.compile(rb"\\.")
    return re.sub(cell.encode(), lambda c: escape.sub(lambda e: plain.get(e[0], e[0]), c[0]), data)
