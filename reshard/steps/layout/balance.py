"""Checking the column by whose totals `--balance` cuts the shards."""

from collections.abc import Iterator

from reshard.engine.paths import can_weigh, find_path
from reshard.engine.step import Dataset, Step, StepResult
from reshard.errors import Finding, UsageError
from reshard.model.columns import Columns
from reshard.model.frozen import frozen
from reshard.model.packing import INPUT_IDS
from reshard.model.units import listed


@frozen
class CheckBalance(Step):
    path: str

    def reads(self) -> list[str]:
        return [self.path]

    def prepare(self, data: Dataset) -> StepResult:
        return StepResult(findings=list(_checked(self.path, data)))


def _checked(path: str, data: Dataset) -> Iterator[Finding]:
    options, present = data.options, data.columns.columns
    step = "--pack" if options.pack else "--tokenize" if options.tokenize else None
    if step and Columns(options).path_names(path, present)[0] not in present:
        raise UsageError(
            f"--balance applies to the rows after {step}, which have no column `{path}`.",
            f"Use --balance {INPUT_IDS} for equal tokens. The columns are: "
            f"{listed([*present], 60)}.",
            column=path,
        )
    if not can_weigh(kind := find_path("--balance", path, data)[1]):
        raise UsageError(
            f"--balance needs numbers or lists, and `{path}` is {kind}.",
            "Name a column of durations, token counts or token ids, or use --balance bytes.",
            column=path,
        )
    if kind.name.startswith("float"):
        message = f"`{path}` holds floats, so the totals that are shown are 1,000 times its values."
        yield Finding("float-weights", "note", message, column=path)
    if kind.feature_name == "ClassLabel":
        message = f"--balance adds up the class numbers in `{path}`, and does not even out classes."
        fix = "To mix the classes in every shard, use --shuffle instead."
        yield Finding("class-label", "warning", message, fix, column=path)
