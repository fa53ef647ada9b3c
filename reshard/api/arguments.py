"""From a command's arguments to checked inputs, options and a runtime."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches
from itertools import count
from typing import Any

from reshard import storage
from reshard.api.spec import NamedSource, Spec, read_spec
from reshard.discovery.local_patterns import with_relative_patterns
from reshard.errors import UsageError
from reshard.model import option_kinds as kinds
from reshard.model import serial, shell
from reshard.model.actions import Actions
from reshard.model.declarations import Option, declared_in
from reshard.model.formats import without_data_suffixes
from reshard.model.in_memory import PLACE, InMemory, is_spooled
from reshard.model.options import Call, Inputs, Options, Runtime, Source, SourceSettings, options_of
from reshard.model.record import option_changes, summary
from reshard.output.location import loadable_name
from reshard.steps.order import identified, steps_for
from reshard.steps.select.curation_settings import check_curation

CACHE_VARIABLE = "RESHARD_CACHE"


def with_hashes(call: Call) -> Call:
    """Add the hashes of the code and data that the steps take from outside."""
    return replace(call, options=identified(call.options, call.inputs))


def with_stored(call: Call, options: Options, origin: str) -> Call:
    """Take the options of a plan or a manifest, if what was given again is still the same."""
    given = replace(options, sources=call.options.sources or options.sources)
    if changes := option_changes(options, identified(given, call.inputs)):
        message = f"These are not the inputs that {origin} was made with: {summary(changes)}."
        raise UsageError(message, "Give the same ones as then.", code="source-changed")
    return replace(call, options=options)


def parse(command: str, sources: Any, keywords: Mapping[str, Any]) -> Call:
    """Check a command's arguments. A keyword that is None keeps its default."""
    known = {option.keyword: option for option in options_of(command)}
    for name in keywords.keys() - known.keys():
        hint = "".join(f"Did you mean {close}?" for close in get_close_matches(name, known, 1))
        raise UsageError(
            f"This command has no option {name}.", hint or f"See help(reshard.{command})."
        )
    values = {
        known[k].field: known[k].kind(v, known[k].flag)
        for k, v in keywords.items()
        if v is not None
    }
    paths = values.get("against", ()) if sources is None else kinds.sources(sources, "SOURCE")
    spec = read_spec(values["spec"]) if "spec" in values else Spec()
    if paths or values.keys() & {"sources", "weighted"}:  # These take the place of the spec's.
        spec = Spec({k: v for k, v in spec.values.items() if k not in ("sources", "weighted")})
    # `verify` has no --split, but needs the sources that a spec gives with `split`.
    taken = {"sources", *(option.field for option in known.values())}
    values = {name: value for name, value in spec.values.items() if name in taken} | values
    if "cache" in known and (folder := os.environ.get(CACHE_VARIABLE)):
        values.setdefault("cache", folder)
    values |= _sources(paths or spec.paths, spec.named, values)
    settings = values.pop("settings")
    if command == "scan":  # It reports on the sources as they are.
        settings = tuple(replace(source, weight=None) for source in settings)
    if values.get("total") or any(source.weight for source in settings):
        values["shuffle"] = True
    _refuse_contradictions(options := replace(_built(Options, values), sources=settings))
    inputs = replace(_built(Inputs, values), by_source=values["by_source"])
    check_curation(options, inputs)
    options = with_relative_patterns(options, inputs)
    return Call(inputs, options, _built(Runtime, values), _built(Actions, values), tuple(values))


def _built(owner: Any, values: dict[str, Any]) -> Any:
    given = (option for option in declared_in(owner) if option.field in values)
    return owner(**{option.field: _resolved(option, values[option.field]) for option in given})


def _sources(
    paths: tuple[str, ...], named: dict[str, NamedSource], values: dict[str, Any]
) -> dict[str, Any]:
    """Return every source's location, and the settings and inputs of those that have names."""
    plain = [
        *(Source(path, path.split_name if isinstance(path, InMemory) else None) for path in paths),
        *(Source(path, split) for split, path in values.get("sources", ())),
    ]
    if [bool(plain), bool(named), bool(values.get("weighted"))].count(True) > 1:
        raise UsageError(
            "Other sources cannot be given beside --mix, or beside a spec that lists sources.",
            "Give each source a weight with --mix, or list them all under sources in a spec.",
        )
    for path, weight in values.get("weighted", ()):
        name = source_name(path)
        unique = (f"{name}~{number}" if number > 1 else name for number in count(1))
        named = {**named, next(n for n in unique if n not in named): NamedSource((path,), weight)}
    own = [option.field for option in declared_in(Options)]
    return {
        "sources": (*plain, *(Source(p, name=k) for k, v in named.items() for p in v.paths)),
        "by_source": {name: _built(Inputs, source.values) for name, source in named.items()},
        "settings": tuple(
            SourceSettings(
                name,
                each.weight,
                each.split,
                json.loads(serial.encode({k: each.values[k] for k in own if k in each.values})),
            )
            for name, each in named.items()
        ),
    }


