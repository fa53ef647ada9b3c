"""What the readers of text share: cutting text between lines, and finding it again."""

import codecs
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple, Protocol, TypeVar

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


class RowBytes(NamedTuple):
    """Some text, and the bytes of each row in it."""

    data: bytes
    rows: list[bytes]

    @property
    def size(self) -> int:
        return len(self.data)


class TextScan:
    """Cuts a text into runs of rows, and makes a block of each run.

    A part of a file has the rows that end in it. `last_end` is given the text before an edge of
    the part, and returns where the last row in it ends, or 0 if it cannot tell. It may be wrong,
    since `runs_of_rows` checks the part's end, and each part starts where the one before it ends.
    """

    def __init__(
        self,
        file: SourceFile,
        handle: BinaryIO,
        scanning: Scanning,
        found: Description,
        last_end: Callable[[bytes], int],
    ) -> None:
        def row_end_before(offset: int) -> int:
            if offset in (0, file.opened_size):
                return offset
            for size in WINDOWS:
                start = handle.seek(max(0, offset - size))
                if (end := last_end(handle.read(offset - start))) or not start:
                    return start + end
            raise needs_whole_file(file)

        self._file, self._scanning, self._found = file, scanning, found
        self.start, self.stop = 0, file.opened_size
        if scanning.stop is not None and not file.is_stream:
            self.start, self.stop = row_end_before(scanning.start), row_end_before(scanning.stop)
        self._offset, self._row, self._bad_rows = handle.seek(self.start), 0, 0
        size = self.stop - self.start
        self.pieces = streams.text_of(file, handle, scanning.report, scanning.trusted, size)

    def skip(self, size: int) -> None:
        """Leave out the bytes that come before the file's first row."""
        self.pieces, self._offset = streams.Cursor(self.pieces).take(size, 2**63), size

    def runs(
        self, whole_rows: Callable[[bytes, bool], P], limit: int, first: int = 0
    ) -> Iterator[P]:
        span = (self._offset, self.stop)
        return runs_of_rows(self._file, self.pieces, span, whole_rows, limit, first)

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


@contextmanager
def scan_of(
    file: SourceFile,
    scanning: Scanning,
    found: Description,
    last_end: Callable[[bytes], int],
    fix: str,
) -> Iterator[TextScan]:
    """Open a text, and turn a failure to cut it into an error. `fix` is for too long a row."""
    try:
        with open_source(file) as handle:
            yield TextScan(file, handle, scanning, found, last_end)
    except streams.CutShort as error:
        problem = f"is cut short: {error} after line {found.lines:,}"
        raise damage(file, "truncated", problem) from None
    except LineTooLong as error:
        limit = show_size(error.args[0])
        problem = f"has a row at line {found.lines + 1:,} that is over the limit of {limit}"
        raise damage(file, "long-line", problem, fix) from None


def needs_whole_file(file: SourceFile) -> DataError:
    """Return an error for one part of a file. After any such error, one task scans all of it."""
    return damage(file, "corrupt", "cannot be scanned in parts")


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
    held: list[bytes] = []
    for batch, is_last in streams.in_batches(pieces, span[0], first):
        held += batch
        if text := _take_lines(held, is_last):
            run = whole_rows(text, is_last and span[1] >= file.opened_size)
            held.insert(0, text[run.size :])
            if run.size:
                yield run
        if sum(map(len, held)) > limit:
            raise LineTooLong(limit)
    if any(held):
        raise needs_whole_file(file)


def _take_lines(pieces: list[bytes], is_last: bool) -> bytes:
    """Remove the whole lines from the start of the pieces, and return them."""
    for index in reversed(range(len(pieces))):
        piece = pieces[index]
        is_whole = is_last or (piece.endswith(b"\r") and any(pieces[index + 1 :]))
        if end := len(piece) if is_whole else after_last_line(piece):
            # The view saves a copy, since the lines are joined anyway.
            lines = [*pieces[:index], piece if is_whole else memoryview(piece)[:end]]
            pieces[: index + 1] = [piece[end:]]
            return b"".join(lines)
    return b""


def after_last_line(text: bytes) -> int:
    """Return 0 if no line ends in the text. A final CR may be half of a CRLF, so it ends none."""
    end = text.rfind(b"\n") + 1
    return max(end, text.rfind(b"\r", end, len(text) - 1) + 1)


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
