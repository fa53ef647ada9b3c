"""Finding the files of the sources that `--decontaminate` names, and telling when they change."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from reshard import storage
from reshard.caching.cache import Cache
from reshard.discovery import discover
from reshard.discovery.local_patterns import with_relative_patterns
from reshard.errors import DataError, Finding, ReshardError
from reshard.model import serial
from reshard.model.catalog import Catalog, Listing, SourceFile
from reshard.model.columns import unknown_column
from reshard.model.curation_options import Benchmark
from reshard.model.option_kinds import BenchmarkLocation
from reshard.model.options import Inputs, Options, Source
from reshard.model.tasks import Runner
from reshard.scanner.catalog import build_catalog
from reshard.scanner.damage import with_rejects
from reshard.storage.hashing import hash_file


def identity_of(location: str, recorded: Benchmark | None) -> Benchmark:
    """A benchmark that is given again with no options is read as it was `recorded`."""
    options = recorded.options if recorded else {}
    if isinstance(location, BenchmarkLocation):
        options = json.loads(serial.encode(location.options))
    with _explained(location):
        given = serial.from_plain(Options, options)
        own = with_relative_patterns(given, Inputs((Source(str(location), "train"),)))
        patterns = {"include": list(own.include), "exclude": list(own.exclude)}
        options = {name: patterns.get(name, value) for name, value in options.items()}
        return _identity(location, options)[0]


def catalog_of(location: str, identity: Benchmark, runner: Runner) -> Catalog:
    """Scan a benchmark. Its files get the names that they have in the log."""
    options = serial.from_plain(Options, identity.options)
    with _explained(location):
        found, listing = _identity(location, identity.options)
        if found != identity:
            raise storage.changed(storage.show(location))
        catalog = with_rejects(build_catalog(listing, options, Cache(runner), "plan"), ())
        _refuse_errors(catalog.findings)
        for name in (*options.columns, *options.drop_columns):
            if name not in catalog.source_columns:
                raise unknown_column("Its spec", name, list(catalog.source_columns))
    warnings = (
        replace(
            each,
            message=f"In the benchmark {identity.name}: {each.message}",
            fix=_own_fix(each.fix),
        )
        for each in catalog.findings
        if each.severity == "warning"
    )
    is_one = len(listing.files) == 1
    files = [
        file.but(name=identity.name if is_one else f"{identity.name}/{file.name}")
        for own in catalog.splits.values()
        for file in own
        if file.rows
    ]
    return replace(catalog, splits={"train": tuple(files)}, findings=tuple(warnings))


def _refuse_errors(findings: Sequence[Finding]) -> None:
    if errors := [finding for finding in findings if finding.severity == "error"]:
        raise DataError.of(errors)


def _identity(location: str, own: dict[str, Any]) -> tuple[Benchmark, Listing]:
    """The job's options for files and columns do not apply, and every split is read."""
    options = serial.from_plain(Options, own)
    listing = discover(Inputs((Source(str(location), "train"),)), options)
    _refuse_errors(listing.findings)
    files = listing.files
    paths = [path for file in files for path in _paths_of(file)]
    hashes = storage.side_by_side(lambda path: hash_file(path, lambda _: None), paths)
    if any(file.card_options for file in files):  # A card has a say in which rows there are.
        hashes = [serial.digest([hashes, [file.card_options for file in files]])]
    if len(paths) == 1:
        return Benchmark(files[0].name, hashes[0], own), listing
    name = storage.show(storage.store_for(location).resolve(location)).rstrip("/").split("/")[-1]
    return Benchmark(name, serial.digest([[file.name for file in files], hashes]), own), listing


def _paths_of(file: SourceFile) -> Iterator[str]:
    if not file.is_group:
        yield file.path
    for member in file.members:
        yield from (member.path, *(caption.path for _, caption in member.captions))


@contextmanager
def _explained(location: str) -> Iterator[None]:
    """Say that an error is about a benchmark, for which the usual advice may not hold."""
    try:
        yield
    except ReshardError as error:
        start = f"--decontaminate cannot use {storage.show(location)}: "
        findings = [
            replace(f, message=start + f.message, fix=_own_fix(f.fix)) for f in error.findings
        ]
        raise type(error).of(findings) from None


def _own_fix(fix: str) -> str:
    if "--" not in fix:
        return fix
    example = "`decontaminate: {path: test.csv, delimiter: ';'}`"
    return f"{fix} A benchmark takes such options in a spec, as in {example}."
