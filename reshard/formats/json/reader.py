"""Describing and reading a JSON file."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import BinaryIO

import msgspec
import numpy as np

from reshard import storage
from reshard.formats import streams, text_blocks
from reshard.formats.base import Batch, Description, Reading, Scanning, damage, open_source
from reshard.formats.json import chunks, documents
from reshard.formats.json.chunks import Chunk, split_lines
from reshard.formats.json.convert import Converter, Misfit
from reshard.formats.json.field import NoList, list_under
from reshard.formats.json.learner import Learner, TooWide
from reshard.formats.json.one_object import as_table
from reshard.formats.json.pins import Pins
from reshard.formats.json.summary import Summary
from reshard.formats.json.values import BadRow, collector_paused, decoded_size, parse_row
from reshard.formats.rejects import SHOWN_REJECTS, Reject
from reshard.formats.text_blocks import LineTooLong, TextScan
from reshard.model.catalog import Block, SourceFile
from reshard.model.columns import Columns
from reshard.model.tasks import Report
from reshard.model.units import KIB

GUESS_BYTES = 256 * KIB  # A guess parses this much of a task's files, and then one row of each.

_SAMPLES = 32
_SMALLER_ROWS = (
    "If the rows are in a list under one key, add --field KEY. Otherwise save it with one row on "
    "each line, or leave it out with --exclude."
)

_converter = lru_cache(maxsize=1)(Converter)  # One serves a whole run of tiny files.


def inspect(file: SourceFile, head: bytes, scanning: Scanning) -> SourceFile:
    file = file.but(
        rows_key=file.rows_key if scanning.options.field is None else scanning.options.field
    )
    layout = documents.layout_of(head) if file.rows_key is None else "array"
    if layout == "array" and not scanning.start:
        start = head if file.rows_key is None else _start_of_list(file, scanning.report)
        layout = "strings" if documents.holds_values(start, file.rows_key is not None) else layout
    return file.but(layout=layout)


def _start_of_list(file: SourceFile, report: Report) -> bytes:
    start = b""
    # `describe` meets the same damage, and reports it.
    with open_source(file) as handle, suppress(NoList, streams.CutShort, streams.Garbled):
        for piece in _text(file, handle, lambda _: report(0)):
            if len(start := (start + piece).lstrip()) > 64 * KIB:
                break
    return start


def describe(file: SourceFile, scanning: Scanning, found: Description) -> None:
    try:
        with text_blocks.scan_of(file, scanning, found, _last_end, _SMALLER_ROWS) as scan:
            _describe_chunks(file, scan, scanning, found)
    except chunks.Unbalanced as error:
        problem = f"is corrupt near line {found.lines + 1:,}: {error}"
        fix = "Fix it, or keep the rows before that with --on-error skip."
        raise damage(file, "corrupt", problem, fix) from None
    except NoList as error:
        fix = "Give --field the key of the list of rows, or leave the file out with --exclude."
        raise damage(file, "unsupported-format", str(error), fix) from None
    except TooWide as error:
        raise damage(file, "unsupported-type", *error.args) from None


def _last_end(text: bytes) -> int:
    return text.rfind(b"\n") + 1


def _chunks(file: SourceFile, scan: TextScan, found: Description) -> Iterator[Chunk]:
    def whole_lines(text: bytes, is_last: bool) -> Chunk:
        return split_lines(text, found.lines + 1, is_last)

    if file.layout == "lines":
        return scan.runs(whole_lines, chunks.MAX_RECORD_BYTES)
    batches = streams.in_batches(list_under(file.rows_key, scan.pieces), 0)
    return documents.split_documents(
        (b"".join(batch) for batch, _ in batches), 1, file.layout, True, True
    )


def _describe_chunks(
    file: SourceFile, scan: TextScan, scanning: Scanning, found: Description
) -> None:
    found.column_bytes = column_bytes = Counter[str]()
    columns, summary = Columns(scanning.options), scanning.summary
    assert isinstance(summary, Summary)
    learner = _learner(summary, scanning.may_need_structs)
    only: Chunk | None = None  # The chunk of the file's only row, while it has just one.
    for chunk in _chunks(file, scan, found):
        block, lengths = scan.begin(chunk.size, len(chunk)), chunk.ends - chunk.starts + 1
        if (longest := int(lengths.max(initial=0))) > chunks.MAX_RECORD_BYTES + 1:
            raise LineTooLong(chunks.MAX_RECORD_BYTES)
        if longest > chunks.MAX_RECORD_PARTS:
            _refuse_crowded_rows(file, chunk)
        # A guess parses a file's first chunk. Tiny files would then be parsed twice over, so once
        # the sample is large enough, it only glances at them.
        is_enough = learner.seen_bytes > GUESS_BYTES and len(chunk) > 1
        if scanning.depth == "guess" and len(chunk) and (block.first or is_enough):
            bad = {} if block.first else learner.glance(chunk, scanning.index, column_bytes)
            found.first_unparsed = found.first_unparsed or int(chunk.lines[0])
        else:
            bad = learner.learn(chunk, scanning.index, column_bytes)
        rejects = []
        if bad:
            lengths, shown = np.delete(lengths, list(bad)), sorted(bad)[:SHOWN_REJECTS]
            longest = int(lengths.max(initial=0))
            rejects = _rejects(file, chunk, {index: bad[index] for index in shown}, block.first)
            for index, reject in zip(shown, rejects, strict=True):
                reject.detail = Pins(scanning.options).detail(chunk.record(index))
        if (growth := _growth(chunk, columns)) != 1:
            lengths = np.ceil(lengths * growth).astype(np.int64)
        scan.finish(block, lengths, rejects, chunk.newlines)
        found.longest_line = max(found.longest_line, longest)
        if len(chunk):
            only = chunk if block.first + len(chunk) == 1 and not bad else None
    if only and _may_be_one_object(file, scanning):
        summary.see_one_object(as_table(parse_row(only.record(0)), scanning.index))


def _may_be_one_object(file: SourceFile, scanning: Scanning) -> bool:
    is_meant_as_lines = re.search(r"(?i)\.(jsonl|ndjson)\b", file.name)
    is_whole = scanning.stop is None or file.is_stream
    return file.layout in ("lines", "documents") and is_whole and not is_meant_as_lines


def _refuse_crowded_rows(file: SourceFile, chunk: Chunk) -> None:
    most = chunks.MAX_RECORD_PARTS
    for index in np.flatnonzero(chunk.ends - chunk.starts > most).tolist():
        if (count := documents.count_parts(chunk.record(index))) > most:
            problem = (
                f"has a row at line {chunk.lines[index]:,} with {count:,} objects, lists and keys, "
                f"which is over the limit of {most:,}"
            )
            raise damage(file, "long-line", problem, _SMALLER_ROWS)


@lru_cache(maxsize=1)
def _learner(summary: Summary, may_need_structs: bool) -> Learner:
    """One learner serves all the files of a task, so that its parser is built once."""
    return Learner(summary.shape, summary.options, may_need_structs)


def _growth(chunk: Chunk, columns: Columns) -> float:
    """Decoded bytes per byte of text, from fixed samples. `[1,2]` takes 8 bytes a number."""
    if columns.keeps_all and not _may_grow(chunk):
        return 1
    text = decoded = 0
    samples = range(min(_SAMPLES, len(chunk)))
    for index in {len(chunk) * (2 * i + 1) // (2 * _SAMPLES) for i in samples}:
        with suppress(BadRow):
            row = parse_row(chunk.record(index))
            text += int(chunk.ends[index] - chunk.starts[index]) + 1
            kept = (value for key, value in row.items() if columns.is_kept(columns.renamed(key)))
            decoded += sum(map(decoded_size, kept))
    growth = decoded / text if text else 1
    return max(1, growth) if columns.keeps_all else growth


def _may_grow(chunk: Chunk) -> bool:
    """Take a quick look at two records, since most text is longer than its values."""
    records = [chunk.record(len(chunk) * quarter // 4) for quarter in (1, 3) if len(chunk)]
    try:
        return sum(decoded_size(msgspec.json.decode(r)) - len(r) - 1 for r in records) > 0
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return True


def read(file: SourceFile, blocks: Sequence[Block], reading: Reading) -> Iterator[Batch]:
    try:
        for block, text in text_blocks.block_texts(file, blocks, reading, _text):
            yield from _read_block(file, block, text, reading)
    except (LineTooLong, chunks.Unbalanced, NoList):
        raise storage.changed(storage.show(file.path)) from None


def read_as_one(whole: SourceFile, files: list[SourceFile], reading: Reading) -> Iterator[Batch]:
    """The lines of all the files' blocks, as if they were the one block of `whole`."""
    texts = (text for f in files for _, text in text_blocks.block_texts(f, f.blocks, reading))
    lines = b"".join(text if text.endswith(b"\n") else text + b"\n" for text in texts)
    return _read_block(whole, whole.blocks[0], lines, reading)


