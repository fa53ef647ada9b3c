"""What `export` returns and prints."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from reshard.model.units import printable, show_size
from reshard.reports.highlight import Highlight
from reshard.reports.records import ExportReport


def exported(result: ExportReport) -> Iterator[RenderableType]:
    title = f"Wrote {result.output} for {result.format}, with ids as {result.id_type}"
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column("split", overflow="fold")
    for heading in ("documents", "tokens", "files", "on disk"):
        table.add_column(heading, justify="right")
    for name, split in result.splits.items():
        counts = (f"{count:,}" for count in (split.documents, split.tokens, len(split.files)))
        table.add_row(Text(name), *counts, show_size(split.bytes))
    yield Highlight(Text(printable(title), "bold green"), table)
    config = (Text(printable(line), no_wrap=True) for line in result.config.splitlines())
    yield Highlight(Text(), Text("Give the trainer these settings:", "bold"), *config)
