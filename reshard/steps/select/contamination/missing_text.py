"""Refusing to search rows for a benchmark's text where they hold none, or only token ids."""

from contextlib import suppress

import numpy as np

from reshard.columnar.token_columns import numbers_in
from reshard.engine.column_reading import rows_of, sample_of
from reshard.engine.step import ColumnReading, Dataset
from reshard.errors import DataError, UsageError
from reshard.model.packing import INPUT_IDS
from reshard.model.tasks import Report
from reshard.steps.select.contamination.strings import has_text, passages

_ROWS = 16  # So many are taken at each place of the sample.


def refuse_without_text(data: Dataset) -> None:
    if not has_text(data.columns) or _holds_only_ids(data):
        raise UsageError(
            "--decontaminate compares text, and some of these rows hold "
            + ("token ids in its place." if INPUT_IDS in data.columns.columns else "none."),
            "Give it to the job that reads the text, before that is tokenized.",
        )


def _holds_only_ids(data: Dataset) -> bool:
    """Return whether the strings beside some source's ids are only names and labels."""
    ids, files = data.columns.columns.get(INPUT_IDS), data.catalog.splits.get("train", ())
    if not (ids and ids.holds_integers and files):
        return False
    if not data.options.map and any(o.latest("tokenize") for o in data.catalog.listing.earlier):
        return True
    readings = []
    for source in dict.fromkeys(file.source for file in files):
        sample = list(sample_of([file for file in files if file.source == source], _ROWS))
        readings.append(data.sample("train", sample, list(data.columns.columns)))
    return any(data.survey("sample text", has_more_tokens, readings, bool))


def has_more_tokens(reading: ColumnReading, report: Report) -> bool:
    """Return whether rows have more tokens than bytes of text. A run of padding counts once."""
    tokens = size = 0
    with suppress(DataError):  # Damage is reported by the pass that searches the rows.
        for rows in rows_of(reading, report):
            tokens += int(np.count_nonzero(np.diff(numbers_in(rows.batch[INPUT_IDS]))))
            size += sum(len(passage.text.encode()) for passage in passages(rows.batch))
    return tokens > size
