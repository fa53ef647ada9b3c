"""Matching a file's first bytes to a format. Listing files uses this, so it imports no reader."""

import codecs
import re
from contextlib import suppress

from reshard import storage
from reshard.model.formats import FORMATS, Format
from reshard.model.units import KIB
from reshard.storage.compression import CutShort, Garbled, codec_of, inflated

_SIGNED = [(each, re.compile(each.signature).match) for each in FORMATS.values() if each.signature]
CONTROL = re.compile(rb"[\0-\x08\x0e-\x19]")
# Prose may start with a bracket too, so under a name such as `a.txt` JSON must show a first key.
SURELY_JSON = re.compile(rb'[\s\x1e]*(\[\s*)?\{\s*"([^"\\\n]|\\.)*"\s*:')


def signed(head: bytes, is_text: bool) -> Format | None:
    """The text or binary format whose signature the head has."""
    for record, matches in _SIGNED:
        if record.is_text == is_text and matches(head):
            return record
    return None


def has_signature(entry: storage.Entry) -> bool:
    """Return whether a file is JSON, Parquet or Arrow by its content, whatever its name says."""
    head = head_of(entry)
    is_binary = signed(head, is_text=False) and CONTROL.search(head)
    return bool(is_binary or SURELY_JSON.match(head.removeprefix(codecs.BOM_UTF8)))


def head_of(entry: storage.Entry) -> bytes:
    """Return up to the first KiB of a file's content, after any decompression."""
    head = b""
    # The scan reports the files that cannot be read.
    with suppress(OSError, storage.BadBytes, CutShort, Garbled), storage.open_listed(entry) as file:
        if codec := codec_of(head := file.read(KIB)):
            file.seek(0)
            head = next(inflated(file, codec, lambda _: None, KIB), b"")
    return head
