"""A spill file: pieces of bytes that each belong to a part, then an index of them.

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
_TRAILER = struct.Struct("<QQQ")  # Parts, entries, and the hash of the index.


class Writer:
    """With a `draft` to write to first, each part ends up in one piece, for one request."""

    def __init__(self, file: BinaryIO, parts: int, draft: BinaryIO | None = None) -> None:
        self._final, self._file, self._parts = file, draft or file, parts
        self._entries: list[tuple[int, ...]] = []

    def add(self, part: int, piece: pa.Buffer, weight: int) -> None:
        digest = xxhash.xxh3_64_intdigest(piece)
        self._entries.append((part, self._file.tell(), piece.size, digest, weight))
        self._file.write(piece)

    def close(self) -> list[int]:
        """Returns the weight of each part."""
        if self._file is not self._final:
            self._entries = [self._moved(*entry) for entry in sorted(self._entries)]
        index = np.array(self._entries, _ENTRY)
        data = index.tobytes()
        digest = xxhash.xxh3_64_intdigest(data, self._parts)
        self._final.write(data + _TRAILER.pack(self._parts, len(index), digest))
        return _weights(self._parts, index)

    def _moved(self, part: int, offset: int, size: int, *rest: int) -> tuple[int, ...]:
        self._file.seek(offset)
        self._final.write(self._file.read(size))
        return (part, self._final.tell() - size, size, *rest)


def weights_of(path: str) -> list[int]:
    """Raises StorageError unless the file is there and whole."""
    with _opened(path) as (_, parts, index):
        return _weights(parts, index)


def pieces(path: str, part: int) -> Iterator[memoryview]:
    with _opened(path) as (file, _, index):
        for run in _adjacent(index[index["part"] == part][["offset", "size", "hash"]].tolist()):
            file.seek(start := run[0][0])
            data = memoryview(file.read(sum(size for _, size, _ in run)))
            for offset, size, digest in run:
                if xxhash.xxh3_64_intdigest(piece := data[offset - start :][:size]) != digest:
                    raise damaged(path)
                yield piece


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
    return [int(index["weight"][index["part"] == part].sum()) for part in range(parts)]


@contextmanager
def _opened(path: str) -> Iterator[tuple[BinaryIO, int, NDArray[np.void]]]:
    try:
        file = storage.store_for(path).open(path)
    except FileNotFoundError:
        raise damaged(path) from None
    with file:
        if (end := file.seek(0, 2) - _TRAILER.size) < 0:
            raise damaged(path)
        file.seek(end)
        parts, entries, digest = _TRAILER.unpack(file.read(_TRAILER.size))
        if entries * _ENTRY.itemsize > end:
            raise damaged(path)
        file.seek(end - entries * _ENTRY.itemsize)
        data = file.read(entries * _ENTRY.itemsize)
        if xxhash.xxh3_64_intdigest(data, parts) != digest:
            raise damaged(path)
        yield file, parts, np.frombuffer(data, _ENTRY)


def damaged(path: str) -> StorageError:
    return storage.lost_temporary_file(path, DAMAGED)
