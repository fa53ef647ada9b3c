"""What `show --dropped` prints."""

import json
import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from reshard.model.drops import DroppedRow
from reshard.model.units import printable
from reshard.preview.cells import cut
from reshard.reports.parts import GAP, Parts, line, table
from reshard.reports.records import ShowReport
from reshard.reports.steps import drop_table

SHOWN_CHARACTERS, SHOWN_LINES = 500, 6  # Of a text that has no match.
COMPARED_WORDS, SHOWN_DIFFERENCES = 5000, 4
EDGE_WORDS = 4  # So many are shown at each end of a passage.


def shown_dropped(result: ShowReport) -> Parts:
    tables, rows = list(drop_table(result.steps)), result.dropped or ()
    title = "what each rule dropped" if tables or rows else "no rule dropped a row"
    yield line(f"{result.path}: {title}", "bold")
    yield from tables
    for each in rows:
        yield from (GAP, line(_heading(each.entry), "bold"))
        if each.row is not None and each.matched_row is not None:
            texts = (_text(row, each.text_column) for row in (each.row, each.matched_row))
            yield _side_by_side(*texts)
        elif each.row is not None:
            yield from _excerpt(each)
    if any(each.row is None and each.entry["row"] is not None for each in rows):
        hint = "To see a row's values, name its source with --against. It must be unchanged."
        yield from (GAP, Text(hint, "dim"))


def _heading(entry: dict[str, Any]) -> str:
    def place(of: dict[str, Any]) -> str:
        row = "a row that --map made" if of["row"] is None else f"row {of['row']:,}"
        return f"{of['file']}, {row}"

    details = [f"{key} {entry[key]}" for key in ("value", "language", "similarity") if key in entry]
    if "matched" in entry:
        details.append(f"matches {place(entry['matched'])}")
    return "; ".join([f"{place(entry)}: {entry['reason']}", *details])


def _text(row: dict[str, Any], column: str) -> str:
    """Return the text of a column or a nested field, or the whole row if the source has none."""
    value: Any = row
    for name in [column] if column in row else column.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return value if isinstance(value, str) else json.dumps(row, ensure_ascii=False)


def _excerpt(dropped: DroppedRow) -> Iterator[Text]:
    text = _text(dropped.row or {}, dropped.text_column)
    lines = [each for each in text[:SHOWN_CHARACTERS].splitlines() if each.strip()]
    yield from (line(f"  {each.expandtabs(4)}") for each in lines[:SHOWN_LINES])
    if len(text) > SHOWN_CHARACTERS or len(lines) > SHOWN_LINES or not lines:
        yield Text(f"  ({len(text):,} characters in all)", "dim")


def _side_by_side(text: str, matched: str) -> RenderableType:
    """A passage that only one of the texts has is marked with - or +, and in colour."""
    sides = [each.split()[:COMPARED_WORDS] for each in (text, matched)]
    one, other = ([re.sub(r"\W", "", word).casefold() for word in words] for words in sides)
    rows = []
    steps = SequenceMatcher(None, one, other).get_opcodes()
    for tag, start, stop, other_start, other_stop in steps[: 2 * SHOWN_DIFFERENCES]:
        own, its = _shortened(sides[0][start:stop]), _shortened(sides[1][other_start:other_stop])
        if tag == "equal":
            rows.append([Text(own), Text(its)])
        else:
            rows.append([Text(own and f"- {own}", "red"), Text(its and f"+ {its}", "green")])
    if len(steps) > 2 * SHOWN_DIFFERENCES or COMPARED_WORDS in map(len, sides):
        rows.append([Text("(the rest is not shown)", "dim"), Text()])
    return table(["dropped", "its match"], rows, text_columns=2, text_width=48)


def _shortened(words: list[str]) -> str:
    if len(words) > 3 * EDGE_WORDS:
        middle = f"({len(words) - 2 * EDGE_WORDS:,} words)"
        words = [*words[:EDGE_WORDS], middle, *words[-EDGE_WORDS:]]
    return printable(" ".join(cut(word, 80) for word in words))
