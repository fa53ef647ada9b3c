"""The forms in which datasets hold conversations, and the messages that a template gets of them."""

import json
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from reshard.model.schema import DataType

Message = dict[str, Any]

ASSISTANT, USER, SYSTEM, TOOL = "assistant", "user", "system", "tool"
PLAIN = "plain text"
# By the name of a form, the columns that it needs and then those that it may have.
FORMS = {
    "messages": (("messages",), ()),
    "ShareGPT conversations": (("conversations",), ()),
    "Alpaca instructions": (("instruction", "output"), ("input", "history")),
    "prompt and completion": (("prompt", "completion"), ()),
}
VARIABLES = "chat_template_kwargs"
SHARED = ("tools", "system", VARIABLES)  # Any form may have these columns.
REASONING = ("reasoning_content", "thinking", "reasoning")  # These keys mean the same.
MEDIA = ("image", "images", "audio", "audios", "video", "videos")

_ROLES = (SYSTEM, USER, ASSISTANT, TOOL, "developer", "ipython")
# These arguments of Transformers' `apply_chat_template` do more than set a template's variable.
_NOT_VARIABLES = {"messages", "tools", "chat_template", "truncation", "max_length", "padding"}
_NOT_VARIABLES |= {"add_generation_prompt", "continue_final_message"}
_SHAREGPT_ROLES = {"human": USER, "gpt": ASSISTANT, "function_call": ASSISTANT, "observation": TOOL}


class BadChat(Exception):
    """Its arguments are the reason, which quotes no value, and a detail, which may."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason, detail)


@dataclass(slots=True)
class Chat:
    messages: list[Message]
    tools: list[Any] | None = None
    prompt_length: int = 0  # So many messages are given as the prompt, and hold no answer to learn.
    variables: dict[str, Any] = field(default_factory=dict)  # Such as `enable_thinking`.


def forms_among(columns: DataType) -> list[str]:
    """Return the forms whose columns are there, and hold more than numbers."""
    kinds = ("string", "large_string", "json")
    names = {name for name, kind in columns.fields if kind.item or kind.name in kinds}
    return [form for form, (needed, _) in FORMS.items() if names.issuperset(needed)]


def columns_of(forms: Collection[str]) -> list[str]:
    return [*(name for form in forms for names in FORMS[form] for name in names), *SHARED]


def form_of(row: dict[str, Any], forms: Collection[str], text_column: str) -> str:
    """Return the first form of which the row has a part, since each source may have its own."""
    begun = [form for form in forms if any(row[name] is not None for name in FORMS[form][0])]
    for form in begun:
        if all(row[name] is not None for name in FORMS[form][0]):
            return form
    if row.get(text_column) is not None:
        return PLAIN
    name = next(name for name in FORMS[(begun or list(forms))[0]][0] if row[name] is None)
    raise BadChat(f"`{name}` is null")


def chat_of(row: dict[str, Any], form: str) -> Chat:
    first, *others = FORMS[form][0]
    prompt, answers = [], []
    if first == "instruction":
        for pair in _list(row.get("history") or [], "history"):
            if not isinstance(pair, list) or len(pair) != 2:
                raise BadChat("`history` must hold pairs of an instruction and an output")
            answers += [{"role": USER, "content": pair[0]}, {"role": ASSISTANT, "content": pair[1]}]
        question = [_text(row, first), _text(row, "input")]
        answers.append({"role": USER, "content": "\n\n".join(filter(None, question))})
        answers.append({"role": ASSISTANT, "content": _text(row, "output")})
    elif others:
        prompt, answers = _turns(row[first], USER), _turns(row[others[0]], ASSISTANT)
    else:
        answers = _list(row[first], first)
    messages = [_message(each) for each in (*prompt, *answers)]
    if not messages:
        raise BadChat("the conversation has no message")
    system = [{"role": SYSTEM, "content": _text(row, SYSTEM)}] if row.get(SYSTEM) else []
    if system == messages[:1]:
        system = []
    tools = None if row.get("tools") in (None, "") else _list(row["tools"], "tools")
    if not all(isinstance(tool, dict) for tool in tools or ()):
        raise BadChat("`tools` must be a list of objects")
    # An empty list becomes None, as in TRL, since Llama's templates would announce functions.
    return Chat(system + messages, tools or None, len(system) + len(prompt), _variables(row))


def _variables(row: dict[str, Any]) -> dict[str, Any]:
    if not row.get(VARIABLES):
        return {}
    if not isinstance(given := _parsed(row[VARIABLES], f"`{VARIABLES}`"), dict):
        raise BadChat(f"`{VARIABLES}` is not an object")
    variables = {name: value for name, value in given.items() if value is not None}
    if others := _NOT_VARIABLES.intersection(variables):
        raise BadChat(f"`{VARIABLES}` may set only variables of the template", min(others))
    return variables


def _text(row: dict[str, Any], name: str) -> str:
    if not isinstance(value := row.get(name), str | None):
        raise BadChat(f"`{name}` is not text")
    return value or ""


def _turns(value: Any, role: str) -> list[Any]:
    if isinstance(value, str):
        return [{"role": role, "content": value}]
    return value if isinstance(value, list) else [value]


def _list(value: Any, name: str) -> list[Any]:
    if not isinstance(value := _parsed(value, f"`{name}`"), list):
        raise BadChat(f"`{name}` is not a list")
    return value


def _parsed(value: Any, what: str) -> Any:
    """CSV files and many datasets on the Hub hold lists and objects as JSON text."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError) as error:
        raise BadChat(f"{what} is text, and not JSON", str(error)) from None


