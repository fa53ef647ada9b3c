"""The set of word 5-grams of each text, as sorted 32-bit hashes."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from reshard.columnar import arrays
from reshard.columnar.arrays import Ints
from reshard.columnar.hashing import Hashes
from reshard.columnar.key_hashes import key_hashes
from reshard.steps.select.contamination.letters import SPACE, UNSPACED, Alphabet, letter_symbol
from reshard.steps.select.text.spans import BASE, SpanHasher, are_first, in_pieces, joined

Grams = NDArray[np.uint32]

WORDS = 5
_WINDOW = 2**18  # About the most characters that are divided into words at once.
_KEYCAP = "\N{COMBINING ENCLOSING KEYCAP}"
_HALF = np.uint64(32)
_GAP = re.compile(r"[\s，。]|\Z")  # noqa: RUF001 - These are the Chinese comma and full stop.


def _symbols_of(character: str) -> list[int]:
    """Marks such as vowel signs are letters, but those that only choose an emoji's look are not."""
    if "VARIATION SELECTOR" in unicodedata.name(character, "") or character == _KEYCAP:
        return [SPACE]
    return [
        letter_symbol(part) if unicodedata.category(part)[0] in "LMN" else SPACE
        for part in character.casefold()
    ]


_ALPHABET = Alphabet(_symbols_of)


def gram_sets(texts: pa.Array) -> tuple[pa.Array, Ints]:
    """Return a list of distinct grams for each text, and a longer hash of each text's first gram.

    A text with too few words has one gram, which is a hash of the whole text. A null has none.
    """
    sets, firsts = zip(*map(_gram_sets, in_pieces(texts, _WINDOW // 2)), strict=True)
    return pa.concat_arrays(sets), np.concatenate(firsts).view(np.int64)


def _gram_sets(texts: pa.Array) -> tuple[pa.Array, Hashes]:
    words, edges = _words(*joined(texts))
    hashes = _gram_hashes(words)
    firsts, counts = hashes.take(edges[:-1]), np.diff(edges) - (WORDS - 1)
    grams = hashes.view(np.uint32)[1::2].copy()  # These are the high halves.
    own = [
        grams[start : start + count]
        for start, count in zip(edges.tolist(), counts.clip(0).tolist(), strict=False)
    ]
    if len(short := np.flatnonzero(arrays.valid_mask(texts) & (counts < 1))):
        firsts[short] = key_hashes([texts.take(arrays.from_numpy(short))])[:, 0]
        for row, gram in zip(short, (firsts[short, None] >> _HALF).astype(np.uint32), strict=True):
            own[row] = gram
    return _as_sets(own), firsts


def _gram_hashes(words: Hashes) -> Hashes:
    """Return the hash of the gram that starts at each word, and one more for the end."""
    words = np.concatenate([words, np.zeros(WORDS, np.uint64)])
    hashes = words[: 1 - WORDS] * BASE
    for shift in range(1, WORDS):
        hashes += words[shift:][: len(hashes)]
        hashes *= BASE
    return hashes


def _as_sets(lists: list[Grams]) -> pa.Array:
    """Sort each list in place, and return them all without their repeats."""
    for each in lists:
        each.sort()
    grams, offsets = np.concatenate(lists), np.cumsum([0, *map(len, lists)])
    is_new = are_first(grams)
    is_new[offsets[offsets < len(grams)]] = True
    offsets -= np.flatnonzero(~is_new).searchsorted(offsets)
    parts = map(arrays.from_numpy, (offsets, grams[is_new]))
    return pa.LargeListArray.from_arrays(*parts)


def _words(text: str, marks: Ints) -> tuple[Hashes, Ints]:
    """Return the hashes of the words, and how many of them start before each of the marks."""
    hashes, before = [], np.zeros(len(marks), np.int64)
    for start, stop in _windows(text):
        symbols, own = _ALPHABET.reduce(text[start:stop], np.clip(marks - start, 0, stop - start))
        is_letter = symbols != SPACE
        if symbols.max() < UNSPACED:
            is_edge = np.zeros(len(symbols), np.bool_)
            np.not_equal(is_letter[1:], is_letter[:-1], out=is_edge[1:])
            starts, stops = np.flatnonzero(is_edge).reshape(-1, 2).T.copy()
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
    while gap := _GAP.search(text, start + _WINDOW):
        if gap.end() >= len(text):
            break
        yield start, gap.end()
        start = gap.start()
    yield start, len(text)


def grams_in(sets: pa.Array) -> tuple[Ints, Grams]:
    """Return the size of each set, and the grams of all of them."""
    offsets, items = arrays.items_of(sets)
    return np.diff(offsets), arrays.bytes_of(items).view(np.uint32)


def jaccard(ones: list[Grams], others: list[Grams]) -> NDArray[np.float64]:
    """Return the Jaccard index of each pair of sets, none of which is empty."""
    sets = [each for pair in zip(ones, others, strict=True) for each in pair]
    grams, edges = np.concatenate(sets), np.cumsum([0, *map(len, sets)])[::2]
    for start, stop in pairwise(edges.tolist()):
        grams[start:stop].sort()
    is_new = are_first(grams)
    is_new[edges[:-1]] = True
    union = np.add.reduceat(is_new, edges[:-1], dtype=np.int32)
    return np.asarray((np.diff(edges) - union) / union)
