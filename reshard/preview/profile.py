"""`scan --profile`: what each column weighs, from one pass over every selected row."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pyarrow as pa

from reshard.columnar import arrays
from reshard.columnar.arrays import Ints
from reshard.engine.pipeline import Pipeline
from reshard.model.catalog import Catalog
from reshard.model.frozen import frozen
from reshard.model.schema import DataType
from reshard.model.selection import Selection, selection_for
from reshard.model.slices import Order, Run, label_of, size_of
from reshard.model.tasks import Report, Runner, task_of
from reshard.model.units import MIB

TASK_BYTES = 64 * MIB
TASKS_PER_WORKER = 16  # Each task returns histograms, so their number must not grow with the data.
KEPT_BITS = 8  # A length is rounded to so many bits, which bounds the size of a histogram.

Unit = Literal["characters", "items", "bytes"]


@frozen
class Lengths:
    """Of the values that are not null. A percentile above 256 is rounded down by under 1%."""

    unit: Unit
    min: int
    p50: int
    p90: int
    p99: int
    max: int


@frozen
class ColumnProfile:
    """One column of the output, over all splits."""

    name: str
    type: str
    decoded_bytes: int
    share: float  # Of all columns' decoded bytes, from 0 to 1.
    nulls: int
    lengths: Lengths | None  # None where values have a fixed width, or all are null.


@dataclass
class Tally:
    bytes: int = 0
    nulls: int = 0
    ends: tuple[int, ...] = ()  # The least and the greatest length.
    histogram: dict[int, int] = field(default_factory=dict)

    def add(self, other: "Tally") -> None:
        self.bytes += other.bytes
        self.nulls += other.nulls
        if ends := self.ends + other.ends:
            self.ends = min(ends), max(ends)
        for length, count in other.histogram.items():
            self.histogram[length] = self.histogram.get(length, 0) + count

    def percentile(self, percent: int) -> int:
        """The least length that this share of the values does not pass."""
        left = -(-sum(self.histogram.values()) * percent // 100)
        for length in sorted(self.histogram):
            left -= self.histogram[length]
            if left <= 0:
                break
        return max(length, self.ends[0])


def profile(catalog: Catalog, runner: Runner) -> tuple[ColumnProfile, ...]:
    """The columns in the schema's order. Bad rows are passed over: the scan reports them."""
    columns = catalog.schemas.output.fields
    if not columns:
        return ()
    catalog = replace(catalog, options=replace(catalog.options, on_error="skip"))
    share = sum(map(catalog.bytes, catalog.splits)) // (runner.width * TASKS_PER_WORKER)
    tasks = [
        task_of(tally_runs, (runs, selection_for(catalog, name)), label_of(runs), size_of(runs))
        for name, files in catalog.splits.items()
        for runs in Order(files).batched(max(TASK_BYTES, share))
    ]
    totals = [Tally() for _ in columns]
    for tallies in runner.run("profile", tasks, list[Tally]):
        for total, tally in zip(totals, tallies, strict=True):
            total.add(tally)
    whole = sum(total.bytes for total in totals) or 1
    return tuple(
        ColumnProfile(name, str(kind), it.bytes, it.bytes / whole, it.nulls, _lengths(it, kind))
        for (name, kind), it in zip(columns, totals, strict=True)
    )


def unit_of(kind: DataType) -> Unit | None:
    """What a value's length counts. An image's, like any struct's, is its decoded size."""
    if kind.item:
        return "items"
    if kind.name in ("string", "large_string", "json"):
        return "characters"
    return "bytes" if kind.name in ("binary", "large_binary", "struct") else None


def _lengths(tally: Tally, kind: DataType) -> Lengths | None:
    unit = unit_of(kind)
    if not unit or not tally.ends:
        return None
    p50, p90, p99 = map(tally.percentile, (50, 90, 99))
    return Lengths(unit, tally.ends[0], p50, p90, p99, tally.ends[1])


def tally_runs(runs: tuple[Run, ...], selection: Selection, report: Report) -> list[Tally]:
    pipeline = Pipeline(selection)
    units = [unit_of(kind) for _, kind in selection.schemas.output.fields]
    totals = [Tally() for _ in units]
    for run in runs:
        for part in pipeline.rows(run.file, run.file.blocks):
            for total, unit, column in zip(totals, units, part.batch.columns, strict=True):
                total.add(_tally(arrays.storage_of(column), unit))
            report(part.block.bytes * len(part.positions) // part.block.rows)
    return totals


def _tally(column: pa.Array, unit: Unit | None) -> Tally:
    tally = Tally(column.nbytes if len(column) else 0, column.null_count)
    if unit and column.null_count < len(column):
        lengths = value_lengths(column, unit)[arrays.valid_mask(column)]
        dropped = np.maximum(np.frexp(lengths)[1] - KEPT_BITS, 0)
        buckets, counts = np.unique(lengths >> dropped << dropped, return_counts=True)
        tally.ends = int(lengths.min()), int(lengths.max())
        tally.histogram = dict(zip(buckets.tolist(), counts.tolist(), strict=True))
    return tally


def value_lengths(column: pa.Array, unit: Unit) -> Ints:
    if unit == "characters":
        import pyarrow.compute as pc  # It is slow to import.

        counts = pc.utf8_length(column)
        return arrays.bytes_of(counts).view(str(counts.type)).astype(np.int64)
    if pa.types.is_struct(column.type):
        return arrays.row_sizes(pa.RecordBatch.from_arrays([column], ["column"]))
    return np.diff(arrays.offsets_of(column)).astype(np.int64)
