"""Fitting the loader into a node's memory."""

from collections.abc import Sequence
from dataclasses import replace

from reshard.errors import Finding, PlanError
from reshard.model import loading
from reshard.model.catalog import Catalog, SourceFile
from reshard.model.formats import format_named
from reshard.model.groups import group_target
from reshard.model.loading import Footprint
from reshard.model.options import Options
from reshard.model.plan import SplitPlan
from reshard.model.units import MIB, counted, exact_size, show_size
from reshard.planner import wording
from reshard.planner.loader import node_memory

TEXT_CHUNK = 10 * MIB  # What `datasets` reads of JSON Lines at a time.
USEFUL_SHARD = 16 * MIB  # Advice that only tiny shards could follow is no help.
_BINARY = ("binary", "large_binary")


def of_source(files: Sequence[SourceFile], catalog: Catalog) -> Footprint:
    largest, group = map(max, zip(*map(_held, files), strict=True))
    total = sum(file.bytes for file in files)
    return Footprint(len(files), total, largest, group, _has_media(catalog))


def _held(file: SourceFile) -> tuple[int, int]:
    """Return the bytes that a worker holds of an open file, and those that it decodes at once."""
    if file.layout != "lines":  # It is parsed whole, into Python objects that are larger.
        return (file.bytes * 3 // 2,) * 2
    record = format_named(file.format)
    if record.loader_holds == "chunk":
        return (min(file.bytes, max(TEXT_CHUNK, file.longest_line)),) * 2
    block = max((block.bytes for block in file.blocks), default=0)
    return file.bytes if record.loader_holds == "file" else block, block


def of_plan(split: SplitPlan, catalog: Catalog, options: Options) -> Footprint:
    sizes = [shard.bytes for shard in split.shards]
    group = _written_group(catalog, split.source, options)
    return Footprint(len(sizes), sum(sizes), max(sizes), group, _has_media(catalog))


def _written_group(catalog: Catalog, split: str, options: Options) -> int:
    """Return the size of the output's row groups, allowing for larger ones that may be copied."""
    files = [] if options.shuffle else catalog.splits[split]
    grouped = (file for file in files if format_named(file.format).has_row_groups)
    sizes = (block.bytes for file in grouped for block in file.blocks)
    copied = max((size for size in sizes if size <= options.row_group_size), default=0)
    return max(copied, group_target(options, catalog.schemas.output))


def _has_media(catalog: Catalog) -> bool:
    return any(kind.is_media or kind.name in _BINARY for _, kind in catalog.schemas.output.walk())


def fitting_size(catalog: Catalog, split: str, options: Options) -> int:
    """Return the largest shard with which the loader fits a node, or 0 if none does."""
    group = _written_group(catalog, split, options)
    return loading.fitting_size(options, catalog.bytes(split), group, _has_media(catalog))


def shard_cap(catalog: Catalog, split: str, options: Options) -> int:
    if options.node_memory is None:
        return options.max_shard_size
    if size := fitting_size(catalog, split, options):
        return size
    each = _least(catalog, split, options)
    total = each * loading.node_gpus(options) * options.workers
    raise PlanError(
        f"The loader cannot fit --node-memory {exact_size(options.node_memory)} with shards of any "
        f"size. Even with the smallest, each worker needs {show_size(each)}, which makes "
        f"{show_size(total)} for {_workers(options)}.",
        fewer_workers(catalog, split, options),
        code="loader-memory",
    )


def _least(catalog: Catalog, split: str, options: Options) -> int:
    """Return the memory that a worker needs with the smallest shards."""
    part = loading.TOLERANCE * catalog.bytes(split) / min(options.target_gpus) / options.workers
    size = int(loading.TOLERANCE * loading.SMALLEST_CAP)
    return loading.worker_memory(Footprint(1, part, size, size, _has_media(catalog)), 1)


def fewer_workers(catalog: Catalog, split: str, options: Options) -> str:
    """Return the advice for a loader that smaller shards cannot fit into memory."""
    gpus = loading.node_gpus(options)
    useful = min(USEFUL_SHARD, options.max_shard_size)
    enough = gpus * options.workers * (_least(catalog, split, options) + 4 * useful)
    flag = f"--node-memory {wording.size_at_least(enough)}"
    cures = [f"allow {flag} or more (enough for shards of {show_size(useful)})"]
    fewer = (replace(options, workers=count) for count in range(options.workers - 1, 0, -1))
    if fitting := next((it for it in fewer if fitting_size(catalog, split, it) >= useful), None):
        cures.insert(
            0, f"use --workers {fitting.workers}" + (" or fewer" if fitting.workers > 1 else "")
        )
    if options.gpus_per_node is None and gpus > 1:
        cures.append(f"give --gpus-per-node if a node has fewer than {gpus}")
    return wording.either(cures)


def over_limit(split: str, footprint: Footprint, options: Options) -> Finding | None:
    """Warn if streaming these files would not fit a node's memory. The caller adds the fix."""
    need, limit = node_memory(footprint, options), loading.memory_limit(options)
    if need <= limit:
        return None
    allowed = "of --node-memory" if options.node_memory else "assumed without --node-memory"
    message = (
        f"Streaming {split} needs about {show_size(need)} per node, over the {show_size(limit)} "
        f"{allowed}: {_workers(options)} each hold up to {show_size(footprint.largest)} of an "
        'uncompressed file. Expect "DataLoader worker (pid N) is killed by signal: Killed".'
    )
    return Finding("loader-memory", "warning", message)


def _workers(options: Options) -> str:
    return f"{counted(loading.node_gpus(options), 'GPU')} × {counted(options.workers, 'worker')}"
