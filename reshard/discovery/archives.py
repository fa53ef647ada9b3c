"""Putting the files that a zip or a tar holds in the place of the archive.

A tar that is a WebDataset stays one file, which the scan reads.
"""

import json
import posixpath
import re
from collections import defaultdict
from itertools import pairwise

from reshard import storage
from reshard.discovery import choice, not_data, splits
from reshard.discovery.tree import Candidate, Notes, Tree, below, some
from reshard.errors import DataError
from reshard.formats.signatures import head_of
from reshard.model.formats import COMPRESSION_SUFFIXES, suggested_format
from reshard.model.media import METADATA_NAMES, media_folder_of, suffix_of
from reshard.model.options import Options
from reshard.model.units import KIB, MIB, show_size
from reshard.storage.archive_index import MARK, Index, Place

ARCHIVE = re.compile(rf"(?i)\.(zip|tgz|tbz2?|txz|tar(\.({'|'.join(COMPRESSION_SUFFIXES)}))?)\Z")
_NUMBER = re.compile(r"\d+")
# A tar is a WebDataset if a sample is found among this many of its first members.
_FIRST_MEMBERS = 100
# A compressed tar is decompressed from its start whenever a reader has to go back in it.
_MOST_REREAD_BYTES = 1024 * MIB
_LARGEST_WITH_METADATA = 256 * MIB
_LARGEST_JSON_SAMPLE = MIB
# Each file in an archive that lies compressed in another is read by decompressing up to it.
_DEEPEST_INNER_ARCHIVE = 16 * MIB


def open_archives(trees: list[Tree], options: Options, notes: Notes) -> None:
    """Open the archives that are folders, and then those that lie in them."""
    is_asked = {tree: _is_asked_to_open(tree, options) for tree in trees}
    flat = []  # These tars hold only media, in one folder, as a WebDataset may too.
    for tree in trees:
        outer = [path for path in tree.files if _may_be(tree, path)]
        flat += _open_folders(tree, outer, is_asked[tree], options, notes)
        inner = [path for path in tree.files.keys() - outer if ARCHIVE.search(path)]
        for _, path in _open_folders(tree, inner, is_asked[tree], options, notes):
            _open(tree, path, notes)
    names = [posixpath.basename(path) for tree, path in flat if tree.source.split is None]
    names = [name for name in names if not splits.splits_in(name)]
    are_classes = sum(not _NUMBER.search(archive_stem(name)) for name in names) > 1
    if flat and (are_classes or any(map(_has_media_folder, trees))):
        for tree, path in flat:
            _open(tree, path, notes)
    elif not options.label_from:
        warn_of_numbered(names, 1, notes)
    for tree in trees:
        _warn_of_unpacked_copies(tree, notes)


def _open_folders(
    tree: Tree, paths: list[str], is_asked: bool, options: Options, notes: Notes
) -> list[tuple[Tree, str]]:
    """Open those archives that are surely folders, and return the tars of nothing but media."""
    is_excluded, flat = choice.exclusion(tree, options), []
    webdatasets = set()  # Names without their digits, so that one tar of a series is enough.
    for path in sorted(paths):
        entry, series = tree.files[path], _NUMBER.sub("", path)
        is_stray = entry.size <= 0 or is_excluded(path) or not_data.is_hidden(tree, path)
        if series in webdatasets or is_stray:
            continue
        try:
            index = storage.ARCHIVES.index(entry, (lambda _: True) if is_asked else _NoSampleYet())
        except PermissionError:
            continue  # The scan reports it, if the file is chosen.
        if not index and entry.size <= 10 * KIB and head_of(entry) == bytes(KIB):
            del tree.files[path]
            notes.leave_out(tree.name(path), "an empty tar")
            message, fix = f"{tree.show(path)} has no files.", "If it should, download it again."
            notes.add("empty-file", "warning", message, fix, tree.show(path))
        elif not index:
            webdatasets.add(series)
        elif index.is_zip or is_asked or _is_folder(index, options):
            _put_in_place(tree, path, index, notes)
        elif all(map(media_folder_of, filter(_is_content, index.files))):
            flat.append((tree, path))
    return flat


def _open(tree: Tree, path: str, notes: Notes) -> None:
    if index := storage.ARCHIVES.index(tree.files[path]):
        _put_in_place(tree, path, index, notes)


def _has_media_folder(tree: Tree) -> bool:
    """Return whether a tree has media in an archive that was opened, or a file of metadata."""
    return any(
        not_data.names_media(tree, path)
        or (media_folder_of(path) and storage.is_in_archive(entry.path))
        for path, entry in tree.files.items()
    )


def archive_stem(name: str) -> str:
    return ARCHIVE.sub("", name.removesuffix(MARK))


