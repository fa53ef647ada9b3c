"""The files that lie among data and are not data."""

import re
from collections import defaultdict
from collections.abc import Iterable

from reshard.discovery import choice
from reshard.discovery.patterns import option_patterns
from reshard.discovery.tree import Candidate, Notes, Tree, nearest, some
from reshard.model.formats import has_data_suffix, suggested_format
from reshard.model.media import METADATA_NAMES, suffix_of
from reshard.model.options import Options
from reshard.storage import open_listed

_HIDDEN = re.compile(r"(?:^|/)([._][^/]*)")
_TOOLING = re.compile(r"(^|/)(\.|__MACOSX/|__pycache__/)|\.pyc\Z")  # No part of a corpus.
MEDIA = "a media file"
_CHECKSUMS = "a checksum list"
_CACHED = "a cache left by shuffle, filter or map"
_CACHE = re.compile(r"cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow")
_ALWAYS = re.compile(
    r"dataset_(infos?|dict)\.json|(checksums?|(md5|sha\d+)(sums?)?)\.json", re.IGNORECASE
)
_KINDS = {
    "documentation": r"readme([\W_].*)?|.*\.(md|rst|cff|bib)|citation|changelog|authors",
    "a licence": r"(.*[\W_])?(licen[cs]es?|copying|notice)(\.txt)?|(licen[cs]e|copying)[\W_].*",
    "a script": r".*\.(py|pyc|ipynb|sh|bash|zsh|bat|cmd|ps1|r|rb|js|sbatch|slurm)|makefile",
    _CHECKSUMS: r".*\.(md5|sha\d+|crc|sfv)(sums?)?(\.txt)?"
    r"|(.*[\W_])?(checksums?|(md5|sha\d+)(sums?)?)(\.(txt|lst|csv|tsv))?",
    "a system file": r"thumbs\.db|desktop\.ini|.*:zone\.identifier|.*_\$folder\$",
    MEDIA: r".*\.(png|jpe?g|gif|bmp|tiff?|webp|svg|p[bgp]m|jfif|jp2"
    r"|wav|flac|mp3|ogg|opus|m4a|aiff|mp4|mkv|mov|avi|webm|pdf|nii)",
}
_REASONS = [(re.compile(pattern, re.I | re.DOTALL), kind) for kind, pattern in _KINDS.items()]
_CODE = re.compile(
    r"(?is).*\.(pyi|c|cc|cpp|cu|h|hpp|java|kt|scala|go|rs|swift|php|lua|[jt]sx|ts|vue|dart|sql)"
)
_NAMING_KEY = re.compile(rb"file_names?\b")
_PEEK_BYTES = 256 * 2**10
_ABOUT_THE_DATA = re.compile(r"(?is)(readme|licen[cs]e|citation|changelog|authors)([\W_].*)?")
_SURELY_ABOUT_THE_DATA = re.compile(r"(?i)(readme|licen[cs]es?|copying|notice)\.txt")
# Names that tools give to a description of the data, and people sometimes to the data itself.
_DESCRIPTION = re.compile(
    r"(manifest|meta|metadata|config|index|info|schema|state|stats|statistics|croissant)\.json",
    re.IGNORECASE,
)
LARGEST_DESCRIPTION = 4 * 2**20


def take_data(tree: Tree, notes: Notes) -> list[Candidate]:
    """Return the tree's remaining files, apart from those that by their names are no data."""
    reasons = {path: _leave_out(tree, path, notes) for path in sorted(tree.files)}
    if media := [tree.name(path) for path, reason in reasons.items() if reason == MEDIA]:
        message = f"Media files are not rows, and are left out: {some(media)}."
        fix = "Those that an Image or Audio column names are embedded."
        notes.add("stray-file", "note", message, fix)
    return [Candidate(tree, path, tree.files[path]) for path, why in reasons.items() if not why]


def leave_out_unlisted(tree: Tree, lists: dict[str, str], notes: Notes) -> None:
    """Take out what is left in folders that list their own files. `lists` names each one's list."""
    if not lists:
        return
    for path in sorted(tree.files):
        if (folder := nearest(path.rpartition("/")[0], lists)) is None:
            continue
        if path.rpartition("/")[2] in ("state.json", lists[folder]):
            notes.leave_out(tree.name(path), "metadata")
        elif not _leave_out(tree, path, notes):
            place = tree.show(path)
            notes.leave_out(tree.name(path), f"not listed in {lists[folder]}")
            message = f"{place} is not listed in {lists[folder]}, and is left out."
            notes.add("stray-file", "warning", message, "If it is data, move it elsewhere.", place)
        del tree.files[path]


def with_documents(
    files: list[Candidate], trees: list[Tree], options: Options, notes: Notes
) -> list[Candidate]:
    """Add the Markdown files or the source code for `--format text`, if those are the most."""
    kinds = defaultdict(list)
    for tree in trees:
        is_chosen = choice.selection(tree, options)
        for path, entry in tree.files.items():
            name = path.rpartition("/")[2]
            kind = "a script" if _CODE.fullmatch(name) else _kind(name)
            is_about = kind == "documentation" and _ABOUT_THE_DATA.fullmatch(name)
            if is_chosen(path) and not is_about and not _TOOLING.search(path):
                kinds[kind].append(Candidate(tree, path, entry))
    others = [file for file in files if not _CODE.fullmatch(file.path)]
    most = max(others, kinds["documentation"], kinds["a script"], key=len)
    if most is others:
        return files
    for file in most:
        file.tree.has_documents = True
        for name in (file.name, file.tree.name(_outermost_hidden(file.path))):
            notes.left_out.pop(name, None)
    order = {tree: number for number, tree in enumerate(trees)}
    every = {(order[file.tree], file.path): file for file in most + files}
    return [every[key] for key in sorted(every)]


