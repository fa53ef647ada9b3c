"""Stream an output with `datasets`, and count what arrives: load.py FOLDER"""

import os
import sys

from datasets import load_dataset

if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    for name, split in load_dataset(os.path.abspath(sys.argv[1]), streaming=True).items():
        lengths = [len(row.get("input_ids", ())) for row in split]
        tokens = f" with {sum(lengths):,} tokens" if any(lengths) else ""
        print(f"{name}: {len(lengths):,} rows{tokens}; num_shards is {split.num_shards}")
    # A pyarrow thread may still be freeing the last shard's bytes. If Python shuts down meanwhile,
    # that thread aborts the process, so this script exits without shutting Python down.
    sys.stdout.flush()
    os._exit(0)
