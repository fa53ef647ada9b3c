"""Cutting JSON that is not one record to a line: an array, or objects that span lines."""

from collections.abc import Iterable, Iterator

import numpy as np

from reshard.formats.json import chunks
from reshard.formats.json.chunks import CLOSE, NEWLINE, OPEN, Chunk, Text, Unbalanced, trimmed
from reshard.formats.json.nesting import Nesting
from reshard.formats.streams import CutShort
from reshard.formats.text_blocks import LineTooLong
from reshard.model.units import KIB

_AS_ROW = b'{"text":'  # Each element of an array of values becomes a row with this one column.
# A value may take two bytes of text, and costs some hundred bytes while its piece is cut.
_VALUES_PIECE = 256 * KIB


def as_in_source(record: bytes, layout: str) -> bytes:
    return record[len(_AS_ROW) : -1] if layout == "strings" else record


def split_documents(
    pieces: Iterable[bytes], line: int, layout: str, from_start: bool, to_end: bool
) -> Iterator[Chunk]:
    """Objects at the top level, or the elements of an array.

    With `to_end`, the pieces are the rest of the file, so every bracket must close.
    """
    in_array = layout != "documents"
    if layout == "strings":
        pieces = (
            piece[start : start + _VALUES_PIECE]
            for piece in pieces
            for start in range(0, len(piece), _VALUES_PIECE)
        )
    nesting, held, size = Nesting(int(in_array and not from_start), in_array), list[bytes](), 0
    for piece in pieces:
        cuts = [] if nesting.is_over else nesting.cuts(piece, size)
        held.append(piece)
        size += len(piece)
        if (cuts[0][0] if cuts else size) > chunks.MAX_RECORD_BYTES:
            raise LineTooLong(chunks.MAX_RECORD_BYTES)
        if cuts:
            data = b"".join(held)
            chunk = _document_chunk(data, cuts, line, layout == "strings")
            held, size, line = [data[chunk.size :]], size - chunk.size, line + chunk.newlines
            yield chunk
        if nesting.depth < 0:
            raise Unbalanced("a bracket closes that was never opened")
        if nesting.is_over and trimmed(held[-1]):
            raise Unbalanced("more follows the array that should be the whole file")
    if to_end and (nesting.depth or any(map(trimmed, held))):
        raise CutShort("an array or object is still open")


def _document_chunk(data: bytes, cuts: list[tuple[int, int]], line: int, has_values: bool) -> Chunk:
    records, places, start = [], [], 0
    for end, following in cuts:
        if record := trimmed(data[start:end]):
            records.append(b"%b%b}" % (_AS_ROW, record) if has_values else record)
            places.append(data.index(record[:1], start))
        start = following
    breaks = np.flatnonzero(np.frombuffer(data, np.uint8, start) == NEWLINE)
    lengths = np.array([len(record) for record in records], np.int64)
    ends = np.cumsum(lengths + 1) - 1
    braced = np.array([r[0] == OPEN and r[-1] == CLOSE for r in records], np.bool_)
    lines = line + np.searchsorted(breaks, places)
    text = Text([b"\n".join(records)])
    return Chunk(text, ends - lengths, ends, lines, braced, start, len(breaks))
