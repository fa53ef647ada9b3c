"""Checking for free space before anything is written."""

import os
from itertools import islice

from reshard import storage
from reshard.engine.pipeline import Pipeline
from reshard.errors import OutputError
from reshard.model.catalog import SourceFile
from reshard.model.plan import Plan
from reshard.model.selection import Selection, selection_for
from reshard.model.tasks import Report, Runner, task_of
from reshard.model.units import KIB, show_size
from reshard.writer.shard import ShardWriter
from reshard.writer.shuffle import spill_bytes
from reshard.writer.staging import Staging

SAMPLES = 16
BLOCK = 4 * KIB
SHARD_OVERHEAD = 2 * BLOCK  # The part-filled disk blocks of a shard and of its receipt.


def require_space(plan: Plan, staging: Staging, runner: Runner) -> None:
    spill = spill_bytes(plan)
    is_beside = staging.spill.startswith(staging.folder) or _same_disk(
        staging.spill, staging.folder
    )
    if not is_beside and spill:
        _require(staging.spill, spill, _room(staging.spill), "the shuffle's temporary files")
    room = _room(staging.folder)
    if room is None:
        return
    if is_beside and not staging.spill.startswith(staging.folder):
        room += _used(staging.spill)
    shards = [shard for split in plan.splits.values() for shard in split.shards]
    fixed = SHARD_OVERHEAD * len(shards) + spill * is_beside
    size = sum(shard.bytes for shard in shards)
    if room < fixed + size * 1.1:  # Only then does it matter how well the rows compress.
        size = int(size * _ratio(plan, runner))
        what = "the shards" + (" and the shuffle's temporary files" if spill and is_beside else "")
        _require(staging.output, fixed + size, room, what)


def _room(folder: str) -> int | None:
    """Return the free bytes.

    What an earlier run wrote there counts as free, except segments, which are still needed.
    """
    free = storage.store_for(folder).free_bytes(folder)
    return None if free is None else free + _used(folder)


def _used(folder: str) -> int:
    entries = (e for e in storage.store_for(folder).walk(folder) if "/segments/" not in e.path)
    return sum(-(-entry.size // BLOCK) * BLOCK for entry in entries)


def _same_disk(*folders: str) -> bool:
    def device(folder: str) -> int:
        return os.stat(folder).st_dev if os.path.exists(folder) else device(os.path.dirname(folder))

    return not any(map(storage.is_remote, folders)) and len(set(map(device, folders))) == 1


def _require(folder: str, needed: int, room: int | None, what: str) -> None:
    if room is not None and room < needed:
        raise OutputError(
            f"There is not enough free space at {storage.show(folder)}: about {show_size(needed)} "
            f"for {what}, and room for {show_size(room)}.",
            "Free some space, or choose another --output or --tmp-dir.",
            code="disk-full",
        )


def _ratio(plan: Plan, runner: Runner) -> float:
    split = max(plan.catalog.splits, key=plan.catalog.bytes)
    files = [file for file in plan.catalog.splits[split] if file.rows]
    chosen = tuple(
        file.but(blocks=(next(block for block in file.blocks if block.rows),))
        for file in files[:: len(files) // SAMPLES + 1]
    )
    selection = selection_for(plan.catalog, split)
    sample = task_of(stored_ratio, (chosen, selection), f"a sample of {chosen[0].name}")
    return runner.run("estimate size", [sample], float)[0]


def stored_ratio(files: tuple[SourceFile, ...], selection: Selection, report: Report) -> float:
    """Return the bytes on disk for each estimated decoded byte, from each file's first rows."""
    pipeline = Pipeline(selection, report)
    writer = ShardWriter(selection.schemas.output, selection.options)
    batches, estimate = [], 0
    for file in files:
        parts = (part for part in pipeline.rows(file, file.blocks) if len(part))
        for part in islice(parts, 1):
            batches.append(part.batch)
            estimate += part.block.bytes * len(part) // part.block.rows
    return writer.stored_size(batches) / max(estimate, 1)
