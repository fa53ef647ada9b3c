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

PIECE_BYTES = 2**18  # The arrays for so much text stay in the processor's cache.
PIECE_ROWS = 2**11
BASE = np.uint64(0x9E3779B97F4A7C15)  # Multiplying by it joins hashes in order.


def in_pieces(texts: pa.Array, size: int = PIECE_BYTES) -> Iterator[pa.Array]:
    """Cut an array of texts into slices. Only a slice of one text can be over `size` bytes."""
    offsets, start = arrays.offsets_of(texts).astype(np.int64), 0
    while start < len(texts):
        fitting = int(offsets.searchsorted(offsets[start] + size, "right")) - 1
        stop = min(max(fitting, start + 1), start + PIECE_ROWS)
        yield texts[start:stop]
        start = stop


def joined(texts: pa.Array) -> tuple[str, Ints]:
    """Return the texts with a line break around each, and where each starts and the last ends."""
    strings = [text or "" for text in texts.to_pylist()]
    return "\n".join(["", *strings, ""]), np.cumsum([1, *(len(text) + 1 for text in strings)])


class SpanHasher:
    """A span's hash is a polynomial, which makes it the difference of two running sums.

    It has 32 bits, which is enough to tell the words and lines of a text apart.
    """

    def __init__(self, symbols: Symbols) -> None:
        is_usual = len(symbols) < 2 * PIECE_BYTES
        powers, self._inverses = _usual_powers() if is_usual else _powers(len(symbols) + 1)
        self._sums = np.zeros(len(symbols) + 1, np.uint32)
        np.multiply(symbols, powers[: len(symbols)], out=self._sums[1:])
        np.cumsum(self._sums, out=self._sums, dtype=np.uint32)

    def __call__(self, starts: Ints, stops: Ints) -> Hashes:
        hashes = (self._sums.take(stops) - self._sums.take(starts)) * self._inverses.take(starts)
        return hashes.astype(np.uint64)


def _powers(count: int) -> tuple[Symbols, Symbols]:
    """Return the base's powers from the first on, and the inverses of those from the zeroth on."""
    base = 0x9E3779B5  # It is odd, so it has an inverse modulo 2**32.
    factors = np.array([[base], [pow(base, -1, 2**32)]], np.uint32).repeat(count, axis=1)
    factors[1, 0] = 1
    powers, inverses = factors.cumprod(axis=1, out=factors, dtype=np.uint32)
    return powers, inverses


@cache
def _usual_powers() -> tuple[Symbols, Symbols]:
    return _powers(2 * PIECE_BYTES)


def are_first(values: NDArray[np.integer]) -> NDArray[np.bool_]:
    """Return whether each value differs from the one before it."""
    is_first = np.ones(len(values), np.bool_)
    np.not_equal(values[1:], values[:-1], out=is_first[1:])
    return is_first
