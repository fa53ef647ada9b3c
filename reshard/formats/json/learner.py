"""Learning the shape of JSON rows, with the fast parser wherever they fit what is known."""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from reshard.columnar import arrays
from reshard.columnar.arrays import Ints
from reshard.formats.json import shape as shapes
from reshard.formats.json.chunks import Chunk, as_index
from reshard.formats.json.fast import FastParser, Parsed, is_plain_key, runs
from reshard.formats.json.folding import is_pinned, keeps_keys
from reshard.formats.json.pins import Pins
from reshard.formats.json.shape import KindCount, Shape
from reshard.formats.json.values import (
    collector_paused,
    decoded_size,
    fits_float,
    has_surrogate,
    is_decodable,
    is_usable_name,
    kind_of,
    top_level_of,
    unusual_scalars,
)
from reshard.formats.summary import Place
from reshard.model.columns import Columns
from reshard.model.options import Options
from reshard.model.schema import MAX_COLUMNS, MAX_DEPTH, DataType, child_path, struct

MAX_PATHS = 500_000  # Held while learning. Most of so many end up inside JSON text.
_NULL = msgspec.Raw(b"null")


class TooWide(Exception):
    """The rows have too many keys. The arguments are the problem and the way out."""


class Learner:
    """Adds the rows of any number of files to one shape.

    Objects whose keys differ will be JSON text, so their fields are not learnt, unless a pin
    needs them or they may have to merge with the structs of `may_need_structs`.
    """

    def __init__(self, shape: Shape, options: Options, may_need_structs: bool) -> None:
        self.shape = shape
        self._pins, self._columns = Pins(options), Columns(options)
        self.seen_bytes = 0
        self._row = 0
        self._paths = 0  # An upper bound on the paths that the shape has.
        self._compares_keys = keeps_keys(options)
        self._is_for_chat = options.chat
        self._needs_structs = cache(
            lambda key: (
                may_need_structs or is_pinned(self._columns.renamed(key), self._columns.typed_paths)
            )
        )
        self._column = ""  # The one whose value is being taken in.
        self._usual: tuple[DataType, list[str], set[str]] | None = None
        self._parser: FastParser | None = None
        self._is_stale = True

    def glance(self, chunk: Chunk, file: int, column_bytes: Counter[str]) -> dict[int, str]:
        """Note which columns the first record has, and take it in only if one of them is new."""
        if (row := top_level_of(chunk.record(0))) and row.keys() <= self.shape.fields.keys():
            column_bytes.update({key: len(text) for key, text in row.items() if text != _NULL})
            return {}
        return self.learn(chunk.only([0]), file, column_bytes)

    @collector_paused()
    def learn(self, chunk: Chunk, file: int, column_bytes: Counter[str]) -> dict[int, str]:
        """Take in the records. Returns why each bad one is bad."""
        self.seen_bytes += chunk.size
        bad: dict[int, str] = {}
        for indices, parsed in runs(chunk, self._current_parser, self._pins, bad):
            if parsed:
                self._see_batch(parsed, file, chunk.lines[as_index(indices)], column_bytes)
                continue
            for index, row in self._pins.good_rows(chunk, indices, bad):
                self._see_row(row, (file, int(chunk.lines[index])), column_bytes)
        return bad

    def _current_parser(self) -> FastParser:
        if self._is_stale:
            pins, renamed = self._pins.types, self._columns.renamed
            fields = self.shape.fields.items()
            irregular = [
                k for k, v in fields if any(s.is_irregular for s in v.walk()) and is_plain_key(k)
            ]
            usual = struct({k: shapes.type_of(v, renamed(k), pins, False) for k, v in fields})
            complete = {path for k, v in fields if k not in irregular for path in _alike(v, k)}
            if (usual, irregular, complete) != self._usual:
                self._usual = (usual, irregular, complete)
                self._parser = FastParser(*self._usual, self._pins)
            self._is_stale = False
        assert self._parser
        return self._parser

    def _see_row(self, row: dict[str, Any], place: Place, column_bytes: Counter[str]) -> None:
        self._row += 1
        self._is_stale = True
        known = self.shape.fields
        if len(known) + len(row) > MAX_COLUMNS and len(known.keys() | row.keys()) > MAX_COLUMNS:
            row = {key: value for key, value in row.items() if self._columns.is_read(key)}
            if sum(map(self._columns.is_read, known.keys() | row.keys())) > MAX_COLUMNS:
                raise TooWide(
                    f"brings the columns past {MAX_COLUMNS:,}, which is the limit",
                    "Choose some with --columns, or nest the keys in one object.",
                )
            self.shape.flag(shapes.INCOMPLETE, place)
        self._see(self.shape, row, place, 0, False)
        column_bytes.update({k: decoded_size(v) for k, v in row.items() if v is not None})

    def _see(self, shape: Shape, value: Any, place: Place, depth: int, in_list: bool) -> None:
        kind = kind_of(value)
        tally = shape.kinds.get(kind) or shape.kinds.setdefault(kind, KindCount(0, place))
        is_first = not tally.rows
        if tally.last != self._row:
            tally.rows, tally.last = tally.rows + 1, self._row
        if kind not in ("object", "list"):
            return _see_scalar(shape, value, place)
        if kind == "object" and in_list and self._compares_keys:
            shape.see_keys(value.keys(), place)
            if self._is_for_chat and (value.get("tool_calls") or self._column == "tools"):
                # A struct would hand a template 3.0 for 3, and the keys in another order.
                shape.first_keys, shape.other_keys_at = None, shape.other_keys_at or place
            if shape.other_keys_at and not shape.folded and not self._needs_structs(self._column):
                shape.fold(shapes.KEYS_DIFFER, place)
        if depth >= MAX_DEPTH:
            shape.fold(f"values nested over {MAX_DEPTH} levels deep", place)
        elif kind == "object" and depth and not shape.folded:
            _fold_if_unruly(shape, value, place)
        if shape.folded:
            return _see_folded(shape, value, place)
        if kind == "object":
            earlier = None if is_first else tally.first
            return self._see_object(shape, value, place, depth, in_list, earlier)
        items = shape.item = shape.item or Shape()
        if items.folded and items.other_keys_at and set(map(type, value)) == {dict}:
            self._see(items, {}, place, depth + 1, True)  # One object counts the row for them all.
            return _see_folded(items, value, place)
        for item in _telling_items(value):
            if item is not None:
                self._see(items, item, place, depth + 1, True)
        return None

    def _see_object(
        self,
        shape: Shape,
        value: dict[str, Any],
        place: Place,
        depth: int,
        in_list: bool,
        earlier: Place | None,
    ) -> None:
        """`earlier` is the place of the first object at this path, unless this is that one."""
        for key, child in value.items():
            if not depth:
                self._column = key
            if not (field := shape.fields.get(key)):
                field = shape.fields[key] = self._new_field(key, place, depth, earlier)
            if child is None:
                field.gap = field.gap or place
            else:
                self._see(field, child, place, depth + 1, in_list)
        if len(value) < len(shape.fields):
            for key, field in shape.fields.items():
                if earlier and field.born > earlier:  # This and the rest were born with a gap.
                    break
                if not field.gap and key not in value:
                    field.gap = place

    def _new_field(self, key: str, place: Place, depth: int, gap: Place | None) -> Shape:
        self._paths += 1
        if self._paths > MAX_PATHS:
            self._paths = sum(1 for _ in self.shape.walk())
            if self._paths > MAX_PATHS * 0.9:
                raise TooWide(
                    f"brings the nested keys to about {MAX_PATHS:,}, which is the limit",
                    "Keep the column that has them as text, with --type COLUMN=json.",
                )
        is_text = not depth and self._pins.types.get(self._columns.renamed(key)) == "json"
        return Shape(gap=gap, born=place, folded=shapes.PINNED if is_text else "")

    def _see_batch(
        self, parsed: Parsed, file: int, lines: Ints, column_bytes: Counter[str]
    ) -> None:
        rows, batch = np.arange(len(lines)), parsed.batch
        self.shape.kinds["object"].rows += len(rows)
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            if name not in parsed.irregular:
                _see_array(self.shape.fields[name], column, rows, (file, lines), True)
                if column.null_count < len(column):
                    column_bytes[name] += column.get_total_buffer_size()
        for name, (values, size) in parsed.irregular.items():
            self._column = name
            field, self._is_stale = self.shape.fields[name], True
            for value, line in zip(values, lines.tolist(), strict=True):
                self._row += 1
                if value is None:
                    field.gap = field.gap or (file, line)
                else:
                    self._see(field, value, (file, line), 1, False)
            if values.count(None) < len(values):
                column_bytes[name] += size


