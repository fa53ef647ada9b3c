"""The workers' side of an exchange: scattering rows to spill files, and gathering a bucket."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from reshard import storage
from reshard.columnar import arrays
from reshard.columnar.arrays import Ints
from reshard.columnar.reordering import reordered
from reshard.columnar.types import to_schema
from reshard.errors import StorageError
from reshard.exchange import spill_file
from reshard.model.schema import DataType
from reshard.model.tasks import Report
from reshard.model.units import MIB

BUFFER_BYTES = 48 * MIB
ROW_OVERHEAD = 16  # The bytes of a row's place and weight.


@dataclass(frozen=True)
class Target:
    """One spill file to write."""

    path: str
    edges: tuple[int, ...]  # The places at which its parts start, and the last one ends.
    row_type: DataType
    buffer_bytes: int  # So many bytes of rows are held before they are written.


@dataclass(frozen=True)
class SpillPart:
    """The same part of several spill files, which holds their rows in one range of places."""

    folder: str
    first: int  # The files are numbered from here up to `stop`.
    stop: int
    part: int


@dataclass(frozen=True)
class Bucket:
    """A part of the last level, which is small enough to sort in memory."""

    part: SpillPart
    weight: int  # The total weight of its rows.


@dataclass(frozen=True)
class NextLevel:
    source: SpillPart
    target: Target


class Spilled(NamedTuple):
    rows: pa.StructArray
    places: Ints
    weights: Ints


def scatter(items: Iterator[Spilled], target: Target, report: Report) -> list[int]:
    """Write one spill file, unless it is there already. Returns the weight of each part."""
    schema = _schema(target.row_type)
    batches = (
        pa.RecordBatch.from_arrays([rows, *map(arrays.from_numpy, numbers)], schema=schema)
        for rows, *numbers in items
    )
    return _write(batches, target, report)


def scatter_again(request: NextLevel, report: Report) -> list[int]:
    return _write(_read(request.source, _schema(request.target.row_type)), request.target, report)


def gather(bucket: Bucket, row_type: DataType, report: Report) -> Spilled | None:
    """Return a bucket's rows in no particular order, or None if it has none."""
    return next(in_parts(bucket, row_type, sys.maxsize, report), None)


def in_parts(bucket: Bucket, row_type: DataType, size: int, report: Report) -> Iterator[Spilled]:
    """Yield a bucket's rows about `size` bytes at a time, in the order in which they were sent."""
    batches = _read(bucket.part, _schema(row_type))
    return map(_spilled, _buffered(batches, lambda _: report(0), size))


def _spilled(batch: pa.RecordBatch) -> Spilled:
    return Spilled(batch.column("row"), _numbers(batch, "place"), _numbers(batch, "weight"))


def _schema(row_type: DataType) -> pa.Schema:
    row = pa.struct(list(to_schema(row_type)))
    return pa.schema({"row": row, "place": pa.int64(), "weight": pa.int64()})


def _write(batches: Iterator[pa.RecordBatch], target: Target, report: Report) -> list[int]:
    with suppress(StorageError):
        return spill_file.weights_of(target.path)
    with (
        storage.store_for(target.path).create(target.path, sync=False) as scratch,
        open(scratch, "wb") as file,
        tempfile.TemporaryFile() if storage.is_remote(target.path) else nullcontext() as draft,
    ):
        writer = spill_file.Writer(file, len(target.edges) - 1, draft)
        for batch in _buffered(batches, report, target.buffer_bytes):
            _partition(batch, target.edges, writer)
            del batch  # It must be freed before the buffer fills again.
        return writer.close()


def _buffered(
    batches: Iterator[pa.RecordBatch], report: Report, enough: int
) -> Iterator[pa.RecordBatch]:
    held: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        held.append(batch)
        size += (more := batch.nbytes)
        report(more)
        if size >= enough:
            size = 0
            yield _joined(held)
    if held:
        yield _joined(held)


def _joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    """It empties the list, so that the rows are held only once."""
    whole = batches[0] if len(batches) == 1 else pa.concat_batches(batches)
    batches.clear()
    return whole


def _partition(batch: pa.RecordBatch, edges: tuple[int, ...], writer: spill_file.Writer) -> None:
    places, weights = _numbers(batch, "place"), _numbers(batch, "weight")
    parts = (np.searchsorted(edges, places, "right") - 1).astype(np.uint16)
    order, whole = np.argsort(parts, kind="stable"), batch.to_struct_array()
    cuts = np.searchsorted(parts[order], range(1, len(edges) - 1))
    for part, rows in enumerate(np.split(order, cuts)):
        if len(rows):
            piece = pa.RecordBatch.from_struct_array(reordered(whole, rows)).serialize()
            writer.add(part, piece, int(weights[rows].sum()))


def _read(source: SpillPart, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    for number in range(source.first, source.stop):
        for piece in spill_file.pieces(storage.join(source.folder, str(number)), source.part):
            yield pa.ipc.read_record_batch(pa.py_buffer(piece), schema)


def _numbers(batch: pa.RecordBatch, name: str) -> Ints:
    return arrays.bytes_of(batch.column(name)).view(np.int64)
