"""Labels from folders. A file's class is the part of its path that tells the classes apart.

An archive counts as a folder. Level 1 is a file's own folder, and level 2 is the one above.
"""

import posixpath
import re
from collections import defaultdict
from itertools import dropwhile, pairwise, zip_longest

from reshard.discovery import splits
from reshard.discovery.archives import archive_stem, warn_of_numbered
from reshard.discovery.tree import Candidate, Notes, Tree, leave_out, some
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

# These names say what kind of file a folder holds, and not what the files show.
_KINDS = "(jpe?g)?images|imgs?|masks|labels|annotations|wavs|clips|videos"
_KIND = re.compile(_KINDS, re.IGNORECASE)
_MOST_KINDS = 5  # Among more folders, one called `masks` is a class like the others.
_PART = re.compile(rf"(?i)(.*[\W_])?(part|shard|chunk|batch|fold|subset|data|{_KINDS})[\W_]?\d+")
_PADDED = re.compile(r"0\d+")
_UNLABELLED = re.compile(r"(?i)unsup(ervised)?|unlabell?ed")


def assign(files: list[Candidate], options: Options, notes: Notes) -> list[Candidate]:
    """Label media files by their folders, and other files too if --label-from asks for that."""
    has_metadata = any(file.role == "metadata" for file in files)
    if options.label_from not in (None, "none"):
        if has_metadata:
            message = "--label-from cannot label the rows of a metadata file."
            raise UsageError(message, "Give them a column there, or leave it out with --exclude.")
        files = _labelled_as_asked(files, str(options.label_from), notes)
    elif not options.label_from and not has_metadata:
        is_read = Columns(options).is_read(LABEL)
        _label_media([file for file in files if file.role == "media"], is_read, notes)
        if is_read and not options.pack:
            _warn_of_texts(
                [file for file in files if not file.role and _is_text(file, options)], notes
            )
    for name in filter(_UNLABELLED.fullmatch, sorted({file.label or "" for file in files})):
        message = f"{name} is taken for a class, though its name says that its files have none."
        notes.add("ambiguous-class", "warning", message, f"Leave it out with --exclude {name}.")
    return files


def _is_text(file: Candidate, options: Options) -> bool:
    record = suggested_format(file.path)
    is_text = options.format == "text" or (record is not None and record.name == "text")
    return is_text and not file.tree.has_documents


def _warn_of_texts(files: list[Candidate], notes: Notes) -> None:
    for places in _by_split(files):
        names = {name for _, path in places for name in path[:1] if name and "=" not in name}
        if len(names) > 1:
            shown = some(sorted(map(archive_stem, names)))
            message = f"The text files lie in folders such as {shown}, and get no label."
            fix = "If those are classes, add --label-from 1. If not, add --label-from none."
            notes.add("missing-column", "warning", message, fix)
            return


def _labelled_as_asked(files: list[Candidate], given: str, notes: Notes) -> list[Candidate]:
    """Label the files, and leave out those that lie beside the classes, such as a list of URLs."""
    for places in _by_split(files):
        _label(places, [int(level) for level in given.split(",")])
    folders = {posixpath.dirname(file.path) for file in files}
    if len(folders) > 1 and (top := posixpath.commonpath(list(folders))):
        for file in (file for file in files if posixpath.dirname(file.path) == top):
            file.label = None  # A folder that holds everything tells nothing apart.
    labelled = {file.split for file in files if file.label}
    if not labelled:
        message = f"--label-from {given} names no folder above files such as {files[0].name}."
        raise UsageError(message, "Level 1 is a file's own folder. A split's folder is no class.")
    strays = [file for file in files if not file.label and file.split in labelled]
    fix = "If they are data, move them into one of those."
    return leave_out(files, strays, "beside the folders of the classes", fix, notes)


def _label_media(files: list[Candidate], is_read: bool, notes: Notes) -> None:
    every = [places for places in _by_split(files) if _is_even(places, notes)]
    alike = [{n for names in _levels(places) if len(names) == 1 for n in names} for places in every]
    parents = defaultdict(set)  # For each label, the paths of the folders that hold such a class.
    for number, places in enumerate(every):
        levels = _class_levels(places, {""}.union(*alike[:number], *alike[number + 1 :]), notes)
        if not levels:
            continue
        if is_read:
            _refuse_doubts(places, levels)
            levels = levels[:1]
        _label(places, levels)
        for (tree, path), (file, *_) in places.items():
            above = [name for name in path[levels[-1] :] if not _is_container(name)]
            if above and tree.source.split is None:
                parents[file.label].add("/".join(map(archive_stem, reversed(above))))
    if len({file.label for file in files} - {None}) < 2:
        for file in files:
            file.label = None
    elif is_read:
        _warn_of_doubts(files, max(parents.values(), key=len, default=set()), notes)


def _class_levels(places: Places, shared: set[str], notes: Notes) -> list[int]:
    """Return the levels at which a split's folders differ, from that of the classes outwards.

    If the split has one folder, its class is the innermost name that no other split has `shared`.
    """
    names = dict(enumerate(_levels(places), 1))
    differing = [level for level, own in names.items() if len(own) > 1]
    if not differing:
        return [n for n, own in names.items() if not all(map(_is_container, own - shared))][:1]
    # Numbered archives may share their classes. Folders such as `fold1/` may repeat the files too.
    levels = [level for level in differing if not _are_numbered_archives(names[level])]
    levels = list(dropwhile(lambda level: _are_parts(places, level), levels))
    if not levels:
        warn_of_numbered(sorted(map(archive_stem, names[differing[0]])), differing[0], notes)
    return levels


