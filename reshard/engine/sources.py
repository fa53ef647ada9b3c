"""Joining sources that a spec gives options of their own.

Each has been scanned and taken through its own steps. Their catalogs become one, in which those
steps come first and each applies to the files of its source alone.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby

import pyarrow as pa

from reshard import storage
from reshard.columnar.widen import Conflict, widen
from reshard.engine.merging import merged, with_type
from reshard.engine.rows import Context, Rows
from reshard.engine.step import ColumnStep, Step, settings_of, step_from
from reshard.errors import DataError, Finding, Severity, UsageError
from reshard.formats.base import first_line
from reshard.model.catalog import Catalog, Listing, SourceFile, SourceReading, StepSettings
from reshard.model.columns import Columns, unknown_column
from reshard.model.frozen import frozen
from reshard.model.history import StepCount
from reshard.model.options import Options
from reshard.model.schema import NULL, DataType, Schemas, struct
from reshard.model.selection import without_idle_needs
from reshard.model.units import listed
from reshard.scanner.catalog import errors_of


@frozen
class OfSource(Step):
    """A step that one source has to itself."""

    source: str
    step: StepSettings

    def affects(self, file: SourceFile) -> bool:
        return file.source == self.source

    def apply(self, batches: Iterator[Rows], context: Context) -> Iterator[Rows]:
        step, own_context = (
            step_from(self.step),
            Context(context.selection.of(self.source), context.report),
        )
        for is_own, run in groupby(batches, lambda rows: self.affects(rows.file)):
            stream = iter(run)
            yield from step.apply(stream, own_context) if is_own else stream


@frozen
class JoinSources(ColumnStep):
    """It gives the rows of every source the job's columns."""

    columns: DataType
    names: dict[str, dict[str, str]]  # For each source, its own name for each column that it has.
    is_for_chat: bool = False

    def compute(self, rows: Rows, context: Context) -> Rows:
        own, columns = self.names[rows.file.source], {}
        # A chat template would print the nulls with which a typed file pads its tool calls.
        is_padded = self.is_for_chat and not rows.file.format.startswith("json")
        for name, kind in self.columns.fields:
            values = rows.batch.column(own[name]) if name in own else pa.nulls(len(rows))
            try:
                columns[name] = with_type(values, kind, is_padded and bool(kind.item))
            except pa.ArrowInvalid as error:
                path = storage.show(rows.file.path)
                message = (
                    f"{path}: `{name}` has a value that {kind} cannot hold exactly "
                    f"({first_line(error)})."
                )
                raise DataError(message, _LINE_UP, code="schema-drift", path=path) from None
        return replace(rows, batch=pa.record_batch(columns) if columns else rows.batch.select([]))


_LINE_UP = "Give the sources one type with a CAST under add in the spec, or leave the column out."


def listing_of(source: str, listing: Listing) -> Listing:
    files = tuple(file for file in listing.files if file.source == source)
    cards = tuple(card for card in listing.cards if {f.name for f in files} & set(card.files))
    paths = {file.path for file in files}
    earlier = tuple(output for output in listing.earlier if not paths.isdisjoint(output.shards))
    findings = listing.findings_by_source[source]
    return replace(listing, files=files, cards=cards, findings=findings, earlier=earlier)


@contextmanager
def naming(source: str) -> Iterator[None]:
    """Have an error about options say whose options they are."""
    try:
        yield
    except UsageError as error:
        named = [replace(f, message=f"In the source {source}: {f.message}") for f in error.findings]
        raise UsageError.of(named) from error


def reading_options(own: Options, job: Options, needed: Iterable[str]) -> Options:
    """Return a source's options for the scan, which need not read what the job has no use for.

    The source hands on the `needed` columns unless it drops them by name.
    """
    job_columns = Columns(job)
    old_names = {
        name: [old for old, new in job.rename.items() if new == name]
        for name in job.rename.values()
    }

    def as_the_source_names(names: Iterable[str]) -> tuple[str, ...]:
        targets = map(job_columns.target, names)
        return tuple(name for target in targets for name in (target, *old_names.get(target, ())))

    passed_on = tuple(name for name in needed if name not in own.drop_columns)
    consulted = (*own.needs.columns, *passed_on)
    needs = replace(own.needs, is_one_of_several=True, columns=consulted, passed_on=passed_on)
    own = replace(own, compat=job.compat, chat=job.chat, needs=needs)
    if job.on_error == "skip" and own.max_errors == job.max_errors:
        own = replace(own, max_errors="100%")  # The job's limit is for all the sources together.
    if own.columns or job.needs.all_columns:
        return own
    consulted = as_the_source_names([*job.needs.columns, *job.needs.replaced])
    dropped = (name for name in as_the_source_names(job.drop_columns) if name not in consulted)
    chosen = (*as_the_source_names(job.columns), *consulted) if job.columns else ()
    return replace(own, columns=chosen, drop_columns=(*own.drop_columns, *dropped))


