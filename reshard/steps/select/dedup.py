"""`--dedup` keeps the first row of each key, and no training row whose key another split has.

The hashes of the keys go through the exchange, which brings equal keys to one bucket. The other
splits are sent first, and a bucket keeps that order, so a key's first row in it is the one to keep.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from reshard.columnar import arrays
from reshard.columnar.arrays import Ints
from reshard.columnar.key_hashes import key_hashes
from reshard.engine.masks import MaskingStep, Search, dropped
from reshard.engine.numbering import SIZE, Stretch
from reshard.engine.paths import values_at
from reshard.engine.rows import Rows
from reshard.engine.step import Dataset, Preparing
from reshard.exchange import levels, spill
from reshard.exchange.spill import ROW_OVERHEAD, Bucket, Spilled, int64_of
from reshard.model.frozen import frozen
from reshard.model.tasks import Report, task_of
from reshard.steps.select import matches
from reshard.steps.select.keys import Key, has_any, rows_without
from reshard.steps.select.repeats import has_repeats
from reshard.steps.select.text.spans import are_first

BUCKET_ROWS = 2**17
_LINES_AT_ONCE = 2**14
_PLACE_BITS = 32  # A key's place in the exchange is so many bits of its hash.

# A key's fields in the exchange, and then its weight, are the rows of a matrix.
_HIGH, _LOW, _NUMBER, _POSITION, _SIZE = range(5)
_KEY_BYTES = 8 * _SIZE + ROW_OVERHEAD


@frozen
class Dedup(MaskingStep):
    name = "dedup"
    reason = "duplicate"

    columns: tuple[str, ...]

    def reads(self) -> list[str]:
        return list(self.columns)

    def prepare(self, data: Dataset) -> Preparing:
        self._keys(data)  # A wrong name is refused before any row is read.
        return super().prepare(data)

    def _keys(self, data: Dataset) -> tuple[Key, ...]:
        return tuple(Key.named("--dedup", column, data) for column in self.columns)

    def search(self, search: Search) -> list[Bucket]:
        data, keys, rows = search.data, self._keys(search.data), search.numbering.rows
        count, size = -(-rows // BUCKET_ROWS), rows * _KEY_BYTES
        senders = [each.task(send_keys, keys) for each in search.numbering.of_all_splits(self)]
        edges = [(index << _PLACE_BITS) // count for index in range(count + 1)]
        buckets = search.exchange("keys", senders, edges, size)
        if has_repeats(data.catalog):  # The copies of a row that has no key all stay.
            search.figures = {"rows_without_key": rows_without(keys, data)}
        path = matches.share_origins(search)
        groups = levels.in_tasks(buckets, size)
        label = "the keys of --dedup"
        return search.collect([task_of(send_duplicates, (own, path), label) for own in groups])


def send_keys(stretch: Stretch, keys: tuple[Key, ...], report: Report) -> Iterator[Spilled]:
    columns = [key.path[0] for key in keys]
    for batch, numbers in stretch.read(columns, partial(_hashes, keys), report):
        has_key = arrays.bytes_of(batch["has key"]).view(np.bool_)
        high, low, position, sizes = (
            int64_of(batch[name])[has_key] for name in ("high", "low", "position", SIZE)
        )
        places = (high.view(np.uint64) >> np.uint64(64 - _PLACE_BITS)).view(np.int64)
        yield Spilled.of_numbers(places, sizes, high, low, numbers[has_key], position)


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


def send_duplicates(buckets: list[Bucket], origins_path: str, report: Report) -> Iterator[Spilled]:
    origins = matches.RowOrigins.at(origins_path)
    for later, first in (each for bucket in buckets for each in _repeats(bucket, report)):
        for start in range(0, later.shape[1], _LINES_AT_ONCE):
            own, kept = (keys[:, start : start + _LINES_AT_ONCE] for keys in (later, first))
            located = matches.Located(own[_NUMBER], own[_POSITION])
            matched = matches.Located(kept[_NUMBER], kept[_POSITION])
            lines = matches.log_lines(Dedup.reason, located, matched, origins)
            yield dropped(own[_NUMBER], own[_SIZE], line=lines)


def _repeats(bucket: Bucket, report: Report) -> Iterator[tuple[Ints, Ints]]:
    """Yield the training rows whose key came before, and the first row with each one's key.

    Only distinct keys are held, so a bucket takes no more memory when one key fills it.
    """
    firsts = np.zeros((_SIZE + 1, 0), np.int64)
    for part in spill.in_parts(bucket, BUCKET_ROWS * _KEY_BYTES, report):
        keys = np.concatenate([firsts, np.stack([*part.numbers(), part.weights])], axis=1)
        keys = keys.take(np.lexsort((keys[_LOW], keys[_HIGH])), axis=1)  # The sort is stable.
        is_first = are_first(keys[_HIGH]) | are_first(keys[_LOW])
        firsts = keys.compress(is_first, axis=1)
        if len(later := np.flatnonzero(~is_first & (keys[_NUMBER] >= 0))):
            yield keys.take(later, axis=1), firsts.take(np.cumsum(is_first)[later] - 1, axis=1)
