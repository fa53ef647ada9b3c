"""Writing rows in another order: each goes through the exchange, and each bucket is sorted."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa

from reshard import storage
from reshard.columnar import arrays
from reshard.columnar.conform import conform
from reshard.columnar.reordering import reordered_across
from reshard.columnar.types import to_schema
from reshard.engine.pipeline import Pipeline
from reshard.exchange import levels, spill
from reshard.exchange.spill import ROW_OVERHEAD, Spilled
from reshard.formats.base import BATCH_BYTES
from reshard.model import serial
from reshard.model.options import Options
from reshard.model.packing import INPUT_IDS
from reshard.model.plan import Plan, ShardPlan
from reshard.model.schema import struct
from reshard.model.selection import Selection
from reshard.model.slices import Order, Run, label_of, overlapping, size_of
from reshard.model.tasks import Report, Runner, task_of
from reshard.model.units import MIB
from reshard.steps.columns.tokenize import narrow_ids
from reshard.writer.cutting import Items, Placed, merged, placed
from reshard.writer.staging import PlacedBucket, WriteTask

PART_BYTES = 16 * MIB  # A bucket is held in parts, since joining it whole would hold it twice.


def bucket_bytes(options: Options) -> int:
    return min(options.max_shard_size, 128 * MIB)


def task_memory(options: Options) -> int:
    """A shuffle adds a bucket, and up to as much again for the order of its rows and for copies."""
    return 256 * MIB + 2 * bucket_bytes(options) * options.shuffle


def spill_bytes(plan: Plan) -> int:
    """Return the most that is on disk at once: every split's last level, and one before it."""
    if not plan.options.shuffle:
        return 0
    catalog = plan.catalog
    sizes = {k: catalog.bytes(k) + ROW_OVERHEAD * catalog.rows(k) for k in catalog.splits}
    deep = [size for name, size in sizes.items() if len(_edges(plan, name)) - 1 > levels.FAN_OUT]
    return sum(sizes.values()) + max(deep, default=0)


def _edges(plan: Plan, name: str) -> list[int]:
    """Return the buckets' ranges of new places. They follow the shards' where those are rows."""
    rows, size = plan.catalog.rows(name), plan.catalog.bytes(name)
    limit = min(bucket_bytes(plan.options), max(size // 32, MIB))
    most = max(1, limit * rows // size)
    if plan.splits[name].balanced:
        return [*range(0, rows, most), rows]
    edges = [0]
    for shard in plan.shards_from(name):
        if shard.stop - edges[-1] > most:
            count, span = math.ceil((shard.stop - shard.start) / most), shard.stop - shard.start
            edges += [shard.start + span * index // count for index in range(count)]
            edges += [shard.stop] if count > 1 else []
    return sorted({*edges, rows})


def shuffled(plan: Plan, name: str, whole: WriteTask, runner: Runner) -> list[PlacedBucket]:
    """Spill the rows of a split that the shards of `whole` need."""
    catalog, edges, memory = plan.catalog, _edges(plan, name), task_memory(plan.options)
    wanted: tuple[int, ...] = ()
    if whole.weight is None and len(whole.shards) < len(plan.shards_from(name)):
        wanted = tuple(edge for shard in whole.shards for edge in (shard.start, shard.stop))
    rows, size = catalog.shuffled_rows(name), catalog.bytes(name)
    settings = (_with_narrow_ids(whole.selection), rows, wanted)
    senders = [
        task_of(send_rows, (runs, *settings), label_of(runs), size_of(runs), memory)
        for runs in Order(catalog.splits[name]).batched(levels.task_bytes(size))
    ]
    folder = storage.join(whole.staging.shuffled, serial.digest([whole.staging.key, name, edges]))
    buckets = levels.Exchange(folder, edges, size, "shuffle", spill.BUFFER_BYTES).run(
        senders, runner
    )
    if whole.weight is not None:
        edges = [0, *accumulate(bucket.weight for bucket in buckets)]
    return [PlacedBucket(b, *span) for b, span in zip(buckets, pairwise(edges), strict=True)]


def _with_narrow_ids(selection: Selection) -> Selection:
    """Leave ids in the type that tokenizing gives them, unless rows are weighed by their bytes."""
    if not (tokenizer := selection.options.tokenize) or selection.weight == ():
        return selection
    output = struct(selection.schemas.output.columns | {INPUT_IDS: narrow_ids(tokenizer)})
    return replace(selection, schemas=replace(selection.schemas, output=output))


def send_rows(
    runs: tuple[Run, ...], selection: Selection, moved: int, wanted: tuple[int, ...], report: Report
) -> Iterator[Spilled]:
    """Yield the rows with their new places. The shuffle moves the split's first `moved` rows.

    In a repair, `wanted` has the starts and stops of the places to keep.
    """
    pipeline = Pipeline(selection, report)
    shuffle = pipeline.order(moved)
    assert shuffle
    parts = pipeline.across(runs)
    in_order = (Placed(r.batch, np.arange(at, at + len(r)), r.weights) for r, at in parts)
    for rows in merged(in_order):
        assert isinstance(rows, Placed)
        values, places = rows.rows.to_struct_array(), shuffle(rows.places)
        weights = np.zeros_like(places) if rows.weights is None else rows.weights
        report(values.nbytes)
        if wanted:
            keep = np.searchsorted(wanted, places, "right") % 2 == 1
            yield Spilled(values.filter(arrays.from_numpy(keep)), places[keep], weights[keep])
        else:
            yield Spilled(values, places, weights)


def gathered(request: WriteTask, shards: list[ShardPlan], report: Report) -> Items:
    """Yield the rows of the buckets that these shards need, in their new order."""
    buckets, weighted = request.buckets, request.weight is not None
    edges = [*(bucket.start for bucket in buckets), buckets[-1].stop]
    schema = to_schema(request.selection.schemas.output)
    place_bytes = shards[0].bytes / max(1, shards[0].stop - shards[0].start)
    for index in sorted({i for shard in shards for i in overlapping(edges, shard, weighted)}):
        # Arrow keeps freed pages, which would add to those of a bucket. Getting them from the
        # kernel again takes time, so they are given back only before a large one.
        if (edges[index + 1] - edges[index]) * place_bytes > 4 * PART_BYTES:
            pa.default_memory_pool().release_unused()
        if parts := list(spill.in_parts(buckets[index].bucket, PART_BYTES, report)):
            yield from _sorted(parts, schema, buckets[index].start, weighted)
        del parts  # They must be freed before the next bucket is read.


def _sorted(
    parts: list[Spilled], schema: pa.Schema, origin: int, weighted: bool
) -> Iterator[Placed]:
    places = np.concatenate([part.places for part in parts])
    weights = np.concatenate([part.weights for part in parts])
    arrays_of_rows, order = [part.rows for part in parts], np.argsort(places)
    count = min(len(order), sum(rows.nbytes for rows in arrays_of_rows) // BATCH_BYTES + 1)
    for chosen in np.array_split(order, count):
        taken = reordered_across(arrays_of_rows, chosen).flatten()
        rows = pa.RecordBatch.from_arrays(list(map(conform, taken, schema.types)), schema=schema)
        if weighted:
            yield placed(rows, origin, weights[chosen])
            origin += int(weights[chosen].sum())
        else:
            yield Placed(rows, places[chosen])
