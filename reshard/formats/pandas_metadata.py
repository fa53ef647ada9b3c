"""What pandas keeps only in a schema's metadata: evenly spaced indexes and the units of periods."""

import json
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from reshard.columnar.arrays import Ints, from_numpy
from reshard.model.frozen import frozen


@frozen
class RangeIndex:
    """A named index that has no column in the file, because its values are evenly spaced."""

    name: str
    values: range

    def added_to(self, batch: pa.RecordBatch, positions: Ints) -> pa.RecordBatch:
        values = np.int64(self.values.start) + positions * np.int64(self.values.step)
        return batch.append_column(self.name, from_numpy(values))


def range_index(schema: pa.Schema, count_rows: Callable[[], int]) -> RangeIndex | None:
    """Return the file's index, unless rows were added or removed since pandas described it."""
    indexes = _entries(schema, "index_columns")
    if len(indexes) != 1 or indexes[0].get("kind") != "range" or indexes[0].get("name") is None:
        return None
    name, bounds = str(indexes[0]["name"]), [indexes[0].get(k) for k in ("start", "stop", "step")]
    if not all(isinstance(bound, int) and -(2**63) <= bound < 2**63 for bound in bounds):
        return None
    if not bounds[2] or name in schema.names:
        return None
    values, rows = range(*bounds), count_rows()
    return RangeIndex(name, values) if not values[rows:] and len(values) == rows else None


def period_units(schema: pa.Schema) -> dict[str, str]:
    """Return the unit of each column of periods. fastparquet records it nowhere else."""
    units = {}
    for column in _entries(schema, "columns"):
        if match := re.fullmatch(r"period\[(.+)\]", str(column.get("numpy_type"))):
            units[str(column.get("field_name", column.get("name")))] = match[1]
    return units


def _entries(schema: pa.Schema, key: str) -> list[Any]:
    try:
        entries = json.loads((schema.metadata or {})[b"pandas"])[key]
        return [entry if isinstance(entry, dict) else {} for entry in entries]
    except (KeyError, TypeError, ValueError, RecursionError):
        return []
