"""`--type PATH=image|audio|video|label` gives plain values a Hugging Face feature."""

from collections.abc import Callable, Iterator
from dataclasses import field
from typing import Any

import pyarrow as pa

from reshard.columnar import arrays
from reshard.columnar.conform import conform
from reshard.columnar.json_text import as_plain_text
from reshard.columnar.labels import MOST_CLASSES
from reshard.columnar.media import cells_of, holds_media
from reshard.columnar.nested import arrays_at
from reshard.columnar.types import to_arrow
from reshard.engine.column_reading import ColumnReading, readings_of, survey
from reshard.engine.rows import Context, Rows
from reshard.engine.step import ColumnStep, Dataset, Preparing, StepResult
from reshard.errors import DataError, UsageError
from reshard.formats.features import declared_type
from reshard.model import shell
from reshard.model.columns import Columns, column_of, unknown_column
from reshard.model.frozen import frozen
from reshard.model.schema import DataType, child_path, struct
from reshard.model.tasks import Report
from reshard.model.units import MIB
from reshard.steps.columns.media import EmbedMedia
from reshard.steps.select.check_media import CheckMedia

MOST_NAME_CHARACTERS = 8 * MIB  # Every shard's footer holds all the names of a label.
_TASKS_AT_ONCE = 128  # The driver holds the names that each of so many tasks has found.
_TEXTS, _BYTES = ("string", "large_string", "json", "null"), ("binary", "large_binary")


@frozen
class SetFeatures(ColumnStep):
    """It takes the columns that come from the sources, so that --where can use class names."""

    name = "type"
    uses_origin = False

    before: dict[str, DataType] = field(default_factory=dict)  # The columns that it changes.
    after: dict[str, DataType] = field(default_factory=dict)

    def prepare(self, data: Dataset) -> StepResult | Preparing:
        pins = self._pins(data)
        return self._applying(pins, data) if pins else StepResult()

    def _pins(self, data: Dataset) -> dict[str, str]:
        computed = {column for column, _ in data.options.add}
        present = data.columns.columns.keys() - computed
        pins = Columns(data.options).features
        return {path: pin for path, pin in pins.items() if column_of(path, present) in present}

    def _applying(self, pins: dict[str, str], data: Dataset) -> StepResult:
        columns, kinds = data.columns.columns, dict(data.columns.walk())
        features = {}
        for given, pin in pins.items():
            if (path := given) not in kinds:
                raise unknown_column("--type", path, list(kinds))
            while kinds[path].item and not kinds[path].feature:
                path += "[]"
            if feature := _feature(path, kinds[path], pin, data):
                features[path] = feature
        before = {name: columns[name] for name in (column_of(path, columns) for path in features)}
        after = {name: _with_features(kind, name, features) for name, kind in before.items()}
        output = {k: after.get(k, v) for k, v in data.output.fields}
        figures = {"columns": [column_of(path, columns) for path in pins]}
        step = SetFeatures(before, after)
        return StepResult(step, struct(columns | after), struct(output), figures=figures)

    def affects(self, file: object) -> bool:
        return bool(self.after)

    def apply(self, batches: Iterator[Rows], context: Context) -> Iterator[Rows]:
        converters = {k: _converter(self.before[k], kind) for k, kind in self.after.items()}
        for rows in batches:
            for name, convert in converters.items():
                values = conform(rows.batch.column(name), to_arrow(self.before[name]))
                rows = rows.with_column(name, convert(values))
            yield rows


@frozen
class SetComputedFeatures(SetFeatures):
    """It takes the columns that --add and --map make."""

    def prepare(self, data: Dataset) -> Preparing:
        columns, options = data.columns.columns, data.options
        counts = (count for count in data.catalog.counts if "source" not in count.figures)
        done = {name for c in counts if c.step == self.name for name in c.figures["columns"]}
        named = data.column_names
        pins = {}
        for path, pin in Columns(options).features.items():
            column = column_of(path, named)
            if column in columns and column not in done:
                pins[path] = pin
            elif column not in {*named, *done} and data.is_whole_job:
                raise unknown_column("--type", path, named)
        if not pins:
            return StepResult()
        result = self._applying(pins, data)
        assert isinstance(result.step, SetFeatures)
        if not (media := {k: v for k, v in result.step.after.items() if holds_media(v)}):
            return result
        data = yield result
        data = yield EmbedMedia(media).prepare(data)
        return CheckMedia(media).prepare(data) if options.check_media else StepResult()


