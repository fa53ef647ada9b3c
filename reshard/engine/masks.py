"""Masks: files that say which rows of train a step leaves out.

A step that makes masks numbers the rows that reach it, and finds those to drop in any order. They
go through the exchange by their numbers, and each bucket becomes one mask and one part of
`_dropped.log`. From then on the step only looks rows up in the masks, and changes no value.
"""

import sys
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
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
from reshard.engine.rows import Context, Mask, Rows, numbered
from reshard.engine.segments import read_shared, write_shared
from reshard.engine.step import Counting, Dataset, Preparing, SelectStep, StepResult
from reshard.errors import Finding, StorageError, UsageError
from reshard.exchange import levels, spill
from reshard.exchange.spill import Bucket, Spilled
from reshard.exchange.spill_file import DAMAGED
from reshard.model import serial
from reshard.model.catalog import Block, Catalog, SourceFile
from reshard.model.frozen import frozen
from reshard.model.manifest import DROPPED
from reshard.model.selection import only_for_reading, selection_for
from reshard.model.slices import Order
from reshard.model.tasks import Report, Task, task_of
from reshard.storage.hashing import hash_file

MASK_ROWS = 2**17  # One mask has a bit for each of so many rows.
_MOST_MASKS = 256  # A task keeps so many, for rows whose numbers are in no order.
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
        self.numbering = Numbering(data, storage.join(folder, "sizes"))
        self.figures: dict[str, Any] = {}  # For the step's entry in the manifest.
        self.findings: list[Finding] = []

    def exchange(
        self, name: str, senders: Sequence[Task], edges: Sequence[int], size: int
    ) -> list[Bucket]:
        folder = storage.join(self.folder, name)
        return levels.Exchange(folder, edges, size, self.stage).run(senders, self.runner)

    def collect(self, senders: Sequence[Task]) -> list[Bucket]:
        """Run tasks that yield the `dropped` rows, and return one bucket for each mask."""
        rows = self.data.catalog.rows("train")
        return self.exchange("dropped", senders, [*range(0, rows, MASK_ROWS), rows], 64 * rows)


class Masks:
    """Files with a bit for each of some consecutive numbers. Their paths start alike."""

    def __init__(self, path: str, bits_in_file: int) -> None:
        self._path, self._size = path, bits_in_file
        self._read = lru_cache(_MOST_MASKS)(lambda index: read_shared(f"{path}.{index}"))

    def write(self, index: int, parts: Iterable[Ints]) -> str:
        """Write the file in which the bits of these numbers are set, and return its path."""
        bits, path = np.zeros(self._size, np.bool_), f"{self._path}.{index}"
        for numbers in parts:
            bits[numbers % self._size] = True
        write_shared(path, np.packbits(bits, bitorder="little").tobytes())
        return path

    def has(self, numbers: Ints) -> Mask:
        """Return whether the bit of each number is set. A negative number has none."""
        is_set = np.zeros(len(numbers), np.bool_)
        files, places = np.divmod(numbers, self._size)
        for index in np.unique(files[files >= 0]).tolist():
            bits, own = np.frombuffer(self._read(index), np.uint8), places[files == index]
            is_set[files == index] = (bits[own >> 3] >> (own & 7)) & 1
        return is_set


def dropped(numbers: Ints, sizes: Ints, **fields: pa.Array) -> Spilled:
    """Return dropped rows for the exchange. `sizes` has the bytes that the step saw in each."""
    return Spilled(pa.StructArray.from_arrays(list(fields.values()), list(fields)), numbers, sizes)


@frozen
class MaskingStep(SelectStep):
    """A step whose choice of rows is costly, and is therefore made once and stored as masks."""

    is_costly = True
    reason: ClassVar[str] = "dropped"  # What the log calls the rows that it drops.

    _: KW_ONLY
    path: str = ""  # The path of each mask starts with this.
    key: str = ""  # A block that loses rows has its first row's number in `offsets` under this.
    # The path does not show a change to a file whose version is unknown, so later keys need this.
    hash_of_masks: str = ""

    def search(self, search: Search) -> list[Bucket]:
        """Find the rows to drop, and return what `search.collect` makes of them."""
        raise NotImplementedError

    def prepare(self, data: Dataset) -> Preparing:
        """Make the masks, or find them made."""
        data = yield Counting(is_read_again=True)
        catalog, cache = data.catalog, data.cache
        if "train" not in catalog.splits:
            flag = f"--{self.name.replace(' ', '-')}"
            message = f"{flag} drops only rows of train, and there is no such split."
            if data.is_whole_job and any(name.startswith("train") for name in catalog.splits):
                fix = "Name the files to train on with --split train=SOURCE."
                raise UsageError(message, fix, code="no-train-split")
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
        return sum(map(catalog.rows, catalog.splits))

    def apply(self, batches: Iterator[Rows], context: Context) -> Iterator[Rows]:
        masks = Masks(self.path, MASK_ROWS)
        for rows, numbers in numbered(batches, self.key):
            loses_rows = self.key in dict(rows.block.offsets)
            yield rows.only(~masks.has(numbers)) if loses_rows else rows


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


def _searched(step: MaskingStep, search: Search, path: str) -> _Drops:
    blocks = Order(search.data.catalog.splits["train"]).edges[:-1]
    tasks = []
    for index, bucket in enumerate(step.search(search)):
        start = index * MASK_ROWS
        own = blocks[bisect_right(blocks, start) - 1 : bisect_left(blocks, start + MASK_ROWS)]
        label = f"the mask from row {start:,} of train"
        tasks.append(task_of(write_mask, (path, index, bucket, own), label))
    rows, sizes = Counter[int](), Counter[int]()
    whole = _Drops(path=path, figures=search.figures, findings=search.findings)
    for part in search.runner.run(step.name, tasks, _Drops):
        rows.update(part.rows)
        sizes.update(part.bytes)
        whole.hashes |= part.hashes
        whole.log += part.log
    return replace(whole, rows=dict(rows), bytes=dict(sizes), all_bytes=search.numbering.sizes())


def write_mask(path: str, index: int, bucket: Bucket, blocks: list[int], report: Report) -> _Drops:
    """Write one mask and its part of the log. `blocks` has the first row of each that it touches.

    An empty mask is written too, since a block that loses rows under another may reach into it.
    """
    parts = list(spill.in_parts(bucket, sys.maxsize, report))
    mask, drops = Masks(path, MASK_ROWS).write(index, (part.places for part in parts)), _Drops()
    for rows, places, weights in parts:  # There is at most one.
        order, drops.log = np.argsort(places), [mask + DROPPED]
        lines = arrays.bytes_of(rows.field(LINE).take(arrays.from_numpy(order)))
        storage.store_for(mask).write(mask + DROPPED, lines.tobytes(), sync=False)
        edges = [*np.searchsorted(places[order], blocks).tolist(), len(order)]
        for block, (low, high) in zip(blocks, pairwise(edges), strict=True):
            if high > low:
                drops.rows[block] = high - low
                drops.bytes[block] = int(weights[order[low:high]].sum())
    drops.hashes = {each: hash_file(each, lambda _: report(0)) for each in (mask, *drops.log)}
    return drops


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
