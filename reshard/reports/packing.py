"""The tokens and steps of packed rows. `PackedRows` is the `packing` of `--json`."""

from reshard.model import loading
from reshard.model.frozen import frozen
from reshard.model.manifest import Manifest
from reshard.model.options import Options
from reshard.model.packing import Packing
from reshard.model.plan import REMAINDER, Plan
from reshard.planner.loader import loaders, step_range


@frozen
class PackedRows:
    length: int
    method: str
    tokens: int | None  # It covers all splits. A plan that mixes best-fit rows cannot know it.
    fill: float | None  # The tokens, as a share of what the rows have room for.
    split: str  # The training split, which the other fields describe.
    gpus: int  # The largest world size.
    steps_per_epoch: int | None  # It is None without a batch size.
    # It counts a full batch on every GPU, and is an upper bound with best-fit.
    tokens_per_step: int | None


def planned_tokens(plan: Plan) -> dict[str, int]:
    """Return the tokens of each split, except where they depend on which rows are held out."""
    packing, tokens = plan.catalog.packing, dict(plan.catalog.tokens)
    if packing and "train" in plan.splits:
        total = tokens.pop("train", None) if REMAINDER in plan.splits else None
        if packing.method == "concat":
            tokens["train"] = plan.splits["train"].rows * packing.length
            tokens |= {} if total is None else {REMAINDER: total - tokens["train"]}
    return tokens


def of_plan(plan: Plan) -> PackedRows | None:
    if not (packing := plan.catalog.packing):
        return None
    catalog, name = plan.catalog, loading.training_split(list(plan.splits))
    tokens = (
        sum(catalog.tokens.values()) if catalog.tokens.keys() == catalog.splits.keys() else None
    )
    rows = sum(split.rows for split in plan.splits.values())
    shards = [shard.stop - shard.start for shard in plan.splits[name].shards]
    return _described(packing, plan.options, tokens, rows, name, shards)


def of_manifest(manifest: Manifest) -> PackedRows | None:
    if not (packing := manifest.packing):
        return None
    name = loading.training_split(list(manifest.splits))
    tokens = sum(split.tokens or 0 for split in manifest.splits.values())
    shards = [shard.rows for shard in manifest.splits[name].shards]
    return _described(packing, manifest.options, tokens, manifest.written_rows, name, shards)


def _described(
    packing: Packing, options: Options, tokens: int | None, rows: int, name: str, shards: list[int]
) -> PackedRows:
    loader, length = loaders(options)[-1], packing.length
    steps = step_tokens = None
    if options.batch_size:
        steps, step_tokens = step_range(shards, loader)[0], loader.gpus * loader.batch_size * length
    fill = None if tokens is None else tokens / (rows * length)
    return PackedRows(length, packing.method, tokens, fill, name, loader.gpus, steps, step_tokens)
