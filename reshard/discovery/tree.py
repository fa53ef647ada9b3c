"""The records that the stages of discovery pass to each other."""

import json
import posixpath
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from reshard.errors import DataError, Finding, Severity
from reshard.model.catalog import Member
from reshard.model.history import EarlierOutput, ListedShard
from reshard.model.options import Source
from reshard.model.units import listed
from reshard.storage import Entry, join, show, store_for, unusable

MISSING = -1  # The size of a broken link, or of a file that is listed and not there.


@dataclass(eq=False)
class Tree:
    """The files that one source covers, by their paths relative to `root`."""

    source: Source
    kind: Literal["file", "folder", "glob"]
    root: str
    own_name: str
    files: dict[str, Entry]
    several: bool  # Whether there are other sources.
    pattern: str = ""  # The pattern of a glob, relative to `root`.
    label: str = ""  # `own_name`, made unique among the sources.
    media: str = ""  # The feature, such as Image, of a media folder.
    # In a media folder, each caption's path with the location that it describes, and its column.
    captions: dict[str, tuple[str, str]] = field(default_factory=dict)
    has_documents: bool = False  # Whether its Markdown or source code is read as plain text.
    is_one_of_named: bool = False  # Whether it belongs to one of several named sources.
    damaged: dict[str, Finding] = field(default_factory=dict)  # Archives that were not all listed.

    def name(self, path: str) -> str:
        if not self.several:
            return path
        return self.label if self.kind == "file" else f"{self.label}/{path}"

    def locate(self, path: str) -> str:
        return join(self.root, path) if path else self.root

    def show(self, path: str) -> str:
        return show(self.locate(path))

    def unusable(self, path: str, code: str, problem: str, fix: str) -> DataError:
        return unusable(self.show(path), code, problem, fix)

    def look_up(self, path: str) -> Entry:
        """Return a file below the root, even if the source's glob does not match it."""
        full = self.locate(path)
        return self.files.get(path) or store_for(full).stat(full) or Entry(full, MISSING)

    def read(self, entry: Entry) -> bytes:
        # Pipes and devices have no size, and opening one could block for ever.
        is_plain = entry.size > 0 and not entry.is_folder
        return store_for(entry.path).read(entry.path) if is_plain else b""

    def read_object(self, entry: Entry) -> dict[str, Any] | None:
        """Return the file's content, if that is one JSON object."""
        try:
            value = json.loads(self.read(entry))
        except (ValueError, RecursionError):
            return None
        return value if isinstance(value, dict) else None

    def folders_with(self, name: str) -> list[str]:
        """Return the folders that hold a file of this name, outermost first."""
        ending = f"/{name}"
        paths = [path for path in self.files if path == name or path.endswith(ending)]
        return sorted(map(posixpath.dirname, paths))

    def paths_below(self, folder: str) -> list[str]:
        start = below(folder, "")
        return sorted(path for path in self.files if path.startswith(start))


@dataclass(eq=False, slots=True)
class Candidate:
    """A file that is data, unless the user's options leave it out."""

    tree: Tree
    path: str  # Relative to the tree's root.
    entry: Entry
    split: str = ""
    rule: str = ""  # The rule that chose the split, in words for the report.
    listed_by: str = ""  # The file that lists it. Files of one list keep the list's order.
    members: tuple[Member, ...] = ()
    xxh3_128: str | None = None
    listed: ListedShard | None = None
    saved_to_disk: bool = False
    rows_key: str | None = None  # The key of a JSON file's list of rows, where a card sets `field`.
    card_options: dict[str, Any] | None = None  # As in `SourceFile`.
    role: str = ""  # In a media folder, "media", "caption" or "metadata".
    label: str | None = None
    captions: tuple[tuple[str, Member], ...] = ()
    named_files: tuple[Member, ...] = ()
    lost: str | None = None  # Why it cannot be read.

    @property
    def name(self) -> str:
        return self.tree.name(self.path)


@dataclass
class Notes:
    """The findings and left-out files that discovery collects. `findings` is an ordered set."""

    # It maps a file's name to the reason why it is left out.
    left_out: dict[str, str] = field(default_factory=dict)
    findings: dict[Finding, None] = field(default_factory=dict)
    earlier: list[EarlierOutput] = field(default_factory=list)

    def leave_out(self, name: str, reason: str) -> None:
        self.left_out.setdefault(name, reason)

    def add(
        self, code: str, severity: Severity, message: str, fix: str = "", path: str | None = None
    ) -> None:
        self.findings[Finding(code, severity, message, fix, path)] = None


def leave_out(
    files: list[Candidate], strays: list[Candidate], reason: str, fix: str, notes: Notes
) -> list[Candidate]:
    """Return the files without the strays, which a warning names."""
    if strays:
        message = f"These are {reason}, and are left out: {some([file.name for file in strays])}."
        notes.add("stray-file", "warning", message, fix)
    return without(files, strays, reason, notes)


def without(
    files: list[Candidate], unwanted: Iterable[Candidate], reason: str, notes: Notes
) -> list[Candidate]:
    """Return the files without the unwanted ones, which the listing names with the reason."""
    names = {file: file.name for file in unwanted}
    for name in names.values():
        notes.leave_out(name, reason)
    return [file for file in files if file not in names]


def below(folder: str, path: str) -> str:
    return f"{folder}/{path}" if folder else path


def nearest(folder: str, folders: Container[str]) -> str | None:
    """Return the innermost of the folders that is `folder` or lies above it."""
    while folder and folder not in folders:
        folder = folder.rpartition("/")[0]
    return folder if folder in folders else None


def listed_path(folder: str, path: str, list_file: str) -> str:
    """Resolve a path that a list of files gives, and refuse one that leaves the list's folder."""
    normal = posixpath.normpath(path)
    if normal.startswith("/") or normal.split("/")[0] == ".." or "://" in path or "\0" in path:
        fix = "Move the data into the folder and correct the list, or give the data as the source."
        raise unusable(list_file, "corrupt", f"lists {path!r}, which is outside its folder", fix)
    return folder if normal == "." else below(folder, normal)


def some(names: list[str]) -> str:
    """Join the first few names, and say how many more there are."""
    return listed(names, 3)
