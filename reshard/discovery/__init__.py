"""Turning the sources that the user typed into a list of data files and splits.

No rows are read.
"""

from dataclasses import replace
from functools import partial

from reshard.discovery import (
    archives,
    card,
    checks,
    choice,
    classes,
    credits,
    hive,
    hub_cache,
    media_folders,
    named,
    not_data,
    own_output,
    saved,
    splits,
    strays,
    tables,
)
from reshard.discovery.expand import expand_all
from reshard.discovery.tree import Candidate, Notes, Tree
from reshard.errors import DataError, UsageError
from reshard.model.catalog import LeftOut, Listing, SourceFile
from reshard.model.formats import CAPTIONED_MEDIA, MEDIA_FILES
from reshard.model.media import LABEL, as_text
from reshard.model.options import Inputs, Options
from reshard.storage import Entry, is_compressed_member, is_in_compressed_tar, show

__all__ = ["discover", "snapshot"]


def discover(inputs: Inputs, options: Options) -> Listing:
    """List the sources. Refusals are raised; damage and warnings are the listing's findings."""
    if not inputs.sources:
        raise UsageError("No source was given.", "Name a file, folder, glob or URL.")
    every: list[Candidate] = []
    one = partial(_listing, job=options, every=every)
    listing = named.discover_each(inputs, options, one) if options.sources else one(inputs, options)
    checks.refuse_duplicates(every)
    own_output.refuse_unlike_tokenizers(listing.earlier)
    return replace(listing, findings=(*listing.findings, *splits.unread_folders(every)))


def snapshot(inputs: Inputs) -> int:
    """Return a number that changes, within this process, when any file of the sources does.

    It takes a fifth of the time of `discover`, since it does not ask which files are data.
    """
    return hash(tuple(frozenset(tree.files.values()) for tree in expand_all(inputs.sources)))


def _listing(inputs: Inputs, options: Options, job: Options, every: list[Candidate]) -> Listing:
    """List a named source, or else all of the job's sources, and add the files to `every`."""
    notes, trees = Notes(), expand_all(inputs.sources)
    for tree in trees:
        tree.is_one_of_named = len(job.sources) > 1
        hub_cache.keep_one_snapshot(tree, notes)
    archives.open_archives(trees, options, notes)
    for tree in trees:
        choice.drop_excluded_folders(tree, options, notes)
    tables.refuse_tables(trees)
    media_folders.recognise(trees, options)
    cards: list[card.Card] = []
    origins = tuple(map(credits.origin_of, trees))
    found = [file for tree in trees for file in _data_files(tree, cards, options, notes)]
    if options.config is not None and not any(each.config for each in cards):
        raise UsageError(
            f"--config {options.config} was given, but no dataset card in the source has configs.",
            "Give the folder that holds README.md, or choose files with --include.",
        )
    files = choice.included(found, options, notes)
    if options.format == "text":
        files = not_data.with_documents(files, trees, options, notes)
    if job.include != options.include:  # A named source's own patterns narrow those of the job.
        files = choice.included(files, job, notes)
    checks.refuse_parts(files)
    files = strays.without_strays(files, options, notes)
    checks.refuse_xml(files, options)
    not_data.warn_of_doubtful_texts(files, options, notes)
    if options.label_from not in (None, "none"):  # Their folders and names are as those of media.
        splits.assign_in_classes([file for file in files if not file.role], notes)
    files = media_folders.with_splits(found, files, notes)
    files = classes.assign(files, options, notes)
    splits.warn_of_defaults(files, notes)
    splits.warn_of_differences(files, notes)
    files = choice.first_few(files, options.max_files, notes)
    checks.warn_of_gaps(found, files, notes)
    checks.warn_of_partial_splits(files, notes)
    files = checks.readable(files, notes, keep_lost=options.on_error == "skip")
    files = archives.with_damage(files, trees, notes)
    every += files
    files = media_folders.grouped(archives.in_readable_order(files, notes))
    if all(file.lost for file in files):
        _refuse_nothing(inputs, notes)
    renamed = splits.make_loadable(files, notes)
    notes.earlier += own_output.above(files)
    paths = {file.entry.path for file in files}
    has_captions = any(file.role == "media" and file.named_files for file in files)
    return Listing(
        files=tuple(_source_file(file, has_captions) for file in files),
        split_rule=splits.describe(files),
        left_out=tuple(LeftOut(*item) for item in notes.left_out.items()),
        findings=tuple(notes.findings),
        renamed_splits=renamed,
        origins=origins,
        earlier=tuple(output for output in notes.earlier if not paths.isdisjoint(output.shards)),
        saved_to_disk=any(file.saved_to_disk for file in files),
        cards=tuple(card.features_of(cards, files)),
    )


def _data_files(
    tree: Tree, cards: list[card.Card], options: Options, notes: Notes
) -> list[Candidate]:
    """Return the files of a source that may be data, and add its cards to `cards`."""
    if tree.source.content_hash or (tree.kind == "file" and not tree.several):
        return [Candidate(tree, path, entry) for path, entry in tree.files.items()]
    checks.warn_of_unfinished_jobs(tree, notes)
    # Each known layout, such as save_to_disk, removes its files from the tree before the next is
    # tried.
    files = own_output.take(tree, notes)
    own = card.find(tree, options.config, notes)
    cards += own
    files += saved.take(tree, notes)
    files += media_folders.take(tree, options, notes) if tree.media else []
    files += not_data.take_data(tree, notes)
    files.sort(key=lambda file: file.listed_by or file.path)
    for each in own:
        files = card.choose(each, each.config, files, options, notes) if each.config else files
    if tree.kind != "file":
        splits.assign_as_on_the_hub(files, folder="")
        splits.assign_as_on_the_hub(files, archives.wrapping_folder(tree, files))
    return files


def _source_file(file: Candidate, has_captions: bool) -> SourceFile:
    first, format_name, constants = file.entry, "", {}
    if is_group := file.role == "media":
        first = Entry(file.members[0].path, file.members[0].size, file.members[0].stamp)
        format_name = CAPTIONED_MEDIA if has_captions else MEDIA_FILES
    else:
        constants = hive.constants(file) | ({LABEL: as_text(file.label)} if file.label else {})
    return SourceFile(
        path=file.entry.path,
        name=file.name,
        size=max(0, file.entry.size),
        stamp=file.entry.stamp,
        split=file.split,
        root=_media_root(file),
        content_hash=file.tree.source.content_hash,
        constants=constants,
        members=file.members,
        media=file.tree.media if file.role else "",
        has_classes=bool(file.label),
        named_files=file.named_files,
        archives=media_folders.archives_beside(file) if file.role == "metadata" else (),
        is_compressed_member=is_in_compressed_tar(first)
        if is_group
        else is_compressed_member(first),
        format=format_name,
        xxh3_128=file.xxh3_128,
        listed=file.listed,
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
