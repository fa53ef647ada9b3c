"""Sending rows to buckets by a number that each has, called its place.

One file has a bounded number of parts, so many buckets take several levels of spill files.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

from reshard import storage
from reshard.caching.receipts import read_receipt, write_receipt
from reshard.exchange.spill import Bucket, SpillPart, Target, scatter, send_again
from reshard.model import serial, slices
from reshard.model.frozen import frozen
from reshard.model.tasks import Runner, Task, name_of, task_of
from reshard.model.units import GIB, MIB

FAN_OUT = 256


def task_bytes(size: int) -> int:
    """Return the bytes that one task should scatter. Each adds a file that every bucket reads."""
    usual = min(slices.task_bytes(2 * size, 2 * MIB), 32 * MIB)
    return min(max(usual, size // 256), GIB)


def in_tasks(buckets: list[Bucket], size: int) -> list[list[Bucket]]:
    """Share buckets among tasks, given the bytes of them all."""
    each = max(1, task_bytes(size) * len(buckets) // max(1, size))
    return [buckets[start : start + each] for start in range(0, len(buckets), each)]


@frozen
class _Files:
    """Spill files that hold the buckets from `first` to `stop`, in parts of `stride` buckets."""

    folder: str
    count: int
    first: int
    stop: int
    stride: int

    def parts(self) -> list[tuple[int, int]]:
        return list(pairwise([*range(self.first, self.stop, self.stride), self.stop]))


@frozen
class Exchange:
    folder: str  # Its name must change with anything that changes the rows or the edges.
    edges: Sequence[int]  # Bucket i takes the places from edges[i] up to edges[i + 1].
    size: int  # The estimated bytes of all rows.
    stage: str  # The name under which its progress is shown.
    # As in `Target`. Sorting a buffer of small rows takes several times its size.
    buffer_bytes: int = 8 * MIB

    def run(self, senders: Sequence[Task], runner: Runner) -> list[Bucket]:
        """Spill the rows, or find them spilled by an earlier run.

        The function of each sender yields some of the rows, as `Spilled`.
        """
        store, entry = storage.store_for(self.folder), storage.join(self.folder, "buckets")
        if receipt := read_receipt(entry):  # Each spill file holds its own hashes.
            return serial.from_plain(list[Bucket], receipt.result)
        count = len(self.edges) - 1
        levels = next(n for n in range(1, 64) if FAN_OUT**n >= count)
        fan = next(n for n in range(1, FAN_OUT + 1) if n**levels >= count)
        groups = [_Files(self._level(0), len(senders), 0, count, fan ** (levels - 1))]
        tasks = self._scattering(senders, groups[0])
        weights = runner.run(self.stage, tasks, list[int])
        for level in range(1, levels):
            made = [pair for group in groups for pair in self._next_level(group, level, fan)]
            groups, tasks = [group for group, _ in made], [t for _, own in made for t in own]
            weights = runner.run(self.stage, tasks, list[int])
            store.remove_tree(self._level(level - 1))
        buckets = list(_buckets(groups, weights))
        write_receipt(entry, buckets)
        return buckets

    def _level(self, level: int) -> str:
        return storage.join(self.folder, str(level))

    def _next_level(
        self, parent: _Files, level: int, fan: int
    ) -> Iterator[tuple[_Files, list[Task]]]:
        for part, (first, stop) in enumerate(parent.parts()):
            size = self.size * (self.edges[stop] - self.edges[first]) // self.edges[-1]
            count = min(parent.count, size // task_bytes(self.size) + 1)
            folder = storage.join(self._level(level), str(first))
            group = _Files(folder, count, first, stop, parent.stride // fan)
            cuts = pairwise(parent.count * index // count for index in range(count + 1))
            label = f"the temporary rows {self.edges[first]:,} to {self.edges[stop]:,}"
            sources = (SpillPart(parent.folder, low, high, part) for low, high in cuts)
            senders = [task_of(send_again, (each,), label, size // count) for each in sources]
            yield group, self._scattering(senders, group)

    def _scattering(self, senders: Sequence[Task], group: _Files) -> list[Task]:
        """Return the tasks that write each sender's rows to one of these files."""
        edges = (*(self.edges[first] for first, _ in group.parts()), self.edges[group.stop])
        tasks = []
        for index, each in enumerate(senders):
            target = Target(storage.join(group.folder, str(index)), edges, self.buffer_bytes)
            # `task_of` would copy the sender's argument, which lists every run of its rows.
            arguments = (each.function, each.argument, serial.to_plain(target))
            tasks.append(Task(name_of(scatter), arguments, each.label, each.size, each.memory))
        return tasks


@contextmanager
def exchanged(
    exchange: Exchange, senders: Sequence[Task], runner: Runner
) -> Iterator[list[Bucket]]:
    """Give buckets that serve only this block, for rows that are cheap to send again."""
    store = storage.store_for(exchange.folder)
    store.remove_tree(exchange.folder)  # A crash may have torn an earlier spill.
    yield exchange.run(senders, runner)
    store.remove_tree(exchange.folder)


def _buckets(groups: list[_Files], weights: list[list[int]]) -> Iterator[Bucket]:
    """`weights` has each file's total for each of its parts."""
    files = iter(weights)
    for group in groups:
        totals = map(sum, zip(*(next(files) for _ in range(group.count)), strict=True))
        for part, weight in enumerate(totals):
            yield Bucket(SpillPart(group.folder, 0, group.count, part), weight)
