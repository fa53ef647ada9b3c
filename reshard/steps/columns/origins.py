"""`--source-column` gives each row its origin, and records the files to which origins point."""

import posixpath
from dataclasses import replace

import pyarrow as pa

from reshard import storage
from reshard.columnar import arrays
from reshard.engine.rows import Context, Rows
from reshard.engine.sharing import TASK_BYTES
from reshard.engine.step import ColumnStep, Dataset, StepResult
from reshard.errors import UsageError
from reshard.model import serial
from reshard.model.catalog import Listing, SourceFile
from reshard.model.frozen import frozen
from reshard.model.history import EarlierOutput
from reshard.model.row_origins import (
    ORIGIN_FILES,
    ROW_ORIGIN,
    OriginFile,
    origin_columns,
    origin_files,
    source_of,
)
from reshard.model.schema import struct
from reshard.model.slices import MOST_FILES, in_groups
from reshard.model.tasks import Report, task_of
from reshard.steps.columns.choice import RESERVED
from reshard.storage.hashing import hash_stream


@frozen
class SourceColumn(ColumnStep):
    """Rows of an earlier output keep the origins that they have in that column."""

    name = "source column"

    column: str | None  # Without one, the step only passes on the record of the files.
    kept_from: tuple[str, ...] = ()  # The folders of the outputs whose rows keep their origins.

    def affects(self, file: SourceFile) -> bool:
        return self.column is not None and folder_of_shard(file) not in self.kept_from

    def prepare(self, data: Dataset) -> StepResult:
        present = origin_columns(data.output)
        outputs = [each for each in data.catalog.listing.earlier if _has_origins(each)]
        files = inherited_files(data) if present else []
        if not self.column:
            return StepResult(self, figures={ORIGIN_FILES: files}) if files else StepResult()
        is_inherited = self.column in present and bool(outputs)
        step = replace(self, kept_from=tuple(o.folder for o in outputs) if is_inherited else ())
        if is_inherited and not any(map(step.affects, data.files)):
            return StepResult(step, figures={ORIGIN_FILES: files})
        output, made = data.output.columns, {self.column: ROW_ORIGIN}
        if self.column in output and not (is_inherited and output[self.column] == ROW_ORIGIN):
            message = f"--source-column `{self.column}` is already a column."
            raise UsageError(message, "Choose a new name.")
        if self.column in RESERVED:
            message = f"load_dataset cannot read a column named `{self.column}`."
            raise UsageError(message, "Give --source-column another name.")
        files += [record for file, record in own_files(data) if step.affects(file)]
        columns = struct(data.columns.columns | made)
        splits = {k: tuple(map(_with_origin_bytes, v)) for k, v in data.catalog.splits.items()}
        # Rows that have been weighed by their bytes must be weighed again with this column.
        is_counted = data.catalog.weight != ()
        result = StepResult(step, columns, struct(output | made), splits, is_counted)
        return replace(result, figures={ORIGIN_FILES: files})

    def compute(self, rows: Rows, context: Context) -> Rows:
        if not (self.column and self.affects(rows.file)):
            return rows
        positions = arrays.from_numpy(rows.positions)
        if not rows.file.has_positions:
            positions = pa.nulls(len(rows), positions.type)
        fields = [pa.repeat(_as_text(rows.file.name), len(rows)), positions]
        return rows.with_column(self.column, pa.StructArray.from_arrays(fields, ["file", "row"]))


def _as_text(name: str) -> str:
    return name.encode(errors="backslashreplace").decode()


def _with_origin_bytes(file: SourceFile) -> SourceFile:
    return file.but(blocks=tuple(block.padded(len(file.name) + 12) for block in file.blocks))


def _has_origins(output: EarlierOutput) -> bool:
    """Earlier releases did not record the files."""
    return bool(origin_files(output.jobs[-1].steps) or output.jobs[-1].options.get("source_column"))


def folder_of_shard(file: SourceFile) -> str:
    """Return the folder of the output to which a file belongs, if it is a shard."""
    return file.path.rpartition("/data/")[0]


def _source_name(file: SourceFile, listing: Listing) -> str | None:
    names = (origin.name for origin in listing.origins if origin.name)
    return file.source or source_of(file.name, names)


def inherited_files(data: Dataset) -> list[OriginFile]:
    """Return the files to which the origins in the earlier outputs among the sources point."""
    listing = data.catalog.listing
    names = {folder_of_shard(file): _source_name(file, listing) for file in listing.files}
    return [
        record._replace(source=record.source or names.get(output.folder))
        for output in listing.earlier
        for record in origin_files(output.jobs[-1].steps)
    ]


def own_files(data: Dataset) -> list[tuple[SourceFile, OriginFile]]:
    """Return each source file that has rows, with its record. Workers hash the files."""
    listing, cache = data.catalog.listing, data.cache
    counts = zip(listing.files, data.catalog.tallies, strict=True)
    filled = [(file, rows) for file, (rows, _) in counts if rows]
    tasks = []
    for files in in_groups((file for file, _ in filled), lambda f: f.size, TASK_BYTES, MOST_FILES):
        made = task_of(hash_contents, (files,), files[0].name, sum(file.size for file in files))
        tasks.append(replace(made, entry=cache.small_entry("hash", made.argument, files)))
    hashes = (each for own in cache.results("hash sources", tasks, list[str]) for each in own)
    return [
        (file, OriginFile(_source_name(file, listing), _as_text(file.name), n, hash))
        for (file, n), hash in zip(filled, hashes, strict=True)
    ]


def hash_contents(files: tuple[SourceFile, ...], report: Report) -> list[str]:
    return [file.xxh3_128 or file.content_hash or _hash(file, report) for file in files]


def _hash(file: SourceFile, report: Report) -> str:
    """Names and sizes stand in for media files, and for files that are damaged or slow to reach."""
    entry = storage.Entry(file.path, file.size, file.stamp)
    members = [(posixpath.basename(member.path), member.size) for member in file.members]
    if file.is_group:
        return serial.digest(members)
    if file.lost or storage.is_in_compressed_tar(entry):
        return serial.digest([posixpath.basename(file.name), file.size])
    with storage.store_for(file.path).open(file.path, entry) as stream:
        content = hash_stream(stream, report)
    return serial.digest([content, members]) if members else content
