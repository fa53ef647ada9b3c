"""How shards suit their training job: the `job` and the `packing` of `--json`, and findings."""

from collections.abc import Iterator

from reshard.errors import Finding
from reshard.model import loading
from reshard.model.frozen import frozen
from reshard.model.manifest import REJECTS, Manifest
from reshard.model.options import Options
from reshard.model.packing import Packing
from reshard.model.plan import REMAINDER, Plan
from reshard.model.units import counted
from reshard.output.accounts import oversized
from reshard.planner import loader as model
from reshard.planner.fit import Ranks, rank_groups
from reshard.reports.overview import job_in_words, source_shares, total_tokens
from reshard.steps.layout.mix import MANY_REPEATS


@frozen
class Job:
    """The training job that an output was made for."""

    description: str
    target_gpus: tuple[int, ...]
    workers: int
    batch_size: int | None
    split: str  # The training split, which the other fields describe on the largest world size.
    ranks: tuple[Ranks, ...]
    equal_steps: bool
    steps_per_epoch: int | None  # It is known if steps are equal and a batch size was given.


def job_of(manifest: Manifest) -> Job:
    options, split = manifest.options, loading.training_split(list(manifest.splits))
    files = [shard.rows for shard in manifest.splits[split].shards]
    is_equal, ranks = model.always_equal(files, options), rank_groups(files, options)
    return Job(
        job_in_words(options),
        options.target_gpus,
        options.workers,
        options.batch_size,
        split,
        ranks,
        is_equal,
        ranks[0].steps[0] if is_equal and ranks[0].steps else None,
    )


def findings_of(manifest: Manifest, job: Job) -> Iterator[Finding]:
    if count := manifest.rejected_rows:
        yield Finding("bad-row", "note", f"{REJECTS} holds the {counted(count, 'bad row')}.")
    for source in (source for source in manifest.sources if source.lost_tail):
        yield Finding("truncated", "warning", source.loss, path=source.name)
    for share in source_shares(manifest)[0]:
        if share.repeats and share.repeats > MANY_REPEATS:
            message = f"The mix uses each row of {share.name} {share.repeats:,.1f} times."
            yield Finding("many-repeats", "warning", message)
    if not job.equal_steps:
        message = f"Ranks that stream {job.split} can take unequal numbers of steps."
        fix = "The recipes end all ranks together. For equal shards, convert this output again."
        yield Finding("uneven-shards", "note", message, fix)
    yield from oversized(manifest)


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


def packing_of_plan(plan: Plan) -> PackedRows | None:
    catalog = plan.catalog
    is_counted = catalog.tokens.keys() == catalog.splits.keys()
    tokens = sum(catalog.tokens.values()) if is_counted else None
    shards = {k: [s.stop - s.start for s in split.shards] for k, split in plan.splits.items()}
    rows = sum(split.rows for split in plan.splits.values())
    return _packed_rows(catalog.packing, plan.options, tokens, rows, shards)


def packing_of_output(manifest: Manifest) -> PackedRows | None:
    shards = {k: [shard.rows for shard in split.shards] for k, split in manifest.splits.items()}
    tokens, rows = total_tokens(manifest), manifest.written_rows
    return _packed_rows(manifest.packing, manifest.options, tokens, rows, shards)


def _packed_rows(
    packing: Packing | None,
    options: Options,
    tokens: int | None,
    rows: int,
    shards: dict[str, list[int]],
) -> PackedRows | None:
    if not packing:
        return None
    name, loader, length = (
        loading.training_split(list(shards)),
        model.loaders(options)[-1],
        packing.length,
    )
    steps = step_tokens = None
    if options.batch_size:
        steps = model.step_range(shards[name], loader)[0]
        step_tokens = loader.gpus * loader.batch_size * length
    fill = None if tokens is None else tokens / (rows * length)
    return PackedRows(length, packing.method, tokens, fill, name, loader.gpus, steps, step_tokens)
