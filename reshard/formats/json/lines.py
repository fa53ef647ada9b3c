"""Cutting JSON Lines into records. Each piece is searched as it comes, while it is in the cache."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from reshard.columnar.arrays import Ints
from reshard.formats.json import chunks
from reshard.formats.json.chunks import CLOSE, NEWLINE, OPEN, RETURN, Chunk, Text, trimmed
from reshard.formats.streams import CutShort, aligned
from reshard.formats.text_blocks import LineTooLong
from reshard.model.units import KIB

_MANY_DOUBTFUL = 500  # For more lines than this, it pays to join the pieces first.
_AROUND = np.array([[-2], [-1], [1]])  # The bytes that say how one line ends and the next starts.


def split_lines(pieces: Iterable[bytes], line: int, offset: int = 0) -> Iterator[Chunk]:
    """Yield about a batch of lines at a time. The text starts at this line and byte."""
    held = _Held(line)
    try:
        for piece, is_edge in aligned(pieces, offset):
            held.add(piece)
            if is_edge and held.size:
                yield held.take()
    except (CutShort, LineTooLong):  # The lines before the damage are good.
        if held.size:
            yield held.take()
        raise
    if held.size:
        yield held.take()
    if held.open_size:
        held.add(b"\n")
        chunk = held.take()
        chunk.size, chunk.unterminated = chunk.size - 1, bool(len(chunk))
        yield chunk


class _Held:
    """`size` bytes of whole lines, and `open_size` bytes of one that has not ended."""

    def __init__(self, line: int) -> None:
        self._line, self.size, self.open_size = line, 0, 0
        self._whole: list[bytes | memoryview] = []
        self._open: list[bytes | memoryview] = []
        self._breaks: list[Ints] = []
        self._around: list[NDArray[np.uint8]] = []

    def add(self, piece: bytes) -> None:
        breaks = _line_breaks(piece)
        if self.open_size + (breaks[0] if len(breaks) else len(piece)) > chunks.MAX_RECORD_BYTES:
            raise LineTooLong(chunks.MAX_RECORD_BYTES)
        end, view = breaks.item(-1) + 1 if len(breaks) else 0, memoryview(piece)
        if end:
            self._breaks.append(breaks + (self.size + self.open_size))
            # At the piece's edge this sees the break itself, so that line is looked at again.
            self._around.append(np.frombuffer(piece, np.uint8).take(breaks + _AROUND, mode="clip"))
            self._whole += [*self._open, piece if end == len(piece) else view[:end]]
            self._open, self.size, self.open_size = [], self.size + self.open_size + end, 0
        if end < len(piece):
            self._open.append(view[end:])
            self.open_size += len(piece) - end

    def take(self) -> Chunk:
        breaks = np.concatenate(self._breaks)
        before_last, last, following = np.concatenate(self._around, axis=1)
        starts, has_return = np.concatenate([[0], breaks[:-1] + 1]), last == RETURN
        first = np.concatenate([[self._whole[0][0]], following[:-1]])
        braced = (first == OPEN) & (np.where(has_return, before_last, last) == CLOSE)
        lines = np.arange(self._line, self._line + len(breaks))
        text, ends = Text(self._whole), breaks - has_return
        chunk = Chunk(text, starts, ends, lines, braced, self.size, len(breaks))
        self._line, self.size = self._line + len(breaks), 0
        self._whole, self._breaks, self._around = [], [], []
        if not braced.all():
            _look_again(chunk, breaks)
        return chunk


def _line_breaks(piece: bytes) -> Ints:
    """Between long lines, searching is twice as fast as comparing every byte."""
    if piece.count(NEWLINE, 0, 8 * KIB) > 12:
        return np.flatnonzero(np.frombuffer(piece, np.uint8) == NEWLINE)
    breaks, at, find = [], -1, piece.find
    while (at := find(NEWLINE, at + 1)) >= 0:
        breaks.append(at)
    return np.array(breaks, np.int64)


def _look_again(chunk: Chunk, breaks: Ints) -> None:
    """Drop the blank lines, and judge those that are padded or at the edge of a piece."""
    kept = chunk.ends > chunk.starts
    doubtful = np.flatnonzero(kept & ~chunk.braced)
    spans = zip(chunk.starts[doubtful].tolist(), breaks[doubtful].tolist(), strict=True)
    if len(doubtful) > _MANY_DOUBTFUL:
        data = chunk.data
        lines = [data[start:stop] for start, stop in spans]
    else:
        lines = [chunk.text.between(start, stop) for start, stop in spans]
    bare = [line.strip(b" \t\r") for line in lines]
    chunk.ends[doubtful] = breaks[doubtful] - [line.endswith(b"\r") for line in lines]
    chunk.braced[doubtful] = [line[:1] == b"{" and line[-1:] == b"}" for line in bare]
    kept[doubtful] = [bool(trimmed(line)) for line in bare]
    chunk.starts, chunk.ends = chunk.starts[kept], chunk.ends[kept]
    chunk.lines, chunk.braced = chunk.lines[kept], chunk.braced[kept]
