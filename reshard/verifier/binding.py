"""Finding an output's sources again, wherever they lie, and reading them as its manifest says."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

import pyarrow as pa

from reshard.columnar.conform import conform
from reshard.columnar.types import to_arrow
from reshard.discovery import discover
from reshard.engine.rows import Context, Rows
from reshard.engine.step import ColumnStep, replaced_by, settings_of, step_from
from reshard.errors import Finding, VerificationError
from reshard.model.catalog import Catalog, Listing, SourceFile
from reshard.model.columns import Columns
from reshard.model.frozen import frozen
from reshard.model.history import StepCount
from reshard.model.manifest import Manifest, SourceRecord
from reshard.model.options import Inputs
from reshard.model.record import Sized, source_changes
from reshard.model.schema import DataType, struct
from reshard.model.units import listed
from reshard.output.identity import versions

S = TypeVar("S", bound=Sized)

_MATCH_KEYS: tuple[Callable[[Sized], object], ...] = (
    lambda file: (file.name, file.size),
    lambda file: (_base_name(file), file.size),
    lambda file: file.name,
    lambda file: _base_name(file),
)


def sources_of(manifest: Manifest, inputs: Inputs) -> Listing:
    """List the files, in the splits and the order that they had when they were converted."""
    options = manifest.options
    if manifest.named_splits:  # The conversion used --split, and so detected no splits.
        first = manifest.sources[0].split
        named = tuple(replace(source, split=source.split or first) for source in inputs.sources)
        inputs, options = replace(inputs, sources=named), replace(options, max_files=None)
    listing = discover(inputs, options)
    pairs = paired(manifest.sources, listing.files)
    has_others = len(listing.files) > len(pairs) and not manifest.options.max_files
    if len(pairs) < len(manifest.sources) or has_others:
        return listing
    files = (pairs[s.name].but(name=s.name, split=s.split) for s in manifest.sources)
    return replace(listing, files=tuple(files))


@frozen
class RecordedTypes(ColumnStep):
    """It gives columns the types that another release chose, if those hold the values."""

    uses_origin = False

    columns: DataType

    def compute(self, rows: Rows, context: Context) -> Rows:
        for name, kind in self.columns.fields:
            try:
                rows = rows.with_column(name, conform(rows.batch[name], to_arrow(kind)))
            except pa.ArrowException:
                message = f"`{name}` now has values that the output's {kind} cannot hold."
                raise VerificationError(message, code="schema-drift", column=name) from None
        return rows


def with_recorded_schema(manifest: Manifest, catalog: Catalog) -> tuple[Catalog, list[Finding]]:
    """Read the sources with the manifest's schema, which other versions may infer differently.

    Sources that have visibly changed keep their own schema, so that the change is reported.
    """
    if manifest.versions == versions(manifest.options):
        return catalog, []
    schemas, columns = catalog.schemas, Columns(manifest.options)
    inferred, recorded = schemas.output.columns, manifest.schema.columns
    has_changed = source_changes(manifest.sources, catalog.listing.files)
    if schemas.output == manifest.schema or has_changed or recorded.keys() - inferred.keys():
        return catalog, []
    changed = {name for name, kind in inferred.items() if kind != recorded.get(name)}
    steps = [step_from(settings) for settings in catalog.steps]
    reads = [step.reads() for step in steps]
    used = set(replaced_by(steps))
    used |= (
        set(inferred) if None in reads else columns.columns_in(n for r in reads for n in r or ())
    )
    # The steps were prepared for today's types, so what they use is cast only after them.
    if late := {name: recorded[name] for name in recorded if name in changed & used}:
        rows = catalog.counts[-1].rows_out
        catalog = replace(
            catalog,
            steps=(*catalog.steps, settings_of(RecordedTypes(struct(late)))),
            counts=(*catalog.counts, StepCount("", rows, rows)),
        )

    def retyped(schema: DataType, rename: Callable[[str], str]) -> DataType:
        # A column that is read as another type than it is written as keeps the type it is read as.
        return struct(
            {
                name: recorded.get(rename(name), kind)
                if kind == inferred.get(rename(name)) and rename(name) not in late
                else kind
                for name, kind in schema.fields
            }
        )

    read = retyped(schemas.read, str)
    parsing = {
        name: replace(each, type=retyped(each.type, columns.renamed))
        for name, each in schemas.parsing.items()
    }
    schemas = replace(schemas, read=read, parsing=parsing, output=manifest.schema)
    names = [f"`{name}`" for name in inferred if name in changed]
    message = (
        f"A new conversion would treat {listed(names) or 'the order of columns'} differently. "
        "The sources were read with the schema that the manifest records."
    )
    return replace(catalog, schemas=schemas), [Finding("recorded-schema", "note", message)]


def paired(records: Sequence[SourceRecord], files: Sequence[SourceFile]) -> dict[str, SourceFile]:
    """Match the manifest's sources to files.

    A file's name depends on how its source is given, so exact names are tried first and then looser
    matches.
    """
    pairs: dict[str, SourceFile] = {}
    for match_key in _MATCH_KEYS:
        taken = {file.name for file in pairs.values()}
        free = _grouped((file for file in files if file.name not in taken), match_key)
        wanted = _grouped((record for record in records if record.name not in pairs), match_key)
        for key, own in wanted.items():
            if len(own) == len(free[key]):
                pairs.update(zip((record.name for record in own), free[key], strict=True))
    return pairs


def _grouped(items: Iterable[S], match_key: Callable[[Sized], object]) -> dict[object, list[S]]:
    groups: dict[object, list[S]] = defaultdict(list)
    for item in items:
        groups[match_key(item)].append(item)
    return groups


def _base_name(file: Sized) -> str:
    """Return the name without its folders or the number that tells two equal names apart."""
    return re.sub(r"~\d+$", "", file.name.rpartition("/")[2])
