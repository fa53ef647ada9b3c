"""An open Parquet file, read in small batches however large its row groups are."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from reshard.columnar import arrays
from reshard.formats.base import BATCH_BYTES
from reshard.formats.parquet.footer import Footer
from reshard.model.frozen import frozen
from reshard.model.units import MIB

MOST_BATCH_ROWS = 65_536


@frozen
class Leaf:
    """A Parquet column: one of the plain types in a top-level Arrow column."""

    index: int
    column: str
    path: tuple[str, ...]
    type: pa.DataType
    lists: int  # How many lists it lies in.


def leaves_of(schema: pa.Schema) -> list[Leaf]:
    found = [(f.name, *leaf) for f in schema for leaf in _leaves(f.type, (f.name,), 0)]
    return [Leaf(index, *leaf) for index, leaf in enumerate(found)]


def _leaves(
    kind: pa.DataType, path: tuple[str, ...], lists: int
) -> Iterator[tuple[tuple[str, ...], pa.DataType, int]]:
    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    if not kind.num_fields:
        yield path, kind, lists
    is_struct = pa.types.is_struct(kind)
    for index in range(kind.num_fields):
        field = kind.field(index)
        step = (field.name,) if is_struct else ("list", "element")
        yield from _leaves(field.type, path + step, lists + (not is_struct))


def leaf_arrays(array: pa.Array) -> Iterator[pa.Array]:
    """Yield an array's values for each of its leaves."""
    array = arrays.storage_of(array)
    if pa.types.is_struct(array.type):
        for field in array.flatten():  # What lies under a null depends on who parsed it.
            yield from leaf_arrays(field)
    elif arrays.is_list(array.type):
        yield from leaf_arrays(arrays.items_of(array)[1])
    else:
        yield from leaf_arrays(array.flatten()) if array.type.num_fields else [array]


def open_parquet(
    source: pa.NativeFile, footer: Footer, checksums: bool = True, **settings: object
) -> pq.ParquetFile:
    return pq.ParquetFile(
        source,
        metadata=footer.metadata,
        pre_buffer=False,
        buffer_size=0 if isinstance(source, (pa.MemoryMappedFile, pa.BufferReader)) else MIB,
        page_checksum_verification=checksums,
        arrow_extensions_enabled=True,
        **settings,
    )


def batch_rows(rows: int, size: int, leaves: int = 1) -> int:
    """Return how many rows to read at a time, from a group of so many rows and decoded bytes."""
    # Each column has a fixed cost for each batch.
    wanted = max(BATCH_BYTES, min(leaves * 8192, 16 * MIB))
    return max(1, min(MOST_BATCH_ROWS, wanted * rows // max(1, size)))


def batches(
    parquet: pq.ParquetFile, group: int, rows: int, leaves: list[int] | None = None
) -> Iterator[pa.RecordBatch]:
    # Columns are chosen by index, since pyarrow reads a dot in a name as a struct's field.
    yield from parquet.reader.iter_batches(rows, [group], column_indices=leaves, use_threads=False)
