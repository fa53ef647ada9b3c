"""Hashes of values that do not depend on how the values are batched or encoded."""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from reshard.columnar import arrays

Hashes = NDArray[np.uint64]


class Fingerprint:
    """A running hash of rows: one stream each for every schema node's nulls, lengths and values.

    Manifests record it, so its definition is part of the output format.
    """

    def __init__(self) -> None:
        self._streams: dict[str, xxhash.xxh3_128] = defaultdict(xxhash.xxh3_128)
        self._counts: dict[str, int] = defaultdict(int)
        self._columns: dict[tuple[int, int], list[tuple[str, str, int]]] = {}

    def update(self, batch: pa.RecordBatch, first: int = 0) -> None:
        """Add a batch to the hash. It may hold only some columns, from the index `first` on."""
        if not (rows := batch.num_rows):
            return
        if (band := (first, batch.num_columns)) not in self._columns:
            widths = enumerate(map(arrays.fixed_bytes, batch.schema.types), first)
            self._columns[band] = [(str(i), f"{i}/values", width) for i, width in widths]
        for (node, values, width), column in zip(self._columns[band], batch.columns, strict=True):
            # This equals `_add` but is faster, which matters with thousands of columns.
            if width and not column.null_count:
                self._counts[node] += rows
                data = column.buffers()[1].slice(column.offset * width, rows * width)
                self._streams[values].update(data)
            else:
                self._add(node, column)

    def hexdigest(self) -> str:
        parts = [f"{node}={count}" for node, count in self._counts.items()]
        parts += [f"{name}={stream.hexdigest()}" for name, stream in self._streams.items()]
        return xxhash.xxh3_128_hexdigest(" ".join(sorted(parts)).encode())

    def _add(self, node: str, array: pa.Array) -> None:
        array = arrays.storage_of(array)
        if not len(array):
            return
        seen = self._counts[node]
        self._counts[node] += len(array)
        if array.null_count:
            valid = arrays.valid_mask(array)
            self._write(f"{node}/nulls", (np.flatnonzero(~valid) + seen).astype("<i8"))
            if not valid.any():
                return
            array = array.filter(arrays.from_numpy(valid))
        self._add_present(node, array)

    def _add_present(self, node: str, array: pa.Array) -> None:
        kind = array.type
        if pa.types.is_struct(kind):
            for index in range(kind.num_fields):
                self._add(f"{node}.{index}", array.field(index))
            return
        if arrays.is_list(kind) or arrays.is_text(kind):
            self._write(f"{node}/lengths", np.diff(arrays.offsets_of(array)).astype("<i8"))
        if arrays.is_list(kind):
            self._add(f"{node}.0", arrays.items_of(array)[1])
        else:
            self._write(f"{node}/values", arrays.bytes_of(array))

    def _write(self, name: str, values: NDArray[np.generic]) -> None:
        self._streams[name].update(values.data)


def mix(values: Hashes) -> Hashes:
    """Apply SplitMix64's finaliser, in which every input bit affects every output bit."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def row_hashes(array: pa.Array) -> Hashes:
    """Return a 64-bit hash of each value. The hash of null is 0."""
    array = arrays.storage_of(array)
    if array.null_count == len(array):
        return np.zeros(len(array), np.uint64)
    return np.where(arrays.valid_mask(array), mix(_hashes(array) + np.uint64(1)), np.uint64(0))


def combined(columns: list[pa.Array]) -> Hashes:
    total = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        total = mix(total + np.uint64(1)) + row_hashes(column)
    return total


def _hashes(array: pa.Array) -> Hashes:
    kind = array.type
    if pa.types.is_struct(kind):
        return combined([array.field(index) for index in range(kind.num_fields)])
    if arrays.is_list(kind):
        offsets, items = arrays.items_of(array)
        places = np.arange(1, len(items) + 1) - np.repeat(offsets[:-1], np.diff(offsets))
        placed = mix(row_hashes(items) + mix(places.astype(np.uint64)))
        return arrays.sums_by_list(placed, offsets).astype(np.uint64)
    data = arrays.bytes_of(array)
    if arrays.is_text(kind):
        edges = arrays.offsets_of(array) - arrays.offsets_of(array)[0]
    elif (width := len(data) // len(array)) in (1, 2, 4, 8):
        return mix(data.view(f"<u{width}").astype(np.uint64) ^ np.uint64(0x9E3779B97F4A7C15))
    else:
        edges = np.arange(len(array) + 1) * width
    view, spans = data.data, zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True)
    return np.array([xxhash.xxh3_64_intdigest(view[a:b]) for a, b in spans], np.uint64)
