"""`--after` leaves out of train the documents that earlier outputs hold in any split.

A document is a row of a source file. Files are matched by their content, so they may have moved.
The documents of a file that has changed would pass as new ones, so such a file is refused.
"""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator
from dataclasses import replace
from itertools import accumulate

import numpy as np

from reshard import storage
from reshard.discovery.own_output import manifest_at
from reshard.engine.rows import Context, Rows
from reshard.engine.segments import read_shared
from reshard.engine.step import Counting, Dataset, Preparing, SelectStep, StepResult
from reshard.errors import DataError, Finding, PlanError, UsageError
from reshard.model import loading, serial
from reshard.model.catalog import SourceFile
from reshard.model.formats import without_data_suffixes
from reshard.model.frozen import frozen
from reshard.model.manifest import Manifest
from reshard.model.options import Inputs, Options
from reshard.model.order_options import EarlierStage
from reshard.model.row_origins import ROW_ORIGIN, OriginFile, origin_columns, origin_files
from reshard.model.units import counted, listed
from reshard.steps.columns.origins import folder_of_shard, inherited_files, own_files
from reshard.steps.select.held_documents import OriginNumbers, Starts, held_documents, write_bits

_HELD = "earlier stages"  # The split of `SetAsideHeld`. No real split has a space in its name.
_GIVE_UNCHANGED = (
    "Give the files as they were, read with the same options. New data may be in new files."
)


@frozen
class _SourceNumbers:
    """How the rows of this job's sources get the numbers that the held documents have."""

    by_path: dict[str, int]  # The number of a file's first row.
    by_output: dict[str, OriginNumbers]  # For the sources that are outputs with origins.


@frozen
class After(SelectStep):
    name = "after"

    columns: tuple[str, ...]  # The names that the earlier outputs have for their origins.
    splits: tuple[str, ...] = ()  # Those from which it takes the held documents.
    numbers: str = ""  # The path of the `_SourceNumbers`.
    bits: str = ""  # What `write_bits` returned.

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
        options = replace(options, after=stages or options.after)
        if options.after:
            _refuse_deduplicated_sources(options)
        return options

    def reads(self) -> list[str]:
        return list(self.columns)

    def affects(self, file: SourceFile) -> bool:
        return file.split in self.splits

    def prepare(self, data: Dataset) -> Preparing:
        data = yield Counting(is_read_again=True)
        training = _training_splits(data)
        rows = _rows_by_source(data, (*training, _HELD))
        if any(isinstance(step, SetAsideHeld) for step in data.steps):
            others = {name: files for name, files in data.catalog.splits.items() if name != _HELD}
            yield StepResult(self, splits=others, is_counted=True)
        else:
            yield self._with_held_documents(data)
        data = yield Counting(is_read_again=True)
        if not (left := _rows_by_source(data, training)).total():
            names = listed([stage.name for stage in data.options.after])
            message = f"--after leaves nothing to train on: every document is in {names}."
            raise PlanError(message, "Add new data, or leave out --after.", code="too-few-rows")
        return StepResult(figures={"left": {k: [left[k], n] for k, n in rows.items()}})

    def _with_held_documents(self, data: Dataset) -> StepResult:
        """Check the sources against the earlier outputs, and return the step that can select."""
        if not (outputs := _outputs(data.inputs)):
            names = listed([stage.name for stage in data.options.after])
            raise UsageError(f"This was made with --after {names}.", "Give that --after again.")
        held = {root: origin_files(manifest.steps) for root, manifest in outputs.items()}
        contents = list(dict.fromkeys(file.content for files in held.values() for file in files))
        starts = dict(zip(contents, accumulate((n for _, n in contents), initial=0), strict=False))
        own = own_files(data)
        numbers = _source_numbers(data, own, starts)
        present = [record for f, record in own if folder_of_shard(f) not in numbers.by_output]
        present += inherited_files(data) if numbers.by_output else []
        findings = [
            finding
            for root, files in held.items()
            for finding in _compare_sources(storage.show(root), files, present, starts)
        ]
        path, bits = data.share(serial.encode(numbers)), write_bits(outputs, starts, data)
        step = replace(self, splits=_training_splits(data), numbers=path, bits=bits)
        return StepResult(step, findings=findings)

    def apply(self, batches: Iterator[Rows], context: Context) -> Iterator[Rows]:
        if not self.splits:
            yield from batches
            return
        known = serial.decode(_SourceNumbers, read_shared(self.numbers))
        held = held_documents(self.bits)
        for rows in batches:
            if not self.affects(rows.file):
                yield rows
                continue
            is_held = np.zeros(len(rows), np.bool_)
            if rows.file.path in known.by_path:
                is_held |= held.has(known.by_path[rows.file.path] + rows.positions)
            if origins := known.by_output.get(folder_of_shard(rows.file)):
                is_held |= np.any([held.has(own) for own in origins.numbers(rows.batch)], axis=0)
            yield rows.only(is_held if context.selection.split == _HELD else ~is_held)


