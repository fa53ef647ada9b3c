"""Choosing each column's encoding and compression from its type and its first rows."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from reshard.columnar import arrays
from reshard.columnar.arrays import Ints
from reshard.columnar.types import to_schema
from reshard.formats.parquet.handle import Leaf, leaf_arrays, leaves_of
from reshard.model.frozen import frozen
from reshard.model.options import Options
from reshard.model.schema import DataType
from reshard.model.units import KIB
from reshard.writer.bulk import LEAST_ROW_BYTES, BulkLeaf, bulk_leaf
from reshard.writer.features import as_json

LONG_TEXT = 128  # For text of a greater mean length, a minimum and a maximum help no query.
SAMPLE = 256
DISTINCT_SHARE = 0.8  # A column gets a dictionary if no more of its sampled values differ.
NARROW_RANGE = 2**20  # Integers that lie this close pack smaller than zstd gets them.
SPLICE_BYTES = 64 * KIB

_T = pa.types
_SIGNED = (pa.int32().id, pa.int64().id)
# BYTE_STREAM_SPLIT is never used: Spark cannot read it in lists, nor DuckDB 1.x on integers.
_PLAIN, _DICTIONARY, _DELTA = "PLAIN", "RLE_DICTIONARY", "DELTA_BINARY_PACKED"


def parquet_schema(schema: DataType) -> pa.Schema:
    features = json.dumps({"info": {"features": as_json(schema)}})
    return to_schema(schema).with_metadata({"huggingface": features})


def media_leaves(kind: DataType, inside: bool = False) -> Iterator[bool]:
    """For each leaf, yield whether it holds the bytes of images, audio and the like."""
    for _, child in kind.fields:
        yield from media_leaves(child, inside or kind.is_media)
    if kind.item:
        yield from media_leaves(kind.item, inside)
    elif not kind.fields:
        yield inside and kind.name.endswith("binary")


@frozen
class Choice:
    settings: dict[str, Any]  # These are the arguments for a ParquetWriter.
    bulk: list[BulkLeaf]  # These leaves are encoded without pyarrow wherever they have no nulls.


class Encodings:
    def __init__(self, schema: DataType, options: Options) -> None:
        self.schema = parquet_schema(schema)
        self.leaves, self._media = leaves_of(self.schema), list(media_leaves(schema))
        self._options = options
        is_zstd = options.compression.startswith(("auto", "zstd"))
        self._is_tuned_for_zstd = is_zstd and not options.compat
        self._paths = [".".join(leaf.path) for leaf in self.leaves]
        self._uses = Counter(self._paths)  # A dot in a name can give two columns one path.

    def choose(self, first_group: pa.RecordBatch) -> Choice:
        values = [array for column in first_group.columns for array in leaf_arrays(column)]
        dictionary, statistics, special, bulk = [], [], {}, list[BulkLeaf]()
        for leaf, path, array in zip(self.leaves, self._paths, values, strict=True):
            is_long = _is_long(array)
            if not is_long and not leaf.lists:
                statistics.append(path)
            if self._uses[path] > 1:
                continue
            encoding = self._encoding(leaf, array, is_long)
            if encoding == _DICTIONARY:
                dictionary.append(path)
            elif encoding != _PLAIN:
                special[path] = encoding
            is_direct = encoding == _PLAIN and (is_long or self._is_number_list(leaf))
            if is_direct and self._is_bulky(array, first_group.num_rows):
                bulk += filter(None, [bulk_leaf(self.schema, leaf, *self._codec(leaf))])
        settings = {
            "use_dictionary": dictionary,
            "write_statistics": statistics,
            "column_encoding": special or None,
            "write_page_checksum": True,
            "data_page_version": "1.0",
        }
        return Choice(settings | self._compression(), bulk)

    def _is_bulky(self, values: pa.Array, rows: int) -> bool:
        """Return whether encoding it directly saves more than splicing the other leaves costs."""
        least = max(LEAST_ROW_BYTES * rows, SPLICE_BYTES * len(self.leaves))
        return len(arrays.bytes_of(values)) >= least

    def _encoding(self, leaf: Leaf, values: pa.Array, is_long: bool) -> str:
        if self._is_number_list(leaf):
            return _PLAIN
        if not (is_long and self._media[leaf.index]) and _repeats(values):
            return _DICTIONARY
        return _DELTA if self._is_tuned_for_zstd and _is_narrow(values) else _PLAIN

    def _is_number_list(self, leaf: Leaf) -> bool:
        """Return whether it is like token ids, which zstd packs better than a dictionary does."""
        is_number = _T.is_integer(leaf.type) or _T.is_float32(leaf.type)
        is_wide = is_number and leaf.type.bit_width >= 16
        return self._is_tuned_for_zstd and leaf.lists > 0 and is_wide

    def _codec(self, leaf: Leaf) -> tuple[str, int | None]:
        codec, _, level = self._options.compression.partition(":")
        if codec == "auto":
            codec = "none" if self._media[leaf.index] else "zstd"
        return codec, int(level or 1) if codec == "zstd" else None

    def _compression(self) -> dict[str, Any]:
        if self._options.compression != "auto" or not any(self._media):
            codec, level = self._codec(self.leaves[0])
            return {"compression": codec, "compression_level": level}
        chosen = dict(zip(self._paths, map(self._codec, self.leaves), strict=True))
        return {
            "compression": {path: codec for path, (codec, _) in chosen.items()},
            "compression_level": {path: level for path, (_, level) in chosen.items() if level}
            or None,
        }


def _is_long(array: pa.Array) -> bool:
    if not arrays.is_text(array.type):
        return False
    return len(arrays.bytes_of(array)) > LONG_TEXT * int(len(array) - array.null_count)


def _is_narrow(array: pa.Array) -> bool:
    if array.type.id not in _SIGNED or array.null_count == len(array):
        return False
    values = arrays.bytes_of(array).view(f"<i{array.type.byte_width}")
    values = values[arrays.valid_mask(array)] if array.null_count else values
    return int(values.max()) - int(values.min()) < NARROW_RANGE


def _repeats(array: pa.Array) -> bool:
    """Return whether a dictionary would save space.

    Floats never get one, since it would merge NaNs that differ.
    """
    kind = array.type
    if _T.is_floating(kind) or _T.is_boolean(kind) or array.null_count == len(array):
        return False
    step = max(1, (len(array) - array.null_count) // SAMPLE)
    rows: slice | Ints = slice(0, len(array), step)
    if array.null_count:
        rows = np.flatnonzero(arrays.valid_mask(array))[::step]
    data = arrays.bytes_of(array)
    if arrays.is_text(kind):
        edges = arrays.offsets_of(array) - arrays.offsets_of(array)[0]
        starts, lengths = edges[:-1][rows], np.diff(edges)[rows]
        if not _has_repeats(lengths.tolist()):  # Texts of different lengths differ.
            return False
        spans = zip(starts.tolist(), (starts + np.minimum(lengths, 256)).tolist(), strict=True)
        # Slicing bytes is fastest, and short texts are cheap to copy for that.
        view = data.tobytes() if len(data) <= LONG_TEXT * len(array) else data.data
        heads = [bytes(view[start:stop]) for start, stop in spans]
        return _has_repeats(list(zip(lengths.tolist(), heads, strict=True)))
    width = kind.byte_width
    sample = np.sort(data.view(f"u{width}" if width in (1, 2, 4, 8) else f"V{width}")[rows])
    return bool(1 + np.count_nonzero(sample[1:] != sample[:-1]) <= DISTINCT_SHARE * len(sample))


def _has_repeats(values: list[Any]) -> bool:
    return len(set(values)) <= DISTINCT_SHARE * len(values)
