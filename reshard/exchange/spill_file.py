"""A spill file: batches of rows that each belong to a part, then their index and their schema.

A reader takes one part from many files, so the index is in the file and not with the driver.
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from reshard import storage
from reshard.errors import StorageError
from reshard.model.units import MIB

DAMAGED = "spill-damaged"
READ_BYTES = 16 * MIB

_ENTRY = np.dtype([(name, "<u8") for name in ("part", "offset", "size", "hash", "weight")])
_TRAILER = struct.Struct("<QQQQ")  # Parts, entries, and the size and hash of index and schema.


class Writer:
    """With a `draft` to write to first, each part ends up in one piece, for one request."""

    def __init__(self, file: BinaryIO, parts: int, draft: BinaryIO | None = None) -> None:
        self._final, self._file, self._parts = file, draft or file, parts
        self._entries: list[tuple[int, ...]] = []
        self._schema = pa.schema([])

    def add(self, part: int, batch: pa.RecordBatch, weight: int) -> None:
        """All batches must have the same schema."""
        self._schema, piece = batch.schema, batch.serialize()
        digest = xxhash.xxh3_64_intdigest(piece)
        self._entries.append((part, self._file.tell(), piece.size, digest, weight))
        self._file.write(piece)

    def close(self) -> list[int]:
        """Returns the weight of each part."""
        if self._file is not self._final:
            self._entries = [self._moved(*entry) for entry in sorted(self._entries)]
        index = np.array(self._entries, _ENTRY)
        data = index.tobytes() + self._schema.serialize().to_pybytes()
        digest = xxhash.xxh3_64_intdigest(data, self._parts + len(index))
        self._final.write(data + _TRAILER.pack(self._parts, len(index), len(data), digest))
        return _weights(self._parts, index)

    def _moved(self, part: int, offset: int, size: int, *rest: int) -> tuple[int, ...]:
        self._file.seek(offset)
        self._final.write(self._file.read(size))
        return (part, self._final.tell() - size, size, *rest)


def weights_of(path: str) -> list[int]:
    """Raises StorageError unless the file is there and whole."""
    with _opened(path) as (_, parts, index, _):
        return _weights(parts, index)


def batches(path: str, part: int) -> Iterator[pa.RecordBatch]:
    with _opened(path) as (file, _, index, schema):
        for run in _adjacent(index[index["part"] == part][["offset", "size", "hash"]].tolist()):
            file.seek(start := run[0][0])
            data = memoryview(file.read(sum(size for _, size, _ in run)))
            for offset, size, digest in run:
                if xxhash.xxh3_64_intdigest(piece := data[offset - start :][:size]) != digest:
                    raise damaged(path)
                yield pa.ipc.read_record_batch(pa.py_buffer(piece), schema)


def _adjacent(entries: list[tuple[int, int, int]]) -> list[list[tuple[int, int, int]]]:
    """Runs of pieces that one read can fetch."""
    runs: list[list[tuple[int, int, int]]] = []
    end = -1
    for offset, size, digest in entries:
        if offset != end or offset + size - runs[-1][0][0] > READ_BYTES:
            runs.append([])
        runs[-1].append((offset, size, digest))
        end = offset + size
    return runs


def _weights(parts: int, index: NDArray[np.void]) -> list[int]:
    totals = np.zeros(parts, np.uint64)
    np.add.at(totals, index["part"], index["weight"])
    return [int(total) for total in totals]


@contextmanager
def _opened(path: str) -> Iterator[tuple[BinaryIO, int, NDArray[np.void], pa.Schema]]:
    try:
        file = storage.store_for(path).open(path)
    except FileNotFoundError:
        raise damaged(path) from None
    with file:
        if (end := file.seek(0, 2) - _TRAILER.size) < 0:
            raise damaged(path)
        file.seek(end)
        parts, entries, size, digest = _TRAILER.unpack(file.read(_TRAILER.size))
        if not entries * _ENTRY.itemsize < size <= end:
            raise damaged(path)
        file.seek(end - size)
        data = file.read(size)
        if xxhash.xxh3_64_intdigest(data, parts + entries) != digest:
            raise damaged(path)
        index = np.frombuffer(data, _ENTRY, entries)
        yield file, parts, index, pa.ipc.read_schema(pa.py_buffer(data[index.nbytes :]))


def damaged(path: str) -> StorageError:
    return storage.lost_temporary_file(path, DAMAGED)
