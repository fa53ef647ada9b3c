"""Reading a shard back before it counts."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from reshard.columnar.arrays import is_list, row_sizes
from reshard.columnar.hashing import Fingerprint
from reshard.columnar.media_cells import Doubts, MediaCell, media_cells
from reshard.columnar.media_faults import certain_fault
from reshard.columnar.tokens import list_lengths
from reshard.errors import OutputError
from reshard.formats.base import first_line, is_decode_error, open_local
from reshard.formats.parquet.footer import CRC, MAGIC, Footer, framed
from reshard.formats.parquet.handle import batch_rows, batches, open_parquet
from reshard.formats.parquet.pacing import group_batches
from reshard.formats.parquet.pages import checksum, pages_in
from reshard.formats.parquet.thrift import ThriftError
from reshard.model.manifest import Shard
from reshard.model.media import cell_path
from reshard.model.packing import INPUT_IDS
from reshard.model.tasks import Report
from reshard.model.units import KIB
from reshard.writer.shard import ShardWriter, Written

LARGE_CHUNK = 32 * KIB


class BadCopy(Exception):
    """A copied row group must be encoded instead.

    It does not decode to its values, is over the cap, has bounds that leave out a NaN, or has a
    media cell that is missing, broken or holds a local path.
    """


def read_back(
    path: str,
    name: str,
    written: Written,
    writer: ShardWriter,
    report: Report,
) -> tuple[Shard, Doubts]:
    """Check that a shard holds just what was written. Return its record and its doubtful media."""
    with open_local(path, mapped=True) as source:
        data = source.read_buffer()
        digest = xxhash.xxh3_128_hexdigest(data)
        if written.digest not in (None, digest):
            raise _mismatch(name, "has other bytes than those written")
        try:
            found = _Decoder(data, name, written, writer)
            for index, size in enumerate(written.group_bytes):
                if size is None:
                    found.add_copy(index)
                else:
                    found.add_encoded(index, size)
                report(0)
        except Exception as error:
            if not is_decode_error(error) and not isinstance(error, (EOFError, ThriftError)):
                raise
            if written.has_copies:
                raise BadCopy from error
            raise _mismatch(name, f"does not decode ({first_line(error)})") from None
        if (found.rows, found.encoded.hexdigest()) != (written.rows, written.encoded.hexdigest()):
            raise _mismatch(name, "has other values than those written")
        shard = Shard(name, found.rows, data.size, digest, found.bytes, found.whole.hexdigest())
        return replace(shard, tokens=found.tokens), found.doubts


def _opened(data: pa.Buffer, footer: Footer, is_spliced: bool) -> pq.ParquetFile:
    """Large pages are checked here, since pyarrow's checksum is slow. Small ones are left to it."""
    chunks = footer.metadata.num_row_groups * footer.metadata.num_columns
    is_ours = is_spliced and data.size >= chunks * LARGE_CHUNK
    if is_ours:
        pages = pages_in(data[len(MAGIC) : -len(framed(footer.data))])
        if any(header.get(CRC) != checksum(body) for header, _, body in pages):
            raise pa.ArrowInvalid("a page does not match its checksum")
    return open_parquet(pa.BufferReader(data), footer, checksums=not is_ours)


class _Decoder:
    """Decodes a shard, and adds up what its row groups hold."""

    def __init__(self, data: pa.Buffer, name: str, written: Written, writer: ShardWriter) -> None:
        self._source, self._name, self._writer = pa.BufferReader(data), name, writer
        self._footer = Footer.read(self._source)
        self._parquet = _opened(data, self._footer, written.digest is not None)
        if not self._parquet.schema_arrow.equals(writer.schema):
            raise pa.ArrowInvalid("its schema changed")
        self.whole = Fingerprint()
        self.encoded = Fingerprint() if written.has_copies else self.whole
        self.rows = self.bytes = self.tokens = 0
        self.doubts = Doubts()

    def add_encoded(self, index: int, size: int) -> None:
        """Decode a row group that was encoded from `size` bytes of rows."""
        rows = self._footer.metadata.row_group(index).num_rows
        at_once = batch_rows(rows, size // 2 // len(self._writer.bands))
        for first_column, leaves in self._writer.bands:
            row = self.rows
            for batch in batches(self._parquet, index, at_once, leaves):
                self._add(batch, row, first_column)
                if self.encoded is not self.whole:
                    self.encoded.update(batch, first_column)
                row += batch.num_rows
        self.rows, self.bytes = row, self.bytes + size

    def add_copy(self, index: int) -> None:
        """Decode a copied row group. Its size was an estimate, so it may be far over the cap."""
        group, writer, size = self._footer.metadata.row_group(index), self._writer, 0
        at_once = batch_rows(group.num_rows, group.total_byte_size // 2, group.num_columns)
        for batch in group_batches(self._source, self._footer, self._parquet, index, at_once):
            _check_copy(batch, group, writer)
            self._add(batch, self.rows)
            self.rows, size = self.rows + batch.num_rows, size + int(row_sizes(batch).sum())
            if size > writer.cap and group.num_rows > 1:
                raise BadCopy
        self.bytes += size

    def _add(self, batch: pa.RecordBatch, first_row: int, first_column: int = 0) -> None:
        names = batch.schema.names
        media = {name: kind for name, kind in self._writer.media.items() if name in names}
        for cell in media_cells(batch, media):
            self.doubts.see(cell, lambda row: f"{self._name}, row {first_row + row:,}")
        if INPUT_IDS in names and is_list((ids := batch.column(INPUT_IDS)).type):
            self.tokens += int(list_lengths(ids).sum())
        self.whole.update(batch, first_column)


def _check_copy(batch: pa.RecordBatch, group: pq.RowGroupMetaData, writer: ShardWriter) -> None:
    batch.validate(full=True)
    if any(map(_is_unfit, media_cells(batch, writer.media))):
        raise BadCopy
    for index in writer.nans.find(batch, in_lists=True):
        if (statistics := group.column(index).statistics) and statistics.has_min_max:
            raise BadCopy


def _is_unfit(cell: MediaCell) -> bool:
    return bool(certain_fault(cell.data) or (cell.path and cell.path != cell_path(cell.path)))


def _mismatch(name: str, problem: str) -> OutputError:
    return OutputError(
        f"{name} was read back and {problem}, so it was not kept.",
        "The disk or memory may be faulty. Run again; if it recurs, please report it.",
        code="read-back",
        path=name,
    )
