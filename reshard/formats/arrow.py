"""Describing and reading Arrow IPC streams and files. A block is a run of record batches."""

import io
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

import numpy as np
import pyarrow as pa

from reshard.columnar.arrays import row_sizes
from reshard.columnar.conform import conform
from reshard.columnar.media import has_paths_alone
from reshard.columnar.slicing import slices
from reshard.columnar.types import to_arrow
from reshard.errors import DataError
from reshard.formats import blocks as blocking
from reshard.formats import streams
from reshard.formats.base import (
    Batch,
    Description,
    Reading,
    Scanning,
    damage,
    first_line,
    is_decode_error,
    open_for_arrow,
    open_source,
)
from reshard.formats.pandas_metadata import RangeIndex, range_index
from reshard.formats.patched import patched
from reshard.formats.refusals import refuse_unknown_type, refuse_wide_integers, telling_bad_values
from reshard.formats.schemas import describe_type, with_leaves
from reshard.formats.wide_integers import as_binary, is_wide_integer_error, message_as_binary
from reshard.model.catalog import Block, SourceFile
from reshard.model.columns import Columns
from reshard.model.options import Options
from reshard.model.schema import DataType
from reshard.model.units import MIB

END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
# Many writers put a time of day in a date64, which a full check would call damage.
_LENIENT = {pa.date64(): pa.int64()}
SLICE_ROWS = 65_536
SLICE_BYTES = 16 * MIB  # Slices cost no memory, and a row group within one needs no copy.


