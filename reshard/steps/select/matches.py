"""What the two kinds of deduplication share: numbers for the rows of all splits, and the log.

Train's rows are numbered from 0, and those of the other splits come before that, below 0.
"""

import json
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from reshard import storage
from reshard.columnar import arrays
from reshard.columnar.arrays import Ints
from reshard.engine.masks import Search
from reshard.engine.numbering import Stretch, with_kept_columns
from reshard.engine.rows import Rows
from reshard.engine.step import Step
from reshard.model import serial
from reshard.model.catalog import Catalog

_UNKNOWN = -1  # It stands for the position of a row that --map made.


def all_rows(catalog: Catalog) -> int:
    return sum(map(catalog.rows, catalog.splits))


def first_number(catalog: Catalog) -> int:
    return catalog.rows("train") - all_rows(catalog)


def _splits(catalog: Catalog) -> list[str]:
    return sorted(catalog.splits, key=lambda name: name == "train")


def numbered_stretches(search: Search, step: Step) -> list[tuple[Stretch, int]]:
    """Return the stretches of all splits in order, each with its split's first number."""
    catalog = search.data.catalog
    starts = accumulate(map(catalog.rows, _splits(catalog)), initial=first_number(catalog))
    return [
        (stretch, start)
        for split, start in zip(_splits(catalog), starts, strict=False)
        for stretch in with_kept_columns(search.numbering.stretches(split), step, search.data.cache)
    ]


def positions_of(rows: Rows) -> Ints:
    known = rows.positions if rows.file.has_positions else np.full(len(rows), _UNKNOWN)
    return known.astype(np.int64)


@dataclass(frozen=True)
class RowOrigins:
    """Which file each row's number belongs to."""

    starts: list[int]  # The number of each file's first row.
    names: list[str]  # As JSON text, like `splits`.
    splits: list[str]


def share_origins(search: Search) -> str:
    """Write the `RowOrigins` for tasks to read, and return their path."""
    catalog, path = search.data.catalog, storage.join(search.folder, "origins")
    files = [(file, split) for split in _splits(catalog) for file in catalog.splits[split]]
    origins = RowOrigins(
        list(accumulate((file.rows for file, _ in files), initial=first_number(catalog))),
        [json.dumps(file.name) for file, _ in files],
        [json.dumps(split) for _, split in files],
    )
    storage.store_for(path).write(path, serial.seal(origins), sync=False)
    return path


class Located(NamedTuple):
    numbers: Ints
    positions: Ints


def log_lines(
    reason: str, later: Located, matched: Located, origins: RowOrigins, **fields: pa.Array
) -> pa.Array:
    """Return the lines of the log. There may be billions, so Arrow joins them and not Python."""
    import pyarrow.compute as pc  # It is slow to import, and the driver has no use for it.

    def text(value: str) -> pa.Scalar:
        return arrays.from_texts([value])[0]

    def spelt(rows: Located, template: str) -> pa.Array:
        files = np.searchsorted(origins.starts, rows.numbers, "right") - 1
        used, indices = np.unique(files, return_inverse=True)
        texts = [template.format(origins.names[i], origins.splits[i], reason) for i in used]
        return arrays.from_texts(texts).take(arrays.from_numpy(indices))

    def position(rows: Located) -> pa.Array:
        numbers = arrays.from_numpy(rows.positions).cast(pa.large_string())
        return pc.if_else(arrays.from_numpy(rows.positions == _UNKNOWN), text("null"), numbers)

    parts = [
        spelt(later, '{{"file": {0}, "row": '),
        position(later),
        spelt(matched, ', "reason": "{2}", "matched": {{"split": {1}, "file": {0}, "row": '),
        position(matched),
        text("}"),
    ]
    for name, values in fields.items():
        parts += [text(f', "{name}": '), values.cast(pa.large_string())]
    return pc.binary_join_element_wise(*parts, text("}\n"), text(""))  # The last is the separator.
