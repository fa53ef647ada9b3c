"""The notes and warnings that come with a plan."""

from collections.abc import Sequence

from reshard.errors import Finding
from reshard.model.options import Options
from reshard.model.plan import REMAINDER, ShardPlan, SplitPlan
from reshard.model.units import counted, show_size
from reshard.planner import wording
from reshard.planner.counts import Sizing
from reshard.planner.loader import loaders, step_range

HUB_FILES = 10_000
FIVE_DIGITS = 99_999
MANY_HELD_OUT = 0.01  # Holding out more than this share of train gets a warning.


def too_few_rows(sizing: Sizing, count: int, options: Options) -> list[Finding]:
    if sizing.rows >= options.readers:
        return []
    if count % options.world:
        effect, fix = "every rank will read it", f"Read {sizing.name} on one GPU."
    else:
        effect = "some workers will sit idle"
        fix = f"Load {sizing.name} with num_workers={count // max(options.target_gpus)} or fewer."
    if not sizing.name.startswith("train"):
        fix = f"To evaluate on {sizing.name}, load it without streaming."
    message = (
        f"{sizing.name} has {counted(sizing.rows, 'row')}, too few for the {options.readers:,} "
        f"shards that fit {wording.topology(options)}. It gets {counted(count, 'shard')}, so "
        f"{effect}."
    )
    return [Finding("too-few-rows", "warning", message, fix)]


def oversized(sizing: Sizing, shards: Sequence[ShardPlan], options: Options) -> list[Finding]:
    over = [shard for shard in shards if shard.bytes > sizing.cap]
    if not over:
        return []
    largest = max(over, key=lambda shard: shard.bytes)
    cause, cure = "its rows are too large for smaller shards", "leave out large columns"
    if sizing.name == "train" and options.num_shards:
        cause, cure = f"--num-shards {options.num_shards} is too few", "raise --num-shards"
    fix = f"Allow it with --max-shard-size {wording.size_at_least(largest.bytes)}, or {cure}."
    message = (
        f"{counted(len(over), 'shard')} of {sizing.name} will pass the size limit of "
        f"{show_size(sizing.cap)}, with up to {show_size(largest.bytes)}: {cause}."
    )
    return [Finding("oversized-shard", "warning", message, fix, largest.path)]


def no_steps(files: list[int], options: Options) -> list[Finding]:
    if step_range(files, loaders(options)[-1])[1]:
        return []
    message = (
        f"No worker gets {options.batch_size} rows of train, so with --drop-last every batch is "
        "dropped and an epoch has no steps."
    )
    fix = "Use a smaller --batch-size or fewer --workers, or leave out --drop-last."
    return [Finding("too-few-rows", "warning", message, fix)]


def held_out(rows: int, count: int, options: Options) -> Finding:
    """Count the held-out rows, and warn if they are many and the user did not ask for that."""
    each, left = divmod(rows, count)
    message = (
        f"The split {REMAINDER} takes {counted(left, 'row')} ({100 * left / rows:.2g}%) from the "
        f"end of train, so that every shard of train has exactly {counted(each, 'row')}."
    )
    fix = "Such rows return to train if you convert this output again."
    if options.remainder == "hold-out":
        return Finding("held-out", "note", message, fix)
    batches = f" with batches of {options.batch_size}" if options.batch_size else ""
    message += f" Otherwise ranks could take unequal steps{batches}."
    if left <= rows * MANY_HELD_OUT:
        return Finding("held-out", "note", message, fix)
    cures = []
    if not options.batch_size:
        cures += ["keep them in train with --remainder spread", "try your --batch-size"]
    if options.num_shards:
        cures.append("lower --num-shards")
    elif options.workers > 1 and rows >= options.readers:
        cures.append("use fewer --workers")
    cures.append("accept it with --remainder hold-out")
    return Finding("held-out", "warning", message, wording.either(cures))


def unbalanced(sizing: Sizing, count: int, heaviest: int, options: Options) -> Finding:
    start = f"{sizing.name} cannot be balanced by {options.balance}"
    if not sizing.total:
        fix = "Balance by another column, or leave out --balance."
        return Finding("skewed-rows", "error", f"{start}: it is 0 in every row.", fix)
    most = sizing.total // heaviest
    cures = ["leave out the largest rows with --where", "use --balance rows"]
    if most >= options.readers:
        cures.insert(0, f"use --num-shards {most // options.readers * options.readers}")
    else:
        cures.insert(0, f"keep GPUs × workers at {most:,} or below")
    message = (
        f"{start}: one row has {heaviest:,}, more than the {sizing.total // count:,} that each "
        f"of {counted(count, 'shard')} should get, so a shard could be empty."
    )
    return Finding("skewed-rows", "error", message, wording.either(cures))


def file_limits(splits: dict[str, SplitPlan]) -> list[Finding]:
    fix = "For fewer, raise --max-shard-size, lower --workers, or list fewer --target-gpus."
    messages = [
        f"{name} has {len(split.shards):,} shards, so their numbers pass the five digits of the "
        "usual name pattern. load_dataset finds them through the card: keep README.md with them."
        for name, split in splits.items()
        if len(split.shards) > FIVE_DIGITS
    ]
    if (files := sum(len(split.shards) for split in splits.values())) > HUB_FILES:
        messages.append(
            f"The data folder will hold {files:,} files, and the Hugging Face Hub takes at most "
            f"{HUB_FILES:,} in a folder. Disks and object stores have no such limit."
        )
    return [Finding("many-shards", "note", message, fix) for message in messages]
