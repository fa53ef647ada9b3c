"""Running a chat template as Transformers does, in Jinja's sandbox and with limits."""

import json
import re
from collections.abc import Callable, Iterable
from copy import copy
from datetime import datetime
from functools import wraps
from time import thread_time
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment

from reshard.errors import DataError
from reshard.model.token_options import ChatTemplate
from reshard.steps.columns.chat.forms import BadChat, Chat
from reshard.steps.columns.tokenizer.long_texts import LONGEST_WHOLE

MOST_SECONDS = 10  # The processor time for one conversation.
MOST_CHARACTERS = LONGEST_WHOLE  # The size of its text, and of any value on the way there.

_TAKE_A_SIZE = ("batch", "center", "expandtabs", "ljust", "rjust", "slice", "to_bytes", "zfill")
_INSERT_TEXT = ("indent", "join", "replace", "tojson", "wordwrap")
_DICT_ATTRIBUTES = frozenset(dir(dict))


class Renderer:
    def __init__(self, template: ChatTemplate) -> None:
        """Raises `jinja2.TemplateSyntaxError`."""
        self._sandbox = sandbox = _Sandbox()
        tree = sandbox.parse(template.source)
        constants = [node.value for node in tree.find_all(nodes.Const)]
        texts = [node.data for node in tree.find_all(nodes.TemplateData)]
        self.literals = "\0".join(text for text in constants + texts if isinstance(text, str))
        self._reads_calls = "tool_calls" in template.source
        self.variables: dict[str, Any] = {}
        _add_checks(tree)
        tree.set_environment(sandbox)
        self._template = sandbox.from_string(tree)
        self._template.globals = {
            **sandbox.globals,
            **template.variables,
            "raise_exception": _raise_exception,
            "strftime_now": datetime.fromisoformat(template.date).strftime,
            "documents": None,
        }

    def with_variables(self, variables: dict[str, Any]) -> "Renderer":
        other = copy(self)
        other.variables = variables
        return other

    def render(self, chat: Chat, add_generation_prompt: bool = False) -> str:
        self._sandbox.restart_clock()
        try:
            return self._template.render(
                self.variables,
                messages=chat.messages,
                tools=chat.tools,
                add_generation_prompt=add_generation_prompt,
            )
        except (BadChat, DataError):
            raise
        except Exception as error:  # A template can cause an error of any type.
            if not self._reads_calls and any(each.get("tool_calls") for each in chat.messages):
                raise BadChat("the chat template has no place for tool calls", str(error)) from None
            raise BadChat("the chat template rejects the conversation", str(error)) from None


class _GenerationTag(Extension):
    """It accepts `{% generation %}`. Masks follow one rule, whether or not a template has it."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.Scope(body, lineno=line)


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(("*", "**", "%"))

    def __init__(self) -> None:
        extensions = [_GenerationTag, loopcontrols]
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=extensions)
        self._safe: dict[tuple[type, str], bool] = {}
        self.restart_clock()
        del self.globals["lipsum"], self.filters["random"]  # Their results would not repeat.
        self.filters["tojson"] = _tojson
        for name in self.filters.keys() & {*_TAKE_A_SIZE, *_INSERT_TEXT, "format"}:
            self.filters[name] = _limited(name, self.filters[name])
        self.filters["checked"] = jinja2.pass_context(lambda _, value: self._checked(value))

    def restart_clock(self) -> None:
        self._steps, self._deadline = 0, float("inf")

    def _checked(self, value: Any) -> Any:
        """Check the size of a value, and now and then the time, since asking for it is slow."""
        self._steps += 1
        if not self._steps % 64:
            self._deadline = min(self._deadline, (now := thread_time()) + MOST_SECONDS)
            if now > self._deadline:  # A bad row must be bad on every machine, so this is none.
                message = f"The chat template runs for over {MOST_SECONDS} seconds on one chat."
                raise DataError(message, "Give another one with --chat-template FILE.")
        if value is None:
            return None
        if isinstance(value, (str, list, tuple)):
            _require_room(len(value))
        elif isinstance(value, int):
            _require_room(value.bit_length() * 64)  # Arithmetic on huge numbers takes long.
        return value

    def concat(self, parts: Iterable[str]) -> str:
        kept, size = [], 0
        for part in parts:
            kept.append(part)
            if (size := size + len(part)) > MOST_CHARACTERS:
                _require_room(size)
        return "".join(kept)

    def call(self, context: Any, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
        _check_growth(name, [owner, *arguments])
        return self._checked(super().call(context, function, *arguments, **keywords))

    def wrap_str_format(self, value: Any) -> Callable[..., str] | None:
        if wrapped := super().wrap_str_format(value):
            _check_growth("format", [value.__self__])
        return wrapped

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        if operator == "%":
            _check_growth("format", [left])
        elif operator == "**" and isinstance(left, int) and isinstance(right, int):
            _require_room(left.bit_length() * right * 64)
        elif isinstance(left, (str, list, tuple)) or isinstance(right, (str, list, tuple)):
            _require_room(_size(left) * _size(right))
        return self._checked(super().call_binop(context, operator, left, right))

    def getattr(self, obj: Any, attribute: str) -> Any:
        """Look up the keys of messages and the state of a loop directly, which is much faster."""
        if type(obj) is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        if type(obj) is LoopContext and attribute in ("first", "last", "index", "index0"):
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        """Jinja's answer takes long, and depends only on the type and the name."""
        if (key := (type(obj), attr)) not in self._safe:
            self._safe[key] = super().is_safe_attribute(obj, attr, value)
        return self._safe[key]


def _add_checks(tree: nodes.Template) -> None:
    """Have the limits checked at each round of a loop, and whenever a variable gets a new text."""

    def checked(value: nodes.Expr) -> nodes.Expr:
        return nodes.Filter(value, "checked", [], [], None, None, lineno=value.lineno)

    for loop in list(tree.find_all(nodes.For)):
        loop.body.insert(0, nodes.ExprStmt(checked(nodes.Const(None, lineno=loop.lineno))))
    for assignment in list(tree.find_all(nodes.Assign)):
        if isinstance(assignment.node, nodes.Expr) and not isinstance(assignment.node, nodes.Const):
            assignment.node = checked(assignment.node)


def _limited(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def limited(*arguments: Any, **keywords: Any) -> Any:
        _check_growth(name, [*arguments, *keywords.values()])
        return function(*arguments, **keywords)

    return limited


def _check_growth(name: str, arguments: list[Any]) -> None:
    """Stop a function before it makes a huge value out of small ones."""
    if name in _TAKE_A_SIZE:
        _require_room(max(map(_size, arguments)))
    elif name in _INSERT_TEXT:
        # The shorter argument may be inserted at each place of the longer one, but seldom is.
        *_, shorter, longer = sorted([0, *map(_size, arguments)])
        _require_room(max(longer, shorter * longer // 64))
    elif name == "format":
        for text in (each for each in arguments[:1] if isinstance(each, str)):
            _require_room(sum(map(int, re.findall(r"[%:]\D{0,3}(\d+)", text))))


def _size(value: Any) -> int:
    if isinstance(value, (str, list, tuple)):
        return len(value)
    return value if isinstance(value, int) else 0


def _require_room(size: int) -> None:
    if size > MOST_CHARACTERS:
        raise BadChat(f"the chat template makes a text of over {MOST_CHARACTERS:,} characters")


def _tojson(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Unlike Jinja's own filter, it neither escapes HTML nor sorts keys."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
