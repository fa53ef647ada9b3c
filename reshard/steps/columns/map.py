"""`--map` runs the user's function on batches of rows, as `datasets.map(batched=True)` does."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from reshard.columnar.media import holds_media
from reshard.columnar.widen import Conflict
from reshard.engine.merging import huge_integers, merged, with_type
from reshard.engine.rows import Context, Rows
from reshard.engine.step import ColumnStep, Counting, Dataset, Preparing, StepResult, UserStep
from reshard.errors import DataError, Finding
from reshard.model.frozen import frozen
from reshard.model.options import Inputs, Options
from reshard.model.schema import NULL, DataType, struct
from reshard.model.units import listed
from reshard.steps.columns.media import embedded
from reshard.steps.user_code.running import called, identities, shared_code


@dataclass
class Returned:
    """What one task saw the function return."""

    types: list[DataType] = field(default_factory=list)  # Each distinct set of columns and types.
    passed_on: list[str] = field(default_factory=list)  # Columns that some batch did not return.
    huge_integers: list[str] = field(default_factory=list)
    changes_count: bool = False


@frozen
class Map(UserStep, ColumnStep):
    name = "map"

    media_root: str | None = None

    @classmethod
    def identify(cls, options: Options, inputs: Inputs) -> Options:
        return replace(options, map=identities("--map", options.map, inputs.functions))

    def prepare(self, data: Dataset) -> Preparing:
        path = shared_code("--map", data.inputs.functions[self.index], self.function, data)
        step = replace(
            self, columns=data.columns, code_path=path, media_root=data.inputs.media_root
        )
        # The types are known only when every row is mapped.
        yield StepResult(step, output=struct({}), figures={"function": self.function.name})
        data = yield Counting(window=self.batch_size)
        seen = data.summaries(Returned)
        columns, splits = step._merged_columns(seen), data.catalog.splits
        if any(task.changes_count for task in seen):
            splits = {k: tuple(f.but(has_positions=False) for f in v) for k, v in splits.items()}
        findings = list(step._findings(columns, seen))
        return StepResult(MergedTypes(columns), columns, columns, splits, findings=findings)

    def apply(self, batches: Iterator[Rows], context: Context) -> Iterator[Rows]:
        from reshard.steps.user_code.calling import UserFunction

        function, context.summary = UserFunction(self, context), Returned()
        for rows, batch in called(batches, function.columns, self, context):
            yield from self._with_returned(rows, function.columns_in(batch), context)

    def _with_returned(
        self, rows: Rows, returned: dict[str, tuple[DataType, pa.Array]], context: Context
    ) -> Iterator[Rows]:
        seen, types = context.summary, struct({k: kind for k, (kind, _) in returned.items()})
        count = next((len(values) for _, values in returned.values()), len(rows))
        seen.types += [types] if types not in seen.types else []
        is_regrouped = count != len(rows)
        if not is_regrouped:
            seen.passed_on = sorted({*seen.passed_on, *(self.columns.columns.keys() - returned)})
            for name, (_, values) in returned.items():
                rows = rows.with_column(name, values)
        else:
            seen.changes_count = True
            # Which row gave which is unknown, so the new rows are spread over the old positions.
            positions = rows.positions[np.arange(count) * len(rows) // max(count, 1)]
            batch = pa.record_batch({name: values for name, (_, values) in returned.items()})
            rows = replace(rows, batch=batch, positions=positions)
        huge = (p for k, (kind, v) in returned.items() for p in huge_integers(v, kind, k))
        seen.huge_integers = sorted({*seen.huge_integers, *huge})
        media = {name: kind for name, kind in types.fields if holds_media(kind)}
        file = rows.file.but(has_positions=False) if is_regrouped else rows.file
        for part in embedded(replace(rows, file=file), media, self.media_root, context):
            yield replace(part, file=rows.file)

    def _merged_columns(self, seen: list[Returned]) -> DataType:
        huge = {path for task in seen for path in task.huge_integers}
        before, columns = self.columns.columns, dict[str, DataType]()
        batches = [kind.columns for task in seen for kind in task.types]
        if not any(task.changes_count for task in seen):
            columns = dict.fromkeys(before, NULL)
        returned = {name for batch in batches for name in batch}
        passed_on = {name for task in seen for name in task.passed_on}
        batches += [{k: v for k, v in before.items() if k in passed_on & (returned | set(columns))}]
        try:
            for name, kind in (pair for batch in batches for pair in batch.items()):
                columns[name] = merged(columns.get(name, NULL), kind, name, huge)
        except Conflict as conflict:
            raise DataError(
                f"{self.function.name} returned `{conflict.path}` as {conflict.one} in one batch "
                f"and as {conflict.other} in another, and no one type holds both exactly.",
                "Return the same type for every row.",
                code="schema-drift",
                column=conflict.path,
            ) from None
        return struct({k: before.get(k, NULL) if v == NULL else v for k, v in columns.items()})

    def _findings(self, columns: DataType, seen: list[Returned]) -> Iterator[Finding]:
        name, before = self.function.name, dict(self.columns.walk())
        if lost := [f"`{k}`" for k in self.columns.columns if k not in columns.columns]:
            message = (
                f"{name} changes the number of rows, so only the columns that it returns are kept, "
                f"and not {listed(lost)}."
            )
            fix = "To drop rows and keep their columns, use --filter."
            yield Finding("dropped-columns", "note", message, fix)
        for path, kind in columns.walk():
            if kind.name == "json" and before.get(path) != kind:
                decodes = (kind.feature or {}).get("decode")
                message = (
                    f"{name} returns values for `{path}` that no one column type holds, so they "
                    "are kept as exact JSON text"
                    + (", which loads as those values." if decodes else ".")
                )
                fix = "" if decodes else "Parse it with json.loads."
                yield Finding(
                    "mixed-types", "note" if decodes else "warning", message, fix, column=path
                )


@frozen
class MergedTypes(ColumnStep):
    """It follows each `Map`, and gives every stored batch the columns and types of the whole."""

    uses_origin = False

    columns: DataType

    def compute(self, rows: Rows, context: Context) -> Rows:
        found = dict(zip(rows.batch.schema.names, rows.batch.columns, strict=True))
        columns = {
            k: with_type(found.get(k, pa.nulls(len(rows))), v) for k, v in self.columns.fields
        }
        return replace(rows, batch=pa.record_batch(columns))
