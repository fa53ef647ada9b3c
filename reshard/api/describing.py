"""Telling `help()`, notebooks and editors which keywords each command takes.

Editors read types and run no code, so `make keywords` writes the declared options to keywords.py.
"""

import inspect
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

from reshard.model.declarations import EVERY_COMMAND, PLANNING, READING, Option
from reshard.model.options import options_of

F = TypeVar("F", bound=Callable[..., Any])

_SHARED = {"Run": EVERY_COMMAND, "Reading": READING, "Planning": PLANNING}
_BASES = {"verify": "Run", "scan": "Reading", "plan": "Planning", "convert": "Planning"}
_OTHERS = ("show", "export", "cache")
_HEAD = '''"""Each command's keywords. `make keywords` writes this file from model/options.py."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypedDict


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class HuggingFaceDataset(Protocol):
    def with_format(self, type: Any = None) -> Any: ...


class FastTokenizer(Protocol):
    @property
    def backend_tokenizer(self) -> Any: ...


class PlainTokenizer(Protocol):
    def to_str(self) -> str: ...


Function = str | Callable[[Any], Any]
Location = str | os.PathLike[str]
Locations = Location | Sequence[Location]
Names = str | Sequence[str]
Pairs = Mapping[str, str] | Names  # A text is written `NAME=VALUE`, as on the command line.
Size = int | str
Source = Location | ArrowStream | HuggingFaceDataset
Sources = Source | Sequence[Source]
Tokenizer = FastTokenizer | PlainTokenizer
'''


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
    return textwrap.fill(text, 92, initial_indent=" " * 4, subsequent_indent=" " * 8)


def keywords_module() -> str:
    """Return the text of keywords.py. A class inherits the keywords that its command shares."""
    classes, base, inherited = [], "TypedDict", list[Option]()
    for name, commands in _SHARED.items():
        shared = [each for each in options_of("convert") if {*commands} <= {*each.commands}]
        classes.append(_class(name, base, [each for each in shared if each not in inherited]))
        base, inherited = f"{name}Keywords", shared
        for command in (each for each in commands if _BASES[each] == name):
            own = [each for each in options_of(command) if each not in shared]
            classes.append(_class(command.title(), base, own))
    classes += [_class(name.title(), "TypedDict", options_of(name)) for name in _OTHERS]
    return "\n\n".join([_HEAD, *classes])


def _class(name: str, base: str, options: list[Option]) -> str:
    lines = [f"    {option.keyword}: {option.kind.annotation} | None\n" for option in options]
    return f"class {name}Keywords({base}, total=False):\n" + "".join(lines)


if __name__ == "__main__":
    print(keywords_module(), end="")
