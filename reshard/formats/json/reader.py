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
from reshard.formats import blocks as blocking
from reshard.formats import streams, text_blocks
from reshard.formats.base import Batch, Description, Reading, Scanning, damage, open_source
from reshard.formats.json import chunks
from reshard.formats.json.chunks import Chunk
from reshard.formats.json.convert import Converter, Misfit
from reshard.formats.json.documents import as_in_source, split_documents
from reshard.formats.json.field import NoList, list_under
from reshard.formats.json.layout import holds_values, layout_of
from reshard.formats.json.learner import Learner, TooWide
from reshard.formats.json.lines import split_lines
from reshard.formats.json.nesting import count_parts
from reshard.formats.json.one_object import as_table
from reshard.formats.json.pins import Pins
from reshard.formats.json.summary import Summary
from reshard.formats.json.values import BadRow, collector_paused, decoded_size, parse_row
from reshard.formats.rejects import SHOWN_REJECTS, Reject
from reshard.formats.text_blocks import LineTooLong
from reshard.model.catalog import Block, SourceFile
from reshard.model.columns import Columns
from reshard.model.tasks import Report
from reshard.model.units import KIB, MIB

GUESS_BYTES = MIB  # A guess parses this much of a task's files, and then one row of each.

_SMALLER_ROWS = (
    "If the rows are in a list under one key, add --field KEY. Otherwise save it with one row on "
    "each line, or leave it out with --exclude."
)

_converter = lru_cache(maxsize=1)(Converter)  # One serves a whole run of tiny files.


def inspect(file: SourceFile, head: bytes, scanning: Scanning) -> SourceFile:
    file = file.but(
        rows_key=file.rows_key if scanning.options.field is None else scanning.options.field
    )
    layout = layout_of(head) if file.rows_key is None else "array"
    if layout == "array" and not scanning.start:
        start = head if file.rows_key is None else _start_of_list(file, scanning.report)
        layout = "strings" if holds_values(start, file.rows_key is not None) else layout
    return file.but(layout=layout)


def _start_of_list(file: SourceFile, report: Report) -> bytes:
    start = b""
    # `describe` meets the same damage, and reports it.
    with open_source(file) as handle, suppress(NoList, streams.CutShort, streams.Garbled):
        for piece in _text(file, handle, file.opened_size, lambda _: report(0)):
            if len(start := (start + piece).lstrip()) > 64 * KIB:
                break
    return start


def describe(file: SourceFile, scanning: Scanning, found: Description) -> None:
    with open_source(file) as handle:
        start, stop = text_blocks.span_of(file, handle, scanning, _after_last_line)
        handle.seek(start)
        pieces = _text(file, handle, stop - start, scanning.report, scanning.trusted)
        try:
            with text_blocks.reporting_damage(file, found, _SMALLER_ROWS):
                _describe_chunks(file, _split(file, pieces, start, 1, True), start, scanning, found)
        except chunks.Unbalanced as error:
            problem = f"is corrupt near line {found.lines + 1:,}: {error}"
            fix = "Fix it, or keep the rows before that with --on-error skip."
            raise damage(file, "corrupt", problem, fix) from None
        except NoList as error:
            fix = "Give --field the key of the list of rows, or leave the file out with --exclude."
            raise damage(file, "unsupported-format", str(error), fix) from None
        except TooWide as error:
            raise damage(file, "unsupported-type", *error.args) from None


def _describe_chunks(
    file: SourceFile, parts: Iterable[Chunk], offset: int, scanning: Scanning, found: Description
) -> None:
    column_bytes: Counter[str] = Counter()
    found.column_bytes, row, bad_rows = column_bytes, 0, 0
    columns = Columns(scanning.options)
    only: Chunk | None = None  # The chunk of the file's only row, while it has just one.
    for chunk in parts:
        text_blocks.stop_if_refused(file, scanning, bad_rows, found.lines)
        _refuse_crowded_rows(file, chunk, scanning)
        bad, unparsed = _sample(chunk, not row, scanning, column_bytes)
        found.first_unparsed = found.first_unparsed or unparsed
        for index in sorted(bad)[: SHOWN_REJECTS - len(found.first_rejects)]:
            found.first_rejects += _rejects(file, chunk, {index: bad[index]}, row)
            found.first_rejects[-1].detail = Pins(scanning.options).detail(chunk.record(index))
        bad_rows += len(bad)
        scanning.report(0)
        lengths = chunk.ends - chunk.starts + 1
        lengths = np.delete(lengths, list(bad)) if bad else lengths
        sizes = np.ceil(lengths * _growth(chunk, columns)).astype(np.int64)
        block = Block(
            offset, offset + chunk.size, row, len(chunk), 0, 0, len(bad), line=found.lines + 1
        )
        block = blocking.sized(block, sizes, scanning.options)
        blocking.append(found.blocks, block, scanning.options)
        found.longest_line = max(found.longest_line, int(lengths.max(initial=0)))
        found.lines += chunk.newlines
        offset, row = offset + chunk.size, row + len(chunk)
        if len(chunk):
            only = chunk if row == 1 and not bad else None
    if only and _may_be_one_object(file, scanning):
        _summary(scanning).see_one_object(as_table(parse_row(only.record(0)), scanning.index))


def _may_be_one_object(file: SourceFile, scanning: Scanning) -> bool:
    is_meant_as_lines = re.search(r"(?i)\.(jsonl|ndjson)\b", file.name)
    is_whole = scanning.stop is None or file.is_stream
    return file.layout in ("lines", "documents") and is_whole and not is_meant_as_lines


def _summary(scanning: Scanning) -> Summary:
    assert isinstance(scanning.summary, Summary)
    return scanning.summary


