"""What the readers of text share: cutting text between lines, and finding it again."""

import codecs
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO, Protocol, TypeVar, cast

from reshard import storage
from reshard.columnar.arrays import Ints
from reshard.errors import DataError
from reshard.formats import blocks as blocking
from reshard.formats import streams
from reshard.formats.base import Description, Reading, Scanning, damage, open_source
from reshard.formats.rejects import SHOWN_REJECTS, Reject
from reshard.model.catalog import Block, SourceFile
from reshard.model.tasks import Report
from reshard.model.units import KIB, MIB, show_size

FIRST_RUN_BYTES = 128 * KIB  # A table's first run is small, since it serves as a sample of it.
WINDOWS = (64 * KIB, 512 * KIB, 4 * MIB, 32 * MIB)  # How far back to look for the end of a row.
MOST_BAD_ROWS = 10_000


class LineTooLong(Exception):
    """A row has more bytes than the limit, which is the exception's argument."""


class Prefix(Protocol):
    """The whole rows at the start of some text, which take `size` bytes of it."""

    @property
    def size(self) -> int: ...


P = TypeVar("P", bound=Prefix)


def span_of(
    file: SourceFile, handle: BinaryIO, scanning: Scanning, last_end: Callable[[bytes], int]
) -> tuple[int, int]:
    """Return where the rows lie that end in the part which is being scanned.

    `last_end` is given the text before an edge of the part, and returns where the last row in it
    ends, or 0 if it cannot tell. It may be wrong, since `runs_of_rows` checks the part's end, and
    each part starts where the one before it ends.
    """

    def row_end_before(offset: int) -> int:
        if offset in (0, file.opened_size):
            return offset
        for size in WINDOWS:
            start = handle.seek(max(0, offset - size))
            if (end := last_end(handle.read(offset - start))) or not start:
                return start + end
        raise needs_whole_file(file)

    if scanning.stop is None or file.is_stream:
        return 0, file.opened_size
    return row_end_before(scanning.start), row_end_before(scanning.stop)


def needs_whole_file(file: SourceFile) -> DataError:
    """Return an error for one part of a file. After any such error, one task scans all of it."""
    return damage(file, "corrupt", "cannot be scanned in parts")


def runs_of_lines(
    batches: Iterable[tuple[list[bytes], bool]], limit: int
) -> Iterator[tuple[list[bytes], bool]]:
    """Move the end of each batch of pieces back to that of a line, unless the text ends with it.

    No line may have more than `limit` bytes.
    """
    held: list[bytes] = []
    for batch, is_last in batches:
        held += batch
        if is_last:
            yield held, True
        elif lines := _take_lines(held):
            yield lines, False
        if not is_last and sum(map(len, held)) > limit:
            raise LineTooLong(limit)


def _take_lines(pieces: list[bytes]) -> list[bytes]:
    """Remove the whole lines from the start of the pieces, and return them."""
    for index in reversed(range(len(pieces))):
        piece = pieces[index]
        has_lone_return = piece.endswith(b"\r") and any(pieces[index + 1 :])
        if end := len(piece) if has_lone_return else after_last_line(piece):
            # The view saves a copy, since the lines are joined anyway.
            lines = [*pieces[:index], cast(bytes, memoryview(piece)[:end])]
            pieces[: index + 1] = [piece[end:]]
            return lines
    return []


def after_last_line(text: bytes) -> int:
    """Return 0 if no line ends in the text. A final CR may be half of a CRLF, so it ends none."""
    end = text.rfind(b"\n") + 1
    return max(end, text.rfind(b"\r", end, len(text) - 1) + 1)


def runs_of_rows(
    file: SourceFile,
    pieces: Iterable[bytes],
    span: tuple[int, int],
    whole_rows: Callable[[bytes, bool], P],
    limit: int,
    first: int = 0,
) -> Iterator[P]:
    """Yield the text of a span in runs of whole rows, where a row may have several lines.

    `whole_rows` is given some lines, and whether they are the last of the file. The file's first
    run ends by the byte `first`, if a row does.
    """
    held, is_last_part = b"", span[1] >= file.opened_size
    for lines, is_last in runs_of_lines(streams.in_batches(pieces, span[0], first), limit):
        if not (text := b"".join([held, *lines] if held else lines)):
            continue
        lines.clear()  # A long row should not be in memory twice.
        run = whole_rows(text, is_last and is_last_part)
        held = text[run.size :]
        if run.size:
            yield run
        if len(held) > limit:
            raise LineTooLong(limit)
    if held:
        raise needs_whole_file(file)


