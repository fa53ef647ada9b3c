"""The table of the rows and bytes that each rule dropped from each source."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from rich.table import Table

from reshard.model.drops import CURATING, DropCount, drop_counts
from reshard.model.history import StepCount
from reshard.model.units import show_size
from reshard.reports.overview import percent
from reshard.reports.tables import plain_table

BRIEF_LINES = 6  # `convert` has room for about so many lines of the table.


def has_drop_table(steps: Sequence[StepCount]) -> bool:
    """Return whether there is more to say than each step's sentence says."""
    counts = drop_counts(steps)
    return any(each.step in CURATING or each.source != counts[0].source for each in counts)


def drop_table(steps: Sequence[StepCount], most: int | None = None) -> Iterator[Table]:
    if not (counts := drop_counts(steps)):
        return
    headers = ["dropped by", "from", "rows", "of its rows", "size"]
    lines = [
        [c.reason, c.source, f"{c.rows:,}", percent(c.rows / c.of_rows), show_size(c.bytes)]
        for c in _folded(counts, most or len(counts))
    ]
    if not any(each.source for each in counts):
        headers[3] = "share"
        for line in (headers, *lines):
            del line[1]
    yield plain_table(headers, lines, text_columns=len(headers) - 3)


def _folded(counts: list[DropCount], most: int) -> list[DropCount]:
    """Join the smallest counts of each step and source into one, until few enough are left."""
    ranked = sorted(counts, key=lambda each: -each.rows)
    for kept in range(min(most, len(counts)), -1, -1):
        groups: dict[tuple[str, str, str], list[DropCount]] = {}
        for each in counts:
            reason = each.reason if each in ranked[:kept] else ""
            groups.setdefault((each.source, each.step, reason), []).append(each)
        if len(groups) <= most:
            break
    return [_joined(own) if len(own) > 1 else own[0] for own in groups.values()]


def _joined(counts: list[DropCount]) -> DropCount:
    rows, size = sum(each.rows for each in counts), sum(each.bytes for each in counts)
    reason = f"{len(counts)} rarer rules of --{counts[0].step}"
    return replace(counts[0], reason=reason, rows=rows, bytes=size)
