"""Finding a table's delimiter, the names of its columns, and where its rows start."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import pyarrow as pa

from reshard import storage
from reshard.errors import DataError, Finding
from reshard.formats.base import damage
from reshard.formats.csv import quotes, records, values
from reshard.formats.csv.records import Record
from reshard.formats.text_blocks import bom_size, count_lines, not_utf8
from reshard.model import shell
from reshard.model.catalog import SourceFile, Table
from reshard.model.options import Options
from reshard.model.schema import MAX_COLUMNS
from reshard.model.units import MIB, counted

_SAMPLE_ROWS = 50
_SAMPLE_LINES = 500
_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_EXCEL_LINE = re.compile(rb'(?i)"?sep=([\t -!#-~])"?[,;\t]*\r?\n?')
# A sentence has four words, a final stop, 14 letters of another script, or 41 that are no one word.
_SENTENCE = re.compile(r"(?s)\s*(\S+\s+){3}\S|.*[.!?\u3002]$|[^\0-\x7f]{14}|(?=.*\W).{41}")
_WORDS, _NUMBERS = ("", "sentence"), ("year", "number")
_MISSING = re.compile(r"(?i)\W*(n/?a|nan|null|none|)")


def find_table(file: SourceFile, lines: Iterator[bytes], options: Options) -> Table | None:
    """Return None if the file has no header. Raises DataError if it can be read in several ways."""
    sample, start, line, delimiter = _top(lines, options)
    quote = None if options.quote == "none" else options.quote or '"'
    table = Table(",", quote, options.header, start, line + 1)
    table = replace(table, has_escapes=options.backslash_escapes, pads_rows=options.pad_rows)
    is_tsv = options.format == "tsv" or (not options.format and ".tsv" in file.name.lower()[-9:])
    given = delimiter or ("\t" if options.format == "tsv" else None)
    delimiter = given or _delimiter(file, sample, table, is_tsv)
    if delimiter == quote:
        raise _ambiguous(file, f"has {quote!r} as both delimiter and quote", "Change --quote.")
    table = replace(table, delimiter=delimiter)
    if options.header:
        return table
    if not (rows := _filled(sample, table, delimiter)):
        return None
    header, below = rows[0], [row.cells for row in rows[1:] if row.cells]
    names = _names(file, header, line + header.line + 1)
    table = replace(table, names=names)
    if names[1:] and not options.quote and quotes.look_like_rows(header.data, table):
        raise quotes.merged_rows(file, table, line + header.line + 1, False)
    if _has_row_names(rows, table):
        names = _names(file, header._replace(cells=["", *names]), line + header.line + 1)
    elif options.skip_rows is None:
        fitting = sum(len(record.cells or ()) == len(names) for record in rows)
        # A title may hold another delimiter than the table below it does.
        is_sure = given or (len(names) > 1 and 2 * fitting > len(rows))
        for other in [delimiter] if is_sure else [delimiter, *_NAMES]:
            _refuse_title(file, _filled(sample, table, other), other, line)
        if value := value_in(header.cells or [], below):
            problem = f"may have no header: {value!r:.60} in its first row is like the cells below"
            fix = f"If that row is data, name the columns with {_header_flag(len(names))}. "
            raise _ambiguous(file, problem, f"{fix}If it is the header, add --skip-rows 0.")
    above = b"".join(sample.splitlines(keepends=True)[: header.line]) + header.data
    return replace(table, names=names, start=start + len(above), line=line + count_lines(above) + 1)


def _has_row_names(rows: list[Record], table: Table) -> bool:
    """R starts each row with its own name, and gives that column no cell in the header.

    Commas that should have been quoted give one more cell too, so there the names need quotes.
    """
    header, *below = (row.cells or [] for row in rows)
    if not below or any(len(cells) != len(header) + 1 for cells in below):
        return False
    is_sure = table.delimiter != "," or all(row.text[0] == table.quote for row in rows)
    are_names = len({cells[0] for cells in below}) == len(below) and any(c[-1] for c in below)
    return is_sure and are_names and bool(below[0][0] == "1" or value_in(below[0], below))


def _top(lines: Iterator[bytes], options: Options) -> tuple[bytes, int, int, str | None]:
    """Return the first lines of the table, the bytes and lines above it, and a stated delimiter."""
    sample, size = list[bytes](), 0
    start, skipped, delimiter = 0, 0, options.delimiter
    for number, line in enumerate(lines):
        if not number:
            start = bom_size(line)
            line = line[start:]
        stated = None if number else _EXCEL_LINE.fullmatch(line)
        if stated:
            delimiter = delimiter or stated[1].decode()
        if stated or number < (options.skip_rows or 0) or not (sample or line.strip(b"\r\n")):
            start, skipped = start + len(line), skipped + 1
            continue
        sample.append(line)
        size += len(line)
        is_filled = size > len(sample) * 8 or any(each.strip(b",;\t\r\n ") for each in sample[-2:])
        if is_filled and (len(sample) >= _SAMPLE_LINES or size > MIB):
            break
    return b"".join(sample), start, skipped, delimiter


def _filled(sample: bytes, table: Table, delimiter: str) -> list[Record]:
    """Return the first records that have a value. The sample may end within the last one."""
    if delimiter == table.quote:
        return []
    found = records.parsed(sample, replace(table, delimiter=delimiter))
    filled = (record for record in found if record.text.strip(f"{delimiter} \t\r\n\x1a"))
    rows = list(islice(filled, _SAMPLE_ROWS))
    return rows[:-1] if rows[1:] and rows[-1].is_open else rows


def _delimiter(file: SourceFile, sample: bytes, table: Table, is_tsv: bool) -> str:
    """Choose the delimiter that splits the header, and gives the most rows as many cells."""
    usual, shares = "\t" if is_tsv else ",", dict[str, float]()
    for delimiter in _NAMES:
        if (delimiter == "|" and shares) or delimiter.encode() not in sample:
            continue
        widths = [len(record.cells or ()) for record in _filled(sample, table, delimiter)]
        width = len(table.names) or (widths[0] if widths else 0)
        if width > 1 and width in widths:
            shares[delimiter] = widths.count(width) / len(widths)
    best = [delimiter for delimiter, share in shares.items() if share == max(shares.values())]
    if not best or (is_tsv and usual in shares):
        return usual
    if len(best) > 1:
        problem = f"can be split at {' or at '.join(_NAMES[each] for each in best)}"
        flags = " or ".join(_delimiter_flag(each) for each in best)
        raise _ambiguous(file, problem, f"Say which is right, with {flags}.")
    return best[0]


def _names(file: SourceFile, header: Record, line: int) -> tuple[str, ...]:
    """Name the unnamed and repeated columns as `load_dataset` does, through pandas."""
    try:
        header.data.decode()
    except UnicodeDecodeError as error:
        problem = f"has a header at line {line:,} in which {not_utf8(error)}"
        raise _ambiguous(file, problem, "Add --encoding, or save the file as UTF-8.") from None
    if header.cells is None:
        fix = "Fix it, or add --delimiter, --skip-rows or --quote none."
        raise _ambiguous(file, f"has wrong quotes in its header, at line {line:,}", fix)
    if len(header.cells) > MAX_COLUMNS:
        problem = f"has {len(header.cells):,} columns, which is over the limit of {MAX_COLUMNS:,}"
        raise damage(file, "unsupported-type", problem, "Check --delimiter, or save fewer columns.")
    names = [cell or f"Unnamed: {index}" for index, cell in enumerate(header.cells)]
    taken, uses = set(names), Counter[str]()
    for index in sorted(range(len(names)), key=lambda index: not (header.cells or ())[index]):
        name = names[index]
        while uses[name] and names[index] in taken:
            names[index] = f"{name}.{uses[name]}"
            uses[name] += 1
        uses[name] = uses[name] or 1
        taken.add(names[index])
    return tuple(names)


def _refuse_title(file: SourceFile, rows: list[Record], delimiter: str, lines_above: int) -> None:
    """A title is narrower than the rows below it. A spreadsheet pads it with empty cells."""
    if len(rows) < 2 or not (first := rows[0].cells):
        return
    widths = Counter(len(record.cells or ()) for record in rows[1:])
    width, count = widths.most_common(1)[0]
    full = [r for r in rows[1:] if r.cells and len(r.cells) == width and all(r.cells[1:])]
    is_padded = len(first) == width > 1 and not any(first[1:]) and bool(full)
    is_narrower = len(first) < width and count >= max(2, len(rows) * 2 // 3)
    if not (is_padded or is_narrower):
        return
    below = (full or [r for r in rows if len(r.cells or ()) == width])[0]
    problem = (
        f"starts with {rows[0].text.strip()!r:.60}, which names "
        f"{counted(sum(map(bool, first)), 'column')}, but later rows have {width:,} cells between "
        f"{_NAMES.get(delimiter, repr(delimiter))}"
    )
    # A row of data below a title must not become the header.
    is_data = value_in(below.cells or [], [row.cells or [] for row in rows])
    names = f" {_header_flag(width)}"
    fix = f"If it is a title, add --skip-rows {lines_above + below.line}{names if is_data else ''}."
    if is_padded:
        fix += " If it is the header, add --skip-rows 0."
    elif len(first) > 1:
        lacking = f"To name every column, add --skip-rows {lines_above + rows[1].line}{names}."
        fix = lacking if is_data else f"{lacking} {fix}"
    else:
        other = _delimiter_flag("\t" if delimiter == ";" else ";")
        fix += f" If it is the header, name a delimiter that the cells do not hold, as in {other}."
    raise _ambiguous(file, problem, fix)


def _header_flag(width: int) -> str:
    return "--header " + (",".join(["NAME"] * width) if width < 6 else "NAME,NAME,...")


def _delimiter_flag(delimiter: str) -> str:
    return shell.command("--delimiter", "tab" if delimiter == "\t" else delimiter)


def _ambiguous(file: SourceFile, problem: str, fix: str) -> DataError:
    return damage(file, "ambiguous-table", problem, fix)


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
