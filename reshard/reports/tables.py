"""The plain table of names and numbers that reports in a terminal use."""

from rich.console import JustifyMethod
from rich.table import Table
from rich.text import Text

from reshard.model.units import printable


def plain_table(headers: list[str], rows: list[list[str]], text_columns: int = 1) -> Table:
    """The first `text_columns` are aligned on the left, and the others on the right."""
    table = Table(box=None, pad_edge=False, header_style="dim")
    for index, header in enumerate(headers):
        justify: JustifyMethod = "left" if index < text_columns else "right"
        table.add_column(header, justify=justify, overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table
