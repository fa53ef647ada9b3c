"""The parts that reports are made of. They spell out any control character in a user's text."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from itertools import islice

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.table import Table
from rich.text import Text

from reshard.model.frozen import frozen
from reshard.model.units import printable

FEWEST_ROWS = 3  # A table that is shortened keeps at least this many rows.
GAP = Text()

Parts = Iterator[RenderableType]
Entry = RenderableType | int | None  # What a cell of a table is made from.


def line(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def code(script: str, style: str = "") -> Parts:
    """Yield lines that are never wrapped."""
    return (Text(printable(each), style, no_wrap=True) for each in script.splitlines())


@frozen
class Bar:
    """Fills its cell: solid up to `least`, and shaded from there to `most`. Both are shares."""

    least: float
    most: float
    style: str

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        solid, shaded = "#-" if options.ascii_only else "█░"
        least, most = (
            max(round(share * options.max_width), share > 0) for share in (self.least, self.most)
        )
        yield Text(solid * least + shaded * (most - least), self.style)


def table(
    headers: Sequence[str],
    rows: Iterable[Sequence[Entry]],
    text_columns: int = 1,
    text_width: int | None = None,
    is_tight: bool = False,
) -> Table:
    """The first `text_columns` are aligned on the left, and the others on the right.

    A column that has only None is left out. One of bars takes the width that is left. A tight
    table has one space between its columns, and not two.
    """
    drawn = Table(box=None, pad_edge=False, header_style="dim", collapse_padding=is_tight)
    columns = []
    for index, (header, *cells) in enumerate(zip(headers, *rows, strict=True)):
        if cells and all(cell is None for cell in cells):
            continue
        if cells and isinstance(cells[0], Bar):
            drawn.add_column(ratio=1, overflow="crop")
            drawn.expand = True
        elif index < text_columns:
            drawn.add_column(line(header), overflow="fold", max_width=text_width)
        else:
            drawn.add_column(line(header), overflow="fold", justify="right")
        columns.append(map(_drawn, cells))
    for row in zip(*columns, strict=True):
        drawn.add_row(*row)
    return drawn


def facts(pairs: Iterable[tuple[str, Entry]]) -> Table:
    """Set each text beside its label."""
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True, overflow="crop")
    grid.add_column(overflow="fold")
    for label, text in pairs:
        grid.add_row(label, _drawn(text))
    return grid


def _drawn(entry: Entry) -> RenderableType:
    if isinstance(entry, int):
        return f"{entry:,}"
    return line(entry or "") if entry is None or isinstance(entry, str) else entry


def span(values: Sequence[int]) -> str:
    """Spell the least and the greatest value, as in `59-60`."""
    low, high = min(values), max(values)
    return f"{low:,}" if low == high else f"{low:,}-{high:,}"


def flattened(parts: Iterable[RenderableType]) -> Parts:
    for part in parts:
        yield from flattened(part.renderables) if isinstance(part, Group) else [part]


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


def _shortened(part: RenderableType, most: int | None) -> Parts:
    if most is None or not isinstance(part, Table) or part.row_count <= most + 1:
        yield part
        return
    short = copy(part)
    short.columns, short.rows = [column.copy() for column in part.columns], []
    for cells in islice(zip(*(column.cells for column in part.columns), strict=True), most):
        short.add_row(*cells)
    yield from (short, Text(f"and {part.row_count - most:,} more, which --json lists", "dim"))
