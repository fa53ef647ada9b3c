"""The SQL expressions of `--where` and `--add`. polars sees only the columns that they name."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import polars as pl
import pyarrow as pa

from reshard.columnar.conform import conform
from reshard.columnar.types import to_arrow
from reshard.engine.column_reading import ColumnReading, readings_of, survey
from reshard.engine.paths import type_at
from reshard.engine.step import Dataset
from reshard.errors import UsageError
from reshard.formats.base import first_line
from reshard.formats.json import structs
from reshard.formats.json.convert import Misfit
from reshard.model.columns import Columns, sql_names
from reshard.model.options import Options
from reshard.model.schema import NULL, DataType, struct
from reshard.model.tasks import Report
from reshard.model.units import listed
from reshard.steps.sql.arithmetic import OVERFLOW, with_checked_integers
from reshard.steps.sql.class_names import with_class_numbers

_RESULT = "reshard result"
_FAILURES = (pl.exceptions.PolarsError, pl.exceptions.PanicException)
_QUOTED = re.compile(r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|`[^`]*`|--[^\n]*|/\*.*?\*/""", re.DOTALL)


class CannotEvaluate(Exception):
    """The expression fails on the values of some row. Its text says how."""


class Overflow(CannotEvaluate):
    """An integer result does not fit 64 bits."""


class Expression:
    """An expression whose value for a row depends on that row alone.

    JSON text is a plain string to it, except in the columns for which `seen_as` has structs.
    """

    def __init__(
        self, flag: str, text: str, options: Options, columns: DataType, seen_as: DataType = NULL
    ) -> None:
        self._flag, self._types = flag, columns.columns
        self.seen_as, renaming = seen_as, Columns(options)
        named = {word: renaming.resolve(word, self._types) for word in sql_names(text)}
        self._names = {word: name for word, name in named.items() if name in self._types}
        self._text = with_class_numbers(flag, text, self._type_at)
        self._checked_text = ""  # It is made once the types of the columns are final.

    def _type_at(self, words: list[str]) -> DataType | None:
        column, *fields = words[1:] if words[1:] and words[0] == "self" else words
        return type_at(self._types[self._names[column]], fields) if column in self._names else None

    def prepare(self, data: Dataset) -> pa.DataType:
        """As `check`. If it is not valid on JSON text, the text's objects are seen as structs."""
        all_names = data.column_names
        try:
            return self.check(all_names)
        except UsageError:
            named = {name: self._types[name] for name in self._names.values()}
            holding = {k: v for k, v in named.items() if _holds_json(v)}
            if not holding:
                raise
        self.seen_as = _with_structs(struct(holding), data)
        return self.check(all_names)

    def check(self, all_names: list[str]) -> pa.DataType:
        """Return the type of the result. Raises UsageError if the expression is not valid."""
        types = {name: to_arrow(self._types[name]) for name in self._names.values()}
        empty = pa.record_batch({name: pa.nulls(0, kind) for name, kind in types.items()})
        # Outside quotes, this word can only start a query on the rows that are read together.
        if re.search(r"(?i)\bselect\b", _QUOTED.sub(" ", self._text)):
            raise self._not_by_row()
        with self._explained(all_names):
            query = self._query(self._frame(empty, 0), self._text)
            # polars moves a slice ahead of an expression only if that goes row by row.
            if re.search(r"(?m)^\s*SLICE\[", query.slice(1, 1).explain()):
                raise self._not_by_row()
            query.collect()  # An error is best reported for the text as the user wrote it.
            return self._computed(self._frame(empty, 0)).type

    def evaluate(self, batch: pa.RecordBatch, rows: int) -> pa.Array:
        """Raises CannotEvaluate."""
        try:
            return self._computed(self._frame(batch, rows))
        except _FAILURES as error:
            if OVERFLOW.search(str(error)):
                cause = "an integer in it does not fit 64 bits"
                if "`u64`" in str(error):
                    cause += " without a sign"
                raise Overflow(cause) from None
            raise CannotEvaluate(first_line(Exception(error))) from None

    def _computed(self, frame: pl.LazyFrame) -> pa.Array:
        def type_of(text: str) -> pl.DataType | None:
            try:
                return self._query(frame.head(0), text).collect()[_RESULT].dtype
            except _FAILURES:
                return None

        self._checked_text = self._checked_text or with_checked_integers(self._text, type_of)
        return self._query(frame, self._checked_text).collect()[_RESULT].rechunk().to_arrow()

    def _frame(self, batch: pa.RecordBatch, rows: int) -> pl.LazyFrame:
        columns = {word: self._seen(batch, name) for word, name in self._names.items()}
        # With a column beside it, a constant has a value for each row.
        return pl.DataFrame(pa.table({"reshard row": pa.nulls(rows), **columns})).lazy()

    @staticmethod
    def _query(frame: pl.LazyFrame, text: str) -> pl.LazyFrame:
        return frame.sql(f'SELECT "reshard row", ({text}\n) AS "{_RESULT}" FROM self')

    def _seen(self, batch: pa.RecordBatch, name: str) -> pa.Array:
        kind = self._types[name]
        values = conform(batch.column(name), to_arrow(kind, plain_json=True))
        try:
            return structs.as_structs(values, kind, self.seen_as.columns.get(name, kind))
        except Misfit:
            raise CannotEvaluate(f"`{name}` holds text that is not valid JSON") from None

    @contextmanager
    def _explained(self, all_names: list[str]) -> Iterator[None]:
        try:
            yield
        except _FAILURES as error:
            if "GROUP BY" in str(error):
                raise self._not_by_row() from None
            reason = first_line(Exception(str(error).split("; valid columns")[0]))
            if isinstance(error, pl.exceptions.ColumnNotFoundError):
                fix = f"Put text in single quotes. The columns are: {listed(all_names, 60)}."
            else:
                named = dict.fromkeys(self._names.values())
                types = self._types | self.seen_as.columns
                paths = [path for name in named for path, _ in types[name].walk(name)]
                fix = "It takes a SQL expression; put text in single quotes."
                fix += f" Its columns have the fields {listed(paths, 30)}." if paths else ""
            raise UsageError(f"{self._flag} cannot be evaluated: {reason}.", fix) from None

    def _not_by_row(self) -> UsageError:
        message = f"{self._flag} looks at one row at a time, so it cannot aggregate or unnest."
        return UsageError(message, "Compare each row with constants, or use array_contains.")


def _holds_json(kind: DataType) -> bool:
    return kind.name == "json" or any(child.name == "json" for _, child in kind.walk())


def _with_structs(columns: DataType, data: Dataset) -> DataType:
    """Return these columns' types with structs in place of the JSON text that holds objects."""
    readings = [
        each for split in data.catalog.splits for each in readings_of(data, split, columns.columns)
    ]
    return structs.with_structs(columns, survey(data, "scan", readings, learn_fields))


def learn_fields(reading: ColumnReading, report: Report) -> dict[str, Any]:
    batches = (rows.batch for rows in reading.rows(report))
    return dict(structs.learn_fields(batches, reading.selection.schemas.output))