def _resolved(option: Option, value: Any) -> Any:
    return storage.store_for(value).resolve(value) if option.is_resolved else value


def _refuse_contradictions(options: Options) -> None:
    steps_for(options)  # Each step refuses the options that it cannot go with.
    if options.balance != "rows" and (options.batch_size or options.remainder == "hold-out"):
        other = "--batch-size" if options.batch_size else "--remainder hold-out"
        raise UsageError(
            f"--balance {options.balance} cannot go with {other}: equal steps need equal row "
            "counts, and balanced shards have unequal ones.",
            f"Use --balance if the loader packs sequences, and {other} if it batches rows.",
        )
    if options.validation_key and not isinstance(options.validation, float):
        raise UsageError(
            "--validation-key moves whole groups of rows, so it needs a fraction and not a count.",
            "Give one, as in --validation 0.001.",
        )
    if options.stratify and not options.validation:
        raise UsageError("--stratify needs --validation.", "Add it, as in --validation 0.1.")
    if options.stratify and options.validation_key:
        raise UsageError(
            "--stratify puts each value in both splits, and --validation-key keeps each in one.",
            "Use one of them.",
        )
    if options.mix_by and not (options.mix or options.total):
        raise UsageError("--mix-by is a setting of --mix and --total.", "Add --mix or --total.")
    if options.drop_last and not options.batch_size:
        raise UsageError("--drop-last needs a batch size.", "Add --batch-size B, per GPU.")
    if options.batch_size and not options.target_gpus:
        require_topology(options)


def require_sources(inputs: Inputs) -> None:
    if not inputs.sources:
        raise UsageError("No source was given.", "Name a file, folder, glob or URL.")


def require_topology(options: Options) -> None:
    if not options.target_gpus:
        fix = "Give the number of GPUs that will train on it, as in --target-gpus 8 --workers 16."
        raise UsageError("--target-gpus is required.", fix)


def default_output(inputs: Inputs) -> str:
    name = _base_name(inputs.spec or inputs.sources[0].location)
    return loadable_name(re.sub(r"\.ya?ml$", "", name), "-resharded")


def source_name(location: str) -> str:
    """A file such as `gsm8k/train.jsonl` is named after its folder."""
    name = _base_name(location)
    return _base_name(f"{location}/..") if name == "train" and "://" not in location else name


def _base_name(given: str) -> str:
    if given == PLACE:
        return "dataset"
    location = storage.store_for(given).resolve(given)
    steps = (
        storage.show(location).split("/") if storage.is_remote(location) else location.split("/")
    )
    is_glob = not os.path.exists(location)
    name = next(
        (s for s in reversed(steps) if s and not (is_glob and re.search(r"[*?[]", s))), "data"
    )
    return without_data_suffixes(name)


def convert_command(inputs: Inputs, options: Options) -> str:
    """Return the command that converts these sources with these options."""
    places = [inputs.tokenizer, *(source.location for source in inputs.sources)]
    if PLACE in places or any(map(is_spooled, inputs.benchmarks)):
        return _convert_call(options)
    unnamed = [source for source in inputs.sources if not source.name]
    paths = [_shown(source.location) for source in unnamed if not source.split]
    # A flag would take the place of the spec's benchmarks, and lose their options.
    has_options = any(isinstance(place, kinds.BenchmarkLocation) for place in inputs.benchmarks)
    flagged: dict[str, Any] = {
        "sources": tuple((source.split, source.location) for source in unnamed if source.split),
        "benchmarks": () if has_options else inputs.benchmarks,
        "functions": tuple(map(_spelt, inputs.functions)),
        "filters": tuple(map(_spelt, inputs.filters)),
    }
    flags = [*shell.flags_of(replace(inputs, **flagged), _shown), *shell.flags_of(options)]
    paths = [f"./{path}" if path.startswith("-") else path for path in paths]
    return shell.command("reshard", "convert", *paths, *flags)


def _convert_call(options: Options) -> str:
    """Spell the call in Python, since no command can name data in memory."""
    keywords = ["..."]
    for option in declared_in(Options):
        if (value := getattr(options, option.field)) != option.default:
            words = [value] if isinstance(value, (int, float)) else option.kind.write(value)
            keywords.append(f"{option.keyword}={words if words[1:] else words[0]!r}")
    return f"reshard.convert({', '.join(keywords)})"


def _shown(location: str) -> str:
    return storage.show(location) if storage.is_remote(location) else location


def _spelt(function: object) -> str:
    return function if isinstance(function, str) else "FILE.py:FUNCTION"
