"""Counting rows while decoding only the columns that the steps look at.

Rows that lack their other columns cannot be measured. So a task reads its first blocks with all
columns, as a sample of the rows that the steps keep and of those that they drop. The size of each
later block is then divided between its kept and dropped rows as the sample suggests.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

import pyarrow as pa

from reshard.columnar.arrays import row_sizes
from reshard.engine.pipeline import Pipeline
from reshard.engine.rows import Rows
from reshard.model.catalog import Block, SourceFile
from reshard.model.units import MIB

SAMPLE_BYTES = 4 * MIB
LEAST_ROWS = 256  # If the steps keep fewer rows of the sample, every row is measured.


@dataclass
class _Total:
    rows: int = 0
    bytes: int = 0

    def add(self, batch: pa.RecordBatch, columns: list[str]) -> None:
        self.rows += batch.num_rows
        self.bytes += int(row_sizes(batch.select(columns)).sum())


class NarrowReader:
    """Reads the files of one task. Each batch must pass the steps before the next one is read."""

    def __init__(self, pipeline: Pipeline) -> None:
        weight_column = (pipeline.selection.weight or ())[:1]
        self._whole, self._narrow = pipeline, pipeline.narrowed(weight_column)
        self._narrow_columns = list(self._narrow.selection.schemas.read.columns)
        self._output_columns = list(pipeline.selection.schemas.output.columns)
        self._bytes_to_sample = SAMPLE_BYTES
        self._is_sampling = False
        self.is_narrow = False  # Whether the latest batch lacks some columns.
        # These describe the sample: all its rows, those that were kept, and their narrow columns.
        self._all, self._kept, self._kept_narrow = _Total(), _Total(), _Total()
        self._catalog_bytes = 0.0  # The size that the catalog gives for all the sample's rows.

    def read(self, file: SourceFile) -> Iterator[Rows]:
        self.is_narrow, blocks = False, file.blocks
        if not self._may_narrow(file):
            yield from self._whole.read(file, blocks)
            return
        starts = accumulate((block.bytes for block in blocks[:-1]), initial=0)
        if count := sum(start < self._bytes_to_sample for start in starts):
            self._is_sampling = True
            yield from self._whole.read(file, blocks[:count])
            self._is_sampling = False
            self._bytes_to_sample -= sum(block.bytes for block in blocks[:count])
        if blocks[count:]:
            saves_much = self._kept_narrow.bytes < self._kept.bytes / 4
            self.is_narrow = self._kept.rows >= LEAST_ROWS and saves_much
            yield from (self._narrow if self.is_narrow else self._whole).read(file, blocks[count:])

    def see_input(self, rows: Rows) -> None:
        """Take note of rows that are about to go through the steps that are being counted."""
        if self._is_sampling:
            self._all.add(rows.batch, self._output_columns)
            self._catalog_bytes += len(rows) * rows.block.bytes / rows.block.rows

    def see_kept(self, rows: Rows) -> None:
        """Take note of rows that those steps have kept."""
        if self._is_sampling:
            self._kept.add(rows.batch, self._output_columns)
            self._kept_narrow.add(rows.batch, self._narrow_columns)

    def kept_bytes(self, block: Block, kept_rows: int) -> int:
        """Estimate the size of the rows that the steps keep of a block."""
        kept_mean = dropped_mean = self._kept.bytes / self._kept.rows
        if dropped_rows := self._all.rows - self._kept.rows:
            dropped_mean = (self._all.bytes - self._kept.bytes) / dropped_rows
        kept, dropped = kept_rows * kept_mean, max(0, block.rows - kept_rows) * dropped_mean
        # The catalog's sizes are estimates too, and the sample shows how far off they are.
        correction = self._all.bytes / self._catalog_bytes
        return max(kept_rows, round(block.bytes * correction * kept / (kept + dropped)))

    def _may_narrow(self, file: SourceFile) -> bool:
        whole = self._whole
        is_weighed_by_bytes = whole.selection.weight == ()
        reads_all = any(step.reads() is None for step in whole.steps)
        is_exact_needed = is_weighed_by_bytes or reads_all or file.parts
        return bool(self._narrow_columns) and whole.may_narrow(file) and not is_exact_needed
