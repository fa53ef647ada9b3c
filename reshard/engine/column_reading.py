"""Reading just a few columns of a split, for a task that looks at values and changes no row."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import TypeVar, get_type_hints

from typing_extensions import TypeVarTuple, Unpack

from reshard.engine.pipeline import Pipeline
from reshard.engine.rows import Rows
from reshard.engine.sharing import Share, by_blocks
from reshard.engine.step import Dataset
from reshard.model.catalog import Block, SourceFile
from reshard.model.frozen import frozen
from reshard.model.options import Needs
from reshard.model.schema import struct
from reshard.model.selection import Selection, only_for_reading, selection_for
from reshard.model.tasks import Report, Task, task_of
from reshard.model.units import MIB

R = TypeVar("R")
Ts = TypeVarTuple("Ts")
_PLACES = 16  # A sample has a run of rows from each of so many places.
_MOST_BLOCKS = 64  # The longest such run.
_STREAM_BYTES = 32 * MIB  # A file that can be read only from its start is sampled so far.


@frozen
class ColumnReading:
    """Some columns of some files, for one task to read."""

    files: tuple[SourceFile, ...]  # Each has only the blocks to read.
    selection: Selection

    def task(
        self,
        function: Callable[["ColumnReading", Unpack[Ts], Report], object],
        *settings: Unpack[Ts],
    ) -> Task:
        share = Share(dict(enumerate(self.files)))
        return task_of(function, (self, *settings), share.label, share.bytes)

    def rows(self, report: Report) -> Iterator[Rows]:
        pipeline = Pipeline(self.selection, report)
        for file in self.files:
            for rows in pipeline.rows(file, file.blocks):
                yield rows
                report(rows.block.bytes * len(rows) // max(1, rows.block.rows))


def readings_of(
    data: Dataset, split: str, columns: Iterable[str], files: Sequence[SourceFile] | None = None
) -> list[ColumnReading]:
    """Divide the reading of these columns into tasks. Without `files` it covers the split."""
    selection = _only_columns(data, split, columns)
    shares = by_blocks(dict(enumerate(data.catalog.splits[split] if files is None else files)))
    return [ColumnReading(tuple(share.files.values()), selection) for share in shares]


def sample_reading(
    data: Dataset, split: str, columns: Iterable[str], sample: Iterable[SourceFile]
) -> ColumnReading:
    return ColumnReading(tuple(sample), _only_columns(data, split, columns))


def survey(
    data: Dataset,
    stage: str,
    readings: Sequence[ColumnReading],
    function: Callable[[ColumnReading, Unpack[Ts], Report], R],
    *settings: Unpack[Ts],
) -> list[R]:
    """Return what the function gives for each reading and these settings. Workers run it."""
    tasks = []
    for reading in readings:
        made = reading.task(function, *settings)
        entry = data.cache.small_entry(stage, [made.function, made.argument], reading.files)
        tasks.append(replace(made, entry=entry))
    return data.cache.results(stage, tasks, get_type_hints(function)["return"])


def _only_columns(data: Dataset, split: str, names: Iterable[str]) -> Selection:
    """Select these columns as the steps so far leave them, without the rows that are bad.

    Where no step has a say in them, the other columns are not read at all.
    """
    catalog, columns = data.catalog, struct({name: data.columns.columns[name] for name in names})
    selection = replace(
        selection_for(catalog, split),
        options=replace(catalog.options, on_error="skip"),
        schemas=replace(catalog.schemas, output=columns),
        weight=None,
        readings={
            name: replace(own, options=replace(own.options, on_error="skip"))
            for name, own in catalog.readings.items()
        },
    )
    selection = only_for_reading(selection)
    files = catalog.splits[split]
    if any(f.steps_done or f.segment or any(s.affects(f) for s in data.steps) for f in files):
        return selection
    options = replace(
        selection.options, columns=tuple(columns.columns), drop_columns=(), needs=Needs()
    )
    return replace(
        selection, options=options, schemas=replace(selection.schemas, read=columns), steps=()
    )


def sample_of(files: Sequence[SourceFile], least_rows: int) -> Iterator[SourceFile]:
    """Yield runs of blocks from places all over the files, with about `least_rows` at each.

    A stream gives the same sample whether or not it has a copy.
    """
    blocks: list[tuple[SourceFile, Block]] = []
    for file in files:
        size = 0
        for block in file.blocks:
            if block.rows and (size < _STREAM_BYTES or not (file.is_stream or file.copy)):
                blocks.append((file, block))
            size += block.bytes
    chosen: dict[int, int] = {}  # It maps the index of a block to that of its place's first block.
    for start in sorted({place * len(blocks) // _PLACES for place in range(_PLACES)}):
        rows = 0
        for index in range(start, min(start + _MOST_BLOCKS, len(blocks))):
            if rows < least_rows:
                chosen.setdefault(index, start)
            rows += blocks[index][1].rows

    def run_of(index: int) -> tuple[int, int | None]:
        file, _ = blocks[index]
        return id(file), None if file.is_stream else chosen[index]  # A stream is read only once.

    for _, run in groupby(sorted(chosen), run_of):
        own = [blocks[index] for index in run]
        yield own[0][0].but(blocks=tuple(block._replace(size_runs=()) for _, block in own))
