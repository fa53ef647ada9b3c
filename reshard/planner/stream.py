"""Which rows each rank gets at each step, when it streams a shuffled output as the recipe does.

A place is a row's number in its split. Steps count from 0 and run on through the epochs.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate

import numpy as np

from reshard.errors import UsageError
from reshard.model.frozen import frozen
from reshard.model.manifest import Manifest
from reshard.model.units import counted
from reshard.planner.loader import Loader, files_read, step_range

_MOST_UNEVEN_EPOCHS = 10_000  # Where epochs differ in length, each one has to be worked out.


@frozen
class RankBatch:
    rank: int
    worker: int
    places: tuple[int, ...]


@frozen
class Epoch:
    files: Sequence[int]  # The rows of each shard.
    loader: Loader
    number: int

    @cached_property
    def steps(self) -> int:
        """The recipe ends an epoch as soon as any rank has run out."""
        return min(sum(self._batch_counts(rank)) for rank in range(self.loader.gpus))

    def batch(self, step: int, rank: int) -> RankBatch:
        """Return what a rank gets at a step, which is counted from the start of this epoch."""
        before, after = self._taken(step, rank), self._taken(step + 1, rank)
        worker = next(index for index, count in enumerate(after) if count > before[index])
        shards = self._shards[rank][worker]
        edges = list(accumulate((self.files[shard] for shard in shards), initial=0))
        places = []
        for row in self._rows_of_batch(before[worker], rank, edges[-1]):
            index = bisect_right(edges, row) - 1
            places.append(self._starts[shards[index]] + row - edges[index])
        return RankBatch(rank, worker, tuple(places))

    def used(self, steps: int) -> dict[int, tuple[int, ...]]:
        """Return the rows that the first steps use, as some `ends` for each shard that has any.

        The row at a position in its shard is used if `position < ends[position % len(ends)]`.
        """
        gpus, size = self.loader.gpus, self.loader.batch_size
        taken = [self._taken(steps, rank) for rank in range(gpus)]
        if self._splits_files:
            streams = [
                (shards, [taken[rank][worker] * size])
                for rank in range(gpus)
                for worker, shards in enumerate(self._shards[rank])
            ]
        else:  # All ranks read the same rows, and each has its own end among them.
            streams = [
                (shards, [counts[worker] * size * gpus for counts in taken])
                for worker, shards in enumerate(self._shards[0])
            ]
        return {shard: own for each in streams for shard, own in self._ends_by_shard(*each)}

    def _ends_by_shard(
        self, shards: list[int], ends: list[int]
    ) -> Iterator[tuple[int, tuple[int, ...]]]:
        start = 0
        for shard in shards:
            rows, turn = self.files[shard], start % len(ends)
            own = tuple(min(max(end - start, 0), rows) for end in ends[turn:] + ends[:turn])
            if any(own):
                yield shard, own if len(set(own)) > 1 else own[:1]
            start += rows

    @property
    def _splits_files(self) -> bool:
        return self.loader.splits_files(len(self.files))

    @cached_property
    def _starts(self) -> list[int]:
        return list(accumulate(self.files, initial=0))

    @cached_property
    def _shards(self) -> list[list[list[int]]]:
        """For each rank and each of its workers, the shards that it reads, in order."""
        count, loader, ranks = len(self.files), self.loader, []
        order = self._reordered(range(count))
        for rank in range(loader.gpus):
            opened = files_read(count, loader, rank)
            if loader.splitter == "accelerate" and self._splits_files:
                # accelerate gives a rank its shards first, and an epoch reorders only those.
                own = self._reordered(sorted(shard for each in opened for shard in each))
                ranks.append([own[worker :: loader.workers] for worker in range(loader.workers)])
            else:
                ranks.append([[order[index] for index in each] for each in opened])
        return ranks

    def _reordered(self, shards: Sequence[int]) -> list[int]:
        """Shuffle the shards as `set_epoch` does from datasets 4.6 on."""
        order = list(shards)
        if self.number:
            np.random.default_rng(self.number).shuffle(order)
        return order

    def _batch_counts(self, rank: int) -> list[int]:
        read = (sum(self.files[shard] for shard in shards) for shards in self._shards[rank])
        return [self.loader.worker_steps(rows, len(self.files), rank) for rows in read]

    def _taken(self, steps: int, rank: int) -> list[int]:
        """Count each worker's batches in so many steps. Those that have any left take turns."""
        counts = self._batch_counts(rank)

        def after(rounds: int) -> list[int]:
            return [min(count, rounds) for count in counts]

        rounds = bisect_right(range(max(counts) + 1), steps, key=lambda n: sum(after(n))) - 1
        taken = after(rounds)
        waiting = [worker for worker, count in enumerate(counts) if count > rounds]
        for worker in waiting[: steps - sum(taken)]:
            taken[worker] += 1
        return taken

    def _rows_of_batch(self, batch: int, rank: int, rows: int) -> Sequence[int]:
        """Return where a batch lies among all the `rows` that its worker reads."""
        gpus, size = self.loader.gpus, self.loader.batch_size
        if self._splits_files:
            return range(rows)[batch * size :][:size]
        if self.loader.splitter == "by-node":
            return range(rank, rows, gpus)[batch * size :][:size]
        # accelerate fills up the last round of batches with the worker's first rows.
        first = (batch * gpus + rank) * size
        return [row % rows for row in range(first, first + size)]


def epoch_at(step: int, files: Sequence[int], loader: Loader) -> tuple[Epoch, int]:
    """Return the epoch in which a step lies, and the step's number within that epoch."""
    fewest, most = step_range(files, loader)
    if 0 < fewest == most:
        return Epoch(files, loader, step // fewest), step % fewest
    for number in range(_MOST_UNEVEN_EPOCHS):
        epoch = Epoch(files, loader, number)
        if not epoch.steps:
            message = f"With {counted(loader.gpus, 'GPU')}, some rank gets no batch at all."
            raise UsageError(message, "Check the job's GPUs and batch size.")
        if step < epoch.steps:
            return epoch, step
        step -= epoch.steps
    message = f"That step lies beyond epoch {_MOST_UNEVEN_EPOCHS:,}."
    raise UsageError(message, "Check the step, and the job's GPUs and batch size.")


def require_known_order(flag: str, shown: str, manifest: Manifest) -> None:
    if not manifest.is_shuffled:
        raise UsageError(
            f"{flag} cannot know the order of the rows: {shown} is not shuffled, so its recipe "
            "draws them from a shuffle buffer.",
            "For the next run, convert with --shuffle. The recipe then needs no buffer.",
            code="unknown-order",
        )


def loader_in_words(loader: Loader, epoch: int) -> str:
    """Say what the order of an epoch's rows depends on."""
    splitter = "split_dataset_by_node" if loader.splitter == "by-node" else loader.splitter
    version = ", datasets 4.6 or later" if epoch else ""
    return (
        f"{counted(loader.gpus, 'GPU')} with {counted(loader.workers, 'worker')} each, batches of "
        f"{loader.batch_size:,}, {splitter}{version} and no shuffle buffer"
    )
