"""Cutting a split's blocks into tasks. The cuts follow the content, and never `--jobs`."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, groupby, islice
from typing import TypeVar

from reshard.model.catalog import Block, SourceFile
from reshard.model.formats import format_named
from reshard.model.frozen import frozen
from reshard.model.plan import ShardPlan
from reshard.model.units import MIB

MOST_FILES = 500  # The usual limit on the files in one task.

T = TypeVar("T")
Work = Callable[[Block], int]  # How much work a block is, in bytes.
FilePart = tuple[int, SourceFile]  # A file's position in its split, and the file with some blocks.


def task_bytes(total: int, least: int = 64 * MIB) -> int:
    """Return a task's share of so many bytes. As a power of two, it rarely moves with a file."""
    return min(max(1 << (total // 128).bit_length(), least), 128 * MIB)


def _bytes_in(block: Block) -> int:
    return block.bytes


def file_parts(
    files: Iterable[FilePart], enough: int, work: Work = _bytes_in
) -> Iterator[FilePart]:
    """Cut each file between its blocks. A stream is read from its start, so it stays whole."""
    for index, file in files:
        filled = tuple(_bare(block) for block in file.blocks if block.rows or block.rejected)
        if file.is_stream and filled:
            yield index, file.but(blocks=filled)
            continue
        for blocks in in_groups(filled, work, enough, len(filled)):
            yield index, file if blocks == file.blocks else file.but(blocks=blocks)


def in_tasks(files: Iterable[FilePart], enough: int) -> Iterator[tuple[FilePart, ...]]:
    """Yield the blocks of each task, which has about `enough` bytes."""
    return in_groups(file_parts(files, enough), lambda part: part[1].bytes, enough, MOST_FILES)


@frozen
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

    def in_runs(self, work: Work, enough: int) -> Iterator[Run]:
        """Yield each file's blocks in runs of about `enough` work."""
        edges = iter(self.edges)
        return (_run(part, edges) for _, part in file_parts(self._filled(), enough, work))

    def batched(self, size: int | None = None) -> Iterator[tuple[Run, ...]]:
        """Yield the runs of each task, which has about `size` bytes or else the usual share."""
        edges = iter(self.edges)
        for parts in in_tasks(self._filled(), size or task_bytes(self._bytes[-1])):
            yield tuple(_run(part, edges) for _, part in parts)

    def _filled(self) -> Iterator[FilePart]:
        return enumerate(run.file for run in self.runs(range(len(self.blocks))))

    def waste(self, position: int, may_skip: bool = False) -> int:
        """Return the bytes that a reader decodes and discards to start at this position.

        With `may_skip`, the reader passes over the earlier pages of a row group where it can.
        """
        index = min(bisect_right(self.edges, position), len(self.blocks)) - 1
        owner = self._owners[index]
        file = self._files[owner]
        if format_named(file.format).entry == "row" and not (file.codec or file.segment):
            return 0
        first = bisect_left(self._owners, owner) if file.is_stream else index
        share = (position - self.edges[index]) / max(1, self.edges[index + 1] - self.edges[index])
        block = self.blocks[index]
        skipped = block.skippable if may_skip and can_enter(file, block) else 0
        return self._bytes[index] - self._bytes[first] + int(share * max(0, block.bytes - skipped))


def can_enter(file: SourceFile, block: Block) -> bool:
    """Return whether a row's number in the block also tells its place in a Parquet row group."""
    is_whole = block.rows == block.records and not block.offsets
    return is_whole and bool(block.skippable) and not (file.segment or file.parts)


def _run(file: SourceFile, origins: Iterator[int]) -> Run:
    return Run(file, tuple(islice(origins, len(file.blocks))))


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
