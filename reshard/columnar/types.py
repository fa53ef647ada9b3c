"""Converting between Arrow's types and those that an output can hold."""

import re
from collections.abc import Callable

import pyarrow as pa

from reshard.columnar.arrays import is_list
from reshard.model.schema import MAX_DEPTH, DataType, child_path, json_text

_T = pa.types

# It is called with a path, the source's type and the exact equivalent that replaces it.
OnChange = Callable[[str, str, str], None]

_EQUIVALENTS = {
    "string_view": "string",
    "binary_view": "binary",
    "date64[ms]": "timestamp[ms]",  # It may hold a time of day, which Parquet's date would drop.
    "time32[s]": "time32[ms]",
}
_FLOATS = {"halffloat": "float16", "float": "float32", "double": "float64"}


class Unsupported(Exception):
    def __init__(self, path: str, reason: str) -> None:
        super().__init__(reason)
        self.path = path


def storable(kind: pa.DataType, path: str, changed: OnChange, depth: int = 1) -> DataType:
    """Return the type that holds every value of `kind` exactly. Raises Unsupported."""
    if depth > MAX_DEPTH + 1:
        raise Unsupported(path, f"is nested more than {MAX_DEPTH} levels deep")
    if isinstance(kind, pa.JsonType):
        return json_text(decode=False)
    if isinstance(kind, pa.BaseExtensionType):
        if not kind.extension_name.startswith("datasets."):
            changed(path, kind.extension_name, str(kind.storage_type))
        return storable(kind.storage_type, path, changed, depth)
    if _T.is_dictionary(kind) or _T.is_run_end_encoded(kind):
        changed(path, str(kind).split("<")[0], f"plain {kind.value_type}")
        return storable(kind.value_type, path, changed, depth)
    if _T.is_struct(kind):
        return _storable_struct(kind, path, changed, depth)
    if _T.is_map(kind):
        changed(path, "map", "a list of key-value structs")
        entry = pa.struct({"key": kind.key_type, "value": kind.item_type})
        return DataType("list", item=storable(entry, f"{path}[]", changed, depth + 1))
    if is_list(kind) or _T.is_list_view(kind) or _T.is_large_list_view(kind):
        item = storable(kind.value_type, f"{path}[]", changed, depth + 1)
        name = "large_list" if str(kind).startswith("large") else "list"
        if not is_list(kind):
            changed(path, f"{name}_view", name)
        return DataType(name, item=item, length=getattr(kind, "list_size", None) or None)
    return DataType(_storable_plain(kind, path, changed))


def _storable_struct(kind: pa.StructType, path: str, changed: OnChange, depth: int) -> DataType:
    names = [field.name for field in kind]
    if not names:
        raise Unsupported(path, "is a struct with no fields, which Parquet cannot hold")
    if len(set(names)) < len(names):
        raise Unsupported(path, "has two fields of one name")
    fields = [
        (f.name, storable(f.type, child_path(path, f.name), changed, depth + 1)) for f in kind
    ]
    return DataType("struct", tuple(fields))


def _storable_plain(kind: pa.DataType, path: str, changed: OnChange) -> str:
    name = str(kind)
    if _T.is_union(kind) or _T.is_interval(kind):
        raise Unsupported(path, f"has the type {name}, which Parquet cannot hold")
    if _T.is_decimal(kind):
        scale = max(kind.scale, 0)
        exact = decimal_name(max(kind.precision - kind.scale, 0) + scale, scale, kind.bit_width)
        if not exact:
            raise Unsupported(path, f"has the type {name}, which Parquet cannot hold")
    elif _T.is_fixed_size_binary(kind):  # `datasets` 5.0 and earlier cannot load it.
        exact = "binary"
    else:
        exact = _EQUIVALENTS.get(name) or re.sub(r"^timestamp\[s\b", "timestamp[ms", name)
    if exact != name:
        changed(path, name, exact)
    return _FLOATS.get(exact, exact).replace("date32[day]", "date32")


def decimal_name(precision: int, scale: int, bits: int = 128) -> str | None:
    if precision > 76:
        return None
    return f"decimal{256 if precision > 38 or bits == 256 else 128}({precision}, {scale})"


def to_arrow(kind: DataType, plain_json: bool = False) -> pa.DataType:
    """Return the Arrow type.

    With `plain_json`, JSON text is a string with no extension type on it.
    """
    if kind.name == "struct":
        return pa.struct([(name, to_arrow(child, plain_json)) for name, child in kind.fields])
    if kind.item:
        item = to_arrow(kind.item, plain_json)
        if kind.name == "large_list":
            return pa.large_list(item)
        return pa.list_(item, kind.length or -1)
    if kind.name == "json":
        return pa.string() if plain_json else pa.json_()
    if match := re.fullmatch(r"timestamp\[(\w+), tz=(.+)\]", kind.name):
        return pa.timestamp(*match.groups())
    if match := re.fullmatch(r"(decimal\d+)\((\d+), (\d+)\)", kind.name):
        return getattr(pa, match[1])(int(match[2]), int(match[3]))
    if match := re.fullmatch(r"fixed_size_binary\[(\d+)\]", kind.name):  # It is in older outputs.
        return pa.binary(int(match[1]))
    return pa.type_for_alias(kind.name)


def to_schema(kind: DataType, plain_json: bool = False) -> pa.Schema:
    return pa.schema(list(to_arrow(kind, plain_json)))
