"""The cores and memory that this process may really use, inside a container too."""

import math
import os
import re
import resource
from contextlib import suppress
from pathlib import Path

import proclimits


def default_jobs(task_memory: int) -> int:
    """Return how many workers fit. The driver holds two file descriptors for each of them."""
    return max(1, int(min(_cores(), _free_memory() / task_memory, _spare_descriptors() / 2)))


def _spare_descriptors() -> float:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return math.inf if limit == resource.RLIM_INFINITY else limit - 24


def _cores() -> float:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(cores or 1, proclimits.get_cpu_limit() or math.inf))


def _free_memory() -> float:
    budget = proclimits.get_memory_budget()
    amounts = [budget.available if budget else math.inf]
    with suppress(OSError):  # Only Linux has this file.
        available = re.findall(r"MemAvailable:\s+(\d+)", Path("/proc/meminfo").read_text())
        amounts += [int(kibibytes) * 1024 for kibibytes in available]
    return min(amounts)
