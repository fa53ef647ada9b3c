"""Validation for each named source: a split of its own, and a warning if it has no rows there."""

import re

from reshard.engine.step import Dataset, StepResult
from reshard.errors import Finding, PlanError, UsageError
from reshard.steps.select.validation import USUAL_NAMES


def validate_by_source(data: Dataset) -> StepResult:
    splits = dict(data.catalog.splits)
    files = [f for name in data.catalog.splits if name in USUAL_NAMES for f in splits.pop(name)]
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
        if file.rows and name.partition("_")[0] in USUAL_NAMES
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
