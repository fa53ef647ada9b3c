"""The one way from files to the output's rows: read them, and apply the steps that remain.

Counting, writing, repairing and verifying all get their rows here, so they cannot disagree.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from reshard.columnar import arrays
from reshard.columnar.conform import conform
from reshard.columnar.permutation import Shuffle
from reshard.columnar.types import to_schema
from reshard.engine.paths import weights_at
from reshard.engine.reading import Conformer
from reshard.engine.rows import Context, Rows
from reshard.engine.segments import read_segment
from reshard.engine.step import LayoutStep, step_from
from reshard.formats import tiny_files
from reshard.formats.base import Batch, Reading
from reshard.formats.registry import line_reader_for, reader_for
from reshard.model.catalog import Block, SourceFile
from reshard.model.columns import Columns
from reshard.model.schema import struct
from reshard.model.selection import Selection
from reshard.model.slices import Run
from reshard.model.tasks import Report


class Pipeline:
    def __init__(self, selection: Selection, report: Report = lambda _: None) -> None:
        self.selection, self.steps = selection, [step_from(each) for each in selection.steps]
        self.schema = to_schema(selection.schemas.output)
        self.context = Context(selection, report)
        self._readers: dict[str, tuple[Reading, Conformer]] = {}

    def _reader(self, file: SourceFile) -> tuple[Reading, Conformer]:
        if file.source not in self._readers:
            own = self.selection.of(file.source)
            reading = Reading(own.options, own.schemas, own.careful, self.context.report)
            self._readers[file.source] = reading, Conformer(own, self.context.record)
        return self._readers[file.source]

    def keeps_values(self, file: SourceFile) -> bool:
        """Return whether each row that comes from the file has the values that it has there."""
        is_altered = any(step.affects(file) and not step.keeps_values for step in self.steps)
        return not (is_altered or file.segment or file.parts or file.constants)

    def may_narrow(self, file: SourceFile) -> bool:
        """Return whether the file's rows are the same when only some of its columns are decoded."""
        is_parsed = file.format in self.selection.schemas.parsing
        has_own_options = file.source in self.selection.readings
        is_altered = not all(step.keeps_values for step in self.steps)
        return not (is_parsed or has_own_options or file.segment or is_altered)

    def order(self, rows: int) -> Shuffle | None:
        """Return the place that each of the split's first `rows` moves to, if a step moves them."""
        layouts = (step for step in self.steps if isinstance(step, LayoutStep))
        return next(
            filter(None, (step.order(self.selection.split, rows) for step in layouts)), None
        )

    def narrowed(self, columns: Iterable[str]) -> "Pipeline":
        """Return a pipeline that decodes only these columns and those that its steps consult."""
        selection, options = self.selection, self.selection.options
        consulted = [name for step in self.steps for name in step.reads() or ()]
        names = Columns(options).columns_in(consulted) | set(columns)
        read = struct({name: kind for name, kind in selection.schemas.read.fields if name in names})
        needs = replace(options.needs, all_columns=False, columns=())
        options = replace(options, columns=tuple(read.columns), drop_columns=(), needs=needs)
        schemas = replace(selection.schemas, read=read)
        return Pipeline(replace(selection, options=options, schemas=schemas), self.context.report)

    def read(self, file: SourceFile, blocks: Sequence[Block]) -> Iterator[Rows]:
        """Yield the rows as they are before the first step that the file has not been through."""
        if file.segment:
            return read_segment(file, blocks)
        if file.parts:
            index = file.steps_done - 1
            layout = self.steps[index]
            assert isinstance(layout, LayoutStep)
            return layout.assemble(file, blocks, partial(self.before_step, index))
        reading, conformer = self._reader(file)
        return conformer.rows(file, reader_for(file).read(file, blocks, reading))

    def before_step(self, index: int, file: SourceFile) -> Iterator[Rows]:
        """Yield the file's rows as they reach the step of this index, with all their columns."""
        stream = self.read(file, file.blocks)
        for step in self.steps[file.steps_done : index]:
            stream = step.apply(stream, self.context)
        return stream

    def rows(
        self, file: SourceFile, blocks: Sequence[Block], batches: Iterator[Batch] | None = None
    ) -> Iterator[Rows]:
        """Yield the output's rows. A caller that has read the blocks itself gives `batches`."""
        stream = self._reader(file)[1].rows(file, batches) if batches else self.read(file, blocks)
        for step in self.steps[file.steps_done :]:
            stream = step.apply(stream, self.context)
        return map(self.finished, stream)

    def finished(self, rows: Rows) -> Rows:
        """Return rows that have been through every step with the output's columns, and weighed."""
        batch, weight = rows.batch, self.selection.weight
        if not batch.schema.equals(self.schema):
            columns = [conform(batch.column(each.name), each.type) for each in self.schema]
            batch = pa.RecordBatch.from_arrays(columns, schema=self.schema)
        if weight is None:
            return replace(rows, batch=batch)
        weights = weights_at(rows, weight) if weight else arrays.row_sizes(batch)
        return replace(rows, batch=batch, weights=weights)

    def numbered(
        self, run: Run, weighted: bool = False, batches: Iterator[Batch] | None = None
    ) -> Iterator[tuple[Rows, int]]:
        """Yield a run's rows, each batch with the split's rows, or weight, before it."""
        if not run.origins:
            return
        origins = dict(zip((block.start for block in run.file.blocks), run.origins, strict=True))
        for rows in self.rows(run.file, run.file.blocks, batches):
            yield rows, origins[rows.block.start]
            weights = rows.weights if weighted else None
            origins[rows.block.start] += len(rows) if weights is None else int(weights.sum())

    def across(self, runs: Iterable[Run], weighted: bool = False) -> Iterator[tuple[Rows, int]]:
        """As `numbered`, but it may read several tiny files as one."""
        # Renaming takes a batch to have the keys of one file.
        by_file = weighted or bool(self.selection.options.rename)
        by_file = by_file or any(step.uses_origin for step in self.steps)
        for group in ([run] for run in runs) if by_file else tiny_files.in_groups(runs):
            if len(group) == 1:
                yield from self.numbered(group[0], weighted)
                continue
            whole, files = tiny_files.as_one(group), [run.file for run in group]
            batches = line_reader_for(whole.file).read_as_one(
                whole.file, files, self._reader(whole.file)[0]
            )
            yield from self.numbered(whole, weighted, batches)
