"""The table that `scan --profile` prints."""

from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from reshard.model.units import counted, show_size
from reshard.preview.profile import ColumnProfile
from reshard.reports.overview import percent
from reshard.reports.parts import table

MOST_COLUMNS = 40
MOST_TYPE = 14


def draw_profile(columns: Sequence[ColumnProfile], most: int | None = None) -> RenderableType:
    """The heaviest columns first, since those are the ones worth dropping."""
    heaviest = sorted(columns, key=lambda column: -column.decoded_bytes)
    most = min(most or MOST_COLUMNS, MOST_COLUMNS)
    headers = ["column", "type", "share", "size", "nulls", "p50", "p90", "p99", "max", "length"]
    drawn = table(headers, map(_row, heaviest[:most]), text_columns=2, text_width=24, is_tight=True)
    parts: list[RenderableType] = [Text("Columns, by uncompressed size", "bold"), drawn]
    if rest := heaviest[most:]:
        share = percent(sum(column.share for column in rest))
        parts.append(Text(f"and {counted(len(rest), 'more column')} ({share}), listed by --json"))
    return Group(*parts)


def _row(column: ColumnProfile) -> list[str]:
    kind = column.type if len(column.type) <= MOST_TYPE else column.type[: MOST_TYPE - 3] + "..."
    sizes = [percent(column.share), show_size(column.decoded_bytes), _number(column.nulls)]
    lengths = [""] * 5
    if own := column.lengths:
        unit = own.unit.replace("characters", "chars")
        lengths = [*map(_number, (own.p50, own.p90, own.p99, own.max)), unit]
    return [column.name, kind, *sizes, *lengths]


def _number(count: int) -> str:
    """At most six characters, so that a row fits 80 columns."""
    for suffix, unit in (("G", 10**9), ("M", 10**6)):
        if count >= unit:
            return f"{count / unit:.1f}{suffix}"
    return f"{count // 1000}k" if count >= 10**5 else f"{count:,}"
