"""Tokenizing a long text in parts, with the ids that the whole would get.

Each part is tokenized behind some of the text before it, whose ids are then left off. So a
tokenizer that treats the start of a text in its own way, as by adding a space, does so only once.
"""

import re
from collections.abc import Callable

import numpy as np

from reshard.model.units import KIB, MIB
from reshard.steps.columns.tokenizer.libraries import Failure, Ids

LONGEST_WHOLE = 8 * MIB  # `tokenizers` 0.x needs 100 times a text's size in memory.

_PART = MIB  # This and the next are counts of characters.
_CONTEXT = 4 * KIB
_TRIES = 256  # So many places of each kind are tried for one cut.
# The end of a word is tried first, and then the end of any run of letters, digits or other signs.
_PLACES = (
    re.compile(r"\S(?=\s)"),
    re.compile(r"[^\W\d](?=[\W\d])|\d(?=\D)|\W(?=\w)"),
)

Encode = Callable[[str], Ids]


class NoPlaceToCut(Failure):
    """Every cut in a long stretch of the text would change its ids."""


def in_parts(text: str, encode: Encode) -> Ids:
    parts, start = [], 0
    while start < len(text):
        stop = _next_cut(text, start + _PART, encode)
        context = text[max(0, start - _CONTEXT) : start]
        parts.append(encode(context + text[start:stop])[len(encode(context)) :])
        start = stop
    return np.concatenate(parts)


def _next_cut(text: str, earliest: int, encode: Encode) -> int:
    latest = min(len(text), earliest + LONGEST_WHOLE - _PART)
    for places in _PLACES:
        start = earliest
        for attempt in range(_TRIES):
            if not (match := places.search(text, start, latest)):
                break
            if _keeps_ids(text, match.end(), encode):
                return match.end()
            start = (
                match.end() + attempt**2
            )  # Where many places fail, the next ones lie further on.
    if latest < len(text):
        raise NoPlaceToCut
    return len(text)


def _keeps_ids(text: str, cut: int, encode: Encode) -> bool:
    """Return whether the ids before a cut depend neither on what follows nor on a distant start."""
    before = encode(text[cut - _CONTEXT : cut])
    across = encode(text[cut - _CONTEXT : cut + _CONTEXT])
    from_further = encode(text[cut - 2 * _CONTEXT - 1 : cut])
    last = before[len(before) // 2 :]
    return np.array_equal(across[: len(before)], before) and np.array_equal(
        from_further[len(from_further) - len(last) :], last
    )
