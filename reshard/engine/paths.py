"""Columns, and fields inside them, as options name them: `text` or `meta.score`."""

from collections.abc import Sequence

import pyarrow as pa

from reshard.engine.step import Dataset
from reshard.model.columns import Columns, unknown_column
from reshard.model.schema import DataType


def find_path(flag: str, path: str, data: Dataset) -> tuple[tuple[str, ...], DataType]:
    """Return the names that lead to a value, and its type. Raises UsageError if there is none."""
    names = Columns(data.options).path_names(path, data.columns.columns)
    if names[0] not in data.columns.columns:
        raise unknown_column(flag, path, data.column_names)
    if not (kind := type_at(data.columns, names)):
        paths = [name for name, _ in data.columns.walk() if "[]" not in name]
        raise unknown_column(flag, path, paths)
    return tuple(names), kind


def type_at(columns: DataType, names: Sequence[str]) -> DataType | None:
    kind: DataType | None = columns
    for name in names:
        kind = kind and kind.columns.get(name)
    return kind


def values_at(batch: pa.RecordBatch, names: Sequence[str]) -> pa.Array:
    """A value is null where a struct around it is."""
    values = batch.column(names[0])
    for name in names[1:]:
        values = values.flatten()[values.type.get_field_index(name)]
    return values
