"""The tasks of `--near-dedup`.

The search has four stages, with an exchange after each:

1. Tasks store the grams of every row, and send its bands to buckets by their keys.
2. Each bucket gives pairs of rows, which go to buckets by the later row.
3. The true similarity of each pair is computed, and the similar pairs are passed on in order.
4. One task goes through those, since a row's fate depends on the fates of the rows before it.
"""

import ctypes
import mmap
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from reshard.columnar import arrays
from reshard.columnar.arrays import Ints
from reshard.engine.masks import dropped
from reshard.engine.numbering import SIZE, Stretch
from reshard.engine.paths import values_at
from reshard.engine.rows import Rows
from reshard.engine.segments import read_shared
from reshard.exchange import spill
from reshard.exchange.spill import Bucket, Spilled, Target
from reshard.model import serial
from reshard.model.schema import DataType, struct
from reshard.model.tasks import Report
from reshard.model.units import MIB
from reshard.steps.select import matches
from reshard.steps.select.near_duplicates import candidates, grams
from reshard.steps.select.near_duplicates.gram_files import BYTES, COUNT, POSITION, GramFiles
from reshard.steps.select.text.screening import text_sizes
from reshard.steps.select.text.spans import are_first

REASON = "near-duplicate"
BUCKET_ROWS = 2**13  # The pairs of so many later rows make a bucket.
PART_BYTES = 8 * MIB  # So much of a bucket is read at once.
_PAIRS_AT_ONCE, _GRAMS_AT_ONCE = 2**14, 2**17

# The place of a pair or a match is its later row's number. A match weighs that row's bytes.
_INT = DataType("int64")
PAIR = struct({"earlier": _INT})
MATCH = struct(dict.fromkeys(["earlier", "position", "earlier position", "similarity"], _INT))
_SCALE = 10_000  # The similarity of a match is a whole number of such parts.


@dataclass(frozen=True)
class NearSearch:
    path: tuple[str, ...]  # That of the column.
    similarity: float
    files: GramFiles
    origins_path: str


@dataclass(frozen=True)
class BandTask:
    job: NearSearch
    index: int
    stretch: Stretch
    first: int  # The number of the split's first row.
    target: Target


@dataclass(frozen=True)
class BucketTask:
    job: NearSearch
    buckets: list[Bucket]
    target: Target


def scatter_bands(request: BandTask, report: Report) -> list[int]:
    job = request.job

    def grams_of(rows: Rows) -> pa.RecordBatch:
        texts = values_at(rows.batch, job.path).cast(pa.large_string())
        sets, firsts = grams.gram_sets(texts)
        numbers = map(arrays.from_numpy, (firsts, matches.positions_of(rows), text_sizes(texts)))
        return pa.record_batch([sets, *numbers], ["grams", "first", "position", SIZE])

    def bands() -> Iterator[Spilled]:
        with job.files.writer(request.index) as writer:
            for batch, numbers in request.stretch.read([job.path[0]], grams_of, report):
                firsts, positions, sizes = _ints(batch.columns[1:])
                numbers += request.first
                writer.add(numbers, batch["grams"], positions, sizes)
                for part in _parts(grams.grams_in(batch["grams"])[0] + candidates.BINS):
                    sets = batch["grams"][part]
                    yield from candidates.bands_of(
                        numbers[part], sets, firsts[part], job.similarity
                    )

    return spill.scatter(bands(), request.target, lambda _: report(0))


def scatter_pairs(request: BucketTask, report: Report) -> list[int]:
    def pairs() -> Iterator[Spilled]:
        for bucket in request.buckets:
            parts = spill.in_parts(bucket, candidates.BAND, PART_BYTES, report)
            for later, earlier in candidates.pairs_in(parts, request.job.similarity):
                yield _spilled(PAIR, later, np.zeros_like(later), earlier)

    return spill.scatter(pairs(), request.target, lambda _: report(0))


def scatter_matches(request: BucketTask, report: Report) -> list[int]:
    def found() -> Iterator[Spilled]:
        for bucket in request.buckets:
            for later, earlier in _distinct_pairs(bucket, request.job.files.starts[0], report):
                yield _matches(later, earlier, request.job)

    return _scatter(found(), request.target, report)


