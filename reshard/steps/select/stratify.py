"""`--stratify` gives the validation split each class's share of the rows.

A seeded permutation gives every row of train a rank. A row is held out if its rank is below its
class's threshold, so any block can be read by itself, and memory grows with the classes alone.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from reshard.columnar.arrays import Ints
from reshard.columnar.hashing import mix, row_hashes
from reshard.columnar.labels import MOST_CLASSES
from reshard.columnar.permutation import seed_key
from reshard.engine.column_reading import ColumnReading, readings_of
from reshard.engine.rows import Mask, Rows, numbered
from reshard.engine.segments import read_shared
from reshard.engine.step import Dataset
from reshard.errors import Finding, PlanError, UsageError
from reshard.exchange import levels, spill
from reshard.exchange.spill import Bucket, Spilled
from reshard.model.catalog import SourceFile
from reshard.model.frozen import frozen
from reshard.model.tasks import Report, task_of
from reshard.steps.select.keys import Key
from reshard.steps.select.validation import Validation, block_starts

BUCKET_ROWS = 2**19
_ROW_BYTES = 8 + spill.ROW_OVERHEAD


class Thresholds(NamedTuple):
    table: list[list[int]]  # The sorted classes, and then their thresholds.
    rows_by_block: list[int]  # The rows that are held out.


@frozen
class Stratified(Validation):
    """Its `key` is the column of classes, in which null is a class too."""

    thresholds: str = ""  # The path of the sorted classes, which their thresholds follow.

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
        readings = readings_of(data, "train", self.found_key.path[:1], files)
        senders = [each.task(send_classes, self) for each in readings]
        edges = [*range(0, self.population, BUCKET_ROWS), self.population]
        size, runner = self.population * _ROW_BYTES, data.cache.runner
        exchange = levels.Exchange(data.cache.own_entry("ranks"), edges, size, "read labels")
        with levels.exchanged(exchange, senders, runner) as buckets:
            choosing = task_of(find_thresholds, (self, buckets, block_starts(files)), "train")
            ((table, rows_by_block),) = runner.run("read labels", [choosing], Thresholds)
        path = data.share(np.array(table, np.int64).tobytes())
        return replace(self, thresholds=path), None if self.extra else rows_by_block

    def sampler(self) -> Callable[[Rows, Ints], Mask]:
        classes, thresholds = np.frombuffer(read_shared(self.thresholds), np.int64).reshape(2, -1)
        order = self.order

        def is_held(rows: Rows, numbers: Ints) -> Mask:
            # A class that is unknown comes from a changed source, which the job then reports.
            limits = thresholds.take(classes.searchsorted(self.classes_of(rows.batch)), mode="clip")
            return np.asarray(order(numbers) < limits)

        return is_held

    def classes_of(self, batch: pa.RecordBatch) -> Ints:
        return row_hashes(self.found_key.values(batch)).view(np.int64)


def send_classes(reading: ColumnReading, step: Stratified, report: Report) -> Iterator[Spilled]:
    """A row's place in the exchange is its rank, and its one field is its class."""
    for rows, numbers in numbered(reading.rows(report), step.name):
        classes = step.classes_of(rows.batch)
        yield Spilled.of_numbers(step.order(numbers), np.zeros_like(numbers), classes)


def find_thresholds(
    step: Stratified, buckets: list[Bucket], blocks: list[int], report: Report
) -> Thresholds:
    """Give each class its quota of the lowest ranks. `blocks` has each one's first row's number."""

    def parts() -> Iterator[tuple[Ints, Ints]]:
        for bucket in buckets:
            for whole in spill.in_parts(bucket, sys.maxsize, report):
                yield whole.numbers()[0], whole.places

    sizes = Counter[int]()
    for own, _ in parts():
        found, counts = np.unique(own, return_counts=True)
        sizes.update(dict(zip(found.tolist(), counts.tolist(), strict=True)))
        if len(sizes) > MOST_CLASSES:
            message = f"--stratify takes up to {MOST_CLASSES:,} classes, and `{step.key}` has more."
            raise PlanError(message, "Group them with --add, or leave out --stratify.")
    classes = np.array(sorted(sizes), np.int64)
    lots = mix(classes.view(np.uint64) ^ seed_key(step.seed, "stratify")).tolist()
    lacking = np.array(_quotas([sizes[each] for each in classes.tolist()], step.size, lots))
    thresholds, totals = np.zeros_like(classes), np.zeros(len(blocks), np.int64)
    for own, ranks in parts():
        order = np.lexsort((ranks, own))
        indices, ranks = classes.searchsorted(own[order]), ranks[order]
        is_held = np.arange(len(order)) - indices.searchsorted(indices) < lacking[indices]
        np.subtract.at(lacking, indices[is_held], 1)
        np.maximum.at(thresholds, indices[is_held], ranks[is_held] + 1)
        held = step.order.inverse(ranks[is_held])
        np.add.at(totals, np.searchsorted(blocks, held, "right") - 1, 1)
    return Thresholds([classes.tolist(), thresholds.tolist()], totals.tolist())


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
