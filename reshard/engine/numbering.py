"""Reading a split's rows with their numbers, for the steps that make masks."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from reshard import storage
from reshard.columnar.arrays import Ints
from reshard.engine.pipeline import Pipeline
from reshard.engine.segments import read_shared
from reshard.engine.sharing import TASK_BYTES
from reshard.engine.step import Rows
from reshard.errors import StorageError
from reshard.exchange import levels
from reshard.exchange.spill_file import DAMAGED
from reshard.model import serial
from reshard.model.catalog import Catalog
from reshard.model.selection import Selection, selection_for
from reshard.model.slices import Order, Run, label_of, size_of
from reshard.model.tasks import Report

_ROW_COST = 48  # A row, however short, is about as much work as so many bytes.
_FEW_TASKS = 16  # Each task opens its files anew, so only a large dataset gets more tasks.


@dataclass(frozen=True)
class Stretch:
    """The consecutive blocks of one split that one task reads."""

    runs: tuple[Run, ...]
    selection: Selection
    sizes_path: str  # Where the task leaves the bytes that it saw in each block.

    @property
    def label(self) -> str:
        return label_of(self.runs)

    @property
    def bytes(self) -> int:
        return size_of(self.runs)

    def read(
        self, columns: Sequence[str] | None, measure: Callable[[Rows], Ints], report: Report
    ) -> Iterator[tuple[Rows, Ints, Ints]]:
        """Yield batches that have at least these columns, with each row's number and size."""
        whole, totals = Pipeline(self.selection, report), Counter[int]()
        narrow = whole.narrowed(columns) if columns else whole
        for run in self.runs:
            pipeline = narrow if whole.may_narrow(run.file) else whole
            origins = dict(zip((b.start for b in run.file.blocks), run.origins, strict=True))
            numbers = dict(origins)
            for rows in pipeline.before_step(len(pipeline.steps), run.file):
                if len(rows):
                    block, sizes = rows.block, measure(rows)
                    yield rows, numbers[block.start] + np.arange(len(rows)), sizes
                    numbers[block.start] += len(rows)
                    totals[origins[block.start]] += int(sizes.sum())
                    report(block.bytes * len(rows) // block.rows)
        store = storage.store_for(self.sizes_path)
        store.write(self.sizes_path, serial.seal(dict(totals)), sync=False)


class Numbering:
    """It cuts splits into stretches by their content, so a resumed job gets the same ones."""

    def __init__(self, catalog: Catalog, folder: str) -> None:
        self._catalog, self._path = catalog, partial(storage.join, folder)
        self._sizes_paths: list[str] = []

    def stretches(self, split: str) -> list[Stretch]:
        catalog = self._catalog
        size = catalog.bytes(split)
        work = size + _ROW_COST * catalog.rows(split)
        each = max(levels.task_bytes(work), min(work // _FEW_TASKS, TASK_BYTES))
        batches = Order(catalog.splits[split]).batched(each * size // work)
        selection = selection_for(catalog, split)
        found = [
            Stretch(runs, selection, self._path(f"{split}-{index}"))
            for index, runs in enumerate(batches)
        ]
        if split == "train":
            self._sizes_paths = [stretch.sizes_path for stretch in found]
        return found

    def sizes(self) -> dict[int, int]:
        """Return the bytes that tasks saw in each block of train, by its first row's number."""
        try:
            parts = storage.side_by_side(read_shared, self._sizes_paths)
        except StorageError as error:
            raise StorageError.of([replace(error.findings[0], code=DAMAGED)]) from None
        return {k: v for part in parts for k, v in serial.decode(dict[int, int], part).items()}
