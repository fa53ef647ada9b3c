"""Compare reshard with polars on many cores, and print a table. Run nothing else meanwhile.

On a machine with that many cores, each command is timed. On a smaller one it is confined to one
core, and its time is estimated: a CPU second counts for less the more threads were ready to run.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from statistics import median

import curation
import psutil
from measure import warm
from run import PACKING, source_for

WORKLOADS = ("jsonl-zst", "jsonl-gz", "parquet-giant-groups", "parquet-small-groups", "one-csv")
CURATION = f"--language en --quality web --dedup text --near-dedup text {PACKING}"
GPUS, WORKERS = 8, 16
LOOK_SECONDS = 0.01


def timed(command: list[str], cores: int) -> tuple[float, float]:
    """Return the seconds that the command takes on so many cores, and its CPU seconds."""
    own = sorted(os.sched_getaffinity(0))
    is_real = cores <= len(own)
    pinned = ",".join(map(str, own[-cores:] if is_real else own[-1:]))
    environment = os.environ | {"POLARS_MAX_THREADS": str(cores)}
    started, estimate, clocks = time.perf_counter(), 0.0, Counter[str]()
    words = ["taskset", "--cpu-list", pinned, *command]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, env=environment) as process:
        while process.poll() is None:
            before = clocks.total()
            ready = _look(process.pid, clocks)
            estimate += (clocks.total() - before) / 1e9 / min(max(ready, 1), cores)
            time.sleep(LOOK_SECONDS)
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed.")
    return time.perf_counter() - started if is_real else estimate, clocks.total() / 1e9


def _look(root: int, clocks: Counter[str]) -> int:
    """Note the CPU nanoseconds of each thread under a process, and count those ready to run."""
    ready = 0
    with suppress(psutil.Error):
        for pid in [root, *(child.pid for child in psutil.Process(root).children(True))]:
            with suppress(OSError):  # The process, or one of its threads, has just ended.
                for thread in Path(f"/proc/{pid}/task").iterdir():
                    clocks[thread.name] = int((thread / "schedstat").read_text().split()[0])
                    ready += ") R " in (thread / "stat").read_text()
    return ready


def row(name: str, settings: argparse.Namespace) -> str:
    cores, out = settings.cores, settings.data / "out"
    if name == "curation":
        source = curation.source_for("pages", settings.megabytes // 2, settings.data)
    else:
        source = source_for(name, settings.megabytes, settings.data)
    convert = ["-m", "reshard", "convert", source, "-o", out]
    convert += ["--target-gpus", GPUS, "--workers", WORKERS]
    if name == "curation":
        convert += CURATION.split()
        peer, theirs = "`--jobs 1`", ([*convert, "--jobs", 1], 1)
    else:
        script = Path(__file__).with_name("peers.py")
        peer, theirs = "polars", ([script, "polars", source, out, GPUS * WORKERS], cores)
    runs: list[list[tuple[float, float]]] = [[], []]
    for _ in range(settings.runs):
        for own, (words, count) in zip(
            runs, [([*convert, "--jobs", cores], cores), theirs], strict=True
        ):
            shutil.rmtree(out, ignore_errors=True)
            warm(source)
            own.append(timed([sys.executable, *map(str, words)], count))
    shutil.rmtree(out)
    (seconds, cpu), (their_seconds, _) = (map(median, zip(*own, strict=True)) for own in runs)
    cells = [f"{seconds:.1f} s", f"{cpu / seconds:.1f}", peer, f"{their_seconds:.1f} s"]
    return f"| `{name}` | {' | '.join(cells)} | {seconds / their_seconds:.2f} |"


def main() -> None:
    names = (*WORKLOADS, "curation")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(names))
    parser.add_argument("--data", type=Path, default=Path(tempfile.gettempdir(), "reshard-bench"))
    parser.add_argument("--cores", type=int, default=16)
    parser.add_argument("--megabytes", type=int, default=2000, help="curation gets half as many")
    parser.add_argument("--runs", type=int, default=3)
    settings = parser.parse_args()
    print("| input | reshard | busy cores | peer | its time | ratio |\n|---|--:|--:|---|--:|--:|")
    for name in settings.names or names:
        print(row(name, settings), flush=True)


if __name__ == "__main__":
    main()
