"""Converting between Arrow columns and the Python values that the user's function handles.

Types follow the rules for JSON sources: whatever no column type holds exactly becomes JSON text.
"""

import datetime
import enum
import json
import re
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from reshard.columnar import arrays
from reshard.columnar.conform import conform
from reshard.columnar.types import Unsupported, storable, to_arrow
from reshard.engine import pil_images
from reshard.formats.json import values as json_values
from reshard.formats.json.shape import MAX_KEYS
from reshard.model.schema import MAX_DEPTH, NULL, STRING, DataType, child_path, json_text, struct

Column = tuple[DataType, pa.Array]

IMAGE = struct({"bytes": DataType("binary"), "path": STRING}).but(feature={"_type": "Image"})
_IMAGE_SIGNATURE = re.compile(rb"\x89PNG|\xff\xd8\xff|GIF8|RIFF....WEBP", re.DOTALL)


def to_python(column: pa.Array, kind: DataType) -> list[Any]:
    """Return the values of a column, with JSON text parsed."""
    values: list[Any] = conform(column, to_arrow(kind, plain_json=True)).to_pylist()
    has_json = any(each.name == "json" for _, each in [("", kind), *kind.walk()])
    return [_parsed(value, kind) for value in values] if has_json else values


def _parsed(value: Any, kind: DataType) -> Any:
    if value is None:
        return None
    if kind.name == "json":
        return json.loads(value)
    if kind.item:
        return [_parsed(item, kind.item) for item in value]
    return {name: _parsed(value[name], child) for name, child in kind.fields} or value


def without_padding(value: Any, kind: DataType) -> Any:
    """In a typed file, a struct has a null for each key that only other rows have."""
    if isinstance(value, list) and kind.item:
        return [without_padding(item, kind.item) for item in value]
    if isinstance(value, dict) and kind.fields:
        return {k: without_padding(value[k], own) for k, own in kind.fields if value[k] is not None}
    return value


def is_tool_data(path: str) -> bool:
    """Templates print tool calls and tools, so there 3 is not 3.0, and keys have an order."""
    return "tool_calls[]" in path or path.startswith("tools[]")


def from_python(values: Sequence[Any], earlier: DataType, path: str) -> Column:
    """Return values as a column. They keep the `earlier` type if it holds them exactly.

    Raises Unsupported for a value that neither Arrow nor JSON can hold.
    """
    values = _normalised(values)
    present = [value for value in values if value is not None]
    types = set(map(type, present))
    if not present:
        return NULL, pa.nulls(len(values))
    if earlier.name == "json" or len(re.findall(r"[.\[]", path)) >= MAX_DEPTH:
        return as_json(values, path, earlier)
    if types == {dict}:
        return _objects(values, present, earlier, path)
    if types <= {list, tuple, np.ndarray}:
        return _lists(values, present, earlier, path)
    is_nested = types & {dict, list, tuple, np.ndarray}
    if is_nested or not (column := _scalars(values, types, path)):
        return as_json(values, path)
    return _as_before(column, earlier)


def as_json(values: Sequence[Any], path: str, earlier: DataType = NULL) -> Column:
    try:
        texts = [None if v is None else json.dumps(_for_json(v)) for v in values]
    except (TypeError, ValueError) as error:
        raise Unsupported(path, f"has a value that no column can hold ({error})") from None
    parsed = [None if text is None else json_values.parse_text(text) for text in texts]
    decodes = all(map(json_values.is_decodable, json_values.unusual_scalars(parsed)))
    # Scripts parse a column that was not decoded before themselves, so it stays so.
    decodes = decodes and bool((earlier.feature or {}).get("decode", True))
    encoded = [None if v is None else json_values.encode(v, exact_floats=True) for v in parsed]
    return json_text(decodes), conform(pa.array(encoded, pa.string()), pa.json_())


def _for_json(value: Any) -> Any:
    """Return the value in the types that JSON has. Raises TypeError if that would change it."""
    value = value if type(value) in _PLAIN else _plain(value)
    if isinstance(value, (np.ndarray, np.number, np.bool_)) and value.dtype.kind not in "mM":
        value = value.tolist()
    if isinstance(value, (list, tuple)):
        return [_for_json(item) for item in value]
    if isinstance(value, dict):
        for key in (key for key in value if not isinstance(key, str)):
            raise TypeError(f"a dict with a key of type {type(key).__name__}, and not text")
        return {key: _for_json(item) for key, item in value.items()}
    if value is None or isinstance(value, (str, int, float)):
        return value
    raise TypeError(f"one of type {type(value).__name__}")


