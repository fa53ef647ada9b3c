"""The parts that reports are made of. They spell out any control character in a user's text."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.table import Table
from rich.text import Text

from reshard.model.frozen import frozen
from reshard.model.units import printable

FEWEST_ROWS = 3  # A table that is shortened keeps at least this many rows.
GAP = Text()

T = TypeVar("T")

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
    most: int | None = None,
) -> RenderableType:
    """The first `text_columns` are aligned on the left, and the others on the right.

    A column that has only None is left out. One of bars takes the width that is left. A tight
    table has one space between its columns, and not two. It is shortened to about `most` rows.
    """
    rows, rest = _shortened(list(rows), most)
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
    return Group(drawn, *rest)


def facts(pairs: Iterable[tuple[str, Entry]], most: int | None = None) -> RenderableType:
    """Set each text beside its label."""
    pairs, rest = _shortened(list(pairs), most)
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True, overflow="crop")
    grid.add_column(overflow="fold")
    for label, text in pairs:
        grid.add_row(label, _drawn(text))
    return Group(grid, *rest)


def _shortened(rows: list[T], most: int | None) -> tuple[list[T], list[Text]]:
    """Return the first rows, and a line that counts the others if there are any."""
    if not most or len(rows) <= (kept := max(most, FEWEST_ROWS)) + 1:
        return rows, []
    return rows[:kept], [Text(f"and {len(rows) - kept:,} more, which --json lists", "dim")]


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
