"""Masks: files that say which rows of train a step leaves out.

A step that makes masks numbers the rows that reach it, and finds those to drop in any order. They
go through the exchange by their numbers, and each bucket becomes one mask and one part of
`_dropped.log`. From then on the step only looks rows up in the masks, and changes no value.
"""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from reshard import storage
from reshard.columnar import arrays
from reshard.columnar.arrays import Ints
from reshard.engine.drop_counts import DropTally, drop_figures
from reshard.engine.numbering import Numbering
from reshard.engine.rows import Context, Mask, Rows
from reshard.engine.segments import read_shared
from reshard.engine.step import Counting, Dataset, SelectStep, StepResult
from reshard.errors import Finding, StorageError
from reshard.exchange import levels, spill
from reshard.exchange.spill import Bucket, Spilled, Target
from reshard.exchange.spill_file import DAMAGED
from reshard.model import serial
from reshard.model.catalog import Block, Catalog, SourceFile
from reshard.model.manifest import DROPPED
from reshard.model.schema import DataType, struct
from reshard.model.selection import only_for_reading, selection_for
from reshard.model.slices import Order
from reshard.model.tasks import Report, Task, task
from reshard.model.units import MIB
from reshard.storage.hashing import hash_file

MASK_ROWS = 2**17  # One mask has a bit for each of so many rows.
# The rows of these exchanges are small, and sorting a buffer takes several times its size.
_BUFFER_BYTES = 8 * MIB
LINE = "line"  # The field of a dropped row that holds its line of the log.


@dataclass
class _Drops:
    """What the masks of a step leave out. Once they are all written, this is their receipt."""

    rows: dict[int, int] = field(default_factory=dict)  # By the number of a block's first row.
    bytes: dict[int, int] = field(default_factory=dict)  # Those that the step looked at, likewise.
    all_bytes: dict[int, int] = field(default_factory=dict)  # The same for dropped and kept rows.
    path: str = ""  # As in `MaskingStep`.
    hashes: dict[str, str] = field(default_factory=dict)  # Of each mask and each part of the log.
    log: list[str] = field(default_factory=list)
    figures: dict[str, Any] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)


class Search:
    """The driver's side of one step's search for the rows to drop."""

    def __init__(self, data: Dataset, folder: str, stage: str) -> None:
        self.data, self.runner, self.stage = data, data.cache.runner, stage
        self.folder = folder  # It is removed when the search has ended.
        self.numbering = Numbering(data.catalog, storage.join(folder, "sizes"))
        self.figures: dict[str, Any] = {}  # For the step's entry in the manifest.
        self.findings: list[Finding] = []

    def exchange(
        self, name: str, edges: Sequence[int], row_type: DataType, size: int
    ) -> levels.Exchange:
        folder = storage.join(self.folder, name)
        return levels.Exchange(folder, edges, row_type, size, 256 * MIB, self.stage, _BUFFER_BYTES)

    def collect(
        self, tasks: Sequence[Callable[[Target], Task]], row_type: DataType
    ) -> list[Bucket]:
        """Run tasks that scatter the `dropped` rows, and return one bucket for each mask."""
        rows = self.data.catalog.rows("train")
        exchange = self.exchange("dropped", [*range(0, rows, MASK_ROWS), rows], row_type, 64 * rows)
        return exchange.run(tasks, self.runner)


def dropped_type(*others: str) -> DataType:
    """Return the type of a dropped row: its line of the log, and any other fields of text."""
    return struct(dict.fromkeys([LINE, *others], DataType("large_string")))


def dropped(numbers: Ints, sizes: Ints, **fields: pa.Array) -> Spilled:
    """Return dropped rows for the exchange. `sizes` has the bytes that the step saw in each."""
    return Spilled(pa.StructArray.from_arrays(list(fields.values()), list(fields)), numbers, sizes)


