"""Describing and reading a Parquet file. A block is a row group."""

import base64
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from reshard import storage
from reshard.errors import DataError
from reshard.formats.base import (
    Batch,
    Description,
    Reading,
    Scanning,
    damage,
    first_line,
    is_decode_error,
    open_for_arrow,
)
from reshard.formats.pandas_metadata import range_index
from reshard.formats.parquet import footer as f
from reshard.formats.parquet import int96, thrift
from reshard.formats.parquet.footer import Footer
from reshard.formats.parquet.handle import Leaf, batch_rows, leaves_of, open_parquet
from reshard.formats.parquet.logical_types import with_logical_types
from reshard.formats.parquet.pacing import pace_of, paced_batches
from reshard.formats.parquet.sizes import Sizer
from reshard.formats.parquet.skipping import has_pages_to_skip, without_earlier_pages
from reshard.formats.parquet.thrift import Struct, ThriftError
from reshard.formats.parquet.unpacking import unpacked
from reshard.formats.refusals import refuse_unknown_type, refuse_wide_integers, telling_bad_values
from reshard.formats.rejects import Reject
from reshard.formats.schemas import describe_type
from reshard.formats.wide_integers import WideColumns, is_wide_integer_error, message_as_binary
from reshard.model.catalog import Block, SourceFile
from reshard.model.columns import Columns
from reshard.model.options import Options
from reshard.model.schema import HUGE_ROW, DataType
from reshard.model.units import MIB

LEAST_SKIPPED = 8 * MIB  # The scan looks at the pages of a column chunk only if it is larger.


