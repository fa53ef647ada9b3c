"""The types and columns of the files of samples, which lie in a tar or beside their media."""

import json
from collections import Counter
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from reshard import storage
from reshard.columnar.types import to_arrow
from reshard.formats.base import Description, Reading, Scanning, damage
from reshard.formats.json.chunks import Chunk, split_lines
from reshard.formats.json.convert import Converter, Misfit
from reshard.formats.json.learner import TooWide
from reshard.formats.rejects import SHOWN_REJECTS, Reject
from reshard.formats.webdataset.samples import Sample, folded, suffix_named
from reshard.formats.webdataset.summary import Summary
from reshard.model.catalog import SourceFile
from reshard.model.columns import Columns
from reshard.model.media import FEATURE_BY_SUFFIX, cell_path, media_type
from reshard.model.schema import NULL, STRING, DataType

MEDIA = frozenset(FEATURE_BY_SUFFIX.values())
_PLAIN_TYPES = {"text": STRING, "integer": DataType("int64"), "json": NULL}


def learn(file: SourceFile, batch: list[Sample], scanning: Scanning, found: Description) -> None:
    """Add a file's next samples to the summary, and mark those whose JSON is bad."""
    summary, first = scanning.summary, found.lines
    assert isinstance(summary, Summary)
    try:
        chunk = _json_chunk(batch, first)
        _mark_bad(batch, first, chunk, summary.learner.learn(chunk, scanning.index, Counter()))
    except TooWide as error:
        raise damage(file, "unsupported-type", *error.args) from None
    for sample in (sample for sample in batch if not sample.problem):
        for name, length in sample.sizes.items():
            summary.see(name, _type_of(name, sample.values.get(name)))
            found.column_bytes[name] += length
    found.first_rejects = (found.first_rejects + rejects(batch, first))[:SHOWN_REJECTS]
    found.lines += len(batch)


def rejects(batch: list[Sample], first: int) -> list[Reject]:
    return [
        Reject(row, s.problem, detail=s.detail) for row, s in enumerate(batch, first) if s.problem
    ]


class ColumnMaker:
    def __init__(self, file: SourceFile, reading: Reading) -> None:
        parsing = {"json": reading.schemas.parsing[file.format]}
        self._json = Converter(replace(reading, schemas=replace(reading.schemas, parsing=parsing)))
        self._file, self._types = file, reading.schemas.read.columns
        columns = Columns(reading.options)
        self._renamed = columns.renamed
        self._spellings = {folded(name): name for name in (*self._types, *columns.named)}

    def column_of(self, suffix: str) -> tuple[str, bool]:
        """Return the name that the scan has given to a suffix, and whether that column is read."""
        name = self._spellings.get(folded(suffix), suffix)
        return name, self._renamed(name) in self._types

    def columns(self, batch: list[Sample], first: int, has_bad_rows: bool) -> dict[str, pa.Array]:
        """Return the columns of the good samples. Suffixes that none of them has are absent."""
        columns = self._json_columns(batch, first, has_bad_rows)
        good = [sample for sample in batch if not sample.problem]
        for name in dict.fromkeys(name for sample in good for name in sample.values):
            if suffix_named(name).kind != "json" and self._renamed(name) in self._types:
                columns[name] = self._column(name, good)
        return columns

    def _json_columns(self, batch: list[Sample], first: int, has_bad: bool) -> dict[str, pa.Array]:
        parts = []
        for chunk in self._json.parts(_json_chunk(batch, first)):
            try:
                rows, _, bad = self._json.convert(chunk, has_bad)
            except Misfit:
                raise storage.changed(storage.show(self._file.path)) from None
            _mark_bad(batch, first, chunk, bad)
            parts.append(rows)
        if not parts or not parts[0].num_columns:
            return {}
        return dict(zip(parts[0].schema.names, pa.concat_batches(parts).columns, strict=True))

    def _column(self, name: str, batch: list[Sample]) -> pa.Array:
        kind, values = suffix_named(name).kind, [s.values.get(name) for s in batch]
        if kind == "array":  # This type holds the arrays of every sample.
            lists = to_arrow(self._types[self._renamed(name)])
            cells = [pa.nulls(1, lists) if v is None else _nested(v).cast(lists) for v in values]
            return pa.concat_arrays(cells)
        if kind not in MEDIA:
            return pa.array(values, to_arrow(_fixed_type(kind)))
        paths = pa.array([cell_path(f"{sample.key}.{name}") for sample in batch], pa.string())
        contents, fields = pa.array(values, pa.binary()), list(to_arrow(media_type(kind)))
        nulls = contents.is_null() if contents.null_count else None
        return pa.StructArray.from_arrays([contents, paths], fields=fields, mask=nulls)


def _json_chunk(batch: list[Sample], first: int) -> Chunk:
    """Return a line for each good sample, with its JSON members. Line numbers count samples."""
    lines = []
    for sample in batch:
        members = (
            b"%s:%s" % (_quoted(name), value)
            for name, value in sample.values.items()
            if suffix_named(name).kind == "json"
        )
        lines.append(b"\n" if sample.problem else b"{%s}\n" % b",".join(members))
    return split_lines(b"".join(lines), first + 1)


@lru_cache(maxsize=64)
def _quoted(name: str) -> bytes:
    return json.dumps(name).encode()


def _mark_bad(batch: list[Sample], first: int, chunk: Chunk, bad: dict[int, str]) -> None:
    for index, reason in bad.items():
        sample = batch[chunk.lines[index] - first - 1]
        sample.problem, sample.detail = f"in its JSON, {reason}", sample.key


def _type_of(name: str, value: Any) -> DataType:
    kind = suffix_named(name).kind
    return _array_type(value.dtype, value.ndim) if kind == "array" else _fixed_type(kind)


@cache
def _fixed_type(kind: str) -> DataType:
    return media_type(kind) if kind in MEDIA else _PLAIN_TYPES.get(kind, DataType("binary"))


@cache
def _array_type(dtype: Any, dimensions: int) -> DataType:
    if dimensions:
        return DataType("list", item=_array_type(dtype, dimensions - 1))
    return DataType(dtype.name)


def _nested(value: Any) -> pa.Array:
    array = pa.array(value.ravel())
    for axis in reversed(range(value.ndim)):
        offsets = np.arange(np.prod(value.shape[:axis], dtype=int) + 1) * value.shape[axis]
        array = pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), array)
    return array
