"""Showing pyarrow a row group whose snappy text is already decompressed.

Its own snappy is half as fast as cramjam's. It still decodes every value, from a file that seems
to have those chunks, uncompressed, after the end of the real one.
"""

import io
from bisect import bisect_right
from collections.abc import Iterator
from typing import Any

import cramjam
import numpy as np
import pyarrow as pa

from reshard.formats.parquet import footer as f
from reshard.formats.parquet import thrift
from reshard.formats.parquet.footer import Footer
from reshard.formats.parquet.pages import checksum, values_in
from reshard.formats.parquet.thrift import Struct, ThriftError
from reshard.formats.streams import Cursor
from reshard.model.units import KIB, MIB

LEAST_BYTES = 64 * KIB  # Of such text for each column, since each costs time in the new footer.
MOST_GROWTH = 22  # Snappy takes at least 3 bytes to say 64.
HEADER_WINDOWS = (16 * KIB, 16 * MIB)


def decompressing(
    source: pa.NativeFile, footer: Footer, index: int, leaves: list[int]
) -> tuple[pa.NativeFile, Footer] | None:
    """A file of that one row group, to be read once, if it is worth it.

    Reading it raises ArrowInvalid at anything unusual, which is then for pyarrow alone to judge.
    """
    least = LEAST_BYTES * footer.metadata.num_columns
    if footer.metadata.row_group(index).total_byte_size < least:
        return None
    # Not through pyarrow, which aborts the process if a damaged column's metadata is asked for.
    group = footer.groups[index]
    chunks = f.chunks_of(group)
    chosen = {leaf: size for leaf in leaves if (size := _snappy_text(chunks[leaf]))}
    if sum(chosen.values()) < least:
        return None
    file = _Extended(source)
    for leaf in chosen:
        chunks[leaf] = file.add(chunks[leaf])
    columns = [{f.CHUNK_OFFSET: 0, f.META: meta} for meta in chunks]
    groups = (thrift.STRUCT, [group | {f.COLUMNS: (thrift.STRUCT, columns)}])
    fields = footer.fields | {f.ROW_GROUPS: groups, f.FILE_ROWS: group[f.GROUP_ROWS]}
    return pa.PythonFile(file, mode="r"), Footer(thrift.encode(fields))


def _snappy_text(meta: Struct) -> int:
    """Its decompressed bytes, if it is text that takes some work to decompress."""
    if (meta.get(f.CODEC), meta.get(f.TYPE)) != (f.CODECS["snappy"], f.BYTE_ARRAY):
        return 0
    size: int = meta.get(f.UNCOMPRESSED, 0)
    return size if max(LEAST_BYTES, meta.get(f.COMPRESSED, size) * 9 // 8) <= size < 2**48 else 0


class _Extended(io.RawIOBase):
    def __init__(self, source: pa.NativeFile) -> None:
        self._source, self._position = source, 0
        self._edges: list[int] = [source.size()]
        self._cursors: list[Cursor[memoryview]] = []

    def add(self, meta: Struct) -> Struct:
        """Returns the metadata of the chunk in its new place."""
        start, room = self._edges[-1], 2 * meta[f.UNCOMPRESSED]  # Headers may grow.
        self._edges.append(start + room)
        self._cursors.append(Cursor(_plain_pages(self._source, meta), start))
        moved = {f.CODEC: f.CODECS["none"], f.DATA_OFFSET: start, f.COMPRESSED: room}
        return {name: value for name, value in meta.items() if name != f.DICTIONARY_OFFSET} | moved

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._position = offset + (0, self._position, self._edges[-1])[whence]
        return self._position

    def read(self, size: int = -1, /) -> Any:
        start, chunk = self._position, bisect_right(self._edges, self._position) - 1
        if chunk < 0:
            data = self._source.read_at(size, start)
        elif chunk >= len(self._cursors) or self._cursors[chunk].position != start:
            raise pa.ArrowInvalid("a column is read out of order")
        else:
            pieces = list(self._cursors[chunk].take(start, start + size))
            data = pieces[0] if len(pieces) == 1 else b"".join(pieces)
        self._position += len(data)
        return data


def _plain_pages(source: pa.NativeFile, meta: Struct) -> Iterator[memoryview]:
    position, values = f.chunk_start(meta), 0
    stop = position + meta[f.COMPRESSED]
    try:
        while values < meta[f.VALUES]:
            header, length = _header(source, position)
            position += length
            if not 0 <= header[f.PAGE_BYTES] <= stop - position:
                raise ThriftError("a page runs past the end of its column")
            source.seek(position)
            body = memoryview(source.read_buffer(header[f.PAGE_BYTES])).cast("B")
            position, values = position + len(body), values + values_in(header)
            yield _plain_page(header, body)
    except (ValueError, KeyError, cramjam.DecompressionError) as error:
        raise pa.ArrowInvalid(str(error)) from None


def _header(source: pa.NativeFile, position: int) -> tuple[Struct, int]:
    try:
        return thrift.decode(source.read_at(HEADER_WINDOWS[0], position))
    except ThriftError:  # Its statistics may be whole documents.
        return thrift.decode(source.read_at(HEADER_WINDOWS[1], position))


def _plain_page(header: Struct, body: memoryview) -> memoryview:
    if f.CRC in header and header.pop(f.CRC) != checksum(body):
        raise ValueError("a page does not match its checksum")
    size, second = header[f.PAGE_UNCOMPRESSED], header.get(f.DATA_PAGE_V2, {})
    # In a page of the second version the levels are never compressed, and the values may not be.
    kept = second.get(f.DEFINITION_BYTES, 0) + second.get(f.REPETITION_BYTES, 0)
    kept = kept if second.get(f.IS_COMPRESSED, True) else len(body)
    if not 0 <= kept <= min(size, len(body)) or size > MOST_GROWTH * len(body):
        raise ValueError("a page's header has impossible sizes")
    start = thrift.encode(header | {f.PAGE_BYTES: size}) + body[:kept]
    page = np.empty(len(start) + size - kept, np.uint8)
    page[: len(start)] = np.frombuffer(start, np.uint8)
    rest = page.data[len(start) :]
    if (cramjam.snappy.decompress_raw_into(body[kept:], rest) if body[kept:] else 0) != len(rest):
        raise ValueError("a page is not of the size that its header says")
    return page.data
