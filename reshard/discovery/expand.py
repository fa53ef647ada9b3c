"""Listing the files of one source, which is a file, a folder, a glob or a URL."""

import glob
import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import unquote, urlsplit

from reshard import storage
from reshard.discovery.patterns import is_pattern
from reshard.discovery.tree import MISSING, Tree
from reshard.errors import UsageError
from reshard.model.formats import has_data_suffix
from reshard.model.options import Source
from reshard.storage import Entry, Store, is_remote, is_web, join, show, side_by_side, store_for


def expand_all(sources: Sequence[Source]) -> list[Tree]:
    """List the sources, and give each a label that no other has."""
    uses: Counter[str] = Counter()
    trees = side_by_side(lambda s: _expand(s, len(sources) > 1), sources, lambda s: s.location)
    for tree in trees:
        tree.label = tree.own_name
        while uses[tree.label]:
            uses[tree.own_name] += 1
            tree.label = f"{tree.own_name}~{uses[tree.own_name]}"
        uses[tree.label] = 1
    return trees


def _expand(source: Source, several: bool) -> Tree:
    if not source.location:
        raise UsageError("A source is an empty string.", "Name a file, folder, glob or URL.")
    store, shown = store_for(source.location), show(source.location)
    path = store.resolve(source.location)
    entry = store.stat(path)
    if entry and entry.is_folder:
        files = _relative(store.walk(path), path)
        return Tree(source, "folder", path, _split(path)[1], files, several)
    if entry is None and not is_remote(path) and os.path.islink(path):
        entry = Entry(path, MISSING)
    if entry:
        if is_special(entry):
            message = f"{shown} is a pipe or device, and a source is read more than once."
            raise UsageError(message, "Save the data to a file and give that.")
        root, name = _split(path)
        return Tree(source, "file", root, name, {name: entry}, several)
    if is_web(path) or not is_pattern(source.location):
        fix = "Check the path."
        if re.fullmatch(r"\w[\w-]*(/[\w.-]+)?", source.location) and not has_data_suffix(path):
            name = source.location if "/" in source.location else f"OWNER/{source.location}"
            fix += f" If it is a dataset on the Hugging Face Hub, give hf://datasets/{name}."
        raise UsageError(f"{shown} does not exist.", fix, code="missing-file")
    return _expand_glob(source, store, path, several)


def is_special(entry: Entry) -> bool:
    """Tell whether an entry is a pipe, socket or device."""
    is_on_disk = not is_remote(entry.path) and not storage.is_in_archive(entry.path)
    return entry.size == 0 and is_on_disk and not os.path.isfile(entry.path)


def _split(path: str) -> tuple[str, str]:
    """Return the folder and the name, with no credential of a signed URL in either."""
    if not is_web(path):
        folder, name = posixpath.split(path.rstrip("/"))
        return folder, name or "root"
    url = urlsplit(path)
    host = url.netloc.rpartition("@")[2]
    folder, name = posixpath.split(url.path)
    return f"{url.scheme}://{host}{folder}", unquote(name).replace("/", "_") or "data"


def _expand_glob(source: Source, store: Store, path: str, several: bool) -> Tree:
    # The root is the deepest folder that exists as it is spelt, brackets and all.
    root = posixpath.dirname(path)
    while is_pattern(root) and not store.stat(root):
        root = posixpath.dirname(root)
    pattern = path[len(root) :].lstrip("/")
    matches = store.glob(join(glob.escape(root), pattern))
    if not matches:
        raise UsageError(
            f"Nothing matches {show(source.location)}.",
            "Check the pattern: * stays within a folder, and ** crosses folders.",
            code="missing-file",
        )
    files = _relative(_with_contents(store, matches), root)
    return Tree(source, "glob", root, _split(root)[1], files, several, pattern)


def _with_contents(store: Store, matches: list[Entry]) -> Iterator[Entry]:
    folders: list[str] = []
    for entry in sorted(matches, key=lambda entry: join(entry.path, "")):
        if not entry.is_folder:
            yield entry
        elif not (folders and entry.path.startswith(join(folders[-1], ""))):
            folders.append(entry.path)  # `**` also matches the folders within a match.
    for entries in side_by_side(lambda folder: list(store.walk(folder)), folders):
        yield from entries


def _relative(entries: Iterable[Entry], root: str) -> dict[str, Entry]:
    start = len(join(root, ""))
    return {entry.path[start:]: entry for entry in entries}
