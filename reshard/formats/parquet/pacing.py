"""Reading a row group in batches of bounded size, even where its rows differ greatly in size.

A batch has as many rows as the average row allows. That is safe where the footer or the page
headers show that no such run of rows is large. Any other group is read a few rows at a time, and
the pieces are joined until they make a batch.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from reshard.columnar import arrays
from reshard.formats.base import BATCH_BYTES
from reshard.formats.parquet import footer as f
from reshard.formats.parquet.footer import Footer
from reshard.formats.parquet.handle import Leaf, batches, leaf_arrays, leaves_of, open_parquet
from reshard.formats.parquet.pages import encoding_of, page_headers, values_in
from reshard.formats.parquet.thrift import Struct
from reshard.model.frozen import frozen
from reshard.model.units import KIB, MIB

SAFE_BYTES = 48 * MIB  # The most that one read may decode.
HUGE_PAGES = 224 * MIB  # The most that pyarrow may hold of the columns' current pages.
PIECE_BYTES = 64 * KIB  # Smaller pieces of average rows would cost more time than their decoding.
PIECE_ROWS = (16, 128)
UNKNOWN = 2**62


@frozen
class Pace:
    """How to read one row group."""

    batch_rows: int
    piece_rows: int  # Rows to decode at a time. It is `batch_rows` where that is known to be safe.
    huge_leaves: list[int] = field(default_factory=list)  # Leaves with pages too large to hold.


@dataclass
class _Pages:
    """What the page headers of one column chunk say."""

    # The number of values in each page that holds them in full.
    values: list[int] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    shared_values: int = 0  # Values that refer to the dictionary, or to the value before them.
    entries: int = 0
    dictionary_bytes: int = 0
    largest: int = 0  # The memory that pyarrow needs for a page.


def pace_of(
    source: pa.NativeFile, footer: Footer, index: int, leaves: list[Leaf], rows: int, is_local: bool
) -> Pace:
    """Choose how to read batches of `rows` rows. Only a local file's page headers are read."""
    group = footer.groups[index]
    chunks = f.chunks_of(group)
    bounds = {leaf.index: _chunk_bytes(leaf, chunks[leaf.index], rows) for leaf in leaves}
    if sum(bounds.values()) <= SAFE_BYTES:
        return Pace(rows, rows)
    share = SAFE_BYTES // (2 * len(leaves))
    large = [leaf for leaf in leaves if is_local and bounds[leaf.index] > share]
    pages = {leaf.index: _pages(source, chunks[leaf.index]) for leaf in large}
    largest_row = 1
    for leaf in large:
        own, meta = pages[leaf.index], chunks[leaf.index]
        if not own or meta[f.TYPE] != f.BYTE_ARRAY:
            continue
        longest = own.dictionary_bytes
        if _batch_bytes(leaf, meta, own, rows, longest) > share and 0 < longest <= SAFE_BYTES // 4:
            longest = _longest_entry(source, footer, index, leaf) or longest
            largest_row = max(largest_row, longest)
        bounds[leaf.index] = min(bounds[leaf.index], _batch_bytes(leaf, meta, own, rows, longest))
        means = (size // max(1, count) for size, count in zip(own.sizes, own.values, strict=True))
        largest_row = max([largest_row, *means])
    held = {leaf: own.largest for leaf, own in pages.items() if own}
    huge = [leaf for leaf, size in held.items() if size > SAFE_BYTES]
    huge = huge if sum(held.values()) > HUGE_PAGES else []
    piece = rows
    if sum(bounds.values()) > SAFE_BYTES:
        piece = int(np.clip(rows * PIECE_BYTES // BATCH_BYTES, *PIECE_ROWS))
        piece = max(1, min(piece, rows, SAFE_BYTES // 4 // largest_row))
    return Pace(rows, piece, huge)


def group_batches(
    source: pa.NativeFile, footer: Footer, parquet: pq.ParquetFile, index: int, rows: int
) -> Iterator[pa.RecordBatch]:
    """Read every column of a row group of a shard, in batches of at most `rows` rows."""
    group = footer.metadata.row_group(index)
    pace = Pace(rows, rows)
    if rows > PIECE_ROWS[0]:
        is_local = not isinstance(source, pa.PythonFile)
        pace = pace_of(source, footer, index, leaves_of(parquet.schema_arrow), rows, is_local)
    return paced_batches(parquet, index, pace, None, group.num_rows)


def paced_batches(
    parquet: pq.ParquetFile, group: int, pace: Pace, leaves: list[int] | None, rows: int
) -> Iterator[pa.RecordBatch]:
    """Read the group's first `rows` rows. No batch crosses a multiple of `pace.batch_rows`."""
    reader = batches(parquet, group, min(pace.piece_rows, rows), leaves)
    held: list[pa.RecordBatch] = []
    done = held_bytes = 0
    for piece in reader:
        size = piece.get_total_buffer_size()
        held.append(piece)
        done, held_bytes = done + piece.num_rows, held_bytes + size
        if held_bytes >= BATCH_BYTES or done % pace.batch_rows == 0 or done >= rows:
            yield held.pop() if len(held) == 1 else pa.concat_batches(held)
            held, held_bytes = [], 0
        if done >= rows:
            return
        wanted = min(pace.piece_rows, pace.batch_rows - done % pace.batch_rows, rows - done)
        if pace.piece_rows < pace.batch_rows:
            wanted = min(wanted, max(1, BATCH_BYTES * piece.num_rows // max(1, size)))
        parquet.reader.set_batch_size(wanted)


def _chunk_bytes(leaf: Leaf, meta: Struct, rows: int) -> int:
    """Return the most that `rows` rows of a leaf can take, as far as the footer shows."""
    values: int = meta[f.VALUES] if leaf.lists else min(rows, meta[f.VALUES])
    if meta[f.TYPE] != f.BYTE_ARRAY:
        return values * max(1, 0 if pa.types.is_null(leaf.type) else leaf.type.bit_width // 8)
    if (exact := f.text_bytes(meta)) is not None:
        return exact + 4 * values
    return UNKNOWN if f.shares_bytes(meta) else int(meta[f.UNCOMPRESSED]) + 4 * values


def _pages(source: pa.NativeFile, meta: Struct) -> _Pages | None:
    """Summarise a chunk's page headers.

    Return None if they cannot be read, which pyarrow will report as damage.
    """
    pages = _Pages()
    try:
        for header, _ in page_headers(source, meta):
            size = header[f.PAGE_UNCOMPRESSED]
            pages.largest = max(pages.largest, size + header[f.PAGE_BYTES])
            if header[f.PAGE_TYPE] == f.DICTIONARY_PAGE:
                pages.entries, pages.dictionary_bytes = header[f.DICTIONARY][f.PAGE_VALUES], size
            elif encoding_of(header) in f.DICTIONARY_ENCODINGS:
                pages.shared_values += values_in(header)
            else:
                pages.values.append(values_in(header))
                pages.sizes.append(size)
    except (ValueError, KeyError, OSError):
        return None
    return pages


def _batch_bytes(leaf: Leaf, meta: Struct, pages: _Pages, rows: int, longest: int) -> int:
    """Return the most bytes in `rows` rows of text, if no dictionary entry is over `longest`."""
    if f.DELTA_BYTE_ARRAY in meta[f.ENCODINGS][1]:
        return UNKNOWN
    repeats = max(0, pages.shared_values - pages.entries)
    shared = pages.dictionary_bytes + longest * (repeats if leaf.lists else min(repeats, rows))
    if leaf.lists:  # A page header counts a list's items, and does not show where its rows end.
        return shared + sum(pages.sizes) + 4 * int(meta[f.VALUES])
    if (exact := f.text_bytes(meta)) is not None:
        shared = min(shared, max(0, exact - sum(pages.sizes) + 4 * sum(pages.values)))
    # The largest batch starts at the last row of a page, and takes in every page that it touches.
    ends, totals = np.cumsum(pages.values), np.cumsum([0, *pages.sizes])
    last = np.minimum(np.searchsorted(ends, ends + rows - 1), len(ends) - 1)
    return shared + int((totals[last + 1] - totals[:-1]).max(initial=0))


def _longest_entry(source: pa.NativeFile, footer: Footer, index: int, leaf: Leaf) -> int | None:
    """Return the length of the longest dictionary entry.

    The first row, read as a dictionary, comes with all the entries.
    """
    try:
        parquet = open_parquet(source, footer, read_dictionary=[leaf.index])
        (array,) = leaf_arrays(next(batches(parquet, index, 1, [leaf.index])).column(0))
    except (pa.ArrowException, OSError, StopIteration):
        return None
    if not pa.types.is_dictionary(array.type) or not len(array.dictionary):
        return None
    return int(np.diff(arrays.offsets_of(array.dictionary)).max())