def _read_block(file: SourceFile, block: Block, text: bytes, reading: Reading) -> Iterator[Batch]:
    whole: Iterable[Chunk]
    if file.layout == "lines":
        whole = [split_lines(text, block.line)]
    else:
        whole = documents.split_documents([text], block.line, file.layout, not block.start, False)
    row, converter = block.first, _converter(reading)
    try:
        for chunk in chain.from_iterable(map(converter.parts, whole)):
            rows, kept, bad = converter.convert(chunk, has_bad_rows=block.rejected > 0)
            reading.report(0)  # A chunk whose rows are all left out is progress too.
            yield Batch(block, rows, kept + row, _rejects(file, chunk, bad, row))
            row += len(chunk)
    except Misfit:
        raise text_blocks.surprise(file, block, reading) from None
    if row != block.first + block.records:
        raise storage.changed(storage.show(file.path))


@collector_paused()
def _rejects(file: SourceFile, chunk: Chunk, bad: dict[int, str], row: int) -> list[Reject]:
    rejects = []
    indices, last = sorted(bad), len(chunk) - 1
    lines = chunk.lines[indices].tolist()
    for (index, record), line in zip(chunk.records(indices) if bad else (), lines, strict=True):
        code, reason = "bad-row", bad[index]
        if chunk.unterminated and index == last and not chunk.braced[index]:
            code, reason = "truncated", f"the file seems to be cut short here: {reason}"
        rejects.append(
            Reject(row + index, reason, line, documents.as_in_source(record, file.layout), code)
        )
    return rejects


def _text(file: SourceFile, handle: BinaryIO, report: Report) -> Iterator[bytes]:
    return list_under(file.rows_key, streams.text_of(file, handle, report))
