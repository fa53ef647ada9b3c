"""Making columns of JSON text, and seeing them as a CAST to text does."""

import json
from typing import Any

import msgspec
import pyarrow as pa

from reshard.columnar.arrays import storage_of
from reshard.columnar.json_floats import exact_spelling


def as_plain_text(texts: pa.Array) -> pa.Array:
    """Return the JSON text of each value, with the quotes taken off those that are strings."""
    values = (
        json.loads(text).encode(errors="backslashreplace") if text and text[0] == '"' else text
        for text in storage_of(texts).to_pylist()
    )
    return pa.array(values, pa.string())


def of_structs(structs: pa.Array) -> pa.Array:
    """Return each struct as JSON text. Raises ArrowInvalid for a value that JSON does not have."""
    values = (_encodable(value, structs.type) for value in structs.to_pylist())
    return pa.array([None if v is None else msgspec.json.encode(v) for v in values], pa.string())


def _encodable(value: Any, kind: pa.DataType) -> Any:
    if value is not None and isinstance(kind, pa.JsonType):
        return msgspec.Raw(value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return msgspec.Raw(exact_spelling(text := json.dumps(value)) or text)
    if pa.types.is_struct(kind):
        return {field.name: _encodable(value[field.name], field.type) for field in kind}
    if isinstance(value, list) and hasattr(kind, "value_type"):
        return [_encodable(item, kind.value_type) for item in value]
    raise pa.ArrowInvalid(f"JSON has no {kind}")
