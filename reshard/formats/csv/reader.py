"""Describing and reading a CSV file. Each block is a run of whole records, parsed in one call."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from reshard import storage
from reshard.errors import Finding
from reshard.formats import streams, text_blocks
from reshard.formats.base import Batch, Description, Reading, Scanning, open_source
from reshard.formats.csv import cells as parsing
from reshard.formats.csv import quotes, records, values
from reshard.formats.csv.cells import Cells
from reshard.formats.csv.header import find_table, header_warnings
from reshard.formats.csv.records import MAX_RECORD_BYTES, Records
from reshard.formats.csv.summary import Summary
from reshard.formats.rejects import offsets
from reshard.formats.text_blocks import RowBytes, TextScan
from reshard.model.catalog import Block, SourceFile, Table
from reshard.model.columns import Columns
from reshard.model.units import counted

# A row's decoded bytes for each byte of its text, and those that it has besides.
_SizeEstimate = tuple[float, float]
_OPEN_QUOTE = "Close the quote that opens there. If quotes are ordinary text, add --quote none."


def inspect(file: SourceFile, head: bytes, scanning: Scanning) -> SourceFile:
    def lines(pieces: Iterator[bytes]) -> Iterator[bytes]:
        # `describe` meets the same damage, and reports it.
        with suppress(streams.CutShort, text_blocks.LineTooLong):
            span, first = (0, file.opened_size), text_blocks.FIRST_RUN_BYTES
            for run in text_blocks.runs_of_rows(
                file, pieces, span, _lines, MAX_RECORD_BYTES, first
            ):
                yield from run.rows

    with open_source(file) as handle:
        pieces = streams.text_of(file, handle, lambda _: scanning.report(0), scanning.trusted)
        table = find_table(file, lines(pieces), file.with_card(scanning.options))
    return file.but(table=table)


def _lines(text: bytes, is_last: bool) -> RowBytes:
    return RowBytes(text, text.splitlines(keepends=True))


def describe(file: SourceFile, scanning: Scanning, found: Description) -> None:
    last_end = partial(records.last_end, file.table) if file.table else len
    with text_blocks.scan_of(file, scanning, found, last_end, _OPEN_QUOTE) as scan:
        if file.table:
            _describe_table(file, file.table, scan, scanning, found)
        for _ in scan.pieces:  # A file that has no rows may still be damaged.
            pass


def _runs(table: Table, scan: TextScan) -> Iterator[Records]:
    if not scan.start:
        scan.skip(table.start)
    cut = partial(records.whole_records, table)
    return scan.runs(cut, MAX_RECORD_BYTES, text_blocks.FIRST_RUN_BYTES)


def _first_size_estimate(file: SourceFile, table: Table, scanning: Scanning) -> _SizeEstimate:
    """Return the estimate that the file's first rows give, which holds for all of its parts."""
    with open_source(file) as handle:
        whole = TextScan(file, handle, replace(scanning, stop=None), Description(), len)
        run, columns = next(_runs(table, whole)), Columns(scanning.options)
    cells = parsing.quickly(run.data, table, _pins(table, columns))
    if not cells or len(cells) != len(run.sizes):
        raise text_blocks.needs_whole_file(file)
    return _size_estimate(cells, int(run.sizes.sum()), columns)


def _refusing_merged_rows(
    file: SourceFile, table: Table, runs: Iterator[Records]
) -> Iterator[Records]:
    """Two stray quotes make one valid cell of the rows between them, and only its lines tell."""
    lines, first, needs_quotes, quoted_lines = table.line, 0, False, Counter[bool]()
    for run in runs:
        for line, count, record in run.longest:
            are_rows = quotes.look_like_rows(record, table)
            quoted_lines[are_rows] += count
            if are_rows and not first:
                first, needs_quotes = lines + line, quotes.are_needed(run.data, table)
        lines += run.lines
        yield run
    if quoted_lines[True] > quoted_lines[False]:
        raise quotes.merged_rows(file, table, first, needs_quotes)


