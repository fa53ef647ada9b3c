"""`--where` keeps the rows for which a condition is true. It changes no value."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from reshard import storage
from reshard.columnar import arrays
from reshard.engine.rows import Context, Mask, Rows, by_halves
from reshard.engine.step import Dataset, SelectStep, StepResult
from reshard.errors import UsageError
from reshard.model.columns import sql_names
from reshard.model.frozen import frozen
from reshard.model.schema import NULL, DataType


@frozen
class Where(SelectStep):
    name = "where"
    uses_origin = False
    libraries = ("polars",)

    condition: str
    columns: DataType = NULL
    seen_as: DataType = NULL  # See `Expression`.

    def reads(self) -> list[str]:
        return sql_names(self.condition)

    def prepare(self, data: Dataset) -> StepResult:
        from reshard.steps.sql.expressions import Expression  # polars is slow to import.

        expression = Expression("--where", self.condition, data.options, data.columns)
        result = expression.prepare(data)
        if result not in (pa.bool_(), pa.null()):
            message = f"--where gives {str(result).removeprefix('large_')}, not true or false."
            raise UsageError(message, 'Write a condition, such as "score > 0.5".')
        return StepResult(Where(self.condition, data.columns, expression.seen_as))

    def apply(self, batches: Iterator[Rows], context: Context) -> Iterator[Rows]:
        """A row is left out if the condition is null, as in SQL, and is bad if it overflows."""
        from reshard.steps.sql.expressions import CannotEvaluate, Expression, Overflow

        options = context.selection.options
        expression = Expression("--where", self.condition, options, self.columns, self.seen_as)

        def verdicts(rows: Rows) -> Mask:
            result = expression.evaluate(rows.batch, len(rows)).cast(pa.bool_())
            return arrays.bytes_of(result).astype(np.bool_) & arrays.valid_mask(result)

        def reject(row: Rows, error: Overflow) -> None:
            context.reject(row, 0, f"--where cannot be computed, since {error}")

        for rows in batches:
            try:
                parts = list(by_halves(rows, verdicts, Overflow, reject))
            except CannotEvaluate as error:
                path = storage.show(rows.file.path)
                message = f"--where cannot be evaluated on {path}: {error}."
                fix = "Use TRY_CAST where a value may not convert."
                raise UsageError(message, fix, path=path) from None
            yield from (part.only(keep) for part, keep in parts)