def _outermost_hidden(path: str) -> str:
    return path[: hidden.end()] if (hidden := _HIDDEN.search(path)) else path


def warn_of_doubtful_texts(files: list[Candidate], options: Options, notes: Notes) -> None:
    """Warn where a corpus of plain text loses a file such as `licence_to_kill.txt` by its name."""
    is_excluded = option_patterns(options.exclude).fullmatch
    names = [
        name
        for name, reason in notes.left_out.items()
        if reason in ("documentation", "a licence") and suffix_of(name) == "txt"
        if not _SURELY_ABOUT_THE_DATA.fullmatch(name.rpartition("/")[2]) and not is_excluded(name)
    ]
    if names and any(suffix_of(file.path) == "txt" for file in files):
        message = f"These are named like READMEs or licences, and are left out: {some(names)}."
        fix = "If they are data, rename them. If not, leave them out with --exclude."
        notes.add("stray-file", "warning", message, fix)


def _leave_out(tree: Tree, path: str, notes: Notes) -> str | None:
    """Record a file that by its name is not data, and return why. Returns None for data."""
    entry = tree.files[path]
    for hidden in _HIDDEN.finditer(path):
        # A file given by name is wanted, but a shell's `*` also brings the empty `_SUCCESS`.
        wanted = entry.size != 0 if tree.kind == "file" else _spelt_out(tree, hidden[1])
        if entry.is_folder or not wanted:
            reason = f"its name starts with {hidden[1][0]!r}"
            notes.leave_out(tree.name(path[: hidden.end()]), reason)
            return reason
    if kind := _kind(path.rpartition("/")[2]):
        notes.leave_out(tree.name(path), kind)
    if kind == _CACHED:
        place = tree.show(path)
        notes.add("stray-file", "note", f"{place} is {kind}, and is left out.", path=place)
    return kind


def is_hidden(tree: Tree, path: str) -> bool:
    """Return whether a path has a name that starts with `.` or `_`, and was not asked for."""
    names = _HIDDEN.findall(path)
    return tree.kind != "file" and not all(_spelt_out(tree, name) for name in names)


def is_known_extra(path: str) -> bool:
    """Return whether a name is that of a README, a licence, a script or the like."""
    return _kind(path.rpartition("/")[2]) not in (None, MEDIA)


def is_extra(tree: Tree, path: str) -> bool:
    """Return whether a file is neither data nor media."""
    file = Candidate(tree, path, tree.files[path])
    return is_hidden(tree, path) or is_known_extra(path) or is_description(file)


def names_media(tree: Tree, path: str) -> bool:
    """Return whether a file is `metadata.*` with a key such as `file_name`."""
    entry = tree.files[path]
    if path.rpartition("/")[2] not in METADATA_NAMES or entry.size <= 0:
        return False
    with open_listed(entry) as file:
        if path.endswith(".parquet"):  # Its names are in the footer, after their lengths.
            file.seek(max(0, entry.size - 8))
            file.seek(max(0, entry.size - 8 - int.from_bytes(file.read(4), "little")))
            return b"file_name" in file.read(_PEEK_BYTES)
        return bool(_NAMING_KEY.search(file.read(_PEEK_BYTES).replace(b"\0", b"")))


def visible(tree: Tree, folders: Iterable[str]) -> list[str]:
    """Return the folders that are not hidden, once each and outermost first."""
    return [folder for folder in sorted(set(folders)) if not is_hidden(tree, folder)]


def _kind(name: str) -> str | None:
    if _CACHE.fullmatch(name):
        return _CACHED
    record = suggested_format(name)
    if record and record.name == "csv":  # `license_plates.csv` is no licence.
        return _CHECKSUMS if re.fullmatch(_KINDS[_CHECKSUMS], name, re.I | re.DOTALL) else None
    if has_data_suffix(name) and not name.lower().endswith(".txt"):
        return "metadata" if _ALWAYS.fullmatch(name) else None
    return next((kind for pattern, kind in _REASONS if pattern.fullmatch(name)), None)


def _spelt_out(tree: Tree, hidden: str) -> bool:
    """Return whether a glob asks for hidden names explicitly, as `_parts/*` does."""
    return any(part.startswith(hidden[0]) for part in tree.pattern.split("/"))


def is_description(file: Candidate) -> bool:
    """Return whether a file is one JSON object with a name such as `config.json`."""
    is_named_so = _DESCRIPTION.fullmatch(file.path.rpartition("/")[2])
    return file.tree.kind != "file" and bool(is_named_so) and is_one_object(file)


def is_one_object(file: Candidate) -> bool:
    return file.entry.size <= LARGEST_DESCRIPTION and file.tree.read_object(file.entry) is not None
