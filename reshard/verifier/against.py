"""Comparing every value with the source.

Both sides hash each row together with its place in the output, and add those up over ranges of
places. So no row passes through the driver, and a shuffle needs no spill. The first range that
differs is then narrowed down to one row.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Container, Iterator
from dataclasses import replace
from itertools import accumulate

from reshard import storage
from reshard.errors import Finding
from reshard.model.catalog import Catalog
from reshard.model.manifest import Manifest, Shard
from reshard.model.record import source_changes, summary
from reshard.model.selection import selection_for
from reshard.model.slices import Order, Run, in_groups, label_of, size_of
from reshard.model.tasks import Report, Runner, Task, task_of
from reshard.model.units import GIB, MIB
from reshard.verifier import sums
from reshard.verifier.sums import ZOOM, Row, Summing

MISMATCH = "source-mismatch"
MOST_RANGES = 2048
MOST_SHARDS = 64  # One task reads at most this many shards.

_FIX = "Check that this is the source that was converted. If it has changed, convert it again."


def compare(
    root: str,
    manifest: Manifest,
    catalog: Catalog,
    damaged: Container[str],
    runner: Runner,
) -> list[Finding]:
    if problems := list(_count_and_type_differences(manifest, catalog)):
        changes = source_changes(manifest.sources, catalog.listing.files)
        cause = f" Since the conversion, {summary(changes)}." if changes else ""
        return [Finding(MISMATCH, "error", f"{problem}.{cause}", _FIX) for problem in problems]
    findings: list[Finding] = []
    for split, names in manifest.drawn_from().items():
        selection = selection_for(catalog, split)
        shards = [shard for name in names for shard in manifest.splits[name].shards]
        blank = Summing((), selection, split, catalog.shuffled_rows(split), root=root)
        findings += _Comparison(blank, Order(catalog.splits[split]), shards, damaged, runner).run()
    return findings


def _count_and_type_differences(manifest: Manifest, catalog: Catalog) -> Iterator[str]:
    ours = {k: sum(manifest.splits[n].rows for n in v) for k, v in manifest.drawn_from().items()}
    for name in dict.fromkeys([*ours, *catalog.splits]):
        rows = catalog.rows(name) if name in catalog.splits else 0
        if rows != ours.get(name, 0):
            yield f"The source has {rows:,} rows of {name}, and the output {ours.get(name, 0):,}"
    theirs, own = catalog.schemas.output.columns, manifest.schema.columns
    for name in dict.fromkeys([*own, *theirs]):
        if theirs.get(name) != own.get(name):
            one, other = (columns.get(name, "absent") for columns in (theirs, own))
            yield f"`{name}` is {one} in the source and {other} in the output"


class _Comparison:
    def __init__(
        self,
        blank: Summing,
        order: Order,
        shards: list[Shard],
        damaged: Container[str],
        runner: Runner,
    ) -> None:
        self._blank, self._order, self._shards = blank, order, shards
        self._damaged, self._runner = damaged, runner
        self._edges = [0, *accumulate(shard.rows for shard in shards)]
        size = sum(block.bytes for block in order.blocks)
        self._task_bytes = min(max(size // (runner.width * 8), 4 * MIB), GIB)

    def run(self) -> list[Finding]:
        step = -(-len(self._shards) // MOST_RANGES)
        broken = [i for i, shard in enumerate(self._shards) if shard.path in self._damaged]
        usual = (*range(0, len(self._shards), step), len(self._shards))
        cuts = sorted({*usual, *broken, *(index + 1 for index in broken)})
        differing = self._differing([self._edges[cut] for cut in cuts])
        spans = [
            (cuts[i], cuts[i + 1])
            for i in differing
            if self._shards[cuts[i]].path not in self._damaged
        ]
        if not spans:
            return []
        first = self._first_difference(self._edges[spans[0][0]], self._edges[spans[0][1]])
        return [first, *(self._somewhere(*span) for span in spans[1:])]

    def _differing(self, edges: list[int]) -> list[int]:
        """Return the ranges between these edges in which the two sides differ."""
        theirs, ours = self._tasks(sums.sums, edges)
        results = self._runner.run("compare", theirs + ours, list[tuple[int, int]])
        totals: Counter[int] = Counter()
        for number, result in enumerate(results):
            for index, total in result:
                totals[index] += total if number < len(theirs) else -total
        return sorted(index for index, total in totals.items() if total % 2**64)

    def _tasks(
        self, function: Callable[[Summing, Report], object], edges: list[int]
    ) -> tuple[list[Task], list[Task]]:
        blank = replace(self._blank, edges=tuple(edges))
        batches = list(self._order.batched(self._task_bytes))
        if not blank.selection.options.shuffle:
            batches = [runs for runs in batches if _touches(runs, edges[0], edges[-1])]
        theirs = [
            task_of(function, (replace(blank, runs=r),), label_of(r), size_of(r)) for r in batches
        ]
        ours = []
        for own in self._shard_groups(edges[0], edges[-1]):
            size = sum(shard.decoded_bytes for _, shard in own)
            ours.append(task_of(function, (replace(blank, shards=own),), own[0][1].path, size))
        return theirs, ours

    def _shard_groups(self, start: int, stop: int) -> Iterator[tuple[tuple[int, Shard], ...]]:
        wanted = (
            (origin, shard)
            for origin, shard in zip(self._edges, self._shards, strict=False)
            if origin < stop and origin + shard.rows > start and shard.path not in self._damaged
        )
        return in_groups(wanted, lambda pair: pair[1].decoded_bytes, self._task_bytes, MOST_SHARDS)

    def _first_difference(self, start: int, stop: int) -> Finding:
        while stop - start > 1:
            count = min(stop - start, ZOOM)
            edges = [start + (stop - start) * index // count for index in range(count + 1)]
            index = next(iter(self._differing(edges)), 0)
            start, stop = edges[index], edges[index + 1]
        theirs, ours = self._tasks(sums.rows, [start, stop])
        found = [
            row for rows in self._runner.run("compare", theirs + ours, list[Row]) for row in rows
        ]
        source, output = found
        name = next(k for k, cell in source.cells.items() if cell[0] != output.cells[k][0])
        message = (
            f"{output.place} differs from {source.place}: `{name}` is {output.cells[name][1]} in "
            f"the output and {source.cells[name][1]} in the source."
        )
        path = self._shown(bisect_right(self._edges, start) - 1)
        return Finding(MISMATCH, "error", message, _FIX, path, column=name)

    def _somewhere(self, first: int, stop: int) -> Finding:
        others = f", or one of the next {stop - first - 1:,} shards," if stop - first > 1 else ""
        message = f"{self._shown(first)}{others} differs from the source."
        return Finding(MISMATCH, "error", message, _FIX, self._shown(first))

    def _shown(self, index: int) -> str:
        return storage.show(storage.join(self._blank.root, self._shards[index].path))


def _touches(runs: tuple[Run, ...], start: int, stop: int) -> bool:
    return (
        runs[0].origins[0] < stop and runs[-1].origins[-1] + runs[-1].file.blocks[-1].rows > start
    )
