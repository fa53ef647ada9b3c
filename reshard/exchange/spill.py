"""The workers' side of an exchange: scattering rows to spill files, and gathering a bucket."""

import tempfile
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from reshard import storage
from reshard.caching.receipts import new_file
from reshard.columnar import arrays
from reshard.columnar.arrays import Ints
from reshard.columnar.reordering import reordered
from reshard.errors import StorageError
from reshard.exchange import spill_file
from reshard.model.frozen import frozen
from reshard.model.tasks import Report, call
from reshard.model.units import MIB

BUFFER_BYTES = 48 * MIB
ROW_OVERHEAD = 16  # The bytes of a row's place and weight.


@frozen
class Target:
    """One spill file to write."""

    path: str
    edges: tuple[int, ...]  # The places at which its parts start, and the last one ends.
    buffer_bytes: int  # So many bytes of rows are held before they are written.


@frozen
class SpillPart:
    """The same part of several spill files, which holds their rows in one range of places."""

    folder: str
    first: int  # The files are numbered from here up to `stop`.
    stop: int
    part: int


@frozen
class Bucket:
    """A part of the last level, which is small enough to sort in memory."""

    part: SpillPart
    weight: int  # The total weight of its rows.


class Spilled(NamedTuple):
    rows: pa.Array  # Those of one exchange all have the same type.
    places: Ints
    weights: Ints

    @classmethod
    def of_numbers(cls, places: Ints, weights: Ints, *fields: Ints) -> "Spilled":
        names = list(map(str, range(len(fields))))
        rows = pa.StructArray.from_arrays(list(map(arrays.from_numpy, fields)), names)
        return cls(rows, places, weights)

    def numbers(self) -> list[Ints]:
        """Return the fields that `of_numbers` was given."""
        return list(map(int64_of, self.rows.flatten()))


def int64_of(values: pa.Array) -> Ints:
    return arrays.bytes_of(values).view(np.int64)


def scatter(function: str, argument: Any, target: Target, report: Report) -> list[int]:
    """Write what a task's function yields to a spill file, unless that is there already.

    Returns the weight of each part.
    """
    with suppress(StorageError):
        return spill_file.weights_of(target.path)
    batches = (
        pa.record_batch([rows, *map(arrays.from_numpy, numbers)], ["row", "place", "weight"])
        for rows, *numbers in call(function, argument, report)
    )
    with (
        new_file(target.path) as file,
        tempfile.TemporaryFile() if storage.is_remote(target.path) else nullcontext() as draft,
    ):
        writer = spill_file.Writer(file, len(target.edges) - 1, draft)
        for batch in _buffered(batches, report, target.buffer_bytes):
            _partition(batch, target.edges, writer)
            del batch  # It must be freed before the buffer fills again.
        return writer.close()


def send_again(source: SpillPart, report: Report) -> Iterator[Spilled]:
    for batch in _read(source):
        yield _spilled(batch)
        report(batch.nbytes)


def in_parts(bucket: Bucket, size: int, report: Report) -> Iterator[Spilled]:
    """Yield a bucket's rows about `size` bytes at a time, in the order in which they were sent."""
    return map(_spilled, _buffered(_read(bucket.part), report, size))


def _spilled(batch: pa.RecordBatch) -> Spilled:
    return Spilled(batch["row"], int64_of(batch["place"]), int64_of(batch["weight"]))


def _buffered(
    batches: Iterator[pa.RecordBatch], report: Report, enough: int
) -> Iterator[pa.RecordBatch]:
    held: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        held.append(batch)
        size += batch.nbytes
        report(0)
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
    _, places, weights = _spilled(batch)
    parts = (np.searchsorted(edges, places, "right") - 1).astype(np.uint16)
    order, whole = np.argsort(parts, kind="stable"), batch.to_struct_array()
    cuts = np.searchsorted(parts[order], range(1, len(edges) - 1))
    for part, rows in enumerate(np.split(order, cuts)):
        if len(rows):
            piece = pa.RecordBatch.from_struct_array(reordered(whole, rows))
            writer.add(part, piece, int(weights[rows].sum()))


def _read(source: SpillPart) -> Iterator[pa.RecordBatch]:
    for number in range(source.first, source.stop):
        yield from spill_file.batches(storage.join(source.folder, str(number)), source.part)
