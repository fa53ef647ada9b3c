"""What `--map` and `--filter` share: recording the function, sending it out, and batching rows."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from reshard import storage
from reshard.engine.rows import Context, Rows, by_halves
from reshard.engine.step import Dataset, UserStep
from reshard.errors import DataError, Finding, ReshardError, UsageError
from reshard.model.declarations import Resource
from reshard.model.units import listed


class FunctionFailed(Exception):
    """The function raised, or returned a value that cannot be stored.

    Its text goes into the output's log, and its `detail` only to the terminal.
    """

    def __init__(self, reason: str, detail: str = "", trace: str | None = None) -> None:
        super().__init__(reason)
        self.detail, self.trace = detail, trace


def identities(
    flag: str, recorded: Sequence[Resource], given: Sequence[Any]
) -> tuple[Resource, ...]:
    """Name and hash the `given` functions. A manifest or a plan may have `recorded` some."""
    if recorded and not given:
        raise UsageError(
            f"These rows come from {listed([each.name for each in recorded])}, and code "
            "never runs just because a manifest or a plan names it.",
            f"Give the same function again with {flag}, or the --spec that names it.",
        )
    if not given:
        return ()
    from reshard.steps.user_code.identity import identity_of  # Its imports are slow.

    return tuple(identity_of(flag, function) for function in given)


def shared_code(flag: str, given: Any, identity: Resource, data: Dataset) -> str:
    """Put the function where the workers can load it, and return its path."""
    from reshard.steps.user_code.loading import find

    return data.share(pickle.dumps(find(flag, given)), identity.xxh3_128)


def called(
    batches: Iterator[Rows],
    function: Callable[[Rows], pa.RecordBatch],
    step: UserStep,
    context: Context,
) -> Iterator[tuple[Rows, pa.RecordBatch]]:
    """Yield batches of rows with the function's results. A row that it fails on is a bad row."""
    name = step.function.name

    def call(rows: Rows) -> pa.RecordBatch:
        context.report(0)
        return context.memo.by_batch(rows, function)

    def reject(row: Rows, error: FunctionFailed) -> None:
        context.reject(row, 0, f"{name} {error}", error.detail, error.trace)

    for rows in _windows(batches, step.batch_size):
        try:
            results = list(by_halves(rows, call, FunctionFailed, reject))
        except FunctionFailed as error:
            detail = f" ({error.detail})" if error.detail else ""
            raise _batch_failure(rows, f"{name} {error}{detail}", error.trace) from None
        yield from results


def _windows(batches: Iterator[Rows], size: int) -> Iterator[Rows]:
    """Batch rows by fixed ranges of positions in their file, whatever pieces they were read in."""
    pieces = (piece for rows in batches if len(rows) for piece in _cut_at_windows(rows, size))
    for _, group in groupby(pieces, lambda rows: (rows.file.name, rows.positions[0] // size)):
        parts = list(group)
        batch = pa.concat_batches([part.batch for part in parts])
        whole = replace(
            parts[0], batch=batch, positions=np.concatenate([p.positions for p in parts])
        )
        # An earlier function may have made several rows of one.
        yield from (whole.slice(start, start + size) for start in range(0, len(whole), size))


def _cut_at_windows(rows: Rows, size: int) -> Iterator[Rows]:
    cuts = (np.flatnonzero(np.diff(rows.positions // size)) + 1).tolist()
    return (rows.slice(start, stop) for start, stop in pairwise([0, *cuts, len(rows)]))


def _batch_failure(rows: Rows, failure: str, trace: str | None) -> ReshardError:
    path, span = storage.show(rows.file.path), f"{rows.positions[0]:,} to {rows.positions[-1]:,}"
    message = f"{path}, rows {span}: {failure}, though it fails on none of those rows alone."
    fix = "Make its result for a row independent of the others in the batch."
    return DataError.of([Finding("bad-row", "error", message, fix, path, traceback=trace)])
