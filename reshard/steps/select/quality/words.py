"""Dividing text into words as the published thresholds assume, which is as spaCy does for English.

White space ends a word. A mark at either end of a word is a word of its own, and so is a dash,
comma or slash between letters. Other marks inside a word stay in it.
"""

import string
import unicodedata
from functools import cache

import numpy as np
from numpy.typing import NDArray

from reshard.columnar.arrays import Ints
from reshard.engine.rows import Mask
from reshard.steps.select.contamination.letters import Alphabet, Symbols
from reshard.steps.select.text.spans import are_first

# The kinds of character, in an order that lets a comparison test for several.
LINE_BREAK, SPACE, LOWER, UPPER, DIGIT, SYMBOL, PUNCTUATION = range(1, 8)
_KIND_SHIFT = 24  # A symbol has a character's kind above its code point.
_TITLES = np.array(["Mr", "Mrs", "Ms", "Dr", "Prof", "St", "Mt", "Jr", "Gen", "Rev", "Inc", "Ltd"])
_CLITICS = ("s", "t", "d", "m", "ll", "re", "ve")


def _kind_of(character: str) -> int:
    category = unicodedata.category(character)
    if character.isspace():
        return SPACE if character.splitlines() == [character] else LINE_BREAK
    if category[0] in "LM":
        return UPPER if character.isupper() else LOWER
    if category[0] == "N":
        return DIGIT
    is_punctuation = category[0] == "P" or category == "Cc" or character in string.punctuation
    return PUNCTUATION if is_punctuation else SYMBOL


_ALPHABET = Alphabet(lambda character: [_kind_of(character) << _KIND_SHIFT | ord(character)])


def symbols_of(text: str) -> Symbols:
    return _ALPHABET.reduce(text, np.zeros(0, np.int64))[0]


@cache
def _column_of(literal: str) -> Symbols:
    return symbols_of(literal)[:, None]


class Characters:
    """The characters of a text that starts and ends with white space."""

    def __init__(self, text: str) -> None:
        self.symbols = symbols_of(text)
        self.kinds: NDArray[np.uint8] = (self.symbols >> _KIND_SHIFT).astype(np.uint8)
        self.is_space = self.kinds <= SPACE
        self.marks = np.flatnonzero(self.kinds >= SYMBOL)

    def are(self, at: Ints, choices: str) -> Mask:
        """Return whether each of these places holds one of the characters."""
        found = self.symbols.take(at, mode="clip")
        return np.asarray((found == _column_of(choices)).any(axis=0))

    def spell(self, at: Ints, text: str) -> Mask:
        """Return whether the text stands at each of these places."""
        found = self.symbols.take(at + np.arange(len(text))[:, None], mode="clip")
        return np.asarray((found == _column_of(text)).all(axis=0))

    def are_letters(self, at: Ints) -> Mask:
        kinds = self.kinds.take(at, mode="clip")
        return np.asarray((kinds == LOWER) | (kinds == UPPER))

    def word_spans(self) -> tuple[Ints, Ints]:
        """Return where each word starts and stops."""
        is_edge = np.zeros(len(self.kinds), np.bool_)
        np.not_equal(self.is_space[1:], self.is_space[:-1], out=is_edge[1:])
        is_edge[self._cuts()] = True
        edges = np.flatnonzero(is_edge)
        starts = np.flatnonzero(~self.is_space.take(edges))
        return edges.take(starts), edges.take(starts + 1)

    def _cuts(self) -> Ints:
        """Return the places beside marks at which one word ends and the next begins."""
        marks = self.marks
        is_first = are_first(marks - np.arange(len(marks)))
        starts, stops = marks[is_first], marks[np.roll(is_first, -1)] + 1  # Of each run of marks.
        is_inner = ~self.is_space[starts - 1] & ~self.is_space[stops]
        outer = marks[~is_inner[np.cumsum(is_first) - 1]]
        outer = outer[~self.are(outer, "-/\\@|~^+=")]
        stops_only = self.are(outer, ".")
        periods, alone = outer[stops_only], outer[~stops_only]
        periods = periods[~self._end_abbreviations(periods)]
        ellipsis_edges = [
            periods[~self.are(periods + side, ".")] + max(side, 0) for side in (-1, 1)
        ]
        inner = self._inner_cuts(starts[is_inner], stops[is_inner])
        return np.concatenate([alone, alone + 1, *ellipsis_edges, *inner])

    def _end_abbreviations(self, periods: Ints) -> Mask:
        """Return whether each period ends an initial or a title, and so belongs to it."""
        found = self.are_letters(periods - 1) & self.are(periods - 2, ' \n.(“"')
        for length in (2, 3, 4):
            starts = periods - length
            likely = np.flatnonzero(self.kinds.take(starts, mode="clip") == UPPER)
            letters = self.symbols.take(starts[likely, None] + np.arange(length), mode="clip")
            words = (letters & np.uint32(2**_KIND_SHIFT - 1)).view(f"U{length}")
            found[likely] |= (words == _TITLES).any(axis=1)
        return np.asarray(found & ~self.are(periods + 1, "."))

    def _inner_cuts(self, starts: Ints, stops: Ints) -> list[Ints]:
        """Return the cuts at the runs of marks that have a letter or digit on both sides."""
        before, after, is_single = self.kinds[starts - 1], self.kinds[stops], stops - starts == 1
        is_dash = self.are(starts, "-–—~") & self.are(stops - 1, "-–—~")
        divides = is_dash | (is_single & self.are(starts, ":<>=/"))
        divides |= is_single & self.are(starts, ",") & (before != DIGIT)
        divides &= after != DIGIT
        divides |= is_single & self.are(starts, "+-*^") & (before == DIGIT) & (after == DIGIT)
        divides |= is_single & self.are(starts, ".") & (before == LOWER) & (after == UPPER)
        divides |= self.spell(starts, "..") | self.are(starts, "…") | (self.kinds[starts] == SYMBOL)
        if len(links := starts[self.spell(starts, "://")]):  # A link is one word.
            spaces = np.flatnonzero(self.is_space)
            divides &= ~np.isin(spaces.searchsorted(starts), spaces.searchsorted(links))
        quotes = starts[is_single & self.are(starts, "'\N{RIGHT SINGLE QUOTATION MARK}")]
        clitics = [
            quotes[self.spell(quotes + 1, word) & ~self.are_letters(quotes + 1 + len(word))]
            for word in _CLITICS
        ]
        return [starts[divides], stops[divides], *clitics]
