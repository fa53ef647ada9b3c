"""Refusing to search rows for a benchmark's text where they hold none, or only token ids."""

from contextlib import suppress

import numpy as np

from reshard.columnar.token_columns import numbers_in
from reshard.engine.column_reading import ColumnReading, only_columns, sample_of
from reshard.engine.step import Preparation
from reshard.errors import DataError, UsageError
from reshard.model.packing import INPUT_IDS
from reshard.model.tasks import Report, task
from reshard.steps.select.contamination.strings import has_text, passages

_ROWS = 16  # So many are taken at each place of the sample.


def refuse_without_text(work: Preparation) -> None:
    if not has_text(work.columns) or _holds_only_ids(work):
        raise UsageError(
            "--decontaminate compares text, and some of these rows hold "
            + ("token ids in its place." if INPUT_IDS in work.columns.columns else "none."),
            "Give it to the job that reads the text, before that is tokenized.",
        )


def _holds_only_ids(work: Preparation) -> bool:
    """Return whether the strings beside some source's ids are only names and labels."""
    ids, files = work.columns.columns.get(INPUT_IDS), work.catalog.splits.get("train", ())
    if not (ids and ids.holds_integers and files):
        return False
    if not work.options.map and any(o.latest("tokenize") for o in work.catalog.listing.earlier):
        return True
    selection, tasks = only_columns(work.catalog, "train", work.columns), []
    for source in dict.fromkeys(file.source for file in files):
        sample = tuple(sample_of([file for file in files if file.source == source], _ROWS))
        tasks.append(task(has_more_tokens, ColumnReading(sample, selection), source or "train", 0))
    return any(work.runner.run("sample text", tasks, bool))


def has_more_tokens(reading: ColumnReading, report: Report) -> bool:
    """Return whether rows have more tokens than bytes of text. A run of padding counts once."""
    tokens = size = 0
    with suppress(DataError):  # Damage is reported by the pass that searches the rows.
        for rows in reading.rows(report):
            tokens += int(np.count_nonzero(np.diff(numbers_in(rows.batch[INPUT_IDS]))))
            size += sum(len(passage.text.encode()) for passage in passages(rows.batch))
    return tokens > size