@frozen
class SetAsideHeld(After):
    """Ahead of deduplication, it moves the held documents to a split that `After` then drops.

    Deduplication removes from train the copies of the other splits' rows. Within train it keeps
    the first copy, which need not be the one that an earlier output holds.
    """

    name = ""

    def prepare(self, data: Dataset) -> Preparing:
        data = yield Counting(is_read_again=True)
        result, splits = self._with_held_documents(data), dict(data.catalog.splits)
        measure, held = data.after(result).measure, []
        for name in _training_splits(data):
            held += measure(_HELD, list(splits[name]))
            splits[name] = tuple(measure(name, list(splits[name])))
        if any(file.rows for file in held):
            splits[_HELD] = tuple(held)
        return replace(result, splits=splits, is_counted=True)


def _refuse_deduplicated_sources(options: Options) -> None:
    """A source's own steps run before `SetAsideHeld`, so they do not know the held documents."""
    for source in options.sources:
        own = options.of_source(source)
        if own.dedup or own.near_dedup:
            flag = "--near-dedup" if own.near_dedup else "--dedup"
            raise UsageError(
                f"The source {source.name} has its own {flag}, which would run before --after, "
                "and so could keep a copy of an earlier stage's document.",
                f"Move {flag} to the top level of the spec.",
            )


def _outputs(inputs: Inputs) -> dict[str, Manifest]:
    outputs = {}
    for location in inputs.earlier_stages:
        root = storage.store_for(location).resolve(location).rstrip("/")
        shown = storage.show(location)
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
    data: Dataset, own: list[tuple[SourceFile, OriginFile]], starts: Starts
) -> _SourceNumbers:
    by_path = {
        file.path: starts[record.content] for file, record in own if record.content in starts
    }
    training = _training_splits(data)
    for file in data.files:
        if file.split in training and file.path in by_path and not file.has_positions:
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


def _training_splits(data: Dataset) -> tuple[str, ...]:
    """Return train, and any others such as `train_sft`."""
    names = list(data.catalog.splits)
    return tuple(n for n in names if n.startswith("train") or n == loading.training_split(names))


def _rows_by_source(data: Dataset, splits: Iterable[str]) -> Counter[str]:
    rows = Counter[str]()
    for file in (file for split in splits for file in data.catalog.splits.get(split, ())):
        rows[file.source] += file.rows
    return rows


def _compare_sources(
    output: str, earlier: list[OriginFile], present: list[OriginFile], known: Container[object]
) -> Iterator[Finding]:
    """Refuse the sources that have changed, and warn of those that may have.

    `known` has the contents of the files of all the earlier outputs.
    """
    gone, new = _without(earlier, present), _without(present, earlier)
    for old, file in _namesakes(gone, new):
        change = f"{old.file} had {counted(old.rows, 'row')}, and it has {file.rows:,}"
        change = change if old.rows != file.rows else "its content differs"
        message = f"{file.file} has changed since {output} was made from it: {change}."
        raise DataError(message, _GIVE_UNCHANGED, code="source-changed", path=file.file)
    if len(gone) == len(earlier):
        message = f"None of the files that {output} was made from is among the sources."
        raise DataError(message, _GIVE_UNCHANGED, code="source-changed")
    lost = {file.source for file in gone} - {file.source for file in _without(earlier, gone)}
    if replaced := sorted(filter(None, lost & {file.source for file in new})):
        raise DataError(
            f"The source {replaced[0]} has none of the files that {output} took from it.",
            "Give the files as they were. If its documents are all new, give it another name.",
            code="source-changed",
        )
    if gone and any(file.content not in known for file in new):
        message = (
            f"{output} was also made from {listed([file.file for file in gone], 3)}. If those "
            "documents are now in other files, --after does not leave them out."
        )
        yield Finding("source-changed", "warning", message)


def _without(files: list[OriginFile], others: list[OriginFile]) -> list[OriginFile]:
    contents = {file.content for file in others}
    return [file for file in files if file.content not in contents]


def _namesakes(
    gone: list[OriginFile], new: list[OriginFile]
) -> Iterator[tuple[OriginFile, OriginFile]]:
    """Pair the files whose names differ only in format, compression or leading folders."""

    def stem(file: OriginFile) -> str:
        return without_data_suffixes(f"/{file.file}")

    by_name = defaultdict(list)
    for file in new:
        by_name[posixpath.basename(stem(file))].append(file)
    for old in gone:
        for file in by_name[posixpath.basename(stem(old))]:
            if stem(old).endswith(stem(file)) or stem(file).endswith(stem(old)):
                yield old, file
