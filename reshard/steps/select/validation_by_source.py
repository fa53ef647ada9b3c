"""Validation for each named source: a split of its own, and a warning if it has no rows there."""

import re
from dataclasses import dataclass

from reshard.engine.step import Dataset, Step, StepResult
from reshard.errors import Finding, PlanError, UsageError
from reshard.model.options import Options
from reshard.steps.select.validation import USUAL_NAMES


@dataclass(frozen=True)
class ValidationBySource(Step):
    @classmethod
    def wanted(cls, options: Options) -> list[Step]:
        if options.validation_per_source and not options.sources:
            message = "--validation-per-source needs sources that have names."
            raise UsageError(message, "Give them with --mix, or list them in a spec.")
        return [cls()] if options.validation_per_source else []

    def prepare(self, data: Dataset) -> StepResult:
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


@dataclass(frozen=True)
class CheckValidatedSources(Step):
    """It comes after the last step that can drop a row of validation."""

    @classmethod
    def wanted(cls, options: Options) -> list[Step]:
        return [cls()] if options.validation or options.validation_per_source else []

    def prepare(self, data: Dataset) -> StepResult:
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
