"""The column of `--source-column`, which says where each row or each packed piece came from."""

from collections.abc import Iterable
from typing import NamedTuple

from reshard.model.history import StepCount
from reshard.model.schema import STRING, DataType, struct

ORIGIN_FILES = "origin_files"  # The figure of a step that lists each `OriginFile`.
ROW_ORIGIN = struct({"file": STRING, "row": DataType("int64")})
# `source` is the name of the file's source. It is null for a job's only source, which has none.
PIECE_ORIGINS = DataType("list", item=struct({"source": STRING, **ROW_ORIGIN.columns}))


def origin_columns(columns: DataType) -> list[str]:
    """Return the names of the columns that hold origins, which their type shows."""
    return [name for name, kind in columns.fields if kind in (ROW_ORIGIN, PIECE_ORIGINS)]


class OriginFile(NamedTuple):
    """A file to which origins point. Its content identifies it, wherever it lies."""

    source: str | None
    file: str
    rows: int
    xxh3_128: str

    @property
    def content(self) -> tuple[str, int]:
        """The rows count too, since options such as --sample-by change what a position means."""
        return self.xxh3_128, self.rows


def origin_files(steps: Iterable[StepCount]) -> list[OriginFile]:
    """Return the files to which the origins point after one job's steps."""
    listed = (file for step in steps for file in step.figures.get(ORIGIN_FILES, ()))
    return list(dict.fromkeys(OriginFile(*file) for file in listed))


def source_of(file: str, sources: Iterable[str]) -> str | None:
    """Return the source with whose name the name of a file starts."""
    return next((name for name in sources if f"{file}/".startswith(f"{name}/")), None)
