"""What `--language` and `--quality` share: each judges a row by its own text, in every split."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from reshard.columnar import arrays
from reshard.engine.drop_counts import DropTally, drop_figures
from reshard.engine.paths import text_column
from reshard.engine.rows import Context, Rows
from reshard.engine.step import Counting, Dataset, Preparing, Step, StepResult
from reshard.model.frozen import frozen
from reshard.steps.select.losses import with_rules_named
from reshard.steps.select.text.spans import in_pieces


@dataclass
class TaskTotals:
    """What one task has dropped, and the step's other figures."""

    drops: DropTally = field(default_factory=DropTally)
    figures: dict[str, int] = field(default_factory=dict)

    def count(self, name: str, more: int) -> None:
        self.figures[name] = self.figures.get(name, 0) + more


@frozen
class ScreeningStep(Step):
    is_costly = True
    has_memo = True

    column: str

    def judge(self, texts: pa.Array) -> dict[str, pa.Array]:
        """Return the fields of a verdict for each text, which depends on that text alone.

        A row is dropped if its `reason` is not empty. Its `detail` is then JSON for the log.
        """
        raise NotImplementedError

    def finish(self, kept: Rows, verdicts: pa.StructArray, totals: TaskTotals) -> Rows:
        """Count what else the verdicts say of the rows that stay, and return those rows."""
        raise NotImplementedError

    def reads(self) -> list[str]:
        return [self.column]

    def prepare(self, data: Dataset) -> Preparing:
        yield StepResult(replace(self, column=text_column(f"--{self.name}", self.column, data)))
        data = yield Counting(stops_at_errors=False)
        totals, figures = data.summaries(TaskTotals), Counter[str]()
        for each in totals:
            figures.update(each.figures)
        drops = drop_figures((each.drops for each in totals), data.catalog.listing)
        data = yield StepResult(figures=dict(sorted(figures.items())) | drops)
        yield with_rules_named(data)
        yield Counting()  # The rows are counted already, so this only stops at errors.
        return StepResult()

    def apply(self, batches: Iterator[Rows], context: Context) -> Iterator[Rows]:
        totals = context.summary = TaskTotals()

        def verdicts_on(rows: Rows) -> pa.Array:
            pieces = []
            for texts in in_pieces(self.texts_in(rows)):
                fields = self.judge(texts)
                pieces.append(pa.StructArray.from_arrays(list(fields.values()), list(fields)))
                context.report(0)
            return pa.concat_arrays(pieces)

        for rows in filter(len, batches):
            texts = self.texts_in(rows)
            verdicts = context.memo.by_row(rows, texts, verdicts_on)
            keep = text_sizes(verdicts.field("reason")) == 0
            totals.drops.see(rows.file, len(rows))
            if not keep.all():
                context.log_dropped("".join(_drop(rows, text_sizes(texts), verdicts, totals.drops)))
            yield self.finish(rows.only(keep), verdicts.filter(arrays.from_numpy(keep)), totals)

    def texts_in(self, rows: Rows) -> pa.Array:
        return rows.batch[self.column].cast(pa.large_string())


def text_sizes(texts: pa.Array) -> arrays.Ints:
    """Return the bytes of each text."""
    return np.where(arrays.valid_mask(texts), np.diff(arrays.offsets_of(texts)), 0).astype(np.int64)


def _drop(
    rows: Rows, sizes: arrays.Ints, verdicts: pa.StructArray, tally: DropTally
) -> Iterator[str]:
    """Count the rows that have a reason, and yield their lines of the log."""
    name = json.dumps(rows.file.name)
    reasons, details = verdicts.field("reason").to_pylist(), verdicts.field("detail").to_pylist()
    for index, reason in enumerate(reasons):
        if reason:
            tally.add(rows.file, reason, 1, int(sizes[index]))
            place = f'"file": {name}, "row": {json.dumps(rows.position(index))}'
            yield f'{{{place}, "reason": "{reason}", {details[index]}}}\n'
