"""Keeping what a job writes apart from what it reads."""

import glob
import os
import stat
from functools import cache
from itertools import accumulate

from reshard import storage
from reshard.discovery.patterns import card_pattern, is_pattern
from reshard.errors import OutputError
from reshard.model.catalog import Listing
from reshard.model.manifest import MANIFEST
from reshard.model.options import Call, Inputs
from reshard.output.folder import OutputFolder

_ELSEWHERE = "Choose another --output."
_NEVER_WRITTEN = "Sources are never written to: choose a place outside it."
_SAMPLES = (MANIFEST, "data/train-00000-of-00001.parquet")


def refuse_inside(folder: OutputFolder, inputs: Inputs) -> None:
    """Refuse an output inside a source, where the next run would take it for data."""
    if (entry := folder.store.stat(folder.root)) and not entry.is_folder:
        raise OutputError(f"The output {folder.shown} is a file, not a folder.", _ELSEWHERE)
    if source := _source_around(folder.root, inputs):
        message = f"The output {folder.shown} is, or lies inside, the source {source}."
        raise OutputError(message, _NEVER_WRITTEN)


def refuse_holding(folder: OutputFolder, listing: Listing, inputs: Inputs) -> None:
    """Refuse an output folder that holds one of the source files, or a benchmark."""
    real, resolved = _real(folder.root), cache(_real)
    benchmarks = (storage.store_for(place).resolve(place) for place in inputs.benchmarks)
    for path in (*(file.path for file in listing.files if not file.content_hash), *benchmarks):
        # Resolving is slow, and one result serves all the files of a folder that are not links.
        if _within(resolved(os.path.dirname(path) if _is_plain_file(path) else path), real):
            message = f"The output {folder.shown} holds the source {storage.show(path)}."
            raise OutputError(message, _ELSEWHERE)


def refuse_other_places(call: Call, output: OutputFolder | None = None) -> None:
    """Refuse the other files that a command writes, where they would be read or published.

    Temporary files may lie in a hidden folder of the output, since they are removed.
    """
    inputs, runtime, actions = call.inputs, call.runtime, call.actions
    places = {
        "The plan": actions.save_plan,
        "--tmp-dir": runtime.tmp_dir,
        "--cache": runtime.cache,
        "--keep-rejected": actions.keep_rejected,
    }
    for what, path in ((what, path) for what, path in places.items() if path):
        start = f"{what} {storage.show(path)} is, or lies inside,"
        if source := _source_around(path, inputs):
            raise OutputError(f"{start} the source {source}.", _NEVER_WRITTEN)
        if output and _within(real := _real(path), root := _real(output.root)):
            is_hidden = "/." in real.removeprefix(root)
            if not (what == "--tmp-dir" and is_hidden):
                fix = "An output can be published as it is, so choose a place outside it."
                raise OutputError(f"{start} the output {output.shown}.", fix)
    rejected = actions.keep_rejected
    if rejected and (entry := storage.store_for(rejected).stat(rejected)) and entry.is_folder:
        raise OutputError(f"--keep-rejected {storage.show(rejected)} is a folder.", "Name a file.")


def _source_around(path: str, inputs: Inputs) -> str | None:
    real = _real(path)
    others = (*inputs.benchmarks, *inputs.earlier_stages)
    for location in (*(source.location for source in inputs.sources), *others):
        store = storage.store_for(location)
        if store is not storage.store_for(path):
            continue
        place = store.resolve(location)
        is_glob = is_pattern(location) and not store.stat(place)
        if _would_match(place, real) if is_glob else _within(real, _real(place)):
            return storage.show(location)
    return None


def _would_match(pattern: str, folder: str) -> bool:
    """Return whether a glob would match the files of an output, or a folder that holds them."""
    root = pattern
    while is_pattern(root) and not storage.store_for(root).stat(root):
        root = root.rpartition("/")[0]
    real = _real(root or "/").rstrip("/")
    wanted = card_pattern(glob.escape(real) + pattern[len(root) :])
    paths = (storage.join(folder, sample).split("/") for sample in _SAMPLES)
    return any(wanted.fullmatch(p) for steps in paths for p in accumulate(steps, "{}/{}".format))


def _is_plain_file(path: str) -> bool:
    try:
        return stat.S_ISREG(os.lstat(path).st_mode)
    except (OSError, ValueError):
        return False


def _real(path: str) -> str:
    return storage.store_for(path).identity(path)


def _within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(folder.rstrip("/") + "/")
