"""Reading a source's rows with one schema: under their new names, and with their merged types."""

from collections.abc import Callable, Iterator

import pyarrow as pa

from reshard import storage
from reshard.columnar.conform import conform
from reshard.columnar.json_text import as_plain_text
from reshard.columnar.labels import has_labels, with_label_numbers
from reshard.columnar.media import with_named_cells
from reshard.columnar.types import to_schema
from reshard.engine.merging import with_type
from reshard.engine.rows import Rows
from reshard.errors import DataError
from reshard.formats.base import Batch, first_line
from reshard.formats.rejects import Reject
from reshard.model.catalog import SourceFile
from reshard.model.columns import Columns
from reshard.model.schema import STRING, DataType
from reshard.model.selection import Selection


class Conformer:
    def __init__(self, selection: Selection, reject: Callable[[SourceFile, Reject], None]) -> None:
        self._columns, self._reject = Columns(selection.options), reject
        self._schemas, self._schema = selection.schemas, to_schema(selection.schemas.read)
        # Files may differ in the type of a column that a step replaces. It is then read as text.
        read = selection.schemas.read.columns
        self._labelled = {name: kind for name, kind in read.items() if has_labels(kind)}
        # A chat template would print the nulls of structs that become JSON text beside other files.
        lists = {name: kind for name, kind in read.items() if selection.options.chat and kind.item}
        self._unpadded = {
            name: kind
            for name, kind in lists.items()
            if any(each.name == "json" for _, each in kind.walk())
        }
        self._as_text_columns = {
            n for n in selection.options.needs.replaced if read.get(n) == STRING
        }

    def rows(self, file: SourceFile, batches: Iterator[Batch]) -> Iterator[Rows]:
        needs_work = self._columns.renames or file.constants or self._as_text_columns
        for batch in batches:
            for reject in batch.rejects:
                self._reject(file, reject)
            is_ready = not needs_work and batch.rows.schema.equals(self._schema)
            rows = batch.rows if is_ready and len(self._schema) else self._conformed(file, batch)
            yield Rows(file, batch.block, rows, batch.positions)

    def _conformed(self, file: SourceFile, batch: Batch) -> pa.RecordBatch:
        count, found = len(batch.positions), self._named(file, batch)
        if not len(self._schema):  # A batch learns how many rows it has from its columns.
            return pa.record_batch({"": pa.nulls(count)}).select([])
        columns = [
            _as_column(file, found.get(field.name), field, count, self._labelled.get(field.name))
            for field in self._schema
        ]
        return pa.RecordBatch.from_arrays(columns, schema=self._schema)

    def _named(self, file: SourceFile, batch: Batch) -> dict[str, pa.Array]:
        """Return the file's columns, and those from its folder's name, by their new names."""
        count, found = len(batch.positions), dict[str, pa.Array]()
        for name, values in zip(batch.rows.schema.names, batch.rows.columns, strict=True):
            if (new := self._columns.renamed(name)) in self._as_text_columns:
                values = self._as_text(file, name, values)
            elif new in self._unpadded and file.format not in self._schemas.parsing:
                values = with_type(values, self._unpadded[new], drops_padding=True)
            elif file.is_metadata:
                values = with_named_cells(name, values, file.media)
            # JSON rows have every file's keys, of which one at most is in use for each new name.
            if new not in found or found[new].null_count == count:
                found[new] = values
            elif values.null_count < count:
                raise storage.changed(storage.show(file.path))
        for name, value in file.constants.items():
            own = found.get(new := self._columns.renamed(name))
            if own is None or pa.types.is_null(own.type):
                found[new] = pa.repeat(pa.scalar(value, pa.string()), count)
            elif file.format in self._schemas.parsing and own.null_count:
                # Such a format gives every file the columns that only other files have.
                found[new] = own.fill_null(pa.scalar(value, pa.string()))
        return found

    def _as_text(self, file: SourceFile, name: str, values: pa.Array) -> pa.Array:
        parsing = self._schemas.parsing.get(file.format)
        parsed = parsing.type.columns.get(name) if parsing else None
        is_json = isinstance(values.type, pa.JsonType) or (parsed and parsed.name == "json")
        return as_plain_text(values) if is_json else values


def _as_column(
    file: SourceFile,
    values: pa.Array | None,
    column: pa.Field,
    rows: int,
    labelled: DataType | None,
) -> pa.Array:
    """`labelled` is the column's type if it has class labels, which a file may hold as names."""
    try:
        if labelled and values is not None:
            values = with_label_numbers(values, labelled)
        return conform(pa.nulls(rows) if values is None else values, column.type)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        path = storage.show(file.path)
        raise DataError(
            f"{path}: `{column.name}` has a value that {column.type} cannot hold exactly "
            f"({first_line(error)}).",
            "Convert this file on its own, or leave the column out with --drop-columns.",
            code="schema-drift",
            path=path,
            column=column.name,
        ) from None
