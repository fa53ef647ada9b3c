"""Encoding the columns that hold most bytes: long text, media and long lists of numbers.

pyarrow copies such values three times, makes two levels for every number and has a slow checksum.
Where no value is null, a page is simple enough to lay out directly.
"""

from functools import lru_cache
from itertools import pairwise

import numpy as np
import pyarrow as pa

from reshard.columnar import arrays
from reshard.columnar.arrays import Ints
from reshard.formats.blocks import size_runs_of
from reshard.formats.parquet import footer as f
from reshard.formats.parquet import thrift
from reshard.formats.parquet.handle import Leaf
from reshard.formats.parquet.pages import checksum
from reshard.model.frozen import frozen
from reshard.model.units import KIB, MIB
from reshard.writer.splicing import Bytes, ColumnChunk

PAGE_BYTES = 4 * MIB
# Each row costs a loop iteration in Python, so short rows are left to pyarrow.
LEAST_ROW_BYTES = KIB
MOST_ROW_BYTES = 1024 * MIB  # A page's size is a 32-bit number.
SAMPLE_IDS = 32_768  # So many ids are compressed both ways to choose their encoding.

_NUMBERS = {
    **dict.fromkeys((pa.int32(), pa.uint32()), "INT32"),
    **dict.fromkeys((pa.int64(), pa.uint64()), "INT64"),
    pa.float32(): "FLOAT",
}


@frozen
class BulkLeaf:
    """A column of text or of lists of numbers, either at the top level or inside structs."""

    index: int
    steps: tuple[str, ...]
    physical_type: int
    level: int  # The definition level of a value that is present.
    codec: str
    codec_level: int | None


def bulk_leaf(schema: pa.Schema, leaf: Leaf, codec: str, level: int | None) -> BulkLeaf | None:
    kind, depth = schema.field(leaf.column).type, 1
    while pa.types.is_struct(kind):
        kind, depth = kind.field(leaf.path[depth]).type, depth + 1
    # Every field may be null, which takes a level. A list takes one more for being empty.
    if not leaf.lists:
        return BulkLeaf(leaf.index, leaf.path, f.BYTE_ARRAY, depth, codec, level)
    if physical := _NUMBERS.get(kind.value_type):
        physical_type = f.PHYSICAL_TYPES.index(physical)
        return BulkLeaf(leaf.index, leaf.path[:depth], physical_type, depth + 2, codec, level)
    return None


def row_bytes(parts: list[pa.Array]) -> Ints | None:
    """Return the bytes of each row's values, or None if pyarrow had better encode them."""
    is_text = arrays.is_text(parts[0].type)
    if any(part.null_count or not (is_text or _is_full(part)) for part in parts):
        return None
    lengths = np.concatenate([np.diff(arrays.offsets_of(part)) for part in parts], dtype=np.int64)
    sizes = lengths if is_text else lengths * parts[0].type.value_type.byte_width
    suits = sizes.sum() >= LEAST_ROW_BYTES * len(sizes) and sizes.max() <= MOST_ROW_BYTES
    return sizes if suits else None


def _is_full(lists: pa.Array) -> bool:
    offsets, items = arrays.items_of(lists)
    return not items.null_count and bool(np.diff(offsets).all())


def encode(leaf: BulkLeaf, parts: list[pa.Array], sizes: Ints) -> ColumnChunk:
    """Encode one column chunk. Its pages depend on the rows' sizes, and not on `parts`."""
    is_text, whole = arrays.is_text(parts[0].type), pa.chunked_array(parts)
    counts = np.ones_like(sizes) if is_text else sizes // parts[0].type.value_type.byte_width
    pages: list[Bytes] = []
    start = uncompressed = 0
    dictionary = None if is_text else _dictionary_page(leaf, parts)
    if dictionary:
        header, stored, uncompressed = dictionary
        pages += [header, stored]
    dictionary_bytes = sum(map(len, pages))
    encoding = f.RLE_DICTIONARY if dictionary else f.PLAIN
    for rows, _ in size_runs_of(sizes, PAGE_BYTES):
        own, span = whole.slice(start, rows).chunks, slice(start, start + rows)
        values = int(counts[span].sum())
        levels = _sized(_run(values, leaf.level))
        if is_text:
            body = _plain(levels, own, sizes[span])
        else:
            repetitions = _sized(b"".join(map(_one_list, counts[span].tolist())))
            lay_out = _indices if dictionary else _plain_numbers
            body = lay_out(repetitions + levels, _numbers(own))
        header, stored = _data_page(leaf, body, values, encoding)
        pages += [header, stored]
        start, uncompressed = span.stop, uncompressed + len(header) + len(body)
    meta = {
        f.TYPE: leaf.physical_type,
        f.ENCODINGS: (thrift.I32, [f.PLAIN, f.RUN_LENGTH, *([encoding] if dictionary else [])]),
        f.CODEC: f.CODECS[leaf.codec],
        f.VALUES: int(counts.sum()),
        f.UNCOMPRESSED: uncompressed,
        f.STATISTICS: {f.NULL_COUNT: 0},
    }
    text_bytes = {f.SIZE_STATISTICS: {f.TEXT_BYTES: int(sizes.sum())}} if is_text else {}
    return ColumnChunk(meta | text_bytes, pages, dictionary_bytes)


