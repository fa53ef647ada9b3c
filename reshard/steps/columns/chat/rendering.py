"""Rendering a conversation, and finding the spans of its text that are trained on."""

import json
import re
from bisect import bisect_right
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import accumulate
from typing import Any

from reshard.steps.columns.chat import forms
from reshard.steps.columns.chat.anchors import RARE, Anchors, Extent, left_out_error
from reshard.steps.columns.chat.forms import (
    ASSISTANT,
    TOOL,
    USER,
    BadChat,
    Chat,
    Message,
    with_texts,
)
from reshard.steps.columns.chat.joined_tokens import JoinCheck
from reshard.steps.columns.chat.sandbox import Renderer
from reshard.steps.columns.chat.turn_format import TurnFormat, any_of

Span = tuple[int, int]

# Two marks enclose a control token that was typed in a message, and so must stay text.
TYPED = f"{RARE}t"
TYPED_START, TYPED_END = f"{TYPED}s", f"{TYPED}e"
_UNKNOWN = "reshard cannot tell where the chat template puts an answer"


@dataclass(slots=True)
class Rendered:
    text: str
    spans: list[Span]  # The characters that are trained on, in order.
    lacks_reasoning: bool  # Whether the template has left some out.


class ChatRendering:
    def __init__(self, renderer: Renderer, control_tokens: Collection[str], train_on: str) -> None:
        self._renderer, self._train_on = renderer, train_on
        self._control_tokens = control_tokens
        self.format = turns = TurnFormat(renderer, control_tokens)
        self._control = re.compile(any_of(control_tokens))
        self._control_in_answers = re.compile(any_of(set(control_tokens) - turns.answer_markup))
        self._end = re.compile(f"(?:{any_of(turns.end_tokens)})(?!{TYPED_END})")
        self._outline = lru_cache(256)(self._outline_of)
        self._variant = lru_cache(64)(self._with_variables)
        self._joins = JoinCheck(renderer, control_tokens, turns)

    def _with_variables(self, as_json: str) -> "ChatRendering":
        """Variables may change the headers and the generation prompt, so all is learnt anew."""
        renderer = self._renderer.with_variables(with_texts(json.loads(as_json), self._as_typed))
        return ChatRendering(renderer, self._control_tokens, self._train_on)

    def render(self, given: Chat) -> Rendered:
        if given.variables:
            variant = self._variant(json.dumps(given.variables, default=str))
            return variant.render(replace(given, variables={}))
        tools = with_texts(given.tools, self._as_typed)
        chat = Chat([*map(self._prepared, given.messages)], tools, given.prompt_length)
        text = self._text_of(chat)
        try:
            text.encode()
        except UnicodeEncodeError:
            raise BadChat("the conversation holds a lone surrogate") from None
        return self._by_outline(chat, text) or self._by_anchors(chat, text)

    def _text_of(self, chat: Chat) -> str:
        return self.format.ended(self._renderer.render(chat), chat.messages[-1])

    def _by_outline(self, chat: Chat, text: str) -> Rendered | None:
        """Spare the second rendering, if the text is just the messages in a known outline."""
        contents = [message.get("content") for message in chat.messages if len(message) == 2]
        are_plain = len(contents) == len(chat.messages) and set(map(type, contents)) == {str}
        if chat.tools is not None or not are_plain:
            return None
        outline = self._outline(tuple(m["role"] for m in chat.messages), chat.prompt_length)
        return outline.filled(contents, text) if outline else None

    def _outline_of(self, roles: tuple[str, ...], prompt_length: int) -> "_Outline | None":
        messages = [{"role": role, "content": f"{RARE}{n}m"} for n, role in enumerate(roles)]
        chat = Chat(messages, None, prompt_length)
        try:
            rendered = self._by_anchors(chat, self._text_of(chat))
        except BadChat:
            return None
        if self._joins.may_join(re.split(rf"{RARE}\d+m", rendered.text)):
            return None
        return _Outline(rendered, self.format.headers[USER][1])

    def _by_anchors(self, chat: Chat, text: str) -> Rendered:
        anchors = Anchors(chat, avoids_markup=False)
        if not anchors.locate(self._text_of, text):
            anchors = Anchors(chat, avoids_markup=True)
            if not anchors.locate(self._text_of, text):
                raise BadChat(_UNKNOWN, "it rewrites the text of a message")
        loses_reasoning = anchors.refuse_losses(self.format.writes_text_beside_calls)
        self._joins.refuse(chat, text)
        turns = self._turns(chat.messages, text, anchors.runs)
        if not (spans := self._trained_spans(chat, turns, len(text))):
            raise BadChat("the conversation has nothing to train on")
        shortened = [chat.messages[t.index] for t in turns if _lost_thought(chat, text, t)]
        for answer in shortened:
            if answer["content"].rstrip().endswith("</think>") and not answer.get("tool_calls"):
                raise left_out_error("an answer that is all reasoning")
        return Rendered(text, spans, loses_reasoning or bool(shortened))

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
        if calls := message.get("tool_calls"):
            message = message | {"tool_calls": self.format.fitted_calls(calls)}
        marked: Message = with_texts(message | {"content": None}, self._as_typed)
        marked["content"] = with_texts(content, lambda text: _enclosed(text, control))
        if content is None:
            del marked["content"]
        return self.format.fitted(marked)

    def _as_typed(self, text: str) -> str:
        return _enclosed(text, self._control)

    def _trained_spans(self, chat: Chat, turns: list[Extent], length: int) -> list[Span]:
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

    def _turns(self, messages: list[Message], text: str, runs: list[Extent]) -> list[Extent]:
        """Widen each run of an answer, from behind its header through its end-of-turn token."""
        answers = {n for n, message in enumerate(messages) if message["role"] == ASSISTANT}
        if not answers.issubset(run.index for run in runs):
            raise left_out_error("an answer")
        before = Extent(-1, 0, 0)
        for run, after in zip(runs, [*runs[1:], Extent(-1, len(text), len(text))], strict=True):
            if run.index in answers:
                # A template may put a tool's result inside the turn that made the call.
                previous = messages[max(before.index, run.index - 1, 0)]
                run.start = self._behind_header(
                    text, previous, before, run, before.index in answers
                )
                if found := self._end.search(text, run.stop, after.start):
                    run.stop = found.end()
                elif after.index not in answers or text[run.stop : after.start].strip():
                    raise BadChat(_UNKNOWN, "it has no end-of-turn token")
            before = run
        return runs

    def _behind_header(
        self, text: str, previous: Message, before: Extent, run: Extent, may_join: bool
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


class _Outline:
    """What a template writes around the messages of some roles, with the spans that are trained."""

    def __init__(self, example: Rendered, prefill: str) -> None:
        self._lacks_reasoning, self._prefill = example.lacks_reasoning, prefill[:1]
        pieces = re.split(rf"({RARE}\d+m)", example.text)
        self._pieces, self._order = pieces, [int(own[len(RARE) : -1]) for own in pieces[1::2]]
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
                return Rendered(text, spans, self._lacks_reasoning) if all(pieces[1::2]) else None
        return None


def _lost_thought(chat: Chat, text: str, turn: Extent) -> bool:
    """Return whether the template has deleted the reasoning that an answer's text begins with."""
    message = chat.messages[turn.index]
    if message["role"] != ASSISTANT or not isinstance(message.get("content"), str):
        return False
    thought, end, _ = message["content"].partition("</think>")
    return bool(end) and thought.replace("<think>", "").strip() not in text[turn.start : turn.stop]


def _enclosed(text: str, control: re.Pattern[str]) -> str:
    if not control.search(text):
        return text
    return control.sub(lambda token: f"{TYPED_START}{token[0]}{TYPED_END}", text)
