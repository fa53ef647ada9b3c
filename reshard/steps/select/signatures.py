"""Keeping web pages, empty files and local paths out of the media that every job writes.

A job that fails on a bad row has no need to count such rows first, so it reads its media only once.
It then meets them as it writes, and the read-back looks at the row groups that are copied.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from reshard.columnar.media import holds_media
from reshard.columnar.media_cells import Doubts, MediaCell, with_base_names
from reshard.columnar.media_faults import certain_fault
from reshard.engine.step import Context, Preparation, Rows, Step
from reshard.model import serial
from reshard.model.catalog import SourceFile
from reshard.model.columns import Columns
from reshard.model.options import Options
from reshard.model.schema import DataType
from reshard.steps.select.check_media import without_broken


@dataclass(frozen=True)
class CheckSignatures(Step):
    name = "check signatures"
    changes_values = False  # The read-back refuses a copy in which this step would change one.

    columns: dict[str, DataType] = field(default_factory=dict)
    is_counted_first: bool = False

    @classmethod
    def wanted(cls, options: Options) -> list[Step]:
        return [cls()]

    def reads(self) -> list[str]:
        return list(self.columns) if self.is_counted_first else []

    def affects(self, file: SourceFile) -> bool:
        return self.is_counted_first

    def prepare(self, work: Preparation) -> None:
        is_kept, options = Columns(work.options).is_kept, work.options
        computed = {column for column, _ in options.add}
        columns = {
            name: kind
            for name, kind in work.catalog.schemas.output.fields
            if holds_media(kind) and (is_kept(name) or name in computed)
        }
        if not columns:
            return
        work.add(CheckSignatures(columns, work.is_scan or options.on_error == "skip"))
        if work.is_scan:  # `convert` has its doubts from the read-back.
            doubts = Doubts()
            for summary in work.count():
                doubts.add(serial.from_plain(Doubts, summary))
            work.note(*doubts.warnings())

    def apply(self, batches: Iterator[Rows], context: Context) -> Iterator[Rows]:
        context.summary = doubts = Doubts()

        def fault(rows: Rows, cell: MediaCell) -> str | None:
            if not (found := certain_fault(cell.data)):
                doubts.see(cell, rows.place)
            return found

        for rows in batches:
            # A pass that only counts may have left these columns unread.
            columns = {k: v for k, v in self.columns.items() if k in rows.batch.schema.names}
            rows = without_broken(rows, columns, partial(fault, rows), context)
            for name, kind in columns.items():
                rows = rows.with_column(name, with_base_names(rows.batch.column(name), kind))
            yield rows
