"""Warning of rows that are sorted by class, so that a training batch would hold few classes."""

from contextlib import suppress

import numpy as np

from reshard.columnar.hashing import Hashes, row_hashes
from reshard.engine.column_reading import ColumnReading, sample_of, sample_reading, survey
from reshard.engine.step import Dataset, StepResult
from reshard.errors import DataError, Finding
from reshard.model.columns import Columns
from reshard.model.tasks import Report
from reshard.scanner.catalog import errors_of

BATCH = 32  # The rows of the batches that are judged.
_MOST_ROWS = 1 << 20  # In the whole sample.
_POOR = 0.7  # A batch should hold this share of the classes that it would hold after a shuffle.


def check_class_order(data: Dataset) -> StepResult:
    """It reads a sample of the label columns in the sources."""
    catalog, columns = data.catalog, Columns(data.options)
    if (
        catalog.careful
        or not data.is_whole_job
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
    sample = sample_of(catalog.splits["train"], 8 * BATCH)
    reading = sample_reading(data, "train", labels, sample)
    (found,) = survey(data, "read labels", [reading], judge_order)
    warnings = [Finding("sorted-by-class", "warning", each, "Add --shuffle.") for each in found]
    return StepResult(findings=warnings)


def judge_order(reading: ColumnReading, report: Report) -> list[str]:
    """Return a sentence about each column by which the rows are sorted."""
    parts: dict[str, list[Hashes]] = {name: [] for name in reading.selection.schemas.output.columns}
    every = -(-sum(file.rows for file in reading.files) * len(parts) // _MOST_ROWS)
    seen = 0
    with suppress(DataError):  # Damage is reported by the pass that counts or writes the rows.
        for rows in reading.rows(report):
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
