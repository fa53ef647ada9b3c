"""The named sources of `--mix` or a spec. Each is listed by itself, with its own options."""

from collections.abc import Callable
from dataclasses import replace

from reshard.errors import UsageError
from reshard.model.catalog import Listing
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
        parts[settings.name] = discover(Inputs(own), options.of_source(settings))
    files = [
        file.but(name=f"{name}/{file.name}", source=name)
        for name, part in parts.items()
        for file in part.files
    ]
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
