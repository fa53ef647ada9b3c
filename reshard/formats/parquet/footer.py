"""A Parquet footer, with the fields of parquet.thrift that pyarrow does not show."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import pyarrow as pa
import pyarrow.parquet as pq

from reshard.formats.parquet import thrift
from reshard.formats.parquet.thrift import BINARY, BOOL, I32, I64, LIST, STRUCT, Struct, key
from reshard.model.units import KIB, MIB

MAGIC = b"PAR1"
PART_BYTES = MIB

# FileMetaData
SCHEMA, FILE_ROWS, ROW_GROUPS = key(2, LIST), key(3, I64), key(4, LIST)
KEY_VALUES, CREATED_BY = key(5, LIST), key(6, BINARY)
# KeyValue
KEY, VALUE = key(1, BINARY), key(2, BINARY)
# SchemaElement
NAME, CHILDREN, FIELD_ID = key(4, BINARY), key(5, I32), key(9, I32)
CONVERTED_TYPE, LOGICAL_TYPE = key(6, I32), key(10, STRUCT)
# RowGroup
COLUMNS, GROUP_BYTES, GROUP_ROWS = key(1, LIST), key(2, I64), key(3, I64)
GROUP_OFFSET, GROUP_COMPRESSED = key(5, I64), key(6, I64)
# ColumnChunk
FILE_PATH, CHUNK_OFFSET, META = key(1, BINARY), key(2, I64), key(3, STRUCT)
# ColumnMetaData
TYPE, ENCODINGS, PATH, CODEC = key(1, I32), key(2, LIST), key(3, LIST), key(4, I32)
VALUES, UNCOMPRESSED, COMPRESSED = key(5, I64), key(6, I64), key(7, I64)
DATA_OFFSET, DICTIONARY_OFFSET = key(9, I64), key(11, I64)
STATISTICS, ENCODING_STATS, SIZE_STATISTICS = key(12, STRUCT), key(13, LIST), key(16, STRUCT)
# Statistics and SizeStatistics
NULL_COUNT, TEXT_BYTES = key(3, I64), key(1, I64)
# PageHeader, and the header of each version of a data page
PAGE_TYPE, PAGE_UNCOMPRESSED, PAGE_BYTES, CRC = key(1, I32), key(2, I32), key(3, I32), key(4, I32)
DATA_PAGE, DATA_PAGE_V2, PAGE_VALUES = key(5, STRUCT), key(8, STRUCT), key(1, I32)
DICTIONARY, PAGE_ENCODING_V2 = key(7, STRUCT), key(4, I32)
PAGE_NULLS, PAGE_ROWS = key(2, I32), key(3, I32)
PAGE_ENCODING, DEFINITION_ENCODING, REPETITION_ENCODING = key(2, I32), key(3, I32), key(4, I32)
DEFINITION_BYTES, REPETITION_BYTES, IS_COMPRESSED = key(5, I32), key(6, I32), key(7, BOOL)

PHYSICAL_TYPES = (
    *("BOOLEAN", "INT32", "INT64", "INT96", "FLOAT", "DOUBLE"),
    *("BYTE_ARRAY", "FIXED_LEN_BYTE_ARRAY"),
)
BYTE_ARRAY = PHYSICAL_TYPES.index("BYTE_ARRAY")
FIRST_VERSION_PAGE, DICTIONARY_PAGE, SECOND_VERSION_PAGE = 0, 2, 3
PLAIN, RUN_LENGTH, RLE_DICTIONARY = 0, 3, 8
DICTIONARY_ENCODINGS, DELTA_BYTE_ARRAY = {2, 8}, 7
CODECS = {"none": 0, "snappy": 1, "zstd": 6}


@dataclass
class Footer:
    data: bytes
    _part: "tuple[int, Footer] | None" = None  # The last that `around` made, after its start.

    @classmethod
    def read(cls, source: pa.NativeFile) -> "Footer":
        """Read a file's footer. Raises EOFError if the file does not end as Parquet does."""
        size = source.size()
        tail = source.read_at(8, size - 8) if size >= 12 else b""
        length = int.from_bytes(tail[:4], "little")
        if tail[4:] != MAGIC or length > size - 12:
            raise EOFError
        return cls(source.read_at(length, size - 8 - length))

    @cached_property
    def metadata(self) -> pq.FileMetaData:
        return pq.read_metadata(pa.BufferReader(MAGIC + framed(self.data)))

    @cached_property
    def fields(self) -> Struct:
        # Several tasks of a worker often read one file, whose large footer must stay in the cache.
        return (_decoded if len(self.data) > 64 * KIB else _decoded.__wrapped__)(self.data)

    @property
    def groups(self) -> "thrift.CompactList | list[Struct]":
        groups: thrift.CompactList | list[Struct] = self.fields[ROW_GROUPS][1]
        return groups

    def around(self, index: int) -> "tuple[Footer, int]":
        """Return a footer to give pyarrow for this row group, and the group's index in it.

        pyarrow takes forty times a footer's size in memory, so it gets a large one in parts.
        """
        if len(self.data) <= PART_BYTES:
            return self, index
        most = max(1, len(self.groups) * PART_BYTES // len(self.data))
        start = index - index % most
        if not self._part or self._part[0] != start:
            stop = min(start + most, len(self.groups))
            self._part = start, self._with_groups([self.groups[i] for i in range(start, stop)])
        return self._part[1], index - start

    def with_one_group(self, group: Struct, chunks: list[Struct]) -> "Footer":
        """Return the footer of a file that holds only this row group, with these column chunks."""
        columns = [{CHUNK_OFFSET: 0, META: meta} for meta in chunks]
        return self._with_groups([group | {COLUMNS: (STRUCT, columns)}])

    def _with_groups(self, groups: list[Struct]) -> "Footer":
        rows = sum(group[GROUP_ROWS] for group in groups)
        fields = self.fields | {ROW_GROUPS: (STRUCT, groups), FILE_ROWS: rows}
        footer = Footer(thrift.encode(fields))
        footer.fields = fields  # They need not be decoded again.
        return footer


@lru_cache(maxsize=2)
def _decoded(footer: bytes) -> Struct:
    """Decode a footer. Callers share the result, so none may change it."""
    return thrift.decode(footer, compact=ROW_GROUPS)[0]


def framed(footer: bytes) -> bytes:
    return footer + len(footer).to_bytes(4, "little") + MAGIC


def chunks_of(group: Struct) -> list[Struct]:
    """Return the ColumnMetaData of each column in a row group."""
    return [chunk[META] for chunk in group[COLUMNS][1]]


def moved_chunk(meta: Struct, codec: int, start: int, size: int) -> Struct:
    """Return the metadata of a column chunk whose pages were written again in another place."""
    kept = {name: value for name, value in meta.items() if name != DICTIONARY_OFFSET}
    return kept | {CODEC: codec, DATA_OFFSET: start, COMPRESSED: size}


def text_bytes(meta: Struct) -> int | None:
    """Return the total length of a chunk's strings or binaries, if the footer states it."""
    if DELTA_BYTE_ARRAY in meta[ENCODINGS][1]:  # pyarrow leaves shared prefixes out of its count.
        return None
    size: int | None = meta.get(SIZE_STATISTICS, {}).get(TEXT_BYTES)
    return size


def shares_bytes(meta: Struct) -> bool:
    """Return whether a chunk stores repeated text once, so that it may grow greatly when it is
    decoded.
    """
    return bool({*meta[ENCODINGS][1]} & {*DICTIONARY_ENCODINGS, DELTA_BYTE_ARRAY})


def chunk_start(meta: Struct) -> int:
    """Return the offset of a chunk's first page. Some writers give 0 for an absent offset."""
    offsets = (meta.get(DICTIONARY_OFFSET, 0), meta[DATA_OFFSET])
    return min((offset for offset in offsets if offset > 0), default=0)
