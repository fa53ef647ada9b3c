"""Looking at each media cell of a batch, and cutting the local paths in them to base names."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from reshard.columnar import arrays
from reshard.columnar.media import holds_media
from reshard.columnar.media_faults import likely_fault
from reshard.columnar.nested import arrays_at
from reshard.errors import Finding
from reshard.model.media import cell_path
from reshard.model.schema import DataType
from reshard.model.units import counted

_EXAMPLES = 3


class MediaCell(NamedTuple):
    row: int
    column: str  # Its path among the columns, such as `frames[]`.
    feature: str
    data: bytes
    path: str | None

    def __str__(self) -> str:
        return f"the {self.feature.lower()} in `{self.column}`"

    @property
    def detail(self) -> str:
        return f"{self.path!r:.200}" if self.path else ""


def media_cells(batch: pa.RecordBatch, columns: dict[str, DataType]) -> Iterator[MediaCell]:
    """Yield the cells of these columns that are not null, at any depth."""
    for name, kind in columns.items():
        for part in arrays_at(batch.column(name), kind, name, lambda _, own: own.is_media):
            feature = str(part.kind.feature_name)
            for row, cell in zip(part.rows.tolist(), part.values, strict=True):
                if value := cell.as_py():
                    yield MediaCell(row, part.path, feature, value["bytes"] or b"", value["path"])


def with_base_names(values: pa.Array, kind: DataType) -> pa.Array:
    """Return a column in whose media cells no path is absolute, or a URL."""
    if not holds_media(kind) or values.null_count == len(values):
        return values
    if kind.item:
        children = [with_base_names(arrays.items_of(values)[1], kind.item)]
    elif not kind.is_media:
        children = [with_base_names(values.field(name), child) for name, child in kind.fields]
    else:
        paths = values.field("path").to_pylist()
        if (names := [path and cell_path(path) for path in paths]) == paths:
            return values
        own = {each.name: values.field(each.name) for each in values.type}
        children = list((own | {"path": pa.array(names, own["path"].type)}).values())
    return arrays.with_children(values, values.type, children)


@dataclass
class Doubts:
    """The cells that are cut short or of an unknown format, by column."""

    counts: dict[str, int] = field(default_factory=dict)
    examples: dict[str, list[str]] = field(default_factory=dict)

    def see(self, cell: MediaCell, place: Callable[[int], str]) -> None:
        """`place` names the file and the number of a row of the cell's batch."""
        if fault := likely_fault(cell.data, cell.feature):
            example = f"{place(cell.row)}: {cell.detail or 'it'} {fault}."
            self.add(Doubts({cell.column: 1}, {cell.column: [example]}))

    def add(self, other: "Doubts") -> None:
        for column, count in other.counts.items():
            self.counts[column] = self.counts.get(column, 0) + count
            examples = [*self.examples.get(column, ()), *other.examples[column]]
            self.examples[column] = examples[:_EXAMPLES]

    def warnings(self) -> list[Finding]:
        return [
            Finding(
                "broken-media",
                "warning",
                f"`{column}` has {counted(count, 'value')} on which a loader may fail. "
                + " ".join(self.examples[column]),
                "Fix the source, or leave such rows out with --check-media --on-error skip.",
                column=column,
            )
            for column, count in self.counts.items()
        ]
