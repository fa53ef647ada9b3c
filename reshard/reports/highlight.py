"""Marking the parts of a report that matter most."""

from collections.abc import Iterator
from copy import copy
from itertools import islice

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

FEWEST_ROWS = 5  # A table that is shortened keeps at least this many rows.


class Highlight(Group):
    """The part of a report that must still be on the screen when the command ends.

    Where a report's highlights do not all fit, the first is the one that stays.
    """

    def __init__(self, *parts: RenderableType, most: int | None = None) -> None:
        self._whole, self._most = parts, most
        super().__init__(*(each for part in parts for each in _shortened(part, most)))

    def shortened(self, most: int) -> "Highlight":
        """Keep at most the first `most` rows of each table."""
        return Highlight(*self._whole, most=max(min(most, self._most or most), FEWEST_ROWS))


def _shortened(part: RenderableType, most: int | None) -> Iterator[RenderableType]:
    if most is None or not isinstance(part, Table) or part.row_count <= most + 1:
        yield part
        return
    table = copy(part)
    table.columns, table.rows = [column.copy() for column in part.columns], []
    for cells in islice(zip(*(column.cells for column in part.columns), strict=True), most):
        table.add_row(*cells)
    yield from (table, Text(f"and {part.row_count - most:,} more, which --json lists", "dim"))
