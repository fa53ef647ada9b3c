"""Which split each file belongs to, and under what name it loads."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

from reshard import storage
from reshard.discovery.tree import Candidate, Notes, below, some
from reshard.errors import DataError, Finding

_GROUPS = (
    ("train", "training", "trainval"),
    ("test", "testing", "eval", "evaluation"),
    ("validation", "valid", "val", "dev"),
)
_SPLIT_OF = {word + end: own[0] for own in _GROUPS for word in own for end in ("", "set", "data")}
_ANY_SPLIT = re.compile("|".join(word for own in _GROUPS for word in own))
# Anything but a Latin letter ends a word, so `train1` and `valid_0` count and `trainer` does not.
_WORD = re.compile(r"[a-z\u00df-\u024f\u0300-\u036f]+")
_LAST_CAPITAL = re.compile(r"(?<=[a-z])(?=[A-Z](?![A-Za-z]))")  # It starts a word too: `testA`.
LOADABLE = re.compile(r"\w+(\.\w+)*")
RULE_BY_NAME = "file and folder names"
_RULE_BY_OPTION, RULE_BY_DEFAULT = "--split", "the default, train"
NAME_THEM = "Say which is which with --split NAME=SOURCE, or leave files out with --exclude."
_SHARD = re.compile(r"data/([^/]+)-[0-9]{5}-of-[0-9]{5}[^/]*\.[^/]*")
_RULE_BY_SHARD_NAME = "file names such as data/NAME-00000-of-00001"


def assign(files: list[Candidate]) -> None:
    _assign_to_documents([file for file in files if file.tree.has_documents and not file.split])
    for file in files:
        if file.tree.source.split is not None:
            file.split, file.rule = file.tree.source.split, _RULE_BY_OPTION
        elif not file.split:
            _set(file, split_named_in(path_with_names(file), file))


def warn_of_defaults(files: list[Candidate], notes: Notes) -> None:
    unlabelled = [file for file in files if file.rule == RULE_BY_DEFAULT]
    if unlabelled and any(file.rule not in (RULE_BY_DEFAULT, _RULE_BY_OPTION) for file in files):
        names = some([file.name for file in unlabelled])
        message = (
            f"These files go to train, since unlike the others their names give no split: {names}."
        )
        notes.add("ambiguous-split", "warning", message, NAME_THEM)


def assign_in_classes(files: list[Candidate], notes: Notes) -> list[Candidate]:
    """Set the splits of files that may lie in classes. Returns those beside the splits' folders.

    A class may be called `train` or `test tube`. So a file's own folder names a split only if it
    is no class, and its name only if no folder does.
    """
    files = [file for file in files if not file.split and file.tree.source.split is None]
    folders = {(file.tree, posixpath.dirname(file.path)): file for file in files}
    paths = {key: posixpath.dirname(path_with_names(file)) for key, file in folders.items()}
    said = {path: splits_in(posixpath.basename(path)) for path in paths.values() if path}
    mentioned = {split for path in said for split in splits_in(path)}
    named = {}
    for key, path in paths.items():
        outer = posixpath.dirname(path)
        is_class = (bool(splits_in(outer)) or len(mentioned) < 2) and not all(said.values())
        named[key] = split_named_in(outer if is_class else path, folders[key])
        if is_class and not named[key] and said.get(path):
            message = f"{path} is taken for a class, though its name is that of a split."
            notes.add("ambiguous-split", "warning", message, NAME_THEM)
    has_split_folders = any(named.values())
    by_name = {} if has_split_folders else _by_own_names(files)
    for file in files:
        _set(file, by_name.get(file) or named[file.tree, posixpath.dirname(file.path)])
    outside = [file for file in files if "/" not in file.path and not file.tree.several]
    return [file for file in outside if has_split_folders and file.rule == RULE_BY_DEFAULT]


def _by_own_names(files: list[Candidate]) -> dict[Candidate, str]:
    """Names give splits if most files have such names, or if several are just like `test_1`."""
    stems = {file: posixpath.basename(file.path).rpartition(".")[0].lower() for file in files}
    named = {file: min(own) for file, stem in stems.items() if len(own := splits_in(stem)) == 1}
    if len(named) == len(files) or (2 * len(named) > len(files) and len({*named.values()}) > 1):
        return named
    plain = {file: split for file, split in named.items() if len(_WORD.findall(stems[file])) == 1}
    return plain if len(plain) > 1 else {}


def _assign_to_documents(files: list[Candidate]) -> None:
    """`test_core.py` and `test/` are no splits, unless every file lies in a split's folder."""
    folders = {file: posixpath.dirname(path_with_names(file)) for file in files}
    has_splits = all(map(splits_in, folders.values()))
    for file, folder in folders.items():
        outermost = next(filter(splits_in, folder.split("/")), "")
        _set(file, split_named_in(outermost, file) if has_splits else None)


def _set(file: Candidate, split: str | None) -> None:
    file.split, file.rule = (split, RULE_BY_NAME) if split else ("train", RULE_BY_DEFAULT)


def splits_in(name: str) -> frozenset[str]:
    if not _ANY_SPLIT.search(name.lower()):  # This is enough for most names, and far quicker.
        return frozenset()
    words = _WORD.findall(_LAST_CAPITAL.sub(" ", name).lower())
    return frozenset(_SPLIT_OF[word] for word in words if word in _SPLIT_OF)


def without_split_words(name: str) -> str:
    words = re.split(r"[\W_]+", _LAST_CAPITAL.sub(" ", name))
    return "_".join(word for word in words if word and word.lower() not in _SPLIT_OF)


@lru_cache(maxsize=1024)
def _labels(path: str) -> tuple[tuple[str, frozenset[str]], ...]:
    """Return the names in a path that mention splits, innermost first, with the splits of each."""
    folder, _, name = path.rpartition("/")
    outer = _labels(folder) if folder else ()
    return ((name, splits), *outer) if (splits := splits_in(name)) else outer


