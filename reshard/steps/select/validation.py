"""`--validation` moves a sample of train's rows to a split of their own.

Both splits then list train's files, and this step gives each split its own side of the sample.
A named source that the sample misses gives one row, or the rows of one key, in any case.
A row's ticket stands for it in that choice: the hash of its key, or else its number in train.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import field, replace
from itertools import accumulate

import numpy as np

from reshard.columnar import arrays
from reshard.columnar.arrays import Ints
from reshard.columnar.hashing import mix, row_hashes
from reshard.columnar.permutation import Permutation, seed_key
from reshard.engine.column_reading import ColumnReading, readings_of, survey
from reshard.engine.rows import Context, Mask, Rows, numbered
from reshard.engine.step import Counting, Dataset, Preparing, SelectStep, StepResult
from reshard.errors import Finding, PlanError, UsageError
from reshard.model import shell
from reshard.model.catalog import Block, Catalog, SourceFile
from reshard.model.frozen import frozen
from reshard.model.options import Options
from reshard.model.schema import NULL
from reshard.model.tasks import Report
from reshard.steps.select.keys import Key
from reshard.steps.select.repeats import (
    cause_of_repeats,
    may_differ_between_copies,
    shared_rows_error,
)

_AT_ONCE = 1 << 20
_USUAL_NAMES = ("validation", "valid", "val", "dev")


@frozen
class Validation(SelectStep):
    name = "validation"

    share: int | float
    key: str | None
    seed: int
    population: int = 0  # The rows of train before the sample is taken.
    found_key: Key = field(default_factory=lambda: Key((), NULL))
    has_repeats: bool = False  # Whether train holds some rows more than once, by our doing.
    extra: tuple[int, ...] = ()  # The tickets that are held out for the sake of their sources.

    def reads(self) -> list[str]:
        return [self.key] if self.key else []

    def prepare(self, data: Dataset) -> Preparing:
        step = self.with_key(data)
        if cause := cause_of_repeats(data):
            if not data.options.validation_key:
                raise shared_rows_error(cause)
            if may_differ_between_copies(step.found_key.path[0], data):
                raise shared_rows_error(f"{cause}, and `{self.key}` was made after that")
            step = replace(step, has_repeats=True)
        yield StepResult(findings=list(step.warnings()))
        data = yield Counting(is_read_again=True)
        return step._with_splits(data)

    def _with_splits(self, data: Dataset) -> StepResult:
        _refuse_other_splits(data.catalog, data.options)
        step = replace(self, population=data.catalog.rows("train"))
        if step.size >= step.population:
            message = f"--validation would take all {step.population:,} rows of train."
            is_text = any(file.format == "text" for file in data.catalog.splits["train"])
            fix = "Ask for fewer" + (", or divide the text with --sample-by." if is_text else ".")
            raise PlanError(message, fix)
        files = data.catalog.numbered("train", self.name)
        step, held = step._sample(files, data)
        tried: list[str] = []
        while missed := [name for name in _missed(files, held, data.options) if name not in tried]:
            tried += missed
            own = ([file for file in files if file.source == name] for name in missed)
            extra = [ticket for each in own for ticket in step._one_ticket(each, data)]
            step, held = replace(step, extra=(*step.extra, *extra))._sample(files, data)
        if not 0 < (count := sum(file.rows for file in held)) < step.population:
            message = f"--validation takes {count:,} of the {step.population:,} rows of train."
            raise PlanError(
                message, "Choose a share, or a key, that leaves rows in both train and validation."
            )
        rest = (
            file.but(blocks=tuple(map(_without, file.blocks, taken.blocks)))
            for file, taken in zip(files, held, strict=True)
        )
        splits = data.catalog.splits | {"train": tuple(rest), "validation": tuple(held)}
        return StepResult(step, splits=splits, is_counted=True, figures={"validation_rows": count})

    def _sample(
        self, files: list[SourceFile], data: Dataset
    ) -> "tuple[Validation, list[SourceFile]]":
        """Return the finished step, and the files with the rows that it holds out."""
        step, counts = self.drawn(files, data)
        is_weighed = any(block.weight for file in files for block in file.blocks)
        if counts is None or is_weighed:
            return step, data.after(StepResult(step)).measure("validation", files)
        return step, _with_rows(files, iter(counts))

    @property
    def _is_by_key(self) -> bool:
        return bool(self.key)

    def _one_ticket(self, files: list[SourceFile], data: Dataset) -> list[int]:
        """Choose a row or a key of one source, unless that would leave none of it in train."""
        if self._is_by_key:
            readings = readings_of(data, "train", self.found_key.path[:1], files)
            found = survey(data, "read keys", readings, ticket_range, self)
            tickets = sorted({ticket for own in found for ticket in own})
            return tickets[:1] if len(tickets) > 1 else []
        blocks = [block for file in files for block in file.blocks]
        if (rows := sum(block.rows for block in blocks)) < 2:
            return []
        place = int(Permutation(rows, self.seed, f"validation {files[0].source}")(np.arange(1))[0])
        starts = list(accumulate((block.rows for block in blocks), initial=0))
        index = bisect_right(starts, place) - 1
        return [blocks[index].offset_for(self.name) + place - starts[index]]

    def with_key(self, data: Dataset) -> "Validation":
        """Check the column that decides the sample, if there is one, and note where it is."""
        if not self.key:
            return self
        return replace(self, found_key=Key.named("--validation-key", self.key, data))

    def warnings(self) -> Iterator[Finding]:
        if self.key and self.found_key.type.feature_name == "ClassLabel":
            message = (
                f"--validation-key keeps each class of `{self.key}` in one split, so train will "
                "lack the classes that validation has."
            )
            fix = f"For a share of each class, use {shell.flag('--stratify', self.key)} instead."
            yield Finding("class-label", "warning", message, fix, column=self.key)

    def drawn(
        self, files: list[SourceFile], data: Dataset
    ) -> "tuple[Validation, list[int] | None]":
        """Return the finished step, and each block's sampled rows unless a pass must count them."""
        if self.key:
            return self, None
        starts = np.array(block_starts(files))
        totals = np.zeros(len(starts), np.int64)
        for low in range(0, self.size, _AT_ONCE):
            rows = self.order.inverse(np.arange(low, min(low + _AT_ONCE, self.size)))
            totals += np.bincount(np.searchsorted(starts, rows, "right") - 1, minlength=len(starts))
        np.add.at(totals, np.searchsorted(starts, self.extra, "right") - 1, 1)
        return self, totals.tolist()

    def apply(self, batches: Iterator[Rows], context: Context) -> Iterator[Rows]:
        is_held, is_train = self.sampler(), context.selection.split == "train"
        for rows, numbers in numbered(batches, self.name):
            if rows.file.split != "train":
                yield rows
                continue
            held = is_held(rows, numbers)
            if self.extra:
                held = held | np.isin(self._tickets(rows, numbers), self.extra)
            yield rows.only(~held if is_train else held)

    @property
    def size(self) -> int:
        """The rows that are drawn at random. The `extra` ones take the places of some."""
        share = self.share
        wanted = share if isinstance(share, int) else max(1, round(share * self.population))
        return max(0, wanted - len(self.extra))

    @property
    def order(self) -> Permutation:
        """A row is in the sample if this takes it to a place below the sample's size."""
        return Permutation(self.population, self.seed, "validation")

    def sampler(self) -> Callable[[Rows, Ints], Mask]:
        """Return a function that tells which rows are in the sample, given their numbers."""
        if self.key:
            return lambda rows, numbers: self._tickets(rows, numbers) < int(self.share * 2**53)
        return lambda _, numbers: self.order(numbers) < self.size

    def _tickets(self, rows: Rows, numbers: Ints) -> Ints:
        """Return a 53-bit hash of each row's key, or without --validation-key its number.

        Rows that have no value in the key are drawn one by one.
        """
        if not self._is_by_key:
            return numbers
        values = self.found_key.values(rows.batch)
        has_key = arrays.valid_mask(values)
        if self.has_repeats and not has_key.all():
            raise shared_rows_error(f"train has repeated rows, and some rows have no `{self.key}`")
        keys = np.where(has_key, row_hashes(values), mix(numbers.astype(np.uint64)))
        drawn = mix(keys ^ seed_key(self.seed, "validation key")) >> np.uint64(11)
        return drawn.astype(np.int64)


