"""Feed mutated samples to the parsers: `python -m fuzz.run --seconds 600 [PARSER...]`.

The only right outcomes are the right rows and a finding. A case follows from its parser, seed and
number alone, so `--first N --cases 1` runs it again. Cases run in a child process under caps on
memory and time, and a new child goes on after a crash.
"""

import argparse
import math
import multiprocessing
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

from fuzz import binary_parsers, text_parsers

import reshard

PARSERS = {
    "thrift": binary_parsers.parquet,
    "archives": binary_parsers.archives,
    "npy": binary_parsers.npy,
    "csv": text_parsers.tables,
    "json": text_parsers.json_rows,
    "spec": text_parsers.spec,
}
MOST_MEMORY = 2 * 2**30
MOST_CPU_SECONDS, MOST_SECONDS = 20, 300  # These apply to each case.
_FAULTS = (reshard.WorkerError, reshard.VerificationError)  # No input is an excuse for these.


def fuzz(parser, folder, seed=0, first=0, cases=math.inf, seconds=math.inf):
    """Return how many cases ran and how many were read. A failed one stays in the folder."""
    context = multiprocessing.get_context("spawn")
    number, read = context.Value("q", first, lock=False), context.Value("q", 0, lock=False)
    stop, deadline = first + cases, time.time() + seconds
    while number.value < stop and time.time() < deadline:
        arguments = (parser, folder, seed, number, read, stop, deadline)
        child = context.Process(target=_run_cases, args=arguments)
        child.start()
        child.join()
        if child.exitcode:
            case = folder / f"{parser}-{seed}-{number.value}"
            (case / "failure.txt").write_text(f"The process ended with {child.exitcode}.\n")
            number.value += 1
    return number.value - first, read.value


def _run_cases(parser, folder, seed, number, read, stop, deadline):
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY, MOST_MEMORY))
    os.fsync = lambda _: None  # Waiting for the disk would take most of the time.
    while number.value < stop and time.time() < deadline:
        case = folder / f"{parser}-{seed}-{number.value}"
        case.mkdir(parents=True)
        # Neither signal has a handler, so each ends the process even inside native code.
        signal.setitimer(signal.ITIMER_PROF, MOST_CPU_SECONDS)
        signal.alarm(MOST_SECONDS)
        try:
            PARSERS[parser](case, random.Random(case.name))
            read.value += 1
        except Exception as error:
            if isinstance(error, _FAULTS) or not isinstance(error, reshard.ReshardError):
                (case / "failure.txt").write_text(traceback.format_exc(), errors="replace")
        if not (case / "failure.txt").exists():
            shutil.rmtree(case)
        number.value += 1


def main():
    command = argparse.ArgumentParser(description=__doc__)
    command.add_argument("parsers", nargs="*", default=list(PARSERS), metavar="PARSER")
    command.add_argument("--seconds", type=float, default=600, help="for each parser")
    command.add_argument("--cases", type=float, default=math.inf, help="for each parser")
    command.add_argument("--seed", type=int, default=0)
    command.add_argument("--first", type=int, default=0)
    options = vars(command.parse_args())
    folder = Path(tempfile.mkdtemp(prefix="reshard-fuzz-"))
    for parser in options.pop("parsers"):
        before = sum(os.times()[2:4])
        cases, read = fuzz(parser, folder, **options)
        failed, spent = len(list(folder.glob(f"{parser}-*"))), sum(os.times()[2:4]) - before
        print(f"{parser}: {cases:,} cases in {spent:.0f} CPU s; {read:,} read, {failed:,} failed")
    if any(folder.iterdir()):
        sys.exit(f"The failed cases are in {folder}, each with a failure.txt.")
    folder.rmdir()


if __name__ == "__main__":
    main()
