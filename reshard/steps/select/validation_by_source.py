"""`--validation-per-source` divides the validation split into one for each named source."""

import re
from dataclasses import dataclass

from reshard.engine.step import Dataset, Step, StepResult
from reshard.errors import PlanError, UsageError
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
