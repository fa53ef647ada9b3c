"""The batches of rows that pass from step to step, and what a step may use as it works on them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from reshard import storage
from reshard.caching.dependencies import Observer
from reshard.columnar import arrays
from reshard.columnar.arrays import Ints
from reshard.columnar.json_rows import as_json_line
from reshard.errors import DataError
from reshard.formats.rejects import Reject
from reshard.model.catalog import Block, SourceFile
from reshard.model.frozen import frozen
from reshard.model.selection import Selection
from reshard.model.tasks import Report

Mask = NDArray[np.bool_]
R = TypeVar("R")
E = TypeVar("E", bound=Exception)


@frozen
class Rows:
    """Consecutive rows of one block, as they pass from step to step."""

    file: SourceFile
    block: Block
    batch: pa.RecordBatch
    # The number that each row has in its source file. Without `file.has_positions` they only rise.
    positions: Ints
    weights: Ints | None = None  # What each row weighs under `--balance`, set after the last step.

    def __len__(self) -> int:
        return len(self.positions)

    def position(self, index: int) -> int | None:
        """Return the number that a row has in its source file, or None if that is unknown."""
        return int(self.positions[index]) if self.file.has_positions else None

    def place(self, index: int) -> str:
        """Return the file and the number of a row, for a message."""
        path, position = storage.show(self.file.path), self.position(index)
        return f"{path}, " + ("a row that --map made" if position is None else f"row {position:,}")

    def only(self, keep: Mask) -> "Rows":
        if keep.all():
            return self
        batch = self.batch.filter(arrays.from_numpy(keep))
        return replace(self, batch=batch, positions=self.positions[keep])

    def slice(self, start: int, stop: int) -> "Rows":
        return replace(self, batch=self.batch[start:stop], positions=self.positions[start:stop])

    def with_column(self, name: str, values: pa.Array) -> "Rows":
        """Replace the column of this name, or else add it at the end."""
        index = self.batch.schema.get_field_index(name)
        if index < 0:
            return replace(self, batch=self.batch.append_column(name, values))
        return replace(self, batch=self.batch.set_column(index, name, values))


class Memo:
    """Where a costly step computes its results. Under `--cache`, `memo.py` keeps them."""

    def by_row(
        self, rows: Rows, values: pa.Array, compute: Callable[[Rows], pa.Array], column: str = ""
    ) -> pa.Array:
        """Return a result for each row, where that depends only on the row's own value.

        A costly step that yields these very rows with the results in a `column` names it, and they
        are then stored only once.
        """
        return compute(rows)

    def by_batch(self, rows: Rows, compute: Callable[[Rows], pa.RecordBatch]) -> pa.RecordBatch:
        """Return a result that may depend on all the rows and columns of the batch."""
        return compute(rows)

    def observer(self, search_path: Sequence[str]) -> Observer | None:
        """Return what must watch a user's function, whose imports are found in these folders."""
        return None


@dataclass
class Context:
    """What a step may use while a worker runs it.

    This class serves rows that were counted before, whose bad rows are known and logged.
    """

    selection: Selection
    report: Report  # A step calls it with 0 as a sign of life during long work.
    keeps_rejected: bool = False
    summary: Any = None  # A step may set it to JSON data, for `Dataset.summaries`.
    memo: Memo = field(default_factory=Memo)

    def log_dropped(self, lines: str) -> None:
        """Add lines to the log of dropped rows."""

    def reject(
        self, rows: Rows, index: int, reason: str, detail: str = "", traceback: str | None = None
    ) -> None:
        """Record a bad row, which the step then leaves out. It may raise DataError instead.

        The `reason` goes into the output's log, so only the `detail` may quote a value or a path.
        """
        data = as_json_line(rows.batch, index) if self.keeps_rejected else None
        reject = Reject(rows.position(index), reason, data=data, detail=detail, traceback=traceback)
        self.record(rows.file, reject)

    def reject_all(self, rows: Rows, is_bad: Mask, reason: str) -> None:
        for index in np.flatnonzero(is_bad).tolist():
            self.reject(rows, index, reason)

    def reject_each(self, rows: Rows, faults: Mapping[int, Sequence[str]]) -> Mask:
        """Reject rows by their indices, each with a reason and a detail. Return which rows stay."""
        keep = np.ones(len(rows), np.bool_)
        for index, (reason, detail) in sorted(faults.items()):
            self.reject(rows, index, reason, detail)
            keep[index] = False
        return keep

    def record(self, file: SourceFile, reject: Reject) -> None:
        if self.selection.of(file.source).options.on_error == "fail":
            raise DataError.of([reject.finding(file)])


def numbered(batches: Iterable[Rows], key: str) -> Iterator[tuple[Rows, Ints]]:
    """Yield the rows with their numbers, which count on from their block's offset for this key."""
    block, start = None, 0
    for rows in batches:
        if rows.block is not block:
            block, start = rows.block, dict(rows.block.offsets).get(key, 0)
        yield rows, np.arange(start, start + len(rows))
        start += len(rows)


def by_halves(
    rows: Rows, compute: Callable[[Rows], R], failure: type[E], reject: Callable[[Rows, E], None]
) -> Iterator[tuple[Rows, R]]:
    """Yield runs of the rows with their results, and `reject` each row that fails by itself.

    A failure that no single row causes is raised again.
    """
    try:
        result = compute(rows)
    except failure as raised:
        error = raised  # Retrying inside this block would chain the later failures to this one.
    else:
        yield rows, result
        return
    if len(rows) <= 1:
        reject(rows, error)
        return
    middle = len(rows) // 2
    halves = (rows.slice(0, middle), rows.slice(middle, len(rows)))
    parts = [part for half in halves for part in by_halves(half, compute, failure, reject)]
    if sum(len(part) for part, _ in parts) == len(rows):
        raise error
    yield from parts
