"""Keeping what lies beside a folder's data, such as `labels.txt`, from becoming rows."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable

from reshard.discovery import not_data
from reshard.discovery.archives import ARCHIVE, archive_stem, has_rows
from reshard.discovery.tree import Candidate, Notes, Tree, leave_out, some, without
from reshard.errors import UsageError
from reshard.formats.signatures import has_signature
from reshard.model.formats import FORMAT_CHOICES, suggested_format, without_data_suffixes
from reshard.model.options import Options
from reshard.storage import side_by_side

# This stands for JSON, Parquet and Arrow, which are recognised by content and may be mixed.
_SIGNED = "signed"
_TITLES = {_SIGNED: "JSON, Parquet or Arrow", "csv": "CSV", "text": "plain text"}
_TAR_SIDECAR = re.compile(r"(?s)(.*?)(?:\.parquet|(?:_stats)?\.json|(?:\.tar)?\.(?:idx|index))")
_SHARD_LISTS = ("sizes.json", "shardindex.json", "wids.json")
_LEROBOT_FRAMES = re.compile(r"(.*/|)data/chunk-\d+/(episode_|file-)\d+\.parquet", re.DOTALL)


def without_strays(files: list[Candidate], options: Options, notes: Notes) -> list[Candidate]:
    """Leave out what describes a source's data, and keep one kind of file among the rest.

    The kinds are CSV, plain text, and the other formats. A file that a list names always stays.
    """
    by_tree = defaultdict(list)
    for file in files:
        by_tree[file.tree].append(file)
    kept = []
    for tree, own in by_tree.items():
        descriptions = [file for file in _descriptions(own, options) if not file.listed_by]
        if len(descriptions) < len(own):
            fix = "To read one instead, choose it alone with --include."
            own = leave_out(own, descriptions, "descriptions of the files beside them", fix, notes)
        if loose := [file for file in own if not file.listed_by and not file.role]:
            reason = "not of this --format" if options.format else "text beside other data"
            own = without(own, _of_other_kinds(tree, loose, options, notes), reason, notes)
        kept += own
    return kept


def _descriptions(files: list[Candidate], options: Options) -> list[Candidate]:
    """Return the files such as `config.json`, and those that are named for a tar or a table."""
    whole = [file for file in files if not file.role and file.path not in file.tree.damaged]
    tars = {archive_stem(file.path) for file in whole if ARCHIVE.search(file.path)}
    has_json = any(file.path.endswith(".json") for file in whole)
    tables = {without_data_suffixes(f.path) for f in whole if has_json and has_rows(f.path)}
    with_tars = set(map(posixpath.dirname, tars))
    robots = {f"{m[1]}meta/" for file in whole if (m := _LEROBOT_FRAMES.fullmatch(file.path))}

    def describes(file: Candidate) -> bool:
        folder, _, name = file.path.rpartition("/")
        if name in _SHARD_LISTS and folder in with_tars:
            return True
        if tars and (match := _TAR_SIDECAR.fullmatch(file.path)) and match[1] in tars:
            return True
        if robots and not file.rule and "".join(file.path.rpartition("meta/")[:2]) in robots:
            return True  # LeRobot's `meta/` describes its frames, unless a card has chosen it.
        if name.endswith(".json") and not options.field and not file.rows_key:
            stem = file.path.removesuffix(".json")
            if not tables.isdisjoint({stem, re.sub(r"[._-][a-z]+\Z", "", stem)}):
                return not_data.is_one_object(file)
        return not_data.is_description(file)

    return list(filter(describes, whole))


def _of_other_kinds(
    tree: Tree, files: list[Candidate], options: Options, notes: Notes
) -> list[Candidate]:
    title, others = _by_flag(files, options.format) if options.format else _by_kind(files, options)
    strays = [file for file in others if not _is_asked_for(file, options.include)]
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
