"""Tokenizing rendered conversations, and finding the tokens of their trained spans.

Only some libraries tell where a token lies in the text, and slowly, so this does without.
"""

import json
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate, pairwise

import jinja2
import numpy as np
import pyarrow as pa

from reshard.columnar import arrays
from reshard.errors import UsageError
from reshard.model.token_options import ChatTemplate
from reshard.steps.columns.chat.forms import BadChat
from reshard.steps.columns.chat.rendering import (
    TYPED,
    TYPED_END,
    TYPED_START,
    ChatRendering,
    Rendered,
)
from reshard.steps.columns.chat.sandbox import Renderer
from reshard.steps.columns.chat.turn_format import any_of
from reshard.steps.columns.tokenizer.libraries import (
    Encode,
    Ids,
    Outline,
    Reference,
    without_special_pieces,
)

_CONTEXT = 200  # A piece of a text is tokenized behind so many of the characters before it.
_COMPARED = 4  # A cut must change fewer than so many of the tokens before it.


class ChatEncoding:
    def __init__(
        self, content: bytes, reference: Reference, template: ChatTemplate, train_on: str
    ) -> None:
        self._content, self._reference, outline = content, reference, Outline.of(content)
        self.rendering = rendering_for(outline, template, train_on)
        added = {token.content for token in outline.added_tokens}
        self._typed = re.compile(
            f"{TYPED_START}({any_of(added)}){TYPED_END}|{TYPED_START}|{TYPED_END}"
        )
        self._spellings = _spellings(self._reference, added, outline.is_byte_level)

    def tokenized(
        self, chats: list[Rendered], encode: Encode
    ) -> Iterator[tuple[Ids, list[int]] | BadChat]:
        """Yield each chat's ids with the edges of its spans, or else what is wrong with it.

        The edges of a span are its first token, and the one behind its last. As in Transformers,
        a token belongs to a span if any part of it does.
        """
        if not chats:
            return
        found = encode([_before_typed(chat.text) for chat in chats])
        spelt = self._spellings.take(arrays.from_numpy(np.concatenate(found)))
        starts, spelling, first = arrays.offsets_of(spelt), arrays.bytes_of(spelt).tobytes(), 0
        for chat, ids in zip(chats, found, strict=True):
            own, first = starts[first : first + len(ids) + 1], first + len(ids)
            cuts = [edge for span in chat.spans for edge in span]
            try:
                if spelling[own[0] : own[-1]] == chat.text.encode():
                    yield ids, _edges_by_bytes(chat.text, cuts, own)
                else:
                    whole = self._with_typed_tokens(chat.text, ids, encode)
                    yield whole, self._edges_by_counting(chat.text, cuts, whole, encode)
            except BadChat as error:
                yield error

    def _edges_by_counting(self, text: str, cuts: list[int], ids: Ids, encode: Encode) -> list[int]:
        """Count the tokens from cut to cut, for a text that the tokens do not spell exactly."""
        texts = []
        for start, stop in zip([0, *cuts], [*cuts, len(text)], strict=True):
            earlier = max(0, start - _CONTEXT)
            texts += [text[earlier:start], text[earlier:stop]]
        firsts, count, edges = encode([*map(_before_typed, texts)]), 0, []
        found = [self._with_typed_tokens(*each, encode) for each in zip(texts, firsts, strict=True)]
        for number, (context, piece) in enumerate(zip(found[::2], found[1::2], strict=True)):
            count += len(piece) - len(context)
            # The tokens just before a cut may have merged with what follows it in the whole text.
            own, whole = piece[::-1][:_COMPARED], ids[:count][::-1][:_COMPARED]
            pairs = zip(own.tolist(), whole.tolist(), strict=False)
            merged = next((n for n, (a, b) in enumerate(pairs) if a == b), len(own))
            if merged == _COMPARED:
                break
            is_start = number % 2 == 0
            edges.append(count - merged if is_start else count - max(0, merged - 1))
        if len(edges) <= len(cuts) or count != len(ids):
            raise BadChat("reshard cannot tell which tokens belong to an answer")
        return edges[:-1]

    def _with_typed_tokens(self, text: str, first: Ids, encode: Encode) -> Ids:
        """Add the ids from the first typed control token on, as Transformers makes them."""
        if TYPED not in text:
            return first
        later = (
            _continued(piece, encode) if number % 2 else self._as_text(piece)
            for number, piece in enumerate(self._typed.split(text)[1:])
            if piece
        )
        return np.concatenate([first, *later])

    def _as_text(self, token: str) -> Ids:
        ids = _continued(token, lambda texts: self._without_added.encode(texts, True))
        if self._reference.token_to_id(token) in ids:
            raise BadChat("a message holds a control token that the tokenizer cannot spell", token)
        return ids

    @cached_property
    def _without_added(self) -> Reference:
        whole = json.loads(without_special_pieces(self._content))
        return Reference(json.dumps(whole | {"added_tokens": [], "post_processor": None}).encode())


