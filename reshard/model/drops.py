"""How many rows each rule dropped from each source, as a step's entry in the manifest holds it."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from reshard.model.frozen import frozen
from reshard.model.history import StepCount

CURATING = ("language", "quality", "near dedup")  # The steps whose choices are a judgement.


@frozen
class DropCount:
    source: str  # It is empty for a job's only source.
    reason: str  # As in the log of dropped rows.
    rows: int
    bytes: int  # Of the values that the rule looked at.
    of_rows: int  # All the rows of the source that reached the step.
    step: str = ""


def drop_counts(steps: Iterable[StepCount]) -> list[DropCount]:
    """Return the counts by source. In each, `of_rows` is from the first step that dropped any."""
    by_source: dict[str, list[DropCount]] = {}
    for step in steps:
        for plain in step.figures.get("dropped", ()):
            by_source.setdefault(plain["source"], []).append(DropCount(**plain, step=step.step))
    return [replace(each, of_rows=own[0].of_rows) for own in by_source.values() for each in own]


@frozen
class DroppedRow:
    """A line of the log of dropped rows, with the values of the rows that it names."""

    entry: dict[str, Any]
    row: dict[str, Any] | None = None  # It is None if its source was not given.
    matched_row: dict[str, Any] | None = None
    text_column: str = ""  # The column that was judged or compared, as the source names it.
