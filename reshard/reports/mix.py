"""The table of a mix: what each source has, and what is taken of it."""

from collections.abc import Sequence
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from reshard.model.history import StepCount
from reshard.model.units import printable, show_size
from reshard.reports.chart import Bar


def draw_mix(figures: dict[str, Any], steps: Sequence[StepCount]) -> RenderableType:
    """`figures` are those of the mixing step."""
    unit, sources = figures["unit"], figures["sources"]
    spelt = show_size if unit == "bytes" else "{:,}".format
    table = Table(box=None, pad_edge=False, expand=True, header_style="dim")
    table.add_column("source", overflow="fold", max_width=24)
    counts = (step.figures["left"] for step in steps if step.step == "after")
    left: dict[str, list[int]] = next(counts, {})  # The rows after that step, and before it.
    has_left = all(source["name"] in left for source in sources)
    if has_left:
        table.add_column("rows left", justify="right", no_wrap=True)
    for heading in ("available", "taken", "uses of each row", "share"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column(ratio=1, overflow="crop")
    for source in sources:
        table.add_row(
            Text(printable(source["name"] or "all")),
            *(["{:,} of {:,}".format(*left[source["name"]])] if has_left else []),
            spelt(source["available"]),
            spelt(source["taken"]),
            f"{source['repeats']:,.2f}",
            f"{source['share']:.1%}",
            Bar(source["share"], source["share"], "green"),
        )
    title = f"The mix of train, in {unit}" + (", from what --after leaves" if left else "")
    return Group(Text(title, "bold"), table)
