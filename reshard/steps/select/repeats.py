"""Telling whether reshard itself has put some rows into train more than once."""

from reshard import storage
from reshard.engine.step import Dataset
from reshard.errors import PlanError
from reshard.model.catalog import Catalog
from reshard.model.history import EarlierOutput, mix_repeats


def has_repeats(catalog: Catalog) -> bool:
    return mix_repeats(catalog.counts) or bool(_outputs_with_repeats(catalog))


def cause_of_repeats(data: Dataset) -> str | None:
    """Say why train has repeated rows, unless it has none or `--dedup` has removed them."""
    for output in _outputs_with_repeats(data.catalog):
        return f"a mix has repeated some rows of {storage.show(output.folder)}"
    return None


def may_differ_between_copies(column: str, data: Dataset) -> bool:
    """Return whether a column was made after the rows were repeated, other than by SQL."""
    outputs = _outputs_with_repeats(data.catalog)
    later = (job for output in outputs for job in output.jobs if not mix_repeats(job.steps))
    if column in (data.options.source_column, *(job.options.get("source_column") for job in later)):
        return True
    return bool(data.options.map) and column not in data.catalog.source_columns


def shared_rows_error(cause: str) -> PlanError:
    return PlanError(
        f"--validation would draw rows that also stay in train, since {cause}.",
        "Draw the split in the job that mixes. Or keep equal rows together, with a fraction and a "
        "--validation-key that every row had before the mix.",
        code="repeated-rows",
    )


def _outputs_with_repeats(catalog: Catalog) -> list[EarlierOutput]:
    """A `--dedup` has removed the repeats if it found some, and if every row had a key."""
    cleaned = {
        count.figures.get("source")
        for count in catalog.counts
        if count.step == "dedup"
        and count.rows_out < count.rows_in
        and not count.figures.get("rows_without_key")
    }
    if None in cleaned:
        return []
    paths = {file.path for file in catalog.listing.files if file.source not in cleaned}
    return [
        output
        for output in catalog.listing.earlier
        if output.jobs[-1].has_repeats and not paths.isdisjoint(output.shards)
    ]