def _refuse_crowded_rows(file: SourceFile, chunk: Chunk, scanning: Scanning) -> None:
    most = chunks.MAX_RECORD_PARTS
    for index in np.flatnonzero(chunk.ends - chunk.starts > most).tolist():
        if (count := count_parts(chunk.record(index))) > most:
            problem = (
                f"has a row at line {chunk.lines[index]:,} with {count:,} objects, lists and keys, "
                f"which is over the limit of {most:,}"
            )
            raise damage(file, "long-line", problem, _SMALLER_ROWS)


def _sample(
    chunk: Chunk, is_first: bool, scanning: Scanning, column_bytes: Counter[str]
) -> tuple[dict[int, str], int | None]:
    """Learn what the depth asks for. Returns the bad records, and the first line not parsed."""
    learner = _learner(_summary(scanning), scanning.may_need_structs)
    if scanning.depth != "guess" or not len(chunk):
        return learner.learn(chunk, scanning.index, column_bytes), None
    if not is_first:
        return {}, int(chunk.lines[0])
    # Else a folder of tiny files would be parsed twice over.
    if learner.seen_bytes > GUESS_BYTES and len(chunk) > 1:
        return learner.glance(chunk, scanning.index, column_bytes), int(chunk.lines[0])
    return learner.learn(chunk, scanning.index, column_bytes), None


@lru_cache(maxsize=1)
def _learner(summary: Summary, may_need_structs: bool) -> Learner:
    """One learner serves all the files of a task, so that its parser is built once."""
    return Learner(summary.shape, summary.options, may_need_structs)


def _growth(chunk: Chunk, columns: Columns) -> float:
    """Decoded bytes per byte of text, from fixed samples. `[1,2]` takes 8 bytes a number."""
    if not columns.keeps_all:
        return _sampled_growth(chunk, columns, 32)
    return max(1, _sampled_growth(chunk, columns, 32)) if _may_grow(chunk) else 1


def _may_grow(chunk: Chunk) -> bool:
    """Take a quick look at two records, since most text is longer than its values."""
    records = [chunk.record(len(chunk) * quarter // 4) for quarter in (1, 3) if len(chunk)]
    try:
        return sum(decoded_size(msgspec.json.decode(r)) - len(r) - 1 for r in records) > 0
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return True


def _sampled_growth(chunk: Chunk, columns: Columns, count: int) -> float:
    text = decoded = 0
    for index in {len(chunk) * (2 * i + 1) // (2 * count) for i in range(min(count, len(chunk)))}:
        with suppress(BadRow):
            row = parse_row(chunk.record(index))
            text += int(chunk.ends[index] - chunk.starts[index]) + 1
            decoded += sum(
                decoded_size(v) for k, v in row.items() if columns.is_kept(columns.renamed(k))
            )
    return decoded / text if text else 1


def read(file: SourceFile, blocks: Sequence[Block], reading: Reading) -> Iterator[Batch]:
    for block, pieces in _texts(file, blocks, reading):
        yield from _read_block(file, block, pieces, reading)


def read_as_one(whole: SourceFile, files: list[SourceFile], reading: Reading) -> Iterator[Batch]:
    """The lines of all the files' blocks, as if they were the one block of `whole`."""

    def joined() -> Iterator[bytes]:
        for file in files:
            for _, pieces in _texts(file, file.blocks, reading):
                text = b"".join(pieces)
                yield text if text.endswith(b"\n") else text + b"\n"

    return _read_block(whole, whole.blocks[0], joined(), reading)


def _texts(
    file: SourceFile, blocks: Sequence[Block], reading: Reading
) -> Iterator[tuple[Block, Iterator[bytes]]]:
    with open_source(file) as handle:
        cursor = streams.Cursor(_text(file, handle, file.opened_size, lambda _: reading.report(0)))
        for block in blocks:
            if file.is_stream:
                yield block, cursor.take(block.start, block.stop)
            else:
                handle.seek(block.start)
                yield block, streams.plain(handle, block.stop - block.start, lambda _: None)


def _read_block(
    file: SourceFile, block: Block, pieces: Iterator[bytes], reading: Reading
) -> Iterator[Batch]:
    whole = _split(file, pieces, block.start, block.line, False)
    row, converter = block.first, _converter(reading)
    try:
        for chunk in chain.from_iterable(map(converter.parts, filter(len, whole))):
            rows, kept, bad = converter.convert(chunk, has_bad_rows=block.rejected > 0)
            reading.report(0)  # A chunk whose rows are all left out is progress too.
            yield Batch(block, rows, kept + row, _rejects(file, chunk, bad, row))
            row += len(chunk)
    except Misfit:
        raise text_blocks.surprise(file, block, reading) from None
    except (streams.CutShort, streams.Garbled, LineTooLong, chunks.Unbalanced, NoList):
        raise storage.changed(storage.show(file.path)) from None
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
        rejects.append(Reject(row + index, reason, line, as_in_source(record, file.layout), code))
    return rejects


def _text(
    file: SourceFile, handle: BinaryIO, size: int, report: Report, trusted: int | None = None
) -> Iterator[bytes]:
    pieces = streams.text_of(file, handle, report, trusted, size)
    return pieces if file.rows_key is None else list_under(file.rows_key, pieces)


def _split(
    file: SourceFile, pieces: Iterable[bytes], start: int, line: int, to_end: bool
) -> Iterator[Chunk]:
    if file.layout == "lines":
        return split_lines(pieces, line, start)
    return split_documents(pieces, line, file.layout, not start, to_end)


def _after_last_line(text: bytes) -> int:
    return text.rfind(b"\n") + 1
