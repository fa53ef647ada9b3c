"""Refusing a whole file for a type or a value, which must never be mistaken for damage."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from reshard import storage
from reshard.columnar.types import Unsupported
from reshard.columnar.validation import refuse_values_out_of_range
from reshard.errors import DataError
from reshard.formats.base import damage, first_line
from reshard.formats.wide_integers import WideColumns
from reshard.model.catalog import SourceFile
from reshard.model.columns import Columns


def unsupported(file: SourceFile, error: Unsupported) -> DataError:
    """Refuse a file that is whole, but has a type or a value that no output can hold."""
    path = storage.show(file.path)
    return DataError(
        f"{path}: the column `{error.path}` {error}.",
        "Change it in the source, or leave its column out with --drop-columns.",
        code="unsupported-type",
        path=path,
        column=error.path,
    )


def refuse_wide_integers(file: SourceFile, wide: WideColumns, columns: Columns) -> None:
    for column, (path, name) in wide.items():
        if columns.is_read(column):
            raise unsupported(file, Unsupported(path, f"has the type {name}, which Arrow lacks"))


def refuse_unknown_type(file: SourceFile, error: Exception) -> None:
    """Raise if pyarrow could not open the file only because it lacks one of its types."""
    if isinstance(error, pa.ArrowNotImplementedError):
        problem = f"has a column that pyarrow cannot read: {first_line(error)}"
        raise damage(file, "unsupported-type", problem, "Write it again without that column.")


@contextmanager
def telling_bad_values(file: SourceFile, batch: pa.RecordBatch) -> Iterator[None]:
    """Name the column if the batch fails a validation because of a value that is out of range."""
    try:
        yield
    except pa.ArrowInvalid:
        try:
            refuse_values_out_of_range(batch)
        except Unsupported as error:
            raise unsupported(file, error) from None
        raise
