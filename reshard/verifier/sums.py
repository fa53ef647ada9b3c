"""The tasks that hash rows, of a source or of shards, together with their places in the output."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from reshard import storage
from reshard.columnar.arrays import Ints
from reshard.columnar.hashing import combined, mix, row_hashes
from reshard.engine.pipeline import Pipeline
from reshard.model.frozen import frozen
from reshard.model.manifest import Shard
from reshard.model.selection import Selection
from reshard.model.slices import Run
from reshard.model.tasks import Report
from reshard.verifier.shards import decoded, open_shard

ZOOM = 65_536  # A range that differs is cut into this many parts to find the first wrong row.


@frozen
class Summing:
    """A task's input: either runs of the source, or shards with the places of their first rows."""

    edges: tuple[int, ...]
    selection: Selection
    split: str
    rows: int  # The rows of the split that a shuffle moves.
    runs: tuple[Run, ...] = ()
    root: str = ""
    shards: tuple[tuple[int, Shard], ...] = ()


@frozen
class Row:
    place: str
    cells: dict[str, tuple[int, str]]  # Each column's hash, and the start of its value.


@dataclass
class _Rows:
    batch: pa.RecordBatch
    places: Ints
    path: str
    positions: Ints  # The rows' positions in the file that they were read from.


def sums(request: Summing, report: Report) -> list[tuple[int, int]]:
    """Add up the rows' hashes for each range in which this task has rows."""
    edges = np.array(request.edges)
    totals = np.zeros(len(edges) + 1, np.uint64)  # The two ends take rows outside the edges.
    for found in _rows(request, report):
        hashes = mix(
            combined(found.batch.columns) + mix(found.places.astype(np.uint64) + np.uint64(1))
        )
        np.add.at(totals, np.searchsorted(edges, found.places, "right"), hashes)
    return [(index, int(totals[index + 1])) for index in np.flatnonzero(totals[1:-1]).tolist()]


def rows(request: Summing, report: Report) -> list[Row]:
    """Describe the row at the first edge, if this task has it."""
    described = []
    for found in _rows(request, report):
        for index in np.flatnonzero(found.places == request.edges[0]).tolist():
            row = found.batch.slice(index, 1)
            cells = {name: _cell(row.column(name)) for name in row.schema.names}
            described.append(
                Row(f"{storage.show(found.path)}, row {found.positions[index]:,}", cells)
            )
    return described


def _cell(array: pa.Array) -> tuple[int, str]:
    try:
        text = repr(array[0].as_py())
    except (ValueError, OverflowError):  # The value is a time that Python's types cannot hold.
        text = array.to_string(skip_new_lines=True)
    return int(row_hashes(array)[0]), text if len(text) <= 60 else f"{text[:57]}..."


def _rows(request: Summing, report: Report) -> Iterator[_Rows]:
    for found in _of_source(request, report) if request.runs else _of_output(request):
        report(found.batch.nbytes)
        if found.batch.num_rows:
            yield found


def _of_output(request: Summing) -> Iterator[_Rows]:
    for origin, shard in request.shards:
        path, row = storage.join(request.root, shard.path), 0
        with open_shard(path) as source:
            for batch in decoded(source, shard):
                positions = np.arange(row, row + batch.num_rows)
                yield _Rows(batch, origin + positions, path, positions)
                row += batch.num_rows


def _of_source(request: Summing, report: Report) -> Iterator[_Rows]:
    pipeline = Pipeline(request.selection, report)
    shuffle = pipeline.order(request.rows)
    start, stop, wanted = request.edges[0], request.edges[-1], None
    if stop - start <= ZOOM:
        wanted = (
            np.sort(shuffle.inverse(np.arange(start, stop))) if shuffle else np.arange(start, stop)
        )
    for run in (_narrowed(run, wanted) for run in request.runs):
        for part, origin in pipeline.numbered(run):
            indices = np.arange(origin, origin + part.batch.num_rows)
            yield _Rows(
                part.batch, shuffle(indices) if shuffle else indices, run.file.path, part.positions
            )


def _narrowed(run: Run, wanted: Ints | None) -> Run:
    if wanted is None:
        return run
    starts = np.array(run.origins)
    stops = starts + [block.rows for block in run.file.blocks]
    return run.only(
        np.flatnonzero(wanted.searchsorted(starts) < wanted.searchsorted(stops)).tolist()
    )
