"""Parsing one record exactly with the standard library, and writing values back as JSON text."""

import gc
import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import msgspec

from reshard.columnar import json_floats
from reshard.formats.json.chunks import trimmed

MAX_NESTING = 200

_SURROGATE = re.compile("[\ud800-\udfff]")
_KINDS = {str: "text", bool: "boolean", list: "list", dict: "object", type(None): "null"}


class BadRow(Exception):
    """A record is not a valid row. The message gives the reason, to follow "line 7:"."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason)
        self.detail = detail


class Number:
    """A float as it was written. A parsed row holds these, and no Python float."""

    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text = text

    def __float__(self) -> float:
        return float(self.text)

    @property
    def overflows(self) -> bool:
        return math.isinf(float(self.text)) and not self.text.endswith("Infinity")


def kind_of(value: object) -> str:
    return _KINDS.get(type(value), "number")


def has_surrogate(text: str) -> bool:
    return not text.isascii() and _SURROGATE.search(text) is not None


def is_usable_name(key: str) -> bool:
    """Whether Arrow can name a field so. Its C interface ends a name at the first NUL."""
    return "\0" not in key and not has_surrogate(key)


def fits_float(value: object) -> bool:
    """Whether a parsed value is a number that float64 holds: exactly, if it is an integer."""
    if type(value) is not int:
        return type(value) is Number and not value.overflows
    return -(2**53) <= value <= 2**53 or (abs(value) < 2**64 and int(float(value)) == value)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise BadRow("a key appears twice in one object", f"{key!r:.40}")
    return result


_number = lru_cache(maxsize=4096)(Number)  # Sharing repeated floats keeps a long list small.
_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_float=_number, parse_constant=_number)
_TOP_LEVEL = msgspec.json.Decoder(dict[str, msgspec.Raw])
_TOO_DEEP = f"it is nested more than {MAX_NESTING} levels deep, which is the limit"


@contextmanager
def collector_paused() -> Iterator[None]:
    """Parsed rows hold no cycles, and searching them for some takes a third of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def parse_row(record: bytes) -> dict[str, Any]:
    """The object that a record holds. Raises BadRow."""
    try:
        text = trimmed(record).decode()
        row, end = _DECODER.scan_once(text, 0)  # type: ignore[attr-defined]
    except UnicodeDecodeError as error:
        raise BadRow(f"it is not valid UTF-8, at byte {error.start + 1:,}") from None
    except StopIteration as error:  # This costs a third of the error that `decode` makes of it.
        raise _not_json("Expecting value", error.value) from None
    except json.JSONDecodeError as error:
        raise _not_json(
            error.msg.removesuffix(" at").removesuffix(" starting"), error.pos
        ) from None
    except RecursionError:
        raise BadRow(_TOO_DEEP) from None
    except ValueError:
        raise BadRow("it has an integer of more digits than Python reads") from None
    if end < len(text):
        raise _not_json("Extra data", len(text) - len(text[end:].lstrip(" \t\r\n")))
    if not isinstance(row, dict):
        raise BadRow(f"it is a JSON {kind_of(row)}, not an object")
    if record.count(b"{") + record.count(b"[") > MAX_NESTING and _is_too_deep(row):
        raise BadRow(_TOO_DEEP)
    if not is_usable_name("".join(row)):
        raise BadRow("one of its keys has a NUL or a lone surrogate, and cannot name a column")
    return row


def top_level_of(record: bytes) -> dict[str, msgspec.Raw] | None:
    """Return an object's keys with the text of their values, or None for anything unusual."""
    try:
        return _TOP_LEVEL.decode(record)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None


def _not_json(reason: str, position: int) -> BadRow:
    return BadRow(f"it is not valid JSON ({reason} at character {position + 1:,})")


def _is_too_deep(row: dict[str, Any]) -> bool:
    level: list[Any] = [row]
    for _ in range(MAX_NESTING):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return False
    return True


def parse_text(text: str) -> Any:
    """The value of some JSON text, in the form that `parse_row` gives."""
    return json.loads(text, parse_float=_number, parse_constant=_number)


def _as_written(number: Number) -> msgspec.Raw:
    return msgspec.Raw(number.text)


def _respelt(number: Number) -> msgspec.Raw:
    return msgspec.Raw(json_floats.exact_spelling(number.text) or number.text)


_ENCODERS = [msgspec.json.Encoder(enc_hook=hook).encode for hook in (_as_written, _respelt)]


def encode(value: object, exact_floats: bool = False) -> bytes:
    """A parsed value as compact JSON.

    Floats are spelt as in the source, or with `exact_floats` so that `datasets` decodes them
    exactly.
    """
    try:
        return _ENCODERS[exact_floats](value)
    except UnicodeEncodeError:  # A lone surrogate can be written only as an escape.
        if isinstance(value, dict):
            pairs = (encode(k) + b":" + encode(v, exact_floats) for k, v in value.items())
            return b"{%b}" % b",".join(pairs)
        if isinstance(value, list):
            return b"[%b]" % b",".join(encode(item, exact_floats) for item in value)
        return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace")


_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)


def unusual_scalars(value: object) -> list[Any]:
    """At least the floats, 19-digit integers and strings with lone surrogates inside a value."""
    numbers: list[Any] = []
    try:  # Encoding is many times faster than a walk in Python.
        text = msgspec.json.encode(value, enc_hook=numbers.append)
    except UnicodeEncodeError:
        return list(_scalars(value))
    return list(_scalars(value)) if b"0" * 19 in text.translate(_DIGITS_TO_ZERO) else numbers


def _scalars(value: object) -> Iterator[Any]:
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            pending += [*value, *value.values()]
        elif isinstance(value, list):
            pending += value
        elif value is not None:
            yield value


def is_decodable(scalar: object) -> bool:
    """Whether `datasets` gives back this parsed value, once floats have their exact spelling."""
    if isinstance(scalar, Number):
        return json_floats.is_decodable(scalar.text)
    if isinstance(scalar, int):
        return -(2**63) <= scalar < 2**64
    return not (isinstance(scalar, str) and has_surrogate(scalar))


def decoded_size(value: object) -> int:
    """About the bytes that Arrow needs for it."""
    if isinstance(value, str):
        return 4 + len(value)
    if isinstance(value, dict):
        return sum(map(decoded_size, value.values()))
    if isinstance(value, list):
        is_numbers = bool(value) and kind_of(value[0]) == kind_of(value[-1]) == "number"
        return 4 + (8 * len(value) if is_numbers else sum(map(decoded_size, value)))
    return 1 if isinstance(value, bool) else 8