def _alike(shape: Shape, path: str) -> Iterator[str]:
    """The paths of the objects inside lists that have all had the same keys so far."""
    if shape.first_keys is not None:
        yield path
    for name, child in shape.fields.items():
        yield from _alike(child, child_path(path, name))
    if shape.item:
        yield from _alike(shape.item, f"{path}[]")


def _fold_if_unruly(shape: Shape, value: dict[str, Any], place: Place) -> None:
    new = [key for key in value if key not in shape.fields]
    if len(shape.fields) + len(new) > shapes.MAX_KEYS:
        shape.fold(shapes.TOO_MANY_KEYS, place)
    elif not is_usable_name("".join(new)):
        shape.fold("a key that cannot name a field", place)


def _telling_items(items: list[Any]) -> list[Any]:
    """The items, or just the extremes of a long run of ordinary integers."""
    if len(items) > 8 and set(map(type, items)) == {int}:
        low, high = min(items), max(items)
        if low >= -(2**53) and high <= 2**53:
            return [low, high]
    return items


def _see_scalar(shape: Shape, value: Any, place: Place) -> None:
    if not is_decodable(value):
        shape.flag(shapes.UNDECODABLE, place)
    if type(value) is str:
        if has_surrogate(value):
            shape.flag(shapes.SURROGATE, place)
    elif type(value) is int:
        # Clamped, since only the limits of 64 bits matter and the number is sent as JSON.
        shape.low = max(min(shape.low, value), -(2**64))
        shape.high = min(max(shape.high, value), 2**64)
        if not fits_float(value):
            shape.flag(shapes.INEXACT, place)
    elif type(value) is not bool:
        shape.flag(shapes.FLOAT, place)
        if value.overflows:
            shape.flag(shapes.OVERFLOW, place)


