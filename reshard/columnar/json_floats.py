"""Spelling a float so that the `Json` feature of `datasets` decodes it exactly.

That decoder is pandas' ujson. It computes (whole + fraction * 0.1 ** places) * 10 ** exponent in
floats, and so reads `0.7` as 0.7000000000000001. Its error depends on the spelling, and nearly
every float has one, such as `0.700000`, that both it and a correct parser read exactly.
"""

import math
import re
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache

# A float between these has so many spellings that it is not searched for one in advance.
SMALLEST_ORDINARY, LARGEST_ORDINARY = 1e-280, 1e280

_MOST_PLACES = 15  # The decoder ignores later digits of a fraction.
_MOST_WHOLE_DIGITS = 18  # It keeps the whole part in 64 bits.
_PARTS = re.compile(r"(-?)(\d+)\.?(\d*)[eE]?(.*)")
_TENTHS = [float(f"1e-{places}") for places in range(_MOST_PLACES + 1)]
# 1e23 and 1e210 lie almost halfway between two floats, so C libraries round them differently.
_POWERS = {n: float(f"1e{n}") for n in range(-323, 309) if n not in (23, 210)}


def is_decodable(text: str) -> bool:
    """Whether `exact_spelling` has an answer for this JSON float."""
    size = abs(float(text))
    return SMALLEST_ORDINARY < size < LARGEST_ORDINARY or exact_spelling(text) is not None


@lru_cache(maxsize=16_384)
def exact_spelling(text: str) -> str | None:
    """The same float in a spelling that decodes exactly, or None if it has none, as NaN has not."""
    value = float(text)
    if not math.isfinite(value):
        return text if text.endswith("Infinity") else None
    for decimal in _decimals(text, value):
        parts = _PARTS.fullmatch(decimal)
        assert parts
        sign, whole, fraction, exponent = parts.groups()
        written = (whole, fraction, int(Decimal(exponent or 0)))
        if _decodes_to(abs(value), *written):
            return decimal
        for whole, fraction, power in _spellings(*written):
            if _decodes_to(abs(value), whole, fraction, power):
                return f"{sign}{whole}.{fraction or 0}" + (f"e{power}" if power else "")
    return None


def _decimals(text: str, value: float) -> Iterator[str]:
    """The decimal as it was written, and then others that stand for the same float."""
    yield text
    yield repr(value)
    for fifths in (1, -1, 2, -2):
        nearby = f"{Decimal(value) + Decimal(math.ulp(value)) * fifths / 5:.19e}"
        if float(nearby) == value:
            yield nearby


def _spellings(whole: str, fraction: str, exponent: int) -> Iterator[tuple[str, str, int]]:
    """One decimal with more trailing zeros, and then with its point in other places."""
    for places in range(len(fraction) + 1, _MOST_PLACES + 1):
        yield whole, fraction.ljust(places, "0"), exponent
    digits = (whole + fraction).lstrip("0")
    if digits:
        for point in range(_MOST_WHOLE_DIGITS + 1):
            power = exponent - len(fraction) + len(digits) - point
            yield digits[:point].ljust(point, "0") or "0", digits[point:], power


def _decodes_to(value: float, whole: str, fraction: str, exponent: int) -> bool:
    if len(whole) > _MOST_WHOLE_DIGITS or exponent not in _POWERS:
        return False
    fraction = fraction[:_MOST_PLACES]
    units, parts, tenth = float(whole), int(fraction or 0), _TENTHS[len(fraction)]
    if (units + parts * tenth) * _POWERS[exponent] != value:
        return False
    # On ARM the compiler fuses the multiplication and the addition, which then round only once.
    top, bottom = tenth.as_integer_ratio()
    return (int(units) * bottom + parts * top) / bottom * _POWERS[exponent] == value
