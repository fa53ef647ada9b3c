"""The pages of a Parquet column chunk, and their checksums."""

from collections.abc import Iterator

import pyarrow as pa
from isal.isal_zlib import crc32

from reshard.formats.parquet import footer as f
from reshard.formats.parquet import thrift
from reshard.formats.parquet.thrift import Struct, ThriftError


def pages_in(data: pa.Buffer) -> Iterator[tuple[Struct, int, memoryview]]:
    """Each page's header, that header's length, and its body. Raises ThriftError."""
    view, position = memoryview(data).cast("B"), 0
    while position < len(view):
        header, start = thrift.decode(view, position)
        size = header.get(f.PAGE_BYTES, -1)
        if not 0 <= size <= len(view) - start:
            raise ThriftError("a page runs past the end of its column")
        yield header, start - position, view[start : start + size]
        position = start + size


def values_in(header: Struct) -> int:
    """Raises KeyError for a page that is neither data nor a dictionary."""
    if header[f.PAGE_TYPE] == f.DICTIONARY_PAGE:
        return 0
    return int((header.get(f.DATA_PAGE) or header[f.DATA_PAGE_V2])[f.PAGE_VALUES])


def checksum(body: bytes | memoryview) -> int:
    """As a header holds it. isal's CRC is over ten times as fast as pyarrow's."""
    return (crc32(body) + 2**31) % 2**32 - 2**31