def _run(count: int, level: int) -> bytes:
    return thrift.varint(count << 1) + bytes([level]) if count else b""


@lru_cache(maxsize=8192)
def _one_list(length: int) -> bytes:
    """Return one list's repetition levels: 0 for its first item, and 1 for the others."""
    return _run(1, 0) + _run(length - 1, 1)


def _sized(levels: bytes) -> bytes:
    return len(levels).to_bytes(4, "little") + levels


def _plain(levels: bytes, texts: list[pa.Array], sizes: Ints) -> Bytes:
    """Join the levels and the texts, with each text's length before it."""
    values: list[memoryview] = []
    for array in texts:
        offsets = arrays.offsets_of(array)
        edges, view = (offsets - offsets[0]).tolist(), arrays.bytes_of(array).data
        values += [view[start:stop] for start, stop in pairwise(edges)]
    pieces: list[Bytes] = [levels] * (2 * len(sizes) + 1)
    pieces[1::2], pieces[2::2] = sizes.astype("<u4").view("V4").tolist(), values
    return b"".join(pieces)


def _numbers(lists: list[pa.Array]) -> list[Ints]:
    """View the items of each array of lists as unsigned integers, whatever their type."""
    width = lists[0].type.value_type.byte_width
    return [arrays.bytes_of(arrays.items_of(a)[1]).view(f"<u{width}") for a in lists if len(a)]


def _plain_numbers(levels: bytes, numbers: list[Ints]) -> Bytes:
    """Join the levels and the numbers, which Arrow holds just as Parquet stores them."""
    return b"".join([levels, *(part.data for part in numbers)])


def _dictionary_page(leaf: BulkLeaf, lists: list[pa.Array]) -> tuple[bytes, Bytes, int] | None:
    """Make the dictionary 0, 1, 2 and so on, with which token ids are their own 16-bit indices.

    Returns its header, its stored body and their uncompressed size. Returns None if the numbers
    do not fit 16 bits, or if a sample shows that the dictionary would cost more than it saves.
    """
    if not pa.types.is_integer(lists[0].type.value_type):
        return None
    numbers = _numbers(lists)
    if (largest := max(int(part.max()) for part in numbers)) >= 2**16:
        return None
    first_parts = numbers[
        : int(np.searchsorted(np.cumsum(list(map(len, numbers))), SAMPLE_IDS)) + 1
    ]
    sample = np.concatenate([part[:SAMPLE_IDS] for part in first_parts])[:SAMPLE_IDS]
    plain, narrow = (len(_compressed(leaf, s.tobytes())) for s in (sample, sample.astype("<u2")))
    # Rounding up lets the row groups of a dataset share one page, which is slow to compress.
    header, stored, size = _counting_page(leaf, (largest | 255) + 1, sample.dtype.str)
    saving = (plain - narrow) * sum(map(len, numbers)) // len(sample)
    return (header, stored, size) if saving > len(stored) else None


@lru_cache(maxsize=16)
def _counting_page(leaf: BulkLeaf, count: int, kind: str) -> tuple[bytes, Bytes, int]:
    body = np.arange(count, dtype=kind).tobytes()
    details = {f.PAGE_VALUES: count, f.PAGE_ENCODING: f.PLAIN}
    header, stored = _page(leaf, body, {f.PAGE_TYPE: f.DICTIONARY_PAGE, f.DICTIONARY: details})
    return header, stored, len(header) + len(body)


def _indices(levels: bytes, numbers: list[Ints]) -> Bytes:
    """Join the levels, the width of 16 bits, and one bit-packed run in groups of eight indices."""
    count = sum(map(len, numbers))
    groups = -(-count // 8)
    head = levels + bytes([16]) + thrift.varint(groups << 1 | 1)
    indices = [part.astype("<u2").data for part in numbers]
    return b"".join([head, *indices, bytes(2 * (8 * groups - count))])


def _data_page(leaf: BulkLeaf, body: Bytes, values: int, encoding: int) -> tuple[bytes, Bytes]:
    details = {
        f.PAGE_VALUES: values,
        f.PAGE_ENCODING: encoding,
        f.DEFINITION_ENCODING: f.RUN_LENGTH,
        f.REPETITION_ENCODING: f.RUN_LENGTH,
    }
    return _page(leaf, body, {f.PAGE_TYPE: f.FIRST_VERSION_PAGE, f.DATA_PAGE: details})


def _page(leaf: BulkLeaf, body: Bytes, header: thrift.Struct) -> tuple[bytes, Bytes]:
    """Compress a page, and complete its header with its sizes and checksum."""
    stored = _compressed(leaf, body)
    sizes = {f.PAGE_UNCOMPRESSED: len(body), f.PAGE_BYTES: len(stored), f.CRC: checksum(stored)}
    return thrift.encode(header | sizes), stored


def _compressed(leaf: BulkLeaf, body: Bytes) -> Bytes:
    if leaf.codec == "none":
        return body
    stored: bytes = pa.Codec(leaf.codec, leaf.codec_level).compress(body, asbytes=True)
    return stored
