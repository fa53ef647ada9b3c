"""Telling `help()`, notebooks and editors which keywords each command takes.

Editors read types and run no code, so `make keywords` writes the declared options to keywords.py.
"""

import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from reshard.model.declarations import EVERY_COMMAND, PLANNING, READING, Option
from reshard.model.options import options_of

F = TypeVar("F", bound=Callable[..., Any])

_SHARED = {"Run": EVERY_COMMAND, "Reading": READING, "Planning": PLANNING}
_BASES = {"verify": "Run", "scan": "Reading", "plan": "Planning", "convert": "Planning"}
_OTHERS = ("show", "export", "cache")


def described(function: F) -> F:
    """Put the options of the command that `function` is named after in its signature and help."""
    options, signature = options_of(function.__name__), inspect.signature(function)
    own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
    keywords = [
        inspect.Parameter(option.keyword, inspect.Parameter.KEYWORD_ONLY, default=option.default)
        for option in options
    ]
    vars(function)["__signature__"] = signature.replace(parameters=[*own, *keywords])
    entries = "\n".join(map(_entry, options))
    function.__doc__ = f"{inspect.getdoc(function)}\n\nKeyword arguments:\n{entries}"
    return function


def _entry(option: Option) -> str:
    text = f"{option.keyword} ({option.kind.annotation}): {option.help}"
    # `textwrap` is slow enough to delay every command.
    return " " * 4 + f"\n{' ' * 8}".join(re.findall(r"(\S.{0,83})(?: |$)", text))


def keywords_module() -> str:
    """Return keywords.py with new classes. Each inherits the keywords that its command shares."""
    classes, base, inherited = [], "TypedDict", list[Option]()
    for name, commands in _SHARED.items():
        shared = [each for each in options_of("convert") if {*commands} <= {*each.commands}]
        classes.append(_class(name, base, [each for each in shared if each not in inherited]))
        base, inherited = f"{name}Keywords", shared
        for command in (each for each in commands if _BASES[each] == name):
            own = [each for each in options_of(command) if each not in shared]
            classes.append(_class(command.title(), base, own))
    classes += [_class(name.title(), "TypedDict", options_of(name)) for name in _OTHERS]
    head = Path(__file__).with_name("keywords.py").read_text().partition("class RunKeywords")[0]
    return head + "\n\n".join(classes)


def _class(name: str, base: str, options: list[Option]) -> str:
    lines = [f"    {option.keyword}: {option.kind.annotation} | None\n" for option in options]
    return f"class {name}Keywords({base}, total=False):\n" + "".join(lines)


if __name__ == "__main__":
    print(keywords_module(), end="")
