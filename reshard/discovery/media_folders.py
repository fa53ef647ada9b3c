"""Folders of images, audio or video, which `datasets` reads with `imagefolder` and the like.

Each media file is a row, unless a metadata file lies in its folder or above. Then that file's rows
are read, and they name the media.
"""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from reshard import storage
from reshard.discovery import checks, choice, not_data, splits
from reshard.discovery.archives import archive_stem
from reshard.discovery.tree import Candidate, Notes, Tree, leave_out, nearest, some
from reshard.formats.signatures import has_signature
from reshard.model.catalog import Member
from reshard.model.formats import has_data_suffix
from reshard.model.media import FOLDER_SUFFIXES, METADATA_NAMES, media_folder_of, suffix_of
from reshard.model.options import Options
from reshard.model.units import MIB
from reshard.storage.archive_index import MARK

# A group is one source file to the rest of reshard, so a task carries only the names it reads.
GROUP_FILES, GROUP_BYTES = 1000, 64 * MIB

# As for `datasets`, one underscore hides nothing: cameras name their files `_DSC0001.JPG`.
_HIDDEN = re.compile(r"(?:^|/)(?:\.|__[^/]*/|_temporary/)")
# The suffixes of the captions, annotations and settings that lie beside media files.
_SIDECARS = re.compile("txt|text|lab|srt|vtt|textgrid|xml|html|ya?ml|log|mat|npy|svg|pdf")
# The last suffix of a caption, with that of its column. A WebDataset decodes these.
_CAPTIONS = {name: name for name in ("txt", "text", "transcript", "cls", "json")}
_CAPTIONS |= {"caption": "text", "lab": "text"}
_LARGEST_CAPTION = 16 * MIB
# img2dataset writes these reports beside its folders of captioned images.
_REPORT = re.compile(r"(?s)(.*/)?\d+(\.parquet|_stats\.json)")


def recognise(trees: list[Tree], options: Options) -> None:
    """Set `media` in the trees that have media files and no data files but `metadata.*`.

    Sources that have no split of their own are judged together, as a shell's `*` gives them.
    """
    if options.format or (len(trees) == 1 and trees[0].kind == "file"):
        return
    unnamed = [tree for tree in trees if tree.source.split is None]
    for together in (unnamed, *([tree] for tree in trees if tree.source.split is not None)):
        suffixes = Counter(suffix_of(path) for tree in together for path in tree.files)
        if any(media_folder_of(f"a.{suffix}") for suffix in suffixes):
            if not suffixes.keys().isdisjoint(_CAPTIONS):
                _find_captions(together, options)
            feature = _feature_of(together, options)
            for tree in together:
                tree.media = feature


def _find_captions(trees: list[Tree], options: Options) -> None:
    """Find files such as `1.txt`, `1.jpg.json` and `1.normalized.txt` beside `1.jpg`."""
    stems = set()
    for tree in trees:
        for path in filter(choice.selection(tree, options), filter(media_folder_of, tree.files)):
            stems |= {tree.locate(path), tree.locate(path).rpartition(".")[0]}
    for tree in trees:
        for path, entry in tree.files.items():
            if suffix_of(path) not in _CAPTIONS or not 0 <= entry.size <= _LARGEST_CAPTION:
                continue
            stem, words = tree.locate(path).rpartition(".")[0], [_CAPTIONS[suffix_of(path)]]
            while stem not in stems and "." in posixpath.basename(stem):
                stem, _, word = stem.rpartition(".")
                words.insert(0, word)
            if stem in stems:
                tree.captions[path] = (stem, ".".join(words))