@dataclass(frozen=True, kw_only=True)
class MaskingStep(SelectStep):
    """A step whose choice of rows is costly, and is therefore made once and stored as masks."""

    is_costly = True
    reason: ClassVar[str] = "dropped"  # What the log calls the rows that it drops.

    path: str = ""  # The path of each mask starts with this.
    key: str = ""  # A block that loses rows has its first row's number in `offsets` under this.
    # The path does not show a change to a file whose version is unknown, so later keys need this.
    hash_of_masks: str = ""

    def row_type(self) -> DataType:
        return dropped_type()

    def search(self, search: Search) -> list[Bucket]:
        """Find the rows to drop, and return what `search.collect` makes of them."""
        raise NotImplementedError

    def prepare(self, data: Dataset) -> StepResult:
        return StepResult(counting=Counting(self._with_masks, is_read_again=True))

    def _with_masks(self, data: Dataset, _: object) -> StepResult:
        """Make the masks, or find them made."""
        catalog, cache = data.catalog, data.cache
        if "train" not in catalog.splits:
            flag = f"--{self.name.replace(' ', '-')}"
            message = f"{flag} drops only rows of train, and there is no such split."
            warning = Finding("no-train-split", "warning", message, "Name one with --split.")
            return StepResult(self, is_counted=True, findings=[warning])
        # What the rows weigh has no say in which of them are dropped.
        unweighed = replace(selection_for(catalog, "train"), weight=None)
        content = [
            self,
            only_for_reading(unweighed),
            [list(map(_bare, v)) for v in catalog.splits.values()],
        ]
        entry = cache.shared_entry(self.name, content, data.files) or cache.own_entry(content)
        (receipt,) = cache.find(self.name, [entry])
        if receipt:
            drops = serial.from_plain(_Drops, receipt.result)
            cache.count_rows(self.name, self.rows_searched(catalog), 0)
        else:
            drops = _new_drops(self, data, cache.own_entry(content), cache.files_of(entry))
            cache.save(entry, drops, drops.hashes)
        digest = serial.digest([drops.hashes[path] for path in sorted(drops.hashes)])
        step = replace(self, path=drops.path, key=cache.key(content)[:8], hash_of_masks=digest)
        tally = _tally(catalog, self.reason, drops)
        files = _masked(catalog.splits["train"], step.key, drops)
        if catalog.weight is not None:  # Weights must be exact, so an estimate will not do.
            files = data.after(StepResult(step)).measure("train", files)
        return StepResult(
            step,
            splits=catalog.splits | {"train": tuple(files)},
            is_counted=True,
            dropped=tuple(drops.log),
            findings=drops.findings,
            figures=drops.figures | drop_figures([tally], catalog.listing),
        )

    def rows_searched(self, catalog: Catalog) -> int:
        return catalog.rows("train")

    def apply(self, batches: Iterator[Rows], context: Context) -> Iterator[Rows]:
        @lru_cache(1)
        def mask(index: int) -> Mask:
            bits = np.frombuffer(read_shared(f"{self.path}.{index}"), np.uint8)
            return np.unpackbits(bits).view(np.bool_)

        block, start = None, None
        for rows in batches:
            if rows.block is not block:
                block, start = rows.block, dict(rows.block.offsets).get(self.key)
            if start is None or not len(rows):
                yield rows
                continue
            stop = start + len(rows)
            parts = [
                mask(low // MASK_ROWS)[max(0, start - low) : stop - low]
                for low in range(start - start % MASK_ROWS, stop, MASK_ROWS)
            ]
            start = stop
            yield rows.only(~np.concatenate(parts))


def _tally(catalog: Catalog, reason: str, drops: _Drops) -> DropTally:
    tally, start = DropTally(), 0
    for file in (file for files in catalog.splits.values() for file in files):
        tally.see(file, file.rows)
    for file in catalog.splits["train"]:
        for block in file.blocks:
            if block.rows and start in drops.rows:
                tally.add(file, reason, drops.rows[start], drops.bytes[start])
            start += block.rows
    return tally


def _bare(file: SourceFile) -> SourceFile:
    return file.but(blocks=tuple(block._replace(weight=0, heaviest=0) for block in file.blocks))


def _new_drops(step: MaskingStep, data: Dataset, own: str, path: str) -> _Drops:
    """Search in a folder beside the job's `own` entry, and write masks that start with `path`."""
    store, spilled = storage.store_for(own), f"{own}.spill"
    try:
        drops = _searched(step, Search(data, spilled, step.name), path)
    except StorageError as error:
        if error.findings[0].code != DAMAGED:
            raise
        store.remove_tree(spilled)  # A crash of the machine may have torn an earlier spill.
        drops = _searched(step, Search(data, spilled, step.name), path)
    store.remove_tree(spilled)
    return drops


@dataclass(frozen=True)
class MaskTask:
    path: str
    bucket: Bucket
    row_type: DataType
    start: int  # The number of the mask's first row.
    blocks: tuple[int, ...]  # The number of the first row of each block that the mask touches.


def _searched(step: MaskingStep, search: Search, path: str) -> _Drops:
    blocks = Order(search.data.catalog.splits["train"]).edges[:-1]
    tasks = []
    for index, bucket in enumerate(step.search(search)):
        start = index * MASK_ROWS
        own = blocks[bisect_right(blocks, start) - 1 : bisect_left(blocks, start + MASK_ROWS)]
        request = MaskTask(f"{path}.{index}", bucket, step.row_type(), start, tuple(own))
        tasks.append(task(write_mask, request, f"the mask from row {start:,} of train", 0))
    rows, sizes = Counter[int](), Counter[int]()
    whole = _Drops(path=path, figures=search.figures, findings=search.findings)
    for part in search.runner.run(step.name, tasks, _Drops):
        rows.update(part.rows)
        sizes.update(part.bytes)
        whole.hashes |= part.hashes
        whole.log += part.log
    return replace(whole, rows=dict(rows), bytes=dict(sizes), all_bytes=search.numbering.sizes())


def write_mask(request: MaskTask, report: Report) -> _Drops:
    """Write one mask, and the lines of the log for its rows."""
    if not (found := spill.gather(request.bucket, request.row_type, report)):
        # A block that loses rows under another mask may still reach into this one.
        return _Drops(hashes=_stored(request.path, np.zeros(MASK_ROWS, np.bool_)))
    mask, order = np.zeros(MASK_ROWS, np.bool_), np.argsort(found.places)
    mask[found.places - request.start] = True
    log = f"{request.path}{DROPPED}"
    drops = _Drops(hashes=_stored(request.path, mask), log=[log])
    lines = arrays.bytes_of(found.rows.field(LINE).take(arrays.from_numpy(order)))
    storage.store_for(log).write(log, lines.tobytes(), sync=False)
    drops.hashes[log] = hash_file(log, lambda _: report(0))
    edges = [*np.searchsorted(found.places[order], request.blocks).tolist(), len(order)]
    for block, (low, high) in zip(request.blocks, pairwise(edges), strict=True):
        if high > low:
            drops.rows[block] = high - low
            drops.bytes[block] = int(found.weights[order[low:high]].sum())
    return drops


def _stored(path: str, mask: Mask) -> dict[str, str]:
    storage.store_for(path).write(path, serial.seal_bytes(np.packbits(mask).tobytes()), sync=False)
    return {path: hash_file(path, lambda _: None)}


def _masked(files: Sequence[SourceFile], key: str, drops: _Drops) -> list[SourceFile]:
    starts = accumulate((block.rows for file in files for block in file.blocks), initial=0)

    def masked(block: Block, start: int) -> Block:
        if not block.rows or start not in drops.rows:
            return block
        return _smaller(block, start, drops)._replace(offsets=(*block.offsets, (key, start)))

    return [f.but(blocks=tuple(masked(b, next(starts)) for b in f.blocks)) for f in files]


def _smaller(block: Block, start: int, drops: _Drops) -> Block:
    """Estimate what is left of a block. Dropped rows are often far smaller or larger than others.

    Their size is known in the columns that the step looked at, and taken as average in the rest.
    """
    rows, seen = block.rows - drops.rows[start], drops.all_bytes[start]
    known = min(seen, block.bytes)
    size = known * (seen - drops.bytes[start]) // max(1, seen)
    size += (block.bytes - known) * rows // block.rows
    even = block.with_rows(rows)
    runs = even.size_runs or ((even.rows, even.bytes),)
    runs = tuple((count, max(count, part * size // max(1, even.bytes))) for count, part in runs)
    return even._replace(
        bytes=sum(part for _, part in runs), size_runs=runs if even.size_runs else ()
    )
