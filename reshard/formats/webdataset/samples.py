"""Gathering a tar's members into samples, and decoding their fields as `datasets` does."""

import codecs
import io
import json
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import numpy as np

from reshard.formats import streams
from reshard.formats.json.chunks import MAX_RECORD_BYTES
from reshard.model.frozen import frozen
from reshard.model.media import FEATURE_BY_SUFFIX, LARGEST_CELL, as_text
from reshard.model.units import show_size
from reshard.storage.tars import Tar

KEY, URL = "__key__", "__url__"

_AT_FIRST_DOT = re.compile(r"((?:.*/|)[^./]+)\.([^/]*)", re.DOTALL)
_AT_LAST_DOT = re.compile(r"((?:.*/|)[^./][^/]*?)\.([^./]*(?:\.(?:gz|zst|bz2|xz))?)", re.DOTALL)
_SYSTEM_FILE = re.compile(r"(?s)(.*/)?(\._[^/]*|\.DS_Store)")
# The format keeps names such as `__meta__` for itself.
_NO_SAMPLE = re.compile(r"(?is)(.*/)?((readme|licen[cs]e)\.(md|txt|rst)|__[^./]*__(\.[^/]*)?)")
_KINDS = {
    **dict.fromkeys(("txt", "text", "transcript"), "text"),
    **dict.fromkeys(("cls", "cls2", "index", "inx", "id"), "integer"),
    **dict.fromkeys(("json", "jsn"), "json"),
    "npy": "array",
    # `datasets` decodes these with further libraries, some of which can run code.
    **dict.fromkeys(("ten", "tb", "mp", "msg", "npz", "cbor", "pth"), "undecoded"),
}
_JSON = json.JSONDecoder(parse_int=str, parse_float=str)  # It only checks the syntax.
_TOO_LARGE = f"takes the sample past its limit of {show_size(MAX_RECORD_BYTES)} once decoded"
_CODECS = {"gz": "gzip", "zst": "zstd", "bz2": "bz2", "xz": "xz"}


class BadSample(Exception):
    """A sample is not a valid row. The arguments are the reason, and any detail to show."""


@frozen
class Suffix:
    """What the suffix of a member's name says of its content."""

    kind: str  # A media feature, "bytes", or a value of `_KINDS`.
    codec: str | None

    @property
    def is_stored_as_it_is(self) -> bool:
        return not self.codec and self.kind not in _DECODERS


@dataclass(slots=True)
class Sample:
    key: str
    start: int  # The offset of its first header in the tar.
    sizes: dict[str, int] = field(default_factory=dict)  # By suffix.
    values: dict[str, Any] = field(default_factory=dict)  # Those that were read, by suffix.
    problem: str | None = None  # Why it is a bad row.
    detail: str = ""  # The file that makes it one, which only the terminal shows.
    decoded: int = 0  # The bytes that the files which were decoded take together.

    def add(self, name: str, size: int, content: Callable[[], bytes], is_wanted: bool) -> None:
        """Add a file. One that needs decoding is always read, so every pass finds the bad rows."""
        if self.problem:
            return
        try:
            self._add(name, size, content, is_wanted)
        except BadSample as error:
            self.problem = f"its {name!r} file {error.args[0]}"
            self.detail = ": ".join([f"{self.key}.{name}", *error.args[1:]])
            self.values.clear()

    def _add(self, name: str, size: int, content: Callable[[], bytes], is_wanted: bool) -> None:
        suffix = suffix_named(name)
        if name in self.sizes:
            raise BadSample("is there twice")
        self.sizes[name] = size
        if suffix.is_stored_as_it_is:
            if size > LARGEST_CELL:
                raise BadSample(f"is over the limit of {show_size(LARGEST_CELL)} for one value")
            if is_wanted:
                self.values[name] = content()
            return
        room = MAX_RECORD_BYTES - self.decoded
        if size > room:
            raise BadSample(_TOO_LARGE)
        data = _inflated(content(), suffix.codec, room) if suffix.codec else content()
        try:
            value = _DECODERS.get(suffix.kind, bytes)(data)
        except (ValueError, RecursionError, EOFError) as error:
            raise BadSample(f"is not valid {_NOUNS[suffix.kind]}", str(error)[:80]) from None
        # An array becomes nested lists, and each of those takes room even if it is empty.
        shape = value.shape if suffix.kind == "array" else ()
        lists = sum(math.prod(shape[:axis]) for axis in range(len(shape)))
        if 8 * lists > room:
            raise BadSample(f"has the shape {shape}, which {_TOO_LARGE}")
        self.values[name], self.sizes[name] = value, max(len(data), 4 * lists)
        self.decoded += self.sizes[name]


