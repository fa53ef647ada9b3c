"""Sharing a plan's shards out as tasks. How they are shared never shows in their bytes."""

import heapq
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace
from functools import cache

from reshard import storage
from reshard.errors import StorageError
from reshard.exchange.spill_file import DAMAGED
from reshard.model.catalog import SourceFile
from reshard.model.plan import Plan, ShardPlan
from reshard.model.selection import selection_for
from reshard.model.slices import Order, label_of, overlapping
from reshard.model.tasks import Runner, Task, task_of
from reshard.model.units import GIB, MIB
from reshard.writer import shuffle
from reshard.writer.staging import Outcome, PlacedBucket, Staging, WriteTask
from reshard.writer.write import write_in_order

WASTE_COST = 1 / 5  # The cost of decoding a byte, as a share of writing and checking it.
READ_AHEAD_BYTES = 8 * MIB
LEAST_TASK_BYTES = MIB  # Less is written in about the time that a task takes to start.
LITTLE_WASTE = 1 / 8  # What a task may decode in vain, for each byte of the task before it.
SLACK = 1.03  # Decoding more in vain must shorten the stage by at least this factor.
MOST_SHARDS = 256  # The most in one task, where cutting it would waste no decoding.

_Groups = list[list[ShardPlan]]  # The shards of each task.
_Waste = Callable[[int], int]  # The bytes that a task decodes in vain to start at a place.


def write_shards(
    plan: Plan,
    staging: Staging,
    runner: Runner,
    only: Container[str] | None = None,
) -> list[Outcome]:
    try:
        return _write(plan, staging, runner, only)
    except StorageError as error:
        if error.findings[0].code != DAMAGED:
            raise
    # Spill files are not synced, so a crash of the machine may have torn them.
    storage.store_for(staging.spill).remove_tree(staging.shuffled)
    return _write(plan, staging, runner, only)


def _write(
    plan: Plan,
    staging: Staging,
    runner: Runner,
    only: Container[str] | None,
) -> list[Outcome]:
    tasks: list[Task] = []
    for name, files in plan.catalog.splits.items():
        shards = [shard for shard in plan.shards_from(name) if only is None or shard.path in only]
        if not shards:
            continue
        weight = plan.splits[name].shards[-1].stop if plan.splits[name].balanced else None
        selection = selection_for(plan.catalog, name)
        whole = WriteTask(tuple(shards), selection, staging, weight)
        if plan.options.shuffle:
            tasks += _from_buckets(whole, shuffle.shuffled(plan, name, whole, runner), runner.width)
        else:
            tasks += _from_sources(whole, files, runner.width)
    return [outcome for result in runner.run("write", tasks, list[Outcome]) for outcome in result]


def _from_sources(whole: WriteTask, files: Sequence[SourceFile], width: int) -> Iterator[Task]:
    weighted = whole.weight is not None
    order = Order(files, weighted)
    is_remote = any(storage.is_remote(f.segment or f.path) for f in files if not f.copy)

    def waste(position: int) -> int:
        # At a cut inside a block, the task before it has also fetched what it read ahead.
        size = order.waste(position, may_skip=not weighted)
        return size + READ_AHEAD_BYTES if size and is_remote else size

    # Decoding some bytes twice may be cheaper than leaving cores idle. Fetching them is not.
    for shards in (_thrifty if is_remote else _fastest)(whole.shards, cache(waste), width):
        runs = order.runs(_span(order.edges, shards, weighted))
        label = f"{_names(shards)} (from {label_of(runs)})"
        request = replace(whole, shards=tuple(shards), runs=runs)
        yield task_of(write_in_order, (request,), label, _bytes(shards))


def _from_buckets(whole: WriteTask, buckets: list[PlacedBucket], width: int) -> Iterator[Task]:
    edges = [*(bucket.start for bucket in buckets), buckets[-1].stop]
    size = _bytes(whole.shards) // len(buckets)
    memory = shuffle.task_memory(whole.selection.options)

    def waste(position: int) -> int:
        # Reading a bucket again costs far less than writing it.
        return 0 if edges[bisect_right(edges, position) - 1] == position else size // 8

    for shards in _thrifty(whole.shards, waste, width):
        span = _span(edges, shards, whole.weight is not None)
        own = tuple(buckets[span.start : span.stop])
        request = replace(whole, shards=tuple(shards), buckets=own)
        label = f"{_names(shards)} (from shuffled rows)"
        yield task_of(write_in_order, (request,), label, _bytes(shards), memory)


def _fastest(shards: Sequence[ShardPlan], waste: _Waste, width: int) -> _Groups:
    """Group shards with little waste, unless more would clearly end the last task sooner."""
    thrifty, total = _thrifty(shards, waste, width), _bytes(shards)
    if (time := _time(thrifty, waste, width)) < SLACK * total / width:
        return thrifty
    # Search for the earliest time by which one task for each worker could end.
    limits = range(max(total // width, LEAST_TASK_BYTES), int(time), total // width // 100 + 1)
    first = bisect_left(limits, True, key=lambda limit: len(_within(limit, shards, waste)) <= width)
    if first == len(limits) or SLACK * limits[first] > time:
        return thrifty
    return _within(limits[first], shards, waste)


def _thrifty(shards: Sequence[ShardPlan], waste: _Waste, width: int) -> _Groups:
    """Group shards, and end a task only where the next would decode little again.

    Each task takes a share of what is left, so there are few of them and the last ones are short.
    """
    left, size = _bytes(shards), 0
    most = min(MOST_SHARDS, max(16, len(shards) // (2 * width)))
    groups: _Groups = [[]]
    for shard in shards:
        target = max(min(left // (2 * width), GIB), LEAST_TASK_BYTES)
        is_full = size + shard.bytes // 2 > target or len(groups[-1]) >= most
        if groups[-1] and is_full and waste(shard.start) <= size * LITTLE_WASTE:
            groups.append([])
            left, size = left - size, 0
        groups[-1].append(shard)
        size += shard.bytes
    return groups


def _within(limit: int, shards: Sequence[ShardPlan], waste: _Waste) -> _Groups:
    """Group shards into tasks of at most `limit` bytes of work, with what they decode in vain."""
    groups: _Groups = []
    work = float("inf")
    for shard in shards:
        if work + shard.bytes > limit:
            groups.append([])
            work = WASTE_COST * waste(shard.start)
        groups[-1].append(shard)
        work += shard.bytes
    return groups


def _time(groups: _Groups, waste: _Waste, width: int) -> float:
    """Estimate when the last task would end, in bytes of work, if the largest start first."""
    ends = [0.0] * min(width, len(groups))
    for shards in sorted(groups, key=_bytes, reverse=True):
        heapq.heapreplace(ends, ends[0] + _bytes(shards) + WASTE_COST * waste(shards[0].start))
    return max(ends)


def _span(edges: Sequence[int], shards: Sequence[ShardPlan], weighted: bool) -> range:
    first, last = (overlapping(edges, shard, weighted) for shard in (shards[0], shards[-1]))
    return range(first.start, last.stop)


def _bytes(shards: Sequence[ShardPlan]) -> int:
    return sum(shard.bytes for shard in shards)


def _names(shards: Sequence[ShardPlan]) -> str:
    return shards[0].path + (f" and the next {len(shards) - 1:,}" if shards[1:] else "")
