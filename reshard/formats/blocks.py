"""Recording rows' sizes in as few blocks as still let the planner see skew."""

import numpy as np

from reshard.columnar.arrays import Ints
from reshard.model.catalog import Block
from reshard.model.loading import likely_cap
from reshard.model.options import Options
from reshard.model.units import MIB


def size_run_bytes(options: Options) -> int:
    """Sizes are known to a sixteenth of a shard, so the largest one is judged within an eighth."""
    return max(1, min(likely_cap(options) // 16, 16 * MIB))


def size_runs_of(sizes: Ints, run_bytes: int) -> tuple[tuple[int, int], ...]:
    """Return (rows, bytes) for runs of about `run_bytes`. A larger row is a run of its own."""
    if not len(sizes):
        return ()
    ends = np.cumsum(sizes)
    if ends[-1] <= run_bytes:
        return ((len(sizes), int(ends[-1])),)
    cuts = np.flatnonzero((np.diff((ends - sizes) // run_bytes) > 0) | (sizes[1:] > run_bytes)) + 1
    edges = np.concatenate([[0], cuts, [len(sizes)]])
    totals = np.diff(np.concatenate([[0], ends])[edges])
    return tuple(zip(np.diff(edges).tolist(), totals.tolist(), strict=True))


def sized(block: Block, sizes: Ints, options: Options) -> Block:
    """Return the block, holding rows of these sizes."""
    total, run_bytes = int(sizes.sum()), size_run_bytes(options)
    runs = size_runs_of(sizes, run_bytes) if total > run_bytes else ()
    return block._replace(rows=len(sizes), bytes=total, size_runs=runs if len(runs) > 1 else ())


def append(blocks: list[Block], block: Block, options: Options) -> None:
    """Add a block, or join it to the last if both fit one size run."""
    if not blocks or blocks[-1].bytes + block.bytes > size_run_bytes(options):
        blocks.append(block)
        return
    last = blocks[-1]
    blocks[-1] = last._replace(
        stop=block.stop,
        records=last.records + block.records,
        rows=last.rows + block.rows,
        bytes=last.bytes + block.bytes,
        rejected=last.rejected + block.rejected,
    )
