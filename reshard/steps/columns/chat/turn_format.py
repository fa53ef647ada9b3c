"""Learning how a template starts and ends an answer, by rendering a few made-up conversations."""

import json
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import takewhile
from typing import Any

from reshard.steps.columns.chat import forms
from reshard.steps.columns.chat.forms import ASSISTANT, SYSTEM, TOOL, USER, BadChat, Chat, Message
from reshard.steps.columns.chat.sandbox import Renderer

THINKING = ("<think>", "</think>")
_TAG = r"<[^<>\s]+>|\[/?[A-Z_]+\]"  # Markup looks like this, whether or not it is one token.
_CALL_ID = "abcdefghi"  # Mistral's templates want nine letters.


def any_of(texts: Iterable[str]) -> str:
    """Return a pattern that matches the longest of these texts."""
    return "|".join(map(re.escape, sorted(texts, key=lambda text: (-len(text), text)))) or "(?!)"


class TurnFormat:
    """An answer starts where the generation prompt ends, and runs through its end-of-turn token."""

    def __init__(self, renderer: Renderer, control_tokens: Collection[str]) -> None:
        """Raises BadChat if the template shows no way to tell where an answer is."""
        self._renderer, self._tags = renderer, re.compile(f"{any_of(control_tokens)}|{_TAG}")
        self._words = re.compile(rf"{self._tags.pattern}|\w+|.", re.DOTALL)
        # By the role before an answer: its header, and what the prompt may add, such as `<think>`.
        self.headers: dict[str, tuple[str, str]] = {}
        self.end_tokens: set[str] = set()
        # For an answer with tool calls or without: what the template writes behind it at the end
        # of a chat, and what it writes instead, through the end token, if the chat goes on.
        self._endings: dict[bool, tuple[str, str]] = {}
        self._inside, self._outside = set[str](), set[str]()  # The tags, by where they are seen.
        self.roles_with_text, self.roles_with_parts = set[str](), set[str]()
        self._learn_arguments()
        self._learn_contents()
        self._learn_answers()
        if not self.end_tokens:
            fix = "no model would learn to stop, so write {{ eos_token }} there"
            raise BadChat("the template writes no token behind an answer", fix)
        # gpt-oss writes such a text as reasoning, and so deletes it from earlier turns.
        beside = self._last_call(self._call | {"content": _word("Aa")})
        self.writes_text_beside_calls = _word("Aa") in beside
        for learn in (self._learn_calls, self._learn_reasoning, self._learn_system):
            with suppress(BadChat):  # Conversations that need what is missing become bad rows.
                learn()
        # The tags that belong in an answer, and have no part in the making of turns.
        self.answer_markup = {*THINKING, *(self._inside - self._outside - self.end_tokens)}

    def ended(self, text: str, last: Message) -> str:
        """Give the last answer the token that would end it if the chat went on, if it has none."""
        if last["role"] != ASSISTANT:
            return text
        old, new = self._endings.get(bool(last.get("tool_calls")), ("", ""))
        return text.removesuffix(old) + new

    def _learn_ending(self, is_call: bool, last: str, after: str) -> None:
        """`last` and `after` follow an answer, at the end of a chat and before another message."""
        if not self._has_own_end and (end := re.search(any_of(self.end_tokens), after)):
            start = len(self._shared(after[: end.end()], last))
            self._endings[is_call] = last[start:], after[start : end.end()]

    def _learn_arguments(self) -> None:
        """Find whether the arguments of a call may be an object, JSON text, or both."""
        arguments = {"key": _word("Value")}
        as_object, as_text = _call(arguments), _call(json.dumps(arguments))
        written = self._last_call(as_object)
        self._call = as_object if written else as_text
        # Many templates would quote JSON text once more, and so teach calls that nothing parses.
        self._needs_objects = bool(written) and written != self._last_call(as_text)

    def _last_call(self, call: Message) -> str:
        """Render a chat that ends with this call. The text is empty if the template rejects it."""
        try:
            return self._renderer.render(Chat([self.fitted(_said(USER, "Qa")), call]))
        except BadChat:
            return ""

    def fitted_calls(self, calls: list[Message]) -> list[Message]:
        if not self._needs_objects:
            return calls
        return [forms.with_function(call, forms.with_parsed_arguments) for call in calls]

    def _learn_contents(self) -> None:
        """Find the roles whose content may be a text, and those that take a list of parts."""
        user, answer = _said(USER, "Qa"), _said(ASSISTANT, "Aa")
        chats = {
            USER: [user],
            ASSISTANT: [user, answer],
            SYSTEM: [_said(SYSTEM, "Sa"), user],
            TOOL: [user, self._call, _result()],
        }
        for role, messages in chats.items():
            own = next(message for message in messages if message["role"] == role)
            for roles, change in ((self.roles_with_text, dict), (self.roles_with_parts, _in_parts)):
                with suppress(BadChat):
                    changed = [change(m) if m is own else self.fitted(m) for m in messages]
                    text = self._renderer.render(Chat(changed))
                    if own["content"] in text and not re.search(r"""text["']:""", text):
                        roles.add(role)

    def fitted(self, message: Message) -> Message:
        """Give a text as a list of parts, if the template would read nothing else."""
        role, is_text = message["role"], isinstance(message.get("content"), str)
        if role not in self.roles_with_text and role in self.roles_with_parts and is_text:
            return _in_parts(message)
        return message

    def _learn_answers(self) -> None:
        question, answer = _said(USER, "Qa"), _said(ASSISTANT, "Aa")
        chat = [question, answer, _said(USER, "Qb"), _said(ASSISTANT, "Ab")]
        before, after = self._between(chat, "Qa", "Aa"), self._between(chat, "Aa", "Qb")
        gaps = [before]
        with suppress(BadChat):
            gaps.append(self._between([question, self._call, _result()], "Qa", "Name"))
        self._learn_header(USER, [question], "Qa", gaps)
        last = self._last([question, answer], "Aa")
        # Some templates, such as GLM's, end a turn only by starting the next one.
        self._has_own_end = bool(last.strip())
        if shared := self._shared(after, last).rstrip():
            ending = self._words.findall(shared)[-1]
            self.end_tokens.add(ending if self._tags.fullmatch(ending) else shared)
        else:
            endings = [after, last]
            for role in (SYSTEM, ASSISTANT):
                with suppress(BadChat):
                    endings.append(self._between([question, answer, _said(role, "Nx")], "Aa", "Nx"))
            self.end_tokens |= {tag[0] for e in endings if (tag := self._tags.match(e.lstrip()))}
        self._learn_ending(False, last, after)
        self._outside |= set(self._tags.findall(self._between(chat, "", "Qa") + after))
        self._outside |= set(self._tags.findall(self.headers[USER][0]))

    def _learn_header(self, role: str, chat: list[Message], word: str, gaps: list[str]) -> None:
        """`gaps` are the texts between the last `word` of the chat and some answers to it."""
        prompt, without = self._between(chat, word, "", True), self._between(chat, word, "")
        if prompt == without and gaps[0].removeprefix(prompt).strip():
            prompt = gaps[0]  # The template writes a header, and has no generation prompt.
        words = self._words.findall(self._shared(prompt, *gaps))
        header = "".join(takewhile(lambda each: each not in THINKING, words))
        # What ends the turn before may hold an id or a quote, so only the rest is searched for.
        start = len(self._shared(header, without))
        if not header[start:].strip():
            tags = [tag.start() for tag in self._tags.finditer(header)] or [0]
            start = tags[1] if role == USER and len(tags) > 1 else tags[-1]
        rests = [text[len(self._shared(prompt, gaps[0])) :].strip() for text in (prompt, gaps[0])]
        disagree = all(rests) and not all(map(self._tags.match, rests))
        if disagree or not header.strip():
            raise BadChat("the template has no header that starts each answer")
        self.headers[role] = header[start:], prompt[len(header) :]

    def _learn_calls(self) -> None:
        asking = [_said(USER, "Qa"), self._call]
        chat = [*asking, _result(), _said(ASSISTANT, "Aa")]
        last = self._last(asking, "Value")
        self._inside |= set(self._tags.findall(self._between(asking, "Qa", "Value") + last))
        after = self._between(chat, "Value", "Ra")
        shared = self._shared(after, last)
        if self.end_tokens.isdisjoint(self._tags.findall(shared)):
            if self._has_own_end:
                self.end_tokens.update(self._tags.findall(last)[-1:])
            if not self._has_own_end or last[len(shared) :].strip():
                self.end_tokens.update(self._tags.findall(after[len(shared) :])[:1])
        self._learn_ending(True, last, after)
        before = self._between(chat, "Ra", "Aa")
        self._outside |= set(self._tags.findall(after[len(shared) :] + before))
        gaps = [before]
        with suppress(BadChat):
            gaps.append(self._between([*chat[:3], self._call], "Ra", "Name"))
        self._learn_header(TOOL, chat[:3], "Ra", gaps)

    def _learn_reasoning(self) -> None:
        thought = dict.fromkeys(("reasoning_content", "thinking"), _word("Why"))
        for answer, word in ((_said(ASSISTANT, "Aa"), "Aa"), (self._call, "Name")):
            text = self._between([_said(USER, "Qa"), answer | thought], "Qa", word)
            self._inside |= set(self._tags.findall(text))

    def _learn_system(self) -> None:
        chat = [_said(SYSTEM, "Sa"), _said(USER, "Qa")]
        self._outside |= set(self._tags.findall(self._between(chat, "", "Qa")))

    def _between(self, chat: list[Message], first: str, second: str, prompts: bool = False) -> str:
        """Return what the template writes between two words. An empty one stands for an end."""
        text = self._renderer.render(Chat([*map(self.fitted, chat)]), prompts)
        start = text.find(_word(first)) if first else 0
        stop = text.find(_word(second), start) if second else len(text)
        if min(start, stop) < 0:
            raise BadChat("the template changes, moves or leaves out the text of messages")
        return text[start + len(_word(first)) if first else 0 : stop]

    def _last(self, chat: list[Message], word: str) -> str:
        """Return the end of a chat, without the header that some templates always append."""
        return self._between(chat, word, "").removesuffix("".join(self.headers[USER]))

    def _shared(self, *texts: str) -> str:
        """Return the start that the texts have in common, in whole tags and words."""
        columns = zip(*map(self._words.findall, texts), strict=False)
        return "".join(own[0] for own in takewhile(lambda own: len(set(own)) == 1, columns))


def _word(name: str) -> str:
    return f"zq{name}qz"


def _said(role: str, name: str) -> Message:
    return {"role": role, "content": _word(name)}


def _in_parts(message: Message) -> Message:
    return message | {"content": [{"type": "text", "text": message["content"]}]}


def _call(arguments: Any) -> Message:
    function = {"name": _word("Name"), "arguments": arguments}
    call = {"id": _CALL_ID, "type": "function", "function": function}
    return {"role": ASSISTANT, "content": "", "tool_calls": [call]}


def _result() -> Message:
    return _said(TOOL, "Ra") | {"name": "tool", "tool_call_id": _CALL_ID}
