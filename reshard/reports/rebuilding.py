"""The command, and if need be the spec, that makes an output again.

Neither has an absolute path.
"""

from typing import Any

import yaml

from reshard.model import serial, shell
from reshard.model.curation_options import Benchmark
from reshard.model.declarations import Resource, declared_in
from reshard.model.manifest import Manifest
from reshard.model.options import Options, SourceSettings

SOURCE, SPEC = "SOURCE", "sources.yaml"
MOST_SOURCES = 50


def command(manifest: Manifest) -> str:
    options = manifest.options
    words = [
        word
        for keyword, names in _resources(options).items()
        if not _need_spec(names)
        for name in names
        for word in shell.with_value(f"--{keyword}", name)
    ]
    sources = _sources(manifest)
    if spec(manifest) and not _sources_need_spec(manifest):
        sources += ["--spec", SPEC]
    return shell.command(
        "reshard", "convert", *sources, "-o", "OUT", *words, *shell.flags_of(options)
    )


def spec(manifest: Manifest) -> str | None:
    """Return the content of `SPEC`, where flags cannot describe the sources or the benchmarks."""
    content: dict[str, Any] = {}
    if _sources_need_spec(manifest):
        content["sources"] = {
            each.name: _entry(each, manifest) for each in manifest.options.sources
        }
    content |= {k: v for k, v in _resources(manifest.options).items() if _need_spec(v)}
    return yaml.safe_dump(content, sort_keys=False, width=2**30).rstrip() if content else None


def files_of_places(manifest: Manifest) -> dict[str, list[str]]:
    """Map each word that stands for a source's path to the files that were read there.

    A source that is spelt by the name of its only file is left out.
    """
    places = {}
    if len(manifest.origins) <= MOST_SOURCES:
        for origin in manifest.origins:
            start = f"{origin.name}/" if origin.name else ""
            names = [
                s.name.removeprefix(start) for s in manifest.sources if s.name.startswith(start)
            ]
            if names:
                places[shell.path(origin.name) or SOURCE] = names
    return places


def _need_spec(resources: list[Any]) -> bool:
    return not all(isinstance(each, str) for each in resources)


def _sources_need_spec(manifest: Manifest) -> bool:
    return any(
        source.options or source.split or not source.weight or _paths(source, manifest)[1:]
        for source in manifest.options.sources
    )


def _sources(manifest: Manifest) -> list[str]:
    if _sources_need_spec(manifest):
        return ["--spec", SPEC]
    if named := manifest.options.sources:
        return [word for s in named for word in ("--mix", _weighted(s))]
    if not 0 < len(manifest.origins) <= MOST_SOURCES and not manifest.named_splits:
        return [SOURCE + ("..." if manifest.origins else "")]
    words = []
    for origin in manifest.origins:
        place = shell.path(origin.name) or SOURCE
        words += shell.with_value("--split", f"{origin.split}={place}") if origin.split else [place]
    return words


def _weighted(source: SourceSettings) -> str:
    return f"{shell.path(source.name)}={source.weight}".removesuffix(".0")


def _paths(source: SourceSettings, manifest: Manifest) -> list[str]:
    names = [origin.name for origin in manifest.origins]
    return [name for name in names if name.startswith(f"{source.name}/")] or [source.name]


def _entry(source: SourceSettings, manifest: Manifest) -> dict[str, Any]:
    paths, own = [*map(shell.path, _paths(source, manifest))], manifest.options.of_source(source)
    entry: dict[str, Any] = {"path": paths if paths[1:] else paths[0]}
    entry |= {key: value for key in ("weight", "split") if (value := getattr(source, key))}
    return entry | _keywords(source.options) | _resources(own)


def _keywords(stored: dict[str, Any]) -> dict[str, Any]:
    """Spell some stored fields of `Options` as a spec does."""
    options, keywords = serial.from_plain(Options, stored), {}
    for option in (option for option in declared_in(Options) if option.field in stored):
        value = stored[option.field]
        if option.value and isinstance(value, list) and any(isinstance(i, list) for i in value):
            value = option.kind.write(getattr(options, option.field))
        keywords[option.keyword] = value
    return keywords


def _resources(options: Options) -> dict[str, list[Any]]:
    """Return the names of the code and data that steps take from outside, by their keywords."""
    template = options.chat_template
    given = {
        "map": options.map,
        "filter": options.filter,
        "decontaminate": options.decontaminate,
        "after": options.after,
        "tokenize": [options.tokenize] if options.tokenize else [],
        "chat-template": [template] if template and template.name else [],
    }
    return {keyword: list(map(_spelt, own)) for keyword, own in given.items() if own}


def _spelt(resource: Resource) -> str | dict[str, Any]:
    if isinstance(resource, Benchmark) and resource.options:
        return {"path": resource.name, **_keywords(resource.options)}
    return resource.name
