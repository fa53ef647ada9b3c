"""How a JSON file is laid out, and cutting one that has no record on each line by its brackets."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from reshard.columnar.arrays import Ints
from reshard.formats.json import chunks
from reshard.formats.json.chunks import CLOSE, NEWLINE, OPEN, Chunk, Unbalanced, trimmed
from reshard.formats.json.values import top_level_of
from reshard.formats.streams import CutShort
from reshard.formats.text_blocks import LineTooLong
from reshard.model.units import KIB, MIB

_SAMPLED = 16
_GAP = re.compile(r"[\s,]*")
_DECODER = json.JSONDecoder(parse_int=str)
_AS_ROW = b'{"text":'  # Each element of an array of values becomes a row with this one column.
# A value may take two bytes of text, and costs some hundred bytes while its piece is cut.
_VALUES_PIECE = 256 * KIB
_QUOTE, _BACKSLASH = b'"\\'


def holds_values(array: bytes, is_field: bool) -> bool:
    """Return whether an array's elements are the values of one column, and not rows.

    Lists under `--field` are the cells of a table whose column names lie under another key.
    """
    row = rb"[\[{]" if is_field else rb"\{"
    return re.match(rb'\s*\[(?!\s*\]|[^"\[{]*%b)' % row, array) is not None


def layout_of(head: bytes) -> str:
    """`lines`, `array` or `documents`, from the start of a file."""
    # Parsing is most of a small file's cost, and lines that are each braced cannot be one value.
    lines = [line for line in islice(io.BytesIO(head), _SAMPLED) if line.endswith(b"\n")]
    is_plain = all(line[:1] == b"{" and line.endswith((b"}\n", b"}\r\n")) for line in lines)
    if is_plain and lines[1:] and top_level_of(lines[0]) is not None:
        return "lines"
    text = (b"".join(lines[:2]) if is_plain and lines[1:] else head).decode(errors="replace")
    spans = _leading_values(text, 2 if is_plain else _SAMPLED)
    if text.startswith("["):
        rest = text[spans[0][1] :].lstrip() if spans else ""
        is_first_line = bool(spans) and "\n" not in text[: spans[0][1]]
        return "lines" if is_first_line and rest[:1] in ("{", "[") else "array"
    if not text.startswith("{"):
        return "lines"
    if any("\n" in text[start:stop] for start, stop in spans):
        return "documents"
    if len(spans) > 1:
        gap = text[spans[0][1] : spans[1][0]]
        return "lines" if "\n" in gap and "," not in gap else "documents"
    # The first object is broken, or longer than the head. Pretty printers indent the next line.
    return "documents" if not spans and re.match(r'[^\n]*\n\s*["}\]]', text) else "lines"


def _leading_values(text: str, most: int) -> list[tuple[int, int]]:
    spans: list[tuple[int, int]] = []
    position = 0
    while len(spans) < most:
        try:
            _, end = _DECODER.raw_decode(text, position)
        except (ValueError, RecursionError):
            break
        spans.append((position, end))
        position = gap.end() if (gap := _GAP.match(text, end)) else end
    return spans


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
    braced = np.array([r[0] == OPEN and r[-1] == CLOSE for r in records], np.bool_)
    chunk = chunks.joined(records, line + np.searchsorted(breaks, places), braced)
    chunk.size, chunk.newlines = start, len(breaks)
    return chunk


def depth_changes(marks: NDArray[np.uint8]) -> Ints:
    """1 for each opening bracket, -1 for each closing one, and 0 for other punctuation."""
    folded = marks | 32  # This turns [ into {, and ] into }.
    changes: Ints = (folded == OPEN).astype(np.int64) - (folded == CLOSE)
    return changes


class Nesting:
    """Records are the values at the top level, or with `in_array` those one level down."""

    def __init__(self, depth: int, in_array: bool) -> None:
        self.depth, self._base = depth, int(in_array)
        self.is_over = False  # Whether a bracket has closed the level of the records.
        self._punctuation = Punctuation(b",")

    def cuts(self, piece: bytes, offset: int) -> list[tuple[int, int]]:
        """Where records end in the next piece, and the following ones may start, plus `offset`."""
        view = np.frombuffer(piece, np.uint8)
        marks = self._punctuation.find(view)
        kinds = view[marks]
        changes = depth_changes(kinds)
        closes, after = changes < 0, self.depth + np.cumsum(changes)
        leaves = closes & (after < self._base)
        between = leaves | (~closes & (after == self._base))
        chosen = between | (closes & (after == self._base))
        self.is_over = bool(leaves.any())
        count = int(leaves.argmax()) + 1 if self.is_over else len(marks)
        chosen[count:] = False
        self.depth = int(after[count - 1]) if count else self.depth
        nexts = marks[chosen] + 1 + offset
        return list(zip((nexts - between[chosen]).tolist(), nexts.tolist(), strict=True))


class Punctuation:
    """Finds the brackets, and the other `signs`, that lie outside strings in a stream of JSON."""

    def __init__(self, signs: bytes) -> None:
        self._signs = signs
        self._in_string = self._is_escaped = False

    def find(self, view: NDArray[np.uint8]) -> Ints:
        """Their places in the next piece of the stream."""
        quotes, slashes = np.flatnonzero(view == _QUOTE), np.flatnonzero(view == _BACKSLASH)
        if self._is_escaped:
            slashes = np.concatenate([[-1], slashes])
        if len(slashes):
            # In a run of backslashes, the first, third and so on escape what follows them.
            firsts = np.maximum.accumulate(np.where(np.diff(slashes, prepend=-3) > 1, slashes, -1))
            escaped = slashes[(slashes - firsts) % 2 == 0] + 1
            quotes = np.setdiff1d(quotes, escaped, assume_unique=True)
            self._is_escaped = bool(escaped[-1] == len(view))
        folded = view | 32
        is_mark = (folded == OPEN) | (folded == CLOSE)
        for sign in self._signs:
            is_mark |= view == sign
        marks = np.flatnonzero(is_mark)
        outside: Ints = marks[np.searchsorted(quotes, marks) % 2 == self._in_string]
        self._in_string ^= bool(len(quotes) % 2)
        return outside


def count_parts(record: bytes) -> int:
    """How many objects, lists and keys a record holds, without parsing it."""
    punctuation, view, count = Punctuation(b":"), np.frombuffer(record, np.uint8), 0
    for start in range(0, len(view), MIB):
        piece = view[start : start + MIB]
        count += int(np.count_nonzero(depth_changes(piece[punctuation.find(piece)]) >= 0))
    return count