class BlockRecorder:
    """Makes a block of each run of rows in a text, from the byte `offset` on."""

    def __init__(
        self, file: SourceFile, scanning: Scanning, found: Description, offset: int
    ) -> None:
        self._file, self._scanning, self._found = file, scanning, found
        self._offset, self._row, self._bad_rows = offset, 0, 0

    def begin(self, size: int, records: int) -> Block:
        """Return where the next run lies."""
        scanning, lines = self._scanning, self._found.lines
        # Bad rows are slow to read, and a job that has this many must be refused anyway.
        may_stop = scanning.options.on_error == "fail" and scanning.depth != "deep"
        if may_stop and self._bad_rows > MOST_BAD_ROWS:
            problem = f"has so many bad rows that it was not read beyond line {lines:,}"
            raise damage(self._file, "bad-row", problem, "`reshard scan` counts them all.")
        return Block(self._offset, self._offset + size, self._row, records, 0, 0, line=lines + 1)

    def finish(self, block: Block, sizes: Ints, rejects: list[Reject], lines: int) -> None:
        """Record a run, with the decoded size of each good row, and the first of its bad rows."""
        found, rejected = self._found, block.records - len(sizes)
        block = block._replace(rejected=rejected) if rejected else block
        found.blocks.append(blocking.sized(block, sizes, self._scanning.options))
        found.first_rejects += rejects[: SHOWN_REJECTS - len(found.first_rejects)]
        found.lines += lines
        self._offset, self._row = block.stop, block.first + block.records
        self._bad_rows += rejected
        self._scanning.report(0)


def count_lines(text: bytes) -> int:
    """Count the line breaks, each of which is LF, CRLF or CR."""
    lone_returns = text.count(b"\r") - text.count(b"\r\n") if b"\r" in text else 0
    return text.count(b"\n") + lone_returns


def bom_size(text: bytes) -> int:
    return len(codecs.BOM_UTF8) if text.startswith(codecs.BOM_UTF8) else 0


def not_utf8(error: UnicodeDecodeError) -> str:
    """Return the reason why a row with such bytes is a bad row."""
    return (
        f"the byte 0x{error.object[error.start]:02x} is not UTF-8. If the file has another "
        "encoding, name it, as in --encoding cp1252"
    )


@contextmanager
def reporting_damage(file: SourceFile, found: Description, fix: str) -> Iterator[None]:
    """Turn a failure to cut a file's text into an error. `fix` is the way out for a long row."""
    try:
        yield
    except streams.CutShort as error:
        problem = f"is cut short: {error} after line {found.lines:,}"
        raise damage(file, "truncated", problem) from None
    except LineTooLong as error:
        limit = show_size(error.args[0])
        problem = f"has a row at line {found.lines + 1:,} that is over the limit of {limit}"
        raise damage(file, "long-line", problem, fix) from None


def block_texts(
    file: SourceFile,
    blocks: Sequence[Block],
    reading: Reading,
    text_of: Callable[[SourceFile, BinaryIO, Report], Iterator[bytes]] = streams.text_of,
) -> Iterator[tuple[Block, bytes]]:
    """Yield each block with its text, as UTF-8. `text_of` decodes a file that is a stream."""
    with open_source(file) as handle:
        cursor = streams.Cursor(text_of(file, handle, lambda _: reading.report(0)))
        for block in blocks:
            try:
                if file.is_stream:
                    text = b"".join(cursor.take(block.start, block.stop))
                else:
                    handle.seek(block.start)
                    text = handle.read(block.stop - block.start)
            except (streams.CutShort, streams.Garbled):
                text = b""
            if len(text) != block.stop - block.start:
                raise storage.changed(storage.show(file.path))
            reading.report(0)
            yield block, text


def surprise(file: SourceFile, block: Block, reading: Reading) -> DataError:
    if not reading.schemas.guessed:
        return storage.changed(storage.show(file.path))
    problem = f"has a row after line {block.line:,} that is unlike its first rows"
    return damage(file, "schema-drift", problem, "")
