"""Reading a shard back before it counts."""

from dataclasses import dataclass, field, replace
from functools import partial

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


@dataclass
class _Found:
    whole: Fingerprint
    encoded: Fingerprint
    rows: int = 0
    bytes: int = 0
    tokens: int = 0
    doubts: Doubts = field(default_factory=Doubts)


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
            found = _decode(data, name, written, writer, report)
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


def _decode(
    data: pa.Buffer,
    name: str,
    written: Written,
    writer: ShardWriter,
    report: Report,
) -> _Found:
    source = pa.BufferReader(data)
    footer = Footer.read(source)
    parquet = _opened(data, footer, written.digest is not None)
    metadata = parquet.metadata
    if not parquet.schema_arrow.equals(writer.schema):
        raise pa.ArrowInvalid("its schema changed")
    has_ids = any(column.name == INPUT_IDS and is_list(column.type) for column in writer.schema)
    whole = Fingerprint()
    found = _Found(whole, Fingerprint() if written.has_copies else whole)
    for index, known_size in enumerate(written.group_bytes):
        group = metadata.row_group(index)
        rows, size, is_copy = group.num_rows, known_size or 0, known_size is None
        at_once = batch_rows(rows, (size or group.total_byte_size) // 2, metadata.num_columns)
        # The size of a copy is only an estimate, so it may hold far more than the cap.
        read = partial(group_batches, source, footer) if is_copy else batches
        for batch in read(parquet, index, at_once):
            for cell in media_cells(batch, writer.media):
                if is_copy and _is_unfit(cell):
                    raise BadCopy
                found.doubts.see(cell, lambda row: f"{name}, row {found.rows + row:,}")
            found.rows += batch.num_rows
            if has_ids:
                found.tokens += int(list_lengths(batch.column(INPUT_IDS)).sum())
            whole.update(batch)
            if is_copy:
                _check_copy(batch, group, writer)
                size += int(row_sizes(batch).sum())
                if size > writer.cap and rows > 1:
                    raise BadCopy
            elif found.encoded is not whole:
                found.encoded.update(batch)
        found.bytes += size
        report(0)
    return found


def _check_copy(batch: pa.RecordBatch, group: pq.RowGroupMetaData, writer: ShardWriter) -> None:
    batch.validate(full=True)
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
