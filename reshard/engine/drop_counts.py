"""Adding up what a step drops by file, in its tasks, and then by source, for the manifest."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from reshard.model.catalog import Listing, SourceFile

_MOST_SOURCES = 20  # More sources without names, as from a shell's wildcard, count as one.


@dataclass
class DropTally:
    """The rows that a step saw and those that it dropped for each reason, by their file names."""

    seen: dict[str, int] = field(default_factory=dict)
    dropped: dict[str, dict[str, tuple[int, int]]] = field(default_factory=dict)  # Rows and bytes.

    def see(self, file: SourceFile, rows: int) -> None:
        self.seen[file.name] = self.seen.get(file.name, 0) + rows

    def add(self, file: SourceFile, reason: str, rows: int, size: int) -> None:
        own = self.dropped.setdefault(file.name, {})
        rows_before, size_before = own.get(reason, (0, 0))
        own[reason] = rows_before + rows, size_before + size


def drop_figures(tallies: Iterable[DropTally], listing: Listing) -> dict[str, Any]:
    """Return the figures that `model.drops` reads. A source's largest count comes first."""
    labels = {origin.name for origin in listing.origins}
    labels = labels if len(labels) <= _MOST_SOURCES else set()
    sources = {file.name: file.source or _label(file.name, labels) for file in listing.files}
    seen, rows, sizes = Counter[str](), Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for tally in tallies:
        for name, count in tally.seen.items():
            seen[sources.get(name, "")] += count
        for name, own in tally.dropped.items():
            for reason, (count, size) in own.items():
                rows[sources.get(name, ""), reason] += count
                sizes[sources.get(name, ""), reason] += size
    counts = [
        {
            "source": source,
            "reason": reason,
            "rows": rows[source, reason],
            "bytes": sizes[source, reason],
            "of_rows": seen[source],
        }
        for source, reason in sorted(rows, key=lambda key: (key[0], -rows[key], key[1]))
    ]
    return {"dropped": counts} if counts else {}


def _label(name: str, labels: set[str]) -> str:
    """Return the longest label that a file's name starts with."""
    starts = accumulate(name.split("/"), lambda folder, part: f"{folder}/{part}")
    return max(labels.intersection(starts), key=len, default="")