def warn_of_numbered(names: list[str], level: int, notes: Notes) -> None:
    if len(names) > 1:
        message = f"These are taken for numbered parts, and give no label: {some(names)}."
        fix = f"If each is a class, add --label-from {level}. If not, add --label-from none."
        notes.add("missing-column", "warning", message, fix)


def _is_asked_to_open(tree: Tree, options: Options) -> bool:
    """Return whether an option says how to read data files, and only the archives can hold any."""
    has_labels = options.label_from not in (None, "none")
    return bool(options.format or options.field or has_labels) and not any(
        suggested_format(path) and not ARCHIVE.search(path) and not not_data.is_extra(tree, path)
        for path in tree.files
    )


def _may_be(tree: Tree, path: str) -> bool:
    """Return whether a file may be an archive. A sole source with no suffix is opened to see."""
    is_only_source = tree.kind == "file" and not tree.several
    return bool(ARCHIVE.search(path)) or (is_only_source and not suffix_of(path))


class _NoSampleYet:
    """Takes each name in a tar, and returns False once neighbouring files form a sample."""

    def __init__(self) -> None:
        self._last, self._count = "", 0
        self._suffix_pairs: set[tuple[str, str]] = set()

    def __call__(self, name: str) -> bool:
        if self._count >= _FIRST_MEMBERS or not _is_content(name):
            return True
        last, self._last, self._count = self._last, name, self._count + 1
        # `cat.1.jpg` and `cat.2.jpg` share a key, but are two rows in a class folder.
        is_numbered = _NUMBER.sub("", last) == _NUMBER.sub("", name)
        if _key(last) != _key(name) or is_numbered or (_names_split(last) and _names_split(name)):
            return True
        if any(media_folder_of(each) or suffix_of(each) in ("cls", "npy") for each in (last, name)):
            return False
        if has_rows(last) or has_rows(name):
            return True
        if not (suggested_format(last) and suggested_format(name)):
            return False
        # `a.json` and `a.txt` may be a table and its notes, unless `b.json` and `b.txt` follow.
        pair = (last[len(_key(last)) :], name[len(_key(name)) :])
        is_new = pair not in self._suffix_pairs
        self._suffix_pairs.add(pair)
        return is_new


def _key(name: str) -> str:
    folder, _, base = name.rpartition("/")
    return below(folder, base.partition(".")[0])


def _names_split(name: str) -> bool:
    """Return whether a name is that of a split's data, such as `wiki.train.txt` or `dev.en`."""
    base = posixpath.basename(name)
    is_data = suggested_format(name) or not (media_folder_of(name) or _NUMBER.search(base))
    return bool(is_data and splits.splits_in(base))


def _is_content(name: str) -> bool:
    is_hidden = "__MACOSX/" in name or name.rpartition("/")[2].startswith(".")
    return not is_hidden and not not_data.is_known_extra(name)


def _is_table(name: str) -> bool:
    """Return whether a name is that of a file with rows. Text may be a caption or a document."""
    record = suggested_format(name)
    return (record is not None and "txt" not in record.suffixes) or suffix_of(name) == "zip"


def has_rows(name: str) -> bool:
    """Return whether a file is a table that is no one value, as a `.json` file may be."""
    return _is_table(name) and not re.search(r"(?i)\.(json|zip)(\.\w+)?\Z", name)


def _is_folder(index: Index, options: Options) -> bool:
    """Return whether a tar holds data files, or media in several folders or among other files."""
    names = [name for name in index.files if _is_content(name)]
    if index.damage and not index.files:
        return True
    if _are_json_samples(index, names):
        return False
    media = [name for name in names if media_folder_of(name)]
    if not media or any(posixpath.basename(name) in METADATA_NAMES for name in names):
        # The samples of a WebDataset are numbered, and may be named `train_0001.txt`.
        corpus = (_names_split(n) and not _NUMBER.search(posixpath.basename(n)) for n in names)
        # --tokenize sets --sample-by too, so a user may still mean the column of a WebDataset.
        is_text = options.sample_by is not None and options.text_column != "txt"
        return bool(media) or is_text or any(map(_is_table, names)) or any(corpus)
    keys = {_key(name).lower() for name in media}
    if any(_key(name).lower() in keys for name in names if not media_folder_of(name)):
        return False
    has_others = any(suffix_of(name) and not media_folder_of(name) for name in names)
    return has_others or len(set(map(posixpath.dirname, media))) > 1


def _are_json_samples(index: Index, names: list[str]) -> bool:
    """Return whether the members are numbered JSON files, and the first is one small object."""
    if not any(_NUMBER.search(posixpath.basename(name)) for name in names) or any(
        name != f"{_key(name)}.json" or splits.splits_in(name) for name in names
    ):
        return False
    first = index.files[names[0]]
    try:
        with storage.open_listed(first) as file:
            return isinstance(json.loads(file.read(_LARGEST_JSON_SAMPLE)), dict)
    except (ValueError, RecursionError, DataError):
        return False  # The scan reads it as a data file, and reports any damage.