def _distinct_pairs(bucket: Bucket, first: int, report: Report) -> Iterator[tuple[Ints, Ints]]:
    """Yield a bucket's pairs in order. Most were proposed by several bands."""
    # A pair's code has the later row, counted from `base`, in the bits above the earlier one.
    codes, base, shift = np.zeros(0, np.int64), 0, 48
    for part in spill.in_parts(bucket, PAIR, PART_BYTES, report):
        if len(part.places):
            base = int(part.places[0]) // BUCKET_ROWS * BUCKET_ROWS
            (earlier,) = _ints(part.rows.flatten())
            new = (part.places - base) << shift | (earlier - first)
            codes = np.sort(np.concatenate([codes, new]))
            codes = codes[are_first(codes)]
    for start in range(0, len(codes), _PAIRS_AT_ONCE):
        own = codes[start : start + _PAIRS_AT_ONCE]
        yield (own >> shift) + base, (own & (2**shift - 1)) + first


def _matches(later: Ints, earlier: Ints, job: NearSearch) -> Spilled:
    """Return those of the pairs that are similar."""
    numbers, indices = np.unique(np.stack([later, earlier]), return_inverse=True)
    records, indices = job.files.records(numbers), indices.reshape(2, -1)
    similarities = np.zeros(len(later))
    for part in _parts(records[indices, COUNT].sum(axis=0)):
        used, sides = np.unique(indices[:, part], return_inverse=True)
        sets = job.files.sets(records[used])
        one, other = ([sets[index] for index in side] for side in sides.reshape(2, -1).tolist())
        similarities[part] = grams.jaccard(one, other)
    similar = np.flatnonzero(similarities >= job.similarity)
    own, matched = records[indices[:, similar]]
    scaled = np.rint(similarities[similar] * _SCALE).astype(np.int64)
    fields = (earlier[similar], own[:, POSITION], matched[:, POSITION], scaled)
    return _spilled(MATCH, later[similar], own[:, BYTES], *fields)


def scatter_near_duplicates(request: BucketTask, report: Report) -> list[int]:
    """Drop each row for its first match that is kept. Other splits' rows, below 0, are all kept."""
    origins = serial.decode(matches.RowOrigins, read_shared(request.job.origins_path))

    def near_duplicates(is_dropped: mmap.mmap) -> Iterator[Spilled]:
        for part in spill.in_parts(request.buckets[0], MATCH, PART_BYTES // 4, report):
            earlier, position, earlier_position, scaled = _ints(part.rows.flatten())
            chosen, pairs = [], zip(part.places.tolist(), earlier.tolist(), strict=True)
            for index, (row, other) in enumerate(pairs):
                if not is_dropped[row] and (other < 0 or not is_dropped[other]):
                    is_dropped[row] = 1
                    chosen.append(index)
            for start in range(0, len(chosen), _PAIRS_AT_ONCE):
                own = np.array(chosen[start : start + _PAIRS_AT_ONCE])
                lines = matches.log_lines(
                    REASON,
                    matches.Located(part.places[own], position[own]),
                    matches.Located(earlier[own], earlier_position[own]),
                    origins,
                    similarity=arrays.from_numpy(scaled[own] / _SCALE),
                )
                yield dropped(part.places[own], part.weights[own], line=lines)

    # There is a byte for each row of train, so they lie in a file and not in memory.
    with tempfile.TemporaryFile() as file:
        file.truncate(origins.starts[-1])
        with mmap.mmap(file.fileno(), 0) as is_dropped:
            return _scatter(near_duplicates(is_dropped), request.target, report)


def _scatter(items: Iterator[Spilled], target: Target, report: Report) -> list[int]:
    """Afterwards give the free memory back, since writing shards needs buffers of other sizes."""
    weights = spill.scatter(items, target, lambda _: report(0))
    pa.default_memory_pool().release_unused()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    return weights


def _parts(sizes: Ints) -> list[slice]:
    """Cut items of these sizes into parts that can be worked on at once."""
    starts = np.flatnonzero(are_first((np.cumsum(sizes) - sizes) // _GRAMS_AT_ONCE)).tolist()
    return [slice(*ends) for ends in pairwise([*starts, len(sizes)])]


def _ints(columns: list[pa.Array]) -> list[Ints]:
    return [arrays.bytes_of(column).view(np.int64) for column in columns]


def _spilled(kind: DataType, places: Ints, weights: Ints, *fields: Ints) -> Spilled:
    rows = pa.StructArray.from_arrays(list(map(arrays.from_numpy, fields)), list(kind.columns))
    return Spilled(rows, places, weights)
