"""The values that options name, such as `text` or `meta.score`, and the weights that they give."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from reshard import storage
from reshard.columnar import arrays
from reshard.columnar.arrays import Ints
from reshard.engine.rows import Mask, Rows
from reshard.engine.step import Dataset
from reshard.errors import DataError, UsageError
from reshard.formats.rejects import ROWS_FROM_ZERO
from reshard.model import shell
from reshard.model.columns import Columns, unknown_column
from reshard.model.options import Options
from reshard.model.schema import DataType
from reshard.model.units import listed

PER_UNIT = 1000  # Weights are integers, so that their sums are exact. A float is scaled by this.
_HEAVIEST_FLOAT = 1e12


def find_path(flag: str, path: str, data: Dataset) -> tuple[tuple[str, ...], DataType]:
    """Return the names that lead to a value, and its type. Raises UsageError if there is none."""
    names = Columns(data.options).path_names(path, data.columns.columns)
    if names[0] not in data.columns.columns:
        raise unknown_column(flag, path, data.column_names)
    if not (kind := type_at(data.columns, names)):
        paths = [name for name, _ in data.columns.walk() if "[]" not in name]
        raise unknown_column(flag, path, paths)
    return tuple(names), kind


def type_at(columns: DataType, names: Sequence[str]) -> DataType | None:
    kind: DataType | None = columns
    for name in names:
        kind = kind and kind.columns.get(name)
    return kind


def values_at(batch: pa.RecordBatch, names: Sequence[str]) -> pa.Array:
    """A value is null where a struct around it is."""
    values = batch.column(names[0])
    for name in names[1:]:
        values = values.flatten()[values.type.get_field_index(name)]
    return values


def can_weigh(kind: DataType) -> bool:
    return bool(kind.item) or kind.name.startswith(("int", "uint", "float"))


def weights_at(rows: Rows, names: tuple[str, ...]) -> Ints:
    """Return each row's number, or the length of its list. Null weighs nothing."""
    values = values_at(rows.batch, names)
    if arrays.is_list(values.type):
        numbers = np.diff(arrays.offsets_of(values))
    elif pa.types.is_floating(values.type):
        floats = arrays.bytes_of(values).view(f"<f{values.type.byte_width}").astype(np.float64)
        floats[~arrays.valid_mask(values)] = 0
        _refuse(rows, names, floats < 0, "negative")
        _refuse(rows, names, ~(floats <= _HEAVIEST_FLOAT), f"NaN or above {_HEAVIEST_FLOAT:g}")
        numbers = np.rint(floats * PER_UNIT).astype(np.int64)
    else:
        numbers = arrays.bytes_of(values).view(str(values.type))
    weights = numbers.astype(np.int64) * arrays.valid_mask(values)
    _refuse(rows, names, weights < 0, "negative")
    return weights


def _refuse(rows: Rows, names: tuple[str, ...], is_wrong: Mask, problem: str) -> None:
    if is_wrong.any():
        place, shown = rows.place(int(is_wrong.argmax())), storage.show(rows.file.path)
        path = ".".join(names)
        message = f"{place}: `{path}` is {problem}, which --balance cannot add up."
        fix = f"Leave such rows out with --where. {ROWS_FROM_ZERO}"
        raise DataError(message, fix, code="bad-row", path=shown, column=path)


def text_column(flag: str, name: str, data: Dataset) -> str:
    """Return the column that `--text-column` names. Raises UsageError unless it holds text."""
    types = data.columns.columns
    if (column := Columns(data.options).resolve(name, types)) not in types:
        if name != Options.text_column:
            raise unknown_column("--text-column", name, data.column_names)
        raise UsageError(
            f"{flag} reads the column `{name}`, which no source has.",
            "Name the column with --text-column, or join several with --add. The columns are: "
            f"{listed(data.column_names, 60)}.",
            column=name,
        )
    require_text(flag, column, types[column])
    return column


def require_text(flag: str, column: str, kind: DataType) -> None:
    if kind.name in ("string", "large_string", "null"):
        return
    fix = "Name another column, or make one with --add or --map."
    if kind.name == "json":
        pin = shell.flag("--type", f"{column}=string")
        fix = f"To leave out the rows that have anything else there, add {pin} --on-error skip."
    raise UsageError(f"{flag} needs text, and `{column}` is {kind}.", fix, column=column)