@lru_cache(maxsize=1024)
def suffix_named(suffix: str) -> Suffix:
    *earlier, last = suffix.lower().split(".")
    if codec := _CODECS.get(last):
        return Suffix(_KINDS.get(earlier[-1], "bytes") if earlier else "bytes", codec)
    return Suffix(FEATURE_BY_SUFFIX.get(last) or _KINDS.get(last, "bytes"), None)


@lru_cache(maxsize=1024)
def folded(suffix: str) -> str:
    """Return the column that `png` and `PNG` share. `R.npy` and `r.npy` stay apart."""
    middle, dot, last = suffix.rpartition(".")
    return middle + dot + last.lower()


def samples(
    tar: Tar,
    start: int,
    key_ends: str | None,
    column_of: Callable[[str], tuple[str, bool]],
    leave_out: Callable[[str], None],
) -> Iterator[Sample]:
    """Yield the samples from the header at `start`.

    `column_of` gives the column of a suffix, and whether its values are wanted.
    """
    sample, pattern = None, _AT_LAST_DOT if key_ends == "last-dot" else _AT_FIRST_DOT
    for member in tar.members(start):
        if member.isdir() or _SYSTEM_FILE.fullmatch(member.name):
            continue
        name = pattern.fullmatch(as_text(member.name))
        if not name or not member.isreg() or name[2] in (KEY, URL) or _NO_SAMPLE.fullmatch(name[0]):
            leave_out(member.name)
            continue
        if not sample or name[1] != sample.key:
            if sample:
                yield sample
            sample = Sample(name[1], member.offset)
        column, is_wanted = column_of(name[2])
        sample.add(column, member.size, partial(tar.content, member), is_wanted)
    if sample:
        yield sample


def _inflated(data: bytes, codec: str, room: int) -> bytes:
    pieces = streams.inflated(io.BytesIO(data), codec, lambda _: None)
    try:
        content = b"".join(streams.Cursor(pieces).take(0, room + 1))
    except (streams.CutShort, streams.Garbled) as error:
        raise BadSample(f"does not decompress: {error}") from None
    if len(content) > room:
        raise BadSample(_TOO_LARGE)
    return content


def _integer(data: bytes) -> int:
    if not -(2**63) <= (value := int(data)) < 2**63:
        raise ValueError("it does not fit in 64 bits")
    return value


def _json_line(data: bytes) -> bytes:
    """Return the text on one line, once it is known to be a single JSON value."""
    data = data.removeprefix(codecs.BOM_UTF8)
    _JSON.decode(data.decode())
    return data.replace(b"\n", b" ").replace(b"\r", b" ")


def _array(data: bytes) -> Any:
    try:
        array = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except Exception as error:  # numpy parses the header as Python, which fails in many ways.
        raise ValueError(error) from None
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
        raise ValueError(f"it holds {array.dtype}")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


_DECODERS: dict[str, Callable[[bytes], Any]] = {
    "text": bytes.decode,
    "integer": _integer,
    "json": _json_line,
    "array": _array,
}
_NOUNS = {"text": "UTF-8", "integer": "as an integer", "json": "JSON", "array": "NumPy numbers"}
