"""A run of JSON records that are told apart, but not parsed."""

import codecs
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from reshard.columnar.arrays import Ints
from reshard.formats.streams import PADDING
from reshard.model.units import MIB

MAX_RECORD_BYTES = 256 * MIB
# Objects, lists and keys in one record. Each takes up to 200 bytes once it is parsed.
MAX_RECORD_PARTS = 2_000_000

_SAMPLED_LINES, _LONG_LINE = 64, 700
NEWLINE, RETURN, OPEN, CLOSE = b"\n\r{}"


class Unbalanced(Exception):
    """The brackets go wrong, so later records cannot be told apart."""


@dataclass
class Chunk:
    """Whole records. Only white space lies between those that are `braced`."""

    data: bytes
    starts: Ints
    ends: Ints
    lines: Ints  # Where each starts.
    braced: NDArray[np.bool_]  # Whether it starts with { and ends with }.
    size: int = 0  # Bytes of the stream that it covers.
    newlines: int = 0
    unterminated: bool = False  # Whether the stream ends inside the last line.

    def __len__(self) -> int:
        return len(self.starts)

    def record(self, index: int) -> bytes:
        return self.data[self.starts.item(index) : self.ends.item(index)]

    def records(self, indices: Sequence[int]) -> Iterator[tuple[int, bytes]]:
        """Each of these indices with its record, at less cost than `record` when they are many."""
        data, chosen = self.data, as_index(indices)
        spans = zip(indices, self.starts[chosen].tolist(), self.ends[chosen].tolist(), strict=True)
        return ((index, data[start:end]) for index, start, end in spans)

    def only(self, indices: Sequence[int]) -> "Chunk":
        """A chunk of just these records, copied so that no other lies between them."""
        records = [record for _, record in self.records(indices)]
        return joined(records, self.lines[as_index(indices)], self.braced[as_index(indices)])

    def parts(self, objects: int) -> "Iterator[Chunk]":
        """Runs of the records, each with about so many objects at any depth."""
        braces = np.flatnonzero(np.frombuffer(self.data, np.uint8) == OPEN)
        cuts = np.flatnonzero(np.diff(np.searchsorted(braces, self.starts) // objects)) + 1
        for start, stop in pairwise([0, *cuts.tolist(), len(self)]):
            yield replace(
                self,
                starts=self.starts[start:stop],
                ends=self.ends[start:stop],
                lines=self.lines[start:stop],
                braced=self.braced[start:stop],
                unterminated=self.unterminated and stop == len(self),
            )


def joined(records: list[bytes], lines: Ints, braced: NDArray[np.bool_]) -> Chunk:
    lengths = np.array([len(record) for record in records], np.int64)
    ends = np.cumsum(lengths + 1) - 1
    return Chunk(b"\n".join(records), ends - lengths, ends, lines, braced)


def split_lines(data: bytes, line: int, is_last: bool = True) -> Chunk:
    """Return the whole lines of JSON Lines, from the number `line` on, without the blank ones."""
    codes, edges = np.frombuffer(data, np.uint8), _line_edges(data)
    is_open = is_last and data[-1:] not in (b"", b"\n")
    if is_open:
        edges = np.append(edges, len(data) + 1)
    starts, ends = edges[:-1], edges[1:] - 1
    lines, size = np.arange(line, line + len(ends)), min(edges.item(-1), len(data))
    ends -= codes.take(ends - 1, mode="clip") == RETURN
    braced = (codes.take(starts) == OPEN) & (codes.take(ends - 1) == CLOSE)
    chunk = Chunk(data, starts, ends, lines, braced, size, len(ends))
    if not braced.all():
        _look_again(chunk)
    chunk.unterminated = is_open and len(chunk) > 0 and chunk.lines[-1] == lines[-1]
    return chunk


def _line_edges(data: bytes) -> Ints:
    """Return 0, and where each line break ends."""
    edges, find = [0], data.find
    # Between long lines, searching is twice as fast as comparing every byte.
    while edge := find(NEWLINE, edges[-1]) + 1:
        edges.append(edge)
        if len(edges) == _SAMPLED_LINES and edge < _SAMPLED_LINES * _LONG_LINE:
            return np.append(0, np.flatnonzero(np.frombuffer(data, np.uint8) == NEWLINE) + 1)
    return np.array(edges, np.int64)


def _look_again(chunk: Chunk) -> None:
    """Drop the blank lines, and judge those that are padded."""
    kept = chunk.ends > chunk.starts
    doubtful = np.flatnonzero(kept & ~chunk.braced)
    bare = [line.strip(b" \t\r") for _, line in chunk.records(doubtful.tolist())]
    chunk.braced[doubtful] = [line[:1] == b"{" and line[-1:] == b"}" for line in bare]
    kept[doubtful] = [bool(trimmed(line)) for line in bare]
    chunk.starts, chunk.ends = chunk.starts[kept], chunk.ends[kept]
    chunk.lines, chunk.braced = chunk.lines[kept], chunk.braced[kept]


def as_index(indices: Sequence[int]) -> slice | Ints:
    """The indices in the form in which numpy takes them fastest."""
    if isinstance(indices, range):
        return slice(indices.start, indices.stop)
    return np.array(indices, np.int64)


def trimmed(record: bytes) -> bytes:
    """Files joined with `cat` have byte order marks in the middle too."""
    return record.strip(PADDING).removeprefix(codecs.BOM_UTF8).lstrip(PADDING)
