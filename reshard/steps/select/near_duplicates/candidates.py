"""Proposing the pairs of rows that may be similar, by MinHash.

A row's signature is its first gram after each of 128 evenly spaced hash values. Neighbouring ones
make a band, and the rows that agree in a band form a group.
"""

import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from reshard.columnar.arrays import Ints
from reshard.columnar.hashing import mix
from reshard.engine.rows import Mask
from reshard.exchange.spill import Spilled
from reshard.steps.select.near_duplicates.grams import Grams, grams_in
from reshard.steps.select.text.spans import BASE, are_first

BINS = 128
KEY_BITS = 62
FEW = 8  # So many of a group's first rows are all compared with each other.

# A band's place in the exchange is its key, and its weight is the number of its row's grams.
_KEY, _NUMBER, _BITMAP, _COUNT = range(4)  # These are the rows of a matrix of bands.
_BIN_SHIFT, _INDEX_BITS = 25, 24
_ONES = np.array([byte.bit_count() for byte in range(256)], np.uint8)


def band_count(similarity: float) -> int:
    """Shorter bands find less similar pairs, and propose more pairs in vain."""
    return BINS // 4 if similarity >= 0.65 else BINS // 2


def bands_of(numbers: Ints, sets: pa.Array, firsts: Ints, similarity: float) -> Iterator[Spilled]:
    """Yield the distinct bands of the rows that have a gram. `firsts` is as in `gram_sets`."""
    counts, grams = grams_in(sets)
    if not len(grams):
        return
    numbers, firsts, counts = (each[counts > 0] for each in (numbers, firsts, counts))
    starts = np.cumsum(counts) - counts
    signatures = _signatures(grams, starts, counts)
    halves = signatures.view(np.uint64).reshape(len(counts), band_count(similarity), -1)
    keys = halves[:, :, 0] * BASE + halves[:, :, -1]
    keys[counts == 1] = firsts[counts == 1, None].view(np.uint64)  # One gram has too few bits.
    is_new = np.ones(keys.shape, np.bool_)
    is_new[:, 1:] = keys[:, 1:] != keys[:, :-1]
    rows = np.repeat(np.arange(len(counts)), np.count_nonzero(is_new, axis=1))
    bitmaps = np.bitwise_or.reduceat(np.left_shift(1, grams & 63, dtype=np.int64), starts)
    places = (mix(keys[is_new]) >> np.uint64(64 - KEY_BITS)).view(np.int64)
    yield Spilled.of_numbers(places, counts.take(rows), numbers.take(rows), bitmaps.take(rows))


def _signatures(grams: Grams, starts: Ints, counts: Ints) -> Grams:
    """Return a matrix that has, for each row and bin, the row's first gram in or after that bin."""
    bins = grams >> _BIN_SHIFT
    is_least = are_first(bins)  # Whether a gram is the first of its bin.
    is_least[starts] = True
    least = np.flatnonzero(is_least)
    in_each_row = np.diff(least.searchsorted(starts), append=len(least))
    cells = bins.take(least) + np.repeat(np.arange(len(counts)) * BINS, in_each_row)
    signatures = np.zeros((len(counts), BINS), np.uint32)
    signatures.ravel()[: cells[-1] + 1] = np.repeat(grams.take(least), np.diff(cells, prepend=-1))
    # After a row's last gram, its first one comes again.
    is_past = np.arange(BINS, dtype=np.uint32) > bins[starts + counts - 1, None]
    np.copyto(signatures, grams[starts, None], where=is_past)
    return signatures


def pairs_in(parts: Iterator[Spilled], similarity: float) -> Iterator[tuple[Ints, Ints]]:
    """Yield the numbers of training rows, and of the earlier rows to compare them with.

    The parts hold one bucket's bands in the order of their rows. Only the bands that a later one
    may be paired with are held, so a bucket takes no more memory when one group fills it.
    """
    bands, is_held = np.zeros((4, 0), np.int64), np.zeros(0, np.bool_)
    for part in parts:
        held = bands.compress(is_held, axis=1)
        new = np.stack([part.places, *part.numbers(), part.weights])
        bands = np.concatenate([held, new], axis=1)
        # With its index in the low bits of each key, a plain sort does a stable argsort's work.
        keys = np.sort(bands[_KEY] << _INDEX_BITS | np.arange(bands.shape[1]))
        is_first = are_first(keys >> _INDEX_BITS)
        is_shared = ~(is_first & np.roll(is_first, -1))
        order = keys[is_shared] & (2**_INDEX_BITS - 1)
        grouped, is_held = bands.take(order, axis=1), np.ones(bands.shape[1], np.bool_)
        is_due = (order >= held.shape[1]) & (grouped[_NUMBER] >= 0)
        links, is_held[order] = _links(is_first[is_shared], grouped[_COUNT], similarity)
        for later, earlier in links:
            own, other = (grouped.take(each[is_due[later]], axis=1) for each in (later, earlier))
            is_likely = (other[_NUMBER] < own[_NUMBER]) & _may_be_similar(own, other, similarity)
            yield own[_NUMBER, is_likely], other[_NUMBER, is_likely]


def _links(
    is_first: Mask, counts: Ints, similarity: float
) -> tuple[Iterator[tuple[Ints, Ints]], Mask]:
    """Return pairs of indices within the groups, and which rows a later row could be paired with.

    In a large group, as of a site's template or a page's many copies, a row is paired only with
    the first row of each size near its own, and with the shortest before it, in which the template
    weighs most. Rows that share more than the template also meet in a small group.
    """
    index, groups = np.arange(len(counts)), np.cumsum(is_first)
    ranks = index - np.maximum.accumulate(np.where(is_first, index, 0))
    # Similar rows are at most two size classes apart.
    class_width = max(-math.log(similarity) / 2, 0.01)
    classes = groups << 12 | (np.log(counts) / class_width).astype(np.int64)
    known, heads = np.unique(classes, return_index=True)
    is_shortest = are_first(np.minimum.accumulate(counts - (groups << 32)))
    shortest = np.maximum.accumulate(np.where(is_shortest, index, 0))
    is_held = (ranks < FEW) | is_shortest
    is_held[heads] = True

    def links() -> Iterator[tuple[Ints, Ints]]:
        early, late = np.flatnonzero(ranks < FEW), np.flatnonzero(ranks >= FEW)
        for distance in range(1, FEW):
            early = early[ranks[early] >= distance]
            yield early, early - distance
        yield late, shortest[late - 1]
        for shift in range(-2, 3):
            at = np.minimum(known.searchsorted(classes[late] + shift), len(known) - 1)
            is_found = (known[at] == classes[late] + shift) & (heads[at] != shortest[late - 1])
            yield late[is_found], heads[at[is_found]]

    return links(), is_held


def _may_be_similar(one: Ints, other: Ints, similarity: float) -> Mask:
    """Two rows differ in at least as many grams as their sizes do, or the bits of their bitmaps."""
    bits = _ONES.take((one[_BITMAP] ^ other[_BITMAP]).view(np.uint8)).reshape(-1, 8).sum(axis=1)
    different = np.maximum(bits, np.abs(one[_COUNT] - other[_COUNT]))
    total = one[_COUNT] + other[_COUNT]
    return np.asarray((total - different) / (total + different) >= similarity)