class Ipc:
    """Record batches by address: a number in a file, or a byte offset in a stream."""

    def __init__(self, file: SourceFile, source: pa.NativeFile) -> None:
        self._source, self._is_file = source, file.format == "arrow-file"
        options = pa.ipc.IpcReadOptions(use_threads=False)
        opener = pa.ipc.open_file if self._is_file else pa.ipc.open_stream
        self._reader = opener(source, options=options)
        self.schema: pa.Schema = self._reader.schema
        self.start = 0 if self._is_file else source.tell()
        # A batch depends on the dictionaries before it, so such a stream is read through.
        self._can_jump = not file.codec and "dictionary<" not in str(self.schema.types)

    def batches(self, start: int) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Each batch from `start` on, with the address after it. Raises CutShort."""
        if self._is_file:
            for index in range(start, self._reader.num_record_batches):
                yield index + 1, self._reader.get_batch(index)
            return
        if self._can_jump:
            self._source.seek(start)
        before = self._source.tell()
        for batch in self._reader:
            before = self._source.tell()
            if before > start:
                yield before, batch
        if self._source.tell() < before + len(END_OF_STREAM):
            raise streams.CutShort("it has no end-of-stream marker")

    @property
    def is_at_end(self) -> bool:
        return not self._source.read(1)


class _Inflating(io.RawIOBase):
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._cursor = streams.Cursor(pieces)

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._cursor.position

    def read(self, size: int = -1, /) -> bytes:
        return b"".join(self._cursor.take(self.tell(), self.tell() + size))


def _open_bytes(file: SourceFile, stack: ExitStack) -> pa.NativeFile:
    if not file.codec:
        return stack.enter_context(open_for_arrow(file, mapped=True))
    pieces = streams.inflated(stack.enter_context(open_source(file)), file.codec, lambda _: None)
    return pa.PythonFile(_Inflating(pieces), mode="r")


def _open_ipc(file: SourceFile, options: Options, stack: ExitStack) -> Ipc:
    try:
        return Ipc(file, _open_bytes(file, stack))
    except pa.ArrowNotImplementedError as error:
        if not is_wide_integer_error(error):
            refuse_unknown_type(file, error)
            raise
    source, start = _open_bytes(file, stack), 0
    if file.format == "arrow-file":  # It ends with its footer, the footer's length and a magic.
        length = int.from_bytes(source.read_at(4, source.size() - 10), "little")
        start = source.size() - 10 - length
        patch, wide = as_binary(source.read_at(length, start), is_footer=True)
    else:
        head = source.read(8)
        patch, wide = message_as_binary(head + source.read(int.from_bytes(head[4:], "little")))
    refuse_wide_integers(file, wide, Columns(options))
    return Ipc(file, patched(_open_bytes(file, stack), {start: patch}))


@contextmanager
def opened(file: SourceFile, options: Options) -> Iterator[Ipc]:
    """Open the file, and turn whatever goes wrong in decoding it into a DataError."""
    with ExitStack() as stack:
        try:
            yield _open_ipc(file, options, stack)
        except streams.CutShort as error:
            raise damage(file, "truncated", f"is cut short: {error}") from None
        except Exception as error:
            if not is_decode_error(error):
                raise
            reason = first_line(error)
            if any(s in reason for s in ("Expected to", "Not an Arrow file", "too small")):
                raise damage(file, "truncated", f"is cut short: {reason}") from None
            raise damage(file, "corrupt", f"is corrupt: {reason}") from None


def _index_of(file: SourceFile, ipc: Ipc, options: Options) -> RangeIndex | None:
    def count_rows() -> int:
        with suppress(DataError), opened(file, options) as again:
            return sum(batch.num_rows for _, batch in again.batches(again.start))
        return 0

    return range_index(ipc.schema, count_rows)


def describe(file: SourceFile, scanning: Scanning, found: Description) -> None:
    with opened(file, scanning.options) as ipc:
        index = _index_of(file, ipc, scanning.options)
        kind = describe_type(file, ipc.schema, scanning.options, found, index)
        found.column_bytes = Counter(dict.fromkeys(kind.columns, 0))
        start, first = ipc.start, 0
        for stop, batch in ipc.batches(start):
            if scanning.trusted is not None and stop > scanning.trusted:
                return
            block = Block(start, stop, first, batch.num_rows, 0, 0)
            parts = slices(checked(file, batch, scanning.options), SLICE_ROWS, SLICE_BYTES)
            describe_rows(parts, block, kind, scanning, found)
            start, first = stop, first + batch.num_rows
        if file.format == "arrow-stream" and not ipc.is_at_end:
            problem = "has more data after its end-of-stream marker"
            raise damage(file, "corrupt", problem, "If files were joined, give them one by one.")


def describe_rows(
    parts: Iterable[pa.RecordBatch],
    block: Block,
    kind: DataType,
    scanning: Scanning,
    found: Description,
) -> None:
    """Add a block that holds the rows of these small batches."""
    columns, types = Columns(scanning.options), kind.columns
    kept = [name for name in types if columns.is_kept(columns.renamed(name))]
    targets = {name: to_arrow(types[name]) for name in kept}
    sizes = [np.arange(0)]
    for part in parts:
        plain = {name: conform(_column(part, name), targets[name]) for name in kept}
        sizes.append(row_sizes(pa.record_batch(plain)) if kept else np.ones(len(part), np.int64))
        for name, array in plain.items():
            found.column_bytes[name] += array.nbytes
            found.external_media |= has_paths_alone(array, types[name])
        scanning.report(sum(array.nbytes for array in plain.values()))
    block = blocking.sized(block, np.concatenate(sizes), scanning.options)
    blocking.append(found.blocks, block, scanning.options)


def _column(batch: pa.RecordBatch, name: str) -> pa.Array:
    """A pandas index has no column in the file, and nulls take as much room as it will."""
    return batch.column(name) if name in batch.schema.names else pa.nulls(batch.num_rows)


def read(file: SourceFile, blocks: Sequence[Block], reading: Reading) -> Iterator[Batch]:
    columns = Columns(reading.options)
    with opened(file, reading.options) as ipc:
        index = _index_of(file, ipc, reading.options)
        for block in blocks:
            row = block.first
            for stop, batch in ipc.batches(block.start):
                wanted = [i for i, name in enumerate(batch.schema.names) if columns.is_read(name)]
                for part in slices(batch.select(wanted), SLICE_ROWS, SLICE_BYTES):
                    positions = np.arange(row, row + part.num_rows)
                    if index and columns.is_read(index.name):
                        part = index.added_to(part, positions)
                    yield Batch(block, part, positions)
                    row += part.num_rows
                if stop >= block.stop:
                    break


def checked(file: SourceFile, batch: pa.RecordBatch, options: Options) -> pa.RecordBatch:
    """Validate the columns that are read. Arrow has no checksums, and bad offsets can crash."""
    columns = Columns(options)
    batch = batch.select([i for i, name in enumerate(batch.schema.names) if columns.is_read(name)])
    batch.validate()
    with telling_bad_values(file, batch):
        for column in batch.columns:
            has_date64 = "date64" in str(column.type)
            (column.view(with_leaves(column.type, _LENIENT)) if has_date64 else column).validate(
                full=True
            )
    return batch
