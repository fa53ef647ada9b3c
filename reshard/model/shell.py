"""Building the commands and flags that findings suggest, with users' text quoted for a shell."""

import os
import shlex
from collections.abc import Callable
from typing import Any

from reshard.model.declarations import declared_in, in_help_order
from reshard.model.units import printable


def command(*words: str) -> str:
    """Join words so that a POSIX shell gives back exactly those words."""
    return " ".join(map(_quoted, words))


def flag(name: str, value: str) -> str:
    """Spell one flag with its value, such as `--type 'a b=json'`."""
    return command(*with_value(name, value))


def path(location: str) -> str:
    """Keep a relative path from being taken for a flag or for a home folder."""
    return f"./{location}" if location.startswith(("-", "~")) else location


def flags_of(settings: Any, spelt: Callable[[str], str] = str) -> list[str]:
    """Return the words that set the options which are not at their defaults.

    Each path among their values goes through `spelt`.
    """
    words: list[str] = []
    owner: type = type(settings)
    for option in in_help_order(declared_in(owner)):
        value = getattr(settings, option.field)
        if value == option.default:
            continue
        if not option.value:
            words.append(option.flag if value else str(option.opposite_flag))
            continue
        for word in option.kind.write(option.kind.anchor(value, spelt)):
            words += with_value(option.flag, word)
    return words


def with_value(name: str, value: str) -> list[str]:
    """Return the words for a flag and its value, which may itself look like a flag."""
    return [f"{name}={value}"] if value.startswith("-") else [name, value]


def _quoted(word: str) -> str:
    """Quote a word.

    A character that a terminal cannot show is spelt by its bytes, inside `$'...'`.
    """
    if printable(word) == word:
        return shlex.quote(word)
    return "$'" + "".join(map(_escaped, word)) + "'"


def _escaped(letter: str) -> str:
    if printable(letter) == letter and letter not in "\\'":
        return letter
    is_from_a_path = "\udc80" <= letter <= "\udcff"  # It stands for a byte that is not UTF-8.
    data = os.fsencode(letter) if is_from_a_path else letter.encode(errors="surrogatepass")
    return "".join(f"\\{byte:03o}" for byte in data)
