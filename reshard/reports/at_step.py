"""What `show --step` prints."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from reshard.model.packing import INPUT_IDS
from reshard.model.units import listed, printable
from reshard.planner.stream import loader_in_words
from reshard.preview.at_step import ShownStep
from reshard.preview.cells import TRAINED_MARKS, Cell, Stretch, cut
from reshard.reports.highlight import Highlight
from reshard.reports.records import ShowReport

PROMPT_CHARACTERS = 70
Clip = Callable[[Cell, int], RenderableType]  # It cuts a cell to so many lines.


def at_step(result: ShowReport, step: ShownStep, clip: Clip) -> Iterator[RenderableType]:
    rows = zip(result.rows, result.cells, strict=True)
    for batch in result.batches:
        table = Table.grid(padding=(0, 1), expand=True)
        table.add_column(style="dim", justify="right")
        table.add_column(style="cyan")
        table.add_column(ratio=1, overflow="fold")
        for place in batch.places:
            label = f"row {place:,}"
            for name, value in _values(*next(rows), result.origin_columns, clip):
                table.add_row(label, Text(printable(cut(name, 24))), value)
                label = ""
        yield from (Text(f"Rank {batch.rank}, from worker {batch.worker}", "bold"), table, Text())
    title = f"{result.path}: step {step.step:,}, which is step {step.step_in_epoch:,} of epoch "
    job = f"This holds for {loader_in_words(step.loader, step.epoch)}."
    yield Highlight(Text(printable(f"{title}{step.epoch:,}"), "bold"), Text(job))


def _values(
    row: dict[str, Any], cells: dict[str, Cell], origin_columns: tuple[str, ...], clip: Clip
) -> Iterator[tuple[str, RenderableType]]:
    """Yield a row's values with their names. Each piece of a packed row stands by its origin."""
    origins = {name: row[name] for name in origin_columns if row.get(name)}
    by_piece = [name for name, value in origins.items() if isinstance(value, list)]
    has_pieces = INPUT_IDS in cells and len(cells[INPUT_IDS].pieces) > 1
    for name, cell in cells.items():
        if name == INPUT_IDS and has_pieces:
            yield name, Text(cell.remark, "dim")
            for index, piece in enumerate(cell.pieces):
                text = _from_answer(cell.stretches[index]) if cell.stretches[index:] else piece
                yield "", clip(Cell((text,)), 2)
                for own in (origins[column][index:] for column in by_piece):
                    is_last = index == len(cell.pieces) - 1  # It may stand for many more pieces.
                    yield "", _origins(own if is_last else own[:1], "from ")
        elif name in origins and not (name in by_piece and has_pieces):
            yield name, _origins(origins[name] if name in by_piece else [origins[name]])
        elif name not in origins:
            yield name, clip(cell, 3)


def _from_answer(stretches: Sequence[Stretch]) -> str:
    """Chats mostly start alike, so keep only the end of the text before the first answer."""
    texts = [text.join(TRAINED_MARKS) if is_trained else text for is_trained, text in stretches]
    if texts[1:] and not stretches[0][0] and len(texts[0]) > PROMPT_CHARACTERS:
        texts[0] = f"…{texts[0][-PROMPT_CHARACTERS:]}"
    return "".join(texts)


def _origins(origins: list[Any], start: str = "") -> Text:
    return Text(printable(start + listed(list(map(_origin, origins)), 12)), "green")


def _origin(origin: dict[str, Any] | None) -> str:
    if not origin:
        return "unknown"
    source, file = origin.get("source"), origin["file"] or "unknown"
    name = f"{file} of {source}" if source and not file.startswith(f"{source}/") else file
    return name if origin["row"] is None else f"{name} row {origin['row']}"
