"""Telling the user when the rules drop most of a source, or every row."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby

from reshard.engine.step import Dataset, StepResult
from reshard.errors import Finding
from reshard.model.catalog import Catalog
from reshard.model.drops import CURATING, DropCount, drop_counts
from reshard.model.loading import training_split
from reshard.model.units import counted, listed
from reshard.scanner.catalog import errors_of


def check_losses(data: Dataset) -> StepResult:
    """It warns of each source that the steps before it took over half of."""
    if not data.options.sources and any(file.source for file in data.files):
        return StepResult()  # These are one source's own steps, and the job's will follow.
    findings = []
    for source, group in groupby(drop_counts(data.catalog.counts), lambda each: each.source):
        counts = list(group)
        rows, most = sum(each.rows for each in counts), max(counts, key=lambda each: each.rows)
        if 2 * rows > most.of_rows and any(each.step in CURATING for each in counts):
            message = (
                f"The source{source and ' ' + source} loses {rows:,} of its "
                f"{counted(most.of_rows, 'row')}. The rule {most.reason} drops {most.rows:,}."
            )
            fix = (
                f"Read some with `reshard show OUT --dropped {most.reason} --against SOURCE`. "
                "A spec can give each source its own steps and thresholds."
            )
            findings.append(Finding("most-rows-dropped", "warning", message, fix))
    return StepResult(findings=findings)


def with_rules_named(data: Dataset) -> StepResult:
    """If no row is left, have the error say which rules did it."""
    rules = rules_that_dropped(drop_counts(data.catalog.counts))
    errors = [f for f in data.catalog.findings if (f.code, f.severity) == ("empty-file", "error")]
    named = [replace(error, message=error.message + rules) for error in errors]
    return StepResult(withdrawn=errors, findings=named)


def rules_that_dropped(counts: Iterable[DropCount]) -> str:
    """Return a sentence to append to a message, with a space before it, or else nothing."""
    rows = Counter[str]()
    for each in counts:
        rows[each.reason] += each.rows
    rules = listed([f"{reason} ({count:,})" for reason, count in rows.most_common()], 6)
    return f" These rules dropped rows: {rules}." if rows else ""


def with_train_required(catalog: Catalog) -> Catalog:
    """Add an error if the split for training is gone, since a job would then train on another."""
    listed_splits = [file.split for file in catalog.listing.files if not file.spans_splits]
    name = training_split(listed_splits) if listed_splits else ""
    if not name.startswith("train") or name in catalog.splits or errors_of(catalog):
        return catalog
    message = f"No row is left in {name}, so there is nothing to train on."
    message += rules_that_dropped(drop_counts(catalog.counts))
    fix = (
        "Check its files and the options that leave out rows. To convert only the other splits, "
        "leave out its files with --exclude."
    )
    error = Finding("too-few-rows", "error", message, fix)
    return replace(catalog, findings=(*catalog.findings, error))
