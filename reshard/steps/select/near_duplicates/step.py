"""`--near-dedup` drops each training row that is similar to an earlier row which is kept.

The search has four stages, with an exchange after each:

1. Tasks store the grams of every row, and send its bands to buckets by their keys.
2. Each bucket gives pairs of rows, which go to buckets by the later row.
3. The true similarity of each pair is computed, and the similar pairs are passed on in order.
4. One task goes through those, since a row's fate depends on the fates of the rows before it.
"""

import ctypes
import mmap
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from reshard import storage
from reshard.columnar import arrays
from reshard.columnar.arrays import Ints
from reshard.engine.masks import MaskingStep, Search, dropped
from reshard.engine.numbering import SIZE, Stretch
from reshard.engine.paths import find_path, values_at
from reshard.engine.rows import Rows
from reshard.engine.segments import read_shared
from reshard.engine.step import Dataset, Step, StepResult
from reshard.exchange import levels, spill
from reshard.exchange.spill import Bucket, Spilled, Target
from reshard.model import serial
from reshard.model.catalog import Catalog
from reshard.model.options import Options
from reshard.model.schema import DataType, struct
from reshard.model.tasks import Report, Task, task
from reshard.model.units import MIB
from reshard.steps.select import matches
from reshard.steps.select.near_duplicates import candidates, grams
from reshard.steps.select.near_duplicates.gram_files import BYTES, COUNT, POSITION, GramFiles
from reshard.steps.select.text.screening import require_text, text_sizes
from reshard.steps.select.text.spans import are_first

BUCKET_BANDS = 2**17
BUCKET_ROWS = 2**13  # The pairs of so many later rows make a bucket.
PART_BYTES = 8 * MIB  # So much of a bucket is read at once.
_BAND_BYTES = 32
_PAIRS_AT_ONCE, _GRAMS_AT_ONCE = 2**14, 2**17

# The place of a pair or a match is its later row's number. A match weighs that row's bytes.
_INT = DataType("int64")
_PAIR = struct({"earlier": _INT})
_MATCH = struct(dict.fromkeys(["earlier", "position", "earlier position", "similarity"], _INT))
_SCALE = 10_000  # The similarity of a match is a whole number of such parts.


