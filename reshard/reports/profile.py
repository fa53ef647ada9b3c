"""The table that `scan --profile` prints."""

from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from reshard.model.units import counted, printable, show_size
from reshard.preview.profile import ColumnProfile, Lengths

MOST_COLUMNS = 40
MOST_TYPE = 14
_UNITS = {"characters": "chars", "items": "items", "bytes": "bytes"}


def draw_profile(columns: Sequence[ColumnProfile], most: int | None = None) -> RenderableType:
    """The heaviest columns first, since those are the ones worth dropping."""
    table = Table(box=None, pad_edge=False, collapse_padding=True, header_style="dim")
    table.add_column("column", overflow="fold", max_width=24)
    table.add_column("type", overflow="fold")
    for heading in ("share", "size", "nulls", "p50", "p90", "p99", "max", "length"):
        table.add_column(heading, justify="right", no_wrap=True, overflow="crop")
    heaviest = sorted(columns, key=lambda column: -column.decoded_bytes)
    most = min(most or MOST_COLUMNS, MOST_COLUMNS)
    for column in heaviest[:most]:
        table.add_row(
            Text(printable(column.name)),
            Text(_shortened(printable(column.type))),
            _percent(column.share),
            show_size(column.decoded_bytes),
            _number(column.nulls),
            *_lengths(column.lengths),
        )
    parts: list[RenderableType] = [Text("Columns, by uncompressed size", "bold"), table]
    if rest := heaviest[most:]:
        share = _percent(sum(column.share for column in rest))
        parts.append(Text(f"and {counted(len(rest), 'more column')} ({share}), listed by --json"))
    return Group(*parts)


def _shortened(kind: str) -> str:
    return kind if len(kind) <= MOST_TYPE else kind[: MOST_TYPE - 3] + "..."


def _percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.001 else f"{share:.1%}"


def _number(count: int) -> str:
    """At most six characters, so that a row fits 80 columns."""
    for suffix, unit in (("G", 10**9), ("M", 10**6)):
        if count >= unit:
            return f"{count / unit:.1f}{suffix}"
    return f"{count // 1000}k" if count >= 10**5 else f"{count:,}"


def _lengths(lengths: Lengths | None) -> list[str]:
    if not lengths:
        return []
    values = lengths.p50, lengths.p90, lengths.p99, lengths.max
    return [*map(_number, values), _UNITS[lengths.unit]]
