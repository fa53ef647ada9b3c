"""`--check-media` decodes every image, sound and video."""

from collections.abc import Callable, Container
from dataclasses import field

import pyarrow as pa

from reshard.columnar.media_cells import MediaCell, media_cells
from reshard.columnar.media_faults import decoding_fault
from reshard.engine.rows import Context, Mask, Rows
from reshard.engine.step import Dataset, SelectStep, StepResult, require_packages
from reshard.errors import Finding
from reshard.model.columns import Columns
from reshard.model.frozen import frozen
from reshard.model.options import Inputs, Options
from reshard.model.schema import DataType

_DECODED = ("Image", "Audio", "Video")
_FAULT = pa.list_(pa.string())


@frozen
class CheckMedia(SelectStep):
    """A row with an image, a sound or a video that does not decode is a bad row."""

    name = "check media"
    is_costly = True
    has_memo = True
    libraries = ("pillow", "av")

    columns: dict[str, DataType] = field(default_factory=dict)

    @classmethod
    def identify(cls, options: Options, inputs: Inputs) -> Options:
        if options.check_media:
            require_packages("--check-media", "media", {"pillow": "PIL", "av": "av"})
        return options

    def reads(self) -> list[str]:
        return list(self.columns)

    def prepare(self, data: Dataset) -> StepResult:
        """It takes all columns of media, unless it is made for those that a step has computed."""
        if columns := self.columns or _holding(data.columns, _DECODED):
            return StepResult(ScanMedia(columns) if data.is_scan else CheckMedia(columns))
        if set(Columns(data.options).features.values()) - {"label"}:
            return StepResult()
        message = "--check-media has nothing to check: no column holds images, audio or video."
        fix = "Name a column of paths or bytes, as in --type COLUMN=image."
        return StepResult(findings=[Finding("broken-media", "warning", message, fix)])

    def keep(self, rows: Rows, context: Context) -> Mask:
        def fault(cell: MediaCell) -> str | None:
            context.report(0)
            return decoding_fault(cell.data, cell.feature) if cell.feature in _DECODED else None

        def verdicts(own: Rows) -> pa.Array:
            found = faults_in(own, self.columns, fault)
            return pa.array([found.get(index) for index in range(len(own))], _FAULT)

        cells = rows.batch.select(list(self.columns)).to_struct_array()
        faults = enumerate(context.memo.by_row(rows, cells, verdicts).to_pylist())
        return context.reject_each(rows, {index: own for index, own in faults if own})


@frozen
class ScanMedia(CheckMedia):
    """A scan has no use for stored rows, and reports all the bad ones instead of the first."""

    is_costly = False


def _holding(columns: DataType, features: Container[str | None]) -> dict[str, DataType]:
    return {
        name: kind
        for name, kind in columns.fields
        if any(part.feature_name in features for _, part in kind.nodes())
    }


def faults_in(
    rows: Rows, columns: dict[str, DataType], fault: Callable[[MediaCell], str | None]
) -> dict[int, list[str]]:
    """Return the reason and the detail for each row that has a cell with a fault, by its index."""
    found: dict[int, list[str]] = {}
    for cell in media_cells(rows.batch, columns):
        if problem := fault(cell):
            found.setdefault(cell.row, [f"{cell} {problem}", cell.detail])
    return found
