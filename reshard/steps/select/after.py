"""`--after` leaves out of train the documents that earlier outputs hold in any split.

A document is a row of a source file. Files are matched by their content, so they may have moved.
"""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from reshard import storage
from reshard.discovery.own_output import manifest_at
from reshard.engine.rows import Context, Rows
from reshard.engine.segments import read_shared
from reshard.engine.step import Counting, Dataset, SelectStep, Step, StepResult
from reshard.errors import DataError, Finding, UsageError
from reshard.model import loading, serial
from reshard.model.catalog import SourceFile
from reshard.model.manifest import Manifest
from reshard.model.options import Inputs, Options
from reshard.model.order_options import EarlierStage
from reshard.model.row_origins import ROW_ORIGIN, OriginFile, origin_columns, origin_files
from reshard.model.units import counted, listed
from reshard.steps.columns.origins import folder_of_shard, inherited_files, own_files
from reshard.steps.select.held_documents import (
    HeldDocuments,
    OriginNumbers,
    Starts,
    shared,
    write_bits,
)


@dataclass(frozen=True)
class _SourceNumbers:
    """How the rows of this job's sources get the numbers that the held documents have."""

    by_path: dict[str, int]  # The number of a file's first row.
    by_output: dict[str, OriginNumbers]  # For the sources that are outputs with origins.


@dataclass(frozen=True)
class After(SelectStep):
    name = "after"

    columns: tuple[str, ...]  # The names that the earlier outputs have for their origins.
    split: str = "train"
    numbers: str = ""  # The path of the `_SourceNumbers`.
    bits: str = ""  # What `write_bits` returned.

    @classmethod
    def wanted(cls, options: Options) -> list[Step]:
        columns = tuple(name for stage in options.after for name in stage.columns)
        return [cls(columns)] if options.after else []

    @classmethod
    def identify(cls, options: Options, inputs: Inputs) -> Options:
        stages = tuple(
            EarlierStage(
                posixpath.basename(root),
                serial.digest([shard.xxh3_128 for shard in manifest.shards]),
                tuple(origin_columns(manifest.schema)),
            )
            for root, manifest in _outputs(inputs).items()
        )
        return replace(options, after=stages or options.after)

    def reads(self) -> list[str]:
        return list(self.columns)

    def affects(self, file: SourceFile) -> bool:
        return file.split == self.split

    def prepare(self, data: Dataset) -> StepResult:
        if not (outputs := _outputs(data.inputs)):
            names = listed([stage.name for stage in data.options.after])
            raise UsageError(f"This was made with --after {names}.", "Give that --after again.")
        held = {root: origin_files(manifest.steps) for root, manifest in outputs.items()}
        contents = list(dict.fromkeys(file.content for files in held.values() for file in files))
        starts = dict(zip(contents, accumulate((n for _, n in contents), initial=0), strict=False))
        own, split = own_files(data), loading.training_split(list(data.catalog.splits))
        numbers = _source_numbers(data, split, own, starts)
        present = [record for f, record in own if folder_of_shard(f) not in numbers.by_output]
        present += inherited_files(data) if numbers.by_output else []
        findings = [
            finding
            for root, files in held.items()
            for finding in _compare_sources(storage.show(root), files, present, starts)
        ]
        step = After(self.columns, split, shared(data, numbers), write_bits(outputs, starts, data))

        def counting(before: Dataset, _: object) -> StepResult:
            def figures(after: Dataset, _: object) -> StepResult:
                rows, left = _rows_by_source(before, split), _rows_by_source(after, split)
                return StepResult(figures={"left": {k: [left[k], n] for k, n in rows.items()}})

            return StepResult(step, counting=Counting(figures, is_read_again=True))

        return StepResult(findings=findings, counting=Counting(counting, is_read_again=True))

    def apply(self, batches: Iterator[Rows], context: Context) -> Iterator[Rows]:
        known = serial.decode(_SourceNumbers, read_shared(self.numbers))
        held = HeldDocuments(self.bits)
        for rows in batches:
            if rows.file.split != self.split:
                yield rows
                continue
            is_held = np.zeros(len(rows), np.bool_)
            if rows.file.path in known.by_path:
                is_held |= held.has(known.by_path[rows.file.path] + rows.positions)
            if origins := known.by_output.get(folder_of_shard(rows.file)):
                is_held |= np.any([held.has(own) for own in origins.numbers(rows.batch)], axis=0)
            yield rows.only(~is_held)