def ticket_range(reading: ColumnReading, step: Validation, report: Report) -> list[int]:
    """Return the lowest and the highest ticket of some rows, or nothing if there is no row."""
    ends = list[int]()
    for rows, numbers in numbered(reading.rows(report), step.name):
        if len(rows):
            tickets = np.append(step._tickets(rows, numbers), np.array(ends, np.int64))
            ends = [int(tickets.min()), int(tickets.max())]
    return ends


def _missed(files: list[SourceFile], held: list[SourceFile], options: Options) -> list[str]:
    """Return the named sources that have rows in train, and none in the sample."""
    names = dict.fromkeys(file.source for file in files if file.rows and file.source)
    covered = {file.source for file in held if file.rows}
    return [name for name in names if name not in covered and options.validation_has_all_sources]


def block_starts(files: list[SourceFile]) -> list[int]:
    return [block.offset_for(Validation.name) for file in files for block in file.blocks]


def _with_rows(files: list[SourceFile], counts: Iterator[int]) -> list[SourceFile]:
    return [f.but(blocks=tuple(b.with_rows(next(counts)) for b in f.blocks)) for f in files]


def _refuse_other_splits(catalog: Catalog, options: Options) -> None:
    if "train" not in catalog.splits:
        raise PlanError(
            "--validation takes rows from train, and there is no such split.",
            "Name one with --split.",
        )
    for name in catalog.splits:
        if name.lower() in _USUAL_NAMES:
            raise PlanError(
                f"The source already has a validation split, named {name}.",
                "Leave out --validation, or leave out that split's files with --exclude.",
                code="ambiguous-split",
            )


