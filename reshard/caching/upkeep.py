"""Listing the entries of a cache, and pruning them."""

import re
import time
from collections import defaultdict
from contextlib import suppress

from reshard import storage
from reshard.caching import jobs, layout
from reshard.caching.receipts import RECEIPT, last_use
from reshard.model import serial
from reshard.model.frozen import frozen

# These are the files that jobs write. The second kind is left by a write that was killed.
_OURS = re.compile(
    r"(?P<source>[0-9a-f]{16})/(?P<step>[a-z-]+)/([0-9a-f]{32}(-[0-9a-f]{16})?(?=\.)|"
    r"\.[0-9a-f]{16}\.tmp$)"
)


@frozen
class StoredEntry:
    source_key: str
    source: str  # The folder of the files that it was made from.
    step: str
    paths: tuple[str, ...]
    bytes: int
    last_use: int  # In seconds since 1970. It is 0 if no job has finished it.


def entries_in(cache: str) -> list[StoredEntry]:
    """Return the entries, starting with the one that has not been used for longest."""
    root, files = layout.part_of(cache, "entries"), defaultdict(list)
    for file in storage.store_for(cache).walk(root):
        if match := _OURS.match(file.path, len(root) + 1):
            files[file.path[: match.end()], match["source"], match["step"]].append(file)
    sources = {key: _source_named(cache, key) for key in {key for _, key, _ in files}}
    times = storage.side_by_side(last_use, [entry for entry, _, _ in files])
    entries = [
        StoredEntry(
            key,
            sources[key],
            step.replace("-", " "),
            tuple(file.path for file in own),
            sum(max(0, file.size) for file in own),
            used,
        )
        for ((_, key, step), own), used in zip(files.items(), times, strict=True)
    ]
    return sorted(entries, key=lambda entry: (entry.last_use, entry.paths))


def prune(
    cache: str, older_than: float | None, max_size: int | None
) -> tuple[list[StoredEntry], list[StoredEntry]]:
    """Delete the oldest entries. Return those, and those that stay only for a running job."""
    store, pruned, spared = storage.store_for(cache), [], []
    with jobs.exclusively(cache):
        in_use, entries = jobs.sources_in_use(cache), entries_in(cache)
        size, now = sum(entry.bytes for entry in entries), time.time()
        for entry in entries:
            is_old = older_than is not None and now - entry.last_use > older_than
            if not (is_old or (max_size is not None and size > max_size)):
                break
            if entry.source_key in in_use:
                spared.append(entry)
            else:
                pruned.append(entry)
                size -= entry.bytes
        paths = [path for entry in pruned for path in entry.paths]
        store.remove(sorted(paths, key=lambda path: not path.endswith(RECEIPT)))
        emptied = {each.source_key for each in pruned}
        emptied -= {each.source_key for each in {*entries} - {*pruned}}
        store.remove([layout.part_of(cache, "entries", k, layout.SOURCE_NAME) for k in emptied])
    return pruned, spared


def _source_named(cache: str, key: str) -> str:
    path = layout.part_of(cache, "entries", key, layout.SOURCE_NAME)
    with suppress(FileNotFoundError, ValueError):
        return str(serial.unseal(storage.store_for(path).read(path)))
    return "an unknown source"
