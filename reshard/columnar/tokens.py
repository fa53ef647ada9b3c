"""Cutting and arranging tokens, which are held end to end in flat arrays."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from reshard.columnar import arrays
from reshard.columnar.arrays import Ints
from reshard.model.frozen import frozen
from reshard.model.packing import INPUT_IDS, SEQ_LENGTHS


@frozen
class Tokens:
    """A series of pieces, each of which is a document or a part of one. No piece is empty."""

    columns: dict[str, pa.Array]  # Each has one value for each token.
    edges: Ints  # Where each piece starts, and where the last one ends.
    pieces: dict[str, pa.Array]  # Each has one value for each piece.

    @classmethod
    def of(
        cls,
        batch: pa.RecordBatch,
        names: Sequence[str],
        has_pieces: bool,
        pieces: dict[str, pa.Array],
    ) -> "Tokens":
        """Take each row as one piece or, with `has_pieces`, as those that `seq_lengths` lists."""
        if has_pieces:
            lengths = integers(batch.column(SEQ_LENGTHS).flatten())
        else:
            lengths = list_lengths(batch.column(INPUT_IDS))
        columns = {name: batch.column(name).flatten() for name in names}
        return cls(columns, _running(lengths[lengths > 0]), _at(pieces, np.flatnonzero(lengths)))

    @classmethod
    def joined(cls, parts: Sequence["Tokens"]) -> "Tokens":
        if len(parts) == 1:
            return parts[0]
        columns = {k: pa.concat_arrays([p.columns[k] for p in parts]) for k in parts[0].columns}
        pieces = {k: pa.concat_arrays([p.pieces[k] for p in parts]) for k in parts[0].pieces}
        return cls(columns, _running(np.concatenate([np.diff(p.edges) for p in parts])), pieces)

    def __len__(self) -> int:
        return int(self.edges[-1])

    def slice(self, start: int, stop: int) -> "Tokens":
        """Return a range of one token or more. It cuts the pieces that cross its ends."""
        low, high = self.edges.searchsorted(start, "right"), self.edges.searchsorted(stop)
        columns = {name: values[start:stop] for name, values in self.columns.items()}
        pieces = {name: values[low - 1 : high] for name, values in self.pieces.items()}
        edges = np.concatenate([[start], self.edges[low:high], [stop]]) - start
        return Tokens(columns, edges, pieces)

    def no_longer_than(self, length: int) -> "Tokens":
        """Cut each longer piece every `length` tokens from its start."""
        counts = -(-np.diff(self.edges) // length)
        starts = np.repeat(self.edges[:-1], counts) + _counting_within(counts) * length
        pieces = _at(self.pieces, np.arange(len(counts)).repeat(counts))
        return Tokens(self.columns, np.append(starts, len(self)), pieces)

    def take(self, pieces: Ints) -> "Tokens":
        """Return the pieces with these numbers, in that order."""
        starts = self.edges[pieces]
        lengths = self.edges[pieces + 1] - starts
        edges = _running(lengths)
        chosen = np.repeat(starts - edges[:-1], lengths) + np.arange(edges[-1])
        return Tokens(_at(self.columns, chosen), edges, _at(self.pieces, pieces))

    def as_rows(self, row_edges: Ints) -> pa.RecordBatch:
        """Cut the tokens into rows at these offsets, and list each row's pieces."""
        edges = np.sort(np.concatenate([self.edges, row_edges]), kind="stable")
        edges = edges[np.diff(edges, prepend=-1) > 0]
        columns = {name: _lists(row_edges, values) for name, values in self.columns.items()}
        lengths = arrays.from_numpy(np.diff(edges).astype(np.int32))
        pieces = _at(self.pieces, self.edges.searchsorted(edges[:-1], "right") - 1)
        for name, values in {SEQ_LENGTHS: lengths, **pieces}.items():
            columns[name] = _lists(edges.searchsorted(row_edges), values)
        return pa.record_batch(columns)


class TokenReader:
    """It hands out ranges of a stream of tokens, in rising order, and holds only what it must."""

    def __init__(self, stream: Iterator[Tokens], position: int) -> None:
        self._stream = (tokens for tokens in stream if len(tokens))
        self._held: Tokens | None = None
        self._held_start = self._held_stop = position

    def read(self, start: int, stop: int, cuts_pieces: bool = True) -> Tokens | None:
        """Return the tokens in the range or, without `cuts_pieces`, the pieces that start in it.

        The result is None if there is no such piece. Raises EOFError if the stream ends too soon.
        """
        parts = []
        while True:
            if self._held:
                low, high = (
                    min(max(at - self._held_start, 0), len(self._held)) for at in (start, stop)
                )
                if not cuts_pieces:
                    low, high = self._held.edges[self._held.edges.searchsorted([low, high])]
                if low < high:
                    parts.append(self._held.slice(low, high))
            if self._held_stop >= stop:
                return Tokens.joined(parts) if parts else None
            if not (held := next(self._stream, None)):
                raise EOFError
            self._held, self._held_start = held, self._held_stop
            self._held_stop += len(held)


def best_fit(lengths: Ints, capacity: int) -> Ints:
    """Return the number of the row that each piece goes to, by best-fit decreasing.

    From the longest piece down, each goes to the fullest row that has room for it. Rows are
    numbered by their earliest piece, so that their order does not follow the pieces' lengths.
    """
    order = np.argsort(-lengths, kind="stable")
    rooms: list[int] = []  # The distinct amounts of room that rows have left, in rising order.
    rows_with: dict[int, list[int]] = defaultdict(list)
    chosen, count = [], 0
    for length in lengths[order].tolist():
        if (index := bisect_left(rooms, length)) < len(rooms):
            room = rooms[index]
            row = rows_with[room].pop()
            if not rows_with[room]:
                del rooms[index]
        else:
            row, room, count = count, capacity, count + 1
        if left := room - length:
            if not rows_with[left]:
                insort(rooms, left)
            rows_with[left].append(row)
        chosen.append(row)
    rows = np.empty(len(lengths), np.int64)
    rows[order] = chosen
    earliest = np.unique(rows, return_index=True)[1]
    return np.argsort(np.argsort(earliest))[rows]


def list_lengths(lists: pa.Array) -> Ints:
    """Return the length of each list, which is 0 for a null."""
    return np.diff(arrays.offsets_of(lists)).astype(np.int64) * arrays.valid_mask(lists)


def integers(values: pa.Array) -> Ints:
    """Return an array of any integer type as int64. A null may stand for any number."""
    return arrays.bytes_of(values).view(str(values.type)).astype(np.int64)


def _at(columns: dict[str, pa.Array], indices: Ints) -> dict[str, pa.Array]:
    return {name: values.take(arrays.from_numpy(indices)) for name, values in columns.items()}


def _running(counts: Ints) -> Ints:
    return np.concatenate([[0], np.cumsum(counts)])


def _counting_within(counts: Ints) -> Ints:
    """Count from 0 up to each of the counts in turn."""
    return np.arange(counts.sum()) - np.repeat(_running(counts)[:-1], counts)


def _lists(offsets: Ints, values: pa.Array) -> pa.Array:
    return pa.ListArray.from_arrays(arrays.from_numpy(offsets.astype(np.int32)), values)