class Opened:
    """A source file, ready to read the columns that the options need."""

    def __init__(self, file: SourceFile, source: pa.NativeFile, options: Options) -> None:
        self.source, self.footer, columns = source, Footer.read(source), Columns(options)
        self._file, self._settings = file, dict[str, Any]()
        self.is_local = not (storage.is_remote(file.path) or storage.is_in_archive(file.path))
        try:
            self._open(self.footer.around(0)[0])
        except pa.ArrowNotImplementedError as error:
            if not is_wide_integer_error(error):
                raise
            self.footer, wide = _without_wide_integers(self.footer)
            refuse_wide_integers(file, wide, columns)
            self._open(self.footer.around(0)[0])
        self.index = range_index(self.parquet.schema_arrow, self._count_rows)
        self.adds_index = bool(self.index and columns.is_read(self.index.name))
        self.all_leaves = leaves_of(self.parquet.schema_arrow)
        self.leaves = [leaf for leaf in self.all_leaves if columns.is_read(leaf.column)]
        self._read_int96_exactly()

    def _open(self, part: Footer) -> None:
        self._part = part
        self.parquet: pq.ParquetFile = open_parquet(self.source, part, **self._settings)

    def move_to(self, group: int) -> int:
        """Make `parquet` hold this row group of the file, and return the group's index there."""
        part, index = self.footer.around(group)
        if part is not self._part:
            self._open(part)
        return index

    def _count_rows(self) -> int:
        return sum(group[f.GROUP_ROWS] for group in self.footer.groups)

    def _read_int96_exactly(self) -> None:
        schema = self.parquet.metadata.schema
        old = [leaf for leaf in self.leaves if schema.column(leaf.index).physical_type == "INT96"]
        if not old:
            return
        unit = int96.exact_unit(self.source, self.footer, [leaf.index for leaf in old])
        if not unit:
            names = ", ".join(f"`{leaf.column}`" for leaf in old)
            problem = f"has INT96 timestamps in {names} that pyarrow cannot read exactly"
            fix = "Write them as TIMESTAMP_MICROS, or leave them out with --drop-columns."
            raise damage(self._file, "unsupported-type", problem, fix)
        self._settings = {"coerce_int96_timestamp_unit": unit}
        self._open(self._part)

    def batch_rows(self, block: Block) -> int:
        """The most rows in a batch. Batches start at every multiple of it."""
        index = self.move_to(block.start)
        group = self.parquet.metadata.row_group(index)
        size = max(group.total_byte_size, block.bytes * group.num_rows // max(1, block.rows))
        return batch_rows(group.num_rows, size, len(self.leaves))

    def read(self, block: Block, start: int = 0) -> Iterator[pa.RecordBatch]:
        """Read the block's rows from `start` on, and no others, since damage may follow them."""
        left = block.records - start
        for batch in self._batches(block, start):
            with telling_bad_values(self._file, batch):
                batch.validate(full=True)
            left -= batch.num_rows
            yield batch
        if left > 0:
            raise pa.ArrowInvalid(f"it ends {left:,} rows before the footer says")

    def _batches(self, block: Block, start: int) -> Iterator[pa.RecordBatch]:
        """Where our own version of the file fails, pyarrow goes on, so it alone judges damage."""
        # A file with none of the chosen columns still has rows.
        leaves = self.leaves or self.all_leaves[:1]
        indices, rows = [leaf.index for leaf in leaves], block.records
        group = self.move_to(block.start)
        source, footer, version = self.source, self._part, None
        pace = pace_of(source, footer, group, leaves, self.batch_rows(block), self.is_local)
        if pace.huge_leaves:
            version = unpacked(source, footer, group, indices, pace.huge_leaves)
        elif start and block.skippable:
            version = without_earlier_pages(source, footer, group, indices, start)
        if version:
            with suppress(pa.ArrowException, OSError):
                parquet = open_parquet(*version, **self._settings)
                for batch in _from_row(start, paced_batches(parquet, 0, pace, indices, rows)):
                    start += batch.num_rows
                    yield batch
        if start < rows:
            yield from _from_row(start, paced_batches(self.parquet, group, pace, indices, rows))

    def can_skip(self, leaf: Leaf, meta: Struct) -> bool:
        """Return whether a chunk can be entered at any page. Remotely, each costs a request."""
        return self.is_local and has_pages_to_skip(self.source, self._part, leaf.index, meta)


def _from_row(start: int, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        if start < batch.num_rows:
            yield batch.slice(start) if start else batch
        start = max(0, start - batch.num_rows)


def _without_wide_integers(footer: Footer) -> tuple[Footer, WideColumns]:
    pairs, wide = [dict(pair) for pair in footer.fields[f.KEY_VALUES][1]], WideColumns()
    for pair in pairs:
        if pair[f.KEY] == b"ARROW:schema":
            message, wide = message_as_binary(base64.b64decode(pair[f.VALUE]))
            pair[f.VALUE] = base64.b64encode(message)
    return Footer(thrift.encode(footer.fields | {f.KEY_VALUES: (thrift.STRUCT, pairs)})), wide


@contextmanager
def opened(file: SourceFile, options: Options) -> Iterator[Opened]:
    with open_for_arrow(file) as source:
        try:
            handle = Opened(file, source, options)
        except EOFError:
            raise damage(file, "truncated", "is cut short: it has no Parquet footer") from None
        except Exception as error:
            # A large footer is decoded here before pyarrow sees it.
            if not is_decode_error(error) and not isinstance(error, (ThriftError, KeyError)):
                raise
            refuse_unknown_type(file, error)
            problem = f"is corrupt, or is Parquet that pyarrow cannot open: {first_line(error)}"
            raise damage(file, "corrupt", problem) from None
        yield handle


def describe(file: SourceFile, scanning: Scanning, found: Description) -> None:
    with opened(file, scanning.options) as handle:
        if not _has_sound_footer(handle):
            raise damage(file, "corrupt", "is corrupt: its footer contradicts itself")
        kind = describe_type(
            file,
            handle.parquet.schema_arrow,
            scanning.options,
            found,
            handle.index,
            lambda own, lost: with_logical_types(own, handle.footer, handle.all_leaves, lost),
        )
        found.column_bytes = Counter(dict.fromkeys(kind.columns, 0))
        groups = handle.footer.groups
        sizer, first = Sizer(handle.source, handle.footer), 0
        for index, group in enumerate(groups):
            if rows := group[f.GROUP_ROWS]:
                size, skippable = _describe_group(handle, sizer, index, scanning.options, found)
                block = Block(index, index + 1, first, rows, rows, size, skippable=skippable)
                is_deep = scanning.depth == "deep"
                found.blocks += _decoded(handle, block, scanning, found) if is_deep else [block]
                first += rows
            scanning.report(file.size // len(groups))


def _has_sound_footer(handle: Opened) -> bool:
    """A footer has no checksum, and a wrong count in it would lose rows without a word."""
    schema = handle.parquet.metadata.schema
    try:
        kinds = [f.PHYSICAL_TYPES.index(column.physical_type) for column in schema]
        for group in handle.footer.groups:
            rows, chunks = group[f.GROUP_ROWS], f.chunks_of(group)
            for leaf, kind, meta in zip(handle.all_leaves, kinds, chunks, strict=True):
                is_counted = meta[f.VALUES] >= rows if leaf.lists else meta[f.VALUES] == rows
                if rows < 0 or not is_counted or meta[f.TYPE] != kind:
                    return False
    except (ValueError, KeyError):
        return False
    return True


def _describe_group(
    handle: Opened, sizer: Sizer, index: int, options: Options, found: Description
) -> tuple[int, int]:
    """Return the group's `bytes` and `skippable`, and add what its columns show to `found`."""
    group = handle.footer.groups[index]
    chunks, columns = f.chunks_of(group), Columns(options)
    total = skippable = 0
    if handle.index and columns.is_kept(columns.renamed(handle.index.name)):
        total += 8 * group[f.GROUP_ROWS]
    for leaf in handle.leaves:
        meta = chunks[leaf.index]
        try:
            size = sizer.decoded(index, group[f.GROUP_ROWS], leaf, meta)
        except Exception as error:  # Damage is reported when the rows are read.
            if not is_decode_error(error):
                raise
            size = meta[f.UNCOMPRESSED]
        found.column_bytes[leaf.column] += size
        if columns.is_kept(columns.renamed(leaf.column)):
            total += size
            if size > LEAST_SKIPPED and handle.can_skip(leaf, meta):
                skippable += size
        if len(leaf.path) > 1:
            found.largest_nested_chunk = max(found.largest_nested_chunk, size)
        if leaf.path[-1] == "bytes" and meta.get(f.STATISTICS, {}).get(f.NULL_COUNT, 1):
            # Another file or a card may declare a struct of bytes and a path to be media.
            has_path = (*leaf.path[:-1], "path") in (other.path for other in handle.leaves)
            may_be_media = has_path and len(leaf.path) > 1
            found.external_media |= may_be_media or _holds_media(found.type, leaf)
        if size // group[f.GROUP_ROWS] > HUGE_ROW and found.type:
            found.type = _with_large_text(found.type, leaf.column)
    return total, skippable


def _holds_media(kind: DataType | None, leaf: Leaf) -> bool:
    column = kind.columns[leaf.column] if kind else None
    return column is not None and any(k.is_media for _, k in column.nodes())


def _with_large_text(kind: DataType, column: str | None = None) -> DataType:
    if kind.name in ("string", "binary") and not kind.feature:
        return DataType(f"large_{kind.name}")
    fields = [(k, _with_large_text(v) if column in (None, k) else v) for k, v in kind.fields]
    return kind.but(fields=tuple(fields), item=kind.item and _with_large_text(kind.item))


def _decoded(handle: Opened, block: Block, scanning: Scanning, found: Description) -> list[Block]:
    """Read the block. The rows from any damage on become a block that covers nothing."""
    good = 0
    try:
        for batch in handle.read(block):
            good += batch.num_rows
            scanning.report(0)
    except Exception as error:
        if not is_decode_error(error):
            raise
        good -= good % handle.batch_rows(block)  # The same rows are kept at any pace of reading.
        rest = block.records - good
        lost = Block(block.start, block.start, block.first + good, rest, 0, 0, rejected=rest)
        found.first_rejects.append(_lost_rows(lost, first_line(error)))
        kept = block._replace(records=good, rows=good, bytes=block.bytes * good // block.records)
        return [kept, lost] if good else [lost]
    return [block]


def _lost_rows(block: Block, cause: str = "") -> Reject:
    reason = f"{block.records:,} rows of row group {block.start} are corrupt"
    return Reject(block.first, reason, code="corrupt", count=block.records, detail=cause)


def read(file: SourceFile, blocks: Sequence[Block], reading: Reading) -> Iterator[Batch]:
    with opened(file, reading.options) as handle:
        for block in blocks:
            yield from read_block(file, handle, block)


def read_block(file: SourceFile, handle: Opened, block: Block, start: int = 0) -> Iterator[Batch]:
    """Read the block's rows, but for the first `start` of them."""
    if block.start == block.stop:
        yield Batch(block, pa.record_batch([]), np.arange(0), [_lost_rows(block)])
        return
    row = block.first + start
    try:
        for rows in handle.read(block, start):
            positions = np.arange(row, row + rows.num_rows)
            if handle.index and handle.adds_index:
                rows = handle.index.added_to(rows, positions)
            yield Batch(block, rows, positions)
            row += rows.num_rows
    except Exception as error:
        if not is_decode_error(error):
            raise
        raise corrupt_group(file, block, first_line(error)) from None


def corrupt_group(file: SourceFile, block: Block, cause: str) -> DataError:
    entry = storage.store_for(file.path).stat(file.path)
    if not entry or (entry.size, entry.stamp) != (file.size, file.stamp):
        return storage.changed(storage.show(file.path))
    rows = f"rows {block.first:,} to {block.first + block.records - 1:,}"
    return damage(file, "corrupt", f"is corrupt in row group {block.start} ({rows}): {cause}")
