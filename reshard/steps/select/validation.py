"""`--validation` moves a sample of train's rows to a split of their own.

Both splits then list train's files, and this step gives each split its own side of the sample.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from reshard.columnar import arrays
from reshard.columnar.arrays import Ints
from reshard.columnar.hashing import mix, row_hashes
from reshard.columnar.permutation import Permutation, seed_key
from reshard.engine.rows import Context, Mask, Rows
from reshard.engine.step import Counting, Dataset, SelectStep, Step, StepResult
from reshard.errors import Finding, PlanError
from reshard.model import shell
from reshard.model.catalog import Block, Catalog, SourceFile
from reshard.model.options import Options
from reshard.model.schema import NULL
from reshard.steps.select.keys import Key
from reshard.steps.select.repeats import (
    cause_of_repeats,
    may_differ_between_copies,
    shared_rows_error,
)

_AT_ONCE = 1 << 20
_USUAL_NAMES = ("validation", "valid", "val", "dev")


@dataclass(frozen=True)
class Validation(SelectStep):
    name = "validation"

    share: int | float
    key: str | None
    seed: int
    population: int = 0  # The rows of train before the sample is taken.
    found_key: Key = field(default_factory=lambda: Key((), NULL))
    has_repeats: bool = False  # Whether train holds some rows more than once, by our doing.

    @classmethod
    def wanted(cls, options: Options) -> list[Step]:
        share = options.validation
        return (
            [cls(share, options.validation_key, options.seed)]
            if share and not options.stratify
            else []
        )

    def reads(self) -> list[str]:
        return [self.key] if self.key else []

    def prepare(self, data: Dataset) -> StepResult:
        step = self.with_key(data)
        if cause := cause_of_repeats(data):
            if not data.options.validation_key:
                raise shared_rows_error(cause)
            if may_differ_between_copies(step.found_key.path[0], data):
                raise shared_rows_error(f"{cause}, and `{self.key}` was made after that")
            step = replace(step, has_repeats=True)
        counting = Counting(step._with_splits, is_read_again=True)
        return StepResult(findings=list(step.warnings()), counting=counting)

    def _with_splits(self, data: Dataset, _: object) -> StepResult:
        _refuse_other_splits(data.catalog, data.options)
        step = replace(self, population=data.catalog.rows("train"))
        if step.size >= step.population:
            message = f"--validation would take all {step.population:,} rows of train."
            is_text = any(file.format == "text" for file in data.catalog.splits["train"])
            fix = "Ask for fewer" + (", or divide the text with --sample-by." if is_text else ".")
            raise PlanError(message, fix)
        files = data.catalog.numbered("train", self.name)
        step, counts = step.drawn(files, data)
        is_weighed = any(block.weight for file in files for block in file.blocks)
        if counts is None or is_weighed:
            held = data.after(StepResult(step)).measure("validation", files)
        else:
            held = _with_rows(files, iter(counts))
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
        return self, totals.tolist()

    def apply(self, batches: Iterator[Rows], context: Context) -> Iterator[Rows]:
        if (split := context.selection.split) not in ("train", "validation"):
            yield from batches
            return
        is_held = self.sampler()
        for rows, numbers in self.numbered(batches):
            held = is_held(rows, numbers)
            yield rows.only(held if split == "validation" else ~held)

    def numbered(self, batches: Iterator[Rows]) -> Iterator[tuple[Rows, Ints]]:
        """Yield the rows with the numbers that they have in train before the sample is taken."""
        block, offset = None, 0
        for rows in batches:
            if rows.block is not block:
                block, offset = rows.block, rows.block.offset_for(self.name)
            yield rows, np.arange(offset, offset + len(rows))
            offset += len(rows)

    @property
    def size(self) -> int:
        share = self.share
        return share if isinstance(share, int) else max(1, round(share * self.population))

    @property
    def order(self) -> Permutation:
        """A row is in the sample if this takes it to a place below the sample's size."""
        return Permutation(self.population, self.seed, "validation")

    def sampler(self) -> Callable[[Rows, Ints], Mask]:
        """Return a function that tells which rows are in the sample, given their numbers."""
        return self._has_drawn_key if self.key else lambda _, rows: self.order(rows) < self.size

    def _has_drawn_key(self, rows: Rows, numbers: Ints) -> Mask:
        """Rows that have no key are drawn one by one."""
        values = self.found_key.values(rows.batch)
        has_key = arrays.valid_mask(values)
        if self.has_repeats and not has_key.all():
            raise shared_rows_error(f"train has repeated rows, and some rows have no `{self.key}`")
        keys = np.where(has_key, row_hashes(values), mix(numbers.astype(np.uint64)))
        drawn = mix(keys ^ seed_key(self.seed, "validation key")) >> np.uint64(11)
        return drawn < np.uint64(int(self.share * 2**53))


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
