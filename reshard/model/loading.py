"""What a streaming loader holds in memory, when it is set up as the printed recipe says.

The constants are fitted to real workers by benchmarks/loader_memory.py.
"""

import math
from bisect import bisect_right
from dataclasses import replace

from reshard.model.frozen import frozen
from reshard.model.options import Options
from reshard.model.units import GIB, MIB

DEFAULT_NODE_MEMORY = 64 * GIB
DEFAULT_GPUS_PER_NODE = 8
RECIPE_BATCH = 8  # A recipe uses this batch size where none was given.
DEFAULT_OPEN_FILES = 10  # What `shuffle()` keeps open in each worker unless it is told otherwise.
TOLERANCE = 1.25  # How far a real size may pass its estimate.
SMALLEST_CAP = MIB  # Smaller shards would save a worker next to nothing.

_IDLE_BYTES = 20 * MIB
# The shuffle buffer and what the allocator keeps grow with the bytes read, up to a ceiling.
_CHURN_PER_BYTE = 7
_CHURN_BYTES = 128 * MIB
# An open file is held both decoded and as stored, and media is stored at its full size.
_PER_FILE_BYTE = 1.3
_PER_MEDIA_BYTE = 1.8
_PER_GROUP_BYTE = 4
_BUFFER_BYTES = 8 * MIB
_BUFFER_ROWS = 10_000
_EVALUATED = ("val", "dev", "test", "eval")  # How the names of evaluation splits start.


@frozen
class Footprint:
    """What decides the memory that streaming a split takes. Sizes are decoded bytes."""

    files: int
    total: float
    largest: int  # The most that is held of one open file.
    group: int  # The most that is decoded at once.
    media: bool = False


def node_gpus(options: Options) -> int:
    return min(options.gpus_per_node or DEFAULT_GPUS_PER_NODE, max(options.target_gpus))


def memory_limit(options: Options) -> int:
    return options.node_memory or DEFAULT_NODE_MEMORY


def worker_memory(footprint: Footprint, files: int, open_files: int = 1) -> int:
    """Return the peak of one DataLoader worker that reads this many of the files."""
    churn = min(_CHURN_BYTES, _CHURN_PER_BYTE * footprint.total * files / footprint.files)
    held = footprint.largest * (_PER_MEDIA_BYTE if footprint.media else _PER_FILE_BYTE)
    decoding = _PER_GROUP_BYTE * min(footprint.group, footprint.largest)
    return int(_IDLE_BYTES + churn + decoding + min(files, open_files) * held)


def fitting_size(options: Options, total: float, group: int, media: bool) -> int:
    """Return the largest shard, up to the cap, with which the loader fits a node; 0 if none does.

    It leaves room for shards that turn out larger than planned.
    """
    budget = memory_limit(options) // (node_gpus(options) * options.workers)
    # One worker's part of the split, in the job where that is largest.
    part = Footprint(1, TOLERANCE * total / min(options.target_gpus) / options.workers, 0, group)

    def need(size: int) -> int:
        held = int(min(size * TOLERANCE, max(SMALLEST_CAP, part.total)))
        return worker_memory(replace(part, largest=held, media=media), 1)

    sizes = range(min(SMALLEST_CAP, options.max_shard_size), options.max_shard_size + 1)
    fitting = bisect_right(sizes, budget, key=need)
    return sizes[fitting - 1] if fitting else 0


def likely_cap(options: Options) -> int:
    """Estimate the smallest cap that shards may get, for use before the data is known."""
    if not options.node_memory or not options.target_gpus:
        return options.max_shard_size
    fitting = fitting_size(options, math.inf, 4 * MIB, media=True)
    return min(options.max_shard_size, max(fitting, 4 * MIB))


def buffer_rows(rows: int, decoded_bytes: int) -> int:
    """Return the largest shuffle buffer that `worker_memory` leaves room for."""
    return max(2, min(_BUFFER_ROWS, _BUFFER_BYTES * rows // max(decoded_bytes, 1)))


def training_split(names: list[str]) -> str:
    """Choose the split that the recipe streams and the chart shows, such as `train_sft`."""
    return min(
        names,
        key=lambda name: (
            name != "train",
            not name.startswith("train"),
            name.startswith(_EVALUATED),
        ),
    )


def evaluation_splits(names: list[str]) -> list[str]:
    """List the splits to evaluate on, with validation splits first.

    Beside a training split, that is every other one. Without one, their names must say so, and the
    one that the recipe streams comes last.
    """
    others = [name for name in names if not name.startswith("train")]
    if others == names:
        others = [name for name in names if name.startswith(_EVALUATED)]
    streamed = training_split(names)
    return sorted(others, key=lambda name: (name == streamed, not name.startswith(("val", "dev"))))
