"""Starting in the middle of a large row group, without decoding the pages before that place.

pyarrow reads a row group only from its first row. So it is shown a file in which each column's
earlier pages are replaced by one small page of as many nulls, and those rows are then discarded.
"""

from collections.abc import Iterator
from contextlib import suppress

import pyarrow as pa

from reshard.formats.parquet import footer as f
from reshard.formats.parquet import thrift
from reshard.formats.parquet.footer import Footer
from reshard.formats.parquet.pages import page_headers, values_in
from reshard.formats.parquet.thrift import Struct
from reshard.formats.patched import patched
from reshard.model.units import MIB

LEAST_CHUNK = 2 * MIB  # A smaller column chunk has too few pages to gain anything.
LEAST_PAGES = 8
MOST_DICTIONARY = 16 * MIB  # The dictionary is still needed, and is held in memory.

_UNREADABLE = (ValueError, KeyError, OSError)  # pyarrow reports such damage when it reads the page.


def has_pages_to_skip(source: pa.NativeFile, footer: Footer, leaf: int, meta: Struct) -> bool:
    """Return whether a column chunk can be entered in the middle, as far as its start shows."""
    with suppress(*_UNREADABLE):
        places = _entries(source, footer, leaf, meta)
        if next(places, None) and (second_page := next(places, None)):
            return bool(second_page[0] * LEAST_PAGES <= meta[f.VALUES])
    return False


def without_earlier_pages(
    source: pa.NativeFile, footer: Footer, index: int, leaves: list[int], row: int
) -> tuple[pa.NativeFile, Footer] | None:
    """Return a file of one row group, which has the true values only from `row` on.

    The result is None if there is no page to skip.
    """
    group, patches = footer.groups[index], {}
    chunks = f.chunks_of(group)
    with suppress(*_UNREADABLE):
        for leaf in leaves:
            meta = chunks[leaf]
            before = []
            for entry in _entries(source, footer, leaf, meta):
                if entry[0] > row:
                    break
                before.append(entry)
            if len(before) < 2:
                continue
            start, (_, first_page), (rows, page) = f.chunk_start(meta), before[0], before[-1]
            dictionary = source.read_at(first_page - start, start)
            patch = dictionary + _page_of_nulls(rows)
            if (moved := page - len(patch)) >= start:
                patches[moved] = patch
                size = start + meta[f.COMPRESSED] - moved
                chunks[leaf] = f.moved_chunk(meta, meta[f.CODEC], moved, size)
    if not patches:
        return None
    return patched(source, patches), footer.with_one_group(group, chunks)


def _entries(
    source: pa.NativeFile, footer: Footer, leaf: int, meta: Struct
) -> Iterator[tuple[int, int]]:
    """Yield the first row and the offset of each data page at which reading could start.

    A page header does not count the rows of lists, and a required column cannot hold a null.
    """
    column = footer.metadata.schema.column(leaf)
    if column.max_repetition_level or not column.max_definition_level:
        return
    if meta[f.UNCOMPRESSED] < LEAST_CHUNK:
        return
    rows, offset = 0, f.chunk_start(meta)
    for header, body in page_headers(source, meta):
        if header[f.PAGE_TYPE] != f.DICTIONARY_PAGE:
            yield rows, offset
        elif header[f.PAGE_UNCOMPRESSED] > MOST_DICTIONARY:
            return
        rows, offset = rows + values_in(header), body + header[f.PAGE_BYTES]


def _page_of_nulls(rows: int) -> bytes:
    """Return a page of version 2, since that needs no compression whatever the chunk's codec is."""
    levels = thrift.varint(rows << 1) + b"\0"  # This is one run of the definition level 0.
    details = {
        **dict.fromkeys((f.PAGE_VALUES, f.PAGE_NULLS, f.PAGE_ROWS), rows),
        f.PAGE_ENCODING_V2: f.PLAIN,
        f.DEFINITION_BYTES: len(levels),
        f.REPETITION_BYTES: 0,
        f.IS_COMPRESSED: False,
    }
    sizes = dict.fromkeys((f.PAGE_UNCOMPRESSED, f.PAGE_BYTES), len(levels))
    header = {f.PAGE_TYPE: f.SECOND_VERSION_PAGE, f.DATA_PAGE_V2: details}
    return thrift.encode(header | sizes) + levels
