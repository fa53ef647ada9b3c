"""Writing one shard from a sequence of pieces: rows to encode, or row groups to copy."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import groupby
from operator import or_
from typing import TypeAlias

import pyarrow as pa
import pyarrow.parquet as pq

from reshard.columnar.arrays import valid_mask
from reshard.columnar.hashing import Fingerprint
from reshard.columnar.media import holds_media
from reshard.formats.parquet.footer import Footer
from reshard.model.groups import group_cap, group_target
from reshard.model.options import Options
from reshard.model.schema import DataType
from reshard.model.tasks import Report
from reshard.model.units import KIB
from reshard.writer.bounds import NanFinder, remove_bounds, remove_bounds_in_file
from reshard.writer.encodings import Choice, Encodings
from reshard.writer.fixed_lists import columns_to_check, refuse_missing_lists
from reshard.writer.groups import Grouper
from reshard.writer.raw import raw_group
from reshard.writer.splicing import RawGroup, Splicer

SINK_BYTES = 256 * KIB  # Headers and small chunks are gathered into one write.
BAND_LEAVES = 100

Piece: TypeAlias = pa.RecordBatch | RawGroup
_Group: TypeAlias = pa.Table | RawGroup


@dataclass
class Written:
    """What went into a shard, for the read-back to compare with."""

    rows: int = 0
    null_rows: int = 0  # Encoded rows in which every column is null.
    # It covers the row groups that did not arrive encoded.
    encoded: Fingerprint = field(default_factory=Fingerprint)
    group_bytes: list[int | None] = field(default_factory=list)  # A copied row group has None.
    # For each group of a file that is not spliced, the indexes of the leaves that hold a NaN.
    nan_leaves: list[set[int]] = field(default_factory=list)
    digest: str | None = None  # The hash of a spliced file's bytes, as they were in memory.

    def add_encoded(self, group: pa.Table) -> None:
        for batch in group.to_batches():
            self.encoded.update(batch)

    @property
    def has_copies(self) -> bool:
        return None in self.group_bytes


class ShardWriter:
    def __init__(self, schema: DataType, options: Options) -> None:
        self._encodings = Encodings(schema, options)
        self.schema = self._encodings.schema
        self.nans = NanFinder(self._encodings.leaves)
        self.media = {name: kind for name, kind in schema.fields if holds_media(kind)}
        self._fixed_lists = columns_to_check(schema)
        self.cap, self._target = group_cap(options, schema), group_target(options, schema)

    @cached_property
    def bands(self) -> list[tuple[int, list[int]]]:
        """Return runs of columns to decode together: the first one's index, and all their leaves.

        pyarrow takes 200 KB for each open leaf, and is slow once they outgrow the CPU cache.
        """
        bands: list[tuple[int, list[int]]] = []
        columns = groupby(self._encodings.leaves, lambda leaf: leaf.column)
        for index, (_, leaves) in enumerate(columns):
            if not bands or len(bands[-1][1]) >= BAND_LEAVES:
                bands.append((index, []))
            bands[-1][1].extend(leaf.index for leaf in leaves)
        return bands

    @cached_property
    def template(self) -> Footer:
        """Return the footer of a shard with no rows."""
        sink = pa.BufferOutputStream()
        pq.ParquetWriter(sink, self.schema).close()
        return Footer.read(pa.BufferReader(sink.getvalue()))

    def write(self, path: str, pieces: Iterable[Piece], may_copy: bool, report: Report) -> Written:
        with _open_sink(path) as sink:
            written = self._write(sink, pieces, may_copy, report)
        # A ParquetWriter cannot leave out the bounds of just some row groups.
        if any(written.nan_leaves):
            remove_bounds_in_file(path, written.nan_leaves)
        return written

    def stored_size(self, rows: list[pa.RecordBatch]) -> int:
        """Return the bytes that a shard of these rows would take."""
        sink = pa.MockOutputStream()
        self._write(sink, rows, False, lambda _: None)
        return int(sink.size())

    def _write(
        self, sink: pa.NativeFile, pieces: Iterable[Piece], may_copy: bool, report: Report
    ) -> Written:
        written = Written()
        groups = self._groups(pieces, written, report)
        held = [next(groups)]
        choice = None if may_copy else self._choose(held[0])
        if choice and not choice.bulk:
            written.nan_leaves = self._encode(sink, _after(held, groups), choice)
        else:
            written.digest = self._splice(sink, _after(held, groups), choice)
        return written

    def _choose(self, group: pa.Table) -> Choice:
        return self._encodings.choose(group.combine_chunks().to_batches()[0])

    def _groups(
        self, pieces: Iterable[Piece], written: Written, report: Report
    ) -> Iterator[_Group]:
        for group, size in self._cut(pieces, written):
            written.group_bytes.append(size)
            if isinstance(group, pa.Table):
                # With many columns, each further piece would cost more than joining them does.
                group = group.combine_chunks() if self.bands[1:] else group
                written.add_encoded(group)
            yield group
            report(0)

    def _cut(
        self, pieces: Iterable[Piece], written: Written
    ) -> Iterator[tuple[_Group, int | None]]:
        grouper = Grouper(self._target)
        for piece in pieces:
            if isinstance(piece, RawGroup):
                written.rows += piece.rows
                yield from grouper.flush()
                yield piece, None
            else:
                refuse_missing_lists(piece, self._fixed_lists)
                written.rows += piece.num_rows
                written.null_rows += _null_rows(piece)
                yield from grouper.add(piece)
        yield from grouper.flush()

    def _encode(
        self, sink: pa.NativeFile, groups: Iterator[pa.Table], choice: Choice
    ) -> list[set[int]]:
        """Write the groups with pyarrow, and return the leaves that hold a NaN in each."""
        nan_leaves = []
        with pq.ParquetWriter(sink, self.schema, **choice.settings) as writer:
            for group in groups:
                # pyarrow's pages depend on how its input is chunked.
                whole = group.combine_chunks()
                writer.write_table(whole, row_group_size=whole.num_rows)
                nan_leaves.append(self.nans.find(whole))
                del group, whole  # Free them before the next group is read, as a row may be huge.
        return nan_leaves

    def _splice(self, sink: pa.NativeFile, groups: Iterator[_Group], choice: Choice | None) -> str:
        splicer = Splicer(sink, self.template, [leaf.path for leaf in self._encodings.leaves])
        for group in groups:
            splicer.append(group if isinstance(group, RawGroup) else self._raw(group, choice))
            del group
        return splicer.close()

    def _raw(self, group: pa.Table, choice: Choice | None) -> RawGroup:
        raw = raw_group(group, choice or self._choose(group))
        for index in self.nans.find(group):
            remove_bounds(raw.chunks[index].meta)
        return raw


def _null_rows(batch: pa.RecordBatch) -> int:
    if not all(batch.column(index).null_count for index in range(batch.num_columns)):
        return 0
    has_value = reduce(or_, map(valid_mask, batch.columns))
    return int(batch.num_rows - has_value.sum())


def _after(held: list[_Group], rest: Iterator[_Group]) -> Iterator[_Group]:
    """Yield `held` and then `rest`. `chain` would keep the first group in memory to the end."""
    yield held.pop()
    yield from rest


def _open_sink(path: str) -> pa.NativeFile:
    if path.isprintable():
        return pa.BufferedOutputStream(pa.OSFile(path, "wb"), SINK_BYTES)
    return pa.PythonFile(open(path, "wb"), mode="w")  # pyarrow takes only UTF-8 names.
