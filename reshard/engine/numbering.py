"""Reading a split's rows with their numbers, for the steps that make masks."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa

from reshard import storage
from reshard.caching.cache import Cache
from reshard.caching.receipts import note_use, write_receipt
from reshard.columnar import arrays
from reshard.columnar.arrays import Ints
from reshard.engine.pipeline import Pipeline, step_from
from reshard.engine.rows import Rows
from reshard.engine.segments import batch_at, read_shared, write_batch
from reshard.engine.sharing import TASK_BYTES
from reshard.engine.step import Step
from reshard.errors import StorageError
from reshard.exchange import levels
from reshard.exchange.spill_file import DAMAGED
from reshard.model import serial
from reshard.model.catalog import Block, Catalog, SourceFile
from reshard.model.selection import Selection, only_for_reading, selection_for
from reshard.model.slices import MOST_FILES, Order, Run, in_groups, label_of, size_of
from reshard.model.tasks import Report
from reshard.model.units import MIB
from reshard.storage.hashing import hash_file

_ROW_COST = 48  # A row, however short, is about as much work as so many bytes.
_RUN_WORK = 16 * MIB  # A file is divided by its own blocks alone, so its runs can be kept.
_FEW_TASKS = 16  # Each task opens its files anew, so only a large dataset gets more tasks.


SIZE = "size"

_Found = Iterator[tuple[int, pa.RecordBatch]]  # Each batch comes with the index of its block.


@dataclass(frozen=True)
class KeptColumns:
    """The entry for what a step makes of the rows of one run."""

    entry: str
    path: str
    spans: tuple[
        tuple[int, int, int], ...
    ] = ()  # Once it is written, each batch's block and bytes.


@dataclass(frozen=True)
class Stretch:
    """The consecutive blocks of one split that one task reads."""

    runs: tuple[Run, ...]
    selection: Selection
    sizes_path: str  # Where the task leaves the bytes that it saw in each block.
    kept: dict[int, KeptColumns] = field(default_factory=dict)  # By the index of the run.

    @property
    def label(self) -> str:
        return label_of(self.runs)

    @property
    def bytes(self) -> int:
        return size_of(self.runs)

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
                yield batch, numbers[block] + np.arange(len(batch))
                numbers[block] += len(batch)
                totals[run.origins[block]] += int(sizes_in(batch).sum())
                report(run.file.blocks[block].bytes * len(batch) // run.file.blocks[block].rows)
        store = storage.store_for(self.sizes_path)
        store.write(self.sizes_path, serial.seal(dict(totals)), sync=False)


def sizes_in(batch: pa.RecordBatch) -> Ints:
    return arrays.bytes_of(batch[SIZE]).view(np.int64)


def _looked_at(
    file: SourceFile, pipeline: Pipeline, look: Callable[[Rows], pa.RecordBatch]
) -> _Found:
    indices = {block.start: index for index, block in enumerate(file.blocks)}
    for rows in pipeline.before_step(len(pipeline.steps), file):
        if len(rows):
            yield indices[rows.block.start], look(rows)


def _stored(found: _Found, kept: KeptColumns, report: Report) -> _Found:
    store, spans = storage.store_for(kept.path), []
    with store.create(kept.path, sync=False) as scratch, open(scratch, "wb") as file:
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
    """It cuts splits into stretches by their content, so a resumed job gets the same ones."""

    def __init__(self, catalog: Catalog, folder: str) -> None:
        self._catalog, self._path = catalog, partial(storage.join, folder)
        self._sizes_paths: list[str] = []

    def stretches(self, split: str) -> list[Stretch]:
        catalog = self._catalog
        work = catalog.bytes(split) + _ROW_COST * catalog.rows(split)
        each = max(levels.task_bytes(work), min(work // _FEW_TASKS, TASK_BYTES))
        runs = Order(catalog.splits[split]).in_runs(_work_in, _RUN_WORK)
        batches = in_groups(runs, lambda run: sum(map(_work_in, run.file.blocks)), each, MOST_FILES)
        selection = only_for_reading(replace(selection_for(catalog, split), weight=None))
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


def _work_in(block: Block) -> int:
    return block.bytes + _ROW_COST * block.rows


def with_kept_columns(stretches: list[Stretch], step: Step, cache: Cache) -> list[Stretch]:
    """Have the tasks keep what a step makes of each run, or read that in place of its rows."""
    if not cache.folders.shared:
        return stretches
    entries = [
        [cache.shared_entry(step.name, _content(step, each, run), [run.file]) for run in each.runs]
        for each in stretches
    ]
    receipts = iter(cache.find(step.name, [entry for own in entries for entry in own]))
    changed = []
    for stretch, own in zip(stretches, entries, strict=True):
        kept = {}
        for index, (run, entry, receipt) in enumerate(
            zip(stretch.runs, own, receipts, strict=False)
        ):
            rows = run.file.rows
            cache.count_rows(step.name, rows if receipt else 0, 0 if receipt else rows)
            if entry and receipt:
                (path,) = receipt.hashes
                kept[index] = KeptColumns(entry, path, tuple(map(tuple, receipt.result)))
            elif entry:
                kept[index] = KeptColumns(entry, cache.files_of(entry))
        changed.append(replace(stretch, kept=kept))
    return changed


def _content(step: Step, stretch: Stretch, run: Run) -> list[object]:
    """A file's name counts only where a step that is yet to run on its rows may look at it."""
    pending = map(step_from, stretch.selection.steps[run.file.steps_done :])
    is_named = any(each.uses_origin and each.affects(run.file) for each in pending)
    file = run.file if is_named else run.file.unnamed()
    if file.segment:  # Its version is a hash of its rows, wherever in a segment they lie.
        blocks = tuple(block._replace(start=0, stop=0) for block in file.blocks)
        file = file.but(segment=None, blocks=blocks)
    return [step, stretch.selection, file]
