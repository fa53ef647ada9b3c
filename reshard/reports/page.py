"""Results as HTML: the page of `show --html`, and what a notebook displays.

The templates escape every value, and every list in them has a cap, which bounds the page's size.
"""

import base64
import html
from collections.abc import Sequence
from functools import cache
from typing import Any

import jinja2
from rich.table import Table

from reshard.errors import Finding
from reshard.model.drops import drop_counts
from reshard.model.units import counted, printable, show_size
from reshard.preview.cells import Cell, cut
from reshard.reports import shown
from reshard.reports.folding import folded
from reshard.reports.keywords import with_keywords
from reshard.reports.overview import percent, step_effect, step_name
from reshard.reports.parts import Bar, flattened
from reshard.reports.records import Report, ShowReport
from reshard.reports.summaries import report
from reshard.version import __version__

MOST_ROWS, MOST_COLUMNS = 200, 24
# The rows may take this much. Escaping makes a character up to 10 bytes, so it is measured after.
ROW_BYTES = 3_000_000


def render_page(result: ShowReport) -> bytes:
    return _render("page.html", **_show_values(result, result.findings)).encode()


def for_notebook(result: Report, findings: Sequence[Finding]) -> str:
    """`show` gives the body of its page. Other commands give what they print, in HTML tables."""
    if isinstance(result, ShowReport) and result.recipe:
        return f"<pre>{html.escape(result.recipe)}</pre>"
    if isinstance(result, ShowReport) and result.dropped is None:
        return _render("shown.html", **_show_values(result, findings))
    return _render("parts.html", parts=list(flattened(report(result))), findings=findings)


def _show_values(result: ShowReport, findings: Sequence[Finding]) -> dict[str, Any]:
    rows: list[dict[str, Cell]] = []
    room = ROW_BYTES
    for row in result.cells[:MOST_ROWS]:
        cells = dict(sorted(row.items(), key=lambda item: not item[1].thumbnail)[:MOST_COLUMNS])
        if (room := room - len(_render("row.html", row=cells).encode())) < 0:
            break
        rows.append(cells)
    shown_cells = [cell for row in rows for cell in row.values()]
    is_gallery = any(c.thumbnail for c in shown_cells) and not any(c.remark for c in shown_cells)
    return {"result": result, "rows": rows, "findings": findings, "is_gallery": is_gallery}


def _render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


def _visible(value: Any) -> Any:
    """Spell out control characters, which could reorder or hide the text around them."""
    if type(value) is not str:
        return value
    return "\n".join(map(printable, value.replace("\t", "    ").split("\n")))


def _brief(count: float) -> str:
    """`1.25M` for 1,250,000."""
    for suffix, unit in (("T", 10**12), ("B", 10**9), ("M", 10**6)):
        if count >= unit * 0.9995:
            return f"{count / unit:.3g}{suffix}"
    return f"{count:,.0f}"


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {
        "base64": lambda data: base64.b64encode(data).decode(),
        "brief": _brief,
        "counted": counted,
        "cut": cut,
        "folded": folded,
        "largest": lambda shares: max(shares.values()),
        "number": "{:,}".format,
        "percent": percent,
        "size": show_size,
        "width": lambda share: f"{100 * share:.2f}%",
        "with_keywords": with_keywords,
    }
    environment.tests |= {
        "bar": lambda part: isinstance(part, Bar),
        "table": lambda part: isinstance(part, Table),
    }
    environment.globals |= {
        "drop_counts": drop_counts,
        "shown": shown,
        "step_effect": step_effect,
        "step_name": step_name,
        "version": __version__,
        "zip": zip,
    }
    return environment
