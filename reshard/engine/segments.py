"""Segments: files in the work folder that hold rows as some steps have left them.

A segment is a series of frames. Each is a length, a hash, and one batch as an Arrow stream with
its own schema, since a user's function may give each batch other types. Frames are not compressed:
even LZ4 took a seventh of the time of a job that tokenizes.
"""

import struct
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from reshard import storage
from reshard.columnar import arrays
from reshard.engine.rows import Rows
from reshard.model import serial
from reshard.model.catalog import Block, SourceFile

_HEADER = struct.Struct("<QQ")
_ITEM_TYPE = b"reshard.item_type"  # In a field's metadata, the type that its items really have.


def write_frame(file: BinaryIO, rows: Rows) -> int:
    """The rows' positions in their source file go into a last column. Return the frame's hash."""
    return write_batch(file, rows.batch.append_column("", arrays.from_numpy(rows.positions)))


def write_batch(file: BinaryIO, batch: pa.RecordBatch) -> int:
    batch = _narrowed(batch)
    schema, values = batch.schema.serialize(), batch.serialize()
    digest = xxhash.xxh3_64(schema)
    digest.update(values)
    file.writelines([_HEADER.pack(schema.size + values.size, digest.intdigest()), schema, values])
    return digest.intdigest()


def read_segment(file: SourceFile, blocks: Sequence[Block]) -> Iterator[Rows]:
    """The `start` and `stop` of each block are byte offsets in the file's segment."""
    assert file.segment
    if not blocks:
        return  # A segment with no rows is not written.
    with _opened(file.segment) as handle:
        for block in blocks:
            handle.seek(block.start)
            while handle.tell() < block.stop:
                batch = _read_frame(handle, block.stop, file.segment)
                last = batch.num_columns - 1
                positions = arrays.bytes_of(batch.column(last)).view(np.int64)
                yield Rows(file, block, batch.remove_column(last), positions)


def batch_at(path: str, start: int, stop: int) -> pa.RecordBatch:
    """Return what `write_batch` wrote between these bytes of a file."""
    with _opened(path) as handle:
        handle.seek(start)
        return _read_frame(handle, stop, path)


def write_shared(path: str, data: bytes) -> None:
    """Write a working file with its hash, for any task to read."""
    storage.store_for(path).write(path, serial.seal_bytes(data), sync=False)


def read_shared(path: str) -> bytes:
    with _opened(path) as handle:
        try:
            return serial.unseal_bytes(handle.read())
        except ValueError:
            raise storage.lost_temporary_file(path) from None


def _read_frame(handle: BinaryIO, stop: int, path: str) -> pa.RecordBatch:
    size, digest = _HEADER.unpack(handle.read(_HEADER.size).ljust(_HEADER.size, b"\xff"))
    if size > stop - handle.tell() or xxhash.xxh3_64_intdigest(data := handle.read(size)) != digest:
        raise storage.lost_temporary_file(path)
    return _widened(pa.ipc.open_stream(data).read_next_batch())


def _narrowed(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Give 16 bits to the items of lists of integers that fit in them, as token ids often do."""
    for index, field in enumerate(batch.schema):
        if field.type in (pa.list_(pa.int32()), pa.list_(pa.int64())):
            _, items = arrays.items_of(batch.column(index))
            unsigned = arrays.bytes_of(items).view(f"u{items.type.byte_width}")
            if not items.null_count and unsigned.max(initial=0) < 2**16:
                column = _with_items(batch.column(index), unsigned.astype(np.uint16))
                marked = pa.field(field.name, column.type, metadata={_ITEM_TYPE: str(items.type)})
                batch = batch.set_column(index, marked, column)
    return batch


def _widened(batch: pa.RecordBatch) -> pa.RecordBatch:
    for index, field in enumerate(batch.schema):
        if kind := (field.metadata or {}).get(_ITEM_TYPE):
            _, items = arrays.items_of(batch.column(index))
            wide = arrays.bytes_of(items).view(np.uint16).astype(kind.decode())
            batch = batch.set_column(index, field.name, _with_items(batch.column(index), wide))
    return batch


def _with_items(lists: pa.Array, values: NDArray[np.integer]) -> pa.Array:
    items = arrays.from_numpy(values)
    return arrays.with_children(lists, pa.list_(items.type), [items])


def _opened(path: str) -> BinaryIO:
    try:
        return storage.store_for(path).open(path)
    except FileNotFoundError:
        raise storage.lost_temporary_file(path) from None
