"""Reading just a few columns of a split, for a task that looks at values and changes no row."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from reshard.engine.pipeline import Pipeline, step_from
from reshard.engine.rows import Rows
from reshard.engine.step import ColumnReading
from reshard.model.catalog import Block, Catalog, SourceFile
from reshard.model.options import Needs
from reshard.model.schema import DataType
from reshard.model.selection import Selection, only_for_reading, selection_for
from reshard.model.tasks import Report
from reshard.model.units import MIB

_PLACES = 16  # A sample has a run of rows from each of so many places.
_MOST_BLOCKS = 64  # The longest such run.
_STREAM_BYTES = 32 * MIB  # A file that can be read only from its start is sampled so far.


def rows_of(reading: ColumnReading, report: Report) -> Iterator[Rows]:
    pipeline = Pipeline(reading.selection, report)
    for file in reading.files:
        for rows in pipeline.rows(file, file.blocks):
            yield rows
            report(rows.block.bytes * len(rows) // max(1, rows.block.rows))


def only_columns(catalog: Catalog, split: str, columns: DataType) -> Selection:
    """Select these columns as the steps so far leave them, without the rows that are bad.

    Where no step has a say in them, the other columns are not read at all.
    """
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
    steps = [step_from(settings) for settings in catalog.steps]
    if any(
        f.steps_done or f.segment or any(s.affects(f) for s in steps) for f in catalog.splits[split]
    ):
        return selection
    names = tuple(columns.columns)
    options = replace(selection.options, columns=names, drop_columns=(), needs=Needs())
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
