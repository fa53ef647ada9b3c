"""Finding how many rows of a seeded order add up to a given weight, without holding all weights.

Each pass returns the weights in one window of that order, and the total before the window. The
first window lies where the average weight puts the answer, so one pass is nearly always enough.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from reshard.caching.cache import Cache
from reshard.columnar.permutation import Permutation
from reshard.engine.pipeline import Pipeline
from reshard.model.catalog import SourceFile
from reshard.model.selection import Selection, only_for_reading
from reshard.model.slices import Order, Run, label_of, size_of
from reshard.model.tasks import Report, task_of

WINDOW = 1 << 18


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
        tasks = []
        for runs in order.batched():
            arguments = (runs, only_for_reading(selection), (rows, *seed), start, stop)
            entry = cache.small_entry("mix", arguments, [run.file for run in runs])
            made = task_of(weigh_window, arguments, label_of(runs), size_of(runs))
            tasks.append(replace(made, entry=entry))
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


def weigh_window(
    runs: tuple[Run, ...],
    selection: Selection,
    permutation: tuple[int, int, str],
    start: int,
    stop: int,
    report: Report,
) -> WindowWeights:
    pipeline, order = Pipeline(selection, report), Permutation(*permutation)
    found = WindowWeights()
    for rows, origin in (part for run in runs for part in pipeline.numbered(run)):
        assert rows.weights is not None
        places = order(np.arange(origin, origin + len(rows)))
        inside = (places >= start) & (places < stop)
        found.before += int(rows.weights[places < start].sum())
        found.places += places[inside].tolist()
        found.weights += rows.weights[inside].tolist()
        report(rows.batch.nbytes)
    return found
