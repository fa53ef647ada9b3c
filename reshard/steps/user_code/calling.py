"""Calling the user's function on one batch, and turning what it returns into columns."""

import functools
import operator
import os
import pickle
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import pyarrow as pa

from reshard.caching.dependencies import Observer
from reshard.columnar import arrays
from reshard.columnar.conform import conform
from reshard.columnar.types import Unsupported, storable, to_arrow
from reshard.engine.pil_images import with_jpegs
from reshard.engine.python_values import Column, from_python, to_python
from reshard.engine.rows import Context, Rows
from reshard.engine.segments import read_shared
from reshard.engine.step import UserStep
from reshard.errors import Finding, UsageError
from reshard.model import serial
from reshard.model.schema import NULL, DataType
from reshard.model.units import counted, listed
from reshard.steps.user_code.loading import Code, load
from reshard.steps.user_code.running import FunctionFailed

_OUR_FOLDER = os.path.dirname(__file__) + os.sep
_TYPES = b"reshard.types"


class UserFunction:
    """A step's function, which is loaded when it is first called."""

    def __init__(self, step: UserStep, context: Context) -> None:
        self._path, self._name = step.code_path, step.function.name
        self._types, self._takes_arrow = step.columns.columns, step.format == "arrow"
        self._observer = context.memo.observer(_code_at(self._path).search_path)

    def verdicts(self, rows: Rows) -> pa.RecordBatch:
        """Call a --filter. Raises FunctionFailed for a fault that may lie with one row."""
        batch = rows.batch
        result, _ = self._call(batch)
        values = result.to_pylist() if isinstance(result, (pa.Array, pa.ChunkedArray)) else result
        fix = "It gets many rows at once, so return a list with True or False for each of them."
        if not _is_sequence(values):
            raise UsageError(f"{self._name} returned {type(result).__name__}, and not a list.", fix)
        values = values.tolist() if hasattr(values, "tolist") else list(values)
        if len(values) != batch.num_rows:
            counts = f"{counted(len(values), 'value')} for {counted(batch.num_rows, 'row')}"
            raise UsageError(f"{self._name} returned {counts}.", fix)
        for value in values:
            if not isinstance(value, (bool, np.bool_)):
                message = f"{self._name} returned {type(value).__name__} for a row, and not a bool."
                raise UsageError(message, fix)
        return pa.record_batch({"keep": arrays.from_numpy(np.array(values, np.bool_))})

    def _call(self, batch: pa.RecordBatch) -> tuple[Any, dict[str, list[Any]]]:
        """Return what the function returns, and the Python values that it was given."""
        lists = {} if self._takes_arrow else {k: self._values(batch, k) for k in self._types}
        # The function gets copies of the lists, since it may change them.
        given = {name: list(values) for name, values in lists.items()}
        function = _loaded(self._path, self._name, self._observer)
        argument = pa.Table.from_batches([batch]) if self._takes_arrow else given
        try:
            with _watched(self._observer):
                result = function(argument)
        except (MemoryError, KeyboardInterrupt):
            raise
        except BaseException as error:
            reason = f"raised {type(error).__name__}"
            raise FunctionFailed(reason, _first_line(error), _trace(error)) from None
        return result, lists

    def columns(self, rows: Rows) -> pa.RecordBatch:
        """Call a --map. Raises FunctionFailed for a fault that may lie with one row."""
        batch = rows.batch
        result, lists = self._call(batch)
        media = {
            id(cell): self._types[name]
            for name, cells in lists.items()
            if self._types[name].is_media
            for cell in cells
            if cell
        }
        columns = {}
        for name, values in self._by_name(result).items():
            if name in lists and _is_unchanged(values, lists[name], self._types[name]):
                columns[name] = self._types[name], batch.column(name)
                continue
            try:
                columns[name] = self._column(name, values, media, batch)
            except Unsupported as error:
                reason = f"returned a value for `{name}` that cannot be stored"
                raise FunctionFailed(reason, f"`{error.path}` {error}") from None
        if len({len(values) for _, values in columns.values()}) > 1:
            lengths = listed([f"`{name}` has {len(v):,}" for name, (_, v) in columns.items()])
            raise UsageError(
                f"{self._name} returned columns of different lengths: {lengths}.",
                "To change the number of rows, return only the columns that have the new number.",
            )
        types = serial.encode([kind for kind, _ in columns.values()])
        return pa.record_batch({k: v for k, (_, v) in columns.items()}, metadata={_TYPES: types})

    @staticmethod
    def columns_in(returned: pa.RecordBatch) -> dict[str, Column]:
        """Return each column of a batch from `columns`, with its type."""
        types = serial.decode(list[DataType], returned.schema.metadata[_TYPES])
        return {
            name: (kind, conform(returned[name], to_arrow(kind)))
            for name, kind in zip(returned.schema.names, types, strict=True)
        }

    def _values(self, batch: pa.RecordBatch, name: str) -> list[Any]:
        try:
            return to_python(batch.column(name), self._types[name])
        except (OverflowError, ValueError) as error:
            reason = f"needs --map-format arrow for `{name}`, whose value Python cannot hold"
            raise FunctionFailed(reason, _summary(error)) from None

    def _by_name(self, result: Any) -> Mapping[str, Any]:
        if _is_from_pandas(result, "DataFrame"):
            pairs = list((result.reset_index() if any(result.index.names) else result).items())
        elif isinstance(result, Mapping):
            pairs = list(result.items())
        elif hasattr(result, "__arrow_c_stream__"):  # It is a table, such as pyarrow's or polars'.
            table = pa.table(result)
            pairs = list(zip(table.column_names, table.columns, strict=True))
        else:
            raise UsageError(
                f"{self._name} returned {type(result).__name__}, and not columns by name.",
                'Return a dict of lists, such as {"text": [...]}.',
            )
        names = [name for name, _ in pairs]
        if len({name for name in names if isinstance(name, str)}) < len(names):
            message = f"{self._name} returned columns named {listed(list(map(repr, names)))}."
            raise UsageError(message, "Give each column a name of its own, as text.")
        return dict(pairs)

    def _column(
        self, name: str, values: Any, media: dict[int, DataType], batch: pa.RecordBatch
    ) -> Column:
        """`media` has the type of each media cell that the function got, by the cell's `id`."""
        earlier = self._types.get(name, NULL)
        if isinstance(values, pa.ChunkedArray):
            # pyarrow cannot combine no chunks at all if their type holds JSON text.
            values = values.combine_chunks() if len(values) else pa.nulls(0, values.type)
        if _is_from_pandas(values, "Series"):  # pandas marks a missing value with NaN.
            pairs = zip(values.array, values.isna(), strict=True)
            values = [None if is_missing else value for value, is_missing in pairs]
        if isinstance(values, np.ma.MaskedArray):
            values = values.tolist()
        if isinstance(values, pa.Array):
            is_same = values.type == to_arrow(earlier)
            kind = earlier if is_same else storable(values.type, name, lambda *_: None)
        elif not _is_sequence(values):
            raise UsageError(
                f"{self._name} returned {type(values).__name__} for `{name}`, and not a list.",
                "It gets many rows at once, so return a list with a value for each of them.",
            )
        else:
            # A media cell that comes back under another name is still media.
            moved = (media[id(value)] for value in values if id(value) in media) if media else ()
            expected = next(iter(moved), earlier)
            cells = batch.column(name) if earlier.feature_name == "Image" else None
            kind, values = from_python(with_jpegs(list(values), cells), expected, name)
        return kind, conform(values, to_arrow(kind))


