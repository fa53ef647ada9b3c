"""The rows that a training job gets at one step."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby

import pyarrow as pa

from reshard.errors import UsageError
from reshard.formats.parquet.own_shards import read_positions
from reshard.model.actions import Actions
from reshard.model.frozen import frozen
from reshard.model.loading import RECIPE_BATCH
from reshard.model.manifest import Manifest, Shard
from reshard.planner.loader import Loader
from reshard.planner.stream import RankBatch, epoch_at


@frozen
class ShownStep:
    step: int
    epoch: int
    step_in_epoch: int
    loader: Loader


def batches_at(
    step: int, manifest: Manifest, split: str, actions: Actions
) -> tuple[ShownStep, tuple[RankBatch, ...]]:
    """The job is that of the output's recipe, but for what the flags say."""
    options = manifest.options
    loader = Loader(
        actions.shown_gpus or max(options.target_gpus),
        actions.shown_workers or options.workers,
        actions.shown_batch_size or options.batch_size or RECIPE_BATCH,
        options.drop_last if actions.shown_drop_last is None else actions.shown_drop_last,
        actions.shown_loader or "by-node",
    )
    if actions.rank is not None and actions.rank >= loader.gpus:
        message = f"There is no rank {actions.rank}: the job has ranks 0 to {loader.gpus - 1}."
        raise UsageError(message, "If it has more GPUs, give their number with --target-gpus.")
    epoch, within = epoch_at(step, [shard.rows for shard in manifest.splits[split].shards], loader)
    ranks = range(loader.gpus) if actions.rank is None else [actions.rank]
    batches = tuple(epoch.batch(within, rank) for rank in ranks)
    return ShownStep(step, epoch.number, within, loader), batches


def rows_at(
    root: str, shards: Sequence[Shard], columns: Sequence[str], places: Sequence[int]
) -> Iterator[pa.RecordBatch]:
    """Yield the rows at these rising places of a split."""
    starts = list(accumulate((shard.rows for shard in shards), initial=0))
    for index, own in groupby(places, lambda place: bisect_right(starts, place) - 1):
        positions = [place - starts[index] for place in own]
        yield from read_positions(root, shards[index], columns, positions)
