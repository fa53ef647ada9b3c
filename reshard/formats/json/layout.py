"""How the objects in a JSON file are laid out."""

import io
import json
import re
from itertools import islice

from reshard.formats.json.values import top_level_of

_SAMPLED = 16
_GAP = re.compile(r"[\s,]*")
_DECODER = json.JSONDecoder(parse_int=str)


def holds_values(array: bytes, is_field: bool) -> bool:
    """Return whether an array's elements are the values of one column, and not rows.

    Lists under `--field` are the cells of a table whose column names lie under another key.
    """
    row = rb"[\[{]" if is_field else rb"\{"
    return re.match(rb'\s*\[(?!\s*\]|[^"\[{]*%b)' % row, array) is not None


def layout_of(head: bytes) -> str:
    """`lines`, `array` or `documents`, from the start of a file."""
    # Parsing is most of a small file's cost, and lines that are each braced cannot be one value.
    lines = [line for line in islice(io.BytesIO(head), _SAMPLED) if line.endswith(b"\n")]
    is_plain = all(line[:1] == b"{" and line.endswith((b"}\n", b"}\r\n")) for line in lines)
    if is_plain and lines[1:] and top_level_of(lines[0]) is not None:
        return "lines"
    text = (b"".join(lines[:2]) if is_plain and lines[1:] else head).decode(errors="replace")
    spans = _leading_values(text, 2 if is_plain else _SAMPLED)
    if text.startswith("["):
        rest = text[spans[0][1] :].lstrip() if spans else ""
        is_first_line = bool(spans) and "\n" not in text[: spans[0][1]]
        return "lines" if is_first_line and rest[:1] in ("{", "[") else "array"
    if not text.startswith("{"):
        return "lines"
    if any("\n" in text[start:stop] for start, stop in spans):
        return "documents"
    if len(spans) > 1:
        gap = text[spans[0][1] : spans[1][0]]
        return "lines" if "\n" in gap and "," not in gap else "documents"
    # The first object is broken, or longer than the head. Pretty printers indent the next line.
    return "documents" if not spans and re.match(r'[^\n]*\n\s*["}\]]', text) else "lines"


def _leading_values(text: str, most: int) -> list[tuple[int, int]]:
    spans: list[tuple[int, int]] = []
    position = 0
    while len(spans) < most:
        try:
            _, end = _DECODER.raw_decode(text, position)
        except (ValueError, RecursionError):
            break
        spans.append((position, end))
        position = gap.end() if (gap := _GAP.match(text, end)) else end
    return spans
