"""`--check-media` decodes every image, sound and video."""

from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from importlib.util import find_spec

import numpy as np

from reshard.columnar.media_cells import MediaCell, media_cells
from reshard.columnar.media_faults import decoding_fault
from reshard.engine.step import Context, Preparation, Rows, Step
from reshard.errors import Finding, UsageError
from reshard.model.columns import Columns
from reshard.model.options import Inputs, Options
from reshard.model.schema import DataType

_DECODED = ("Image", "Audio", "Video")


@dataclass(frozen=True)
class CheckMedia(Step):
    """A row with an image, a sound or a video that does not decode is a bad row."""

    name = "check media"
    changes_values = False
    is_costly = True
    libraries = ("pillow", "av")

    columns: dict[str, DataType] = field(default_factory=dict)

    @classmethod
    def wanted(cls, options: Options) -> list[Step]:
        return [cls()] if options.check_media else []

    @classmethod
    def identify(cls, options: Options, inputs: Inputs) -> Options:
        if options.check_media and not (find_spec("PIL") and find_spec("av")):
            raise UsageError(
                "--check-media needs the packages pillow and av, and one is not installed.",
                "Install the extra reshard[media], or run: pip install pillow av",
                code="missing-extra",
            )
        return options

    def reads(self) -> list[str]:
        return list(self.columns)

    def prepare(self, work: Preparation) -> None:
        if columns := _holding(work.columns, _DECODED):
            self.add_for(columns, work)
        elif set(Columns(work.options).features.values()) <= {"label"}:
            message = "--check-media has nothing to check: no column holds images, audio or video."
            fix = "Name a column of paths or bytes, as in --type COLUMN=image."
            work.note(Finding("broken-media", "warning", message, fix))

    @staticmethod
    def add_for(columns: dict[str, DataType], work: Preparation) -> None:
        work.add(ScanMedia(columns) if work.is_scan else CheckMedia(columns))
        if not work.is_scan:
            work.count()

    def apply(self, batches: Iterator[Rows], context: Context) -> Iterator[Rows]:
        def fault(cell: MediaCell) -> str | None:
            context.report(0)
            return decoding_fault(cell.data, cell.feature) if cell.feature in _DECODED else None

        return (without_broken(rows, self.columns, fault, context) for rows in batches)


@dataclass(frozen=True)
class ScanMedia(CheckMedia):
    """A scan has no use for stored rows, and reports all the bad ones instead of the first."""

    is_costly = False


def _holding(columns: DataType, features: Container[str | None]) -> dict[str, DataType]:
    return {
        name: kind
        for name, kind in columns.fields
        if any(part.feature_name in features for _, part in kind.nodes())
    }


def without_broken(
    rows: Rows,
    columns: dict[str, DataType],
    fault: Callable[[MediaCell], str | None],
    context: Context,
) -> Rows:
    """Reject each row that has a cell with a fault, and return the others."""
    found: dict[int, tuple[str, str]] = {}
    for cell in media_cells(rows.batch, columns):
        if problem := fault(cell):
            found.setdefault(cell.row, (f"{cell} {problem}", cell.detail))
    keep = np.ones(len(rows), np.bool_)
    for index, (reason, detail) in sorted(found.items()):
        context.reject(rows, index, reason, detail)
        keep[index] = False
    return rows.only(keep)
