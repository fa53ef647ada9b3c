"""What each row weighs, where shards are balanced by something other than their rows."""

import numpy as np
import pyarrow as pa

from reshard import storage
from reshard.columnar import arrays
from reshard.columnar.arrays import Ints
from reshard.engine.paths import find_path, values_at
from reshard.engine.step import Mask, Preparation, Rows
from reshard.errors import DataError, Finding, UsageError
from reshard.formats.rejects import ROWS_FROM_ZERO
from reshard.model.columns import Columns
from reshard.model.packing import INPUT_IDS
from reshard.model.schema import DataType
from reshard.model.units import listed

PER_UNIT = 1000  # Weights are integers, so that their sums are exact. A float is scaled by this.
_HEAVIEST_FLOAT = 1e12


def can_weigh(kind: DataType) -> bool:
    return bool(kind.item) or kind.name.startswith(("int", "uint", "float"))


def check_weight_column(path: str, work: Preparation) -> None:
    options, present = work.options, work.columns.columns
    step = "--pack" if options.pack else "--tokenize" if options.tokenize else None
    if step and Columns(options).path_names(path, present)[0] not in present:
        raise UsageError(
            f"--balance applies to the rows after {step}, which have no column `{path}`.",
            f"Use --balance {INPUT_IDS} for equal tokens. The columns are: "
            f"{listed([*present], 60)}.",
            column=path,
        )
    if not can_weigh(kind := find_path("--balance", path, work)[1]):
        raise UsageError(
            f"--balance needs numbers or lists, and `{path}` is {kind}.",
            "Name a column of durations, token counts or token ids, or use --balance bytes.",
            column=path,
        )
    if kind.name.startswith("float"):
        message = f"`{path}` holds floats, so the totals that are shown are 1,000 times its values."
        work.note(Finding("float-weights", "note", message, column=path))
    if kind.feature_name == "ClassLabel":
        message = f"--balance adds up the class numbers in `{path}`, and does not even out classes."
        fix = "To mix the classes in every shard, use --shuffle instead."
        work.note(Finding("class-label", "warning", message, fix, column=path))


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
