"""The set of word 5-grams of each text, as sorted 32-bit hashes."""

import re
import unicodedata
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from reshard.columnar import arrays
from reshard.columnar.arrays import Ints
from reshard.columnar.hashing import Hashes
from reshard.columnar.key_hashes import key_hashes
from reshard.steps.select.contamination.letters import SPACE, UNSPACED, Alphabet, letter_symbol
from reshard.steps.select.text.spans import BASE, PIECE_BYTES, SpanHasher, are_first, joined

Grams = NDArray[np.uint32]

WORDS = 5
_HALF = np.uint64(32)
_GAP = re.compile(r"[\s，。]|\Z")  # noqa: RUF001 - These are the Chinese comma and full stop.


def _symbols_of(character: str) -> list[int]:
    return [
        letter_symbol(part) if unicodedata.category(part)[0] in "LMN" else SPACE
        for part in character.casefold()
    ]


_ALPHABET = Alphabet(_symbols_of)


def gram_sets(texts: pa.Array) -> tuple[pa.Array, Ints]:
    """Return a list of distinct grams for each text, and a longer hash of each text's first gram.

    A text with too few words has one gram, which is a hash of the whole text. A null has none.
    """
    words, edges = _words(*joined(texts))
    counts = np.diff(edges)
    words = np.concatenate([words, np.zeros(WORDS, np.uint64)])
    grams = words[: 1 - WORDS] * BASE
    for shift in range(1, WORDS):
        grams += words[shift:][: len(grams)]
        grams *= BASE
    firsts = grams.take(edges[:-1])
    if len(short := np.flatnonzero(arrays.valid_mask(texts) & (counts < WORDS))):
        firsts[short] = key_hashes([texts.take(arrays.from_numpy(short))])[:, 0]

    # A key has a row's index above a gram, so that one sort serves all the rows.
    rows = np.arange(len(texts) + 1, dtype=np.uint64) << _HALF
    grams >>= _HALF
    grams[:-1] |= np.repeat(rows[:-1], counts)
    # The grams that reach past the end of their text go to a row after the last.
    grams[(edges[1:, None] - np.arange(1, WORDS)).clip(-1)] = grams[-1] = rows[-1]
    keys = np.concatenate([grams, rows[short] | firsts[short] >> _HALF])
    keys.sort()
    keys = keys[are_first(keys)]
    parts = (arrays.from_numpy(each) for each in (keys.searchsorted(rows), keys.astype(np.uint32)))
    return pa.LargeListArray.from_arrays(*parts), firsts.view(np.int64)


def _words(text: str, marks: Ints) -> tuple[Hashes, Ints]:
    """Return the hashes of the words, and how many of them start before each of the marks."""
    hashes, before = [], np.zeros(len(marks), np.int64)
    for start, stop in _windows(text):
        symbols, own = _ALPHABET.reduce(text[start:stop], np.clip(marks - start, 0, stop - start))
        is_letter = symbols != SPACE
        if symbols.max() < UNSPACED:
            edges = np.flatnonzero(is_letter[1:] != is_letter[:-1]) + 1
            starts, stops = edges[::2].copy(), edges[1::2].copy()
        else:
            is_spaced = is_letter & (symbols < UNSPACED)
            is_edge = ~(is_spaced[1:] & is_spaced[:-1])
            starts = np.flatnonzero(is_edge & is_letter[1:]) + 1
            stops = np.flatnonzero(is_edge & is_letter[:-1]) + 1
        hashes.append(SpanHasher(symbols)(starts, stops))
        before += starts.searchsorted(own)
    return np.concatenate(hashes), before


def _windows(text: str) -> Iterator[tuple[int, int]]:
    """Cut a long text, to bound memory. Each part starts and ends with a gap between words."""
    start = 0
    while gap := _GAP.search(text, start + PIECE_BYTES * 3 // 2):
        if gap.end() >= len(text):
            break
        yield start, gap.end()
        start = gap.start()
    yield start, len(text)


def grams_in(sets: pa.Array) -> tuple[Ints, Grams]:
    """Return the size of each set, and the grams of all of them."""
    offsets, items = arrays.items_of(sets)
    return np.diff(offsets), arrays.bytes_of(items).view(np.uint32)


def jaccard(one: pa.Array, other: pa.Array) -> NDArray[np.float64]:
    """Return the Jaccard index of each pair of sets."""
    pairs = np.arange(len(one) + 1, dtype=np.uint64) << _HALF
    sides = [grams_in(one), grams_in(other)]
    keys = np.concatenate([np.repeat(pairs[:-1], sizes) | grams for sizes, grams in sides])
    keys.sort(kind="stable")  # This kind only has to merge the two sorted halves.
    union = np.diff(keys[are_first(keys)].searchsorted(pairs))
    return np.asarray((sides[0][0] + sides[1][0] - union) / union)