@dataclass(frozen=True)
class NearDedup(MaskingStep):
    name = "near dedup"
    reason = "near-duplicate"

    column: str
    similarity: float

    @classmethod
    def wanted(cls, options: Options) -> list[Step]:
        return [cls(options.near_dedup, options.similarity)] if options.near_dedup else []

    def reads(self) -> list[str]:
        return [self.column]

    def prepare(self, data: Dataset) -> StepResult:
        require_text("--near-dedup", self.column, find_path("--near-dedup", self.column, data)[1])
        return super().prepare(data)

    def rows_searched(self, catalog: Catalog) -> int:
        return matches.all_rows(catalog)

    def search(self, search: Search) -> list[Bucket]:
        catalog, runner = search.data.catalog, search.runner
        # The grams do not depend on the similarity, so a cache keeps them for any other.
        stretches = matches.numbered_stretches(search, replace(self, similarity=0))
        starts = tuple(first + stretch.runs[0].origins[0] for stretch, first in stretches)
        job = NearSearch(
            find_path("--near-dedup", self.column, search.data)[0],
            self.similarity,
            GramFiles(storage.join(search.folder, "grams"), starts),
            matches.share_origins(search),
        )

        def signing(index: int, target: Target) -> Task:
            stretch, first = stretches[index]
            request = SignTask(job, index, stretch, first, target)
            return task(scatter_bands, request, stretch.label, stretch.bytes)

        def stage(work: Callable[..., Any], buckets: list[Bucket], each: int) -> list[Any]:
            def made(own: list[Bucket], target: Target) -> Task:
                return task(work, BucketTask(job, own, target), "the pairs of --near-dedup", 0)

            return [partial(made, buckets[at : at + each]) for at in range(0, len(buckets), each)]

        # A short row has fewer bands, and never as many as half its bytes.
        most = matches.all_rows(catalog) * candidates.band_count(self.similarity)
        bands = min(most, sum(map(catalog.bytes, catalog.splits)) // 2) + 1
        count, size = -(-bands // BUCKET_BANDS), bands * _BAND_BYTES
        edges = [(index << candidates.KEY_BITS) // count for index in range(count + 1)]
        tasks = [partial(signing, index) for index in range(len(stretches))]
        buckets = search.exchange("bands", edges, candidates.BAND, size).run(tasks, runner)

        rows, task_count = catalog.rows("train"), size // levels.task_bytes(size) + 1
        tasks = stage(scatter_pairs, buckets, -(-len(buckets) // task_count))
        edges = [*range(0, rows, BUCKET_ROWS), rows]
        buckets = search.exchange("pairs", edges, _PAIR, size // 4).run(tasks, runner)
        tasks = stage(scatter_matches, buckets, -(-len(buckets) // task_count))
        buckets = search.exchange("matches", [0, rows], _MATCH, size // 4).run(tasks, runner)
        return search.collect(stage(scatter_near_duplicates, buckets, 1), self.row_type())


@dataclass(frozen=True)
class NearSearch:
    path: tuple[str, ...]  # That of the column.
    similarity: float
    files: GramFiles
    origins_path: str


@dataclass(frozen=True)
class SignTask:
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


def scatter_bands(request: SignTask, report: Report) -> list[int]:
    job = request.job

    def look(rows: Rows) -> pa.RecordBatch:
        texts = values_at(rows.batch, job.path).cast(pa.large_string())
        sets, firsts = grams.gram_sets(texts)
        numbers = map(arrays.from_numpy, (firsts, matches.positions_of(rows), text_sizes(texts)))
        return pa.record_batch([sets, *numbers], ["grams", "first", "position", SIZE])

    def bands() -> Iterator[Spilled]:
        with job.files.writer(request.index) as writer:
            for batch, numbers in request.stretch.read([job.path[0]], look, report):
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
                yield _spilled(_PAIR, later, np.zeros_like(later), earlier)

    return spill.scatter(pairs(), request.target, lambda _: report(0))


def scatter_matches(request: BucketTask, report: Report) -> list[int]:
    def found() -> Iterator[Spilled]:
        for bucket in request.buckets:
            for later, earlier in _distinct_pairs(bucket, request.job.files.starts[0], report):
                yield _matches(later, earlier, request.job)

    return _scatter(found(), request.target, report)


def _distinct_pairs(bucket: Bucket, first: int, report: Report) -> Iterator[tuple[Ints, Ints]]:
    """Yield a bucket's pairs in order. Most were proposed by several bands."""
    codes, base, shift = np.zeros(0, np.int64), 0, 48
    for part in spill.in_parts(bucket, _PAIR, PART_BYTES, report):
        if len(part.places):
            base = int(part.places[0]) // BUCKET_ROWS * BUCKET_ROWS
            (earlier,) = _ints(part.rows.flatten())
            codes = np.sort(
                np.concatenate([codes, (part.places - base) << shift | earlier - first])
            )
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
    return _spilled(_MATCH, later[similar], own[:, BYTES], *fields)


def scatter_near_duplicates(request: BucketTask, report: Report) -> list[int]:
    origins = serial.decode(matches.RowOrigins, read_shared(request.job.origins_path))

    def near_duplicates(is_dropped: mmap.mmap) -> Iterator[Spilled]:
        for part in spill.in_parts(request.buckets[0], _MATCH, PART_BYTES // 4, report):
            earlier, position, earlier_position, scaled = _ints(part.rows.flatten())
            chosen, pairs = [], zip(part.places.tolist(), earlier.tolist(), strict=True)
            for index, (row, other) in enumerate(pairs):
                if not is_dropped[row] and (other < 0 or not is_dropped[other]):
                    is_dropped[row] = 1
                    chosen.append(index)
            for start in range(0, len(chosen), _PAIRS_AT_ONCE):
                own = np.array(chosen[start : start + _PAIRS_AT_ONCE])
                lines = matches.log_lines(
                    NearDedup.reason,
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
