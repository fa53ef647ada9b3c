"""Reading a split's rows with their numbers, for the steps that make masks."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import field, replace
from itertools import accumulate

import numpy as np
import pyarrow as pa
from typing_extensions import TypeVarTuple, Unpack

from reshard import storage
from reshard.caching.cache import Cache
from reshard.caching.receipts import new_file, note_use, write_receipt
from reshard.columnar.arrays import Ints
from reshard.engine.pipeline import Pipeline
from reshard.engine.rows import Rows
from reshard.engine.segments import batch_at, read_shared, write_batch, write_shared
from reshard.engine.step import Dataset, Step, step_from
from reshard.errors import StorageError
from reshard.exchange import levels
from reshard.exchange.spill import int64_of
from reshard.exchange.spill_file import DAMAGED
from reshard.model import serial
from reshard.model.catalog import Block, SourceFile
from reshard.model.frozen import frozen
from reshard.model.selection import Selection, only_for_reading, selection_for
from reshard.model.slices import MOST_FILES, Order, Run, in_groups, label_of, size_of
from reshard.model.tasks import Report, Task, task_of
from reshard.model.units import MIB
from reshard.storage.hashing import hash_file

_ROW_COST = 48  # A row, however short, is about as much work as so many bytes.
_RUN_WORK = 16 * MIB  # Under --cache, a file is divided by its own blocks alone, into such runs.


SIZE = "size"
Ts = TypeVarTuple("Ts")

_Found = Iterator[tuple[int, pa.RecordBatch]]  # Each batch comes with the index of its block.


@frozen
class KeptColumns:
    """The entry for what a step makes of the rows of one run."""

    entry: str
    path: str
    # Once it is written, it has each batch's block, and its start and stop in the file.
    spans: tuple[tuple[int, int, int], ...] = ()


@frozen
class Stretch:
    """The consecutive blocks of one split that one task reads."""

    runs: tuple[Run, ...]
    selection: Selection
    sizes_path: str  # Where the task leaves the bytes that it saw in each block.
    first: int  # The number of the split's first row.
    kept: dict[int, KeptColumns] = field(default_factory=dict)  # By the index of the run.

    def task(
        self, function: Callable[["Stretch", Unpack[Ts], Report], object], *settings: Unpack[Ts]
    ) -> Task:
        return task_of(function, (self, *settings), label_of(self.runs), size_of(self.runs))

    def read(
        self,
        columns: Sequence[str] | None,
        look: Callable[[Rows], pa.RecordBatch],
        report: Report,
    ) -> Iterator[tuple[pa.RecordBatch, Ints]]:
        """Yield what `look` makes of batches that have these columns, with each row's number.

        `look` gives a row for each row, whose column `SIZE` has the bytes that it looked at.
        """
        whole, totals = Pipeline(self.selection, report), Counter[int]()
        narrow = whole.narrowed(columns) if columns else whole
        for index, run in enumerate(self.runs):
            pipeline = narrow if whole.may_narrow(run.file) else whole
            found = _looked_at(run.file, pipeline, look)
            if kept := self.kept.get(index):
                found = _read_back(kept) if kept.spans else _stored(found, kept, report)
            numbers = list(run.origins)
            for block, batch in found:
                yield batch, self.first + numbers[block] + np.arange(len(batch))
                numbers[block] += len(batch)
                totals[run.origins[block]] += int(sizes_in(batch).sum())
                report(run.file.blocks[block].bytes * len(batch) // run.file.blocks[block].rows)
        write_shared(self.sizes_path, serial.encode(dict(totals)))


def sizes_in(batch: pa.RecordBatch) -> Ints:
    return int64_of(batch[SIZE])


def _looked_at(
    file: SourceFile, pipeline: Pipeline, look: Callable[[Rows], pa.RecordBatch]
) -> _Found:
    indices = {block.start: index for index, block in enumerate(file.blocks)}
    for rows in pipeline.before_step(len(pipeline.steps), file):
        if len(rows):
            yield indices[rows.block.start], look(rows)


def _stored(found: _Found, kept: KeptColumns, report: Report) -> _Found:
    spans = []
    with new_file(kept.path) as file:
        for block, batch in found:
            start = file.tell()
            write_batch(file, batch)
            spans.append((block, start, file.tell()))
            yield block, batch
    note_use(kept.entry)
    write_receipt(kept.entry, spans, {kept.path: hash_file(kept.path, lambda _: report(0))})


def _read_back(kept: KeptColumns) -> _Found:
    return ((block, batch_at(kept.path, start, stop)) for block, start, stop in kept.spans)


class Numbering:
    """It numbers train's rows from 0, and those of the other splits before that, below 0.

    It cuts splits into stretches by their content, so a resumed job gets the same ones.
    """

    def __init__(self, data: Dataset, folder: str) -> None:
        self._catalog, self._cache, self._folder = data.catalog, data.cache, folder
        self.splits = sorted(data.catalog.splits, key=lambda name: name == "train")
        self.rows = sum(map(data.catalog.rows, self.splits))
        self.first = data.catalog.rows("train") - self.rows
        self._sizes_paths: list[str] = []

    def of_train(self) -> list[Stretch]:
        return self._stretches("train", 0)

    def of_all_splits(self, step: Step) -> list[Stretch]:
        """Under --cache, tasks keep what the step makes of each run, or read that in its place."""
        starts = accumulate(map(self._catalog.rows, self.splits), initial=self.first)
        found = [each for own in map(self._stretches, self.splits, starts) for each in own]
        return _with_kept_columns(found, step, self._cache) if self._cache.folders.shared else found

    def _stretches(self, split: str, first: int) -> list[Stretch]:
        catalog = self._catalog
        each = levels.task_bytes(catalog.bytes(split) + _ROW_COST * catalog.rows(split))
        run_work = _RUN_WORK if self._cache.folders.shared else each
        runs = Order(catalog.splits[split]).in_runs(_work_in, run_work)
        batches = in_groups(runs, lambda run: sum(map(_work_in, run.file.blocks)), each, MOST_FILES)
        selection = only_for_reading(replace(selection_for(catalog, split), weight=None))
        found = [
            Stretch(runs, selection, storage.join(self._folder, f"{split}-{index}"), first)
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


def _work_in(block: Block) -> int:
    return block.bytes + _ROW_COST * block.rows


def _with_kept_columns(stretches: list[Stretch], step: Step, cache: Cache) -> list[Stretch]:
    kept: list[dict[int, KeptColumns]] = [{} for _ in stretches]
    places = [(n, index) for n, each in enumerate(stretches) for index in range(len(each.runs))]
    runs = [(each.selection, run.file) for each in stretches for run in each.runs]
    entries = [cache.shared_entry(step.name, _content(step, *run), [run[1]]) for run in runs]
    receipts = cache.find(step.name, entries)
    for (n, index), (_, file), entry, receipt in zip(places, runs, entries, receipts, strict=True):
        cache.count_rows(step.name, file.rows if receipt else 0, 0 if receipt else file.rows)
        if entry and receipt:
            (path,) = receipt.hashes
            kept[n][index] = KeptColumns(entry, path, tuple(map(tuple, receipt.result)))
        elif entry:
            kept[n][index] = KeptColumns(entry, cache.files_of(entry))
    return [replace(each, kept=own) for each, own in zip(stretches, kept, strict=True)]


def _content(step: Step, selection: Selection, file: SourceFile) -> list[object]:
    """A file's name counts only where a step that is yet to run on its rows may look at it."""
    pending = map(step_from, selection.steps[file.steps_done :])
    if not any(each.uses_origin and each.affects(file) for each in pending):
        file = file.unnamed()
    if file.segment:  # Its version is a hash of its rows, wherever in a segment they lie.
        blocks = tuple(block._replace(start=0, stop=0) for block in file.blocks)
        file = file.but(segment=None, blocks=blocks)
    return [step, selection, file]
