"""Hashing many spans of a text at once, such as its words or its lines."""

from collections.abc import Iterator
from functools import cache

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from reshard.columnar import arrays
from reshard.columnar.arrays import Ints
from reshard.columnar.hashing import Hashes
from reshard.steps.select.contamination.letters import Symbols

_SMALL_BASE = np.uint32(0x9E3779B5)
PIECE_BYTES = 2**18  # The arrays for so much text stay in the processor's cache.
PIECE_ROWS = 2**11
BASE = np.uint64(0x9E3779B97F4A7C15)  # Multiplying by it joins hashes in order.


def pieces(sizes: NDArray[np.integer], most: int) -> Iterator[slice]:
    """Cut items of these sizes into runs. Only a run of one item can have more than `most`."""
    ends, start = np.cumsum(sizes, dtype=np.int64), 0
    while start < len(sizes):
        fitting = int(ends.searchsorted(ends[start] - sizes[start] + most, "right"))
        stop = min(max(fitting, start + 1), start + PIECE_ROWS)
        yield slice(start, stop)
        start = stop


def in_pieces(texts: pa.Array, size: int = PIECE_BYTES) -> Iterator[pa.Array]:
    """Cut an array of texts into slices. Only a slice of one text can be over `size` bytes."""
    return (texts[piece] for piece in pieces(np.diff(arrays.offsets_of(texts)), size))


def joined(texts: pa.Array) -> tuple[str, Ints]:
    """Return the texts with a line break around each, and where each starts and the last ends."""
    strings = [text or "" for text in texts.to_pylist()]
    return "\n".join(["", *strings, ""]), np.cumsum([1, *(len(text) + 1 for text in strings)])


class SpanHasher:
    """A span's hash is a polynomial, which makes it the difference of two running sums.

    It has as many bits as the base, and 32 are enough to tell the words and lines of a text apart.
    """

    def __init__(self, symbols: Symbols, base: np.uint32 | np.uint64 = _SMALL_BASE) -> None:
        if len(symbols) < 2 * PIECE_BYTES:
            powers, self._inverses = _usual_powers(base, 2 * PIECE_BYTES)
        else:
            powers, self._inverses = _powers(base, len(symbols) + 1)
        self._sums = np.zeros(len(symbols) + 1, base.dtype)
        np.multiply(symbols, powers[: len(symbols)], out=self._sums[1:])
        np.cumsum(self._sums, out=self._sums, dtype=base.dtype)

    def __call__(self, starts: Ints, stops: Ints) -> Hashes:
        hashes = (self._sums.take(stops) - self._sums.take(starts)) * self._inverses.take(starts)
        return np.asarray(hashes, np.uint64)


def _powers(base: np.uint32 | np.uint64, count: int) -> NDArray[np.unsignedinteger]:
    """Return an odd base's powers from the first on, and their inverses from the zeroth on."""
    inverse = pow(int(base), -1, 256**base.itemsize)
    factors: NDArray[np.unsignedinteger] = np.array([[base], [inverse]], base.dtype)
    factors = factors.repeat(count, axis=1)
    factors[1, 0] = 1
    factors.cumprod(axis=1, out=factors, dtype=base.dtype)
    return factors


_usual_powers = cache(_powers)


def are_first(values: NDArray[np.integer]) -> NDArray[np.bool_]:
    """Return whether each value differs from the one before it."""
    is_first = np.ones(len(values), np.bool_)
    np.not_equal(values[1:], values[:-1], out=is_first[1:])
    return is_first
