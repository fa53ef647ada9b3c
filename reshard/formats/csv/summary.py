"""The types of all CSV files together, from the types that every cell of each column fits."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from reshard import storage
from reshard.errors import DataError, Finding, Severity
from reshard.formats.csv import values
from reshard.formats.summary import Inferred, Place
from reshard.model import serial, shell
from reshard.model.catalog import SourceFile
from reshard.model.columns import Columns
from reshard.model.options import Options
from reshard.model.schema import DataType, Parsing, struct
from reshard.model.units import listed

# Spellings of numbers whose meaning depends on the writer's language.
_LOCAL = {
    "commas": r"-?(?:0|[1-9][0-9]*)(?:[,. \x{a0}\x{202f}][0-9]{3})*(?:[,.][0-9]+)?",
    "thousands": r"0|-?[1-9][0-9]{0,2}(?:\.[0-9]{3})?",
}
_ODD_CELLS = 3
_TOTAL = re.compile(r"(?i)\W*((grand |sub-?)?totals?|sum)\W*")


@dataclass
class Column:
    """What has been seen of one column."""

    fits: tuple[str, ...] = (*values.INFERRED, *_LOCAL)  # What every cell so far can be read as.
    first_file: int | None = None  # The first that has a value in it.
    has_nulls: bool = False
    has_comma: bool = False
    has_semicolons: bool = False  # Whether a file has the delimiter that goes with decimal commas.
    is_mostly_numbers: bool = True
    has_numbers: bool = False
    odd_cells: tuple[str, ...] = ()  # The first few that are no numbers, if most cells are.

    def merge(self, later: "Column") -> None:
        self.is_mostly_numbers &= later.is_mostly_numbers
        self.has_numbers |= later.has_numbers
        self.odd_cells = tuple(dict.fromkeys(self.odd_cells + later.odd_cells))[:_ODD_CELLS]
        self.fits = tuple(kind for kind in self.fits if kind in later.fits)
        files = (file for file in (self.first_file, later.first_file) if file is not None)
        self.first_file = min(files, default=None)
        self.has_nulls |= later.has_nulls
        self.has_comma |= later.has_comma
        self.has_semicolons |= later.has_semicolons

    @property
    def type(self) -> str:
        if self.first_file is None:
            return "null"
        return next((kind for kind in values.INFERRED if kind in self.fits), "string")


class Summary:
    def __init__(self, options: Options) -> None:
        self._columns = Columns(options)
        self._seen: dict[str, Column] = {}  # By the files' own names.

    def see(self, columns: dict[str, pa.Array], file: int, delimiter: str) -> None:
        for name, cells in columns.items():
            seen = self._seen.setdefault(name, Column())
            if not self._columns.is_read(name):
                continue
            fits = tuple(kind for kind in seen.fits if _fits(cells, kind))
            has_comma = "commas" in fits and not values.all_match(cells, "[^,]*")
            first_file = file if cells.null_count < len(cells) else None
            found = Column(fits, first_file, cells.null_count > 0, has_comma, delimiter == ";")
            if "float64" in fits:
                found.has_numbers = first_file is not None
            elif seen.is_mostly_numbers:
                _note_odd_cells(found, cells)
            seen.merge(found)

    def export(self) -> Any:
        return serial.to_plain(self._seen)

    def merge(self, exported: Any, origin: Place) -> None:
        for name, later in serial.from_plain(dict[str, Column], exported).items():
            if later.first_file is not None:
                later.first_file += origin[0]
            self._seen.setdefault(name, Column()).merge(later)

    def is_settled(self, first_unparsed: Place) -> bool:
        """A later cell can only rule a type out, and reading notices that."""
        return not any(
            column.type == "null"
            or (column.type == "string" and "commas" in column.fits)
            or self._may_be_thousands(column)
            for column in self._seen.values()
        )

    def infer(self, files: Sequence[SourceFile], declared: DataType) -> Inferred:
        columns, merged = self._columns, dict[str, Column]()
        read = {name: columns.renamed(name) for name in self._seen if columns.is_read(name)}
        for name, new in read.items():
            merged.setdefault(new, Column()).merge(self._seen[name])
        texts = {name for name, kind in declared.fields if kind.name.endswith("string")}
        chosen = dict.fromkeys(texts, "string") | self._pins(merged)
        types = {name: DataType(chosen.get(name, column.type)) for name, column in merged.items()}
        open_columns = {k: v for k, v in merged.items() if k not in chosen and columns.is_kept(k)}
        tables = {file.table.names for file in files if file.table}
        partial = {new for name, new in read.items() if any(name not in own for own in tables)}
        return Inferred(
            list(self._seen),
            types,
            Parsing(struct({name: types[new] for name, new in read.items()})),
            [*self._local_numbers(open_columns, files), *_spoilt_numbers(open_columns, files)],
            {k: v.first_file for k, v in merged.items() if v.first_file is not None},
            frozenset(partial | {name for name, column in merged.items() if column.has_nulls}),
        )

    def _pins(self, merged: dict[str, Column]) -> dict[str, str]:
        pins = {name: pin for name, pin in self._columns.pins.items() if name in merged}
        for name, pin in pins.items():
            if pin in ("json", "object", "list"):
                raise DataError(
                    f"--type asks for {pin} in `{name}`, but a CSV cell is text, a number or a "
                    "boolean.",
                    "Leave that --type out, and parse the cells with --map.",
                    code="unsupported-type",
                    column=name,
                )
        return {name: pin for name, pin in pins.items() if pin in ("string", *values.PARSED)}

    def _may_be_thousands(self, column: Column) -> bool:
        has_commas = any("commas" in c.fits and c.has_comma for c in self._seen.values())
        is_alike = column.type == "float64" and "thousands" in column.fits
        return is_alike and (column.has_semicolons or has_commas)

    def _local_numbers(
        self, columns: dict[str, Column], files: Sequence[SourceFile]
    ) -> Iterator[Finding]:
        for name, column in columns.items():
            as_text = shell.command("--type", f"{name}=string")
            sql = f"CAST(REPLACE(REPLACE({_quoted(name)}, '.', ''), ',', '.') AS DOUBLE)"
            as_number = shell.command("--add", f"{name}={sql}")
            if "commas" in column.fits and column.has_comma:
                message = f"`{name}` holds numbers with commas, which stay text as they are typed."
                fix = f"If 1,5 is one and a half, add {as_number}. To keep text, add {as_text}."
            elif self._may_be_thousands(column):
                message = (
                    f"`{name}` is read with decimal points, but each point has three digits after "
                    "it and may mark thousands."
                )
                fix = (
                    f"If 1.500 is fifteen hundred, add {as_text} {as_number}. If it is not, add "
                    f"{shell.command('--type', f'{name}=float64')}."
                )
            else:
                continue
            path = storage.show(files[column.first_file or 0].path)
            yield Finding("ambiguous-table", "warning", message, fix, path, None, name)


def _note_odd_cells(column: Column, cells: pa.Array) -> None:
    """Find the cells that keep a column from being numbers, unless it is ordinary text."""
    filled = cells.drop_null()
    for part in (filled[:16], filled):  # The first few cells tell for most columns of text.
        odd = values.other_than_numbers(part)
        kinds = odd.unique()[: _ODD_CELLS + 1].to_pylist()
        # A cell with a digit, such as 02100 or 1,5, shows that the column is meant as it is typed.
        if len(kinds) > _ODD_CELLS or re.search(r"[1-9]", "".join(kinds)):
            column.is_mostly_numbers = False
            return
    column.has_numbers, column.odd_cells = len(odd) < len(filled), tuple(kinds)


def _spoilt_numbers(columns: dict[str, Column], files: Sequence[SourceFile]) -> Iterator[Finding]:
    """Say which cells make text of a column of numbers. A header or a total may be among them."""
    for name, column in columns.items():
        if not (column.is_mostly_numbers and column.has_numbers and column.odd_cells):
            continue
        cells, pin = column.odd_cells, shell.command("--type", f"{name}=float64")
        shown = listed([f"{cell!r:.40}" for cell in cells])
        message = f"`{name}` holds numbers, but stays text because it also holds {shown}."
        severity: Severity = "warning"
        if cells == ("",):
            fix = f"To read quoted empty cells as null, add {pin}, or int64 for integers."
        elif any(cell.lstrip("\ufeff") == name or _TOTAL.fullmatch(cell) for cell in cells):
            fix = f"To leave out a repeated header or a total, add {pin} --on-error skip."
        else:
            cast = shell.command("--add", f"{name}=TRY_CAST({_quoted(name)} AS DOUBLE)")
            fix, severity = f"To make such cells null, add {cast}.", "note"
        fix += f" To keep text, add {shell.command('--type', f'{name}=string')}."
        path = storage.show(files[column.first_file or 0].path)
        yield Finding("mixed-types", severity, message, fix, path, None, name)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _fits(cells: pa.Array, kind: str) -> bool:
    # The first few cells rule out most types, for far less than a search of them all.
    parts = (cells[:8], cells)
    if kind in _LOCAL:
        return all(values.all_match(part, _LOCAL[kind]) for part in parts)
    return all(values.column_as(part, kind) is not None for part in parts)
