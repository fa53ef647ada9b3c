"""Estimated decoded bytes of any run of a split's rows, and the search for a shard count."""

import math
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshard.model.catalog import Block
from reshard.model.frozen import frozen

# Floats are exact up to 2**53, and beyond that still good enough for an estimate.
Numbers = NDArray[np.floating[Any]]


@frozen
class Curve:
    """Cumulative bytes as a function of cumulative rows or weight. Both start at 0."""

    units: Numbers
    bytes: Numbers

    @classmethod
    def of(cls, units: Numbers, sizes: Numbers) -> "Curve":
        return cls(np.append(0.0, np.cumsum(units)), np.append(0.0, np.cumsum(sizes)))

    def before(self, at: Numbers) -> Numbers:
        """Return the bytes before each position.

        A row of weight 0 counts as after its position, except at the very end.
        """
        high = np.clip(np.searchsorted(self.units, at), 1, len(self.units) - 1)
        width = np.maximum(self.units[high] - self.units[high - 1], 1)
        rise = self.bytes[high] - self.bytes[high - 1]
        inside = self.bytes[high - 1] + rise * (at - self.units[high - 1]) / width
        return np.where(at >= self.units[-1], self.bytes[-1], inside)

    def between(self, starts: Numbers, stops: Numbers) -> Numbers:
        return np.rint(self.before(stops) - self.before(starts))

    def tail(self, start: int) -> "Curve":
        later = self.units > start
        skipped = self.before(np.array([float(start)]))[0]
        return Curve(
            np.append(0.0, self.units[later] - start), np.append(0.0, self.bytes[later] - skipped)
        )

    def flat(self) -> "Curve":
        """Return a curve with the same totals, in which all rows have the same size."""
        return Curve(self.units[[0, -1]], self.bytes[[0, -1]])


def run_sizes(blocks: Sequence[Block]) -> tuple[Numbers, Numbers]:
    """Return the rows and the bytes of every size run in the blocks."""
    runs = chain.from_iterable(block.size_runs or ((block.rows, block.bytes),) for block in blocks)
    pairs = np.fromiter(chain.from_iterable(runs), float).reshape(-1, 2)
    pairs = pairs[pairs[:, 0] > 0]
    return pairs[:, 0], pairs[:, 1]


def even_edges(total: int, count: int) -> list[int]:
    """Return the bounds of `count` ranges that differ by at most one, the longer ones first."""
    each, extra = divmod(total, count)
    return [index * each + min(index, extra) for index in range(count + 1)]


def shuffle_margin(rows: Numbers, sizes: Numbers) -> Callable[[Numbers], Numbers]:
    """Return a function from shard counts to the largest shuffled shard's excess over the mean."""
    total, means = rows.sum(), sizes / rows
    mean = sizes.sum() / total
    # A size run hides the spread of its rows, but that shows in how neighbouring runs differ.
    # Sorted data would inflate that, so it counts up to the spread of an exponential distribution.
    hidden = mean**2
    if len(rows) > 1:
        hidden = min(hidden, np.mean(np.diff(means) ** 2 / (1 / rows[1:] + 1 / rows[:-1])))
    variance = np.average((means - mean) ** 2 + hidden * (1 - 1 / rows), weights=rows)

    def margin(counts: Numbers) -> Numbers:
        deviation = np.sqrt(variance * total / counts * (1 - 1 / counts))
        usual = (np.sqrt(2 * np.log(counts)) + 1) * deviation
        outlier = np.where(counts > 1, means.max() - mean, 0)
        both: Numbers = np.maximum(usual, outlier)
        return both

    return margin


@frozen
class Cutter:
    """Cuts a curve into even shards. With `hold`, they are identical and stop short of its end."""

    curve: Curve
    margin: Callable[[Numbers], Numbers] = np.zeros_like

    def sizes(self, count: int, hold: bool = False) -> Numbers:
        return self._sizes(np.arange(count, dtype=float), np.array([float(count)]), hold)

    def largest(self, count: int, hold: bool = False) -> int:
        margin = self.margin(np.array([float(count)]))[0]
        return math.ceil(float(self.sizes(count, hold).max() + margin))

    def first_fit(
        self, counts: range, cap: int, holds: Callable[[int], bool], modes: Sequence[bool]
    ) -> int | None:
        """Return the first count whose largest shard respects the cap.

        `holds` gives one of `modes`.

        More shards can make the largest larger, so bisection would miss it. Instead, the place
        where one count fails rules out all the later counts that fail there too.
        """
        left: Numbers = np.arange(counts.start, counts.stop, counts.step, dtype=float)
        while len(left):
            count = int(left[0])
            hold = holds(count)
            sizes = self.sizes(count, hold)
            if sizes.max() + self.margin(left[:1])[0] <= cap:
                return count
            worst = np.array([float(sizes.argmax())])
            place = (self._edge(worst, left[:1], hold) + self._edge(worst + 1, left[:1], hold)) // 2
            left = left[1:]
            there = np.min([self._size_at(place, left, mode) for mode in modes], axis=0)
            left = left[there + self.margin(left) <= cap]
        return None

    def _shares(self, counts: Numbers, hold: bool) -> tuple[Numbers, Numbers]:
        each, extra = np.divmod(self.curve.units[-1], counts)
        return each, np.zeros_like(extra) if hold else extra

    def _edge(self, index: Numbers, counts: Numbers, hold: bool) -> Numbers:
        each, extra = self._shares(counts, hold)
        edge: Numbers = index * each + np.minimum(index, extra)
        return edge

    def _sizes(self, index: Numbers, counts: Numbers, hold: bool) -> Numbers:
        starts, stops = self._edge(index, counts, hold), self._edge(index + 1, counts, hold)
        return self.curve.between(starts, stops)

    def _size_at(self, place: Numbers, counts: Numbers, hold: bool) -> Numbers:
        """For each count, return the size of the shard that holds `place`."""
        each, extra = self._shares(counts, hold)
        index = np.maximum(place // (each + 1), (place - extra) // np.maximum(each, 1))
        return self._sizes(np.minimum(index, counts - 1), counts, hold)