def _feature_of(trees: list[Tree], options: Options) -> str:
    """Return the feature of the most common kind of media, or nothing if there is other data."""
    counts, sidecars, data = Counter[str](), 0, []
    captions = Counter(suffix_of(path) for tree in trees for path in tree.captions)
    first: dict[str, storage.Entry] = {}
    for tree in trees:
        is_chosen = choice.selection(tree, options)
        for path, entry in tree.files.items():
            if _HIDDEN.search(path) or path in tree.damaged or path in tree.captions:
                continue
            if feature := media_folder_of(path):
                first[feature] = min(first.get(feature, entry), entry, key=lambda each: each.path)
                counts[feature] += 1
            elif not is_chosen(path) or not entry.size or not_data.is_extra(tree, path):
                continue
            elif _SIDECARS.fullmatch(suffix_of(path)):
                sidecars += 1
            elif not has_data_suffix(path):
                # Content decides the format, so one file of each kind of name is looked into.
                first.setdefault("." + (suffix_of(path) or path.rstrip("0123456789")), entry)
                sidecars += 1
            elif not (captions and _REPORT.fullmatch(path)) and not not_data.names_media(
                tree, path
            ):
                data.append(suffix_of(path))
    # A few files of the same kind as the captions are those of media that are gone.
    if any(count >= captions[suffix] for suffix, count in Counter(data).items()):
        return ""
    feature, count = max(counts.items(), key=lambda item: item[::-1], default=("", 0))
    if any(entry.size > 0 and has_signature(entry) for entry in first.values()):
        return ""  # It is data under a name such as `rows.raw`.
    # A text file and a picture of it are more likely a corpus than one captioned image.
    return feature if count > bool(sidecars or captions) and 2 * count >= sidecars else ""


def take(tree: Tree, options: Options, notes: Notes) -> list[Candidate]:
    """Take the media, caption and metadata files out of a tree, and leave out the others."""
    files, strays, is_chosen = [], [], choice.selection(tree, options)
    for path in sorted(tree.files):
        if _HIDDEN.search(path) or path in tree.damaged:
            continue
        if posixpath.basename(path) in METADATA_NAMES:
            files.append(Candidate(tree, path, tree.files.pop(path), role="metadata"))
        elif suffix_of(path) in FOLDER_SUFFIXES[tree.media]:
            files.append(Candidate(tree, path, tree.files.pop(path), role="media"))
        elif path in tree.captions:
            files.append(Candidate(tree, path, tree.files.pop(path), role="caption"))
        elif is_chosen(path) and (media_folder_of(path) or not not_data.is_extra(tree, path)):
            strays.append(Candidate(tree, path, tree.files.pop(path)))
    fix = "To keep captions, name each as its media file is named, or put them in a metadata.jsonl."
    if any(suffix_of(file.path) == "xml" for file in strays):
        fix = checks.NO_XML
    if any(splits.splits_in(posixpath.basename(file.path)) for file in strays):
        fix += " No list of a split's files is applied: only the folders give the splits."
    return leave_out(files, strays, f"not {tree.media.lower()} files", fix, notes)


def with_splits(found: list[Candidate], chosen: list[Candidate], notes: Notes) -> list[Candidate]:
    """Give the chosen files their splits. A metadata file takes the place of the media below it."""
    described = {_folder(file): file for file in chosen if file.role == "metadata"}
    for file in chosen:
        if file.role == "metadata" and described[_folder(file)] is not file:
            other = described[_folder(file)].name
            message = f"{file.name} and {other} both give rows for the same folder."
            fix = "Leave one of them out with --exclude."
            notes.add("duplicate-source", "warning", message, fix)
    above = cache(lambda folder: described.get(nearest(folder, described) or ""))
    named = defaultdict(list)
    for file in found:
        if file.role == "media" and (metadata := above(_folder(file))):
            named[metadata].append(file)
    chosen = [file for file in chosen if file.role != "media" or not above(_folder(file))]
    strays = splits.assign_in_classes([f for f in chosen if f.role == "media"], notes)
    fix = "Move them into one of those."
    chosen = leave_out(chosen, strays, "beside the folders of the splits", fix, notes)
    chosen = _with_captions(chosen, notes)
    for metadata, own in named.items():
        _name_media(metadata, own, notes)
    splits.assign(chosen)
    with_metadata = {file.split for file in described.values()}
    with_metadata |= {file.split for own in named.values() for file in own}
    strays = [file for file in chosen if file.role == "media" and file.split in with_metadata]
    fix = "Add a metadata file beside them too."
    return leave_out(chosen, strays, "outside the folders that have metadata", fix, notes)


