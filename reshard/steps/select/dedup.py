"""`--dedup` keeps the first row of each key, and no training row whose key another split has.

The hashes of the keys go through the exchange, which brings equal keys to one bucket. The other
splits are sent first, and a bucket keeps that order, so a key's first row in it is the one to keep.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from reshard.columnar import arrays
from reshard.columnar.arrays import Ints
from reshard.columnar.key_hashes import key_hashes
from reshard.engine.masks import MaskingStep, Search, dropped
from reshard.engine.numbering import SIZE, Stretch, sizes_in
from reshard.engine.paths import values_at
from reshard.engine.rows import Rows
from reshard.engine.segments import read_shared
from reshard.engine.step import Dataset, Step, StepResult
from reshard.exchange import levels, spill
from reshard.exchange.spill import ROW_OVERHEAD, Bucket, Spilled, Target
from reshard.model import serial
from reshard.model.catalog import Catalog
from reshard.model.options import Options
from reshard.model.schema import DataType, struct
from reshard.model.tasks import Report, Task, task
from reshard.steps.select import matches
from reshard.steps.select.keys import Key, has_any, rows_without
from reshard.steps.select.repeats import has_repeats

BUCKET_ROWS = 2**17
_LINES_AT_ONCE = 2**14
_PLACE_BITS = 32  # A key's place in the exchange is so many bits of its hash.

_KEY = struct(dict.fromkeys(["high", "low", "number", "position"], DataType("int64")))
_KEY_BYTES = 8 * len(_KEY.fields) + ROW_OVERHEAD
_HIGH, _LOW, _NUMBER, _POSITION, _SIZE = range(5)  # The same fields in a matrix, and the weight.


@dataclass(frozen=True)
class Dedup(MaskingStep):
    name = "dedup"
    reason = "duplicate"

    columns: tuple[str, ...]

    @classmethod
    def wanted(cls, options: Options) -> list[Step]:
        return [cls(options.dedup)] if options.dedup else []

    def reads(self) -> list[str]:
        return list(self.columns)

    def prepare(self, data: Dataset) -> StepResult:
        self._keys(data)  # A wrong name is refused before any row is read.
        return super().prepare(data)

    def rows_searched(self, catalog: Catalog) -> int:
        return matches.all_rows(catalog)

    def _keys(self, data: Dataset) -> tuple[Key, ...]:
        return tuple(Key.named("--dedup", column, data) for column in self.columns)

    def search(self, search: Search) -> list[Bucket]:
        data, catalog, keys = search.data, search.data.catalog, self._keys(search.data)
        rows = matches.all_rows(catalog)
        count, size = -(-rows // BUCKET_ROWS), rows * _KEY_BYTES

        def hashing(stretch: Stretch, start: int, target: Target) -> Task:
            request = HashTask(stretch, keys, start, target)
            return task(scatter_keys, request, stretch.label, stretch.bytes)

        tasks = [partial(hashing, *each) for each in matches.numbered_stretches(search, self)]
        edges = [(index << _PLACE_BITS) // count for index in range(count + 1)]
        buckets = search.exchange("keys", edges, _KEY, size).run(tasks, search.runner)
        if has_repeats(catalog):  # The copies of a row that has no key all stay.
            search.figures = {"rows_without_key": rows_without(keys, data)}

        path = matches.share_origins(search)

        def comparing(own: list[Bucket], target: Target) -> Task:
            request = CompareTask(tuple(own), path, target)
            return task(scatter_duplicates, request, "the keys of --dedup", 0)

        each = max(1, levels.task_bytes(size) // (BUCKET_ROWS * _KEY_BYTES))
        tasks = [partial(comparing, buckets[at : at + each]) for at in range(0, count, each)]
        return search.collect(tasks, self.row_type())


@dataclass(frozen=True)
class HashTask:
    stretch: Stretch
    keys: tuple[Key, ...]
    first: int  # The number of the split's first row.
    target: Target


def scatter_keys(request: HashTask, report: Report) -> list[int]:
    return spill.scatter(_hashed(request, report), request.target, lambda _: report(0))


def _hashed(request: HashTask, report: Report) -> Iterator[Spilled]:
    columns = [key.path[0] for key in request.keys]
    for batch, numbers in request.stretch.read(columns, partial(_hashes, request.keys), report):
        numbered = batch.append_column("number", arrays.from_numpy(numbers + request.first))
        keyed = numbered.filter(batch["has key"])
        places = arrays.bytes_of(keyed["high"]).view(np.uint64) >> np.uint64(64 - _PLACE_BITS)
        fields = keyed.select(list(_KEY.columns)).to_struct_array()
        yield Spilled(fields, places.view(np.int64), sizes_in(keyed))


def _hashes(keys: tuple[Key, ...], rows: Rows) -> pa.RecordBatch:
    values = [values_at(rows.batch, key.path) for key in keys]
    parts = [key.values(rows.batch) for key in keys]
    high, low = key_hashes(parts).view(np.int64).T
    columns = {
        "high": high,
        "low": low,
        "position": matches.positions_of(rows),
        "has key": has_any(parts),
        SIZE: arrays.row_sizes(pa.record_batch(values, [""] * len(values))).astype(np.int64),
    }
    return pa.record_batch({name: arrays.from_numpy(each) for name, each in columns.items()})


@dataclass(frozen=True)
class CompareTask:
    buckets: tuple[Bucket, ...]
    origins_path: str
    target: Target


def scatter_duplicates(request: CompareTask, report: Report) -> list[int]:
    def duplicates() -> Iterator[Spilled]:
        origins = serial.decode(matches.RowOrigins, read_shared(request.origins_path))
        for bucket in request.buckets:
            for later, first in _repeats(bucket, report):
                for start in range(0, later.shape[1], _LINES_AT_ONCE):
                    own, kept = (keys[:, start : start + _LINES_AT_ONCE] for keys in (later, first))
                    located = matches.Located(own[_NUMBER], own[_POSITION])
                    matched = matches.Located(kept[_NUMBER], kept[_POSITION])
                    lines = matches.log_lines(Dedup.reason, located, matched, origins)
                    yield dropped(own[_NUMBER], own[_SIZE], line=lines)

    return spill.scatter(duplicates(), request.target, lambda _: report(0))


def _repeats(bucket: Bucket, report: Report) -> Iterator[tuple[Ints, Ints]]:
    """Yield the training rows whose key came before, and the first row with each one's key.

    Only distinct keys are held, so a bucket takes no more memory when one key fills it.
    """
    firsts = np.zeros((_SIZE + 1, 0), np.int64)
    for part in spill.in_parts(bucket, _KEY, BUCKET_ROWS * _KEY_BYTES, report):
        fields = [arrays.bytes_of(field).view(np.int64) for field in part.rows.flatten()]
        keys = np.concatenate([firsts, np.stack([*fields, part.weights])], axis=1)
        keys = keys.take(np.lexsort((keys[_LOW], keys[_HIGH])), axis=1)  # The sort is stable.
        is_first = np.ones(keys.shape[1], np.bool_)
        is_first[1:] = (np.diff(keys[_HIGH]) != 0) | (np.diff(keys[_LOW]) != 0)
        firsts = keys.compress(is_first, axis=1)
        if len(later := np.flatnonzero(~is_first & (keys[_NUMBER] >= 0))):
            yield keys.take(later, axis=1), firsts.take(np.cumsum(is_first)[later] - 1, axis=1)
