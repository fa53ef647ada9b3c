"""A model of streaming with `datasets` and DataLoader: who reads what, and for how many steps.

`files` is always each file's row count, in the order in which the loader sees them.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from reshard.model import loading
from reshard.model.frozen import frozen
from reshard.model.options import Options


@frozen
class Loader:
    gpus: int
    workers: int = 1
    batch_size: int = 1
    drop_last: bool = False
    # Rows are divided by `split_dataset_by_node`, or by accelerate with `dispatch_batches=False`.
    splitter: Literal["by-node", "accelerate"] = "by-node"

    def batches(self, rows: int) -> int:
        return rows // self.batch_size if self.drop_last else -(-rows // self.batch_size)

    def splits_files(self, count: int) -> bool:
        """Return whether each rank gets files of its own, and not some rows of every file."""
        return count % self.gpus == 0 if self.splitter == "by-node" else count >= self.gpus

    def worker_steps(self, rows: int, count: int, rank: int) -> int:
        """Return the batches of a worker that reads so many rows. The job has `count` files."""
        if self.splits_files(count):
            return self.batches(rows)
        if self.splitter == "by-node":  # It keeps one row in `gpus`.
            return self.batches(len(range(rank, rows, self.gpus)))
        # accelerate hands out whole batches, and pads or drops the last round.
        return replace(self, batch_size=self.batch_size * self.gpus).batches(rows)


def loaders(options: Options) -> list[Loader]:
    """Return a loader for each world size, smallest first. With no batch size, a step is a row."""
    return [
        Loader(gpus, options.workers, options.batch_size or 1, options.drop_last)
        for gpus in sorted(set(options.target_gpus))
    ]


def files_read(count: int, loader: Loader, rank: int) -> list[range]:
    """For each of a rank's workers, return the positions of the files that it opens."""
    mine = range(count)
    if loader.splits_files(count) and loader.splitter == "by-node":
        mine = mine[rank :: loader.gpus]
    elif loader.splits_files(count):
        each, extra = divmod(count, loader.gpus)
        mine = mine[rank * each + min(rank, extra) :][: each + (rank < extra)]
    return [mine[worker :: loader.workers] for worker in range(loader.workers)]


def idle_workers(count: int, loader: Loader, rank: int) -> int:
    return sum(not opened for opened in files_read(count, loader, rank))


def read_amplification(count: int, loader: Loader) -> int:
    """Return how many times each byte is read in an epoch."""
    return 1 if loader.splits_files(count) else loader.gpus


def rows_read(files: Sequence[int], loader: Loader, rank: int) -> list[int]:
    """For each of a rank's workers, return the rows in the files that it opens."""
    return [sum(files[at.start : at.stop : at.step]) for at in files_read(len(files), loader, rank)]


def steps_per_rank(files: Sequence[int], loader: Loader) -> list[int]:
    steps, read = [], rows_read(files, loader, 0)
    for rank in range(loader.gpus):
        if loader.splits_files(len(files)):  # Otherwise all ranks read the same.
            read = rows_read(files, loader, rank)
        steps.append(sum(loader.worker_steps(rows, len(files), rank) for rows in read))
    return steps


def rows_per_rank(files: Sequence[int], loader: Loader) -> list[int]:
    """Return the rows that each rank is given, counting those that `drop_last` then drops."""
    return steps_per_rank(files, replace(loader, batch_size=1, drop_last=False))


def step_range(files: Sequence[int], loader: Loader) -> tuple[int, int]:
    """Return the fewest and the most steps that a rank can take, whatever the order of the files.

    No order goes outside them. Some order reaches each where ranks get files of their own, and
    either the files differ by at most a row or a step is one row.
    """
    count, ordered = len(files), sorted(files)
    padding = 0 if loader.drop_last else loader.batch_size - 1
    # A worker that reads x rows takes (x + offset) // unit steps.
    if loader.splits_files(count):
        unit, offsets = loader.batch_size, (padding, padding)
    else:
        unit = loader.batch_size * loader.gpus
        most = padding * loader.gpus + loader.gpus - 1
        if loader.splitter == "by-node":
            offsets = (padding * loader.gpus, most)
        else:
            offsets = (0, 0) if loader.drop_last else (most, most)
    # The last rank never has more files than the first.
    last = [len(at) for at in files_read(count, loader, loader.gpus - 1) if at]
    first = [len(at) for at in files_read(count, loader, 0) if at]
    # Negating the row counts turns the search for the most steps into one for the fewest.
    mirrored = [-rows for rows in reversed(ordered)]
    fewest = -_most_steps(mirrored, last, unit, unit - 1 - offsets[0])
    return fewest, _most_steps(ordered, first, unit, offsets[1])


def _most_steps(ordered: list[int], shares: list[int], unit: int, offset: int) -> int:
    """Return an upper bound on a rank's steps.

    Each worker gets its smallest files, and the rank's other rows go wherever the fewest of them
    add a step.

    `shares` is how many files each worker opens.
    """
    ends = {n: (sum(ordered[:n]) + offset, sum(ordered[-n:]) + offset) for n in set(shares)}
    spans = [ends[n] for n in shares]
    spare = sum(ordered[-sum(shares) :]) - sum(low - offset for low, _ in spans)
    steps = sum(low // unit for low, _ in spans)
    for cost in sorted(unit - low % unit for low, high in spans if high // unit > low // unit):
        if cost > spare:
            return steps
        steps, spare = steps + 1, spare - cost
    return min(steps + spare // unit, sum(high // unit for _, high in spans))


def most_apart(files: Sequence[int], loader: Loader) -> int:
    """Return the most by which two ranks' steps can differ, under any seed and epoch."""
    dealt = not loader.splits_files(len(files))
    if loader.gpus == 1 or (dealt and loader.splitter != "by-node"):
        return 0
    fewest, most = step_range(files, loader)
    if not dealt:
        return most - fewest
    # Every rank reads the same files, and a worker's shares differ by a row at most.
    if all(rows % loader.gpus == 0 for rows in files):
        return 0
    if loader.workers == 1 or len(files) <= loader.workers or len(set(files)) == 1:
        steps = steps_per_rank(files, loader)  # No order changes the workers' totals.
        return max(steps) - min(steps)
    return min(most - fewest, loader.workers)


def always_equal(files: Sequence[int], options: Options) -> bool:
    """Return whether ranks take equal steps in any order of files and at every world size.

    If no batch size is given, it must hold for all of them.
    """
    return all(
        not most_apart(files, loader) and (options.batch_size or _batches_alike(files, loader))
        for loader in loaders(options)
    )


def _batches_alike(files: Sequence[int], loader: Loader) -> bool:
    """Return whether ranks take equal steps at every batch size.

    Equal rows on each rank are not enough, since each worker has its own last, short batch.
    """
    return loader.gpus == 1 or not loader.splits_files(len(files)) or len(set(files)) == 1


def node_memory(footprint: loading.Footprint, options: Options, open_files: int = 1) -> int:
    """Return the most that one node's workers hold, at any of the world sizes."""
    most = 0
    for loader in loaders(options):
        shares = [len(at) for at in files_read(footprint.files, loader, 0) if at]
        rank = sum(loading.worker_memory(footprint, share, open_files) for share in shares)
        most = max(most, rank * min(loader.gpus, loading.node_gpus(options)))
    return most
