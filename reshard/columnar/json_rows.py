"""A row as a line of JSON."""

import base64
import json
from typing import Any

import pyarrow as pa


def as_json_line(batch: pa.RecordBatch, index: int) -> bytes:
    """Return one row as JSON, with bytes in Base64 and what JSON has no type for as text."""
    row = {name: _value(batch.column(name)[index]) for name in batch.schema.names}
    return json.dumps(row, ensure_ascii=False, default=_as_text).encode(errors="backslashreplace")


def _value(cell: pa.Scalar) -> Any:
    if not cell.is_valid:
        return None
    if pa.types.is_struct(cell.type):
        return {name: _value(field) for name, field in cell.items()}
    if isinstance(cell, pa.ListScalar):
        return list(map(_value, cell))
    try:
        return json.loads(cell.as_py()) if isinstance(cell.type, pa.JsonType) else cell.as_py()
    except (ValueError, OverflowError):  # It is not JSON, or a time that Python cannot hold.
        return cell.value


def _as_text(value: object) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)
