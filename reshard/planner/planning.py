"""Making a plan from a catalog and options."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from reshard.errors import Finding, PlanError
from reshard.model import loading
from reshard.model.catalog import Block, Catalog
from reshard.model.options import Options
from reshard.model.plan import REMAINDER, Plan, ShardPlan, SplitPlan, shard_path
from reshard.model.units import counted, exact_size, listed
from reshard.planner import counts, memory, remarks, wording
from reshard.planner.counts import Sizing
from reshard.planner.loader import always_equal, loaders, node_memory, step_range
from reshard.planner.sizes import Curve, Cutter, even_edges

_Planned = tuple[dict[str, SplitPlan], list[Finding]]


def make_plan(catalog: Catalog, options: Options) -> Plan:
    """Plan every split's shards.

    Raises PlanError, with the ways out, if no plan meets the options.
    """
    findings = _without_train(catalog, options)
    splits: dict[str, SplitPlan] = {}
    for name, files in catalog.splits.items():
        blocks = [b for file in files if not file.is_remainder for b in file.blocks if b.rows]
        held_out = [b for file in files if file.is_remainder for b in file.blocks if b.rows]
        cap = memory.shard_cap(catalog, name, options)
        plan_split = _even_rows if options.balance == "rows" else _even_weights
        planned, found = plan_split(name, blocks, cap, options)
        if held_out:
            planned[REMAINDER] = _with_last_shard(planned, held_out)
        if REMAINDER in planned and name == "train" and REMAINDER in catalog.splits:
            raise PlanError(
                f"Leftover rows of train go to the split {REMAINDER}, but the source has one.",
                "Give that split another name with --split NAME=SOURCE, or add its files to train "
                "with --split train=SOURCE.",
            )
        splits.update(planned)
        findings += found
    findings += _memory(splits, catalog, options) + remarks.file_limits(splits)
    return Plan(options, catalog, splits, tuple(findings))


def _without_train(catalog: Catalog, options: Options) -> list[Finding]:
    asked = {
        "--num-shards": options.num_shards,
        "--batch-size": options.batch_size,
        "--remainder hold-out": options.remainder == "hold-out",
    }
    flags = [flag for flag, value in asked.items() if value]
    if "train" in catalog.splits or not flags:
        return []
    message = (
        f"No split is named train (there is {listed(list(catalog.splits))}), so nothing uses "
        f"{' and '.join(flags)}."
    )
    return [Finding("no-train-split", "warning", message, "Name one with --split train=SOURCE.")]


def _even_rows(name: str, blocks: list[Block], cap: int, options: Options) -> _Planned:
    sizing = counts.by_rows(name, blocks, cap, options)
    count = counts.shard_count(sizing, options)
    hold = counts.holds_out(name, sizing.rows, count, options)
    kept = sizing.rows - sizing.rows % count if hold else sizing.rows
    shards = _shards(name, even_edges(kept, count), sizing.actual.curve)
    splits = {name: SplitPlan(name, kept, shards)}
    findings = remarks.too_few_rows(sizing, count, options)
    findings += remarks.oversized(sizing, shards, options)
    if name == "train" and options.batch_size:
        _require_equal_steps(counts.spread(kept, count), options)
        findings += remarks.no_steps(counts.spread(kept, count), options)
    if hold:
        splits[REMAINDER] = _remainder(sizing, kept)
        findings.append(remarks.held_out(sizing.rows, count, options))
    return splits, findings


def _shards(name: str, edges: list[int], curve: Curve) -> tuple[ShardPlan, ...]:
    at = np.array(edges, float)
    sizes = curve.between(at[:-1], at[1:]).tolist()
    return tuple(
        ShardPlan(shard_path(name, index, len(sizes)), start, stop, int(sizes[index]))
        for index, (start, stop) in enumerate(pairwise(edges))
    )


def _remainder(sizing: Sizing, kept: int) -> SplitPlan:
    """Plan the held-out last rows of train, in as few shards as the cap allows."""
    rows = sizing.rows - kept
    cutter = Cutter(sizing.judged.curve.tail(kept))
    count = cutter.first_fit(range(1, rows + 1), sizing.cap, lambda _: False, (False,)) or rows
    edges = [kept + edge for edge in even_edges(rows, count)]
    return SplitPlan("train", rows, _shards(REMAINDER, edges, sizing.actual.curve))


def _with_last_shard(planned: dict[str, SplitPlan], blocks: list[Block]) -> SplitPlan:
    """Give the rows that a layout holds out their own shard, by which a later job knows them."""
    held = planned.get(REMAINDER, SplitPlan("train", 0, ()))
    start, rows = planned["train"].rows + held.rows, sum(block.rows for block in blocks)
    shards = [*held.shards, ShardPlan("", start, start + rows, sum(b.bytes for b in blocks))]
    named = (replace(s, path=shard_path(REMAINDER, i, len(shards))) for i, s in enumerate(shards))
    return SplitPlan("train", held.rows + rows, tuple(named))


def _require_equal_steps(files: list[int], options: Options) -> None:
    if always_equal(files, options):
        return
    if sum(files) < options.world:
        raise PlanError(
            f"train has {counted(sum(files), 'row')}: too few to give {wording.topology(options)} "
            "equal steps.",
            "Use fewer GPUs or more data, or leave out --batch-size.",
            code="too-few-rows",
        )
    ranges = {loader.gpus: step_range(files, loader) for loader in loaders(options)}
    gpus, (fewest, most) = next((n, r) for n, r in ranges.items() if n > 1 and r[0] < r[1])
    raise PlanError(
        f"--remainder spread is not safe with --batch-size {options.batch_size}: shards of "
        f"{min(files):,} and {max(files):,} rows give each of {gpus:,} ranks {fewest:,} to "
        f"{most:,} steps, depending on the seed, and ranks with unequal steps hang.",
        "Use --remainder hold-out, or leave --remainder out.",
        code="uneven-shards",
    )


def _even_weights(name: str, blocks: list[Block], cap: int, options: Options) -> _Planned:
    sizing = counts.by_weight(name, blocks, cap, options)
    heaviest = max(block.heaviest for block in blocks)
    count = counts.shard_count(sizing, options) if sizing.total else 0
    if count and heaviest <= sizing.total // count:
        shards = _shards(name, even_edges(sizing.total, count), sizing.actual.curve)
        findings = remarks.too_few_rows(sizing, count, options)
        findings += remarks.oversized(sizing, shards, options)
        return {name: SplitPlan(name, sizing.rows, shards, balanced=True)}, findings
    refusal = remarks.unbalanced(sizing, count, heaviest, options)
    if name == "train":
        raise PlanError.of([refusal])
    splits, findings = _even_rows(name, blocks, cap, options)
    message = f"{refusal.message} Its shards get equal numbers of rows instead."
    return splits, [replace(refusal, severity="note", message=message, fix=""), *findings]


def _memory(splits: dict[str, SplitPlan], catalog: Catalog, options: Options) -> list[Finding]:
    """Warn about the loader's memory once at most, for the split that needs the most."""
    footprints = {name: memory.of_plan(splits[name], catalog, options) for name in catalog.splits}
    name = max(footprints, key=lambda name: node_memory(footprints[name], options))
    if not (finding := memory.over_limit(name, footprints[name], options)):
        return []
    if not memory.fitting_size(catalog, name, options):
        fix = memory.fewer_workers(catalog, name, options)
    elif name == "train" and options.num_shards:
        fix = "Raise --num-shards, or leave it out and give --node-memory."
    elif options.node_memory:
        fix = "Use fewer --workers, or leave out the largest rows or columns."
    else:
        limit = exact_size(loading.DEFAULT_NODE_MEMORY)
        fix = f"Give a node's real memory, as in --node-memory {limit}, and shards shrink to fit."
    return [replace(finding, fix=fix)]
