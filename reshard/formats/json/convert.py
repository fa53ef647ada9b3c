"""Turning records into Arrow rows of a known type. Both parsers give the same arrays."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from reshard.columnar.arrays import Ints
from reshard.columnar.types import to_arrow, to_schema
from reshard.formats.base import Reading
from reshard.formats.json.chunks import Chunk
from reshard.formats.json.fast import FastParser, Parsed, is_plain_key, most_objects, runs
from reshard.formats.json.folding import keeps_keys
from reshard.formats.json.pins import Pins
from reshard.formats.json.values import (
    collector_paused,
    encode,
    fits_float,
    is_decodable,
    unusual_scalars,
)
from reshard.model.schema import NULL, DataType, struct

_PYTHON_TYPES = {"string": str, "bool": bool, "null": type(None)}


class Misfit(Exception):
    """A row is not of the type: the type was a wrong guess, or the file has changed."""


class Converter:
    def __init__(self, reading: Reading) -> None:
        parsing = reading.schemas.parsing["json"]
        self._type, self._partial = parsing.type, parsing.omits_columns
        self.schema = to_schema(self._type, plain_json=True)
        # A guess that objects inside lists have the same keys must be checked on every row.
        checks_keys = reading.schemas.guessed and keeps_keys(reading.options)
        self._irregular = {
            name: _preparer(kind, checks_keys)
            for name, kind in self._type.fields
            if any(part.name == "json" for _, part in kind.nodes())
        }
        masked = list(filter(is_plain_key, self._irregular))
        self._careful = reading.careful or len(masked) < len(self._irregular)
        complete = {
            path
            for name, column in self._type.fields
            for path, kind in column.walk(name)
            if checks_keys and kind.fields and "[]" in path and name not in masked
        }
        regular = self._type.columns | dict.fromkeys(self._irregular, NULL)
        self._pins = Pins(reading.options)
        self._parser = FastParser(struct(regular), masked, complete, self._pins, self._partial)
        self._prepare = _object_preparer(self._type, checks_keys, False, self._partial)
        self._most_objects = most_objects(self._type)

    def parts(self, chunk: Chunk) -> Iterable[Chunk]:
        """The chunk in parts that are small enough to convert at once."""
        if not len(chunk):
            return []
        return chunk.parts(self._most_objects) if self._most_objects else [chunk]

    @collector_paused()
    def convert(
        self, chunk: Chunk, has_bad_rows: bool
    ) -> tuple[pa.RecordBatch, Ints, dict[int, str]]:
        """The good records, their places in the chunk, and why each other one is bad."""
        batches: list[pa.RecordBatch] = []
        bad: dict[int, str] = {}
        slow: list[dict[str, Any]] = []  # Rows that the standard library parsed.
        # pyarrow would not see what is wrong inside a column that it ignores.
        is_careful = self._careful or (self._partial and has_bad_rows)
        everything = [(range(len(chunk)), None)]
        parts = everything if is_careful else runs(chunk, lambda: self._parser, self._pins, bad)
        for indices, parsed in parts:
            if parsed:
                batches += [*self._batch_of(slow), self._with_text(parsed)]
                slow = []
            else:
                slow += [self._prepare(row) for _, row in self._pins.good_rows(chunk, indices, bad)]
        batches += self._batch_of(slow, even_if_empty=not batches)
        whole = batches[0] if len(batches) == 1 else pa.concat_batches(batches)
        return whole, np.delete(np.arange(len(chunk)), list(bad)), bad

    def _batch_of(self, rows: Sequence[Any], even_if_empty: bool = False) -> list[pa.RecordBatch]:
        if not rows and not even_if_empty:
            return []
        return [pa.RecordBatch.from_struct_array(_array(rows, pa.struct(self.schema)))]

    def _with_text(self, parsed: Parsed) -> pa.RecordBatch:
        if not self._irregular:
            return parsed.batch
        columns = dict(zip(self.schema.names, parsed.batch.columns, strict=True))
        for name, prepare in self._irregular.items():
            values = [None if v is None else prepare(v) for v in parsed.irregular[name][0]]
            columns[name] = _array(values, self.schema.field(name).type)
        return pa.RecordBatch.from_arrays(list(columns.values()), schema=self.schema)


def array_of(values: Iterable[Any], kind: DataType) -> pa.Array:
    """Parsed values as an array in which JSON text is a plain string. Raises Misfit."""
    prepare = _preparer(kind)
    prepared = [None if value is None else prepare(value) for value in values]
    return _array(prepared, to_arrow(kind, plain_json=True))


def _array(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    try:
        return pa.array(values, kind)
    except (OverflowError, UnicodeError, pa.ArrowInvalid):
        raise Misfit from None


Preparer = Callable[[Any], Any]


def _preparer(kind: DataType, checks_keys: bool = False, in_list: bool = False) -> Preparer:
    """A function from a parsed value, not null, to what `pa.array` takes without guessing.

    It changes objects in place, and raises Misfit. With `checks_keys`, an object inside a list must
    have every field of its struct, and JSON text must be an object, as it was in the sample.
    """
    if (text := kind.item or kind).name == "json":
        is_decoded = bool(text.feature and text.feature["decode"])
        prepare = _text_preparer(is_decoded, checks_keys)
        prepare = _list_preparer(prepare) if kind.item else prepare
        return _if_decodable(prepare) if is_decoded else prepare  # One check serves a whole list.
    if kind.name == "float64":
        return _as_float
    if kind.name == "struct":
        return _object_preparer(kind, checks_keys, in_list)
    if kind.item:
        return _list_preparer(_preparer(kind.item, checks_keys, True))
    expected = _PYTHON_TYPES.get(kind.name, int)

    def check(value: Any) -> Any:
        if type(value) is not expected:
            raise Misfit
        return value

    return check


def _text_preparer(is_decoded: bool, is_object: bool) -> Preparer:
    def prepare(value: Any) -> bytes:
        if is_object and type(value) is not dict:
            raise Misfit
        return encode(value, is_decoded)

    return prepare


def _if_decodable(prepare: Preparer) -> Preparer:
    def checked(value: Any) -> Any:
        if not all(map(is_decodable, unusual_scalars(value))):
            raise Misfit
        return prepare(value)

    return checked


def _object_preparer(
    kind: DataType, checks_keys: bool, in_list: bool, ignore_other_keys: bool = False
) -> Preparer:
    fields = {name: _preparer(child, checks_keys, in_list) for name, child in kind.fields}
    fewest_keys = len(fields) if checks_keys and in_list else 0

    def prepare(value: Any) -> Any:
        if type(value) is not dict or len(value) < fewest_keys:
            raise Misfit
        for key, child in value.items():
            if key not in fields:
                if not ignore_other_keys:
                    raise Misfit
            elif child is not None:
                value[key] = fields[key](child)
        return value

    return prepare


def _list_preparer(prepare_item: Preparer) -> Preparer:
    def prepare(value: Any) -> Any:
        if type(value) is not list:
            raise Misfit
        return [None if element is None else prepare_item(element) for element in value]

    return prepare


def _as_float(value: Any) -> float:
    if not fits_float(value):
        raise Misfit
    return float(value)