_PLAIN = {type(None), str, int, float, bool, bytes, dict, list, tuple}


def _normalised(values: Sequence[Any]) -> Sequence[Any]:
    return values if set(map(type, values)) <= _PLAIN else list(map(_plain, values))


def _plain(value: Any) -> Any:
    """Turn a PIL image into a media cell, a tensor into an array, and a subclass into its base."""
    if pil_images.is_image(value):
        return {"bytes": pil_images.without_loss(value), "path": None, _IS_IMAGE: True}
    if isinstance(value, enum.Enum):
        return _normalised([value.value])[0]
    if type(value).__name__ in ("NAType", "NaTType"):  # These are the nulls of pandas.
        return None
    if isinstance(value, np.ma.MaskedArray):
        return value.tolist()
    if isinstance(value, np.datetime64) and not value.dtype.name.endswith("s]"):
        return value.item()  # Arrow has no timestamps in units longer than a second.
    if isinstance(value, range):
        return list(value)
    if hasattr(value, "detach") and hasattr(value, "cpu"):  # It is a tensor of torch.
        value = value.detach().cpu()
        # numpy has no bfloat16, and float32 holds each such value exactly.
        value = value.float() if str(value.dtype) == "torch.bfloat16" else value
    if hasattr(value, "__array__") and not isinstance(value, np.generic):
        array = np.asarray(value)
        return array if array.ndim else array[()]
    if hasattr(value, "keys") and hasattr(value, "items"):
        return dict(value.items())
    bases: tuple[Any, ...] = (str, bytes, list, tuple)
    return next((base(value) for base in bases if isinstance(value, base)), value)


_IS_IMAGE = object()  # A key that marks the cell of a PIL image.


def _objects(values: Sequence[Any], present: list[Any], earlier: DataType, path: str) -> Column:
    if media := _media_type(present, earlier):
        return media, pa.array(values, to_arrow(media))
    keys = list(dict.fromkeys(chain.from_iterable(present)))
    are_names = all(type(key) is str and json_values.is_usable_name(key) for key in keys)
    keys_differ = any(len(value) != len(keys) for value in present)
    if is_tool_data(path):
        keys_differ = any(list(value) != keys for value in present)
    if not are_names or not 0 < len(keys) <= MAX_KEYS or (keys_differ and "[]" in path):
        return as_json(values, path)
    fields = {
        key: from_python(
            [None if value is None else value.get(key) for value in values],
            earlier.columns.get(key, NULL),
            child_path(path, key),
        )
        for key in keys
    }
    children = [column for _, column in fields.values()]
    column = pa.StructArray.from_arrays(children, keys, mask=_nulls(values))
    return _as_before((struct({key: kind for key, (kind, _) in fields.items()}), column), earlier)


def _media_type(cells: list[Any], earlier: DataType) -> DataType | None:
    if not all(cell.keys() - {_IS_IMAGE} <= {"bytes", "path"} and cell for cell in cells):
        return None
    if earlier.is_media:
        return earlier
    are_images = all(
        _IS_IMAGE in cell
        or (type(cell.get("bytes")) is bytes and _IMAGE_SIGNATURE.match(cell["bytes"]))
        for cell in cells
    )
    return IMAGE if are_images and earlier == NULL else None