def _with_captions(files: list[Candidate], notes: Notes) -> list[Candidate]:
    """Give each media file its captions, which then are no files of their own."""
    captions = [file for file in files if file.role == "caption"]
    if not captions:
        return files
    by_stem, used = defaultdict(list), set[Candidate]()
    for file in captions:
        stem, column = file.tree.captions[file.path]
        by_stem[stem].append((column, file))
    media = [file for file in files if file.role == "media"]
    for file in media:
        place = file.tree.locate(file.path)
        own = by_stem[place.rpartition(".")[0]] + by_stem[place]
        file.captions = tuple((column, _member(caption)) for column, caption in own)
        used.update(caption for _, caption in own)
    fix = "Where there is a metadata file, put their content in its rows."
    leave_out(
        files, [file for file in captions if file not in used], "captions of no row", fix, notes
    )
    captioned = {file.split for file in media if file.captions}
    if names := [file.name for file in media if not file.captions and file.split in captioned]:
        message = f"Unlike the others, these have no caption, and get nulls: {some(names)}."
        notes.add("missing-column", "warning", message, "Add some, or use --exclude or --where.")
    return [file for file in files if file.role != "caption"]


def _name_media(metadata: Candidate, media: list[Candidate], notes: Notes) -> None:
    """List a metadata file's media. Unless it lies in one split, their places give the splits."""
    is_given = metadata.split or metadata.tree.source.split is not None
    if not is_given and not splits.splits_in(splits.path_with_names(metadata)):
        splits.assign_in_classes(media, notes)
        if any(file.rule == splits.RULE_BY_NAME for file in media):
            first = min((file.split for file in media), key=lambda split: split != "train")
            metadata.split, metadata.rule = first, splits.RULE_BY_NAME
    spans_splits = not is_given and len({file.split for file in media}) > 1
    metadata.named_files = tuple(_member(f, f.split if spans_splits else "") for f in media)


def archives_beside(metadata: Candidate) -> tuple[tuple[str, str], ...]:
    """Return the archives that hold a metadata file's media, as `SourceFile.archives` has them.

    A row may name `images.zip::/1.png` as `images/1.png`, or as `1.png` if only one file is that.
    """
    folder = f"{_folder(metadata)}/"
    places = [m.path.removeprefix(folder).rpartition(f"{MARK}/") for m in metadata.named_files]
    names = sorted({archive for archive, _, _ in places if archive})
    prefixed = [(f"{archive_stem(name)}/", f"{folder}{name}{MARK}") for name in names]
    if len({name for _, _, name in places}) < len(places):
        return tuple(prefixed)
    return (*(("", archive) for _, archive in prefixed), *prefixed)


def _folder(file: Candidate) -> str:
    return file.entry.path.rpartition("/")[0]


def grouped(files: list[Candidate]) -> list[Candidate]:
    """Put groups of media files in the place of the single ones."""
    media: dict[tuple[Tree, str], list[Candidate]] = defaultdict(list)
    for file in files:
        if file.role == "media":
            media[file.tree, file.split].append(file)
    groups = {own[0]: list(_groups(own)) for own in media.values()}
    return [
        each
        for file in files
        for each in (groups.get(file, ()) if file.role == "media" else [file])
    ]


def _groups(files: list[Candidate]) -> Iterator[Candidate]:
    start = size = 0
    for stop, file in enumerate(files, 1):
        size += max(0, file.entry.size) + sum(caption.size for _, caption in file.captions)
        if size >= GROUP_BYTES or stop - start >= GROUP_FILES or stop == len(files):
            first, *others = own = files[start:stop]
            more = f" and {len(others)} more" if others else ""
            yield replace(
                first,
                path=first.path + more,
                entry=storage.Entry(first.entry.path + more, size),
                members=tuple(map(_member, own)),
                named_files=tuple(caption for each in own for _, caption in each.captions),
                label=max(each.label or "" for each in own),
            )
            start, size = stop, 0


def _member(file: Candidate, split: str = "") -> Member:
    entry = file.entry
    return Member(entry.path, entry.size, entry.stamp, file.label, file.captions, split)
