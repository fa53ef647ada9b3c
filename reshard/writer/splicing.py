"""Putting a Parquet file together from column chunks that are already encoded."""

from dataclasses import dataclass

import pyarrow as pa
import xxhash

from reshard.formats.parquet import footer as f
from reshard.formats.parquet import thrift
from reshard.formats.parquet.footer import Footer
from reshard.formats.parquet.thrift import BINARY, Struct

Bytes = bytes | memoryview


@dataclass
class ColumnChunk:
    meta: Struct  # Its path, offsets and stored size are filled in when it is placed.
    parts: list[Bytes]  # Its pages, end to end.
    dictionary_bytes: int = 0  # The size of the first page, if that is a dictionary.


@dataclass
class RawGroup:
    rows: int
    chunks: list[ColumnChunk]


class Splicer:
    """Writes a file from encoded chunks.

    `template` is an empty file's footer, and `paths` are those of its leaves.
    """

    def __init__(self, sink: pa.NativeFile, template: Footer, paths: list[tuple[str, ...]]) -> None:
        self._sink, self._template = sink, template
        self._paths = [(BINARY, [step.encode() for step in path]) for path in paths]
        self._groups: list[Struct] = []
        self._position, self._digest = 0, xxhash.xxh3_128()
        self._write(f.MAGIC)

    def append(self, group: RawGroup) -> None:
        start = self._position
        placed = zip(group.chunks, self._paths, strict=True)
        columns = [{f.CHUNK_OFFSET: 0, f.META: self._place(c) | {f.PATH: p}} for c, p in placed]
        self._groups.append(
            {
                f.COLUMNS: (thrift.STRUCT, columns),
                f.GROUP_BYTES: sum(chunk.meta[f.UNCOMPRESSED] for chunk in group.chunks),
                f.GROUP_ROWS: group.rows,
                f.GROUP_OFFSET: start,
                f.GROUP_COMPRESSED: self._position - start,
            }
        )

    def close(self) -> str:
        """Write the footer, and return the hash of all the file's bytes."""
        rows = sum(group[f.GROUP_ROWS] for group in self._groups)
        ours = {f.FILE_ROWS: rows, f.ROW_GROUPS: (thrift.STRUCT, self._groups)}
        self._write(f.framed(thrift.encode(self._template.fields | ours)))
        return self._digest.hexdigest()

    def _place(self, chunk: ColumnChunk) -> Struct:
        start = self._position
        for part in chunk.parts:
            self._write(part)
        place = {
            f.DATA_OFFSET: start + chunk.dictionary_bytes,
            f.COMPRESSED: self._position - start,
        }
        return chunk.meta | place | ({f.DICTIONARY_OFFSET: start} if chunk.dictionary_bytes else {})

    def _write(self, data: Bytes) -> None:
        self._digest.update(data)
        self._position += self._sink.write(data)
