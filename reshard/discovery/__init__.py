"""Turning the sources that the user typed into a list of data files and splits.

No rows are read.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import astuple

from reshard.discovery import (
    archives,
    card,
    card_features,
    checks,
    choice,
    credits,
    hive,
    hub_cache,
    hub_names,
    media_folders,
    named,
    not_data,
    own_output,
    saved,
    splits,
    stray_text,
    tables,
)
from reshard.discovery.expand import expand
from reshard.discovery.tree import Candidate, Notes, Tree
from reshard.errors import DataError, UsageError
from reshard.model.catalog import LeftOut, Listing, SourceFile
from reshard.model.formats import MEDIA_FILES
from reshard.model.options import Inputs, Options
from reshard.storage import Entry, is_compressed_member, is_in_compressed_tar, show, side_by_side

__all__ = ["discover"]


def discover(inputs: Inputs, options: Options) -> Listing:
    """List the sources. Refusals are raised; damage and warnings are the listing's findings."""
    if not inputs.sources:
        raise UsageError("No source was given.", "Name a file, folder, glob or URL.")
    listing = (
        named.discover_each(inputs, options, _listing)
        if options.sources
        else _listing(inputs, options)
    )
    own_output.refuse_unlike(listing.earlier, options)
    return listing


def _listing(inputs: Inputs, options: Options) -> Listing:
    notes = Notes()
    trees = list(_trees(inputs, options, notes))
    tables.refuse_tables(trees)
    media_folders.recognise(trees, options)
    declared = card_features.find(trees, options.config, notes)
    origins = tuple(map(credits.origin_of, trees))
    found = [file for tree in trees for file in _data_files(tree, options, notes)]
    if options.config is not None and not notes.has_configs:
        raise UsageError(
            f"--config {options.config} was given, but no dataset card in the source has configs.",
            "Give the folder that holds README.md, or choose files with --include.",
        )
    files = choice.included(found, options, notes)
    if options.format == "text" and not files:
        found = files = not_data.take_documents(trees, options, notes)
    files = not_data.without_lerobot_meta(files, notes)
    files = archives.without_sidecars(files, notes)
    files = stray_text.without_strays(files, options, notes)
    not_data.warn_of_doubtful_texts(files, options, notes)
    files = media_folders.with_splits(found, files, notes)
    hub_names.warn_of_differences(files, notes)
    files = choice.first_few(files, options.max_files, notes)
    checks.warn_of_gaps(found, files, notes)
    checks.warn_of_partial_splits(files, notes)
    files = checks.readable(files, notes, keep_lost=options.on_error == "skip")
    files = archives.with_damage(files, trees, notes)
    checks.refuse_duplicates(files)
    files = media_folders.grouped(archives.in_readable_order(files, notes), notes)
    if all(file.lost for file in files):
        _refuse_nothing(inputs, notes)
    renamed = splits.make_loadable(files, notes)
    paths = {file.entry.path for file in files}
    return Listing(
        files=tuple(map(_source_file, files)),
        split_rule=splits.describe(files),
        left_out=tuple(LeftOut(*item) for item in notes.left_out.items()),
        findings=tuple(notes.findings),
        renamed_splits=renamed,
        origins=origins,
        earlier=tuple(output for output in notes.earlier if not paths.isdisjoint(output.shards)),
        saved_to_disk=any(file.saved_to_disk for file in files),
        cards=tuple(card_features.with_files(declared, files)),
    )


def _trees(inputs: Inputs, options: Options, notes: Notes) -> Iterator[Tree]:
    uses: Counter[str] = Counter()
    several = len(inputs.sources) > 1
    for tree in side_by_side(lambda s: expand(s, several), inputs.sources, lambda s: s.location):
        tree.label = tree.own_name
        while uses[tree.label]:
            uses[tree.own_name] += 1
            tree.label = f"{tree.own_name}~{uses[tree.own_name]}"
        uses[tree.label] = 1
        hub_cache.keep_one_snapshot(tree, notes)
        archives.open_archives(tree, options, notes)
        choice.drop_excluded_folders(tree, options, notes)
        yield tree


def _data_files(tree: Tree, options: Options, notes: Notes) -> list[Candidate]:
    if tree.source.content_hash or (tree.kind == "file" and not tree.several):
        return [Candidate(tree, path, entry) for path, entry in tree.files.items()]
    checks.warn_of_unfinished_jobs(tree, notes)
    # Each known layout, such as save_to_disk, removes its files from the tree before the next is
    # tried.
    files = own_output.take(tree, notes)
    cards = card.find(tree)
    files += saved.take(tree, notes)
    files += media_folders.take(tree, notes) if tree.media else []
    files += not_data.take_data(tree, notes, alone=not files)
    files.sort(key=lambda file: file.listed_by or file.path)
    files = card.choose(cards, files, options, notes)
    if tree.kind != "file":
        hub_names.assign(files, folder="")
        hub_names.assign(files, archives.wrapping_folder(tree, files))
    return files


def _source_file(file: Candidate) -> SourceFile:
    is_group = file.role == "media"
    first = Entry(*astuple(file.members[0])[:3]) if is_group else file.entry
    return SourceFile(
        path=file.entry.path,
        name=file.name,
        size=max(0, file.entry.size),
        stamp=file.entry.stamp,
        split=file.split,
        root=_media_root(file),
        content_hash=file.tree.source.content_hash,
        constants={} if is_group else hive.constants(file),
        members=file.members,
        media=file.tree.media if file.role else "",
        has_classes=file.has_classes,
        named_files=file.named_files,
        is_compressed_member=is_in_compressed_tar(first)
        if is_group
        else is_compressed_member(first),
        format=MEDIA_FILES if is_group else "",
        xxh3_128=file.xxh3_128,
        packed=file.packed,
        is_remainder=file.is_remainder,
        rows_key=file.rows_key,
        card_options=file.card_options,
        lost=file.lost,
    )


def _media_root(file: Candidate) -> str:
    if file.role == "metadata":
        return file.entry.path.rpartition("/")[0]
    return "" if file.tree.source.content_hash else file.tree.root


def _refuse_nothing(inputs: Inputs, notes: Notes) -> None:
    if any(finding.severity == "error" for finding in notes.findings):
        raise DataError.of(list(notes.findings))
    places = ", ".join(show(source.location) for source in inputs.sources[:3])
    examples = "; ".join(f"{name} ({why})" for name, why in list(notes.left_out.items())[:5])
    raise DataError(
        f"There is no data file in {places}." + (f" Left out: {examples}." if examples else ""),
        "Give data files, archives or a folder of media, and check any --include or --exclude.",
        code="no-data",
    )
