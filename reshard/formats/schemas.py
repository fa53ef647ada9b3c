"""The type of a Parquet or Arrow file."""

from collections import Counter
from collections.abc import Callable

import pyarrow as pa

from reshard.columnar.types import Unsupported, storable
from reshard.errors import Finding
from reshard.formats.base import Description
from reshard.formats.extensions import OnLoss, as_period, with_extensions
from reshard.formats.features import stored_features, with_features
from reshard.formats.pandas_metadata import RangeIndex, period_units
from reshard.formats.refusals import unsupported
from reshard.model.catalog import SourceFile
from reshard.model.columns import Columns
from reshard.model.options import Options
from reshard.model.schema import NULL, DataType, struct

INT64 = DataType("int64")


def describe_type(
    file: SourceFile,
    schema: pa.Schema,
    options: Options,
    found: Description,
    index: RangeIndex | None = None,
    with_own_types: Callable[[DataType, OnLoss], DataType] = lambda kind, _: kind,
) -> DataType:
    """Find the file's type. `with_own_types` adds what the format knows and Arrow does not.

    A column that is not read gets the type null, so that it cannot cause a refusal.
    """
    changes: dict[str, list[tuple[str, str]]] = {}
    try:
        kind = _storable(schema, Columns(options), changes)
    except Unsupported as error:
        raise unsupported(file, error) from None
    losses: dict[str, tuple[str, str]] = {}

    def lost(path: str, source: str, lacking: str) -> None:
        losses[path] = (source, lacking)

    kind = with_own_types(_with_metadata(kind, schema, lost), lost)
    kind = with_features(kind, stored_features(schema), found.findings)
    for path, part in kind.walk():
        if path in losses:
            changes.pop(path, None)
            found.findings.append(_loss(path, part, *losses[path]))
        elif part.meaning and not part.feature:
            changes[path] = [(part.meaning, str(part))]
    for path, pairs in changes.items():
        for old, new in pairs:
            message = f"`{path}` is stored as {new} instead of {old}, with the same values."
            found.findings.append(Finding("unsupported-type", "note", message, column=path))
    if index:
        is_read = Columns(options).is_read(index.name)
        kind = struct(kind.columns | {index.name: INT64 if is_read else NULL})
        if is_read:
            message = f"The pandas index `{index.name}` is written as a column."
            found.findings.append(Finding("unsupported-type", "note", message, column=index.name))
    found.type = kind
    return kind


def with_leaves(kind: pa.DataType, changes: dict[pa.DataType, pa.DataType]) -> pa.DataType:
    """Return an Arrow type with some plain types replaced, in its structs and lists too."""
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(with_leaves(field.type, changes)) for field in kind])
    is_large = pa.types.is_large_list(kind)
    if is_large or pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        item = kind.value_field.with_type(with_leaves(kind.value_type, changes))
        return pa.large_list(item) if is_large else pa.list_(item, getattr(kind, "list_size", -1))
    return next((new for old, new in changes.items() if kind == old), kind)


def _storable(
    schema: pa.Schema, columns: Columns, changes: dict[str, list[tuple[str, str]]]
) -> DataType:
    """Raises Unsupported. `changes` gets the source's type and ours, where the two differ."""

    def changed(path: str, old: str, new: str) -> None:
        changes.setdefault(path, []).append((old, new))

    for name, count in Counter(schema.names).items():
        if count > 1 and columns.is_read(name):
            raise Unsupported(name, "appears twice")
    return struct(
        {
            field.name: storable(field.type, field.name, changed)
            if columns.is_read(field.name)
            else NULL
            for field in schema
        }
    )


def _with_metadata(kind: DataType, schema: pa.Schema, lost: OnLoss) -> DataType:
    columns, units = kind.columns, period_units(schema)
    for field in schema:
        name = field.name
        if columns[name] != NULL:
            columns[name] = with_extensions(_undeclared(columns[name]), field, name, lost)
        if name in units and columns[name] == INT64:
            columns[name] = as_period(INT64, units[name], name, lost)
    return struct(columns)


def _undeclared(kind: DataType) -> DataType:
    """Leave open whether JSON text is decoded, until a feature says so or the text is checked."""
    fields = tuple((name, _undeclared(child)) for name, child in kind.fields)
    return kind.but(fields=fields, item=kind.item and _undeclared(kind.item), feature=None)


def _loss(path: str, kind: DataType, source: str, lacking: str) -> Finding:
    message = f"`{path}` holds {source:.300}. It is stored as {kind}, without {lacking}."
    fix = "Convert it to a plain type in the source, or leave it out with --drop-columns."
    return Finding("unsupported-type", "warning", message, fix, column=path)
