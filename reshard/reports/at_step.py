"""What `show --step` prints."""

from collections.abc import Callable, Iterator
from typing import Any

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from reshard.model.units import listed, printable
from reshard.planner.stream import loader_in_words
from reshard.preview.at_step import ShownStep
from reshard.preview.cells import Cell, cut
from reshard.reports.highlight import Highlight
from reshard.reports.records import ShowReport

MOST_ORIGINS = 12  # Those of one packed row, as for its decoded pieces.


def at_step(
    result: ShowReport, step: ShownStep, clipped: Callable[[Cell, int], RenderableType]
) -> Iterator[RenderableType]:
    """`clipped` cuts a cell to some lines."""
    cells, rows = iter(result.cells), iter(result.rows)
    for batch in result.batches:
        table = Table.grid(padding=(0, 1), expand=True)
        table.add_column(style="dim", justify="right")
        table.add_column(style="cyan")
        table.add_column(ratio=1, overflow="fold")
        for place in batch.places:
            row, label = next(rows), f"row {place:,}"
            for name, cell in next(cells).items():
                is_origin = name in result.origin_columns and row[name]
                value = _origins(row[name]) if is_origin else clipped(cell, 3)
                table.add_row(label, Text(printable(cut(name, 24))), value)
                label = ""
        yield from (Text(f"Rank {batch.rank}, from worker {batch.worker}", "bold"), table, Text())
    title = (
        f"{result.path}: step {step.step:,} is step {step.step_in_epoch:,} of epoch {step.epoch:,}"
    )
    job = f"This holds for {loader_in_words(step.loader)}."
    yield Highlight(Text(printable(title), "bold"), Text(job))


def _origins(value: Any) -> Text:
    origins = value if isinstance(value, list) else [value]
    return Text(printable(listed(list(map(_origin, origins)), MOST_ORIGINS)))


def _origin(origin: dict[str, Any] | None) -> str:
    if not origin:
        return "unknown"
    source, file = origin.get("source"), origin["file"] or "unknown"
    name = f"{file} of {source}" if source and not file.startswith(f"{source}/") else file
    return name if origin["row"] is None else f"{name} row {origin['row']}"