def path_with_names(file: Candidate) -> str:
    """Return the part of a file's path in which a word may name its split."""
    tree = file.tree
    has_own_name = (tree.several or tree.is_one_of_named) and tree.kind == "folder"
    return f"{tree.own_name}/{file.path}" if has_own_name else file.path


def split_named_in(path: str, file: Candidate) -> str | None:
    labels = _labels(path)
    if not labels:
        return None
    inner, splits = labels[0]
    if len(splits) > 1:
        raise _ambiguous(file, f"{inner!r} names both {' and '.join(sorted(splits))}")
    (split,) = splits
    for outer, others in labels[1:]:
        if split not in others:  # A folder such as `train_test` agrees with either.
            said = " or ".join(sorted(others))
            raise _ambiguous(file, f"{inner!r} says {split}, but its folder {outer!r} says {said}")
    return split


def _ambiguous(file: Candidate, reason: str) -> DataError:
    place = file.tree.show(file.path)
    message = f"The split of {place} is unclear: {reason}."
    return DataError(message, NAME_THEM, code="ambiguous-split", path=place)


def unread_folders(files: list[Candidate]) -> Iterator[Finding]:
    """Warn where a folder above a source is named for a split, since such names are not used.

    That happens when a shell expands `raw/*/*.jsonl` into single files.
    """
    trees = {file.tree for file in files if file.rule == RULE_BY_DEFAULT}
    folders = {posixpath.dirname(t.root) if t.kind == "folder" else t.root for t in trees}
    labels = {folder: splits_in(posixpath.basename(folder)) for folder in sorted(folders)}
    held_out = [posixpath.basename(f) for f, splits in labels.items() if splits - {"train"}]
    if held_out and len(set(labels.values())) > 1:
        yield Finding(
            "ambiguous-split",
            "warning",
            f"Files from {some(held_out)} go to train, since the folders above a source "
            "are not searched for split names.",
            "Give the folders themselves as sources, or use --split NAME=SOURCE.",
        )


def make_loadable(files: list[Candidate], notes: Notes) -> dict[str, str]:
    """Rename the splits that `load_dataset` would reject. Returns old names to new."""
    names = list(dict.fromkeys(file.split for file in files))
    renamed: dict[str, str] = {}
    for name in names:
        if LOADABLE.fullmatch(name) and name.lower() != "all":
            continue
        stem = f"{name}_data" if name.lower() == "all" else re.sub(r"\W", "_", name) or "unnamed"
        new, number = stem, 1
        while new in names or new in renamed.values():
            number += 1
            new = f"{stem}_{number}"
        renamed[name] = new
        message = f"load_dataset does not accept the split name {name!r}, so it becomes {new!r}."
        notes.add("renamed-split", "note", message)
    for file in files:
        file.split = renamed.get(file.split, file.split)
    return renamed


def describe(files: list[Candidate]) -> str:
    return " and ".join(dict.fromkeys(file.rule for file in files))


def rule_in_words(description: str) -> str:
    """Turn what `describe` returns, or several of those joined by "and", into sentences."""
    rules = list(dict.fromkeys(re.split(" and (?!folder names)", description)))
    if not (named := [rule for rule in rules if rule != RULE_BY_DEFAULT]):
        return "No file or folder name says which split it is, so all rows go to train."
    rest = " The other files go to train." if RULE_BY_DEFAULT in rules else ""
    return f"The splits come from {' and '.join(named)}.{rest}"


def assign_as_on_the_hub(files: list[Candidate], folder: str) -> None:
    """Take each split that is still open from a name such as `data/NAME-00000-of-00001`."""
    start = below(folder, "")
    named = {
        file: match[1]
        for file in files
        if not file.split
        and file.path.startswith(start)
        and (match := _SHARD.fullmatch(storage.split_archive(file.path)[0], len(start)))
    }
    # One name such as `c4-train` makes `datasets` refuse the pattern, so whole words decide.
    if all(map(LOADABLE.fullmatch, named.values())):
        for file, name in named.items():
            if not _source_disagrees(file, name):
                file.split, file.rule = name, _RULE_BY_SHARD_NAME


def _source_disagrees(file: Candidate, name: str) -> bool:
    """Return whether the file is in one of several sources that is named for another split."""
    said = splits_in(file.tree.own_name) if file.tree.several else frozenset()
    return bool(said) and not said & splits_in(name)


def warn_of_differences(files: list[Candidate], notes: Notes) -> None:
    """Warn where the splits are not those that `load_dataset` finds in the dataset's folder."""
    by_words = [file for file in files if file.rule == RULE_BY_NAME]
    trees = {file.tree for file in files if file.rule == _RULE_BY_SHARD_NAME}
    if extra := [file.name for file in by_words if file.tree in trees]:
        message = (
            "load_dataset reads only the files named data/NAME-00000-of-00001 in this source, "
            f"but these are converted too: {some(extra)}."
        )
        notes.add("ambiguous-split", "warning", message, "Leave them out with --exclude.")
    merged: dict[str, set[str]] = defaultdict(set)
    for file in by_words:
        folder, name = posixpath.split(file.tree.locate(file.path))
        match = _SHARD.fullmatch(f"{posixpath.basename(folder)}/{name}")
        if match and LOADABLE.fullmatch(match[1]):
            merged[file.split].add(match[1])
    for split, names in merged.items():
        if len(names) > 1:
            message = f"The files named {some(sorted(names))} all go to the split {split}."
            fix = f"To keep the names, give the folder that holds data/ as the source. {NAME_THEM}"
            notes.add("ambiguous-split", "warning", message, fix)
