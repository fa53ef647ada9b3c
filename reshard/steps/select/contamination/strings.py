"""Every string in some rows, at any depth, in passages of a size that is quick to work on."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from reshard.columnar import arrays
from reshard.columnar.arrays import Ints
from reshard.model.schema import DataType
from reshard.steps.select.text.spans import pieces

PASSAGE = 2**16  # Short strings are joined up to so many bytes, which fit a processor's cache.
LONGEST = 2**18  # A string with more characters is cut into passages that overlap.
OVERLAP = 2**15


class Passage(NamedTuple):
    text: str  # Some strings, each followed by a space.
    starts: Ints  # The offset of each string in the text.
    rows: Ints  # The index in its batch of the row that each string comes from.


def passages(batch: pa.RecordBatch) -> Iterator[Passage]:
    """Where a string is cut depends on that string alone, and never on the rows around it."""
    for column in batch.columns:
        for strings, rows in _strings(column, np.arange(batch.num_rows)):
            yield from _passages(strings.cast(pa.large_string()), rows)


def has_text(columns: DataType) -> bool:
    """Return whether some column holds strings. The path in a media cell is no text."""
    if columns.is_media:
        return False
    children = [kind for _, kind in columns.fields] + ([columns.item] if columns.item else [])
    return columns.name in ("string", "large_string", "json") or any(map(has_text, children))


def _strings(array: pa.Array, rows: Ints) -> Iterator[tuple[pa.Array, Ints]]:
    is_json, array = isinstance(array.type, pa.JsonType), arrays.storage_of(array)
    if array.null_count == len(array):
        return
    if array.null_count and _holds_strings(array.type):
        valid = arrays.valid_mask(array)
        array, rows = array.filter(arrays.from_numpy(valid)), rows[valid]
    if is_json:
        found = [list(_in_json(text)) for text in array.to_pylist()]
        strings = arrays.from_texts([text for own in found for text in own])
        yield strings, np.repeat(rows, list(map(len, found)))
    elif pa.types.is_struct(array.type):
        for field in array.flatten():
            yield from _strings(field, rows)
    elif arrays.is_list(array.type) and _holds_strings(array.type):
        offsets, items = arrays.items_of(array)
        yield from _strings(items, np.repeat(rows, np.diff(offsets)))
    elif array.type in (pa.string(), pa.large_string()):
        yield array, rows


def _holds_strings(kind: pa.DataType) -> bool:
    children = (kind.field(index).type for index in range(kind.num_fields))
    is_text = isinstance(kind, pa.JsonType) or kind in (pa.string(), pa.large_string())
    return is_text or any(map(_holds_strings, children))


def _in_json(text: str) -> Iterator[str]:
    """Yield the strings that JSON text spells. Text that does not parse counts as one string."""
    try:
        waiting: list[Any] = [json.loads(text)]
    except (ValueError, RecursionError):
        waiting = [text]
    while waiting:
        if isinstance(value := waiting.pop(), str):
            yield value
        elif isinstance(value, list | dict):
            waiting += reversed(value.values() if isinstance(value, dict) else value)


def _passages(strings: pa.Array, rows: Ints) -> Iterator[Passage]:
    import pyarrow.compute as pc  # It is slow to import, and the driver has no use for it.

    nothing, space = arrays.from_texts(["", " "])
    for piece in pieces(np.diff(arrays.offsets_of(strings)), PASSAGE):
        own = pc.binary_join_element_wise(strings[piece], nothing, space)
        text = str(arrays.bytes_of(own).data, "utf-8")
        if len(own) == 1:
            for low in range(0, max(1, len(text) - OVERLAP), LONGEST - OVERLAP):
                yield Passage(text[low : low + LONGEST], np.zeros(1, np.int64), rows[piece])
        else:
            lengths = arrays.bytes_of(pc.utf8_length(own)).view(np.int64)
            yield Passage(text, np.cumsum(lengths) - lengths, rows[piece])
