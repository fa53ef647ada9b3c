"""How an output suits its training job, and what a reader should know of it, from its manifest."""

from collections.abc import Iterator
from itertools import pairwise

from reshard.errors import Finding
from reshard.model import loading
from reshard.model.frozen import frozen
from reshard.model.manifest import REJECTS, Manifest
from reshard.model.units import counted
from reshard.output.accounts import oversized
from reshard.planner import loader as model
from reshard.planner.fit import RANK_GROUPS, Ranks
from reshard.planner.sizes import even_edges
from reshard.reports.overview import job_in_words, source_shares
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
    loader, is_equal = model.loaders(options)[-1], model.always_equal(files, options)
    rows, steps = model.rows_per_rank(files, loader), model.steps_per_rank(files, loader)
    ranks = tuple(
        Ranks(
            start,
            stop - 1,
            (min(rows[start:stop]), max(rows[start:stop])),
            (min(steps[start:stop]), max(steps[start:stop])) if options.batch_size else None,
            model.idle_workers(len(files), loader, start),
        )
        for start, stop in pairwise(even_edges(loader.gpus, min(loader.gpus, RANK_GROUPS)))
    )
    return Job(
        job_in_words(options),
        options.target_gpus,
        options.workers,
        options.batch_size,
        split,
        ranks,
        is_equal,
        steps[0] if is_equal and options.batch_size else None,
    )


def findings_of(manifest: Manifest, job: Job) -> Iterator[Finding]:
    if count := manifest.rejected_rows:
        yield Finding("bad-row", "note", f"{REJECTS} holds the {counted(count, 'bad row')}.")
    for source in (source for source in manifest.sources if source.lost_tail):
        message = f"The output lacks {source.lost_part} {source.name}: {source.lost_tail}"
        yield Finding("truncated", "warning", message, path=source.name)
    for share in source_shares(manifest):
        if share.repeats and share.repeats > MANY_REPEATS:
            message = f"The mix uses each row of {share.name} {share.repeats:,.1f} times."
            yield Finding("many-repeats", "warning", message)
    if not job.equal_steps:
        message = f"Ranks that stream {job.split} can take unequal numbers of steps."
        fix = "The recipes end all ranks together. For equal shards, convert this output again."
        yield Finding("uneven-shards", "note", message, fix)
    yield from oversized(manifest)
