"""Reducing text to what matters when it is compared: letters and digits, and the gaps between.

Each character is reduced on its own, so a table can do it for a whole array at once.
"""

import unicodedata
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from reshard.columnar.arrays import Ints

Symbols = NDArray[np.uint32]

# A symbol is one of these, or the code point of a letter or digit.
_UNKNOWN, _NOT_ONE, SPACE, PUNCTUATION = range(4)
UNSPACED = 1 << 21  # It is added to the code point of a letter that is a word by itself.

_CODE_POINTS = 0x110000
# How Unicode's names begin in the scripts that are written without spaces.
_UNSPACED_SCRIPTS = (
    *("CJK", "IDEOGRAPHIC", "HIRAGANA", "KATAKANA", "HENTAIGANA", "BOPOMOFO", "YI "),
    *("THAI", "LAO ", "KHMER", "MYANMAR", "TIBETAN", "TAI ", "NEW TAI", "JAVANESE", "BALINESE"),
    "HALFWIDTH KATAKANA",
)


def letter_symbol(letter: str) -> int:
    is_word = unicodedata.name(letter, "").startswith(_UNSPACED_SCRIPTS) and not letter.isdecimal()
    return ord(letter) + UNSPACED if is_word else ord(letter)


def _symbols_of(character: str) -> list[int]:
    """Accents are left out, since their order is all that still differs between Unicode forms."""
    symbols = []
    for part in unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold()):
        category, name = unicodedata.category(part), unicodedata.name(part, "")
        if unicodedata.combining(part) or category == "Cf" or "VARIATION SELECTOR" in name:
            continue
        if category[0] in "LMN":
            symbols.append(letter_symbol(part))
        else:
            symbols.append(SPACE if part.isspace() else PUNCTUATION)
    return symbols


class Alphabet:
    """The symbols of each character, looked up in Unicode's tables when it is first met."""

    def __init__(self, symbols_of: Callable[[str], list[int]] = _symbols_of) -> None:
        self._symbols_of = symbols_of
        self._single = np.zeros(_CODE_POINTS, np.uint32)
        # A character that gives no symbol, or several, has a range of `_others`.
        self._starts, self._counts = np.zeros((2, _CODE_POINTS), np.int32)
        self._others = np.zeros(0, np.uint32)

    def reduce(self, text: str, marks: Ints) -> tuple[Symbols, Ints]:
        """Return the text's symbols, and where these offsets in the text lie among them."""
        codes = np.array([text]).view(np.uint32)[: len(text)]
        symbols = self._single.take(codes)
        if symbols.min(initial=SPACE) > _NOT_ONE:
            return symbols, marks
        odd = np.flatnonzero(symbols <= _NOT_ONE)
        if len(unknown := odd[symbols[odd] == _UNKNOWN]):
            self._learn(np.unique(codes[unknown]).tolist())
            return self.reduce(text, marks)
        counts, repeats = self._counts[codes[odd]], np.ones(len(codes), np.intp)
        repeats[odd] = counts
        symbols, before = np.repeat(symbols, repeats), np.concatenate([[0], np.cumsum(counts)])
        shifts = np.repeat(self._starts[codes[odd]] - before[:-1], counts)
        symbols[symbols == _NOT_ONE] = self._others[shifts + np.arange(len(shifts))]
        earlier = np.searchsorted(odd, marks)
        return symbols, marks + before[earlier] - earlier

    def _learn(self, codes: list[int]) -> None:
        others: list[int] = []
        for code in codes:
            symbols = self._symbols_of(chr(code))
            self._single[code] = symbols[0] if len(symbols) == 1 else _NOT_ONE
            if len(symbols) != 1:
                self._starts[code] = len(self._others) + len(others)
                self._counts[code] = len(symbols)
                others += symbols
        self._others = np.concatenate([self._others, np.array(others, np.uint32)])


def spelt(letters: Symbols) -> str:
    text = (letters & np.uint32(UNSPACED - 1)).astype("<u4").tobytes().decode("utf-32-le")
    return unicodedata.normalize("NFC", text)


def are_digits(letters: Symbols) -> NDArray[np.bool_]:
    distinct = np.unique(letters[letters < UNSPACED]).tolist()
    return np.isin(
        letters, [code for code in distinct if unicodedata.category(chr(code))[0] == "N"]
    )
