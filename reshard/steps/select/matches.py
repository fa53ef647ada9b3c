"""The log that both kinds of deduplication write, in which each row is set beside its match."""

import json
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from reshard import storage
from reshard.columnar import arrays
from reshard.columnar.arrays import Ints
from reshard.engine.masks import Search
from reshard.engine.rows import Rows
from reshard.engine.segments import read_shared, write_shared
from reshard.model import serial
from reshard.model.frozen import frozen

_UNKNOWN = -1  # It stands for the position of a row that --map made.


def positions_of(rows: Rows) -> Ints:
    known = rows.positions if rows.file.has_positions else np.full(len(rows), _UNKNOWN)
    return known.astype(np.int64)


@frozen
class RowOrigins:
    """Which file each row's number belongs to."""

    starts: list[int]  # The number of each file's first row.
    names: list[str]  # As JSON text, like `splits`.
    splits: list[str]

    @classmethod
    def at(cls, path: str) -> "RowOrigins":
        return serial.decode(cls, read_shared(path))


def share_origins(search: Search) -> str:
    """Write the `RowOrigins` for tasks to read, and return their path."""
    catalog, path = search.data.catalog, storage.join(search.folder, "origins")
    files = [(file, split) for split in search.numbering.splits for file in catalog.splits[split]]
    origins = RowOrigins(
        list(accumulate((file.rows for file, _ in files), initial=search.numbering.first)),
        [json.dumps(file.name) for file, _ in files],
        [json.dumps(split) for _, split in files],
    )
    write_shared(path, serial.encode(origins))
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
