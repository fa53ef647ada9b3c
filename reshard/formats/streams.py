"""A file's content as pieces of bounded size: decompressed, and as UTF-8 if it is text."""

import codecs
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from reshard.formats.base import BATCH_BYTES
from reshard.model.catalog import SourceFile
from reshard.model.tasks import Report
from reshard.storage.compression import CutShort as CutShort
from reshard.storage.compression import Garbled as Garbled
from reshard.storage.compression import inflated as inflated

# White space, the record separator of JSON text sequences, and the end-of-file mark of DOS.
PADDING = b" \t\r\n\x1e\x1a"


def plain(handle: BinaryIO, size: int, report: Report) -> Iterator[bytes]:
    """Yield the next `size` bytes, in pieces that `in_batches` need not cut."""
    while size > 0 and (piece := handle.read(min(size, BATCH_BYTES - handle.tell() % BATCH_BYTES))):
        size -= len(piece)
        report(len(piece))
        yield piece


def in_batches(
    pieces: Iterable[bytes], offset: int, first: int = 0
) -> Iterator[tuple[list[bytes], bool]]:
    """Group a text from `offset`, with cuts at the byte `first` and each multiple of BATCH_BYTES.

    Readers end their runs of rows only there, so a text has the same blocks whether it is scanned
    as a stream or in parts. Each group comes with whether the text ends with it.
    """
    batch: list[bytes] = []
    try:
        for piece in pieces:
            while piece:
                room = first - offset if offset < first else BATCH_BYTES - offset % BATCH_BYTES
                batch.append(piece[:room])
                piece, offset = piece[room:], offset + len(batch[-1])
                if len(batch[-1]) == room:
                    yield batch, False
                    batch = []
    except CutShort:  # What came before the damage is good.
        yield batch, False
        raise
    yield batch, True


def as_utf8(pieces: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    """Half a surrogate pair passes through as invalid UTF-8, which makes its row a bad one."""
    decoder = codecs.getincrementaldecoder(encoding)("surrogatepass")
    position = 0
    for piece in pieces:
        try:
            text = decoder.decode(piece)
        except UnicodeError as error:
            cause = getattr(error, "reason", error)
            raise Garbled(f"it is not valid {encoding} ({cause})", position) from None
        position += len(piece)
        if text:
            yield text.encode("utf-8", "surrogatepass")
    if decoder.getstate()[0]:
        raise CutShort(f"its {encoding} text ends")


def text_of(
    file: SourceFile,
    handle: BinaryIO,
    report: Report,
    trusted: int | None = None,
    size: int | None = None,
) -> Iterator[bytes]:
    """Yield a text file from the handle's position, decompressed and as UTF-8.

    It counts as cut short after `trusted` bytes. Of a plain file, only `size` bytes are read.
    """
    size = file.opened_size if size is None else size
    if file.copy:
        return plain(handle, size, report)
    pieces = inflated(handle, file.codec, report) if file.codec else plain(handle, size, report)
    if trusted is not None:
        pieces = _cut_short(pieces, trusted)
    return pieces if file.encoding == "utf-8" else as_utf8(pieces, file.encoding)


def _cut_short(pieces: Iterator[bytes], size: int) -> Iterator[bytes]:
    yield from Cursor(pieces).take(0, size)
    raise CutShort("its trustworthy part ends")


class Cursor:
    """Hands out ranges of a stream, which must be asked for in order."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self.position = pieces, 0
        self._rest: bytes | None = None

    def take(self, start: int, stop: int) -> Iterator[bytes]:
        while self.position < stop and (piece := self._rest or next(self._pieces, None)):
            at = self.position
            end = min(len(piece), stop - at)
            self._rest, self.position = piece[end:], at + end
            if at + end > start:
                yield piece[max(0, start - at) : end]
