"""Giving rows the output's types, by conversions that cannot change a value."""

import math

import numpy as np
import pyarrow as pa

from reshard.columnar import json_text
from reshard.columnar.arrays import (
    bytes_of,
    is_list,
    items_of,
    storage_of,
    valid_mask,
    with_children,
)

_T = pa.types


def conform(array: pa.Array, target: pa.DataType) -> pa.Array:
    """Return the same values in the target type. Raises an ArrowException if one does not fit."""
    if array.type == target:
        return array
    array = storage_of(array)
    kind = array.type
    if isinstance(target, pa.JsonType) and _T.is_struct(kind):
        array = json_text.of_structs(array)
    if isinstance(target, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(target, conform(array, target.storage_type))
    if array.null_count == len(array):
        return pa.nulls(len(array), target)
    if _T.is_dictionary(kind):
        return conform(array.dictionary, target).take(array.indices)
    if _T.is_run_end_encoded(kind):
        return _expanded(array, target)
    if kind.num_fields and not target.num_fields:
        raise pa.ArrowInvalid(f"it is {kind}")
    if _T.is_struct(kind):
        fields = dict(zip((field.name for field in kind), array.flatten(), strict=True))
        absent = pa.nulls(len(array))
        children = [conform(fields.get(field.name, absent), field.type) for field in target]
        return with_children(array, target, children)
    if _T.is_map(kind):
        _, entries = items_of(array)
        entries = pa.StructArray.from_arrays(entries.flatten(), ["key", "value"])
        return with_children(array, target, [conform(entries, target.value_type)])
    if is_list(kind):
        return _list(array, target)
    if _T.is_list_view(kind) or _T.is_large_list_view(kind):
        return _unviewed(array, target)
    if _T.is_struct(target) and kind in (pa.binary(), pa.large_binary()):
        return _as_file(array, target)
    if _T.is_floating(target) and (_T.is_integer(kind) or _T.is_floating(kind)):
        return _as_float(array, target)
    if _T.is_date64(kind):
        array = array.view(pa.timestamp("ms"))
    return array.cast(target)


def _list(array: pa.Array, target: pa.DataType) -> pa.Array:
    if not _T.is_fixed_size_list(target):
        return with_children(array, target, [conform(items_of(array)[1], target.value_type)])
    items, levels = items_of(array)[1], [target]
    # A tensor is stored as one flat list, which is cut into the target's nested lists.
    is_flat = not items.type.num_fields and not _T.is_null(items.type) and len(items) > 0
    while is_flat and _T.is_fixed_size_list(levels[-1].value_type):
        levels.append(levels[-1].value_type)
    size = math.prod(level.list_size for level in levels)
    if getattr(array.type, "list_size", None) != size:
        items = _padded_items(array, size)
    items = conform(items, levels[-1].value_type)
    for level in reversed(levels[1:]):
        items = pa.FixedSizeListArray.from_arrays(items, type=level)
    return with_children(array, target, [items])


def _padded_items(array: pa.Array, size: int) -> pa.Array:
    """Return `size` items for each list, since a null list of a fixed size takes up room too."""
    (offsets, items), valid = items_of(array), valid_mask(array)
    if (np.diff(offsets)[valid] != size).any():
        raise pa.ArrowInvalid(f"a list does not have {size:,} items")
    if valid.all():
        return items
    places = (offsets[:-1, None] + np.arange(size)).ravel()
    return items.take(pa.array(places, mask=np.repeat(~valid, size)))


def _as_file(array: pa.Array, target: pa.StructType) -> pa.Array:
    """Wrap bytes in the struct of bytes and a path in which images and the like are stored."""
    absent = pa.nulls(len(array))
    children = [conform(array if f.name == "bytes" else absent, f.type) for f in target]
    return with_children(array, target, children)


def _as_float(array: pa.Array, target: pa.DataType) -> pa.Array:
    """Arrow's own check refuses exact integers past 2^53, and lets floats be rounded."""
    result, valid = array.cast(target, safe=False), valid_mask(array)
    if array.type.bit_width < target.bit_width:  # The wider float holds every value.
        return result
    before, after = (bytes_of(a).view(_numpy_type(a.type))[valid] for a in (array, result))
    with np.errstate(invalid="ignore"):
        if _T.is_integer(array.type):
            is_in_range = after.astype(np.float64) < float(np.iinfo(before.dtype).max + 1)
            is_exact = is_in_range & np.isfinite(after) & (after.astype(before.dtype) == before)
        else:
            is_exact = (after.astype(before.dtype) == before) | np.isnan(before)
    if not is_exact.all():
        raise pa.ArrowInvalid(f"{before[~is_exact][0]} would be rounded")
    return result


def _numpy_type(kind: pa.DataType) -> str:
    return f"float{kind.bit_width}" if _T.is_floating(kind) else str(kind)


def _expanded(array: pa.RunEndEncodedArray, target: pa.DataType) -> pa.Array:
    rows = np.arange(array.offset, array.offset + len(array))
    runs = np.searchsorted(array.run_ends.to_numpy(), rows, side="right")
    return conform(array.values, target).take(runs)


def _unviewed(array: pa.Array, target: pa.DataType) -> pa.Array:
    lengths = array.value_lengths().fill_null(0).to_numpy()
    offsets = pa.array([0, *lengths.cumsum().tolist()], pa.int64())
    lists = pa.LargeListArray.from_arrays(offsets, array.flatten(), mask=array.is_null())
    return conform(lists, target)