def _without(block: Block, taken: Block) -> Block:
    return block.with_rows(block.rows - taken.rows)._replace(weight=block.weight - taken.weight)


def validate_by_source(data: Dataset) -> StepResult:
    splits = dict(data.catalog.splits)
    files = [f for name in data.catalog.splits if name in _USUAL_NAMES for f in splits.pop(name)]
    if not files:
        message = "--validation-per-source needs a validation split, and the sources have none."
        raise UsageError(message, "Draw one, as with --validation 0.001.")
    for source in data.options.sources:
        name = "validation_" + re.sub(r"\W", "_", source.name)
        if name.lower() in map(str.lower, splits):
            message = f"The source {source.name} would get the split {name}, which is taken."
            raise PlanError(message, "Give the source another name in a spec.")
        if own := tuple(file for file in files if file.source == source.name and file.rows):
            splits[name] = own
    return StepResult(splits=splits)


def check_validated_sources(data: Dataset) -> StepResult:
    """It comes after the last step that can drop a row of validation."""
    validated = {
        file.source
        for name, files in data.catalog.splits.items()
        for file in files
        if file.rows and name.partition("_")[0] in _USUAL_NAMES
    }
    trained = (file.source for file in data.catalog.splits.get("train", ()) if file.rows)
    fix = "Give it validation files like the others, or draw all of them with --validation."
    if data.options.validation:
        fix = "It has only one row or key, or later steps dropped those that were drawn. "
        fix += "Add data to it, or draw more rows."
    findings = [
        Finding("too-few-rows", "warning", f"Validation has no row of {source}.", fix)
        for source in dict.fromkeys(trained)
        if source and source not in validated
    ]
    return StepResult(findings=findings)
