"""One rank of a job that runs the `main` of each script that it is given, in turn."""

import gc
import runpy
import sys

import torch.distributed as dist

if __name__ == "__main__":
    dist.init_process_group("gloo")
    for path in sys.argv[1:]:
        runpy.run_path(path)["main"]()
    gc.collect()
    dist.destroy_process_group()
