"""Seeing stored JSON text as structs, for an expression that reaches into its objects."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

import pyarrow as pa

from reshard.columnar import arrays
from reshard.columnar.types import to_arrow
from reshard.formats.json.chunks import split_lines
from reshard.formats.json.convert import Misfit, array_of
from reshard.formats.json.learner import Learner
from reshard.formats.json.shape import Shape, type_of
from reshard.formats.json.values import parse_text
from reshard.model import serial
from reshard.model.options import Options
from reshard.model.schema import DataType


def learn_fields(batches: Iterable[pa.RecordBatch], columns: DataType) -> Any:
    """Return, as plain data, the shape of each path of JSON text. The paths are keyed by number."""
    learner = Learner(Shape(), Options(compat=True), may_need_structs=False)
    for batch in batches:
        for number, texts in enumerate(_texts(batch.to_struct_array(), columns)):
            values = (text.replace("\n", " ") for text in texts.drop_null().to_pylist())
            lines = "".join(f'{{"{number}":{value}}}\n' for value in values)
            learner.learn(split_lines(lines.encode(), 1), 0, Counter())
    return serial.to_plain(learner.shape)


def _texts(array: pa.Array, kind: DataType) -> Iterator[pa.Array]:
    if kind.name == "json":
        yield arrays.storage_of(array)
    elif kind.item:
        yield from _texts(array.flatten(), kind.item)
    for (_, child), values in zip(kind.fields, array.flatten() if kind.fields else (), strict=True):
        yield from _texts(values, child)


def with_structs(columns: DataType, learnt: Iterable[Any]) -> DataType:
    """Return the type with a struct for each path of JSON text that holds only objects."""
    whole, numbers = Shape(), count()
    for plain in learnt:
        whole.merge(serial.from_plain(Shape, plain), most_keys=None)

    def replaced(kind: DataType) -> DataType:
        if kind.name == "json":
            found = type_of(whole.fields.get(str(next(numbers)), Shape()), "", {})
            return found if found.name == "struct" else kind
        fields = tuple((name, replaced(child)) for name, child in kind.fields)
        return kind.but(fields=fields, item=kind.item and replaced(kind.item))

    return replaced(columns)


def as_structs(array: pa.Array, kind: DataType, wanted: DataType) -> pa.Array:
    """Parse the plain JSON text of an array wherever `wanted` has a struct. Raises Misfit."""
    if kind == wanted:
        return array
    if kind.name == "json":
        try:
            return array_of(map(parse_text, array.fill_null("null").to_pylist()), wanted)
        except (ValueError, RecursionError):
            raise Misfit from None
    if kind.item and wanted.item:
        children = [as_structs(arrays.items_of(array)[1], kind.item, wanted.item)]
    else:
        children = [as_structs(array.field(k), kind.columns[k], v) for k, v in wanted.fields]
    return arrays.with_children(array, to_arrow(wanted, plain_json=True), children)
