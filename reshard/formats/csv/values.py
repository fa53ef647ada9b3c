"""Which cells are numbers or booleans. They must be spelt as in JSON, but for a boolean's case."""

import math
import re
from typing import Any

import numpy as np
import pyarrow as pa

from reshard.columnar.arrays import bytes_of, from_numpy
from reshard.model.option_kinds import INTEGERS

INFERRED = ("bool", "int64", "uint64", "float64")  # In order of preference.
PARSED = ("bool", "float64", *INTEGERS)

_EXACT_INTEGERS = 2**53  # A float holds every integer up to this size.
_INTEGER = r"0|-?[1-9][0-9]*"
_SPELLINGS = {
    **dict.fromkeys(INTEGERS, _INTEGER),
    "float64": r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?",
    "bool": r"[tT][rR][uU][eE]|[fF][aA][lL][sS][eE]",
}


def all_match(cells: pa.Array, pattern: str) -> bool:
    """Return whether each line of each cell matches. One search of them all is the fastest way."""
    import pyarrow.compute as pc  # It is slow to import, and the driver has no use for it.

    filled = cells.drop_null() if cells.null_count else cells
    if not len(filled):
        return True
    joined = pc.binary_join(pa.ListArray.from_arrays([0, len(filled)], filled), "\n")
    return bool(
        pc.match_substring_regex(joined, rf"^(?:{pattern})(?:\n(?:{pattern}))*$")[0].as_py()
    )


def other_than_numbers(cells: pa.Array) -> pa.Array:
    import pyarrow.compute as pc

    return cells.filter(pc.invert(pc.match_substring_regex(cells, f"^{_SPELLINGS['float64']}$")))


def column_as(cells: pa.Array, kind: str) -> pa.Array | None:
    """Return the cells in a type, or None if one of them is not of that type."""
    if kind == "string":
        return cells
    if cells.null_count == len(cells):
        return pa.nulls(len(cells), pa.type_for_alias(kind))
    if kind not in _SPELLINGS or not all_match(cells, _SPELLINGS[kind]):
        return None
    try:
        values = cells.cast(pa.type_for_alias(kind))
    except pa.ArrowInvalid:
        return None
    if kind == "float64":
        large = np.flatnonzero(np.abs(bytes_of(values).view(np.float64)) >= _EXACT_INTEGERS)
        texts = cells.take(from_numpy(large)).drop_null().to_pylist()
        if any(cell_as(text, kind) is None for text in texts):
            return None
    return values


def cell_as(cell: str, kind: str) -> Any:
    """Do the work of `column_as` for one cell, without pyarrow."""
    if kind == "string":
        return cell
    if kind not in _SPELLINGS or not re.fullmatch(_SPELLINGS[kind], cell):
        return None
    if kind == "bool":
        return cell.lower() == "true"
    if kind == "float64" and not re.fullmatch(_INTEGER, cell):
        return float(cell) if math.isfinite(float(cell)) else None
    if len(cell) > 20:  # No type holds it, and `int` refuses thousands of digits.
        return None
    if kind == "float64":
        return float(cell) if abs(int(cell)) <= _EXACT_INTEGERS else None
    return int(cell) if np.iinfo(kind).min <= int(cell) <= np.iinfo(kind).max else None
