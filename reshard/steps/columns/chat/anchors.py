"""Finding where a template puts each message, and what it leaves out.

The conversation is rendered a second time, with an anchor at both ends of each of its texts. If the
two renderings are the same apart from the anchors, those show the places. If they differ, the
anchors get one more try, further inside the texts.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import xxhash

from reshard.steps.columns.chat import forms
from reshard.steps.columns.chat.forms import (
    ASSISTANT,
    BadChat,
    Chat,
    Message,
    with_function,
    with_texts,
)

# No text holds this by chance, and as plain letters and digits it passes through any escaping.
RARE = "z" + xxhash.xxh64_hexdigest(b"anchor")[:11]
_ANCHOR = re.compile(rf"{RARE}(\d+)a")
_MARKUP = r"(?:[\s{}]|<[^<>]{1,40}>|/\w+)*"  # Templates look for such things at the ends of a text.
_LEADING, _TRAILING = re.compile(_MARKUP), re.compile(rf"(?:{_MARKUP})\Z")

# The parts of a conversation, as an error names them. A template may leave out only reasoning.
_TEXT, _THOUGHT, _BESIDE_CALLS = "a text", "reasoning", "the text beside a tool call"
_CALL, _ARGUMENTS, _TOOL = "a tool call", "the arguments of a tool call", "`tools`"


@dataclass(slots=True)
class Extent:
    """A stretch of the text that belongs to one message."""

    index: int  # That of the message.
    start: int
    stop: int


class Anchors:
    """A conversation with anchors in its texts. Their numbers are indices into `_parts`."""

    def __init__(self, chat: Chat, avoids_markup: bool) -> None:
        self._avoids_markup, self._messages = avoids_markup, chat.messages
        self._parts: list[tuple[int, str]] = []  # The index of a message, and the kind of part.
        self._found: set[int] = set()
        messages = [self._message(*each) for each in enumerate(chat.messages)]
        tools = chat.tools and [with_function(tool, self._tool) for tool in chat.tools]
        self._chat = Chat(messages, tools)
        self.runs: list[Extent] = []  # Each reaches from one anchor to another.

    def locate(self, render: Callable[[Chat], str], text: str) -> bool:
        """Find the anchors in the text, unless they change what the template writes."""
        try:
            pieces = _ANCHOR.split(render(self._chat))
        except BadChat:
            return False
        if "".join(pieces[::2]) != text:
            return False
        position, runs = 0, self.runs
        for piece, number in zip(pieces[::2], map(int, pieces[1::2]), strict=False):
            position += len(piece)
            index, kind = self._parts[number]
            if kind == _CALL and number in self._found:
                continue  # A result may repeat the name of its call.
            self._found.add(number)
            if kind == _TOOL:
                continue
            if runs and runs[-1].index == index:
                runs[-1].stop = position
            else:
                runs.append(Extent(index, position, position))
        return True

    def refuse_losses(self, is_text_beside_calls_reasoning: bool) -> bool:
        """Raise BadChat for a part that is left out, and return whether reasoning is."""
        if len(self._found) == len(self._parts):
            return False
        for index, kind in (p for n, p in enumerate(self._parts) if n not in self._found):
            if kind == _TOOL:
                fix = "if the answers do not depend on them, add --drop-columns tools"
                raise BadChat(f"the chat template leaves out {kind}", fix)
            if kind == _TEXT:
                raise left_out_error(_name_of(self._messages[index]))
            if kind != _THOUGHT and not (kind == _BESIDE_CALLS and is_text_beside_calls_reasoning):
                raise left_out_error(kind)
        return True

    def _tool(self, tool: Message) -> Message:
        if not isinstance(tool.get("name"), str):
            return tool
        return tool | {"name": tool["name"] + self._new_anchor(-1, _TOOL)}

    def _message(self, index: int, given: Message) -> Message:
        message, content = dict(given), given.get("content")
        calls = given.get("tool_calls")
        kind = _BESIDE_CALLS if calls else _TEXT
        if isinstance(content, str):
            if content.strip() or not calls:
                message["content"] = self._text(content, index, kind)
        elif forms.texts_of(content):
            assert content
            message["content"] = [p | {"text": self._text(p["text"], index, kind)} for p in content]
        elif content:
            message["content"] = self._data(content, index, _TEXT)
        if len(given) == 2 and not calls:
            return message
        if isinstance(thought := given.get("reasoning_content"), str) and thought.strip():
            anchored = self._text(thought, index, _THOUGHT)
            message |= {key: anchored for key in forms.REASONING if given.get(key) == thought}
        if calls:
            anchor = partial(self._call, index=index)
            message["tool_calls"] = [with_function(call, anchor) for call in calls]
        return message

    def _call(self, call: Message, index: int) -> Message:
        if not isinstance(call.get("name"), str):
            raise BadChat("a tool call has no `name`")
        call = call | {"name": call["name"] + self._new_anchor(index, _CALL)}
        if call.get("arguments") and call["arguments"] != "{}":
            call["arguments"] = self._data(call["arguments"], index, _ARGUMENTS)
        return call

    def _data(self, value: Any, index: int, kind: str) -> Any:
        """Give one anchor to all the texts of a JSON value, and to its keys if it may."""
        anchor, count = self._new_anchor(index, kind), 0

        def anchored(text: str) -> str:
            nonlocal count
            own = self._enclosed(text, anchor) if text.strip() else text
            count += own != text
            return own

        value = with_texts(value, anchored, has_keys=not self._avoids_markup)
        if not count:
            self._parts.pop()
        return value

    def _text(self, text: str, index: int, kind: str) -> str:
        anchored = self._enclosed(text, self._new_anchor(index, kind))
        if anchored is text:
            self._parts.pop()
        return anchored

    def _enclosed(self, text: str, anchor: str) -> str:
        """Put the anchors inside the white space at both ends, which templates often trim."""
        if self._avoids_markup:
            leading, trailing = _LEADING.match(text), _TRAILING.search(text, max(0, len(text) - 99))
            assert leading and trailing
            if (start := leading.end()) >= (stop := trailing.start()):
                return text
        elif (core := text.strip()) == text:
            return f"{anchor}{text}{anchor}"
        else:
            start = text.find(core)
            stop = start + len(core)
        return f"{text[:start]}{anchor}{text[start:stop]}{anchor}{text[stop:]}"

    def _new_anchor(self, index: int, kind: str) -> str:
        self._parts.append((index, kind))
        return f"{RARE}{len(self._parts) - 1}a"


def left_out_error(what: str) -> BadChat:
    return BadChat(f"the chat template leaves out {what}", "--chat-template takes another one")


def _name_of(message: Message) -> str:
    if forms.is_result(message):
        return "a tool result"
    return "an answer" if message["role"] == ASSISTANT else f"a {message['role']} turn"