def _lists(values: Sequence[Any], present: list[Any], earlier: DataType, path: str) -> Column:
    inner, dtypes = earlier.item or NULL, {getattr(value, "dtype", None) for value in present}
    dtype = dtypes.pop() if len(dtypes) == 1 else None
    is_numeric = dtype is not None and dtype.kind in "biuf"
    # An empty array says nothing about the type, since numpy makes it float64.
    if is_numeric and all(value.ndim == 1 for value in present) and any(map(len, present)):
        numbers = arrays.from_numpy(np.concatenate(present))
        kind, items = storable(numbers.type, path, lambda *_: None), numbers
    else:
        kind, items = from_python(list(chain.from_iterable(present)), inner, f"{path}[]")
    lengths = np.array([0, *(0 if value is None else len(value) for value in values)])
    offsets = arrays.from_numpy(lengths.cumsum().astype(np.int32))
    column = pa.ListArray.from_arrays(offsets, items, mask=_nulls(values))
    is_same_length = not earlier.length or all(len(value) == earlier.length for value in present)
    if earlier.item and kind in (inner, NULL) and is_same_length and not earlier.feature:
        whole = earlier.but(item=kind if kind != NULL else inner)
        return whole, pa.array(column.to_pylist(), to_arrow(whole)) if earlier.length else column
    return _as_before((DataType("list", item=kind), column), earlier)


def _nulls(values: Sequence[Any]) -> pa.Array:
    return arrays.from_numpy(np.array([value is None for value in values], np.bool_))


def _scalars(values: Sequence[Any], types: set[type], path: str) -> Column | None:
    """Return None where no one plain type holds the values exactly."""
    if all(issubclass(kind, _TEMPORAL) for kind in types):
        return _temporal(values, path)
    if len(types) > 1:
        values = [v.item() if isinstance(v, (np.number, np.bool_)) else v for v in values]
        types = set(map(type, values)) - {type(None)}
    may_widen = types == {int, float} and not is_tool_data(path)
    # The order of a set differs from process to process, and so would the shards.
    if (len(types) > 1 and not may_widen) or types & {set, frozenset}:
        return None
    attempts = [None, pa.uint64()] if types == {int} else [None]
    for attempt in attempts:
        try:
            column = pa.array(values, attempt)
        except (pa.ArrowException, OverflowError, TypeError, ValueError):
            continue
        return storable(column.type, path, lambda *_: None), column
    return None


_TEMPORAL = (datetime.date, datetime.time, datetime.timedelta)


def _temporal(values: Sequence[Any], path: str) -> Column:
    """Return dates, times or durations. Left to itself, pyarrow drops zones and nanoseconds."""
    present = [value for value in values if value is not None]
    forms = {
        (next(k for k in (datetime.datetime, *_TEMPORAL) if isinstance(value, k)), is_zoned)
        for value in present
        for is_zoned in [getattr(value, "tzinfo", None) is not None]
    }
    if len(forms) > 1 or forms == {(datetime.time, True)}:
        names = sorted(
            kind.__name__ + (" with a time zone" if is_zoned else "") for kind, is_zoned in forms
        )
        raise Unsupported(path, f"has values that no column can hold ({' beside '.join(names)})")
    kind = pa.array(present[:1]).type
    if any(getattr(v, "nanosecond", 0) or getattr(v, "nanoseconds", 0) for v in present):
        kind = pa.timestamp("ns", kind.tz) if pa.types.is_timestamp(kind) else pa.duration("ns")
    return storable(kind, path, lambda *_: None), pa.array(values, kind)


def _as_before(column: Column, earlier: DataType) -> Column:
    """Give values the type that their column had, such as int32 or a class label, if they fit."""
    kind, values = column
    if not _is_alike(kind, earlier):
        return column
    names = (earlier.feature or {}).get("names")
    if names and not all(-1 <= label < len(names) for label in values.drop_null().to_pylist()):
        return column
    try:
        narrowed = conform(values, to_arrow(earlier))
        back = conform(narrowed, values.type)
    except pa.ArrowException:
        return column
    is_exact = back.equals(values) or repr(back.to_pylist()) == repr(values.to_pylist())  # NaN
    return (earlier, narrowed) if is_exact else column


def _is_alike(kind: DataType, earlier: DataType) -> bool:
    """Return whether two types differ in no more than widths, units and features."""
    if kind.item or kind.fields:
        is_array = bool(kind.item and earlier.item and earlier.feature)  # Such as an Array2D.
        return is_array or (bool(earlier.feature) and kind == earlier.but(feature=None))
    family = re.compile(r"int|float|string|binary|timestamp|duration|date|time|decimal|bool")
    ours, theirs = family.search(kind.name), family.search(earlier.name)
    return bool(ours and theirs and ours[0] == theirs[0])
