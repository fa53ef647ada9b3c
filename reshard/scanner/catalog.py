"""Building the catalog."""

import re
from collections.abc import Iterator
from dataclasses import replace

from reshard.caching.cache import Cache
from reshard.errors import DataError, Finding
from reshard.model.catalog import Catalog, Listing, SourceFile
from reshard.model.columns import Columns
from reshard.model.history import StepCount
from reshard.model.options import Needs, Options
from reshard.model.schema import DataType, Schemas, struct
from reshard.model.selection import without_idle_needs
from reshard.model.units import counted
from reshard.scanner.copies import with_copies
from reshard.scanner.damage import damage_findings, missing_columns, with_rejects
from reshard.scanner.media_types import unnamed_media
from reshard.scanner.parallel_lines import parallel_lines
from reshard.scanner.parts import Survey, survey
from reshard.scanner.schema import resolve_schemas

_NO_SCHEMAS = Schemas(struct({}), struct({}))


def build_catalog(
    listing: Listing, options: Options, cache: Cache, depth: str, shares: int = 0
) -> Catalog:
    """Damage and refused types are findings, so that one run lists them all.

    At the depth `guess`, types that files do not declare may come from samples, where the options
    allow it and the samples agree. The counts and sizes are the same at every depth.
    If the rows will be read again, `shares` is the number of tasks that should share that work.
    """
    named_media = next((file.media for file in listing.files if file.is_metadata), "")
    # The media that a row names decide its split, even if they are not to be written.
    all_columns = options.needs.all_columns or any(file.spans_splits for file in listing.files)
    needs = replace(options.needs, named_media=named_media, all_columns=all_columns)
    options = replace(options, needs=needs)
    if options.on_error == "skip":
        depth = "deep"
    elif depth == "guess" and (listing.cards or _needs_every_row(options) or cache.folders.shared):
        depth = "plan"
    # Tasks get these files, and have no use for the list of all the media beside a metadata file.
    listed = [f.but(named_files=()) if f.named_files else f for f in listing.files]
    options = without_idle_needs(options, listed)
    listed = with_copies(listed, options, cache, shares) if shares else listed
    found = survey(listed, options, depth, cache, bool(listing.cards))
    if found.first_unparsed and not _is_sound_guess(found, options):
        found = survey(listed, options, "plan", cache, bool(listing.cards))
    schemas, names, remarks = _schemas(found, listing, options, cache)
    least = max(1, _fixed_bytes(schemas.output))
    files = [
        _padded(s.file, least).but(has_media_paths=s.external_media or s.file.is_metadata)
        for s in found.files
    ]
    remarks += unnamed_media(listing.files, files, schemas.read)
    remarks += parallel_lines(found.files, options)
    without_blocks = (
        file.but(blocks=(), copy=None, named_files=source.named_files)
        for file, source in zip(files, listing.files, strict=True)
    )
    splits: dict[str, list[SourceFile]] = {}
    for file in sorted(files, key=lambda file: file.split != "train"):
        splits.setdefault(file.split, []).append(file)
    tallies = [(sum(b.records for b in f.blocks), sum(b.rejected for b in f.blocks)) for f in files]
    read, rejected = map(sum, zip(*tallies, strict=True))
    findings = [*damage_findings(listing, found.files, options), *remarks, *found.notes]
    catalog = Catalog(
        splits={name: tuple(own) for name, own in splits.items()},
        schemas=schemas,
        listing=replace(listing, files=tuple(without_blocks)),
        options=options,
        tallies=tuple(tallies),
        damaged=tuple(
            file.but(blocks=blocks)
            for file in files
            if (blocks := tuple(block for block in file.blocks if block.rejected))
        ),
        findings=(*findings, *missing_columns(found, options)),
        source_columns=tuple(names),
        counts=(StepCount("read", read, read - rejected, rejected),),
    )
    return without_empty_splits(with_rejects(catalog, ()))


def without_empty_splits(catalog: Catalog) -> Catalog:
    filled = {name: files for name, files in catalog.splits.items() if any(f.rows for f in files)}
    empty = [name for name in catalog.splits if name not in filled]
    findings = () if errors_of(catalog) else _emptiness(empty, bool(filled), catalog)
    return replace(catalog, splits=filled, findings=(*catalog.findings, *findings))


def errors_of(catalog: Catalog) -> list[Finding]:
    return [finding for finding in catalog.findings if finding.severity == "error"]


def _needs_every_row(options: Options) -> bool:
    """Return whether the options or the steps go by the columns, which only a full scan knows."""
    has_steps = options.needs != Needs() or options.balance != "rows"
    return bool(has_steps or options.types or options.rename or not Columns(options).keeps_all)


def _is_sound_guess(found: Survey, options: Options) -> bool:
    """Whether a full scan would find the same schema, given that every row then fits it."""
    if any(f.damage or f.first_rejects or f.type or f.file.constants for f in found.files):
        return False
    assert found.first_unparsed
    settled = all(summary.is_settled(found.first_unparsed) for summary in found.summaries.values())
    return settled and not missing_columns(found, options)


def _schemas(
    found: Survey, listing: Listing, options: Options, cache: Cache
) -> tuple[Schemas, list[str], list[Finding]]:
    if not any(scanned.file.rows for scanned in found.files):
        return _NO_SCHEMAS, [], []
    try:
        return resolve_schemas(found, listing.cards, options, cache)
    except DataError as error:
        return _NO_SCHEMAS, [], list(error.findings)


def _fixed_bytes(kind: DataType) -> int:
    """What a row takes even when it is null."""
    if kind.item:
        return kind.length * _fixed_bytes(kind.item) if kind.length else 4
    if kind.name == "struct":
        return sum(_fixed_bytes(child) for _, child in kind.fields)
    if bits := re.match(r"(?:u?int|float|date|time|decimal)(\d+)", kind.name):
        return int(bits[1]) // 8
    return {"null": 0, "bool": 0}.get(kind.name, 8 if "[" in kind.name else 4)


def _padded(file: SourceFile, least: int) -> SourceFile:
    """Count the columns that the file lacks, and those made from its path."""
    extra = sum(len(value or "") + 4 for value in file.constants.values())
    if not extra and all(block.bytes >= block.rows * least for block in file.blocks):
        return file
    return file.but(blocks=tuple(block.padded(extra, least) for block in file.blocks))


def _emptiness(empty: list[str], has_rows: bool, catalog: Catalog) -> Iterator[Finding]:
    if not has_rows:
        fix = "Check the source, and any --include or --exclude."
        if any(rows for rows, _ in catalog.tallies):
            fix = _what_drops_rows(catalog)
        yield Finding("empty-file", "error", "There are no rows to write.", fix)
        return
    for name in empty:
        files = zip(catalog.listing.files, catalog.tallies, strict=True)
        if read := sum(rows for file, (rows, _) in files if file.split == name):
            message = f"The split {name} is left out: none of its {counted(read, 'row')} remains."
            fix = _what_drops_rows(catalog)
        else:
            message, fix = f"The split {name} has no rows, so it is left out.", "Check its files."
        yield Finding("empty-file", "warning", message, fix)


def _what_drops_rows(catalog: Catalog) -> str:
    steps = dict.fromkeys(count.step for count in catalog.counts if catalog.removed_by(count.step))
    causes = [f"--{step.replace(' ', '-')}" for step in steps]
    if "max tokens" in steps and any(file.format == "text" for file in catalog.listing.files):
        causes.append("--sample-by")
    if catalog.rejected:
        causes.append("the bad rows")
    return f"To keep some, check {' and '.join(causes) or 'the options that leave out rows'}."
