"""Judging whether a table's first row is a header, by comparing it with the rows below it."""

import re

import pyarrow as pa

from reshard import storage
from reshard.errors import Finding
from reshard.formats.csv import values
from reshard.model.catalog import SourceFile
from reshard.model.options import Options

# A sentence has four words, a final stop, 14 letters of another script, or 41 that are no one word.
_SENTENCE = re.compile(r"(?s)\s*(\S+\s+){3}\S|.*[.!?\u3002]$|[^\0-\x7f]{14}|(?=.*\W).{41}")
_WORDS, _NUMBERS = ("", "sentence"), ("year", "number")
_MISSING = re.compile(r"(?i)\W*(n/?a|nan|null|none|)")


def value_in(first: list[str], below: list[list[str]]) -> str | None:
    """Return a cell of the first row that is like those below it, unless another is surely a name.

    A word above a column of numbers, dates or ids is surely a name.
    """
    rows = [row for row in below if len(row) == len(first) and row != first]
    pairs = zip(first, zip(*rows, strict=True), strict=False)
    columns = [(cell, list(filter(None, column))) for cell, column in pairs if cell]
    if any(_is_name(cell, column) for cell, column in columns):
        return None
    return next((cell for cell, column in columns if _is_alike(cell, column)), None)


def _is_name(cell: str, column: list[str]) -> bool:
    is_word = _form(cell) in _WORDS and not _MISSING.fullmatch(cell)
    return is_word and bool(column) and all(_form(each) not in _WORDS for each in column)


def _is_alike(cell: str, column: list[str]) -> bool:
    is_label = cell in column and len(set(column)) < len(column)
    form = _form(cell)
    return is_label or (form != "" and 4 * list(map(_form, column)).count(form) > len(column))


def _form(cell: str) -> str:
    """Return what a cell has in common with others of its kind. Mere words have no form."""
    if values.cell_as(cell, "float64") is not None:
        return "year" if re.fullmatch(r"(19|20)\d\d", cell) else "number"
    if _SENTENCE.match(cell):
        return "sentence"
    if re.fullmatch(r"\S*[/@]\S*\.\S+", cell):
        return "address"
    return re.sub(r"\d+", "0", cell) if re.search(r"\d", cell) else ""


def header_warnings(
    file: SourceFile, columns: dict[str, pa.Array], options: Options
) -> list[Finding]:
    """A user who gives `--skip-rows` has said where the table starts, and gets no warning."""
    row = {name: column[0].as_py() for name, column in columns.items()}
    if options.skip_rows is not None or not (doubt := _doubt(row, bool(options.header))):
        return []
    path, (problem, fix) = storage.show(file.path), doubt
    fix += " If the file is read as you mean it, confirm that with --skip-rows 0."
    return [Finding("ambiguous-table", "warning", f"The first row of {path} {problem}.", fix, path)]


def _doubt(row: dict[str, str | None], is_given: bool) -> tuple[str, str] | None:
    if is_given:
        doubt = "holds the names that --header gives", "To leave it out, add --skip-rows 1."
        return doubt if list(row) == list(row.values()) else None
    numeric = [name for name, cell in row.items() if _form(cell or "") in _NUMBERS]
    if numeric and all(_form(name) in _NUMBERS for name in numeric):
        return "names columns by numbers", "If the file has no header, add --header NAME,NAME."
    # The first column is often a table's index, which pandas and R save without a name.
    later = list(row)[1:]
    if not numeric and any(name.startswith("Unnamed: ") and row[name] for name in later):
        problem = "leaves columns unnamed, and the next row looks like a header"
        return problem, "If the second row is the header, add --skip-rows 1."
    if later and all(name.startswith(" ") for name in later):
        problem = "has a space after each delimiter, and such spaces stay in the names and cells"
        return problem, "Save the file without them, or trim and cast its cells with --add."
    return None