def joined(parts: dict[str, Catalog], listing: Listing, options: Options) -> Catalog:
    """`options` are the job's, as the readers would get them."""
    steps: list[StepSettings] = []
    splits, as_found = _Splits(), _Splits()
    for name, part in parts.items():
        splits.add(part.splits, len(steps))
        as_found.add(part.as_found or part.splits, len(steps))
        steps += (settings_of(OfSource(name, step)) for step in part.steps)
    # A finding that points to no file would not say which source it is about.
    findings = [
        finding
        if finding.path
        else replace(finding, message=f"In the source {name}: {finding.message}")
        for name, part in parts.items()
        for finding in part.findings
    ]
    is_sound = not any(map(errors_of, parts.values()))
    join = _join_step(parts, options, findings) if is_sound else JoinSources(struct({}), {})
    columns = Columns(options)
    output = struct({name: kind for name, kind in join.columns.fields if columns.is_kept(name)})
    names = (name for part in parts.values() for name in part.column_names(part.schemas.output))
    return Catalog(
        splits=splits.in_order(),
        schemas=Schemas(join.columns, output),
        listing=replace(listing, files=tuple(f for p in parts.values() for f in p.listing.files)),
        options=without_idle_needs(options, listing.files),
        tallies=tuple(tally for part in parts.values() for tally in part.tallies),
        findings=tuple(findings),
        source_columns=tuple(dict.fromkeys(map(columns.renamed, names))) if is_sound else (),
        steps=(*steps, settings_of(join)),
        counts=tuple(_counts(parts)),
        logs=tuple(log for part in parts.values() for log in part.logs),
        as_found=as_found.in_order() if any(part.as_found for part in parts.values()) else None,
        readings={name: SourceReading(part.options, part.schemas) for name, part in parts.items()},
    )


class _Splits(dict[str, list[SourceFile]]):
    def add(self, splits: dict[str, tuple[SourceFile, ...]], steps_before: int) -> None:
        for name, files in splits.items():
            self.setdefault(name, []).extend(
                file.but(steps_done=steps_before + file.steps_done, has_media_paths=False)
                for file in files
            )

    def in_order(self) -> dict[str, tuple[SourceFile, ...]]:
        """Train comes first, and in it the files that a layout holds out come last."""
        names = sorted(self, key=lambda name: name != "train")
        return {name: tuple(sorted(self[name], key=lambda f: f.is_remainder)) for name in names}


def _counts(parts: dict[str, Catalog]) -> Iterator[StepCount]:
    """Each count covers the rows of all the sources, so that one follows from another."""
    reading = [part.counts[0] for part in parts.values()]
    read, rows = sum(count.rows_in for count in reading), sum(count.rows_out for count in reading)
    yield StepCount("read", read, rows, read - rows)
    for name, part in parts.items():
        for count in part.counts[1:]:
            before, rows = rows, rows + count.rows_out - count.rows_in
            figures = {"source": name, **count.figures}
            yield replace(count, rows_in=before, rows_out=rows, figures=figures)
    yield StepCount(JoinSources.name, rows, rows)


def _join_step(parts: dict[str, Catalog], options: Options, findings: list[Finding]) -> JoinSources:
    columns, types, owners = Columns(options), dict[str, DataType](), dict[str, str]()
    names: dict[str, dict[str, str]] = {source: {} for source in parts}
    for source, part in parts.items():
        for own, kind in part.schemas.output.fields:
            if not columns.is_read(own):
                continue
            if names[source].setdefault(name := columns.renamed(own), own) != own:
                both = f"`{names[source][name]}` and `{own}`"
                message = f"{source} has both {both}, which --rename would make one column."
                raise DataError(message, "Choose another name.", code="schema-drift", column=own)
            types[name] = _merged(
                types.get(name, NULL), kind, name, (owners.setdefault(name, source), source)
            )
    every = list(dict.fromkeys(n for p in parts.values() for n in p.column_names(p.schemas.output)))
    paths = [path for path, _ in struct(types).walk()]
    for flag, given, real in (("--rename", options.rename, every), ("--type", columns.pins, paths)):
        for name in (name for name in given if name not in real):
            raise unknown_column(flag, name, real)
    findings += _differences(parts, struct(types), names, options)
    return JoinSources(struct(types), names, options.chat)


def _merged(one: DataType, other: DataType, name: str, sources: tuple[str, str]) -> DataType:
    """A label's names or a media type must agree. Other values fall back on JSON text."""
    kinds = (kind for column in (one, other) for _, kind in column.nodes())
    try:
        if any(kind.feature and kind.name != "json" for kind in kinds):
            return widen(one, other, name)
        return merged(one, other, name, ())
    except Conflict as conflict:
        message = (
            f"`{conflict.path}` is {conflict.one.in_full} in {sources[0]} and "
            f"{conflict.other.in_full} in {sources[1]}, and no one type holds both exactly."
        )
        raise DataError(message, _LINE_UP, code="schema-drift", column=conflict.path) from None


def _differences(
    parts: dict[str, Catalog], columns: DataType, names: dict[str, dict[str, str]], options: Options
) -> Iterator[Finding]:
    named = {*map(Columns(options).target, options.columns), *options.needs.columns}
    wanted = [name for name in columns.columns if name in named or Columns(options).is_kept(name)]
    for source, own in names.items():
        if lacking := [name for name in wanted if name not in own]:
            spelt = listed([f"`{name}`" for name in lacking])
            message = f"The source {source} has no {spelt}, so its rows have nulls there."
            fix = "If it has the values under other names, use rename or add for it in the spec."
            severity: Severity = "note" if named.isdisjoint(lacking) else "warning"
            yield Finding("missing-column", severity, message, fix, column=lacking[0])
    were_text = {
        path
        for source, own in names.items()
        for name, own_name in own.items()
        for path, kind in parts[source].schemas.output.columns[own_name].nodes(name)
        if kind.name == "json"
    }
    for path, kind in columns.walk():
        if kind.name == "json" and path not in were_text and path not in options.needs.replaced:
            message = (
                f"The sources differ in the type of `{path}`, so it is kept as exact JSON text."
            )
            severity = "note" if "[]" in path else "warning"
            yield Finding("mixed-types", severity, message, _LINE_UP, column=path)
