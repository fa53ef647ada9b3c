"""The libraries that turn text into ids: `tokenizers` 0.x and 1.x, and `fastokens`.

None of them adds a start or end token, truncates or pads.
"""

import importlib
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any, Protocol, cast
from unicodedata import category

import msgspec
import numpy as np
from numpy.typing import NDArray

from reshard.errors import UsageError

Ids = NDArray[np.integer]
Encode = Callable[[list[str]], list[Ids]]

_TEMPLATE_PROBES = ("a text", "A", "0")  # A tokenizer may know none of the letters of one.
_ASCII = bytes(range(128))
_UNSPELLABLE = "\U0010fffe\ufdd0\U0010ffff\ufdef"  # Unicode keeps these characters out of texts.


class Failure(Exception):
    """A library cannot load a tokenizer, or cannot tokenize a text."""


class Encoder(Protocol):
    def encode(self, texts: list[str], parses_special: bool) -> list[Ids]:
        """Return each text's ids. Without `parses_special`, special tokens in it are spelt out."""


class Reference:
    """Hugging Face `tokenizers`, which defines the right ids."""

    def __init__(self, content: bytes) -> None:
        with _failing():
            library = installed()
            self._is_compiled = hasattr(library.Tokenizer, "compile")  # That is version 1.x.
            self._tokenizer = library.Tokenizer.from_str(content.decode())
            if self._is_compiled:
                self._tokenizer.truncation = self._tokenizer.padding = None
                self._tokenizer = self._tokenizer.compile()
            else:
                self._tokenizer.no_truncation()
                self._tokenizer.no_padding()

    def encode(self, texts: list[str], parses_special: bool) -> list[Ids]:
        with _failing():
            if self._is_compiled:
                found = self._tokenizer.encode_batch(
                    texts, add_special_tokens=False, encode_special_tokens=not parses_special
                )
                return [cast(Ids, np.from_dlpack(each.ids_dlpack)) for each in found]
            self._tokenizer.encode_special_tokens = not parses_special
            found = self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)
            return [np.array(each.ids, np.int32) for each in found]

    def template(self) -> tuple[list[int], list[int]]:
        """Return the ids that the tokenizer itself puts before and after a text."""
        with _failing():
            added = list(self._tokenizer.encode("").ids)
            for probe in _TEMPLATE_PROBES:
                whole = list(self._tokenizer.encode(probe).ids)
                if own := list(self._tokenizer.encode(probe, add_special_tokens=False).ids):
                    cuts = (
                        n for n in range(len(added) + 1) if whole == added[:n] + own + added[n:]
                    )
                    if (cut := next(cuts, None)) is None:
                        raise Failure("its template does more than add tokens around a text")
                    return added[:cut], added[cut:]
        return [], added

    def decode(self, ids: Sequence[int]) -> str:
        """Return the text of these ids, with its special tokens."""
        return str(self._tokenizer.decode(list(ids), skip_special_tokens=False))

    def token_to_id(self, token: str) -> int | None:
        found: int | None = self._tokenizer.token_to_id(token)
        return found

    def id_to_token(self, number: int) -> str | None:
        found: str | None = self._tokenizer.id_to_token(number)
        return found

    def vocabulary(self) -> dict[str, int]:
        found: dict[str, int] = self._tokenizer.get_vocab()
        return found

    def vocabulary_size(self) -> int:
        """Return one more than the largest id, which may be that of an added or a special token."""
        ids = [*self.vocabulary().values(), *self._tokenizer.encode("").ids]
        return int(max(ids, default=-1)) + 1


class Fastokens:
    """A library for byte-level BPE, which is faster than `tokenizers`."""

    def __init__(self, content: bytes, adds_digits: bool = True) -> None:
        with _failing():
            changed = _with_digits_added(content) if adds_digits else None
            self._content, self._is_changed = content, changed is not None
            library = importlib.import_module("fastokens")
            self._tokenizer = library.Tokenizer.from_json_str((changed or content).decode())
            self._tokenizer.no_truncation()
            self._tokenizer.no_padding()

    def encode(self, texts: list[str], parses_special: bool) -> list[Ids]:
        found = self._encode(texts, parses_special)
        for index, text in enumerate(texts if self._is_changed else ()):
            kinds = {letter: category(letter) for letter in _past_ascii(text)}
            # A character that Python does not know may be a digit in a later version of Unicode.
            if any(kind == "Cn" and letter < "\U00020000" for letter, kind in kinds.items()):
                (found[index],) = self._unchanged.encode([text], parses_special)
            elif digits := "".join(letter for letter, kind in kinds.items() if kind[0] == "N"):
                pieces = re.split(f"([{digits}])", text)
                found[index] = np.concatenate(self._encode(pieces, parses_special))
        return found

    @cached_property
    def _unchanged(self) -> "Fastokens":
        return Fastokens(self._content, adds_digits=False)

    def _encode(self, texts: list[str], parses_special: bool) -> list[Ids]:
        with _failing():
            data, offsets = self._tokenizer.encode_batch_flat(
                texts, add_special_tokens=False, split_special_tokens=not parses_special
            )
        ids = np.frombuffer(data, "<i4")
        return [ids[start:stop] for start, stop in pairwise(np.frombuffer(offsets, "<u8").tolist())]


