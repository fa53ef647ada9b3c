"""Timing a whole command, and watching the memory of all its processes."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import psutil


@dataclass(frozen=True)
class Measured:
    seconds: float
    memory: int  # The peak over all processes together, without mapped files.
    size: int

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.memory >> 20:,} MiB"


def in_turns(
    name: str, commands: dict[str, list[str]], source: Path, out: Path, count: int
) -> dict[str, Measured]:
    """Return each tool's median time and highest memory, from runs that take turns."""
    runs: dict[str, list[Measured]] = {tool: [] for tool in commands}
    for _ in range(count):
        for tool, words in commands.items():
            warm(source)
            runs[tool].append(measure(words, out))
    seconds = {tool: [round(run.seconds, 2) for run in own] for tool, own in runs.items()}
    print(name, seconds, file=sys.stderr)
    return {
        tool: Measured(median(seconds[tool]), max(run.memory for run in own), own[0].size)
        for tool, own in runs.items()
    }


def measure(command: list[str], out: Path) -> Measured:
    shutil.rmtree(out, ignore_errors=True)
    os.sync()  # So that no run pays for writing what an earlier one left in the cache.
    with tempfile.TemporaryFile() as log:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen(command, stdout=log, stderr=subprocess.STDOUT)
        family = [process]
        for tick in range(10**9):
            with suppress(psutil.Error):
                family = [process, *process.children(True)] if tick % 25 == 12 else family
            peak = max(peak, sum(_anonymous_memory(each.pid) for each in family))
            if process.poll() is not None:
                break
            time.sleep(0.02)
        seconds = time.perf_counter() - started
        if process.returncode:
            log.seek(0)
            raise RuntimeError(f"{' '.join(command)} failed:\n{log.read().decode()[-2000:]}")
    size = sum(path.stat().st_size for path in out.rglob("*.parquet"))
    shutil.rmtree(out, ignore_errors=True)  # A plan writes none.
    return Measured(seconds, peak, size)


def warm(folder: Path) -> None:
    """Bring the input into the page cache, so that no tool pays for the disk alone."""
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb", 0) as file:
            while file.read(2**22):
                pass


def _anonymous_memory(pid: int) -> int:
    with suppress(OSError):
        status = Path(f"/proc/{pid}/status").read_text()
        return 1024 * sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s+(\d+)", status)))
    return 0
