"""Finding the line breaks of a table that lie outside quotes, with one bit for each byte of it.

numpy then handles 64 bytes in one operation, which is four times as fast as parsing the cells.
"""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from reshard.columnar.arrays import Ints
from reshard.model.catalog import Table

# Bit `i % 64` of the word `i // 64` stands for byte `i`. There is room for a bit after the last.
Bits = NDArray[np.uint64]

_ONE, _LAST = np.uint64(1), np.uint64(63)
_STEP = 2**17  # So many bytes are compared at once, since their flags then stay in the CPU's cache.


class LineMarks(NamedTuple):
    line_ends: Bits  # The last byte of each LF, CRLF or CR.
    record_ends: Bits  # Those of them that lie outside quotes.
    are_paired: bool  # Whether every quote starts a cell, ends one, or is doubled within one.
    is_open: bool  # Whether the text ends inside quotes.


def marks_of(data: bytes, table: Table, allow_strays: bool) -> LineMarks:
    """With `allow_strays`, a quote is ordinary text in a cell such as `5" disk`."""
    newlines, returns = _find(data, "\n"), _find(data, "\r")
    line_ends = newlines | (returns & ~_before(newlines))
    quotes = _find(data, table.quote)
    if not quotes.any():
        return LineMarks(line_ends, line_ends, True, False)
    cell_ends = _find(data, table.delimiter) | newlines | returns
    cell_ends[-1] |= _ONE << np.uint64(len(data) % 64)  # The end of the text ends a cell too.

    def with_quotes(quotes: Bits) -> LineMarks:
        # A doubled quote counts as one that closes and one that opens again.
        quoted, allowed = _between_pairs(quotes), cell_ends | quotes
        opens_late = quotes & quoted & ~_after(allowed, at_start=True)
        closes_early = _after(quotes & ~quoted) & ~allowed
        are_paired = not (opens_late.any() or closes_early.any())
        return LineMarks(line_ends, line_ends & ~quoted, are_paired, bool(quoted[-1] >> _LAST))

    marks = with_quotes(quotes)
    if marks.are_paired or not allow_strays:
        return marks
    return with_quotes(quotes & _quoted_cells(data, table))


def _find(data: bytes, sign: str | None) -> Bits:
    codes, bits = np.frombuffer(data, np.uint8), np.zeros(len(data) // 64 + 1, np.uint64)
    if sign and ord(sign) in data:
        for start in range(0, len(data), _STEP):
            packed = np.packbits(codes[start : start + _STEP] == ord(sign), bitorder="little")
            bits.view(np.uint8)[start // 8 :][: len(packed)] = packed
    return bits


def _quoted_cells(data: bytes, table: Table) -> Bits:
    """Return the bytes of the cells that start with a quote, up to their closing one."""
    quote, delimiter = re.escape(table.quote or ""), re.escape(table.delimiter)
    opening, text = rf"{quote}(?<![^{delimiter}\r\n]{quote})", f"[^{quote}]*"
    cells = re.finditer(f"{opening}{text}(?:{quote}{quote}{text})*{quote}?".encode(), data)
    edges = np.zeros((len(data) // 64 + 1) * 64, bool)
    edges[[edge for cell in cells for edge in cell.span()]] = True
    return _between_pairs(np.packbits(edges, bitorder="little").view(np.uint64))


def _between_pairs(bits: Bits) -> Bits:
    """Set each bit up to which, itself included, an odd number of bits are set."""
    odd = bits.copy()
    for distance in (1, 2, 4, 8, 16, 32):
        odd ^= odd << np.uint64(distance)
    # That holds within each word. A word is inverted if those before it have an odd number.
    odd[1:] ^= np.bitwise_xor.accumulate(odd[:-1] >> _LAST) * ~np.uint64(0)
    return odd


def _after(bits: Bits, at_start: bool = False) -> Bits:
    """Return the bytes that follow one of these, and with `at_start` the first byte too."""
    moved = bits << _ONE
    moved[1:] |= bits[:-1] >> _LAST
    moved[0] |= np.uint64(at_start)
    return moved


def _before(bits: Bits) -> Bits:
    moved = bits >> _ONE
    moved[:-1] |= bits[1:] << _LAST
    return moved


def positions(bits: Bits) -> Ints:
    """Return where the set bits are. Only the bytes that have one are unpacked."""
    octets = bits.view(np.uint8)
    filled = np.flatnonzero(octets != 0)
    found = np.flatnonzero(np.unpackbits(octets.take(filled), bitorder="little").view(bool))
    return filled.take(found >> 3) * 8 + (found & 7)


def count_through(bits: Bits, places: Ints) -> Ints:
    """Return how many bits are set up to each of these places, itself included."""
    words, counts = places >> 6, _ones(bits)
    earlier_words = np.cumsum(counts, dtype=np.int64) - counts
    later_bits = (~places & 63).view(np.uint64)
    return earlier_words.take(words) + _ones(bits.take(words) << later_bits)


def _ones(bits: Bits) -> NDArray[np.uint8]:
    """Count the set bits of each word."""
    counts: NDArray[np.uint8]
    if hasattr(np, "bitwise_count"):  # numpy 1 lacks it.
        counts = np.bitwise_count(bits)
    else:
        counts = np.unpackbits(bits.view(np.uint8)).reshape(-1, 64).sum(axis=1, dtype=np.uint8)
    return counts
