"""What each rule measures. A function yields its set's measures by the names of their rules."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from reshard.columnar.arrays import Ints
from reshard.steps.select.quality.pages import Measures, Pages, Spans, first_equals, ratio
from reshard.steps.select.quality.words import symbols_of
from reshard.steps.select.text.spans import BASE, SpanHasher, are_first

Measured = Iterator[tuple[str, Measures]]

STOP_WORDS = ("the", "be", "to", "of", "and", "that", "have", "with")
SENTENCE_ENDS = ".!?。！？．｡‼‽⁇⁈⁉؟۔।॥።։"  # noqa: RUF001 - They are other scripts' marks.


def gopher(pages: Pages) -> Measured:
    characters, words = pages.characters, pages.words
    marks_only = words.only(pages.is_punctuation)
    count = pages.word_counts - pages.total(marks_only.pages)
    length = ratio(pages.size(words) - pages.size(marks_only), count)
    yield "gopher.min_words", count
    yield "gopher.max_words", count
    yield "gopher.min_word_length", length
    yield "gopher.max_word_length", length

    def per_word(places: Ints) -> Measures:
        return ratio(pages.total(pages.pages_of(places)), pages.word_counts)

    marks = characters.marks
    yield "gopher.max_hashes", per_word(marks[characters.are(marks, "#")])
    dots = _spaced(marks[characters.spell(marks, "...")], 3)
    yield "gopher.max_ellipses", per_word(dots) + per_word(marks[characters.are(marks, "…")])
    lines = pages.stripped(pages.lines)
    yield "gopher.max_bullet_lines", pages.mean(lines, characters.are(lines.starts, "•-"))
    trails_off = characters.spell(lines.stops - 3, "...") | characters.are(lines.stops - 1, "…")
    yield "gopher.max_ellipsis_lines", pages.mean(lines, trails_off)
    alphabetic = pages.word_counts - pages.total(words.pages[pages.has_no_letter])
    yield "gopher.min_alphabetic_words", ratio(alphabetic, pages.word_counts)
    uses = [pages.total(words.pages[pages.word_hashes == _hash_of(word)]) for word in STOP_WORDS]
    yield "gopher.min_stop_words", np.count_nonzero(uses, axis=0).astype(np.float64)


@cache
def _hash_of(word: str) -> np.uint64:
    return np.uint64(SpanHasher(symbols_of(word))(np.array([0]), np.array([len(word)]))[0])


def _spaced(places: Ints, step: int) -> Ints:
    """Of each run of consecutive places, return the first and every `step`th after it."""
    index = np.arange(len(places))
    run_starts = np.maximum.accumulate(np.where(are_first(places - index), index, 0))
    return places.compress((index - run_starts) % step == 0)


def repetition(pages: Pages) -> Measured:
    yield "repetition.min_chars", pages.lengths.astype(np.float64)
    parts = pages.newline_parts
    is_outer = are_first(parts.pages) | np.roll(are_first(parts.pages), -1)
    lines = parts.only((parts.lengths > 0) | is_outer)
    for name, spans in (("paragraph", _paragraphs(pages)), ("line", lines)):
        is_repeat = pages.are_repeats(spans)
        yield f"repetition.max_{name}s", pages.mean(spans, is_repeat)
        repeated = pages.size(spans.only(is_repeat))
        yield f"repetition.max_{name}_chars", ratio(repeated, pages.lengths)
    yield from _repeated_grams(pages)


def _paragraphs(pages: Pages) -> Spans:
    """Return what lies between empty lines, without the white space at the ends of the page."""
    parts = pages.newline_parts.only(pages.newline_parts.lengths > 0)
    is_first = are_first(parts.pages) | (parts.starts - np.roll(parts.stops, 1) > 1)
    found = Spans(parts.starts[is_first], parts.stops[np.roll(is_first, -1)], parts.pages[is_first])
    whole = pages.stripped(Spans(pages.edges[:-1], pages.edges[1:] - 1, found.pages))
    starts = np.maximum(found.starts, whole.starts[found.pages])
    stops = np.minimum(found.stops, whole.stops[found.pages])
    return Spans(starts, stops, found.pages).only(starts < stops)


def _repeated_grams(pages: Pages) -> Measured:
    """An n-gram can recur only where a shorter one does, so each round looks at fewer places."""
    words, hashes = pages.words, pages.word_hashes
    before = np.concatenate([[0], np.cumsum(words.lengths)])  # The characters before each word.
    page_edges = words.starts.searchsorted(pages.edges)
    at, grams, owners = np.arange(len(hashes)), hashes, words.pages
    for n in range(2, 11):
        fits = at + n <= page_edges[1:].take(owners)
        at, owners = at[fits], owners[fits]
        grams = grams[fits] * BASE + hashes.take(at + n - 1)
        firsts = first_equals(grams, owners)
        counts = np.bincount(firsts, minlength=len(at))
        if n <= 4:
            # The first n-gram of a page is the top one if none recurs.
            top, uses = page_edges[:-1].copy(), (pages.word_counts >= n).astype(np.int64)
            recurring = np.flatnonzero(counts > 1)
            np.maximum.at(uses, owners[recurring], counts[recurring])
            best = recurring[counts[recurring] == uses[owners[recurring]]]
            best = best[are_first(owners[best])]
            top[owners[best]] = at[best]
            size = before.take(top + n, mode="clip") - before[top] + n - 1
            yield f"repetition.max_top_{n}gram", ratio(size * uses, pages.lengths)
        else:
            starts = _spaced(at[firsts != np.arange(len(at))], n)
            stops = np.minimum(starts + n, np.append(starts[1:], len(hashes)))
            size = pages.total(words.pages[starts], before[stops] - before[starts])
            yield f"repetition.max_{n}grams", ratio(size, pages.lengths)
        recurs = np.flatnonzero(counts.take(firsts) > 1)
        at, grams, owners = at.take(recurs), grams.take(recurs), owners.take(recurs)


def sentences(pages: Pages) -> Measures:
    """A sentence starts with each line, and with the first real word after a full stop."""
    words, lines = pages.words, pages.stripped(pages.lines)
    marks = np.flatnonzero(pages.is_punctuation & (words.lengths == 1))
    ends = marks[pages.characters.are(words.starts[marks], SENTENCE_ENDS)]
    real = words.starts[~pages.is_punctuation]
    following = real.searchsorted(words.starts[ends])
    is_followed = are_first(following) & (following < len(real))
    stops, starts = words.starts[ends[is_followed]], real[following[is_followed]]
    line_of_stop, line_of_start = lines.stops.searchsorted([stops, starts], "right")
    within_lines = pages.total(pages.pages_of(starts[line_of_stop == line_of_start]))
    return within_lines + pages.total(lines.pages, lines.lengths > 0)


def fineweb(pages: Pages, short_line: float) -> Measured:
    lines = pages.newline_parts.only(pages.stripped(pages.newline_parts).lengths > 0)
    is_punctuated = pages.characters.are(lines.stops - 1, SENTENCE_ENDS)
    yield "fineweb.min_punctuated_lines", pages.mean(lines, is_punctuated)
    yield "fineweb.max_short_lines", pages.mean(lines, lines.lengths <= short_line)
    repeated = pages.size(lines.only(pages.are_repeats(lines)))
    newlines = pages.total(pages.newline_parts.pages) - 1
    yield "fineweb.max_repeated_line_chars", ratio(repeated, pages.lengths - newlines)
    yield "fineweb.max_newlines", ratio(newlines, pages.word_counts)
