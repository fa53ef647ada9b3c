"""How many shards a split gets."""

import math

import numpy as np

from reshard.errors import PlanError
from reshard.model.catalog import Block
from reshard.model.frozen import frozen
from reshard.model.options import Options
from reshard.model.units import counted, show_size
from reshard.planner import wording
from reshard.planner.loader import always_equal
from reshard.planner.sizes import Curve, Cutter, run_sizes, shuffle_margin

SKEW_FACTOR = 4
SKEW_EXTRA = 1_000


@frozen
class Sizing:
    """One split's sizes, along the rows or the weight by which it is cut."""

    name: str
    rows: int
    total: int  # The rows, or the weight, to be divided evenly.
    cap: int
    actual: Cutter
    judged: Cutter  # Its shards are the ones that are compared with the cap.


def by_rows(name: str, blocks: list[Block], cap: int, options: Options) -> Sizing:
    rows, sizes = run_sizes(blocks)
    # No count brings a row that is over the cap under it. Such a row is only kept apart from
    # others like it, and leaves half of its shard for its neighbours.
    tamed = np.where(sizes > rows * cap, rows * (cap // 2 + 1), sizes)
    actual, judged = (
        Cutter(Curve.of(rows, each).flat(), shuffle_margin(rows, each))
        if options.shuffle
        else Cutter(Curve.of(rows, each))
        for each in (sizes, tamed)
    )
    return Sizing(name, int(rows.sum()), int(rows.sum()), cap, actual, judged)


def by_weight(name: str, blocks: list[Block], cap: int, options: Options) -> Sizing:
    weights = np.array([block.weight for block in blocks], float)
    curve = Curve.of(weights, np.array([block.bytes for block in blocks], float))
    if options.balance == "bytes":
        # A balanced shard can exceed its target by up to one row. Room is left for that, unless it
        # would take so many shards that some are empty.
        heaviest = max(block.heaviest for block in blocks)
        room = max(0, min(heaviest, cap - 2 * heaviest))
        cutter = Cutter(
            Curve.of(weights, weights).flat(), lambda counts: room * np.sign(counts - 1)
        )
    elif options.shuffle:
        cutter = Cutter(curve.flat(), shuffle_margin(*run_sizes(blocks)))
    else:
        cutter = Cutter(curve)
    rows, total = sum(block.rows for block in blocks), sum(block.weight for block in blocks)
    return Sizing(name, rows, total, cap, cutter, cutter)


def holds_out(name: str, rows: int, count: int, options: Options) -> bool:
    """Return whether the rows left over from `count` identical shards get their own split."""
    if not _may_hold_out(name, options) or rows % count == 0:
        return False
    if options.remainder == "auto" and options.batch_size:
        return not always_equal(spread(rows, count), options)
    return True  # Only identical shards give equal steps at every batch size.


def _may_hold_out(name: str, options: Options) -> bool:
    if name != "train" or options.balance != "rows":
        return False
    return options.remainder == "hold-out" or (options.remainder == "auto" and options.world > 1)


def spread(rows: int, count: int) -> list[int]:
    each, extra = divmod(rows, count)
    return [each + 1] * extra + [each] * (count - extra)


def shard_count(sizing: Sizing, options: Options) -> int:
    rows, readers = sizing.rows, options.readers
    if sizing.name == "train" and options.num_shards:
        return _exact_count(options.num_shards, rows, options)
    if rows < readers:
        return max(1, rows // options.world * options.world)
    most = rows // readers * readers
    need = _needed(sizing.actual, sizing.cap, readers)
    limit = max(SKEW_FACTOR * need, need + SKEW_EXTRA)
    last = min(most, limit)
    # Held-out rows are not in the shards, so fewer shards than all the bytes need may do.
    count: int | None = readers
    if sizing.name != "train" or options.remainder != "hold-out":
        # Unasked, no count is chosen because it happens to hold the largest rows out.
        counts = range(_needed(sizing.judged, sizing.cap, readers), last + 1, readers)
        count = sizing.judged.first_fit(counts, sizing.cap, lambda _: False, (False,))
    if count and _may_hold_out(sizing.name, options):
        count = sizing.judged.first_fit(
            range(count, last + 1, readers),
            sizing.cap,
            lambda count: holds_out(sizing.name, rows, count, options),
            (False, True),
        )
    if count is None and most > limit:
        raise _skewed(sizing, need, limit, options)
    return count or most


def _needed(cutter: Cutter, cap: int, readers: int) -> int:
    return max(1, math.ceil(cutter.curve.bytes[-1] / cap / readers)) * readers


def _exact_count(count: int, rows: int, options: Options) -> int:
    readers = options.readers
    if count % readers:
        near = sorted({max(readers, count // readers * readers), -(-count // readers) * readers})
        raise PlanError(
            f"--num-shards {count} does not fit {wording.topology(options)}: "
            f"it must be a multiple of {readers:,}.",
            f"Use --num-shards {' or '.join(map(str, near))}, or leave it out.",
            code="shards-not-divisible",
        )
    if count > rows:
        raise PlanError(
            f"--num-shards {count} is more than the {counted(rows, 'row')} of train, "
            "and no shard may be empty.",
            "Leave out --num-shards, or use a smaller count.",
            code="too-few-rows",
        )
    return count


def _skewed(sizing: Sizing, need: int, limit: int, options: Options) -> PlanError:
    holds = holds_out(sizing.name, sizing.rows, need, options)
    largest = max(sizing.actual.largest(need), sizing.actual.largest(need, holds))
    cures = []
    if not options.shuffle:
        cures.append("mix large and small rows with --shuffle")
    if options.balance != "bytes" and not options.batch_size and options.remainder != "hold-out":
        cures.append("give shards equal sizes with --balance bytes")
    if sizing.cap < options.max_shard_size:
        cures.append("allow larger shards with more --node-memory or fewer --workers")
    else:
        cures.append(f"allow larger shards with --max-shard-size {wording.size_at_least(largest)}")
    return PlanError(
        f"The rows of {sizing.name} differ too much in size. Its bytes need "
        f"{counted(need, 'shard')}, but the largest would hold {show_size(largest)}, and even "
        f"{limit:,} would not all stay under {show_size(sizing.cap)}.",
        wording.either(cures),
        code="skewed-rows",
    )
