"""Folders written by `save_to_disk`: a Dataset, or a DatasetDict with one Dataset per split."""

import posixpath
from typing import Any

from reshard.discovery import not_data
from reshard.discovery.tree import MISSING, Candidate, Notes, Tree, below, listed_path
from reshard.errors import DataError
from reshard.model.catalog import Member
from reshard.storage import is_web, probe

STATE = "state.json"
DICT = "dataset_dict.json"
_LARGEST_STATE = 64 * 2**20


def take(tree: Tree, notes: Notes) -> list[Candidate]:
    if is_web(tree.root):
        return []
    # A glob may have matched a dataset's Arrow files and not its state.
    marks = (path for path in tree.files if path.endswith((".arrow", STATE)))
    folders = not_data.visible(tree, map(posixpath.dirname, marks))
    datasets = {
        folder: _take_dataset(tree, folder, state)
        for folder in folders
        if (state := _state(tree, folder))
    }
    lists = dict.fromkeys(datasets, STATE)
    parents = set(tree.folders_with(DICT))
    if tree.kind == "glob":
        parents |= {posixpath.dirname(folder) for folder in datasets if folder}
    files: list[Candidate] = []
    for parent in not_data.visible(tree, parents):
        if below(parent, DICT) in tree.files or probe(tree.locate(below(parent, DICT))):
            files += _take_dict(tree, parent, datasets)
            lists[parent] = DICT
            for folder in [folder for folder in datasets if folder.startswith(below(parent, ""))]:
                tree.files |= {file.path: file.entry for file in datasets.pop(folder)}
                lists[folder] = DICT  # It is what an earlier save left behind.
    not_data.leave_out_unlisted(tree, lists, notes)
    return files + [file for listed in datasets.values() for file in listed]


def _state(tree: Tree, folder: str) -> dict[str, Any] | None:
    entry = tree.files.get(below(folder, STATE)) or probe(tree.locate(below(folder, STATE)))
    if not entry or not 0 <= entry.size <= _LARGEST_STATE:
        return None
    state = tree.read_object(entry)
    if state is None and tree.look_up(below(folder, "dataset_info.json")).size != MISSING:
        raise _damaged(tree, below(folder, STATE))
    return state if state and "_data_files" in state else None


def _take_dataset(tree: Tree, folder: str, state: dict[str, Any]) -> list[Candidate]:
    data = _listed(tree, folder, state["_data_files"])
    indices = _listed(tree, folder, state.get("_indices_data_files") or [])
    missing = [file for file in data + indices if file.entry.size == MISSING]
    reached = [f for f in indices or data if f.path in tree.files or f.entry.size == MISSING]
    if indices and not reached and any(file.path in tree.files for file in data):
        problem = f"selects the rows of {tree.show(data[0].path)}, but is not among the sources"
        fix = f"Give the folder {tree.show(folder)} as the source."
        raise tree.unusable(indices[0].path, "save-to-disk-layout", problem, fix)
    for file in data + indices:
        tree.files.pop(file.path, None)
    for file in indices:
        file.members = tuple(Member(f.entry.path, f.entry.size, f.entry.stamp) for f in data)
    # Indices count through all the data files, so with one missing they point at the wrong rows.
    return missing if indices and missing else reached


def _listed(tree: Tree, folder: str, items: Any) -> list[Candidate]:
    state = below(folder, STATE)
    place = tree.show(state)
    try:
        paths = [listed_path(folder, item["filename"], place) for item in items]
    except (KeyError, TypeError):
        raise _damaged(tree, state) from None
    return [
        Candidate(tree, path, tree.look_up(path), listed_by=state, saved_to_disk=True)
        for path in paths
    ]


def _take_dict(tree: Tree, parent: str, datasets: dict[str, list[Candidate]]) -> list[Candidate]:
    """Take the splits of a DatasetDict out of `datasets`."""
    path = below(parent, DICT)
    names = (tree.read_object(tree.look_up(path)) or {}).get("splits")
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise _damaged(tree, path)
    files = []
    for name in names:
        folder = listed_path(parent, name, tree.show(path))
        listed = datasets.pop(folder, None)
        if listed is None:  # The split is either outside the user's source or missing.
            state = below(folder, STATE)
            entry = tree.look_up(state)
            if entry.size != MISSING and state in tree.files:
                raise _damaged(tree, state)
            listed = [Candidate(tree, state, entry)] if entry.size == MISSING else []
        for file in listed:
            file.split, file.rule, file.listed_by = name, DICT, path
        files += listed
    return files


def _damaged(tree: Tree, path: str) -> DataError:
    problem = "is not what save_to_disk writes, so the dataset's files are unknown"
    return tree.unusable(
        path, "corrupt", problem, "Copy the folder again, or save the dataset again."
    )
