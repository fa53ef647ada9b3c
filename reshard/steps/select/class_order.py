"""Warning of rows that are sorted by class, so that a training batch would hold few classes."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from reshard.columnar.hashing import Hashes, row_hashes
from reshard.engine.column_reading import rows_of, sample_of
from reshard.engine.step import ColumnReading, Dataset, Step, StepResult
from reshard.errors import DataError, Finding
from reshard.model.columns import Columns
from reshard.model.options import Options
from reshard.model.tasks import Report
from reshard.scanner.catalog import errors_of

BATCH = 32  # The rows of the batches that are judged.
_MOST_ROWS = 1 << 20  # In the whole sample.
_POOR = 0.7  # A batch should hold this share of the classes that it would hold after a shuffle.


@dataclass(frozen=True)
class CheckClassOrder(Step):
    """It reads a sample of the label columns in the sources, and never joins the pipeline."""

    @classmethod
    def wanted(cls, options: Options) -> list[Step]:
        return [] if options.shuffle else [cls()]

    def prepare(self, data: Dataset) -> StepResult:
        catalog, columns = data.catalog, Columns(data.options)
        is_whole_job = not catalog.options.needs.is_one_of_several
        if (
            catalog.careful
            or not is_whole_job
            or "train" not in catalog.splits
            or errors_of(catalog)
        ):
            return StepResult()
        named = {path for path, pin in columns.features.items() if pin == "label"}
        named |= {columns.target(data.options.stratify or "")}
        labels = [
            name
            for name, kind in data.columns.fields
            if kind.feature_name == "ClassLabel" or (name in named and not kind.item)
            if name in data.output.columns
        ]
        if not labels:
            return StepResult()
        reading = data.sample("train", list(sample_of(catalog.splits["train"], 8 * BATCH)), labels)
        (found,) = data.survey("read labels", judge_order, [reading], list[str])
        warnings = [Finding("sorted-by-class", "warning", each, "Add --shuffle.") for each in found]
        return StepResult(findings=warnings)


def judge_order(reading: ColumnReading, report: Report) -> list[str]:
    """Return a sentence about each column by which the rows are sorted."""
    parts: dict[str, list[Hashes]] = {name: [] for name in reading.selection.schemas.output.columns}
    every = -(-sum(file.rows for file in reading.files) * len(parts) // _MOST_ROWS)
    seen = 0
    with suppress(DataError):  # Damage is reported by the pass that counts or writes the rows.
        for rows in rows_of(reading, report):
            is_taken = np.arange(seen, seen + len(rows)) // BATCH % every == 0
            seen += len(rows)
            for name, own in parts.items():
                own.append(row_hashes(rows.batch.column(name))[is_taken])
    sentences = (_judged(name, np.concatenate(own)) for name, own in parts.items() if own)
    return list(filter(None, sentences))


def _judged(name: str, classes: Hashes) -> str | None:
    if len(classes) < 2 * BATCH:
        return None
    batches = np.sort(classes[: len(classes) // BATCH * BATCH].reshape(-1, BATCH))
    held = 1 + (batches[:, 1:] != batches[:, :-1]).sum(axis=1).mean()
    shares = np.unique(batches, return_counts=True)[1] / batches.size
    if held >= _POOR * (shuffled := (1 - (1 - shares) ** BATCH).sum()):
        return None
    return (
        f"train is sorted by the class in `{name}`: a batch of {BATCH} rows holds {held:.1f} "
        f"classes on average, and would hold {shuffled:.1f} after a shuffle."
    )
