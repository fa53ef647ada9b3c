"""Reading a dataset, table or stream that a Python caller passed, as a series of small tables."""

import json
import re
import sys
from collections.abc import Generator, Iterator
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from reshard.columnar.slicing import slices
from reshard.errors import DataError, ReshardError, UsageError
from reshard.formats.base import first_line
from reshard.formats.schemas import with_leaves
from reshard.model.in_memory import is_a, type_name
from reshard.model.units import MIB

TABLE_BYTES = 8 * MIB
TABLE_ROWS = 65_536
_STREAMED_ROWS = 64  # An IterableDataset does not tell how large its rows are.
# Each slice of a view, as polars has for text, would be written with the whole column.
_NO_VIEWS = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}

# The streams whose reading stopped partway. What is left in one must not pass for all its rows.
_partly_read: list[object] = []


def tables_of(data: Any) -> Generator[pa.Table | bytes, None, None]:
    """Yield all the rows in order. A table's schema may differ from that of the one before.

    Plain Python rows come as JSON Lines, so that the rules for JSON keep their keys and types.
    """
    if any(data is stream for stream in _partly_read):
        raise UsageError(
            f"This {type_name(data)} can be read only once, and an earlier call read a part of it.",
            "Make the stream again.",
        )
    try:
        yield from _tables(data)
    except BaseException as error:
        if hasattr(data, "read_next_batch") or isinstance(data, Iterator):
            _partly_read.append(data)
        if isinstance(error, ReshardError) or not isinstance(error, Exception):
            raise
        message = f"Reading the {type_name(data)} raised {type(error).__name__}: "
        fix = "Check that it can be read to its end, and that each column has one type."
        raise DataError(f"{message}{first_line(error)}.", fix, code="corrupt") from error


def _tables(data: Any) -> Iterator[pa.Table | bytes]:
    if is_a(data, "datasets", "Dataset"):
        if data.format["type"] == "custom":
            raise UsageError(
                "The Dataset has a transform from with_transform or set_transform, which is not a "
                "part of its stored rows.",
                "Pass that function as map=, and the dataset as dataset.with_format(None).",
            )
        row_bytes = data.data.nbytes // max(1, data.data.num_rows)
        # Each row that a pending shuffle or filter picks is a table of its own at first.
        return _arrow_tables(data, min(_rows_that_fit(row_bytes), 4096))
    if not is_a(data, "datasets", "IterableDataset"):
        return _stream_tables(data)
    # Asked for Arrow, a dataset of Python rows makes a table of each, and fails if two differ.
    if getattr(getattr(data, "_ex_iterable", None), "iter_arrow", None):
        return _arrow_tables(data, _STREAMED_ROWS)
    return _python_tables(data)


def _rows_that_fit(row_bytes: int) -> int:
    return max(1, TABLE_BYTES // max(1, row_bytes))


def _arrow_tables(dataset: Any, rows: int) -> Iterator[pa.Table]:
    """In Arrow format a dataset gives its stored values, so no image is decoded."""
    metadata = dataset.features.arrow_schema.metadata if dataset.features else None
    for table in dataset.with_format("arrow").iter(rows):
        yield table.replace_schema_metadata(metadata).combine_chunks()


def _python_tables(dataset: Any) -> Iterator[pa.Table | bytes]:
    features, plain = dataset.features, dataset.with_format(None)
    examples, count = iter(plain.decode(False) if features else plain), 1
    while not features and (first := list(islice(examples, 1))):
        if (line := _json_line(first[0])) is None:
            examples = chain(first, examples)
            break
        yield line
    while rows := list(islice(examples, count)):
        names = features or dict.fromkeys(name for row in rows for name in row)
        columns = {name: [row.get(name) for row in rows] for name in names}
        table = sys.modules["datasets"].Dataset.from_dict(columns, features).data.table
        count = min(4 * count, 4096, _rows_that_fit(table.nbytes // len(rows)))
        yield table


def _json_line(row: Any) -> bytes | None:
    """Return None for a row that JSON cannot hold, such as one with bytes or an image."""
    try:
        text = json.dumps(row)
        return f"{text}\n".encode() if json.loads(text) == row else None
    except (TypeError, ValueError):
        return None


def _stream_tables(source: Any) -> Iterator[pa.Table]:
    if isinstance(source, pa.ChunkedArray) and not pa.types.is_struct(source.type):
        raise UsageError(f"A source cannot be a {type_name(source)}.", "Put it in a table.")
    # polars hands over its 128-bit integers in a form of its own, which pyarrow cannot read.
    if is_a(source, "polars", "DataFrame"):
        for name, kind in source.schema.items():
            if re.search(r"\bU?Int128(?=[,)}]|\Z)", str(kind)):
                raise DataError(
                    f"The column `{name}` holds 128-bit integers, which Parquet cannot store.",
                    "Cast it to another type, or drop it from the DataFrame.",
                    code="unsupported-type",
                    column=name,
                )
    # Arrow's C interface would turn an exception in a reader's Python code into mere text.
    is_reader = isinstance(source, pa.RecordBatchReader)
    reader = source if is_reader else pa.RecordBatchReader.from_stream(source)
    fields = [field.with_type(with_leaves(field.type, _NO_VIEWS)) for field in reader.schema]
    schema = pa.schema(fields, reader.schema.metadata)
    for batch in reader:
        for part in slices(batch, TABLE_ROWS, TABLE_BYTES):
            yield pa.Table.from_batches([part if part.schema == schema else part.cast(schema)])
