"""Hashing every run of a number of words in a passage.

Punctuation inside a word may part it ("well-known" as "well known") or not ("don't" as "dont"), so
a passage is divided into words in both ways. A run's hash covers only its letters.
"""

import numpy as np

from reshard.columnar.arrays import Ints
from reshard.columnar.hashing import Hashes
from reshard.engine.rows import Mask
from reshard.model.frozen import frozen
from reshard.steps.select.contamination import letters
from reshard.steps.select.contamination.letters import PUNCTUATION, SPACE, UNSPACED, Symbols
from reshard.steps.select.contamination.strings import Passage
from reshard.steps.select.text.spans import BASE, SpanHasher

_ALPHABET = letters.Alphabet()
_WHOLE = np.uint64(0xC2B2AE3D27D4EB4F)  # It is added to the hash of a whole string.


@frozen
class Words:
    """A passage's words, and the hash of the run that starts at each."""

    letters: Symbols  # Those of all the words, with nothing between them.
    edges: Ints  # The offset in `letters` at which each word starts, and the last one ends.
    strings: Ints  # The offset in `letters` at which each string starts.
    length: int  # The words in a run.
    hashes: Hashes  # Runs that reach from one string into the next are among them.
    string_hashes: Hashes  # One for each string as a whole, which never equals that of a run.

    def whole(self, runs: Ints) -> tuple[Ints, Ints]:
        """Return those of the runs that lie within one string, and the index of that string."""
        first = np.searchsorted(self.strings, self.edges[runs], "right")
        is_whole = first == np.searchsorted(self.strings, self.edges[runs + self.length], "left")
        return runs[is_whole], first[is_whole] - 1

    def text(self, run: int) -> str:
        return self._spelt(self.edges[run : run + self.length + 1])

    def text_of_string(self, string: int) -> str:
        first, last = np.searchsorted(self.edges, self.string_edges[string : string + 2])
        return self._spelt(self.edges[first : last + 1])

    @property
    def string_edges(self) -> Ints:
        return np.append(self.strings, len(self.letters))

    def in_each_string(self) -> Ints:
        """Count the words of each string."""
        return np.diff(np.searchsorted(self.edges, self.string_edges))

    def _spelt(self, edges: Ints) -> str:
        own, gaps = self.letters[edges[0] : edges[-1]], edges[1:-1] - edges[0]
        gaps = gaps[(own[gaps] < UNSPACED) | (own[gaps - 1] < UNSPACED)]
        return letters.spelt(np.insert(own, gaps, ord(" ")))


def words_of(passage: Passage, length: int) -> tuple[Words, Words]:
    """Return the words where punctuation parts them, and the words where only spaces do."""
    symbols, starts = _ALPHABET.reduce(passage.text, passage.starts)
    offsets = np.flatnonzero(symbols > PUNCTUATION)
    own, strings = symbols.take(offsets), np.searchsorted(offsets, starts)
    is_edge, is_alone = np.ones(len(own) + 1, np.bool_), own >= UNSPACED
    np.not_equal(np.diff(offsets), 1, out=is_edge[1:-1])
    is_fixed = np.zeros(len(own) + 1, np.bool_)  # The edges that hold in both ways of dividing.
    is_fixed[:-1] |= is_alone
    is_fixed[1:] |= is_alone
    is_fixed[[0, -1]] = True
    is_edge |= is_fixed
    edges = np.flatnonzero(is_edge)
    is_fixed = is_fixed.take(edges)
    if len(inner := edges[1:-1]):
        is_fixed[1:-1] |= _have_spaces(symbols, offsets.take(inner - 1) + 1, offsets.take(inner))

    hasher = SpanHasher(own, BASE)
    wholes = hasher(strings, np.append(strings[1:], len(own))) + _WHOLE

    def divided(at: Ints) -> Words:
        return Words(own, at, strings, length, hasher(at[:-length], at[length:]), wholes)

    return divided(edges), divided(edges[is_fixed])


def _have_spaces(symbols: Symbols, starts: Ints, stops: Ints) -> Mask:
    """Return whether each gap holds a space. Nearly every gap that does begins or ends with one."""
    found: Mask = (symbols.take(starts) == SPACE) | (symbols.take(stops - 1) == SPACE)
    if len(unsure := np.flatnonzero(~found & (stops - starts > 2))):
        ranges = np.stack([starts[unsure], stops[unsure]], axis=1).ravel()
        found[unsure] = np.logical_or.reduceat(symbols == SPACE, ranges)[::2]
    return found
