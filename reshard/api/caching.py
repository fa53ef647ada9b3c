"""cache: the command that lists and prunes what `--cache` has kept."""

import os
from collections import defaultdict
from collections.abc import Sequence

from typing_extensions import Unpack

from reshard import storage
from reshard.api import arguments
from reshard.api.describing import described
from reshard.api.keywords import CacheKeywords, Location
from reshard.api.results import CacheResult
from reshard.api.running import called
from reshard.caching import upkeep
from reshard.caching.upkeep import StoredEntry
from reshard.errors import Finding, UsageError
from reshard.model import option_kinds
from reshard.model.actions import Actions
from reshard.model.units import show_size
from reshard.reports.records import CachedStep


@described
def cache(folder: Location | None = None, **keywords: Unpack[CacheKeywords]) -> CacheResult:
    """List a cache's entries by source and step. With `prune`, first delete the oldest ones."""
    with called("cache", None, keywords) as call:
        _refuse_contradictions(actions := call.actions)
        root, pruned, spared = _folder(folder), list[StoredEntry](), list[StoredEntry]()
        if actions.prune:
            pruned, spared = upkeep.prune(root, actions.older_than, actions.max_size)
        entries = upkeep.entries_in(root)
    message = (
        f"Entries of {show_size(_bytes(spared))} stay, since a running job reads their sources."
    )
    return CacheResult(
        findings=(Finding("in-use", "note", message, "Prune again later."),) if spared else (),
        folder=storage.show(root),
        bytes=_bytes(entries),
        steps=_by_source_and_step(entries),
        pruned_bytes=_bytes(pruned) if actions.prune else None,
    )


def _refuse_contradictions(actions: Actions) -> None:
    has_limit = actions.older_than is not None or actions.max_size is not None
    if actions.prune and not has_limit:
        fix = "Add --older-than AGE or --max-size SIZE. To delete everything, add --max-size 0."
        raise UsageError("--prune needs to know what to delete.", fix)
    if has_limit and not actions.prune:
        raise UsageError("--older-than and --max-size are settings of --prune.", "Add --prune.")


def _folder(given: Location | None) -> str:
    if not (given := given or os.environ.get(arguments.CACHE_VARIABLE)):
        fix = f"Name the folder that --cache was given, or set {arguments.CACHE_VARIABLE}."
        raise UsageError("No cache was given.", fix)
    store = storage.store_for(location := option_kinds.location(given, "DIR"))
    if not ((entry := store.stat(root := store.resolve(location))) and entry.is_folder):
        message = f"There is no folder {storage.show(location)}."
        raise UsageError(message, "Check the path.", code="missing-file")
    return root


def _by_source_and_step(entries: list[StoredEntry]) -> tuple[CachedStep, ...]:
    groups = defaultdict(list)
    for entry in entries:
        groups[storage.show(entry.source), entry.step].append(entry)
    return tuple(
        CachedStep(source, step, len(own), _bytes(own), max(each.last_use for each in own) or None)
        for (source, step), own in sorted(groups.items())
    )


def _bytes(entries: Sequence[StoredEntry]) -> int:
    return sum(entry.bytes for entry in entries)