def _message(given: Any) -> Message:
    """Check a message, and give it the keys that Transformers would hand to a template."""
    if not isinstance(given, dict):
        raise BadChat("a message is not an object with `role` and `content`")
    if len(given) == 2 and type(given.get("content")) is str and given.get("role") in _ROLES:
        return given
    message = {key: value for key, value in given.items() if value is not None}
    if "role" not in message and "from" in message:
        message = _from_sharegpt(message)
    if message.get("role") not in _ROLES:
        known = f"{message.get('role')!r} is not one of {', '.join(_ROLES)}"
        raise BadChat("a message has an unknown role", known)
    if message.get("weight", 1) not in (0, 1):
        raise BadChat("a message has a `weight` other than 0 or 1, which labels cannot express")
    if message.get("function_call"):
        raise BadChat("a message has `function_call`, and templates read only `tool_calls`")
    calls = message.get("tool_calls") or []
    if not isinstance(calls, list) or not all(isinstance(call, dict) for call in calls):
        raise BadChat("`tool_calls` must be a list of objects")
    if calls and message["role"] != ASSISTANT:
        raise BadChat("a message has `tool_calls`, and is not the assistant's")
    reasoning = next((message[key] for key in REASONING if key in message), None)
    if reasoning is not None:
        message = {"thinking": reasoning, **message, "reasoning_content": reasoning}
    if "content" not in message and not calls and not reasoning:
        raise BadChat("a message has no `content`")
    _check_content(message)
    return message


def _from_sharegpt(turn: Message) -> Message:
    speaker, value = str(turn.pop("from")), turn.pop("value", None)
    message = {"role": _SHAREGPT_ROLES.get(speaker, speaker), "content": value, **turn}
    if speaker == "function_call":
        calls = _parsed(value, "a function_call")
        calls = calls if isinstance(calls, list) else [calls]
        wrapped = [{"type": "function", "function": call} for call in calls]
        return message | {"content": "", "tool_calls": wrapped}
    return {key: value for key, value in message.items() if value is not None}


def with_function(item: Message, change: Callable[[Message], Message]) -> Message:
    """Change the function of a tool or a call, which is under `function` or is the item itself."""
    if isinstance(item.get("function"), dict):
        return item | {"function": change(item["function"])}
    return change(item)


def with_parsed_arguments(call: Message) -> Message:
    """Return a call whose arguments are an object, if they were JSON text, as OpenAI's are."""
    if not isinstance(text := call.get("arguments"), str):
        return call
    return call | {"arguments": _parsed(text or "{}", "a tool call's `arguments`")}


def _check_content(message: Message) -> None:
    content = message.get("content", "")
    parts = [part for part in content if isinstance(part, dict)] if type(content) is list else []
    kinds = [str(part.get("type")) for part in parts] + [key for key in MEDIA if message.get(key)]
    if any(word in kind for kind in kinds for word in MEDIA):
        raise BadChat("a message holds an image, audio or video, and --chat takes only text")
    if not (isinstance(content, str) or texts_of(content) is not None or is_result(message)):
        raise BadChat("the `content` of a message is neither text nor a list of text parts")


def is_result(message: Message) -> bool:
    return message["role"] in (TOOL, "ipython")


def texts_of(content: Any) -> list[str] | None:
    """Return the texts of a content that is a list of text parts, and otherwise None."""
    if not isinstance(content, list) or not all(isinstance(part, dict) for part in content):
        return None
    are_texts = all(p.get("type") == "text" and isinstance(p.get("text"), str) for p in content)
    return [part["text"] for part in content] if are_texts else None


def with_texts(value: Any, change: Callable[[str], str], has_keys: bool = True) -> Any:
    """Return a JSON value with each of its texts changed."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [with_texts(item, change, has_keys) for item in value]
    if isinstance(value, dict):
        pairs = value.items()
        return {change(k) if has_keys else k: with_texts(v, change, has_keys) for k, v in pairs}
    return value
