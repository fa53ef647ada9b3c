"""The values by which `--dedup` and `--validation-key` tell whether two rows are the same."""

import json

import numpy as np
import pyarrow as pa

from reshard.columnar import arrays
from reshard.columnar.conform import conform
from reshard.columnar.types import to_arrow
from reshard.engine.column_reading import ColumnReading, readings_of, survey
from reshard.engine.paths import find_path, values_at
from reshard.engine.rows import Mask
from reshard.engine.step import Dataset
from reshard.model.frozen import frozen
from reshard.model.schema import DataType
from reshard.model.tasks import Report


@frozen
class Key:
    """A column or a field. Media count by their bytes, and JSON text by its values."""

    path: tuple[str, ...]
    type: DataType

    @classmethod
    def named(cls, flag: str, name: str, data: Dataset) -> "Key":
        return cls(*find_path(flag, name, data))

    def values(self, batch: pa.RecordBatch) -> pa.Array:
        return _comparable(conform(values_at(batch, self.path), to_arrow(self.type)), self.type)


def has_any(parts: list[pa.Array]) -> Mask:
    """Return whether each row has a value in some part of its key."""
    return np.asarray(
        np.any([arrays.valid_mask(arrays.storage_of(part)) for part in parts], axis=0)
    )


def rows_without(keys: tuple[Key, ...], data: Dataset) -> int:
    """Count the rows of train that have none of these keys."""
    readings = readings_of(data, "train", [key.path[0] for key in keys])
    return sum(survey(data, "count keys", readings, count_without, keys))


def count_without(reading: ColumnReading, keys: tuple[Key, ...], report: Report) -> int:
    batches = (rows.batch for rows in reading.rows(report))
    return sum(int(np.sum(~has_any([key.values(each) for key in keys]))) for each in batches)


def _comparable(values: pa.Array, kind: DataType) -> pa.Array:
    if kind.is_media:
        return values.flatten()[values.type.get_field_index("bytes")]
    if kind.name == "json":
        return pa.array(list(map(_canonical, arrays.storage_of(values).to_pylist())), pa.string())
    if not any(part.is_media or part.name == "json" for _, part in kind.walk()):
        return values
    if kind.item:
        items = _comparable(arrays.items_of(values)[1], kind.item)
        return arrays.with_children(values, pa.large_list(items.type), [items])
    fields = {name: _comparable(values.field(name), child) for name, child in kind.fields}
    whole = pa.struct({name: field.type for name, field in fields.items()})
    return arrays.with_children(values, whole, list(fields.values()))


def _canonical(text: str | None) -> str | None:
    """Respell JSON so that equal values have equal text, whatever their order of keys."""
    try:
        return text and json.dumps(json.loads(text), sort_keys=True)
    except (ValueError, RecursionError):
        return text