def _is_unchanged(returned: Any, given: list[Any], kind: DataType) -> bool:
    """Return whether a column of immutable values came back as the very objects that were given."""
    if kind.item or kind.fields or kind.name == "json" or type(returned) is not list:
        return False
    return len(returned) == len(given) and all(map(operator.is_, returned, given))


def _is_sequence(values: Any) -> bool:
    is_sized = hasattr(values, "__len__") and getattr(values, "ndim", 1) > 0
    return is_sized and not isinstance(values, (str, bytes, Mapping, set, frozenset))


def _is_from_pandas(value: Any, class_name: str) -> bool:
    """Only the user's code imports pandas, so it may not be installed."""
    return isinstance(value, getattr(sys.modules.get("pandas"), class_name, ()))


def _watched(observer: Observer | None) -> AbstractContextManager[None]:
    return observer.watching() if observer else nullcontext()


def _code_at(path: str) -> Code:
    code: Code = pickle.loads(read_shared(path))
    return code


@functools.lru_cache(maxsize=1)
def _loaded(code_path: str, name: str, observer: Observer | None) -> Callable[[Any], Any]:
    """A worker loads the function once, since its module may load a model."""
    code = _code_at(code_path)
    try:
        with _watched(observer):
            function: Callable[[Any], Any] | None = load(code)
    except (Exception, SystemExit) as error:
        message = f"{name} cannot be loaded: {_summary(error)}."
        fix = "Correct it, and install what it imports wherever tasks run."
        finding = Finding("usage", "error", message, fix, traceback=_trace(error))
        raise UsageError.of([finding]) from None
    if not callable(function):
        raise UsageError(f"{name} is not a function.", "Check its name.")
    if observer and (paths := getattr(function, "reads", None)) is not None:
        observer.declare([paths] if isinstance(paths, (str, os.PathLike)) else paths)
    return function


def _summary(error: BaseException) -> str:
    return f"{type(error).__name__}: {_first_line(error)}".removesuffix(": ")


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")[:300]


def _trace(error: BaseException) -> str:
    """Return the traceback from the user's own code onwards."""
    frame = error.__traceback__
    while frame and frame.tb_frame.f_code.co_filename.startswith(_OUR_FOLDER):
        frame = frame.tb_next
    return "".join(traceback.format_exception(type(error), error, frame)).rstrip()
