"""Drawing rows with one value below the other, and the rows of a step for `show --step`."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.table import Table
from rich.text import Text

from reshard.model.frozen import frozen
from reshard.model.packing import INPUT_IDS
from reshard.model.units import listed, printable
from reshard.planner.stream import loader_in_words
from reshard.preview.at_step import ShownStep
from reshard.preview.cells import Cell, Stretch, cut, marked
from reshard.reports.parts import GAP, Highlight, Parts, line
from reshard.reports.records import ShowReport

PROMPT_CHARACTERS = 70
Values = Iterable[tuple[str, RenderableType]]  # A row's values, each after its column's name.


@frozen
class Clipped:
    """A cell that is cut to so many lines, with a mark between its documents."""

    cell: Cell
    lines: int

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        mark, more = (" | ", "...") if options.ascii_only else (" ┃ ", "…")
        remark, pieces = (f" ({self.cell.remark})" if self.cell.remark else ""), self.cell.pieces
        room = max(1, options.max_width * self.lines - len(remark))
        while True:  # Wrapping wastes some room, so the text shrinks until it fits.
            most = max(36, (room - len(mark) * (len(pieces) - 1)) // len(pieces))
            parts = (Text(cut(printable(piece), most).replace("…", more)) for piece in pieces)
            text = Text(mark, "bold magenta").join(parts)
            if len(text) > room:
                text = text[: max(0, room - len(more))] + more
            lines = text.append(remark, "dim").wrap(console, options.max_width, overflow="fold")
            if len(lines) <= self.lines or room <= 8:
                break
            room -= 4
        yield from lines


def stacked(rows: Iterable[tuple[str, Values]]) -> Table:
    """Give each value of a row lines of its own. The row's label stands before the first."""
    grid = Table.grid(padding=(0, 1), expand=True)
    grid.add_column(style="dim", justify="right")
    grid.add_column(style="cyan")
    grid.add_column(ratio=1, overflow="fold")
    for label, values in rows:
        for index, (name, value) in enumerate(values):
            grid.add_row("" if index else label, line(cut(name, 24)), value)
    return grid


def at_step(result: ShowReport, step: ShownStep) -> Parts:
    rows = zip(result.rows, result.cells, strict=True)
    for batch in result.batches:
        yield Text(f"Rank {batch.rank}, from worker {batch.worker}", "bold")
        own = ((f"row {at:,}", _values(*next(rows), result.origin_columns)) for at in batch.places)
        yield from (stacked(own), GAP)
    title = f"{result.path}: step {step.step:,}, which is step {step.step_in_epoch:,} of epoch "
    job = f"This holds for {loader_in_words(step.loader, step.epoch)}."
    yield Highlight(line(f"{title}{step.epoch:,}", "bold"), Text(job))


def _values(row: dict[str, Any], cells: dict[str, Cell], origin_columns: tuple[str, ...]) -> Values:
    """Yield a row's values with their names. Each piece of a packed row stands by its origin."""
    origins = {name: row[name] for name in origin_columns if row.get(name)}
    by_piece = [name for name, value in origins.items() if isinstance(value, list)]
    has_pieces = INPUT_IDS in cells and len(cells[INPUT_IDS].pieces) > 1
    for name, cell in cells.items():
        if name == INPUT_IDS and has_pieces:
            yield name, Text(cell.remark, "dim")
            for index, piece in enumerate(cell.pieces):
                text = _from_answer(cell.stretches[index]) if cell.stretches[index:] else piece
                yield "", Clipped(Cell((text,)), 2)
                for own in (origins[column][index:] for column in by_piece):
                    is_last = index == len(cell.pieces) - 1  # It may stand for many more pieces.
                    yield "", _origins(own if is_last else own[:1], "from ")
        elif name in origins and not (name in by_piece and has_pieces):
            yield name, _origins(origins[name] if name in by_piece else [origins[name]])
        elif name not in origins:
            yield name, Clipped(cell, 3)


def _from_answer(stretches: Sequence[Stretch]) -> str:
    """Chats mostly start alike, so keep only the end of the text before the first answer."""
    is_trained, start = stretches[0]
    if stretches[1:] and not is_trained and len(start) > PROMPT_CHARACTERS:
        return f"…{start[-PROMPT_CHARACTERS:]}{marked(stretches[1:])}"
    return marked(stretches)


def _origins(origins: list[Any], start: str = "") -> Text:
    return Text(printable(start + listed(list(map(_origin, origins)), 12)), "green")


def _origin(origin: dict[str, Any] | None) -> str:
    if not origin:
        return "unknown"
    source, file = origin.get("source"), origin["file"] or "unknown"
    name = f"{file} of {source}" if source and not file.startswith(f"{source}/") else file
    return name if origin["row"] is None else f"{name} row {origin['row']}"
