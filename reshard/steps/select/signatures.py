"""Keeping web pages, empty files and local paths out of the media that every job writes.

A job that fails on a bad row has no need to count such rows first, so it reads its media only once.
It then meets them as it writes, and the read-back looks at the row groups that are copied.
"""

from collections.abc import Iterator
from dataclasses import field
from functools import partial

from reshard.columnar.media import holds_media
from reshard.columnar.media_cells import Doubts, MediaCell, with_base_names
from reshard.columnar.media_faults import certain_fault
from reshard.engine.rows import Context, Rows
from reshard.engine.step import Counting, Dataset, Preparing, SelectStep, StepResult
from reshard.model.catalog import SourceFile
from reshard.model.columns import Columns
from reshard.model.frozen import frozen
from reshard.model.schema import DataType
from reshard.steps.select.check_media import faults_in


@frozen
class CheckSignatures(SelectStep):
    """It also cuts paths. The read-back refuses a copied row group in which it would cut one."""

    name = "check signatures"

    columns: dict[str, DataType] = field(default_factory=dict)
    is_counted_first: bool = False

    def reads(self) -> list[str]:
        return list(self.columns) if self.is_counted_first else []

    def affects(self, file: SourceFile) -> bool:
        return self.is_counted_first

    def prepare(self, data: Dataset) -> Preparing:
        is_kept, options = Columns(data.options).is_kept, data.options
        computed = {column for column, _ in options.add}
        columns = {
            name: kind
            for name, kind in data.output.fields
            if holds_media(kind) and (is_kept(name) or name in computed)
        }
        if not columns:
            return StepResult()
        yield StepResult(CheckSignatures(columns, data.is_scan or options.on_error == "skip"))
        doubts = Doubts()
        if data.is_scan:  # `convert` has its doubts from the read-back.
            data = yield Counting()
            for each in data.summaries(Doubts):
                doubts.add(each)
        return StepResult(findings=doubts.warnings())

    def apply(self, batches: Iterator[Rows], context: Context) -> Iterator[Rows]:
        context.summary = doubts = Doubts()

        def fault(rows: Rows, cell: MediaCell) -> str | None:
            if not (found := certain_fault(cell.data)):
                doubts.see(cell, rows.place)
            return found

        for rows in batches:
            # A pass that only counts may have left these columns unread.
            columns = {k: v for k, v in self.columns.items() if k in rows.batch.schema.names}
            rows = rows.only(
                context.reject_each(rows, faults_in(rows, columns, partial(fault, rows)))
            )
            for name, kind in columns.items():
                rows = rows.with_column(name, with_base_names(rows.batch.column(name), kind))
            yield rows