def _see_folded(shape: Shape, value: Any, place: Place) -> None:
    if shapes.UNDECODABLE not in shape.flags and (unusual := unusual_scalars(value)):
        scalars = Shape()
        for scalar in unusual:
            _see_scalar(scalars, scalar, place)
        shape.take_decoding_flags(scalars, place)


def _see_array(
    shape: Shape, array: pa.Array, rows: Ints, where: tuple[int, Ints], is_field: bool
) -> None:
    """Count values that are of the shape's usual type. `rows` has the row of each."""
    file, lines = where
    if array.null_count:
        valid = arrays.valid_mask(array)
        if is_field:
            shape.note_gap((file, int(lines[rows[valid.argmin()]])))
        array, rows = array.filter(arrays.from_numpy(valid)), rows[valid]
    if not len(array):
        return
    place = (file, int(lines[rows[0]]))
    tally = shape.kinds.setdefault(_kind_of_array(array.type), KindCount(0, place))
    tally.rows += 1 + int(np.count_nonzero(rows[1:] != rows[:-1]))
    if pa.types.is_struct(array.type):
        for index, field in enumerate(array.type):
            _see_array(shape.fields[field.name], array.field(index), rows, where, True)
    elif pa.types.is_list(array.type) and shape.item:
        offsets, items = arrays.items_of(array)
        _see_array(shape.item, items, np.repeat(rows, np.diff(offsets)), where, False)
    elif pa.types.is_integer(array.type):
        values = arrays.bytes_of(array).view(str(array.type))
        for value in _telling_integers(values):
            _see_scalar(shape, value, place)


def _telling_integers(values: Any) -> list[int]:
    low, high = int(values.min()), int(values.max())
    if low >= -(2**53) and high <= 2**53:
        return [low, high]
    return [
        low,
        high,
        next((value for value in values.tolist() if not fits_float(value)), low),
    ]


def _kind_of_array(kind: pa.DataType) -> str:
    names = {"struct": "object", "list": "list", "string": "text", "bool": "boolean"}
    return names.get(str(kind).split("<", 1)[0], "number")
