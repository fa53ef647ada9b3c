"""Rendering a conversation, and finding the spans of its text that are trained on.

A conversation is rendered twice, however many turns it has. The first text is the one that is
tokenized. For the second, each text in the messages gets an anchor at both ends. If the two are the
same apart from the anchors, those show where the template has put each message, and what it has
left out. If they differ, the anchors get one more try, further inside the texts.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import Any

import xxhash

from reshard.steps.columns.chat import forms
from reshard.steps.columns.chat.forms import (
    ASSISTANT,
    NO_END,
    NO_THOUGHT,
    NO_TOOLS,
    TOOL,
    USER,
    BadChat,
    Chat,
    Message,
)
from reshard.steps.columns.chat.sandbox import Renderer
from reshard.steps.columns.chat.turn_format import TurnFormat, any_of

Span = tuple[int, int]

# No text holds this by chance, and as plain letters and digits it passes through any escaping.
_RARE = "z" + xxhash.xxh64_hexdigest(b"anchor")[:11]
# Two marks enclose a control token that was typed in a message, and so must stay text.
TYPED = f"{_RARE}t"
TYPED_START, TYPED_END = f"{TYPED}s", f"{TYPED}e"
_ANCHOR = re.compile(rf"{_RARE}(\d+)a")
_MARKUP = r"(?:[\s{}]|<[^<>]{1,40}>|/\w+)*"  # Templates look for such things at the ends of a text.
_LEADING, _TRAILING = re.compile(_MARKUP), re.compile(rf"(?:{_MARKUP})\Z")

# The parts of a message. A template may leave out only reasoning, and a text beside tool calls.
_TEXT, _CALL, _ARGUMENTS, _THOUGHT = range(4)
_UNKNOWN = "reshard cannot tell where the chat template puts an answer"


@dataclass(slots=True)
class Rendered:
    text: str
    spans: list[Span]  # The characters that are trained on, in order.
    lacks: list[str]


@dataclass(slots=True)
class _Extent:
    """A stretch of the text that belongs to one message."""

    index: int  # That of the message.
    start: int
    stop: int
    is_ended: bool = True  # It is false for an answer that no token ends.


class ChatRendering:
    def __init__(self, renderer: Renderer, control_tokens: Collection[str], train_on: str) -> None:
        self._renderer, self._train_on = renderer, train_on
        self.format = turns = TurnFormat(renderer, control_tokens)
        self._control = re.compile(any_of(control_tokens))
        self._control_in_answers = re.compile(any_of(set(control_tokens) - turns.answer_markup))
        self._end = re.compile(f"(?:{any_of(turns.end_tokens)})(?!{TYPED_END})")
        self._outline = lru_cache(256)(self._outline_of)

    def render(self, given: Chat) -> Rendered:
        tools = _with_texts(given.tools, self._as_typed)
        chat = Chat([*map(self._prepared, given.messages)], tools, given.prompt_length)
        text = self._renderer.render(chat)
        try:
            text.encode()
        except UnicodeEncodeError:
            raise BadChat("the conversation holds a lone surrogate") from None
        return self._by_outline(chat, text) or self._by_anchors(chat, text)

    def _by_outline(self, chat: Chat, text: str) -> Rendered | None:
        """Spare the second rendering, if the text is just the messages in a known outline."""
        contents = [message.get("content") for message in chat.messages if len(message) == 2]
        are_plain = len(contents) == len(chat.messages) and set(map(type, contents)) == {str}
        if chat.tools is not None or not are_plain:
            return None
        outline = self._outline(tuple(m["role"] for m in chat.messages), chat.prompt_length)
        return outline.filled(contents, text) if outline else None

    def _outline_of(self, roles: tuple[str, ...], prompt_length: int) -> "_Outline | None":
        messages = [{"role": role, "content": f"{_RARE}{n}m"} for n, role in enumerate(roles)]
        chat = Chat(messages, None, prompt_length)
        try:
            rendered = self._by_anchors(chat, self._renderer.render(chat))
        except BadChat:
            return None
        return _Outline(rendered, self.format.headers[USER][1])

    def _by_anchors(self, chat: Chat, text: str) -> Rendered:
        anchors = _Anchors(chat, avoids_markup=False)
        if not anchors.locate(self._renderer, text):
            anchors = _Anchors(chat, avoids_markup=True)
            if not anchors.locate(self._renderer, text):
                raise BadChat(_UNKNOWN, "it rewrites the text of a message")
        lacks = anchors.left_out()
        if not all(_name_of(tool) in text for tool in chat.tools or ()):
            lacks.append(NO_TOOLS)
        turns = self._turns(chat.messages, text, anchors.runs)
        if not (spans := self._trained(chat, turns, len(text))):
            raise BadChat("the conversation has nothing to train on")
        if NO_THOUGHT not in lacks and any(_lost_thought(chat, text, turn) for turn in turns):
            lacks.append(NO_THOUGHT)
        if not all(turn.is_ended for turn in turns):
            lacks.append(NO_END)
        return Rendered(text, spans, lacks)

    def _prepared(self, message: Message) -> Message:
        """Mark the control tokens in a message, and give its content a form that is read."""
        role, content = message["role"], message.get("content")
        control = self._control_in_answers if role == ASSISTANT else self._control
        if len(message) == 2 and type(content) is str and not control.search(content):
            return self.format.fitted(message)
        if (texts := forms.texts_of(content)) is not None:
            whole = "".join(texts)  # A control token may be spelt across two parts.
            if role not in self.format.roles_with_parts or self._control.search(whole):
                content = whole
        marked: Message = _with_texts(message | {"content": None}, self._as_typed)
        marked["content"] = _with_texts(content, lambda text: _enclosed(text, control))
        if content is None:
            del marked["content"]
        return self.format.fitted(marked)

    def _as_typed(self, text: str) -> str:
        return _enclosed(text, self._control)

    def _trained(self, chat: Chat, turns: list[_Extent], length: int) -> list[Span]:
        messages = chat.messages
        if self._train_on == "all":
            gaps = (turn for turn in turns if messages[turn.index].get("weight") == 0)
            edges = [0, *(edge for gap in gaps for edge in (gap.start, gap.stop)), length]
            spans = list(zip(edges[::2], edges[1::2], strict=True))
        else:
            answers = [n for n, message in enumerate(messages) if message["role"] == ASSISTANT]
            answers = answers[-1:] if self._train_on == "last" else answers
            own = {n for n in answers if n >= chat.prompt_length and messages[n].get("weight") != 0}
            spans = [(turn.start, turn.stop) for turn in turns if turn.index in own]
        return [(start, stop) for start, stop in spans if start < stop]

    def _turns(self, messages: list[Message], text: str, runs: list[_Extent]) -> list[_Extent]:
        """Widen each run of an answer, from behind its header through its end-of-turn token."""
        answers = {n for n, message in enumerate(messages) if message["role"] == ASSISTANT}
        if not answers.issubset(run.index for run in runs):
            raise _left_out("an answer")
        before = _Extent(-1, 0, 0)
        for run, after in zip(runs, [*runs[1:], _Extent(-1, len(text), len(text))], strict=True):
            if run.index in answers:
                # A template may put a tool's result inside the turn that made the call.
                previous = messages[max(before.index, run.index - 1, 0)]
                run.start = self._start(text, previous, before, run, before.index in answers)
                if found := self._end.search(text, run.stop, after.start):
                    run.stop = found.end()
                elif after.index not in answers or text[run.stop : after.start].strip():
                    run.stop, run.is_ended = self._open_end(text, messages, run, after), False
            before = run
        return runs

    def _start(
        self, text: str, previous: Message, before: _Extent, run: _Extent, may_join: bool
    ) -> int:
        headers = self.format.headers
        for role in (TOOL, USER) if forms.is_result(previous) and TOOL in headers else (USER,):
            header, prefill = headers[role]
            if (found := text.find(header, before.stop, run.start)) >= 0:
                start = found + len(header)
                return start + len(prefill) if text.startswith(prefill, start) else start
        if may_join and not text[before.stop : run.start].strip():
            return run.start  # The template joins two answers that follow each other.
        raise BadChat(_UNKNOWN, "it has no header")

    def _open_end(self, text: str, messages: list[Message], run: _Extent, after: _Extent) -> int:
        """Return where an answer ends, if the template is known to write no token there."""
        if not self.format.has_own_end and after.index < 0:
            return max(run.stop, len(text.rstrip()))
        if not self.format.end_tokens and not messages[run.index].get("tool_calls"):
            return run.stop
        raise BadChat(_UNKNOWN, "it has no end-of-turn token")


class _Outline:
    """What a template writes around the messages of some roles, with the spans that are trained."""

    def __init__(self, example: Rendered, prefill: str) -> None:
        self._lacks, self._prefill = example.lacks, prefill[:1]
        pieces = re.split(rf"({_RARE}\d+m)", example.text)
        self._pieces, self._order = pieces, [int(own[len(_RARE) : -1]) for own in pieces[1::2]]
        starts = [*accumulate(map(len, pieces), initial=0)][:-1]
        edges = [edge for span in example.spans for edge in span]
        places = [bisect_right(starts, edge) - 1 for edge in edges]
        self._edges = [(n, edge - starts[n]) for n, edge in zip(places, edges, strict=True)]

    def filled(self, contents: list[Any], text: str) -> Rendered | None:
        if self._prefill and any(own.startswith(self._prefill) for own in contents):
            return None  # The answer may begin with what the generation prompt supplies.
        pieces = self._pieces.copy()
        for change in (str, str.strip):
            pieces[1::2] = [change(contents[index]) for index in self._order]
            if "".join(pieces) == text:
                starts = [*accumulate(map(len, pieces), initial=0)]
                edges = [starts[piece] + offset for piece, offset in self._edges]
                spans = list(zip(edges[::2], edges[1::2], strict=True))
                return Rendered(text, spans, self._lacks) if all(pieces[1::2]) else None
        return None


class _Anchors:
    """A conversation with anchors in its texts. Their numbers are indices into `_parts`."""

    def __init__(self, chat: Chat, avoids_markup: bool) -> None:
        self._avoids_markup, self._messages = avoids_markup, chat.messages
        self._parts: list[tuple[int, int]] = []  # The index of a message, and the kind of part.
        self._found: set[int] = set()
        self._chat = Chat([self._message(*each) for each in enumerate(chat.messages)], chat.tools)
        self.runs: list[_Extent] = []  # Each reaches from one anchor to another.

    def locate(self, renderer: Renderer, text: str) -> bool:
        """Find the anchors in the text, unless they change what the template writes."""
        try:
            pieces = _ANCHOR.split(renderer.render(self._chat))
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
            if runs and runs[-1].index == index:
                runs[-1].stop = position
            else:
                runs.append(_Extent(index, position, position))
            self._found.add(number)
        return True

    def left_out(self) -> list[str]:
        """Raise BadChat if the template leaves out more than it may."""
        if len(self._found) == len(self._parts):
            return []
        for index, kind in (p for n, p in enumerate(self._parts) if n not in self._found):
            message = self._messages[index]
            if kind == _CALL:
                raise _left_out("a tool call")
            if kind == _ARGUMENTS:
                raise _left_out("the arguments of a tool call")
            if kind == _TEXT and forms.is_result(message):
                raise _left_out("a tool result")
            if kind == _TEXT and message["role"] == ASSISTANT:
                raise _left_out("an answer")
            if kind == _TEXT:
                raise _left_out(f"a {message['role']} turn")
        return [NO_THOUGHT]

    def _message(self, index: int, given: Message) -> Message:
        message, content = dict(given), given.get("content")
        calls = given.get("tool_calls")
        kind = _THOUGHT if calls else _TEXT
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
            message["tool_calls"] = [self._call(call, index) for call in calls]
        return message

    def _call(self, call: Message, index: int) -> Message:
        if isinstance(call.get("function"), dict):
            return call | {"function": self._call(call["function"], index)}
        if not isinstance(call.get("name"), str):
            raise BadChat("a tool call has no `name`")
        call = call | {"name": call["name"] + self._new(index, _CALL)}
        if call.get("arguments") and call["arguments"] != "{}":
            call["arguments"] = self._data(call["arguments"], index, _ARGUMENTS)
        return call

    def _data(self, value: Any, index: int, kind: int) -> Any:
        """Give one anchor to all the texts of a JSON value, and to its keys if it may."""
        anchor, count = self._new(index, kind), 0

        def anchored(text: str) -> str:
            nonlocal count
            own = self._between(text, anchor) if text.strip() else text
            count += own != text
            return own

        value = _with_texts(value, anchored, has_keys=not self._avoids_markup)
        if not count:
            self._parts.pop()
        return value

    def _text(self, text: str, index: int, kind: int) -> str:
        anchored = self._between(text, self._new(index, kind))
        if anchored is text:
            self._parts.pop()
        return anchored

    def _between(self, text: str, anchor: str) -> str:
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

    def _new(self, index: int, kind: int) -> str:
        self._parts.append((index, kind))
        return f"{_RARE}{len(self._parts) - 1}a"


def _lost_thought(chat: Chat, text: str, turn: _Extent) -> bool:
    """Return whether the template has deleted the reasoning that an answer's text begins with."""
    message = chat.messages[turn.index]
    if message["role"] != ASSISTANT or not isinstance(message.get("content"), str):
        return False
    thought, end, _ = message["content"].partition("</think>")
    return bool(end) and thought.replace("<think>", "").strip() not in text[turn.start : turn.stop]


def _left_out(what: str) -> BadChat:
    return BadChat(f"the chat template leaves out {what}", "--chat-template takes another one")


def _with_texts(value: Any, change: Callable[[str], str], has_keys: bool = True) -> Any:
    """Return a JSON value with each of its texts changed."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [_with_texts(item, change, has_keys) for item in value]
    if isinstance(value, dict):
        pairs = value.items()
        return {change(k) if has_keys else k: _with_texts(v, change, has_keys) for k, v in pairs}
    return value


def _enclosed(text: str, control: re.Pattern[str]) -> str:
    if not control.search(text):
        return text
    return control.sub(lambda token: f"{TYPED_START}{token[0]}{TYPED_END}", text)


def _name_of(tool: dict[str, Any]) -> str:
    function = tool.get("function")
    return str((function if isinstance(function, dict) else tool).get("name", ""))
