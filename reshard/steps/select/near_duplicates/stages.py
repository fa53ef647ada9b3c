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

import numpy as np
import pyarrow as pa

from reshard.columnar import arrays
from reshard.columnar.arrays import Ints
from reshard.engine.masks import dropped
from reshard.engine.numbering import SIZE, Stretch
from reshard.engine.paths import values_at
from reshard.engine.rows import Rows
from reshard.exchange import spill
from reshard.exchange.spill import Bucket, Spilled, int64_of
from reshard.model.frozen import frozen
from reshard.model.tasks import Report
from reshard.model.units import MIB
from reshard.steps.select import matches
from reshard.steps.select.near_duplicates import candidates, grams
from reshard.steps.select.near_duplicates.gram_files import BYTES, COUNT, POSITION, GramFiles
from reshard.steps.select.text.screening import text_sizes
from reshard.steps.select.text.spans import are_first, pieces

REASON = "near-duplicate"
BUCKET_ROWS = 2**13  # The pairs of so many later rows make a bucket.
PART_BYTES = 8 * MIB  # So much of a bucket is read at once.
_PAIRS_AT_ONCE, _GRAMS_AT_ONCE = 2**14, 2**17

_SCALE = 10_000  # The similarity of a match is a whole number of such parts.


@frozen
class NearSearch:
    path: tuple[str, ...]  # That of the column.
    similarity: float
    files: GramFiles
    origins_path: str


def send_bands(stretch: Stretch, index: int, job: NearSearch, report: Report) -> Iterator[Spilled]:
    def grams_of(rows: Rows) -> pa.RecordBatch:
        texts = values_at(rows.batch, job.path).cast(pa.large_string())
        sets, firsts = grams.gram_sets(texts)
        numbers = map(arrays.from_numpy, (firsts, matches.positions_of(rows), text_sizes(texts)))
        return pa.record_batch([sets, *numbers], ["grams", "first", "position", SIZE])

    with job.files.writer(index) as writer:
        for batch, numbers in stretch.read([job.path[0]], grams_of, report):
            firsts, positions, sizes = map(int64_of, batch.columns[1:])
            writer.add(numbers, batch["grams"], positions, sizes)
            for part in pieces(grams.grams_in(batch["grams"])[0] + candidates.BINS, _GRAMS_AT_ONCE):
                sets = batch["grams"][part]
                yield from candidates.bands_of(numbers[part], sets, firsts[part], job.similarity)


def send_pairs(buckets: list[Bucket], job: NearSearch, report: Report) -> Iterator[Spilled]:
    """The place of a pair is its later row's number, and its one field is the earlier row's."""
    for bucket in buckets:
        parts = spill.in_parts(bucket, PART_BYTES, report)
        for later, earlier in candidates.pairs_in(parts, job.similarity):
            yield Spilled.of_numbers(later, np.zeros_like(later), earlier)


def send_matches(buckets: list[Bucket], job: NearSearch, report: Report) -> Iterator[Spilled]:
    for bucket in buckets:
        for later, earlier in _distinct_pairs(bucket, job.files.starts[0], report):
            yield _matches(later, earlier, job)
    _release_memory()


def _distinct_pairs(bucket: Bucket, first: int, report: Report) -> Iterator[tuple[Ints, Ints]]:
    """Yield a bucket's pairs in order. Most were proposed by several bands."""
    # A pair's code has the later row, counted from `base`, in the bits above the earlier one.
    codes, base, shift = np.zeros(0, np.int64), 0, 48
    for part in spill.in_parts(bucket, PART_BYTES, report):
        if len(part.places):
            base = int(part.places[0]) // BUCKET_ROWS * BUCKET_ROWS
            (earlier,) = part.numbers()
            new = (part.places - base) << shift | (earlier - first)
            codes = np.sort(np.concatenate([codes, new]))
            codes = codes[are_first(codes)]
    for start in range(0, len(codes), _PAIRS_AT_ONCE):
        own = codes[start : start + _PAIRS_AT_ONCE]
        yield (own >> shift) + base, (own & (2**shift - 1)) + first


def _matches(later: Ints, earlier: Ints, job: NearSearch) -> Spilled:
    """Return those of the pairs that are similar. Each weighs the bytes of its later row."""
    numbers, indices = np.unique(np.stack([later, earlier]), return_inverse=True)
    records, indices = job.files.records(numbers), indices.reshape(2, -1)
    similarities = np.zeros(len(later))
    for part in pieces(records[indices, COUNT].sum(axis=0), _GRAMS_AT_ONCE):
        used, sides = np.unique(indices[:, part], return_inverse=True)
        sets = job.files.sets(records[used])
        one, other = ([sets[index] for index in side] for side in sides.reshape(2, -1).tolist())
        similarities[part] = grams.jaccard(one, other)
    similar = np.flatnonzero(similarities >= job.similarity)
    own, matched = records[indices[:, similar]]
    scaled = np.rint(similarities[similar] * _SCALE).astype(np.int64)
    fields = (earlier[similar], own[:, POSITION], matched[:, POSITION], scaled)
    return Spilled.of_numbers(later[similar], own[:, BYTES], *fields)


def send_near_duplicates(bucket: Bucket, job: NearSearch, report: Report) -> Iterator[Spilled]:
    origins = matches.RowOrigins.at(job.origins_path)
    # There is a byte for each row of train, so they lie in a file and not in memory.
    with tempfile.TemporaryFile() as file:
        file.truncate(origins.starts[-1])
        with mmap.mmap(file.fileno(), 0) as is_dropped:
            for part in spill.in_parts(bucket, PART_BYTES // 4, report):
                yield from _near_duplicates(part, is_dropped, origins)
    _release_memory()


def _near_duplicates(
    part: Spilled, is_dropped: mmap.mmap, origins: matches.RowOrigins
) -> Iterator[Spilled]:
    """Drop each row for its first match that is kept. Other splits' rows, below 0, are all kept."""
    earlier, position, earlier_position, scaled = part.numbers()
    chosen = []
    for index, (row, other) in enumerate(zip(part.places.tolist(), earlier.tolist(), strict=True)):
        if not is_dropped[row] and (other < 0 or not is_dropped[other]):
            is_dropped[row] = 1
            chosen.append(index)
    for start in range(0, len(chosen), _PAIRS_AT_ONCE):
        own = np.array(chosen[start : start + _PAIRS_AT_ONCE])
        later = matches.Located(part.places[own], position[own])
        matched = matches.Located(earlier[own], earlier_position[own])
        similarity = arrays.from_numpy(scaled[own] / _SCALE)
        lines = matches.log_lines(REASON, later, matched, origins, similarity=similarity)
        yield dropped(later.numbers, part.weights[own], line=lines)


def _release_memory() -> None:
    """Give the free memory back, since writing shards needs buffers of other sizes."""
    pa.default_memory_pool().release_unused()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
