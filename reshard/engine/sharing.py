"""The rows of each task of a pass. A costly step may also have a block cut between its rows."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from reshard.model import slices
from reshard.model.catalog import SourceFile
from reshard.model.slices import MOST_FILES
from reshard.model.units import MIB

TASK_BYTES = 128 * MIB
COSTLY_TASKS = 32  # Even a small dataset gets about so many, since its rows may be slow to handle.
LARGE_BLOCK = 32 * MIB


class Share(NamedTuple):
    """The rows of one task: some blocks of some files, and a range of positions within them."""

    files: dict[int, SourceFile]  # By their positions in the split.
    start: int = 0
    stop: int | None = None

    @property
    def bytes(self) -> int:
        """Estimate the decoded size of the rows, which may take only a part of a block."""
        if not (self.start or self.stop):
            return sum(file.bytes for file in self.files.values())
        total = 0
        for block in (block for file in self.files.values() for block in file.blocks):
            end = block.first + block.records
            taken = min(end, self.stop or end) - max(block.first, self.start)
            total += block.bytes * taken // block.records
        return total

    @property
    def label(self) -> str:
        first, *others = self.files.values()
        last = (others or [first])[-1]
        start = max(self.start, first.blocks[0].first)
        end = (self.stop or last.blocks[-1].first + last.blocks[-1].records) - 1
        if first.name == last.name:
            return f"{first.name}, rows {start:,} to {end:,}"
        return f"{first.name} row {start:,} to {last.name} row {end:,}"


def by_blocks(files: dict[int, SourceFile]) -> list[Share]:
    size = slices.task_bytes(sum(file.bytes for file in files.values()))
    return [Share(dict(parts)) for parts in slices.in_tasks(files.items(), size)]


def costly_task_bytes(files: Sequence[SourceFile]) -> int:
    total = sum(file.bytes for file in files)
    return max(1, min(total // COSTLY_TASKS, slices.task_bytes(total, 2 * MIB), 32 * MIB))


def is_hard_to_divide(file: SourceFile, task_bytes: int) -> bool:
    """Return whether each task on a part of the file would have to decode much that it skips."""
    if file.is_stream:
        return file.bytes > task_bytes
    return not file.segment and any(b.bytes > max(task_bytes, LARGE_BLOCK) for b in file.blocks)


def by_windows(
    files: Sequence[SourceFile], window: int, task_bytes: int, cuts_blocks: bool = True
) -> Iterator[Share]:
    """Cut a large source at multiples of `window` rows, and put small ones together."""
    filled = ((index, file) for index, file in enumerate(files) if file.rows)
    # A source whose rows are stored has a file for each segment, all of the same name.
    sources = (Share(dict(parts)) for _, parts in groupby(filled, lambda pair: pair[1].name))
    for is_large, run in groupby(sources, lambda source: source.bytes > task_bytes):
        if is_large:
            for source in run:
                yield from _divided(source, window, task_bytes, cuts_blocks)
            continue
        for group in slices.in_groups(run, lambda source: source.bytes, task_bytes, MOST_FILES):
            yield _between(Share({k: v for each in group for k, v in each.files.items()}), 0, None)


def _divided(whole: Share, window: int, task_bytes: int, cuts_blocks: bool) -> Iterator[Share]:
    edges, size = {0}, 0
    for block in (block for file in whole.files.values() for block in file.blocks if block.rows):
        for cut in range(-size % task_bytes, block.bytes, task_bytes):
            is_cut = cuts_blocks and block.bytes > 2 * task_bytes
            rows = block.records * cut // block.bytes if is_cut else 0
            edges.add((block.first + rows) // window * window)
        size += block.bytes
    for start, stop in pairwise([*sorted(edges), None]):
        if (share := _between(whole, start or 0, stop)).files:
            yield share


def _between(whole: Share, start: int, stop: int | None) -> Share:
    files = {}
    for index, file in whole.files.items():
        blocks = tuple(
            block._replace(size_runs=())
            for block in file.blocks
            if block.rows and block.first + block.records > start
            if stop is None or block.first < stop
        )
        if blocks:
            files[index] = file.but(blocks=blocks)
    return Share(files, start, stop)
