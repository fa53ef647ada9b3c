"""The named sources of `--mix` or a spec. Each is listed by itself, with its own options."""

from collections.abc import Callable
from dataclasses import replace

from reshard import storage
from reshard.discovery.patterns import option_patterns
from reshard.errors import DataError, UsageError
from reshard.model.catalog import LeftOut, Listing, SourceFile
from reshard.model.options import Inputs, Options, Source
from reshard.model.units import listed


def discover_each(
    inputs: Inputs, options: Options, discover: Callable[[Inputs, Options], Listing]
) -> Listing:
    """List each named source.

    Every file's name starts with its source's name, so adding a source renames no other file.
    """
    parts = {}
    for settings, sources in zip(options.sources, _grouped(inputs, options), strict=True):
        own = tuple(replace(source, split=settings.split, name=settings.name) for source in sources)
        listing = discover(Inputs(own), options.of_source(settings))
        if "include" in settings.options and options.include:
            listing = _included(listing, settings.name, options.include)
        parts[settings.name] = listing
    files = [
        file.but(name=f"{name}/{file.name}", source=name)
        for name, part in parts.items()
        for file in part.files
    ]
    _refuse_shared_files(files)
    return Listing(
        files=tuple(files),
        split_rule=" and ".join(dict.fromkeys(part.split_rule for part in parts.values())),
        left_out=tuple(
            replace(each, name=f"{name}/{each.name}")
            for name, p in parts.items()
            for each in p.left_out
        ),
        findings=tuple(finding for part in parts.values() for finding in part.findings),
        findings_by_source={name: part.findings for name, part in parts.items()},
        renamed_splits={old: new for p in parts.values() for old, new in p.renamed_splits.items()},
        saved_to_disk=any(part.saved_to_disk for part in parts.values()),
        earlier=tuple(output for part in parts.values() for output in part.earlier),
        origins=tuple(
            replace(origin, name=f"{name}/{origin.name}".removesuffix("/"), split=None)
            for name, part in parts.items()
            for origin in part.origins
        ),
        cards=tuple(
            replace(card, files=tuple(f"{name}/{file}" for file in card.files))
            for name, part in parts.items()
            for card in part.cards
        ),
    )


def _grouped(inputs: Inputs, options: Options) -> list[list[Source]]:
    """Pair the locations with the names: by name, or else in order, as they may have moved."""
    groups: dict[object, list[Source]] = {}
    for index, source in enumerate(inputs.sources):
        groups.setdefault(source.name or index, []).append(source)
    names = [settings.name for settings in options.sources]
    if len(groups) != len(names):
        raise UsageError(
            f"This was made from the sources {listed(names)}, and {len(groups)} were given.",
            "Give the same --spec or --mix, or each of those sources in that order.",
        )
    return [groups[name] for name in names] if groups.keys() == {*names} else [*groups.values()]


def _included(listing: Listing, source: str, patterns: tuple[str, ...]) -> Listing:
    match = option_patterns(patterns).fullmatch
    files = tuple(f for f in listing.files if match(f.name) or match(f"/{source}/{f.name}"))
    kept = {file.name for file in files}
    left_out = (LeftOut(f.name, "not in --include") for f in listing.files if f.name not in kept)
    return replace(listing, files=files, left_out=(*listing.left_out, *left_out))


def _refuse_shared_files(files: list[SourceFile]) -> None:
    first: dict[tuple[str, str], SourceFile] = {}
    for file in files:
        # With its own name, since the Hub's cache links files of the same content to one blob.
        key = (storage.store_for(file.path).identity(file.path), file.path.rpartition("/")[2])
        if (other := first.setdefault(key, file)).source != file.source:
            path = storage.show(file.path)
            raise DataError(
                f"{path} is in both {other.source} and {file.source}, which would repeat its rows.",
                "Give sources that do not overlap, or leave it out of one with exclude.",
                code="duplicate-source",
                path=path,
            )
