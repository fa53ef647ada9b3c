"""Keeping a minimum and a maximum out of the statistics of a column chunk that holds a NaN.

Parquet's bounds leave NaN out. DuckDB orders NaN above every number, so it would skip such a
chunk for `x > 100` or `x = 'NaN'` and miss rows.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from reshard.columnar import arrays
from reshard.formats.parquet import footer as f
from reshard.formats.parquet import thrift
from reshard.formats.parquet.footer import Footer
from reshard.formats.parquet.handle import Leaf, leaf_arrays
from reshard.formats.parquet.thrift import Struct


class NanFinder:
    """Finds the leaves that hold a NaN, among those of `leaves` that are floats."""

    def __init__(self, leaves: Sequence[Leaf]) -> None:
        floats = {leaf.column for leaf in leaves if pa.types.is_floating(leaf.type)}
        self._by_column: dict[str, list[Leaf]] = {}
        for leaf in leaves:
            if leaf.column in floats:
                self._by_column.setdefault(leaf.column, []).append(leaf)

    def find(self, rows: pa.Table | pa.RecordBatch, in_lists: bool = False) -> set[int]:
        """Return the leaves' indexes. Leaves inside lists are searched only with `in_lists`."""
        found: set[int] = set()
        for name, leaves in self._by_column.items():
            wanted = [
                pa.types.is_floating(leaf.type) and (in_lists or not leaf.lists) for leaf in leaves
            ]
            column = rows.column(name)
            if any(wanted):
                for part in getattr(column, "chunks", [column]):
                    each = zip(leaves, wanted, leaf_arrays(part), strict=True)
                    found.update(
                        leaf.index for leaf, look, values in each if look and _has_nan(values)
                    )
        return found


def _has_nan(floats: pa.Array) -> bool:
    if floats.null_count == len(floats):
        return False
    is_nan = np.isnan(arrays.bytes_of(floats).view(f"<f{floats.type.byte_width}"))
    return bool((is_nan & arrays.valid_mask(floats) if floats.null_count else is_nan).any())


def remove_bounds(meta: Struct) -> None:
    """Leave only the count of nulls in a column chunk's statistics."""
    statistics = meta.pop(f.STATISTICS, {})
    if f.NULL_COUNT in statistics:
        meta[f.STATISTICS] = {f.NULL_COUNT: statistics[f.NULL_COUNT]}


def remove_bounds_in_file(path: str, leaves_by_group: Iterable[set[int]]) -> None:
    """Rewrite a file's footer without the bounds of these leaves in each row group."""
    with open(path, "r+b") as file:
        footer = Footer.read(pa.PythonFile(file, mode="r"))
        fields, _ = thrift.decode(footer.data)
        for group, leaves in zip(fields[f.ROW_GROUPS][1], leaves_by_group, strict=True):
            chunks = f.chunks_of(group)
            for index in leaves:
                remove_bounds(chunks[index])
        file.seek(-len(f.framed(footer.data)), 2)
        file.write(f.framed(thrift.encode(fields)))
        file.truncate()
