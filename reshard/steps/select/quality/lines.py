"""The lines and citation marks that C4's rules remove from a page."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reshard.columnar import arrays
from reshard.engine.rows import Mask
from reshard.steps.select.quality.pages import Measures, Pages

_CITATION = r"\[\d*\]|\[edit\]|\[citation needed\]"
_POLICY = "terms of use|privacy policy|cookie policy|uses cookies|use of cookies|use cookies"


class Cleaned(NamedTuple):
    texts: pa.Array
    lorem_ipsum: Measures  # The lines with those words.
    curly_brackets: Measures  # The lines with a `{`.


def cleaned(pages: Pages, wanted: Mask, fewest_words: float, longest_word: float) -> Cleaned:
    """Clean the wanted pages, and empty the others. Here a word is what lies between spaces."""
    is_space = pages.characters.is_space
    edges = np.flatnonzero(is_space[1:] != is_space[:-1]) + 1
    starts, stops = edges[::2], edges[1::2]
    spans = pages.stripped(pages.lines.only(wanted[pages.lines.pages]))

    def in_each_line(places: arrays.Ints) -> arrays.Ints:
        return places.searchsorted(spans.stops) - places.searchsorted(spans.starts)

    has_long_word = in_each_line(starts[stops - starts > longest_word]) > 0
    spans = spans.only((in_each_line(starts) >= fewest_words) & ~has_long_word)
    bounds = zip(spans.starts.tolist(), spans.stops.tolist(), strict=True)
    lines = arrays.from_texts([pages.text[start:stop] for start, stop in bounds])
    if "[" in pages.text:
        lines = pc.replace_substring_regex(lines, _CITATION, "")
    # Few lines have any of the phrases, so they are first looked for together.
    at = np.flatnonzero(_have(lines, rf"lorem ipsum|javascript|\{{|{_POLICY}"))
    suspects, owners = lines.take(arrays.from_numpy(at)), spans.pages[at]
    is_script, keep = _have(suspects, "javascript"), np.ones(len(lines), np.bool_)
    keep[at] = ~is_script & ~_have(suspects, _POLICY)
    offsets = spans.pages[keep].searchsorted(np.arange(len(pages.lengths) + 1))
    kept = lines.filter(arrays.from_numpy(keep))
    by_page = pa.LargeListArray.from_arrays(arrays.from_numpy(offsets), kept)
    return Cleaned(
        pc.utf8_trim_whitespace(pc.binary_join(by_page, arrays.from_texts(["\n"])[0])),
        pages.total(owners, _have(suspects, "lorem ipsum")),
        pages.total(owners, _have(suspects, r"\{") & ~is_script),
    )


def _have(lines: pa.Array, pattern: str) -> Mask:
    found = pc.match_substring_regex(lines, pattern, ignore_case=True)
    return arrays.bytes_of(found).view(np.bool_)
