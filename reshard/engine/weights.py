"""What each row weighs, where shards are balanced by something other than their rows."""

import numpy as np
import pyarrow as pa

from reshard import storage
from reshard.columnar import arrays
from reshard.columnar.arrays import Ints
from reshard.engine.paths import values_at
from reshard.engine.rows import Mask, Rows
from reshard.errors import DataError
from reshard.formats.rejects import ROWS_FROM_ZERO
from reshard.model.schema import DataType

PER_UNIT = 1000  # Weights are integers, so that their sums are exact. A float is scaled by this.
_HEAVIEST_FLOAT = 1e12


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
