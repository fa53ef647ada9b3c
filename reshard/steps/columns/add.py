"""`--add NAME=SQL` computes a column, or replaces the one that has that name."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import pyarrow as pa

from reshard.columnar.conform import conform
from reshard.columnar.json_text import as_plain_text
from reshard.columnar.types import Unsupported, storable, to_arrow
from reshard.engine.rows import Context, Rows, by_halves
from reshard.engine.step import ColumnStep, Dataset, StepResult
from reshard.errors import UsageError
from reshard.model.columns import Columns, sql_names
from reshard.model.frozen import frozen
from reshard.model.options import Options
from reshard.model.schema import NULL, STRING, DataType, struct


@frozen
class Add(ColumnStep):
    """A row on which the expression fails, as a CAST may, is a bad row."""

    name = "add"
    libraries = ("polars",)

    column: str
    expression: str
    columns: DataType = NULL  # The columns before this step.
    type: DataType = NULL
    seen_as: DataType = NULL  # See `Expression`.

    def reads(self) -> list[str]:
        return sql_names(self.expression)

    def replaces(self) -> list[str]:
        return [self.column]

    def prepare(self, data: Dataset) -> StepResult:
        step = replace(self, columns=data.columns)
        copied = step._copied(data.options)
        kind, seen_as = (data.columns.columns[copied], NULL) if copied else step._types(data)
        made = {self.column: kind}
        columns, output = data.columns.columns, data.output.columns
        step = replace(step, type=kind, seen_as=seen_as)
        figures = {"column": self.column}
        return StepResult(step, struct(columns | made), struct(output | made), figures=figures)

    def apply(self, batches: Iterator[Rows], context: Context) -> Iterator[Rows]:
        from reshard.steps.sql.expressions import CannotEvaluate  # polars is slow to import.

        def reject(row: Rows, error: CannotEvaluate) -> None:
            context.reject(row, 0, f"--add cannot compute `{self.column}`", str(error))

        compute = self._computation(context.selection.options)
        for rows in batches:
            for part, values in by_halves(rows, compute, CannotEvaluate, reject):
                yield part.with_column(self.column, values)

    def _copied(self, options: Options) -> str | None:
        """Return the column that the expression merely names. Its copy keeps its exact type."""
        names, columns = sql_names(self.expression), self.columns.columns
        if len(names) != 1 or self.expression.strip() not in (names[0], f'"{names[0]}"'):
            return None
        name = Columns(options).resolve(names[0], columns)
        return name if name in columns else None

    def _seen_columns(self) -> DataType:
        """A JSON column is seen as text in which a string has no quotes, as CAST would give it."""
        return struct({k: STRING if v.name == "json" else v for k, v in self.columns.fields})

    def _types(self, data: Dataset) -> tuple[DataType, DataType]:
        """Return the type of the result, and the `seen_as` of the expression."""
        from reshard.steps.sql.expressions import Expression

        flag = f"--add {self.column}"
        expression = Expression(flag, self.expression, data.options, self._seen_columns())
        result = expression.prepare(data)
        try:
            kind = _with_small_offsets(storable(result, self.column, lambda *_: None))
        except Unsupported as error:
            raise UsageError(f"The result of {flag} {error}.", "CAST it to another type.") from None
        return kind, expression.seen_as

    def _computation(self, options: Options) -> Callable[[Rows], pa.Array]:
        from reshard.steps.sql.expressions import Expression

        if copied := self._copied(options):
            return lambda rows: rows.batch.column(copied)
        expression = Expression(
            "--add", self.expression, options, self._seen_columns(), self.seen_as
        )
        types, target = self.columns.columns, to_arrow(self.type)
        named = {Columns(options).resolve(word, types) for word in self.reads()}
        json_columns = [name for name in named if types.get(name, NULL).name == "json"]

        def compute(rows: Rows) -> pa.Array:
            for name in json_columns:
                rows = rows.with_column(name, as_plain_text(rows.batch.column(name)))
            return conform(expression.evaluate(rows.batch, len(rows)), target)

        return compute


def _with_small_offsets(kind: DataType) -> DataType:
    """polars gives every string and list 64-bit offsets, where loaders expect the usual types."""
    return kind.but(
        name=kind.name.removeprefix("large_"),
        fields=tuple((name, _with_small_offsets(child)) for name, child in kind.fields),
        item=kind.item and _with_small_offsets(kind.item),
    )
