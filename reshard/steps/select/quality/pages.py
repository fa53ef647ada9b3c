"""A batch of pages as arrays of characters, words and lines, each made when it is first needed."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from reshard.columnar.arrays import Ints
from reshard.columnar.hashing import Hashes
from reshard.engine.rows import Mask
from reshard.steps.select.quality.words import DIGIT, LINE_BREAK, PUNCTUATION, Characters
from reshard.steps.select.text.spans import BASE, SpanHasher, are_first, joined

Measures = NDArray[np.float64]  # One number for each page.


class Spans(NamedTuple):
    starts: Ints
    stops: Ints
    pages: Ints  # The index of the page that each lies in.

    @property
    def lengths(self) -> Ints:
        return self.stops - self.starts

    def only(self, chosen: Mask) -> "Spans":
        at = np.flatnonzero(chosen)
        return Spans(self.starts.take(at), self.stops.take(at), self.pages.take(at))


class Pages:
    def __init__(self, texts: pa.Array) -> None:
        self.text, self.edges = joined(texts)
        self.characters, self.lengths = Characters(self.text), np.diff(self.edges) - 1

    def pages_of(self, places: Ints) -> Ints:
        """Return the page that holds each of these rising places."""
        return np.repeat(np.arange(len(self.lengths)), np.diff(places.searchsorted(self.edges)))

    def total(self, pages: Ints, amounts: Ints | Mask | None = None) -> Measures:
        """Count these items by their pages, or add up their amounts."""
        return np.bincount(pages, amounts, len(self.lengths)).astype(np.float64)

    def size(self, spans: Spans) -> Measures:
        """Return the characters that these spans cover on each page."""
        return self.total(spans.pages, spans.lengths)

    def mean(self, spans: Spans, amounts: Ints | Mask) -> Measures:
        return ratio(self.total(spans.pages, amounts), self.total(spans.pages))

    @cached_property
    def hasher(self) -> SpanHasher:
        return SpanHasher(self.characters.symbols)

    @cached_property
    def words(self) -> Spans:
        """The words, of which each punctuation mark is one."""
        starts, stops = self.characters.word_spans()
        return Spans(starts, stops, self.pages_of(starts))

    @cached_property
    def word_counts(self) -> Measures:
        return np.diff(self.words.starts.searchsorted(self.edges)).astype(np.float64)

    @cached_property
    def word_hashes(self) -> Hashes:
        return self.hasher(self.words.starts, self.words.stops)

    @cached_property
    def is_punctuation(self) -> Mask:
        """Whether each word has nothing but punctuation."""
        return self._words_within(self.characters.kinds == PUNCTUATION)

    @cached_property
    def has_no_letter(self) -> Mask:
        return self._words_within(self.characters.kinds >= DIGIT)

    def _words_within(self, chosen: Mask) -> Mask:
        """Return whether all characters of each word are among the chosen ones."""
        starts, stops, _ = self.words
        found = chosen.take(starts) & chosen.take(stops - 1)
        if len(unsure := np.flatnonzero(found & (stops - starts > 2))):
            edges = np.stack([starts[unsure], stops[unsure]], axis=1).ravel()
            found[unsure] = np.logical_and.reduceat(chosen[: edges[-1] + 1], edges)[::2]
        return found

    @cached_property
    def _breaks(self) -> Ints:
        return np.flatnonzero(self.characters.kinds == LINE_BREAK)

    @cached_property
    def lines(self) -> Spans:
        """The lines as `str.splitlines` gives them, empty ones included."""
        lines = self._between(self._breaks)
        is_last = lines.stops == self.edges[lines.pages + 1] - 1
        is_in_break = self.characters.spell(lines.starts - 1, "\r\n")
        return lines.only((lines.lengths > 0) | ~(is_last | is_in_break))

    @cached_property
    def newline_parts(self) -> Spans:
        """The parts as `str.split("\\n")` gives them. Some rules count these as the lines."""
        return self._between(self._breaks[self.characters.are(self._breaks, "\n")])

    def _between(self, breaks: Ints) -> Spans:
        return Spans(breaks[:-1] + 1, breaks[1:], self.pages_of(breaks[1:]))

    def stripped(self, spans: Spans) -> Spans:
        """Return the spans without the white space at their ends. A blank one becomes empty."""
        starts, stops = self.words.starts, self.words.stops
        first, last = starts.searchsorted(spans.starts), starts.searchsorted(spans.stops) - 1
        has_words = first <= last
        result = Spans(spans.stops.copy(), spans.stops.copy(), spans.pages)
        result.starts[has_words] = starts[first[has_words]]
        result.stops[has_words] = stops[last[has_words]]
        return result

    def are_repeats(self, spans: Spans) -> Mask:
        """Return whether each span equals an earlier one of its page."""
        firsts = first_equals(self.hasher(spans.starts, spans.stops), spans.pages)
        return np.asarray(firsts != np.arange(len(firsts)))


def ratio(part: Measures, whole: Measures | Ints) -> Measures:
    return part / np.maximum(whole, 1)


def first_equals(hashes: Hashes, pages: Ints) -> Ints:
    """Return for each hash the index of the first one on its page that is equal to it."""
    # With its index in the low bits of each key, a plain sort does the work of a stable argsort.
    bits = np.uint64(len(hashes).bit_length())
    keys = (hashes * BASE + pages.view(np.uint64)) * BASE >> bits << bits
    keys |= np.arange(len(hashes), dtype=np.uint64)
    keys.sort()
    order = (keys & np.uint64(2 ** int(bits) - 1)).view(np.int64)
    is_first, firsts = are_first(keys >> bits), np.empty(len(hashes), np.int64)
    firsts[order] = order[is_first].take(np.cumsum(is_first) - 1)
    return firsts
