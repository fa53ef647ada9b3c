"""A run of JSON records that are told apart, but not parsed."""

import codecs
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from reshard.columnar.arrays import Ints
from reshard.formats.streams import PADDING
from reshard.model.units import MIB

MAX_RECORD_BYTES = 256 * MIB
# Objects, lists and keys in one record. Each takes up to 200 bytes once it is parsed.
MAX_RECORD_PARTS = 2_000_000

NEWLINE, RETURN, OPEN, CLOSE = b"\n\r{}"


class Unbalanced(Exception):
    """The brackets go wrong, so later records cannot be told apart."""


class Text:
    """Pieces that are joined only if someone needs them whole, as a count of lines does not."""

    def __init__(self, pieces: list[bytes | memoryview]) -> None:
        self._pieces, self._edges = pieces, [0, *accumulate(map(len, pieces))]

    def whole(self) -> bytes:
        data = b"".join(self._pieces)  # One that is whole already is not copied.
        self._pieces, self._edges = [data], [0, len(data)]
        return data

    def between(self, start: int, stop: int) -> bytes:
        edges = self._edges
        owners = range(bisect_right(edges, start) - 1, bisect_left(edges, stop))
        parts = (self._pieces[i][max(0, start - edges[i]) : stop - edges[i]] for i in owners)
        return b"".join(parts)


@dataclass
class Chunk:
    """Whole records. Only white space lies between those that are `braced`."""

    text: Text
    starts: Ints
    ends: Ints
    lines: Ints  # Where each starts.
    braced: NDArray[np.bool_]  # Whether it starts with { and ends with }.
    size: int  # Bytes of the stream that it covers.
    newlines: int
    unterminated: bool = False  # Whether the stream ends inside the last line.

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def data(self) -> bytes:
        return self.text.whole()

    def record(self, index: int) -> bytes:
        return self.text.between(self.starts.item(index), self.ends.item(index))

    def records(self, indices: Sequence[int]) -> Iterator[tuple[int, bytes]]:
        """Each of these indices with its record, at less cost than `record` when they are many."""
        data, chosen = self.data, as_index(indices)
        spans = zip(indices, self.starts[chosen].tolist(), self.ends[chosen].tolist(), strict=True)
        return ((index, data[start:end]) for index, start, end in spans)

    def only(self, indices: Sequence[int]) -> "Chunk":
        """A chunk of just these records, copied so that no other lies between them."""
        text = Text([b"\n".join([record for _, record in self.records(indices)])])
        chosen = as_index(indices)
        lengths = (self.ends - self.starts)[chosen]
        ends = np.cumsum(lengths + 1) - 1
        return Chunk(text, ends - lengths, ends, self.lines[chosen], self.braced[chosen], 0, 0)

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


def as_index(indices: Sequence[int]) -> slice | Ints:
    """The indices in the form in which numpy takes them fastest."""
    if isinstance(indices, range):
        return slice(indices.start, indices.stop)
    return np.array(indices, np.int64)


def trimmed(record: bytes) -> bytes:
    """Files joined with `cat` have byte order marks in the middle too."""
    return record.strip(PADDING).removeprefix(codecs.BOM_UTF8).lstrip(PADDING)