def _outputs(inputs: Inputs) -> dict[str, Manifest]:
    outputs = {}
    for location in inputs.earlier_stages:
        root, shown = (
            storage.store_for(location).resolve(location).rstrip("/"),
            storage.show(location),
        )
        if not (manifest := manifest_at(root)):
            raise UsageError(
                f"--after {shown} is no finished output of reshard.", "Check the path."
            )
        if not (origin_columns(manifest.schema) and origin_files(manifest.steps)):
            raise UsageError(
                f"--after needs the origins of the documents in {shown}, and it records none.",
                "Convert it again with --source-column origin and otherwise the same options.",
                code="no-origins",
            )
        outputs[root] = manifest
    return outputs


def _source_numbers(
    data: Dataset, split: str, own: list[tuple[SourceFile, OriginFile]], starts: Starts
) -> _SourceNumbers:
    by_path = {
        file.path: starts[record.content] for file, record in own if record.content in starts
    }
    for file in (
        f for f in data.catalog.splits[split] if f.path in by_path and not f.has_positions
    ):
        message = f"--after needs each row's position in {file.name}, which --map has lost."
        raise UsageError(message, "Use a function that returns one row for each row.")
    columns, by_output = [k for k, v in data.columns.fields if v == ROW_ORIGIN], {}
    for output in data.catalog.listing.earlier:
        files = origin_files(output.jobs[-1].steps)
        if all(path in by_path for path in output.shards):
            continue  # The earlier outputs' origins point to these very shards.
        if any(file.content in starts for file in files):
            if not columns:
                raise UsageError(
                    f"--after leaves out whole documents, and the rows of "
                    f"{storage.show(output.folder)} are packed or have lost their origins.",
                    "Give the documents as they were before packing, with their origins.",
                    code="no-origins",
                )
            by_output[output.folder] = OriginNumbers.of(output.folder, columns, files, starts)
    return _SourceNumbers(by_path, by_output)


def _compare_sources(
    output: str, earlier: list[OriginFile], present: list[OriginFile], starts: Starts
) -> Iterator[Finding]:
    """Refuse the files that have changed since an output was made, whose rows may have moved."""
    contents, new = {file.content for file in present}, defaultdict(list)
    for file in (file for file in present if file.content not in starts):
        new[posixpath.basename(file.file)].append(file)
    gone = [file for file in earlier if file.content not in contents]
    fix = "Give the files as they were, read with the same options. New data may be in new files."
    for old in gone:
        for file in new.get(posixpath.basename(old.file), ()):
            if f"/{old.file}".endswith(f"/{file.file}") or file.file.endswith(f"/{old.file}"):
                change = f"it had {counted(old.rows, 'row')} and now has {file.rows:,}"
                change = change if old.rows != file.rows else "its content differs"
                message = f"{file.file} has changed since {output} was made from it: {change}."
                raise DataError(message, fix, code="source-changed", path=file.file)
    if len(gone) == len(earlier):
        message = f"None of the files that {output} was made from is among the sources."
        raise DataError(message, fix, code="source-changed")
    if gone and new:
        message = (
            f"{output} was also made from {listed([file.file for file in gone], 3)}. If those "
            "documents are now in other files, --after does not leave them out."
        )
        yield Finding("source-changed", "warning", message)


def _rows_by_source(data: Dataset, split: str) -> Counter[str]:
    rows = Counter[str]()
    for file in data.catalog.splits.get(split, ()):
        rows[file.source] += file.rows
    return rows
