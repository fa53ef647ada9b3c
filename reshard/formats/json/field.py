"""`--field`: taking the list under one key out of a file that is one object, as a stream."""

import json
from collections.abc import Iterable, Iterator

import numpy as np

from reshard.formats.json.documents import Punctuation, depth_changes
from reshard.formats.streams import CutShort
from reshard.model.units import KIB, listed

_LONGEST_KEY = 64 * KIB
_SHOWN_KEYS = 20


class NoList(Exception):
    """The file has no list to take. The message says why, to follow the file's name."""


def list_under(key: str | None, pieces: Iterable[bytes]) -> Iterator[bytes]:
    """The list's text, after the line breaks that come before it, so that lines keep their numbers.

    The other values are skipped by their brackets, and never held. With no key, it is all the text.
    """
    if key is None:
        yield from pieces
        return
    keys: list[str] = []
    text, state = b"", "before"  # Then "named", "inside" and "after".
    for piece, marks in _top_level(pieces):
        start, ready = 0, b""
        for at, sign in marks:
            if state == "named":
                if sign != "[":
                    raise NoList(f"has no list under {key!r}, but another kind of value")
                state, start, ready = "inside", at, b"\n" * piece.count(b"\n", 0, at)
                continue
            if state == "inside":
                state, ready = "after", ready + piece[start : at + 1]
            elif sign == ":" and (name := _name(text + piece[start:at])) != key:
                keys += [name][: _SHOWN_KEYS - len(keys)]
            elif sign == ":":
                if state == "after":
                    raise NoList(f"has the key {key!r} twice")
                state = "named"
            text, start = b"", at + 1
        if state == "inside":
            ready += piece[start:]
        else:
            text = (text + piece[start:][-_LONGEST_KEY:])[-_LONGEST_KEY:]
        if not ready and state != "after":  # Later rows keep the numbers of their lines.
            ready = b"\n" * piece.count(b"\n")
        if ready:
            yield ready
    if state == "before":
        raise NoList(f"has no key {key!r}. Its keys are: {listed(list(map(repr, keys)), 10)}")


def _top_level(pieces: Iterable[bytes]) -> Iterator[tuple[bytes, list[tuple[int, str]]]]:
    """Each piece, with the outer object's own punctuation and the brackets of its values."""
    punctuation, depth, objects = Punctuation(b",:"), 0, 0
    for piece in pieces:
        view = np.frombuffer(piece, np.uint8)
        marks = punctuation.find(view)
        changes = depth_changes(view[marks])
        after = depth + np.cumsum(changes)
        outside = view[marks[after == changes]].tobytes()
        objects += len(outside)
        if objects > 1 or outside.strip(b"{"):
            raise NoList("is not one JSON object")
        depth += int(changes.sum())
        own = marks[np.minimum(after, after - changes) <= 1]
        yield piece, list(zip(own.tolist(), view[own].tobytes().decode(), strict=True))
    if depth:
        raise CutShort("an array or object is still open")


def _name(text: bytes) -> str:
    try:
        return str(json.loads(text))
    except ValueError:
        return text.decode(errors="replace").strip()
