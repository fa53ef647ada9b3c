"""One type for a column that differs between sources, or between a function's batches."""

from collections.abc import Container

import pyarrow as pa

from reshard.columnar import arrays
from reshard.columnar.conform import conform
from reshard.columnar.types import storable, to_arrow
from reshard.columnar.widen import Conflict, widen
from reshard.engine.python_values import as_json, is_tool_data, to_python, without_padding
from reshard.formats.json.shape import MAX_KEYS
from reshard.model.schema import NULL, DataType, child_path, json_text, struct

_JSON_SCALARS = ("bool", "string", "large_string", "int", "uint", "float", "null", "json")


def merged(one: DataType, other: DataType, path: str, huge: Container[str]) -> DataType:
    """Raises Conflict. `huge` has the paths of integers that a float64 would round."""
    if one == other or NULL in (one, other):
        return other if one == NULL else one
    if one.name == other.name == "struct" and not (one.feature or other.feature):
        ours, theirs = one.columns, other.columns
        names = list(ours | theirs)
        are_alike = (
            list(ours) == list(theirs) if is_tool_data(path) else ours.keys() == theirs.keys()
        )
        if len(names) <= MAX_KEYS and ("[]" not in path or are_alike):
            pairs = ((name, ours.get(name, NULL), theirs.get(name, NULL)) for name in names)
            return struct({n: merged(a, b, child_path(path, n), huge) for n, a, b in pairs})
    elif one.item and other.item:
        item = merged(one.item, other.item, f"{path}[]", huge)
        return widen(one.but(item=item, feature=None), other.but(item=item, feature=None), path)
    elif "json" not in (one.name, other.name) and (plain := _plain(one, other, path, huge)):
        return plain
    kinds = [each for kind in (one, other) for _, each in [("", kind), *kind.walk()]]
    if not all(kind.item or kind.fields or kind.name.startswith(_JSON_SCALARS) for kind in kinds):
        raise Conflict(path, one, other)
    return json_text(all((kind.feature or {}).get("decode", True) for kind in kinds))


def _plain(one: DataType, other: DataType, path: str, huge: Container[str]) -> DataType | None:
    names = sorted((one.name, other.name))
    if names[0].startswith("float") and "int" in names[1]:
        return None if path in huge or is_tool_data(path) else DataType("float64")
    try:
        # A class label holds only if every batch fits it.
        ours, theirs = (kind if kind.is_media else kind.but(feature=None) for kind in (one, other))
        return widen(ours, theirs, path)
    except Conflict:
        return None


def huge_integers(values: pa.Array, kind: DataType, path: str) -> list[str]:
    """Return the paths in a column that hold an integer which a float64 would round."""
    if kind.item:
        return huge_integers(arrays.items_of(values)[1], kind.item, f"{path}[]")
    if kind.fields:
        fields = zip(values.flatten(), kind.fields, strict=True)
        return [p for v, (name, k) in fields for p in huge_integers(v, k, child_path(path, name))]
    if not kind.name.endswith("int64"):
        return []
    numbers = arrays.bytes_of(values).view(kind.name)[arrays.valid_mask(values)]
    return [path] if len(numbers) and max(int(numbers.max()), -int(numbers.min())) > 2**53 else []


def with_type(values: pa.Array, kind: DataType, drops_padding: bool = False) -> pa.Array:
    """Give one batch's column the merged type. A struct's nulls may be left out of JSON text."""
    target = to_arrow(kind)
    if values.type == target or pa.types.is_null(values.type):
        return conform(values, target)
    if kind.name == "json":
        own = storable(values.type, "", lambda *_: None)
        plain = to_python(values, own)
        return as_json([without_padding(v, own) for v in plain] if drops_padding else plain, "")[1]
    if kind.item:
        children = [with_type(arrays.items_of(values)[1], kind.item, drops_padding)]
    elif kind.fields:
        found = {field.name: values.field(field.name) for field in values.type}
        children = [
            with_type(found.get(name, pa.nulls(len(values))), k, drops_padding)
            for name, k in kind.fields
        ]
    else:
        return conform(values, target)
    return arrays.with_children(values, target, children)