def _put_in_place(tree: Tree, path: str, index: Index, notes: Notes) -> None:
    folder, archive = f"{path}{MARK}", index.archive
    if storage.is_compressed_member(archive):
        start = Place.of(archive).offset if storage.is_in_compressed_tar(archive) else 0
        if start + archive.size > _DEEPEST_INNER_ARCHIVE:
            problem = "is a large archive that lies compressed in another"
            fix = "Unpack the outer archive, and give the folder."
            raise storage.unusable(index.shown, "unsupported-format", problem, fix)
    if tree.kind == "file":
        tree.kind, tree.root, folder = "folder", f"{archive.path}{MARK}", ""
    if index.damage:
        tree.damaged[path] = index.damage.findings[0]
    else:
        del tree.files[path]
    tree.files.update({below(folder, name): entry for name, entry in index.files.items()})
    for name, reason in index.left_out.items():
        notes.leave_out(tree.name(below(folder, name)), reason)
    if index.left_out:
        names = some([f"{name} ({reason})" for name, reason in index.left_out.items()])
        message = f"These members of {index.shown} are left out: {names}."
        fix = "If they are data, unpack the archive and give the folder."
        notes.add("stray-file", "warning", message, fix, index.shown)


def _warn_of_unpacked_copies(tree: Tree, notes: Notes) -> None:
    members = [entry for entry in tree.files.values() if storage.is_in_archive(entry.path)]
    if len(members) in (0, len(tree.files)):
        return
    loose = {
        (posixpath.basename(path), entry.size): path
        for path, entry in tree.files.items()
        if not storage.is_in_archive(entry.path) and _is_content(path)
    }
    for entry in members:
        archive, name = storage.split_archive(entry.path)
        if (path := loose.get((posixpath.basename(name), entry.size))) and path.endswith(name):
            place = storage.show(archive)
            message = f"{tree.show(path)} seems to be unpacked from {place}, and both are read."
            fix = "If that repeats rows, leave one of them out with --exclude."
            notes.add("duplicate-source", "warning", message, fix, place)
            return


def wrapping_folder(tree: Tree, files: list[Candidate]) -> str:
    """Return the one folder that holds all the data of a source that is an archive, if any does."""
    tops = {file.path.partition("/")[0] for file in files} if tree.root.endswith(MARK) else set()
    return tops.pop() if len(tops) == 1 else ""


def with_damage(files: list[Candidate], trees: list[Tree], notes: Notes) -> list[Candidate]:
    """Mark the damaged archives that are chosen, or whose members are, as lost."""
    for tree in trees:
        for path, finding in tree.damaged.items():
            entry = tree.files[path]
            own = [f for f in files if f"{f.entry.path}{MARK}".startswith(f"{entry.path}{MARK}")]
            if not own:
                continue
            if not (archive := next((file for file in own if file.entry is entry), None)):
                archive = Candidate(tree, path, entry, own[-1].split, own[-1].rule)
                files = [*files, archive]
            problem = "cut short" if finding.code == "truncated" else "corrupt"
            archive.lost = f"{archive.name} is {problem}."
            notes.findings[finding] = None
    return files


def in_readable_order(files: list[Candidate], notes: Notes) -> list[Candidate]:
    """Take a compressed tar's members as it holds them, where sorted order would take too long."""
    positions = defaultdict(list)
    for position, file in enumerate(files):
        if storage.is_in_compressed_tar(file.entry):
            positions[storage.split_archive(file.entry.path)[0]].append(position)
    ordered = list(files)
    for archive, own in positions.items():
        members, place = [files[position] for position in own], storage.show(archive)
        offsets = [Place.of(member.entry).offset for member in members]
        if any(sum(m.size for m in file.named_files) > _LARGEST_WITH_METADATA for file in members):
            problem = (
                f"has over {show_size(_LARGEST_WITH_METADATA)} of media that a metadata file "
                "names, and a compressed tar cannot be read in that file's order"
            )
            fix = "Decompress it to a plain .tar, which need not be unpacked."
            raise storage.unusable(place, "unsupported-format", problem, fix)
        reread = sum(later for earlier, later in pairwise(offsets) if later < earlier)
        if reread > _MOST_REREAD_BYTES + 4 * max(offsets):
            members.sort(key=lambda member: Place.of(member.entry).offset)
            for position, member in zip(own, members, strict=True):
                ordered[position] = member
            message = f"{place} is compressed, so its files are read in the order that it has them."
            notes.add("archive-order", "note", message, path=place)
    return ordered
