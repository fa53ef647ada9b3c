"""The Hub's cache: `snapshots/<revision>/` holds links into `blobs/`, and `refs/` names them."""

import posixpath
import re

from reshard.discovery.tree import Notes, Tree, below, some
from reshard.errors import UsageError
from reshard.storage import probe

_SNAPSHOT = re.compile(r"(?:(.*?)/)??snapshots/([^/]+)/")


def keep_one_snapshot(tree: Tree, notes: Notes) -> None:
    """Reduce each cached repository in a folder to its current revision."""
    if tree.kind == "file":
        return
    caches: dict[str, set[str]] = {}
    for path in tree.files:
        if "snapshots/" in path and (match := _SNAPSHOT.match(path)):
            caches.setdefault(match[1] or "", set()).add(match[2])
    for folder, revisions in sorted(caches.items()):
        if _is_cache(tree, folder):
            _keep(tree, folder, _current(tree, folder, revisions), notes)


def _is_cache(tree: Tree, folder: str) -> bool:
    if posixpath.basename(tree.locate(folder)).startswith("datasets--"):
        return True
    entries = (probe(tree.locate(below(folder, name))) for name in ("blobs", "refs"))
    return all(entry and entry.is_folder for entry in entries)


def _current(tree: Tree, folder: str, revisions: set[str]) -> str:
    main = tree.read(tree.look_up(below(folder, "refs/main"))).decode(errors="replace").strip()
    if main in revisions:
        return main
    if len(revisions) > 1:
        raise UsageError(
            f"{tree.show(folder)} caches several revisions, and none is main: "
            f"{some(sorted(revisions))}.",
            "Give one of the folders under snapshots/ as the source.",
        )
    return min(revisions)


def _keep(tree: Tree, folder: str, revision: str, notes: Notes) -> None:
    snapshot = below(folder, f"snapshots/{revision}")
    start = len(below(folder, ""))
    # Where the cache is the source, names are the repository's own and hold no revision.
    cut = 0 if folder else len(snapshot) + 1
    for path, entry in [(path, tree.files.pop(path)) for path in tree.paths_below(folder)]:
        if path.startswith(f"{snapshot}/"):
            tree.files[path[cut:]] = entry
        else:
            top = path[start:].split("/")
            name = below(folder, "/".join(top[: 2 if top[0] == "snapshots" else 1]))
            notes.leave_out(tree.name(name), "not the cache's current snapshot")
    if not folder:
        tree.root = tree.locate(snapshot)
