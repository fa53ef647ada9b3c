"""Respelling --include and --exclude that are given as paths, so that they start at a source.

The manifest records these patterns, and must hold no local path.
"""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache, partial

from reshard import storage
from reshard.discovery.expand import expand_all
from reshard.discovery.tree import Tree
from reshard.errors import UsageError
from reshard.model.options import Inputs, Options
from reshard.storage.archive_index import MARK


def with_relative_patterns(options: Options, inputs: Inputs) -> Options:
    """Return the options with `/data/raw/a.jsonl` and `raw/a.jsonl` turned into `./a.jsonl`."""

    @cache
    def trees_of(name: str | None) -> list[Tree]:
        return expand_all([source for source in inputs.sources if source.name == name])

    def every_tree() -> list[Tree]:
        return [t for name in dict.fromkeys(s.name for s in inputs.sources) for t in trees_of(name)]

    sources = []
    for source in options.sources:
        own = {
            key: _respelt(source.options[key], partial(trees_of, source.name))
            for key in ("include", "exclude")
            if key in source.options
        }
        sources.append(replace(source, options=source.options | own))
    include, exclude = (tuple(_respelt(p, every_tree)) for p in (options.include, options.exclude))
    return replace(options, include=include, exclude=exclude, sources=tuple(sources))


def _respelt(patterns: tuple[str, ...], trees: Callable[[], list[Tree]]) -> list[str]:
    found = []
    for pattern in patterns:
        first, slash, _ = pattern.removeprefix("./").partition("/")
        is_path = first in ("", "~", "..") or storage.is_remote(pattern)
        if not is_path and not (slash and os.path.exists(first.removesuffix(MARK))):
            found.append(pattern)
            continue
        own = [each for tree in trees() for each in _from_source(pattern, tree)]
        tops = {path.partition("/")[0] for tree in trees() for path in tree.files}
        if not own and is_path and pattern.strip("/").partition("/")[0] not in tops:
            message = f"The pattern {storage.show(pattern)} is a path that lies in no source."
            raise UsageError(message, "Give a path in a source, or a glob such as '*.tmp'.")
        found += own if own and (is_path or first not in tops) else [pattern]
    return found


def _from_source(pattern: str, tree: Tree) -> Iterator[str]:
    """Yield the pattern as it goes on from the tree's root, if it leads there."""
    spellings = [(storage.show(pattern), storage.show(tree.root))]
    if not storage.is_remote(pattern):
        path = os.path.abspath(os.path.expanduser(pattern))
        folder, name = os.path.split(path)
        real = os.path.join(os.path.realpath(folder), name)
        spellings = [(path, tree.root), (real, os.path.realpath(tree.root))]
    for path, root in spellings:
        names, above = path.rstrip("/").split("/"), root.rstrip("/").split("/")
        if tree.kind == "file":
            above.append(tree.own_name)
        pairs = list(zip(above, (name.removesuffix(MARK) for name in names), strict=False))
        if "**" in names[: len(above)]:
            pairs, rest = pairs[: names.index("**")], names[names.index("**") :]
        else:
            rest = names[len(above) :]
        if all(own == name or fnmatchcase(own, name) for own, name in pairs):
            start = [tree.source.name, tree.label if tree.several else None]
            yield "./" + ("/".join(filter(None, start + rest)) or "**")
            return
