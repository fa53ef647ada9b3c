"""Plain text, as a `text` column with a row for each line, paragraph or file.

The rows are those of the text loader of `datasets`, which turns every line break into LF.
"""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa

from reshard import storage
from reshard.errors import Finding
from reshard.formats import text_blocks
from reshard.formats.base import Batch, Description, Reading, Scanning
from reshard.formats.rejects import Reject, offsets
from reshard.formats.text_blocks import RowBytes
from reshard.model.catalog import Block, SourceFile
from reshard.model.options import Options
from reshard.model.schema import STRING, struct
from reshard.model.units import MIB

MAX_ROW_BYTES = 256 * MIB

_TYPE = struct({"text": STRING})
_TWO_BREAKS = re.compile(rb"(?:\r\n|\r(?!\n)|\n){2}")
_SMALLER_ROWS = "Choose smaller rows with --sample-by, or leave the file out with --exclude."


def describe(file: SourceFile, scanning: Scanning, found: Description) -> None:
    options, found.type = file.with_card(scanning.options), _TYPE
    cut, last = partial(_whole_rows, options.sample_by), b""

    def last_end(text: bytes) -> int:
        return cut(text[: text_blocks.after_last_line(text)], False).size

    with text_blocks.scan_of(file, scanning, found, last_end, _SMALLER_ROWS) as scan:
        if not scan.start:
            first = next(scan.pieces, b"")
            found.findings += _table_findings(file, first, options)
            scan.pieces = chain([first], scan.pieces)
            scan.skip(text_blocks.bom_size(first))
        for run in scan.runs(cut, MAX_ROW_BYTES):
            block = scan.begin(run.size, len(run.rows))
            rejects = _rejects(run, block)
            sizes = np.fromiter(map(len, run.rows), np.int64, block.records) + 4
            sizes = np.delete(sizes, offsets(rejects, block.first))
            scan.finish(block, sizes, rejects, text_blocks.count_lines(run.data))
            found.column_bytes["text"] = found.column_bytes.get("text", 0) + int(sizes.sum())
            found.longest_line = max(found.longest_line, int(sizes.max(initial=0)))
            last = run.data
    # Parallel files are told by their lines up to the last that has text, with a break or without.
    if scan.stop == file.opened_size:
        found.lines += 1 - text_blocks.count_lines(last[len(last.rstrip()) :])


def read(file: SourceFile, blocks: Sequence[Block], reading: Reading) -> Iterator[Batch]:
    sample_by = file.with_card(reading.options).sample_by
    for block, text in text_blocks.block_texts(file, blocks, reading):
        run = _whole_rows(sample_by, text, True)
        rejects = _rejects(run, block)
        if (len(run.rows), len(rejects)) != (block.records, block.rejected):
            raise storage.changed(storage.show(file.path))
        rows = run.rows
        if sample_by != "line" and b"\r" in text:
            rows = [row.replace(b"\r\n", b"\n").replace(b"\r", b"\n") for row in rows]
        kept = np.delete(np.arange(len(rows)), offsets(rejects, block.first))
        values = pa.array([rows[index] for index in kept] if rejects else rows, pa.binary())
        batch = pa.record_batch({"text": values.view(pa.string())})
        yield Batch(block, batch, kept + block.first, rejects)


def _whole_rows(sample_by: str | None, text: bytes, is_last: bool) -> RowBytes:
    if sample_by == "document":
        return RowBytes(text, [text]) if is_last else RowBytes(b"", [])
    if sample_by == "paragraph":
        parts = _TWO_BREAKS.split(text) if b"\r" in text else text.split(b"\n\n")
        unfinished = b"" if is_last else parts.pop()
        return RowBytes(text[: len(text) - len(unfinished)], [part for part in parts if part])
    return RowBytes(text, text.splitlines())


def _rejects(run: RowBytes, block: Block) -> list[Reject]:
    """Return the rows that are not UTF-8. Each has the line of its first bad byte."""
    if not _decoding_error(run.data):
        return []
    rejects, position, line = [], 0, block.line
    for index, row in enumerate(run.rows):
        start = run.data.index(row, position)
        line += text_blocks.count_lines(run.data[position:start])
        if error := _decoding_error(row):
            place = line + text_blocks.count_lines(row[: error.start])
            rejects.append(Reject(block.first + index, text_blocks.not_utf8(error), place, row))
        line, position = line + text_blocks.count_lines(row), start + len(row)
    return rejects


def _decoding_error(text: bytes) -> UnicodeDecodeError | None:
    try:
        text.decode()
    except UnicodeDecodeError as error:
        return error
    return None


def _table_findings(file: SourceFile, start: bytes, options: Options) -> list[Finding]:
    """Spreadsheets save tables with tabs under the suffix of plain text."""
    path = storage.show(file.path)
    fix = "If it is a table, add --format csv. If it is not, add --format text."
    if options.format:
        return []
    if options.delimiter or options.header or options.skip_rows:
        message = f"{path} is read as plain text, to which the options for CSV do not apply."
        return [Finding("ambiguous-table", "warning", message, fix, path)]
    lines = [line for line in start[:4096].splitlines()[:20] if line]
    tabs = {line.strip(b" ").count(b"\t") for line in lines[: max(2, len(lines) - 1)]}
    if len(lines) < 2 or len(tabs) > 1 or b"\t" not in lines[0].strip():
        return []
    message = f"{path} is read as plain text, though its first lines have equally many tabs."
    return [Finding("ambiguous-table", "warning", message, fix, path)]
