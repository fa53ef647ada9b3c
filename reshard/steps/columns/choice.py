"""Choosing the columns that are written."""

from collections.abc import Iterator

from reshard.engine.rows import Context, Rows
from reshard.engine.step import ColumnStep, Dataset, StepResult
from reshard.errors import DataError, Finding
from reshard.model import shell
from reshard.model.catalog import SourceFile
from reshard.model.columns import Columns, unknown_column
from reshard.model.frozen import frozen
from reshard.model.options import Options
from reshard.model.schema import MAX_COLUMNS, STRING, DataType, struct

MAX_FIELDS = 50_000
# pyarrow's dataset reader, which `load_dataset` uses, adds columns of these names to every file.
RESERVED = ("__filename", "__fragment_index", "__batch_index", "__last_in_fragment")


@frozen
class ChoosingStep(ColumnStep):
    """It only says which columns are written, so later steps can still consult the others."""

    keeps_values = True
    uses_origin = False

    def affects(self, file: SourceFile) -> bool:
        return False

    def compute(self, rows: Rows, context: Context) -> Rows:
        return rows


@frozen
class ChooseColumns(ChoosingStep):
    name = "columns"

    def prepare(self, data: Dataset) -> StepResult:
        options, types = data.options, data.columns.columns
        _check_names(options, data.column_names)
        renaming = Columns(options)
        order = [renaming.resolve(name, types) for name in options.columns] or list(types)
        order += [name for name in data.catalog.options.needs.passed_on if name in types]
        dropped = {renaming.resolve(name, types) for name in options.drop_columns}
        output = struct({name: types[name] for name in order if name not in dropped})
        if not output.fields:
            fix = "Keep at least one." if types or options.drop_columns else "Check the source."
            raise DataError("There are no columns to write.", fix, code="empty-file")
        _refuse_too_wide(output)
        _refuse_reserved(output)
        if not options.compat:
            return StepResult(self, output=output)
        return StepResult(
            self, output=_for_old_readers(output), findings=[*_compat_warnings(output)]
        )


def _check_names(options: Options, names: list[str]) -> None:
    renaming = Columns(options)
    for flag, chosen in (("--columns", options.columns), ("--drop-columns", options.drop_columns)):
        for name in chosen:
            if renaming.resolve(name, names) not in names:
                raise unknown_column(flag, name, names)


def _refuse_reserved(output: DataType) -> None:
    if names := [name for name in output.columns if name in RESERVED]:
        flags = []
        for name in names:
            new = name.lstrip("_")
            while new in output.columns:
                new += "_"
            flags.append(shell.flag("--rename", f"{name}={new}"))
        raise DataError(
            f"load_dataset cannot read a column named `{'` or `'.join(names)}`, "
            "because pyarrow uses that name itself.",
            f"Add {' '.join(flags)} or leave the column out with --drop-columns.",
            code="unsupported-type",
            column=names[0],
        )


def _refuse_too_wide(output: DataType) -> None:
    if (count := len(output.fields)) > MAX_COLUMNS:
        message = f"The sources have {count:,} columns, and the limit is {MAX_COLUMNS:,}."
        raise DataError(message, "Choose some with --columns.", code="unsupported-type")
    widths = {name: 1 + sum(1 for _ in kind.walk()) for name, kind in output.fields}
    if (total := sum(widths.values())) > MAX_FIELDS:
        name = max(widths, key=widths.__getitem__)
        pin = shell.flag("--type", f"{name}=json")
        raise DataError(
            f"The sources have {total:,} fields at all depths, and the limit is {MAX_FIELDS:,}. "
            f"`{name}` has the most.",
            f"Use --drop-columns, or keep JSON as text with {pin}.",
            code="unsupported-type",
            column=name,
        )


def _for_old_readers(kind: DataType) -> DataType:
    if kind.name == "json":
        return STRING
    fields = tuple((name, _for_old_readers(child)) for name, child in kind.fields)
    if not kind.item:
        return kind.but(fields=fields)
    is_plain = kind.item.name != "struct" or kind.item.feature
    return kind.but(
        name="list", item=_for_old_readers(kind.item), length=kind.length if is_plain else None
    )


def _compat_warnings(output: DataType) -> Iterator[Finding]:
    for path, kind in output.walk():
        if kind.name == "json":
            message = f"With --compat, `{path}` is a plain string column that holds JSON text."
            yield Finding(
                "mixed-types", "warning", message, "Parse it with json.loads.", column=path
            )
