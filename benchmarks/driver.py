"""Count the tasks, and measure the driver's memory, for a shuffle of a made-up dataset."""

import argparse
import resource
import tempfile
import time

from planning import made_up_catalog

from reshard.model.options import Options
from reshard.planner import make_plan
from reshard.writer.shuffle import spill_bytes
from reshard.writer.staging import Staging
from reshard.writer.tasks import write_shards


class Counting:
    """A runner that answers as if each task had run."""

    width = 256

    def run(self, stage, tasks, kind, keep=False):
        if stage == "write":
            print(f"write: {len(tasks):,} tasks")
            return []
        targets = (task.argument[-1] for task in tasks)
        parts = [len(target["edges"]) - 1 for target in targets]
        print(f"{stage}: {len(tasks):,} tasks, {sum(parts):,} parts")
        return [[0] * count for count in parts]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--bytes", type=float, default=5e12)
    settings = parser.parse_args()
    options = Options(target_gpus=(256,), workers=8, shuffle=True)
    catalog = made_up_catalog(settings.files, settings.bytes)
    start = time.process_time()
    plan = make_plan(catalog, options)
    print(f"{len(plan.splits['train'].shards):,} shards, {spill_bytes(plan) / 1e12:.1f} TB spill")
    with tempfile.TemporaryDirectory() as folder:
        write_shards(plan, Staging.under(folder, "job", None, "key"), Counting())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{time.process_time() - start:.0f} s of CPU, {peak:.0f} MiB at the peak")


if __name__ == "__main__":
    main()
