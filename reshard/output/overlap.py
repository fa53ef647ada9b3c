"""Keeping what a job writes apart from what it reads."""

import glob
import os
from functools import cache
from itertools import accumulate

from reshard import storage
from reshard.discovery.patterns import card_pattern, is_pattern
from reshard.errors import OutputError
from reshard.model.catalog import Listing
from reshard.model.manifest import MANIFEST
from reshard.model.options import Inputs
from reshard.output.folder import OutputFolder

_ELSEWHERE = "Choose another --output."
_SAMPLES = (MANIFEST, "data/train-00000-of-00001.parquet")


def refuse_inside(folder: OutputFolder, inputs: Inputs) -> None:
    """Refuse an output inside a source, where the next run would take it for data."""
    if (entry := folder.store.stat(folder.root)) and not entry.is_folder:
        raise OutputError(f"The output {folder.shown} is a file, not a folder.", _ELSEWHERE)
    if source := _source_around(folder.root, inputs):
        message = f"The output {folder.shown} is, or lies inside, the source {source}."
        raise OutputError(message, "Sources are never written to: choose an --output outside it.")


def refuse_holding(folder: OutputFolder, listing: Listing, inputs: Inputs) -> None:
    """Refuse an output folder that holds one of the source files, or a benchmark."""
    real, resolved = _real(folder.root), cache(_real)
    benchmarks = (storage.store_for(place).resolve(place) for place in inputs.benchmarks)
    for path in (*(file.path for file in listing.files if not file.content_hash), *benchmarks):
        # Resolving is slow, and one result serves all the files of a folder that are not links.
        is_plain_file = os.path.isfile(path) and not os.path.islink(path)
        if _within(resolved(os.path.dirname(path) if is_plain_file else path), real):
            message = f"The output {folder.shown} holds the source {storage.show(path)}."
            raise OutputError(message, _ELSEWHERE)


def refuse_tmp_dir(tmp_dir: str | None, folder: OutputFolder, inputs: Inputs) -> None:
    """Refuse a --tmp-dir whose files would be taken for a source's data or for strays in OUT."""
    if not tmp_dir:
        return
    real, output = _real(tmp_dir), _real(folder.root)
    is_visible = _within(real, output) and "/." not in real.removeprefix(output)
    if source := _source_around(tmp_dir, inputs):
        place = f"the source {source}"
    elif is_visible:
        place = f"the output {folder.shown}"
    else:
        return
    message = f"--tmp-dir {storage.show(tmp_dir)} is, or lies inside, {place}."
    raise OutputError(message, "Choose a folder outside it, or leave out --tmp-dir.")


def refuse_cache(cache: str, inputs: Inputs, output: OutputFolder | None = None) -> None:
    """Refuse a cache whose files would be taken for a source's data, or be published."""
    start, fix = f"--cache {storage.show(cache)} is, or lies inside,", "Choose a folder outside it."
    if source := _source_around(cache, inputs):
        raise OutputError(f"{start} the source {source}.", fix)
    if output and _within(_real(cache), _real(output.root)):
        raise OutputError(f"{start} the output {output.shown}.", fix)


def refuse_plan_file(path: str, inputs: Inputs) -> None:
    """Refuse a plan inside a source, where it would count as a new file and outdate itself."""
    if source := _source_around(path, inputs):
        message = f"The plan {storage.show(path)} would lie inside the source {source}."
        raise OutputError(message, "Sources are never written to: choose an --output outside it.")


def refuse_rejected_file(path: str, folder: OutputFolder, inputs: Inputs) -> None:
    """Refuse a --keep-rejected file that would be published, or be read as data."""
    start = f"--keep-rejected {storage.show(path)}"
    if source := _source_around(path, inputs):
        message = f"{start} is, or lies inside, the source {source}."
        raise OutputError(message, "Sources are never written to: choose a file outside it.")
    if _within(_real(path), _real(folder.root)):
        message = f"{start} lies inside the output, which holds no value of a row that is left out."
        raise OutputError(message, "Choose a file outside it.")
    if (entry := storage.store_for(path).stat(path)) and entry.is_folder:
        raise OutputError(f"{start} is a folder.", "Name a file.")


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


def _real(path: str) -> str:
    return storage.store_for(path).identity(path)


def _within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(folder.rstrip("/") + "/")
