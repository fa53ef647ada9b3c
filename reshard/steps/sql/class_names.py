"""Letting a SQL expression compare a ClassLabel with names, although it holds numbers.

Each name is replaced by its number, so comparisons with numbers mean what they always did.
"""

import fnmatch
import re
from collections.abc import Callable
from difflib import get_close_matches

from reshard.errors import UsageError
from reshard.model.schema import DataType
from reshard.model.units import listed

_TEXT = r"'(?:[^']|'')*'"
_WORD = r'(?:"(?:[^"]|"")*"|`[^`]*`|\w+)'
_PATH = rf"{_WORD}(?:\.{_WORD})*"
_EQUALS = r"\s*(?:<=>|==?|!=|<>|\bIS\s+(?:NOT\s+)?DISTINCT\s+FROM\b)\s*"
_LIST = rf"\((?:{_TEXT}|[\w\s,+-])*\)"
# Comments, other texts and other paths match too, so that no comparison is found inside one.
_COMPARISON = re.compile(
    rf"""--[^\n]*|/\*.*?\*/
    | \bARRAY_CONTAINS\s*\(\s*(?P<lists>{_PATH})\s*,\s*{_TEXT}\s*\)
    | (?P<left>{_PATH})(?:{_EQUALS}{_TEXT}|\s+(?:NOT\s+)?IN\s*{_LIST})
    | (?P<like>{_PATH})\s+(?P<not>NOT\s+)?(?P<case>I?)LIKE\s*(?P<pattern>{_TEXT})
    | {_TEXT}{_EQUALS}(?P<right>{_PATH})(?![\w.]|\s*(?:\(|::))
    | {_TEXT} | {_PATH}(?:\s*::\s*\w+)?""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)


def with_class_numbers(
    flag: str, expression: str, type_at: Callable[[list[str]], DataType | None]
) -> str:
    """`type_at` gives the type of a column or field. Raises UsageError for an unknown name."""

    def rewritten(match: re.Match[str]) -> str:
        path = match["lists"] or match["left"] or match["like"] or match["right"]
        kind = type_at([_unquoted(word) for word in re.findall(_WORD, path)]) if path else None
        kind = kind.item if kind and match["lists"] else kind
        if not kind or not kind.feature or kind.feature_name != "ClassLabel":
            return match[0]
        names = [str(name) for name in kind.feature["names"]]
        if match["like"]:
            return _like(match, names)

        def number(word: re.Match[str]) -> str:
            if not word[0].startswith("'"):
                return word[0]
            return f" {_number(flag, path, _unquoted(word[0]), names)} "

        return re.sub(f"{_TEXT}|{_WORD}", number, match[0])

    return _COMPARISON.sub(rewritten, expression)


def _unquoted(word: str) -> str:
    return word[1:-1].replace(2 * word[0], word[0]) if word[0] in "'\"`" else word


def _number(flag: str, path: str, name: str, names: list[str]) -> int:
    if name in names:
        return names.index(name)
    hint = "".join(f"Did you mean {close!r}? " for close in get_close_matches(name, names, 1))
    fix = f"{hint}Its classes are: {listed([repr(each) for each in names], 30)}."
    raise UsageError(f"{flag} names the class {name!r}, which `{path}` lacks.", fix, column=path)


def _like(match: re.Match[str], names: list[str]) -> str:
    wildcards = {"%": "*", "_": "?", "*": "[*]", "?": "[?]", "[": "[[]"}
    glob = "".join(wildcards.get(letter, letter) for letter in _unquoted(match["pattern"]))
    pattern = re.compile(fnmatch.translate(glob), re.IGNORECASE if match["case"] else 0)
    numbers = [str(number) for number, name in enumerate(names) if pattern.match(name)]
    # No label has the number after the last class, and a list may not be empty.
    return f"{match['like']} {match['not'] or ''}IN ({', '.join(numbers) or len(names)})"
