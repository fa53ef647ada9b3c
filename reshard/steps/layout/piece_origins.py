"""The origins of the documents that go into packing, as one origin for each piece."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from reshard.columnar import arrays
from reshard.columnar.tokens import list_lengths
from reshard.engine.rows import Rows
from reshard.model.packing import SEQ_LENGTHS
from reshard.model.row_origins import source_of


def for_each_piece(rows: Rows, column: str, has_pieces: bool, sources: Sequence[str]) -> pa.Array:
    """`sources` are the names with which the names of the origins' files may start."""
    origins = rows.batch[column]
    pieces = list_lengths(rows.batch[SEQ_LENGTHS]) if has_pieces else np.ones(len(rows), np.int64)
    if arrays.is_list(origins.type):
        is_known = list_lengths(origins) == pieces  # Rows of another source may have no origins.
        known = origins.filter(arrays.from_numpy(is_known)).flatten()
        has_origin = is_known.repeat(pieces)
        indices = np.where(has_origin, has_origin.cumsum() - 1, len(known))
        return pa.concat_arrays([known, pa.nulls(1, known.type)]).take(arrays.from_numpy(indices))
    files, positions = origins.flatten()
    encoded = files.dictionary_encode()
    names = (source_of(file, sources) for file in encoded.dictionary.to_pylist())
    # An output that was made from a single source has origins that do not name it.
    read_from = rows.file.source or source_of(rows.file.name, sources)
    own = pa.array([name or read_from for name in names], pa.string())
    fields = [own.take(encoded.indices), files, positions]
    named = pa.StructArray.from_arrays(fields, ["source", "file", "row"], mask=origins.is_null())
    return named.take(arrays.from_numpy(np.arange(len(rows)).repeat(pieces)))
