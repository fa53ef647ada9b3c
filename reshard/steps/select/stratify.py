"""`--stratify` gives the validation split each class's share of the rows.

A seeded permutation gives every row of train a rank. A row is held out if its rank is below its
class's threshold, so any block can be read by itself, and memory grows with the classes alone.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import xxhash

from reshard import storage
from reshard.caching.receipts import new_file
from reshard.columnar.arrays import Ints
from reshard.columnar.hashing import Hashes, mix, row_hashes
from reshard.columnar.labels import MOST_CLASSES
from reshard.columnar.permutation import seed_key
from reshard.engine.column_reading import ColumnReading, readings_of
from reshard.engine.rows import Mask, Rows, numbered
from reshard.engine.segments import read_shared
from reshard.engine.step import Dataset
from reshard.errors import Finding, PlanError, UsageError
from reshard.model.catalog import SourceFile
from reshard.model.frozen import frozen
from reshard.model.tasks import Report, task_of
from reshard.steps.select.keys import Key
from reshard.steps.select.validation import Validation, block_starts

_RECORD = np.dtype([("class", "<u8"), ("rank", "<i8")])
_RECORDS_AT_ONCE = 1 << 19
_COUNTERS = 1 << 21  # The size of the histogram of ranks, for all classes together.

Records = Callable[[], Iterator[tuple[Hashes, Ints]]]  # Each call reads every class and rank again.


@frozen
class Stratified(Validation):
    """Its `key` is the column of classes, in which null is a class too."""

    thresholds: str = ""  # The path of a shared record for each class, sorted by class.

    def with_key(self, data: Dataset) -> "Stratified":
        key = Key.named("--stratify", str(self.key), data)
        if (kind := key.type).item or kind.fields:
            message = f"--stratify needs one class for each row, and `{self.key}` is {kind}."
            raise UsageError(message, "Compute a class with --add.", column=self.key)
        return replace(self, found_key=key)

    @property
    def _is_by_key(self) -> bool:
        return False

    def warnings(self) -> Iterator[Finding]:
        return iter(())  # Its key is meant to be a column of classes.

    def drawn(self, files: list[SourceFile], data: Dataset) -> tuple[Validation, list[int] | None]:
        folder, runner = data.cache.own_entry("ranks"), data.cache.runner
        readings = enumerate(readings_of(data, "train", self.found_key.path[:1], files))
        tasks = [each.task(write_ranks, self, storage.join(folder, str(n))) for n, each in readings]
        paths = runner.run("read labels", tasks, str)
        choosing = task_of(find_thresholds, (self, paths, block_starts(files)), "train")
        (found,) = runner.run("read labels", [choosing], Thresholds)
        storage.store_for(folder).remove_tree(folder)
        if not found.classes:
            message = f"--stratify takes up to {MOST_CLASSES:,} classes, and `{self.key}` has more."
            raise PlanError(message, "Group them with --add, or leave out --stratify.")
        table = _records(np.array(found.classes, np.uint64), np.array(found.ranks))
        path = data.share(f"thresholds-{xxhash.xxh3_128_hexdigest(table)}", table)
        return replace(self, thresholds=path), None if self.extra else found.rows_by_block

    def sampler(self) -> Callable[[Rows, Ints], Mask]:
        table, order = np.frombuffer(read_shared(self.thresholds), _RECORD), self.order
        classes, thresholds = table["class"].copy(), table["rank"]

        def is_held(rows: Rows, numbers: Ints) -> Mask:
            # A class that is unknown comes from a changed source, which the job then reports.
            limits = thresholds.take(classes.searchsorted(self.classes_of(rows.batch)), mode="clip")
            return np.asarray(order(numbers) < limits)

        return is_held

    def classes_of(self, batch: pa.RecordBatch) -> Hashes:
        return row_hashes(self.found_key.values(batch))


def _records(classes: Hashes, ranks: Ints) -> bytes:
    records = np.empty(len(classes), _RECORD)
    records["class"], records["rank"] = classes, ranks
    return records.tobytes()


def write_ranks(reading: ColumnReading, step: Stratified, path: str, report: Report) -> str:
    """Write each row's class and rank to a file, and return its path."""
    with new_file(path) as file:
        for rows, numbers in numbered(reading.rows(report), step.name):
            file.write(_records(step.classes_of(rows.batch), step.order(numbers)))
    return path


@frozen
class Thresholds:
    classes: list[int]  # It is empty if there are too many.
    ranks: list[int]
    rows_by_block: list[int]  # The rows that are held out.


def find_thresholds(
    step: Stratified, paths: list[str], blocks: list[int], report: Report
) -> Thresholds:
    """`blocks` has the number of each block's first row."""

    def records() -> Iterator[tuple[Hashes, Ints]]:
        for path in paths:
            with storage.store_for(path).open(path) as file:
                while data := file.read(_RECORDS_AT_ONCE * _RECORD.itemsize):
                    part = np.frombuffer(data, _RECORD)
                    yield part["class"], part["rank"]
                    report(0)

    sizes = Counter[int]()
    for own, _ in records():
        found, counts = np.unique(own, return_counts=True)
        sizes.update(dict(zip(found.tolist(), counts.tolist(), strict=True)))
        if len(sizes) > MOST_CLASSES:
            return Thresholds([], [], [])
    classes = np.array(sorted(sizes), np.uint64)
    lots = mix(classes ^ seed_key(step.seed, "stratify")).tolist()
    quotas = _quotas([sizes[each] for each in classes.tolist()], step.size, lots)
    thresholds = _thresholds(records, classes, np.array(quotas), step.population)
    starts, totals = np.array(blocks), np.zeros(len(blocks), np.int64)
    for own, ranks in records():
        held = step.order.inverse(ranks[ranks < thresholds[classes.searchsorted(own)]])
        totals += np.bincount(starts.searchsorted(held, "right") - 1, minlength=len(starts))
    return Thresholds(classes.tolist(), thresholds.tolist(), totals.tolist())


def _quotas(sizes: list[int], wanted: int, lots: list[int]) -> list[int]:
    """Round each class's share down, and give the rows that remain to the largest remainders.

    A class that would be left with no row in train is the last to get one. `lots` break ties.
    """
    total = sum(sizes)
    quotas = [size * wanted // total for size in sizes]
    remainders = [size * wanted % total for size in sizes]
    order = sorted(
        (index for index, remainder in enumerate(remainders) if remainder),
        key=lambda index: (quotas[index] + 1 == sizes[index], -remainders[index], lots[index]),
    )
    for index in order[: wanted - sum(quotas)]:
        quotas[index] += 1
    return quotas


def _thresholds(records: Records, classes: Hashes, quotas: Ints, population: int) -> Ints:
    """Find the rank below which each class has its quota. Each read narrows the range it is in."""
    lows, lacking, width = np.zeros(len(classes), np.int64), quotas.copy(), population
    bins = min(population, _COUNTERS // len(classes))
    while width > 1:
        width, counts = -(-width // bins), np.zeros(len(classes) * bins, np.int64)
        for own, ranks in records():
            index = classes.searchsorted(own)
            places = (ranks - lows[index]) // width
            cells = (index * bins + places)[(places >= 0) & (places < bins)]
            np.add.at(counts, cells, 1)
        histogram = counts.reshape(-1, bins)
        is_below = histogram.cumsum(axis=1) <= lacking[:, None]
        lacking -= histogram.sum(axis=1, where=is_below)
        lows += is_below.sum(axis=1) * width
    return lows
