"""Temporary files from which a task can read the grams of any row, by the row's number.

Each stretch of rows has a file of grams, and a file with a record of a fixed size for each row.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from reshard import storage
from reshard.caching.receipts import new_file
from reshard.columnar.arrays import Ints
from reshard.columnar.hashing import mix
from reshard.exchange.spill_file import damaged
from reshard.model.frozen import frozen
from reshard.model.units import KIB, MIB
from reshard.steps.select.near_duplicates.grams import Grams, grams_in

# The columns of a matrix of records. The last two are there to notice a damaged file.
NUMBER, START, COUNT, POSITION, BYTES, _SUM, _CHECK = range(7)
_RECORD_BYTES, _GRAM_BYTES = 8 * 7, 4


class GramWriter:
    def __init__(self, records: BinaryIO, grams: BinaryIO) -> None:
        self._records, self._grams = records, grams

    def add(self, numbers: Ints, sets: pa.Array, positions: Ints, sizes: Ints) -> None:
        counts, grams = grams_in(sets)
        starts = self._grams.tell() + _GRAM_BYTES * (np.cumsum(counts) - counts)
        fields = np.stack([numbers, starts, counts, positions, sizes, _sums(counts, grams)], axis=1)
        self._records.write(np.column_stack([fields, _checks(fields)]).data)
        self._grams.write(grams.data)


@frozen
class GramFiles:
    folder: str
    starts: tuple[int, ...]  # The number of each stretch's first row.

    @contextmanager
    def writer(self, index: int) -> Iterator[GramWriter]:
        with (
            new_file(self._path(index, "records")) as records,
            new_file(self._path(index, "grams")) as grams,
        ):
            yield GramWriter(records, grams)

    def records(self, numbers: Ints) -> Ints:
        """Return the records of rows whose numbers rise."""
        parts = []
        for index, own in self._by_stretch(numbers):
            path, offsets = self._path(index, "records"), numbers[own] - self.starts[index]
            data = _read(path, (offsets * _RECORD_BYTES).tolist(), [_RECORD_BYTES] * len(offsets))
            parts.append(records := np.frombuffer(data, np.int64).reshape(len(offsets), -1))
            if (_checks(records[:, :_CHECK]) != records[:, _CHECK]).any():
                raise damaged(path)
        return np.concatenate(parts)

    def sets(self, records: Ints) -> list[Grams]:
        """Return the grams of the rows that have these records."""
        sets: list[Grams] = []
        for index, own in self._by_stretch(records[:, NUMBER]):
            path, counts = self._path(index, "grams"), records[own, COUNT]
            data = _read(path, records[own, START].tolist(), (counts * _GRAM_BYTES).tolist())
            grams = np.frombuffer(data, np.uint32)
            if (_sums(counts, grams) != records[own, _SUM]).any():
                raise damaged(path)
            sets += (grams[low:high] for low, high in pairwise([0, *np.cumsum(counts).tolist()]))
        return sets

    def _path(self, index: int, kind: str) -> str:
        return storage.join(self.folder, f"{index}.{kind}")

    def _by_stretch(self, numbers: Ints) -> Iterator[tuple[int, slice]]:
        edges = [*numbers.searchsorted(self.starts).tolist(), len(numbers)]
        return (
            (i, slice(low, high)) for i, (low, high) in enumerate(pairwise(edges)) if high > low
        )


def _sums(counts: Ints, grams: Grams) -> Ints:
    sums, filled = np.zeros(len(counts), np.int64), counts > 0
    sums[filled] = np.add.reduceat(grams, (np.cumsum(counts) - counts)[filled], dtype=np.uint32)
    return sums


def _checks(fields: Ints) -> Ints:
    return np.asarray(mix(fields.view(np.uint64) + np.uint64(1)).sum(axis=1)).view(np.int64)


def _read(path: str, starts: Sequence[int], sizes: Sequence[int]) -> bytes:
    """Join these rising ranges of a file. One read serves the ranges that lie close together."""
    ahead = MIB if storage.is_remote(path) else 2 * KIB
    parts, window, low = [], b"", 0
    try:
        file = storage.store_for(path).open(path)
    except FileNotFoundError:
        raise damaged(path) from None
    with file:
        for start, size in zip(starts, sizes, strict=True):
            if start + size > low + len(window):
                low = file.seek(start)
                window = file.read(max(size, ahead))
            parts.append(window[start - low : start - low + size])
    if len(data := b"".join(parts)) != sum(sizes):
        raise damaged(path)
    return data
