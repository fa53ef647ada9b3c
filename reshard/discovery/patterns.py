"""Globs over paths that are already listed."""

import fnmatch
import re
from collections.abc import Sequence

from reshard.storage.archive_index import MARK

_MAGIC = re.compile(r"[*?\[]")
_TOKEN = re.compile(r"\*\*/|\*+|\[!?\]?[^\]]*\]|.", re.DOTALL)


def is_pattern(text: str) -> bool:
    return _MAGIC.search(text) is not None


def card_pattern(pattern: str) -> re.Pattern[str]:
    """Compile a card's pattern as `datasets` reads it, where only `**` crosses folders.

    A pattern that matches an archive also matches its members.
    """
    return re.compile(f"{_translate(pattern, '[^/]')}(?:{MARK}/.*)?", re.DOTALL)


def option_patterns(patterns: Sequence[str]) -> re.Pattern[str]:
    """Compile the globs of --include or --exclude.

    A glob that matches a folder or an archive also matches all that it holds. One that starts with
    `./` also matches `/SOURCE/PATH`, by which the file of a named source is known.
    """
    choices = []
    for given in patterns:
        pattern = given.removeprefix("./").strip("/")
        depth = "/?" if given.startswith("./") else "(?!/)" if "/" in pattern else "(?!/)(?:.*/)?"
        choices.append(f"{depth}(?:{re.escape(pattern)}|{_translate(pattern, '.')})")
    return re.compile(f"(?:{'|'.join(choices)})(?:(?:{MARK})?/.*)?", re.DOTALL)


def _translate(pattern: str, letter: str) -> str:
    wildcards = {"**/": "(?:.*/)?", "*": f"{letter}*", "?": letter}

    def translate(token: str) -> str:
        if token in wildcards:
            return wildcards[token]
        if token.startswith("*"):
            return ".*"
        # fnmatch translates a character set such as `[!a-z]`. The end anchor that it adds is
        # removed.
        return fnmatch.translate(token)[:-2] if len(token) > 1 else re.escape(token)

    return "".join(map(translate, _TOKEN.findall(pattern)))