def _describe_table(
    file: SourceFile, table: Table, scan: TextScan, scanning: Scanning, found: Description
) -> None:
    summary, options, columns = scanning.summary, scanning.options, Columns(scanning.options)
    assert isinstance(summary, Summary)
    if scan.stop < table.start and not file.is_stream:
        raise text_blocks.needs_whole_file(file)
    size_of = _first_size_estimate(file, table, scanning) if scan.start else None
    found.lines = 0 if scan.start else table.line - 1
    found.column_bytes = column_bytes = Counter[str]()
    runs, pins, bare_delimiters = _runs(table, scan), _pins(table, columns), 0
    if not file.with_card(options).quote and len(table.names) > 1:
        runs = _refusing_merged_rows(file, table, runs)
    is_part = (scan.start, scan.stop) != (0, file.opened_size)
    for run in runs:
        # Wrong quotes and empty rows are judged over the whole file.
        if is_part and (run.has_wrong_quotes or run.bare_delimiters):
            raise text_blocks.needs_whole_file(file)
        block, sizes, rejects = scan.begin(run.size, len(run.sizes)), run.sizes, []
        if size_of and scanning.depth == "guess" and not run.has_wrong_quotes:
            found.first_unparsed = found.first_unparsed or block.line
        elif len(sizes):
            cells = _cells(run.data, block, table, pins, run.has_wrong_quotes)
            summary.see(cells.columns, scanning.index, table.delimiter)
            column_bytes.update(_text_bytes(cells, columns))
            sizes, rejects = np.delete(sizes, offsets(cells.rejects, block.first)), cells.rejects
            if len(cells) and not size_of:
                size_of = _size_estimate(cells, int(sizes.sum()), columns)
                found.findings += header_warnings(file, cells.columns, file.with_card(options))
        found.longest_line = max(found.longest_line, int(sizes.max(initial=0)))
        if size_of:
            sizes = np.maximum(sizes * size_of[0] + size_of[1], 1).astype(np.int64)
        scan.finish(block, sizes, rejects, run.lines)
        bare_delimiters += run.bare_delimiters
    if bare_delimiters:
        path, rows = storage.show(file.path), counted(bare_delimiters, "empty row")
        message = f"Left out of {path}: {rows} with nothing but delimiters."
        fix = "That is how spreadsheets save empty rows. To keep one, give it a value."
        found.findings.append(Finding("empty-rows", "warning", message, fix, path))


def _pins(table: Table, columns: Columns) -> dict[str, str]:
    """Return the types from `--type` that a cell can fail to have, by the file's own names."""
    pins = {name: columns.pins.get(columns.renamed(name), "") for name in table.names}
    return {name: pin for name, pin in pins.items() if pin in values.PARSED}


def _cells(data: bytes, block: Block, table: Table, pins: dict[str, str], careful: bool) -> Cells:
    cells = None if careful else parsing.quickly(data, table, pins)
    if cells is None or len(cells) != block.records:
        return parsing.carefully(data, block, table, pins)
    return cells


def _text_bytes(cells: Cells, columns: Columns) -> dict[str, int]:
    filled = {k: v for k, v in cells.columns.items() if v.null_count < len(v)}
    return {name: column.nbytes for name, column in filled.items() if columns.is_read(name)}


def _size_estimate(cells: Cells, text_bytes: int, columns: Columns) -> _SizeEstimate:
    fixed = variable = 0
    for name, column in cells.columns.items():
        if not columns.is_kept(columns.renamed(name)):
            continue
        if column.null_count < len(column) and values.column_as(column, "float64") is not None:
            fixed += 8
        else:
            fixed, variable = fixed + 4, variable + column.nbytes - 4 * len(column)
    if columns.keeps_all:
        return 1, fixed + (variable - text_bytes) / len(cells)
    return variable / text_bytes, fixed


def read(file: SourceFile, blocks: Sequence[Block], reading: Reading) -> Iterator[Batch]:
    table, types = file.table, reading.schemas.parsing[file.format].type.columns
    assert table
    pins = _pins(table, Columns(reading.options))
    convert = _column_carefully if reading.careful else values.column_as
    for block, text in text_blocks.block_texts(file, blocks, reading):
        cells = _cells(text, block, table, pins, reading.careful or block.rejected > 0)
        read = {k: convert(v, types[k].name) for k, v in cells.columns.items() if k in types}
        counts = (len(cells) + len(cells.rejects), len(cells.rejects))
        if counts != (block.records, block.rejected) or any(v is None for v in read.values()):
            raise text_blocks.surprise(file, block, reading)
        bad = offsets(cells.rejects, block.first)
        positions = np.delete(np.arange(block.first, block.first + block.records), bad)
        yield Batch(block, pa.record_batch(read), positions, cells.rejects)


def _column_carefully(cells: pa.Array, kind: str) -> pa.Array | None:
    typed = [None if cell is None else values.cell_as(cell, kind) for cell in cells.to_pylist()]
    column = pa.array(typed, pa.type_for_alias(kind))
    return column if column.null_count == cells.null_count else None
