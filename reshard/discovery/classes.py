"""Labels from folders. A file's class is the part of its path that tells the classes apart.

An archive counts as a folder. Level 1 is a file's own folder, and level 2 is the one above.
"""

import posixpath
import re
from collections import defaultdict
from itertools import zip_longest

from reshard.discovery import splits
from reshard.discovery.archives import archive_stem, warn_of_numbered
from reshard.discovery.tree import Candidate, Notes, Tree, some
from reshard.errors import UsageError
from reshard.model.columns import Columns
from reshard.model.formats import suggested_format
from reshard.model.media import LABEL
from reshard.model.options import Options
from reshard.storage.archive_index import MARK

# A source, and the names of the folders around a file, from the inside out. A name that cannot be
# a class, such as that of a split, is empty.
Place = tuple[Tree, tuple[str, ...]]
Places = dict[Place, list[Candidate]]


def assign(files: list[Candidate], options: Options, notes: Notes) -> None:
    """Label media files by their folders, and other files too if --label-from asks for that."""
    has_metadata = any(file.role == "metadata" for file in files)
    if options.label_from not in (None, "none"):
        if has_metadata:
            message = "--label-from cannot label the rows of a metadata file."
            raise UsageError(message, "Give them a column there, or leave it out with --exclude.")
        _label_as_asked(files, str(options.label_from), notes)
    if options.label_from or has_metadata:
        return
    _label_media([file for file in files if file.role == "media"], options, notes)
    if options.pack or not Columns(options).is_read(LABEL):
        return
    texts = [file for file in files if not file.role and _is_text(file, options)]
    for places in _by_split(texts):
        names = sorted(
            {name for _, path in places for name in path[:1] if name and "=" not in name}
        )
        if len(names) > 1:
            message = f"The text files lie in folders such as {some(names)}, and get no label."
            fix = "If those are classes, add --label-from 1. If not, add --label-from none."
            notes.add("missing-column", "warning", message, fix)
            break


def _is_text(file: Candidate, options: Options) -> bool:
    record = suggested_format(file.path)
    is_text = options.format == "text" or (record is not None and record.name == "text")
    return is_text and not file.tree.has_documents


def _label_as_asked(files: list[Candidate], given: str, notes: Notes) -> None:
    for places in _by_split(files):
        _label(places, [int(level) for level in given.split(",")])
    labelled = {file.split for file in files if file.label}
    if not labelled:
        message = f"--label-from {given} names no folder above files such as {files[0].name}."
        raise UsageError(message, "Level 1 is a file's own folder. A split's folder is no class.")
    if names := [file.name for file in files if not file.label and file.split in labelled]:
        message = f"These lie in no class's folder, so their label is null: {some(names)}."
        notes.add("missing-column", "warning", message, "Leave them out with --exclude.")


def _label_media(files: list[Candidate], options: Options, notes: Notes) -> None:
    every = [
        _without_parts(places, notes) for places in _by_split(files) if _is_even(places, notes)
    ]
    alike = [{n for names in _levels(places) if len(names) == 1 for n in names} for places in every]
    parents: set[str] = set()  # The folders that hold all the classes of a split.
    for number, places in enumerate(every):
        levels = [level for level, names in enumerate(_levels(places), 1) if len(names) > 1]
        if not levels:  # The split has one folder. A name that others have too is no class.
            shared = {""}.union(*alike[:number], *alike[number + 1 :])
            levels = [level for level, names in enumerate(_levels(places), 1) if names - shared][:1]
        elif Columns(options).is_read(LABEL):
            _refuse_shared_names(places, levels, notes)
            levels = levels[:1]
        _label(places, levels)
        above = _levels(places)[levels[0] :] if levels else []
        if above and len(above[0]) == 1 and all(tree.source.split is None for tree, _ in places):
            parents |= {name for name in above[0] if name and not name.endswith(MARK)}
    if len(parents) > 1:
        message = f"Class folders of one name get one label, in {some(sorted(parents))} alike."
        fix = "If they are different classes, add --label-from 2,1. If not, add --label-from 1."
        notes.add("ambiguous-class", "warning", message, fix)
    if len({file.label for file in files} - {None}) < 2:
        for file in files:
            file.label = None


