"""`--type PATH=TYPE`: a row with anything else at that path is a bad row."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from reshard.formats.json.chunks import Chunk
from reshard.formats.json.values import (
    BadRow,
    Number,
    fits_float,
    has_surrogate,
    kind_of,
    parse_row,
)
from reshard.model.columns import Columns
from reshard.model.options import Options
from reshard.model.schema import child_path


class Pins:
    """Paths start with a column's name after renaming."""

    def __init__(self, options: Options) -> None:
        self._columns = Columns(options)
        self.types = self._columns.pins
        # Every path on the way to a pin, so that the rest of a row is not walked.
        self._routes = {
            path[:end]
            for path in self.types
            for end, letter in enumerate(f"{path}.")
            if letter in ".["
        }

    def good_rows(
        self, chunk: Chunk, indices: Sequence[int], bad: dict[int, str]
    ) -> Iterator[tuple[int, dict[str, Any]]]:
        """Parse these records with the standard library. `bad` gets why any is a bad row."""
        for index, record in chunk.records(indices):
            try:
                row = self._parsed(record)
            except BadRow as error:
                bad[index] = str(error)
            else:
                yield index, row

    def detail(self, record: bytes) -> str:
        """Return what the terminal may quote of a bad record."""
        try:
            self._parsed(record)
        except BadRow as error:
            return error.detail
        return ""

    def check_column(self, key: str, values: Iterable[Any]) -> None:
        """Raise BadRow if a pin refuses one of the values that rows have under this key."""
        for value in values if self.types else ():
            self._check(value, self._columns.renamed(key))

    def _parsed(self, record: bytes) -> dict[str, Any]:
        row = parse_row(record)
        for key in row if self.types else ():
            self._check(row[key], self._columns.renamed(key))
        return row

    def _check(self, value: Any, path: str) -> None:
        if value is None or path not in self._routes:
            return
        if (pin := self.types.get(path)) and not _fits(value, pin):
            shown = value.text if isinstance(value, Number) else ascii(value)
            raise BadRow(f"`{path}` is not {pin} as --type asks", f"it holds {shown:.40}")
        if isinstance(value, dict):
            for key, child in value.items():
                self._check(child, child_path(path, key))
        elif isinstance(value, list):
            for item in value:
                self._check(item, f"{path}[]")


def _fits(value: Any, pin: str) -> bool:
    if "int" in pin:
        return type(value) is int and np.iinfo(pin).min <= value <= np.iinfo(pin).max
    if pin == "float64":
        return fits_float(value)
    if pin == "string":
        return isinstance(value, str) and not has_surrogate(value)
    return pin == "json" or kind_of(value) == {"bool": "boolean"}.get(pin, pin)
