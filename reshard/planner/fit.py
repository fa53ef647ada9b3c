"""How the source and the plan suit the loader. These classes are the `loader` of `--json`."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from reshard.model import loading
from reshard.model.catalog import Catalog, SourceFile
from reshard.model.frozen import frozen
from reshard.model.options import Options
from reshard.model.plan import REMAINDER, Plan, SplitPlan
from reshard.planner import loader as model
from reshard.planner import memory
from reshard.planner.sizes import Curve, even_edges

RANK_GROUPS = 8
BY_NODE, ACCELERATE, TRAINER = "split_dataset_by_node", "accelerate", "Trainer"

Span = tuple[int, int]  # It holds a minimum and a maximum.


@frozen
class Ranks:
    """Consecutive ranks that each get the same amounts, when files are in their listed order."""

    first: int
    last: int
    rows: Span
    steps: Span | None  # It is None without a batch size.
    idle_workers: int  # This counts the idle workers of one rank.


@frozen
class Layout:
    """One set of files, as `split_dataset_by_node` and DataLoader read it."""

    files: int
    ranks: tuple[Ranks, ...]  # There are at most eight groups.
    rows: Span  # The fewest and most rows of a rank, over every order of the files.
    steps: Span | None
    # Whether ranks take equal steps in any order of files and at every world size. If no batch size
    # is given, it must hold for all of them.
    equal_steps: bool
    idle_workers: int
    read_amplification: int
    memory_per_node: int  # It assumes one open file in each worker, as the recipe has.
    memory_with_default_shuffle: int  # It assumes as many open files as `shuffle()` has by default.


@frozen
class Fit:
    split: str
    gpus: int  # The largest world size.
    workers: int
    batch_size: int | None
    drop_last: bool
    gpus_per_node: int
    memory_limit: int
    before: Layout
    after: Layout | None = None
    held_out_rows: int = 0
    balance: str = "rows"  # If it is anything else, the rows of `after` are estimates.
    equal_steps_flag: str | None = None  # The flag that would make unequal steps equal.
    # The loaders for which `split` has equal steps, in the last of the two layouts.
    equal_steps_with: tuple[str, ...] = ()
    # The other splits, where ranks that stream them may take unequal steps.
    unequal_splits: tuple[str, ...] = ()
    is_media_folder: bool = False  # Whether `before` stands for a folder of media files.


def describe_fit(catalog: Catalog, options: Options, plan: Plan | None) -> Fit:
    """Return the fit of the training split. Without a topology, that is the fit to one GPU."""
    options = replace(options, target_gpus=options.target_gpus or (1,))
    name = loading.training_split(list(catalog.splits))
    files = loaded_files(catalog, name)
    fit = Fit(
        name,
        max(options.target_gpus),
        options.workers,
        options.batch_size,
        options.drop_last,
        loading.node_gpus(options),
        loading.memory_limit(options),
        _layout(loaded_rows(files), memory.of_source(files, catalog), options),
        is_media_folder=is_media_folder(files),
    )
    if plan:
        split = plan.splits[name]
        footprint = memory.of_plan(split, catalog, options)
        after = _layout(_shard_rows(split, catalog, options), footprint, options)
        if split.balanced:
            after = replace(after, equal_steps=options.world == 1)
            fit = replace(fit, balance=options.balance)
        fit = replace(fit, after=after, held_out_rows=catalog.rows(name) - split.rows)
    others = [other for other in catalog.splits if other != name]
    fit = replace(
        fit,
        equal_steps_with=_loaders_with_equal_steps(fit.after or fit.before, options),
        unequal_splits=tuple(o for o in others if not _streams_evenly(o, catalog, options, plan)),
    )
    curable = name == "train" and fit.balance == "rows" and catalog.rows(name) >= options.world
    if curable and not (fit.after or fit.before).equal_steps:
        flag = (
            f"--batch-size {options.batch_size}" if options.batch_size else "--remainder hold-out"
        )
        return replace(fit, equal_steps_flag=flag)
    return fit


def _loaders_with_equal_steps(layout: Layout, options: Options) -> tuple[str, ...]:
    if not layout.equal_steps:
        return ()
    if layout.files % options.world:  # accelerate would give some ranks more files, or repeat rows.
        return (BY_NODE,)
    # The Trainer ignores `drop_last` for a stream.
    return (BY_NODE, ACCELERATE) if options.drop_last else (BY_NODE, ACCELERATE, TRAINER)


def _streams_evenly(name: str, catalog: Catalog, options: Options, plan: Plan | None) -> bool:
    """Return whether ranks take equal steps over this split with any loader and any batch size."""
    if options.world == 1:
        return True
    if plan is None:
        files = loaded_rows(loaded_files(catalog, name))
    elif plan.splits[name].balanced:
        return False
    else:
        files = _shard_rows(plan.splits[name], catalog, options)
    return len(files) % options.world == 0 and len(set(files)) == 1


def loaded_files(catalog: Catalog, split: str) -> Sequence[SourceFile]:
    """Return the files that a loader reads as this split, without those of held-out rows."""
    files = (catalog.splits | (catalog.as_found or {}))[split]
    return [file for file in files if not _is_remainder(file)] or files


def loaded_rows(files: Sequence[SourceFile]) -> list[int]:
    """Return the rows of each shard that `datasets` sees in these files."""
    rows = [file.rows for file in files]
    return [sum(rows)] if is_media_folder(files) else rows


def is_media_folder(files: Sequence[SourceFile]) -> bool:
    """`datasets` streams such a folder as one shard, however many files it holds."""
    return all(file.media for file in files)


def _is_remainder(file: SourceFile) -> bool:
    return file.listed is not None and file.listed.split == REMAINDER


def _shard_rows(split: SplitPlan, catalog: Catalog, options: Options) -> list[int]:
    if not split.balanced:
        return [shard.stop - shard.start for shard in split.shards]
    blocks = [block for file in catalog.splits[split.source] for block in file.blocks]
    weights, rows = np.array([(block.weight, block.rows) for block in blocks], float).T
    curve = Curve.of(weights, rows).flat() if options.shuffle else Curve.of(weights, rows)
    edges = np.array([0, *(shard.stop for shard in split.shards)], float)
    return [int(rows) for rows in np.diff(np.rint(curve.before(edges)))]


def rank_groups(files: list[int], options: Options) -> tuple[Ranks, ...]:
    """Describe the ranks of the largest world size. `files` has the rows of each file."""
    loader = model.loaders(options)[-1]
    rows, steps = model.rows_per_rank(files, loader), model.steps_per_rank(files, loader)
    idle = model.idle_workers(len(files), loader, 0)
    return tuple(
        Ranks(a, b - 1, _span(rows[a:b]), _span(steps[a:b]) if options.batch_size else None, idle)
        for a, b in pairwise(even_edges(loader.gpus, min(loader.gpus, RANK_GROUPS)))
    )


def _layout(files: list[int], footprint: loading.Footprint, options: Options) -> Layout:
    loader, ranks = model.loaders(options)[-1], rank_groups(files, options)
    return Layout(
        len(files),
        ranks,
        model.step_range(files, replace(loader, batch_size=1)),
        model.step_range(files, loader) if options.batch_size else None,
        model.always_equal(files, options),
        ranks[0].idle_workers * loader.gpus,
        model.read_amplification(len(files), loader),
        model.node_memory(footprint, options),
        model.node_memory(footprint, options, loading.DEFAULT_OPEN_FILES),
    )


def _span(values: list[int]) -> Span:
    return min(values), max(values)