def _by_split(files: list[Candidate]) -> list[Places]:
    folders: dict[str, dict[tuple[Tree, str], list[Candidate]]] = defaultdict(dict)
    for file in files:
        folders[file.split].setdefault((file.tree, posixpath.dirname(file.path)), []).append(file)
    return [_places(split, own) for split, own in folders.items()]


def _places(split: str, folders: dict[tuple[Tree, str], list[Candidate]]) -> Places:
    """Blank the folders that name the split, unless a folder beside them is a class."""
    paths = {key: _path(*key) for key in folders}
    with_classes = {
        path[:depth]
        for path in paths.values()
        for depth, name in enumerate(path)
        if split != name and split not in splits.splits_in(name)
    }
    places: Places = defaultdict(list)
    for (tree, folder), path in paths.items():
        names = [name if path[:depth] in with_classes else "" for depth, name in enumerate(path)]
        places[tree, tuple(reversed(names))] += folders[tree, folder]
    return places


def _path(tree: Tree, folder: str) -> tuple[str, ...]:
    """Return the folders from the outside in. Only the outermost archive keeps its mark."""
    mark = MARK if tree.root.endswith(MARK) else ""
    own = ""
    if tree.several and tree.source.split is None:
        own = posixpath.basename(tree.root) if tree.kind == "file" else tree.own_name
    outer, mark, inner = f"{own}{mark}/{folder}".partition(MARK)
    names = [archive_stem(name) if name.endswith(MARK) else name for name in inner.split("/")]
    return tuple(name for name in (*f"{outer}{mark}".split("/"), *names) if name not in ("", MARK))


def _levels(places: Places) -> list[set[str]]:
    return [set(names) for names in zip_longest(*(path for _, path in places), fillvalue="")]


def _is_even(places: Places, notes: Notes) -> bool:
    """Return whether each source has all its files at one depth, and warn if not."""
    depths: dict[Tree, int] = {}
    for (tree, path), (file, *_) in places.items():
        if depths.setdefault(tree, len(path)) != len(path):
            message = f"The files of {file.split} lie at several depths, so they get no label."
            fix = "Put them all at one depth, or name the level of the classes with --label-from."
            notes.add("missing-column", "warning", message, fix, tree.show(""))
            return False
    return True


def _without_parts(places: Places, notes: Notes) -> Places:
    """Blank the outermost archives if they are numbered parts, as `a-0.zip` and `a-1.zip` are."""
    archives = {place: "".join(n for n in place[1] if n.endswith(MARK)) for place in places}
    series = {re.sub(r"\d+", "0", archive_stem(name)) for name in archives.values()}
    if len(series) > 1 or "0" not in series.pop():
        return places
    merged: Places = defaultdict(list)
    for (tree, path), name in archives.items():
        merged[tree, tuple("" if each == name else each for each in path)] += places[tree, path]
    if len({path for _, path in merged}) == 1:
        warn_of_numbered(sorted({name.removesuffix(MARK) for name in archives.values()}), notes)
    return merged


def _refuse_shared_names(places: Places, levels: list[int], notes: Notes) -> None:
    """Refuse folders of one name in one source. Several sources often have the same classes."""
    seen: dict[tuple[str, Tree | None], str] = {}
    merged = ""
    fix = (
        f"If they are two classes, add --label-from {','.join(map(str, levels[::-1]))}. If they "
        f"are one, add --label-from {levels[0]}. The folders above are level {levels[0] + 1}."
    )
    for tree, path in places:
        name, whole = _joined(path, levels[:1]), _joined(path, levels)
        if (other := seen.setdefault((name, tree), whole)) != whole:
            message = f"In {tree.show('')}, {other} and {whole} may be one class or two."
            raise UsageError(message, fix, code="ambiguous-class", path=tree.show(""))
        if (other := seen.setdefault((name, None), whole)) != whole:
            merged = f"Folders such as {other} and {whole} get one label."
    if merged:
        notes.add("ambiguous-class", "warning", merged, fix)


def _label(places: Places, levels: list[int]) -> None:
    for (_, path), files in places.items():
        label = _joined(path, levels) or None
        for file in files:
            file.label = label


def _joined(path: tuple[str, ...], levels: list[int]) -> str:
    names = [name for level, name in enumerate(path, 1) if name and level in levels]
    return "/".join(archive_stem(name) if name.endswith(MARK) else name for name in names[::-1])
