"""The lines that the recipes have in common."""

import glob

from reshard.model import loading
from reshard.model.manifest import Manifest
from reshard.storage import is_remote, join

BATCH = 8  # The recipe uses this batch size where none was given.
RANKS = 'rank, world = int(os.getenv("RANK", 0)), int(os.getenv("WORLD_SIZE", 1))'


def stream(name: str, location: str) -> list[str]:
    # `load_dataset` reads no card from an object store, nor from a path that looks like a glob.
    if is_remote(location) or glob.has_magic(location):
        return [
            files(name, location),
            f'data = load_dataset("parquet", data_files=files, split="{name}", streaming=True)',
        ]
    return [f'data = load_dataset({quoted(location)}, split="{name}", streaming=True)']


def files(name: str, location: str) -> str:
    pattern = join(glob.escape(location), "data", f"{name}-*.parquet")
    return f'files = {{"{name}": {quoted(pattern)}}}'


def shuffle(manifest: Manifest, name: str) -> list[str]:
    if manifest.is_shuffled:
        return [
            "# The rows are already shuffled: no shuffle buffer, so resuming is exact.",
            "# Every epoch has the same batches. For new ones, see the recipe `epochs`.",
        ]
    return shuffle_buffer(manifest, name)


def shuffle_buffer(manifest: Manifest, name: str) -> list[str]:
    split = manifest.splits[name]
    rows = loading.buffer_rows(split.rows, sum(shard.decoded_bytes for shard in split.shards))
    return [
        "# One seed for all ranks. Before datasets 5.0, leave out the last argument.",
        "# On datasets 5.0, ranks take unequal steps without it.",
        f"data = data.shuffle(seed=0, buffer_size={rows}, max_buffer_input_shards=1)",
    ]


def quoted(text: str) -> str:
    """Write a Python string literal, in double quotes where the text allows them."""
    literal = repr(text)
    return literal if '"' in literal else f'"{literal[1:-1]}"'