def _feature(path: str, kind: DataType, pin: str, data: Dataset) -> DataType | None:
    """Return the type that the values get, or None if they have the feature already."""
    name = "ClassLabel" if pin == "label" else pin.title()
    if kind.feature_name == name:
        return None
    if pin == "label":
        if kind.name in (*_TEXTS, "bool") or kind.name.startswith(("int", "uint")):
            return declared_type({"_type": name, "names": _class_names(path, kind, data)})
        wanted = "text, integers or booleans"
    else:
        is_cell = kind.fields and kind.columns.keys() <= {"bytes", "path"}
        allowed = {"bytes": (*_BYTES, "null"), "path": _TEXTS}
        if kind.name in (*_TEXTS, *_BYTES) or (
            is_cell and all(child.name in allowed[key] for key, child in kind.fields)
        ):
            return declared_type({"_type": name})
        wanted = "paths or bytes"
    message = f"{shell.flag('--type', f'{path}={pin}')} needs {wanted}, and `{path}` is {kind}."
    raise UsageError(message, "Name another column, or convert this one with --add.", column=path)


def _with_features(kind: DataType, path: str, features: dict[str, DataType]) -> DataType:
    fields = ((k, _with_features(v, child_path(path, k), features)) for k, v in kind.fields)
    item = kind.item and _with_features(kind.item, f"{path}[]", features)
    return features.get(path) or kind.but(fields=tuple(fields), item=item)


def _converter(before: DataType, after: DataType) -> Callable[[pa.Array], pa.Array]:
    target = to_arrow(after)
    if before == after:
        return lambda values: values
    if after.is_media:
        return lambda values: _cells(values, before, target)
    if after.feature:
        import pyarrow.compute as pc  # It is slow to import.

        names = pa.array(after.feature["names"], pa.string())
        return lambda values: pc.index_in(_texts(values, before), names).cast(target)
    if before.item and after.item:
        convert = _converter(before.item, after.item)
        return lambda lists: arrays.with_children(
            lists, target, [convert(arrays.items_of(lists)[1])]
        )
    converters = [_converter(kind, after.columns[name]) for name, kind in before.fields]
    return lambda values: arrays.with_children(
        values, target, [f(child) for f, child in zip(converters, values.flatten(), strict=True)]
    )


def _texts(values: pa.Array, kind: DataType) -> pa.Array:
    return as_plain_text(values) if kind.name == "json" else values.cast(pa.string())


def _cells(values: pa.Array, kind: DataType, target: pa.DataType) -> pa.Array:
    if kind.fields or kind.name == "null":
        return conform(values, target)
    if kind.name not in _BYTES:
        return cells_of(_texts(values, kind))
    data, paths = values.cast(pa.binary()), pa.nulls(len(values), pa.string())
    is_null = arrays.from_numpy(~arrays.valid_mask(values))
    return pa.StructArray.from_arrays([data, paths], fields=list(target), mask=is_null)


def _class_names(path: str, kind: DataType, data: Dataset) -> list[str]:
    """Find the distinct values of all splits. Integers are sorted as numbers."""
    column = column_of(path, data.columns.columns)
    readings = [
        each for split in data.catalog.splits for each in readings_of(data, split, [column])
    ]
    names: set[str] = set()
    for start in range(0, len(readings), _TASKS_AT_ONCE):
        own = readings[start : start + _TASKS_AT_ONCE]
        names.update(*survey(data, "read labels", own, find_names, path))
        _refuse_too_many(names, path)
    if not names:
        message = f"`{path}` holds only nulls, so it has no class names."
        raise DataError(message, "Name another column.", code="unsupported-type", column=path)
    key: Callable[[str], Any] = int if "int" in kind.name else str
    return sorted(names, key=key)


def find_names(reading: ColumnReading, path: str, report: Report) -> list[str]:
    names = set[str]()
    ((column, kind),) = reading.selection.schemas.output.fields
    for rows in reading.rows(report):
        for leaf in arrays_at(rows.batch.column(0), kind, column, lambda own, _: own == path):
            count = len(names)
            names.update(_texts(leaf.values, leaf.kind).drop_null().unique().to_pylist())
            if len(names) > count:
                _refuse_too_many(names, path)
    return sorted(names)


def _refuse_too_many(names: set[str], path: str) -> None:
    if len(names) > MOST_CLASSES or sum(map(len, names)) > MOST_NAME_CHARACTERS:
        raise DataError(
            f"`{path}` has too many distinct values for a label: the limits are {MOST_CLASSES:,} "
            f"names and {MOST_NAME_CHARACTERS:,} characters in all.",
            "Leave out its --type, so that it keeps its values.",
            code="unsupported-type",
            column=path,
        )
