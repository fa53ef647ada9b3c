"""Finding how many rows of a seeded order add up to a given weight, without holding all weights.

Each pass returns the weights in one window of that order, and the total before the window. The
first window lies where the average weight puts the answer, so one pass is nearly always enough.
"""

from dataclasses import dataclass, field

import numpy as np

from reshard.columnar.permutation import Permutation
from reshard.engine.column_reading import ColumnReading, survey
from reshard.engine.rows import numbered
from reshard.engine.sharing import by_blocks
from reshard.engine.step import Dataset
from reshard.model.catalog import SourceFile
from reshard.model.selection import only_for_reading, selection_for
from reshard.model.slices import Order
from reshard.model.tasks import Report

WINDOW = 1 << 18


@dataclass
class WindowWeights:
    before: int = 0
    places: list[int] = field(default_factory=list)
    weights: list[int] = field(default_factory=list)


def rows_weighing(
    target: int, files: list[SourceFile], seed: tuple[int, str], data: Dataset
) -> int:
    """Return the count of first rows whose weight is nearest to `target`.

    The files are those of one source in train, numbered for the mix.
    """
    selection, order = only_for_reading(selection_for(data.catalog, "train")), Order(files)
    shares, rows = by_blocks(dict(enumerate(files))), order.edges[-1]
    readings = [ColumnReading(tuple(share.files.values()), selection) for share in shares]
    # The answer lies between two places, which each have a known weight before them.
    low, low_weight, high, high_weight = 0, 0, rows, sum(block.weight for block in order.blocks)
    while True:
        guess = low + (high - low) * (target - low_weight) // (high_weight - low_weight)
        start = max(low, min(guess - WINDOW // 2, high - WINDOW))
        stop = min(high, start + WINDOW)
        weights = np.zeros(stop - start + 1, np.int64)
        for found in survey(data, "mix", readings, weigh_window, (rows, *seed), start, stop):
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
    reading: ColumnReading, permutation: tuple[int, int, str], start: int, stop: int, report: Report
) -> WindowWeights:
    found, order = WindowWeights(), Permutation(*permutation)
    for rows, numbers in numbered(reading.rows(report), "mix"):
        assert rows.weights is not None
        places = order(numbers)
        inside = (places >= start) & (places < stop)
        found.before += int(rows.weights[places < start].sum())
        found.places += places[inside].tolist()
        found.weights += rows.weights[inside].tolist()
    return found