def _is_container(name: str) -> bool:
    """Return whether a name by itself is no class, as `images`, `part-1` and `0.zip` are."""
    is_plain = not name or _KIND.fullmatch(archive_stem(name)) or _PART.fullmatch(name)
    return bool(is_plain) or _are_numbered_archives({name})


def _are_numbered_archives(names: set[str]) -> bool:
    series = {re.sub(r"\d+", "0", archive_stem(name)) for name in names}
    return all(name.endswith(MARK) for name in names) and len(series) == 1 and "0" in min(series)


def _are_parts(places: Places, level: int) -> bool:
    """Return whether folders are named as parts, or are padded numbers whose files count on."""
    names = {place: _joined(place[1], [level]) for place in places}
    if all(map(_PART.fullmatch, names.values())):
        return True
    if not all(map(str.isdigit, names.values())) or not any(map(_PADDED.fullmatch, names.values())):
        return False
    pairs = sorted((names[p], posixpath.basename(f.path)) for p, own in places.items() for f in own)
    stems = [name.partition(".")[0] for _, name in pairs]
    return all(map(str.isdigit, stems)) and all(a < b for a, b in pairwise(stems))


def _by_split(files: list[Candidate]) -> list[Places]:
    folders: dict[str, dict[tuple[Tree, str], list[Candidate]]] = defaultdict(dict)
    for file in files:
        folders[file.split].setdefault((file.tree, posixpath.dirname(file.path)), []).append(file)
    return [_places(split, own) for split, own in folders.items()]


def _places(split: str, folders: dict[tuple[Tree, str], list[Candidate]]) -> Places:
    """Blank the folders that name the split, unless a folder beside them is a class."""
    paths = {key: _path(*key) for key in folders}
    inside = defaultdict(set)  # The names of the folders in each folder.
    for path in paths.values():
        for depth, name in enumerate(path):
            inside[path[:depth]].add(name)
    with_classes = {
        path
        for path, names in inside.items()
        if any(split != name and split not in splits.splits_in(name) for name in names)
    }
    places: Places = defaultdict(list)
    for (tree, folder), path in paths.items():
        names = [name if path[:depth] in with_classes else "" for depth, name in enumerate(path)]
        if names[-1:] == [""] and len(inside[path[:-1]]) > 1 and not re.search(r"\d", path[-1]):
            names[-1] = splits.without_split_words(archive_stem(path[-1]))  # `trainA` gives `A`.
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


def _refuse_doubts(places: Places, levels: list[int]) -> None:
    """Refuse class folders of one name in one source, and those named for kinds of file."""
    seen: dict[tuple[str, Tree], str] = {}
    names = sorted({_joined(path, levels[:1]) for _, path in places} - {""})
    for tree, path in places:
        name, whole = _joined(path, levels[:1]), _joined(path, levels)
        if len(names) <= _MOST_KINDS and _KIND.fullmatch(name):
            problem = f"the folders {some(names)} seem to hold kinds of file, and not classes"
            fix = (
                "To pair their files, write a metadata.jsonl with keys such as `file_name` and "
                "`mask_file_name`. To read one folder, use --include. If they are classes, add "
                f"--label-from {levels[0]}."
            )
        elif (other := seen.setdefault((name, tree), whole)) != whole:
            problem = f"{other} and {whole} may be one class or two"
            fix = (
                f"If they are two classes, add --label-from {','.join(map(str, levels[::-1]))}. If "
                f"they are one, add --label-from {levels[0]}. The folders above are level "
                f"{levels[0] + 1}, and if those are splits, give each with --split NAME=SOURCE."
            )
        else:
            continue
        place = tree.show("")
        raise UsageError(f"In {place}, {problem}.", fix, code="ambiguous-class", path=place)


def _warn_of_doubts(files: list[Candidate], parents: set[str], notes: Notes) -> None:
    """Warn of labels that may not be meant. `parents` are folders that hold a class of one name."""
    if len(parents) > 1:
        message = f"Class folders of one name get one label, in {some(sorted(parents))} alike."
        fix = "If they are different classes, add --label-from 2,1. If not, add --label-from 1."
        notes.add("ambiguous-class", "warning", message, fix)
    labels: dict[str, set[str]] = defaultdict(set)
    for file in files:
        labels[file.split] |= {file.label} if file.label else set()
    fix = "If that is right, name the level with --label-from. If not, add --label-from none."
    if padded := sorted(filter(_PADDED.fullmatch, labels["train"])):
        message = f"The folders {some(padded)} are taken for classes, and may be numbered parts."
        notes.add("ambiguous-class", "warning", message, fix)
    for split, own in labels.items():
        if labels["train"] and own.isdisjoint(labels["train"]):
            result = f"its labels are {some(sorted(own))}" if own else "its labels are null"
            message = f"No file of {split} lies in a class that train has, so {result}."
            notes.add("missing-column", "warning", message, fix)


def _label(places: Places, levels: list[int]) -> None:
    for (_, path), files in places.items():
        label = _joined(path, levels) or None
        for file in files:
            file.label = label


def _joined(path: tuple[str, ...], levels: list[int]) -> str:
    names = [name for level, name in enumerate(path, 1) if name and level in levels]
    return "/".join(archive_stem(name) if name.endswith(MARK) else name for name in names[::-1])