def _with_digits_added(content: bytes) -> bytes | None:
    """Make 0 to 9 added tokens, where a step splits digits off before GPT-2's pattern applies.

    That cuts a text at the same places, and `fastokens` is ten times as fast without the step.
    """
    steps = (Outline.of(content).pre_tokenizer or {}).get("pretokenizers", [])
    if len(steps) != 2 or steps[0] != {"type": "Digits", "individual_digits": True}:
        return None
    whole = msgspec.json.decode(content)
    ids, added = whole["model"]["vocab"], whole.get("added_tokens", [])
    is_changed = whole.get("normalizer") or any(token.get("normalized") for token in added)
    if is_changed or steps[1].get("add_prefix_space") or not _splits_as_gpt2(steps[1]):
        return None
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
    added += [{"id": ids[digit], "content": digit, **flags} for digit in "0123456789"]
    return msgspec.json.encode(whole | {"pre_tokenizer": steps[1], "added_tokens": added})


def _past_ascii(text: str) -> set[str]:
    return set() if text.isascii() else set(text.encode().translate(None, _ASCII).decode())


def _splits_as_gpt2(step: dict[str, Any]) -> bool:
    return step.get("type") == "ByteLevel" and step.get("use_regex") is not False


class _Model(msgspec.Struct):
    dropout: float | None = None
    merges: msgspec.Raw = msgspec.Raw()  # Only BPE has any.


class _AddedToken(msgspec.Struct):
    content: str
    special: bool = False


class Outline(msgspec.Struct):
    """The few settings of a tokenizer.json that reshard reads itself."""

    model: _Model
    added_tokens: tuple[_AddedToken, ...] = ()
    pre_tokenizer: dict[str, Any] | None = None

    @classmethod
    def of(cls, content: bytes) -> "Outline":
        return msgspec.json.decode(content, type=cls)

    @property
    def splits_as_gpt2(self) -> bool:
        return _splits_as_gpt2(self.pre_tokenizer or {})

    @property
    def is_byte_level(self) -> bool:
        whole = self.pre_tokenizer or {}
        return any(part.get("type") == "ByteLevel" for part in whole.get("pretokenizers", [whole]))


def without_special_pieces(content: bytes) -> bytes:
    """Rename the special tokens, so that the model cannot choose one for text that spells it.

    Unigram, WordPiece and WordLevel models match any entry of their vocabulary. BPE needs no
    change, since it reaches a token only through merges.
    """
    outline = Outline.of(content)
    names = {t.content: t.content + _UNSPELLABLE for t in outline.added_tokens if t.special}
    if outline.model.merges or not names:
        return content
    whole = json.loads(content)
    model = whole["model"]
    if isinstance(model["vocab"], dict):
        model["vocab"] = {names.get(piece, piece): n for piece, n in model["vocab"].items()}
    else:
        model["vocab"] = [[names.get(piece, piece), score] for piece, score in model["vocab"]]
    if unknown := model.get("unk_token"):
        model["unk_token"] = names.get(unknown, unknown)
    for token in whole["added_tokens"]:
        token["content"] = names.get(token["content"], token["content"])
    return json.dumps(whole | {"post_processor": None}).encode()


def installed() -> Any:
    """Return the module `tokenizers`, or say how to get it."""
    try:
        return importlib.import_module("tokenizers")
    except ImportError:
        raise UsageError(
            "--tokenize needs the package tokenizers, which is not installed.",
            "Install the extra reshard[tokenize], or run: pip install tokenizers fastokens",
            code="missing-extra",
        ) from None


@lru_cache(maxsize=1)
def reference_for(content: bytes) -> Reference:
    """Loading takes up to seconds, and the driver needs the same tokenizer at several stages."""
    return Reference(content)


def load(content: bytes, shown: str) -> Reference:
    """Load a tokenizer that a user named, refusing one that is damaged or gives random ids."""
    try:
        loaded, outline = reference_for(content), Outline.of(content)
        if not outline.model.dropout:  # Random ids would make a good template look wrong.
            loaded.template()
    except (Failure, msgspec.DecodeError) as error:
        raise UsageError(
            f"tokenizers {installed().__version__} cannot load {shown}: {error}",
            "Give --tokenize the tokenizer.json that `save_pretrained` writes.",
        ) from None
    if outline.model.dropout:
        raise UsageError(
            f"{shown} has BPE dropout, so its ids are random and could never be verified.",
            'Set "dropout" to null in a copy of its tokenizer.json.',
        )
    return loaded


@contextmanager
def _failing() -> Iterator[None]:
    """These libraries raise plain exceptions, and a panic in Rust is not even an `Exception`."""
    try:
        yield
    except (MemoryError, UsageError):
        raise
    except BaseException as error:
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise Failure(str(error)) from None
