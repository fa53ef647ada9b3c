"""Finding how many rows of a seeded order add up to a given weight, without holding all weights.

Each pass returns the weights in one window of that order, and the total before the window. The
first window lies where the average weight puts the answer, so one pass is nearly always enough.
"""

from dataclasses import dataclass, field

import numpy as np

from reshard.caching.cache import Cache
from reshard.columnar.permutation import Permutation
from reshard.engine.pipeline import Pipeline
from reshard.model.catalog import SourceFile
from reshard.model.selection import Selection, only_for_reading
from reshard.model.slices import Order, Run, label_of, size_of
from reshard.model.tasks import Report, task

WINDOW = 1 << 18


@dataclass(frozen=True)
class WindowTask:
    runs: tuple[Run, ...]
    selection: Selection
    order: tuple[int, int, str]  # The arguments of the permutation.
    start: int
    stop: int


@dataclass
class WindowWeights:
    before: int = 0
    places: list[int] = field(default_factory=list)
    weights: list[int] = field(default_factory=list)


def rows_weighing(
    target: int,
    files: list[SourceFile],
    selection: Selection,
    seed: tuple[int, str],
    cache: Cache,
) -> int:
    """Return the count of first rows whose weight is nearest to `target`."""
    order = Order(files)
    rows = order.edges[-1]
    # The answer lies between two places, which each have a known weight before them.
    low, low_weight, high, high_weight = 0, 0, rows, sum(block.weight for block in order.blocks)
    while True:
        guess = low + (high - low) * (target - low_weight) // (high_weight - low_weight)
        start = max(low, min(guess - WINDOW // 2, high - WINDOW))
        stop = min(high, start + WINDOW)
        requests = [
            WindowTask(runs, only_for_reading(selection), (rows, *seed), start, stop)
            for runs in order.batched()
        ]
        tasks = []
        for request in requests:
            entry = cache.small_entry("mix", request, [run.file for run in request.runs])
            label, size = label_of(request.runs), size_of(request.runs)
            tasks.append(task(weigh_window, request, label, size, entry=entry))
        weights = np.zeros(stop - start + 1, np.int64)
        for found in cache.results("mix", tasks, WindowWeights):
            weights[0] += found.before
            weights[np.array(found.places, np.int64) - start + 1] = found.weights
        totals = np.cumsum(weights)
        if target < totals[0]:
            high, high_weight = start, int(totals[0])
        elif target > totals[-1]:
            low, low_weight = stop, int(totals[-1])
        else:
            return start + int(np.abs(totals - target).argmin())


def weigh_window(request: WindowTask, report: Report) -> WindowWeights:
    pipeline, order = Pipeline(request.selection, report), Permutation(*request.order)
    found = WindowWeights()
    for rows, origin in (part for run in request.runs for part in pipeline.numbered(run)):
        assert rows.weights is not None
        places = order(np.arange(origin, origin + len(rows)))
        inside = (places >= request.start) & (places < request.stop)
        found.before += int(rows.weights[places < request.start].sum())
        found.places += places[inside].tolist()
        found.weights += rows.weights[inside].tolist()
        report(rows.batch.nbytes)
    return found
