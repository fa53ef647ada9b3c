"""Runs of a split's blocks, small enough to hand to a task."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import TypeVar

from reshard.model.catalog import Block, SourceFile
from reshard.model.formats import format_named
from reshard.model.plan import ShardPlan

MOST_FILES = 500  # The usual limit on the files in one task.

T = TypeVar("T")


@dataclass(frozen=True)
class Run:
    """Some of one file's blocks, in order."""

    file: SourceFile  # Its `blocks` are only those of the run.
    origins: tuple[int, ...]  # For each block, the split's rows, or weight, before it.

    def only(self, kept: Sequence[int]) -> "Run":
        if len(kept) == len(self.origins):
            return self
        file = self.file.but(blocks=tuple(self.file.blocks[i] for i in kept))
        return Run(file, tuple(self.origins[i] for i in kept))


def overlapping(edges: Sequence[int], shard: ShardPlan, weighted: bool) -> range:
    """Return which of the items between `edges` hold the shard's rows."""
    if not weighted:
        return range(bisect_right(edges, shard.start) - 1, bisect_left(edges, shard.stop))
    # Rows that weigh nothing may sit on either side of an edge, and the last shard takes the rest.
    stop = len(edges) - 1 if shard.stop >= edges[-1] else bisect_left(edges, shard.stop)
    return range(max(0, bisect_left(edges, shard.start) - 1), stop)


class Order:
    """The blocks of a split that have rows, end to end."""

    def __init__(self, files: Sequence[SourceFile], weighted: bool = False) -> None:
        self._files = files
        self._owners = [i for i, file in enumerate(files) for block in file.blocks if block.rows]
        self.blocks = [block for file in files for block in file.blocks if block.rows]
        self.edges = [0, *accumulate(b.weight if weighted else b.rows for b in self.blocks)]
        self._bytes = [0, *accumulate(block.bytes for block in self.blocks)]

    def runs(self, indices: Iterable[int]) -> tuple[Run, ...]:
        runs = []
        for owner, group in groupby(indices, self._owners.__getitem__):
            chosen = list(group)
            file, blocks = self._files[owner], tuple(_bare(self.blocks[i]) for i in chosen)
            file = file if blocks == file.blocks else file.but(blocks=blocks)
            runs.append(Run(file, tuple(self.edges[i] for i in chosen)))
        return tuple(runs)

    def in_runs(self, size: Callable[[Block], int], enough: int) -> Iterator[Run]:
        """Yield each file's blocks in runs of about `enough`. A stream stays in one piece."""
        for owner, group in groupby(range(len(self.blocks)), self._owners.__getitem__):
            own = list(group)
            parts = in_groups(own, lambda index: size(self.blocks[index]), enough, len(own))
            for part in [own] if self._files[owner].is_stream else parts:
                yield from self.runs(part)

    def waste(self, position: int) -> int:
        """Return the bytes that a reader decodes and discards in order to start at this
        position.
        """
        index = min(bisect_right(self.edges, position), len(self.blocks)) - 1
        owner = self._owners[index]
        file = self._files[owner]
        if format_named(file.format).entry == "row" and not (file.codec or file.segment):
            return 0
        first = bisect_left(self._owners, owner) if file.is_stream and not file.encoded else index
        share = (position - self.edges[index]) / max(1, self.edges[index + 1] - self.edges[index])
        return self._bytes[index] - self._bytes[first] + int(share * self.blocks[index].bytes)

    def batched(self, size: int) -> Iterator[tuple[Run, ...]]:
        """Yield all blocks, about `size` bytes at a time. A stream stays in one piece."""
        start = 0
        for index in range(1, len(self.blocks)):
            owner = self._owners[index]
            is_full = self._bytes[index] - self._bytes[start] >= size
            is_full |= owner - self._owners[start] >= MOST_FILES
            if is_full and (owner != self._owners[index - 1] or not self._files[owner].is_stream):
                yield self.runs(range(start, index))
                start = index
        if self.blocks:
            yield self.runs(range(start, len(self.blocks)))


def _bare(block: Block) -> Block:
    return block._replace(size_runs=()) if block.size_runs else block


def in_groups(
    items: Iterable[T], size: Callable[[T], int], enough: int, most: int
) -> Iterator[tuple[T, ...]]:
    """Yield the items in groups. Each ends once it has `enough` bytes or `most` items."""
    group: list[T] = []
    total = 0
    for item in items:
        group.append(item)
        total += size(item)
        if total >= enough or len(group) >= most:
            yield tuple(group)
            group, total = [], 0
    if group:
        yield tuple(group)


def size_of(runs: Sequence[Run]) -> int:
    return sum(run.file.bytes for run in runs)


def label_of(runs: Sequence[Run]) -> str:
    """Return the files and rows, for a message."""
    head, tail = runs[0].file, runs[-1].file
    first, last = head.blocks[0].first, tail.blocks[-1].first + tail.blocks[-1].records - 1
    if len(runs) == 1:
        return f"{head.name}, rows {first:,} to {last:,}"
    return f"{head.name} row {first:,} to {tail.name} row {last:,}"
