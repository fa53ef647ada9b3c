"""Telling whether reshard itself has put some rows into train more than once."""

from reshard import storage
from reshard.engine.step import Preparation
from reshard.errors import PlanError


def cause_of_repeats(work: Preparation) -> str | None:
    """Say why train has repeated rows, unless it has none or `--dedup` has removed them."""
    if work.options.dedup:
        return None
    for output in work.catalog.listing.earlier:
        mixes = (step for job in output.jobs for step in job.steps if step.step == "mix")
        repeats = [source["repeats"] for mix in mixes for source in mix.figures["sources"]]
        last = output.jobs[-1]
        is_cleaned = last.options.get("dedup") and all(step.step != "mix" for step in last.steps)
        if max(repeats, default=0) > 1 and not is_cleaned:
            return f"a mix has repeated some rows of {storage.show(output.folder)}"
    return None


def shared_rows_error(cause: str) -> PlanError:
    return PlanError(
        f"--validation would draw rows that also stay in train, since {cause}.",
        "Draw the split in the job that mixes. Or keep equal rows together, with a fraction and a "
        "--validation-key that every row has.",
        code="repeated-rows",
    )
