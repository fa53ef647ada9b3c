"""Refusing a chat in which the template makes a control token out of pieces of the chat's texts.

Such a token is missing from a second rendering, in which letters are put beside those pieces.
"""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial

from reshard.steps.columns.chat.anchors import RARE
from reshard.steps.columns.chat.forms import BadChat, Chat, with_texts
from reshard.steps.columns.chat.sandbox import Renderer
from reshard.steps.columns.chat.turn_format import THINKING, TurnFormat, any_of


class JoinCheck:
    def __init__(
        self, renderer: Renderer, control_tokens: Collection[str], turns: TurnFormat
    ) -> None:
        self._turns = turns
        self._renderer, self._control = renderer, re.compile(any_of(control_tokens))
        halves = [(t[:cut], t[cut:]) for t in control_tokens for cut in range(1, len(t))]
        self._starts = tuple({start for start, _ in halves})
        self._ends = tuple({end for _, end in halves})
        # This matches a sign such as `<` where it could start a control token, and does not.
        signs = {token[0] for token in control_tokens if not token[0].isalnum()}
        self._loose_sign = re.compile(
            f"(?!{any_of([*control_tokens, *THINKING])})(?:{any_of(signs)})"
        )
        # These would complete a control token whose start the template writes itself.
        literals = f"{renderer.literals}\0"
        own = {start for start in self._starts if f"{start}\0" in literals}
        self._rests = {end.casefold() for start, end in halves if start in own}

    def may_join(self, gaps: list[str]) -> bool:
        """Return whether some messages could make a token with the template's texts around them."""
        is_open = any(gap.endswith(self._starts) for gap in gaps[:-1])
        return is_open or not all(gaps[1:-1]) or any(g.startswith(self._ends) for g in gaps[1:])

    def refuse(self, chat: Chat, text: str) -> None:
        """Raise BadChat if a token starts in one of the chat's texts, or is completed by one."""
        is_completed = any(self._completes(chat, text, end) for end in self._ends_in(chat))
        if is_completed or self._has_loose_start(chat, text):
            raise BadChat("the chat template joins pieces of a message into a control token")

    def _has_loose_start(self, chat: Chat, text: str) -> bool:
        if not self._loose_sign.search(str([chat.messages, chat.tools, self._renderer.variables])):
            return False
        parted = self._render(chat, partial(self._loose_sign.sub, rf"\g<0>{RARE}"))
        return self._count(parted) < self._count(text)

    def _ends_in(self, chat: Chat) -> set[str]:
        """Return the chat's texts that could continue a token which the template starts."""
        found: set[str] = set()

        def note(text: str) -> str:
            own = text.strip().casefold()
            if own and any(own.startswith(rest) or rest.startswith(own) for rest in self._rests):
                found.add(text)
            return text

        if not self._rests:
            return found
        fields = [[v for k, v in each.items() if k != "role"] for each in chat.messages]
        given = [fields, chat.tools, self._renderer.variables]
        with_texts(given, note)
        # A key that the template knows, such as `required`, may choose a token without being in it.
        found.difference_update(self._renderer.literals.split("\0"))
        with_texts(given, note, has_keys=False)
        return found

    def _completes(self, chat: Chat, text: str, end: str) -> bool:
        """A text that changes the rest of the rendering is one that the template only tests for."""
        marked = end.replace(end.strip(), RARE + end.strip())
        with suppress(BadChat):
            parted = self._render(chat, lambda own: marked if own == end else own)
            is_same = parted.casefold().replace(RARE, "") == text.casefold()
            return is_same and self._count(parted) < self._count(text)
        return False

    def _render(self, chat: Chat, change: Callable[[str], str]) -> str:
        """Render the chat with each of its texts changed, apart from the roles."""
        messages = [with_texts(each, change) | {"role": each["role"]} for each in chat.messages]
        renderer = self._renderer.with_variables(with_texts(self._renderer.variables, change))
        text = renderer.render(Chat(messages, with_texts(chat.tools, change)))
        return self._turns.ended(text, chat.messages[-1])

    def _count(self, text: str) -> int:
        return len(self._control.findall(text))
