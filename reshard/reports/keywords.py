"""Messages name flags, such as `--on-error skip`. In Python they name keywords instead."""

import functools
import re
import shlex
from collections.abc import Iterable
from dataclasses import replace

from reshard.errors import Finding, UsageError
from reshard.model.declarations import COMMANDS, Option
from reshard.model.options import options_of

_VALUE = r"(?:'[^']*'|[^\s'])+?(?=[.,;:)]*(?:\s|$))"
# A command for a shell, a name in backticks and quoted text come first, so that they stay whole.
_FLAG = re.compile(
    r"`[^`\n]*`|(?<!\w)'[^'\n]*'|Run: reshard .*"
    rf"|(?<![^\s(])(?P<flag>--[a-z][a-z-]*|-[no])(?![\w=/-]|\.\w)(?: (?P<value>(?!--){_VALUE}))?"
)


def with_keywords(text: str) -> str:
    """`Add --on-error skip.` becomes `Add on_error='skip'.`"""
    return _FLAG.sub(_respelt, text)


def findings_with_keywords(findings: Iterable[Finding]) -> list[Finding]:
    return [
        replace(f, message=with_keywords(f.message), fix=with_keywords(f.fix)) for f in findings
    ]


@functools.cache
def _options() -> dict[str, Option]:
    options = {o.flag: o for command in reversed((*COMMANDS, "cache")) for o in options_of(command)}
    options |= {o.opposite_flag: o for o in options.values() if o.opposite_flag}
    return options | {"-o": options["--output"]}


def _respelt(match: re.Match[str]) -> str:
    flag, word = match["flag"], match["value"]
    rest = f" {with_keywords(word)}" if word else ""
    if flag == "--json":
        return f"to_json(){rest}"
    if not (option := _options().get(flag)):
        return match[0]
    if not option.value:
        return f"{option.keyword}={flag != option.opposite_flag}{rest}"
    if word and (value := _literal(option, word)):
        return f"{option.keyword}={value}"
    return f"`{option.keyword}`{rest}"


def _literal(option: Option, word: str) -> str | None:
    """Spell the word after a flag as Python, unless it is just the sentence's next word."""
    if re.fullmatch(r"\d+(\.\d+)?", word) or (word.isupper() and word.isalpha()):
        return word
    if option.kind.annotation.startswith("Literal"):
        try:
            return repr(option.kind(word, option.flag))
        except UsageError:
            return None
    is_prose = word.isalpha() and word not in (option.value or "").split("|")
    try:
        return None if is_prose else repr("".join(shlex.split(word)))
    except ValueError:  # A message may quote a user's text, whose quotes need not be closed.
        return None
