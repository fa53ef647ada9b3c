"""Sizes and counts, as users type and read them."""

import re
import unicodedata

from reshard.errors import UsageError

KIB, MIB, GIB = 2**10, 2**20, 2**30

_SIZE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?", re.IGNORECASE)


def parse_size(value: int | str, flag: str) -> int:
    """Return the bytes in `500MB`, `256MiB` or `1.5g`.

    Only units with an `i` are powers of 1,024.
    """
    if match := _SIZE.fullmatch(str(value).strip()):
        number, prefix, binary = match.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        if size := round(float(number) * (1024 if binary else 1000) ** power):
            return int(size)
    raise UsageError(f"{flag} {value} is not a size.", "Write it as 500MB, 256MiB or 1.5g.")


def exact_size(size: int) -> str:
    """Return a value for a size flag that parses back to `size`."""
    units = (("GiB", GIB), ("GB", 10**9), ("MiB", MIB), ("MB", 10**6), ("KiB", KIB), ("", 1))
    return next(f"{size // unit}{name}" for name, unit in units if size % unit == 0)


def show_size(size: float) -> str:
    power = next((power for power in range(4) if size < 1024 ** (power + 1)), 4)
    size, unit = size / 1024**power, ("B", "KiB", "MiB", "GiB", "TiB")[power]
    return f"{size:,.0f} {unit}" if unit == "B" or size >= 100 else f"{size:.3g} {unit}"


def counted(count: int, noun: str) -> str:
    """Return words such as `1 row` or `7,473 rows`."""
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def listed(names: "list[str] | tuple[str, ...]", most: int = 8) -> str:
    """Join names as in `a, b and 12 more`."""
    rest = len(names) - most
    return ", ".join(names[:most]) + (f" and {rest:,} more" if rest > 0 else "")


def joined(words: "list[str] | tuple[str, ...]", last: str = " and ") -> str:
    """Join all the words, as in `a, b and c`."""
    return last.join(filter(None, [", ".join(words[:-1]), words[-1]]))


def printable(text: str) -> str:
    """Return users' text with nothing in it that a terminal would act on or could not encode."""
    if text.isprintable():
        return text
    return "".join(letter if _is_shown(letter) else ascii(letter)[1:-1] for letter in text)


def _is_shown(letter: str) -> bool:
    return letter.isprintable() or unicodedata.category(letter) == "Zs"  # Zs are the spaces.