def rendering_for(outline: Outline, template: ChatTemplate, train_on: str) -> ChatRendering:
    shown = f"The chat template {template.name}" if template.name else "The model's chat template"
    try:
        renderer = Renderer(template)
        # As in Transformers, these are the special tokens and those that the template spells.
        listed = renderer.literals if template.control_tokens is None else template.control_tokens
        tokens = (t for t in outline.added_tokens if t.content.strip())
        control = [t.content for t in tokens if t.special or t.content in listed]
        return ChatRendering(renderer, control, train_on)
    except jinja2.TemplateSyntaxError as error:
        message = f"{shown} is not valid Jinja, in line {error.lineno}: {error.message}"
    except BadChat as error:
        reason, detail = error.args
        message = f"{shown} cannot be used, since even for the simplest chat, {reason}"
        message += f" ({detail})." if detail else "."
    raise UsageError(message, "Give another one with --chat-template FILE.", code="chat-template")


def _edges_by_bytes(text: str, cuts: list[int], starts: Ids) -> list[int]:
    """Find the edges, given the byte at which each token starts."""
    if not text.isascii():
        cuts = [*accumulate(len(text[a:b].encode()) for a, b in pairwise([0, *cuts]))]
    places = np.array(cuts, starts.dtype) + starts[0]
    found = starts.searchsorted(places)
    found[::2] = starts.searchsorted(places[::2], "right") - 1
    edges: list[int] = found.tolist()
    return edges


def _before_typed(text: str) -> str:
    if TYPED not in text:
        return text
    return text.partition(TYPED_START)[0].partition(TYPED_END)[0]


def _continued(text: str, encode: Encode) -> Ids:
    """Tokenize a text behind a line break, so that it gets no space as a first word may."""
    newline, ids = encode(["\n", "\n" + text])
    if np.array_equal(ids[: len(newline)], newline):
        return ids[len(newline) :]
    return encode([text])[0]


def _spellings(reference: Reference, added: set[str], is_byte_level: bool) -> pa.Array:
    """Return the bytes that each id stands for. They are checked against each text."""
    # A byte-level vocabulary writes the bytes that are not printable as letters from 256 on.
    hidden = [*range(33), *range(127, 161), 173]
    as_latin = {256 + number: byte for number, byte in enumerate(hidden)}
    vocabulary = reference.vocabulary()
    spellings = [b""] * (max(vocabulary.values()) + 1)
    for token, number in vocabulary.items():
        if token in added:
            spellings[number] = token.encode()
        elif is_byte_level:
            spellings[number] = token.translate(as_latin).encode("latin-1", "replace")
        elif re.fullmatch("<0x[0-9A-F]{2}>", token):
            spellings[number] = bytes.fromhex(token[3:5])
        else:
            spellings[number] = token.replace("\u2581", " ").encode()
    offsets = arrays.from_numpy(np.cumsum([0, *map(len, spellings)], dtype=np.int32))
    buffers = [None, offsets.buffers()[1], pa.py_buffer(b"".join(spellings))]
    return pa.Array.from_buffers(pa.binary(), len(spellings), buffers)
