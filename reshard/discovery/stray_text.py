"""Keeping notes and lists, such as `labels.txt`, from becoming rows beside a folder's data."""

from collections.abc import Iterable

from reshard.discovery.tree import Candidate, Notes, Tree, some, without
from reshard.errors import UsageError
from reshard.formats.signatures import has_signature
from reshard.model.formats import FORMAT_CHOICES, suggested_format
from reshard.model.options import Options
from reshard.storage import side_by_side

STRAY = "text beside other data"

# This stands for JSON, Parquet and Arrow, which are recognised by content and may be mixed.
_SIGNED = "signed"
_TITLES = {_SIGNED: "JSON, Parquet or Arrow", "csv": "CSV", "text": "plain text"}


def without_strays(files: list[Candidate], options: Options, notes: Notes) -> list[Candidate]:
    """Of each folder or glob, keep one kind of file: CSV, plain text, or the other formats."""
    by_tree: dict[Tree, list[Candidate]] = {}
    for file in files:
        if not (file.listed_by or file.saved_to_disk or file.xxh3_128 or file.role):
            by_tree.setdefault(file.tree, []).append(file)
    strays = {file for tree, own in by_tree.items() for file in _strays(tree, own, options, notes)}
    return without(files, strays)


def _strays(tree: Tree, files: list[Candidate], options: Options, notes: Notes) -> list[Candidate]:
    title, others = _by_flag(files, options.format) if options.format else _by_kind(files, options)
    strays = [file for file in others if not _is_asked_for(file, options.include)]
    for file in strays:
        notes.leave_out(file.name, "not of this --format" if options.format else STRAY)
    if strays:
        names = some([file.name for file in strays])
        message = f"{tree.show('')} holds {title} data, so these are left out: {names}."
        fix = "To read them, choose them with --format or --include, or give them as sources."
        notes.add("stray-file", "warning", message, fix, tree.show(strays[0].path))
    return strays


def _by_flag(files: list[Candidate], choice: str) -> tuple[str, list[Candidate]]:
    """Return the format and the strays, which have another format's suffix while some do not."""
    records = {file: record for file in files if (record := suggested_format(file.path))}
    others = [file for file, record in records.items() if record.name != FORMAT_CHOICES[choice]]
    return choice, others if len(others) < len(records) else []


def _by_kind(files: list[Candidate], options: Options) -> tuple[str, list[Candidate]]:
    """Return the kind of file that is first in `_TITLES`, and the strays of the other kinds.

    The folder is refused if another kind has both more files and more bytes.
    """
    kinds, tree = _kinds(files), files[0].tree
    if len(kinds) < 2:
        return "", []
    first, *others = kinds
    for other in others:
        own = [file for file in kinds[other] if not _is_asked_for(file, options.include)]
        if len(own) > len(kinds[first]) and _size(own) > _size(kinds[first]):
            raise UsageError(
                f"{tree.show('')} holds {_TITLES[first]} ({some([f.name for f in kinds[first]])}) "
                f"and more {_TITLES[other]} ({some([file.name for file in own])}).",
                f"Say which is the data: add --format {other}, or use --include or --exclude.",
                code="stray-file",
                path=tree.show(""),
            )
    return _TITLES[first], [file for other in others for file in kinds[other]]


def _kinds(files: list[Candidate]) -> dict[str, list[Candidate]]:
    """Group the files by their suffixes. JSON under the name `a.txt` is still JSON."""
    records = {file: suggested_format(file.path) for file in files}
    kinds = {f: r and (_SIGNED if r.signature else r.name) for f, r in records.items()}
    if len(set(kinds.values())) > 1 and {"csv", "text"} & set(kinds.values()):
        doubtful = [file for file in files if kinds[file] != _SIGNED and file.entry.size > 0]
        signed = side_by_side(lambda f: has_signature(f.entry), doubtful, lambda f: f.entry.path)
        kinds |= {file: _SIGNED for file, has in zip(doubtful, signed, strict=True) if has}
    groups = {kind: [file for file in files if kinds[file] == kind] for kind in _TITLES}
    return {kind: own for kind, own in groups.items() if own}


def _size(files: list[Candidate]) -> int:
    return sum(file.entry.size for file in files)


def _is_asked_for(file: Candidate, include: Iterable[str]) -> bool:
    """Return whether a pattern of `--include` spells out the file's suffix, as `*.txt` does."""
    return any(suggested_format(pattern) == suggested_format(file.path) for pattern in include)
