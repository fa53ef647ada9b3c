"""Choosing files by --include, --exclude and --max-files."""

import posixpath
from collections import Counter
from collections.abc import Callable, Sequence

from reshard.discovery.patterns import option_patterns
from reshard.discovery.tree import Candidate, Notes, Tree, without
from reshard.model.options import Options


def drop_excluded_folders(tree: Tree, options: Options, notes: Notes) -> None:
    """Remove excluded folders before layouts are detected, so that nothing in them is refused."""
    if not options.exclude:
        return
    is_excluded = exclusion(tree, options)
    for path in list(tree.files):
        folder = posixpath.dirname(path)
        # Hidden folders and Iceberg's metadata stay, since they say what the other files are.
        if not folder or path.endswith(".metadata.json"):
            continue
        visible = f"/{folder}".split("/_")[0].split("/.")[0][1:]
        if visible and is_excluded(visible):
            notes.leave_out(tree.name(path), "--exclude")
            del tree.files[path]


def exclusion(tree: Tree, options: Options) -> Callable[[str], bool]:
    """Return a test of whether --exclude leaves out a path of the tree."""
    return _matcher(tree, options.exclude)


def selection(tree: Tree, options: Options) -> Callable[[str], bool]:
    """Return a test of whether --include and --exclude keep a path of the tree."""
    is_in, is_out = _matcher(tree, options.include), exclusion(tree, options)
    return lambda path: (not options.include or is_in(path)) and not is_out(path)


def _matcher(tree: Tree, patterns: Sequence[str]) -> Callable[[str], bool]:
    match = option_patterns(patterns).fullmatch
    if not patterns:
        return lambda _: False
    source = f"/{tree.source.name}/" if tree.source.name else ""
    return lambda path: any(map(match, (path, tree.name(path), source + tree.name(path))))


def included(files: list[Candidate], options: Options, notes: Notes) -> list[Candidate]:
    for patterns, wanted, reason in (
        (options.include, True, "not in --include"),
        (options.exclude, False, "--exclude"),
    ):
        if patterns:
            matchers = {tree: _matcher(tree, patterns) for tree in {file.tree for file in files}}
            others = (file for file in files if matchers[file.tree](file.path) != wanted)
            files = without(files, others, reason, notes)
    return files


def first_few(files: list[Candidate], limit: int | None, notes: Notes) -> list[Candidate]:
    """Return the first files of each split in turn, so that a trial sees every split."""
    if limit is None:
        return files
    seen: Counter[str] = Counter()
    turns = {}
    for file in files:
        turns[file] = (seen[file.split], file.split != "train")
        seen[file.split] += 1
    return without(files, sorted(files, key=turns.__getitem__)[limit:], "--max-files", notes)
