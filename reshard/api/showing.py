"""show."""

import posixpath
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa
from typing_extensions import Unpack

from reshard import storage
from reshard.api import arguments
from reshard.api.describing import described
from reshard.api.keywords import ShowKeywords, Sources
from reshard.api.results import ShowResult
from reshard.api.running import called
from reshard.api.showing_dropped import dropped_rows
from reshard.api.spooling import spooled
from reshard.discovery import discover
from reshard.discovery.own_output import manifest_at
from reshard.errors import Finding, UsageError, VerificationError
from reshard.model import loading
from reshard.model.actions import Actions
from reshard.model.columns import unknown_column
from reshard.model.declarations import STEP, declared_in
from reshard.model.options import Call
from reshard.model.packing import INPUT_IDS, LABELS, LOSS_MASKS, SEQ_LENGTHS
from reshard.model.row_origins import origin_columns
from reshard.model.schema import DataType
from reshard.model.units import listed
from reshard.output import location
from reshard.output.folder import OutputFolder, files_of
from reshard.output.tokenizer_copy import load_tokenizer
from reshard.planner.stream import require_known_order
from reshard.preview import at_step, cells, figures
from reshard.preview.datasets import Output, Previewed, SampledSource, count_files
from reshard.recipes.scripts import recipe_named
from reshard.reports import overview
from reshard.reports.card_prose import sole_credit
from reshard.reports.job import findings_of, job_of
from reshard.reports.page import render_page
from reshard.reports.records import ShownSplit

ROWS, PAGE_ROWS = 3, 12  # The rows that are shown unless the user says how many.
# Each of these fields has `show` do something else, for which it needs an output. Beside it stand
# the fields that it has no use for.
_MODES = {
    "step": ("n", "count", "html", "recipe", "dropped"),
    "dropped": ("count", "html", "recipe", "shown_split"),
    "recipe": ("count", "html"),
}


@described
def show(path: Sources, **keywords: Unpack[ShowKeywords]) -> ShowResult:
    """Say what an output or a source holds, and return its first rows.

    Of a large source only a sample is read, and the result says which figures are estimates.
    """
    with called("show", path, keywords) as given, spooled(given) as call:
        arguments.require_sources(call.inputs)
        actions, data = call.actions, _opened(call)
        result = _of_output(data) if isinstance(data, Output) else _of_source(data, given)
        _refuse_contradictions(call, isinstance(data, Output))
        if isinstance(data, Output) and actions.dropped:
            return replace(result, dropped=dropped_rows(data, actions.dropped, call))
        if isinstance(data, Output) and actions.recipe:
            place = location.for_recipe(data.folder)
            return replace(result, recipe=recipe_named(actions.recipe, data.manifest, place))
        kinds, splits = _columns(data, call), _splits(data, actions)
        result = replace(result, split=loading.training_split(splits))
        if isinstance(data, Output) and actions.step is not None:
            return _with_step(result, data, kinds, actions.step, actions)
        if actions.count:
            result = replace(result, counts=figures.count_values(data, actions.count, splits))
        usual = PAGE_ROWS if actions.html else 0 if actions.count else ROWS
        count = usual if actions.n is None else actions.n
        first = data.first(result.split, _columns_to_read(data, kinds), count)
        result = _with_rows(result, data, kinds, list(_python_rows(first)))
        if actions.html:
            result = replace(
                result,
                histograms=tuple(figures.histograms(data, result.split, kinds)),
                class_balances=tuple(figures.class_balances(data, splits, actions.count)),
                html=storage.show(actions.html),
            )
            _write_page(result, actions.html, data)
    return result


def _opened(call: Call) -> Previewed:
    if len(call.inputs.sources) == 1:
        folder = OutputFolder(call.inputs.sources[0].location)
        if manifest := manifest_at(folder.root):
            return Output(folder, manifest)
    options = replace(call.options, columns=()) if call.actions.count else call.options
    return SampledSource(discover(call.inputs, options), options, call.inputs.media_root)


def _of_output(data: Output) -> ShowResult:
    manifest, job = data.manifest, job_of(data.manifest)
    shares, basis = overview.source_shares(manifest)
    return ShowResult(
        findings=tuple(findings_of(manifest, job)),
        path=data.folder.shown,
        name=manifest.options.name
        or sole_credit(manifest).title
        or posixpath.basename(data.folder.root),
        is_output=True,
        splits={
            name: ShownSplit(s.rows, len(s.shards), sum(f.bytes for f in s.shards), s.tokens)
            for name, s in manifest.splits.items()
        },
        schema=data.schema.spelt_columns,
        tokens=overview.total_tokens(manifest),
        tokenizer=manifest.tokenizer.name if manifest.tokenizer else None,
        packing=manifest.packing,
        is_shuffled=manifest.is_shuffled,
        job=job,
        sources=shares,
        share_basis=basis,
        steps=overview.steps_of(manifest),
    )


def _of_source(data: SampledSource, call: Call) -> ShowResult:
    places = [source.location for source in call.inputs.sources]
    return ShowResult(
        findings=data.findings,
        path=listed([storage.show(place) for place in places], 3),
        name=listed([arguments.source_name(place) for place in places[:100]], 3),
        is_output=False,
        splits={
            name: ShownSplit(
                rows,
                count_files(data.files[name]),
                sum(file.size for file in data.files[name]),
                is_estimate=data.is_estimated(name),
            )
            for name, rows in data.rows.items()
        },
        schema=data.schema.spelt_columns,
    )


def _columns(data: Previewed, call: Call) -> dict[str, DataType]:
    kinds = data.schema.columns
    for name in (name for name in call.options.columns if name not in kinds):
        raise unknown_column("--columns", name, list(kinds))
    return {name: kinds[name] for name in call.options.columns or kinds}


def _splits(data: Previewed, actions: Actions) -> list[str]:
    if actions.shown_split and actions.shown_split not in data.rows:
        message = f"There is no split {actions.shown_split}."
        raise UsageError(message, f"Give --split one of these: {listed(list(data.rows), 20)}.")
    return [actions.shown_split] if actions.shown_split else list(data.rows)


def _refuse_contradictions(call: Call, is_output: bool) -> None:
    given = {option.field: option for option in declared_in(Actions) if option.field in call.given}
    for mode in (mode for mode in _MODES if mode in given):
        if not is_output:
            message = f"--{mode} needs an output of reshard, and this is a source."
            words = "--dropped --against SOURCE" if mode == "dropped" else f"--{mode} ..."
            raise UsageError(message, f"Convert it first, and run `reshard show OUT {words}`.")
        for other in (other for other in _MODES[mode] if other in given):
            message = f"--{mode} cannot go with {given[other].flag}, since it prints nothing else."
            raise UsageError(message, "Give one of them.")
    for option in given.values():
        if option.heading == STEP.title and "step" not in given:
            raise UsageError(f"{option.flag} is a setting of --step.", "Add --step N.")
    if call.actions.against and "dropped" not in given:
        raise UsageError("--against is a setting of --dropped here.", "Add --dropped.")


def _with_step(
    result: ShowResult, data: Output, kinds: dict[str, DataType], step: int, actions: Actions
) -> ShowResult:
    require_known_order("--step", data.folder.shown, data.manifest)
    shown, batches = at_step.batches_at(step, data.manifest, result.split, actions)
    places = [place for batch in batches for place in batch.places]
    rising, shards = sorted(set(places)), data.manifest.splits[result.split].shards
    found = at_step.rows_at(data.folder.root, shards, _columns_to_read(data, kinds), rising)
    rows = dict(zip(rising, _python_rows(found), strict=True))
    origins = tuple(origin_columns(data.schema))
    result = replace(result, step=shown, batches=batches, origin_columns=origins)
    return _with_rows(result, data, kinds, [rows[place] for place in places])


def _with_rows(
    result: ShowResult, data: Previewed, kinds: dict[str, DataType], rows: list[dict[str, Any]]
) -> ShowResult:
    decode, findings = None, result.findings
    if isinstance(data, Output) and INPUT_IDS in kinds and rows:
        try:
            tokenizer = load_tokenizer(data.folder, data.manifest)
            decode = tokenizer.decode if tokenizer else None
        except (UsageError, VerificationError) as error:
            why = error.findings[0]
            message = f"Token ids are shown as numbers. {why.message}"
            findings += (Finding(why.code, "note", message, why.fix),)
    return replace(
        result,
        findings=findings,
        rows=tuple({k: cells.whole(row[k], kind) for k, kind in kinds.items()} for row in rows),
        cells=tuple(
            dict(zip(kinds, cells.cells_of(row, kinds, decode), strict=True)) for row in rows
        ),
    )


def _columns_to_read(data: Previewed, kinds: dict[str, DataType]) -> list[str]:
    """Token ids are shown with the marks between their documents and on their trained spans."""
    marks = (SEQ_LENGTHS, LABELS, *LOSS_MASKS) if INPUT_IDS in kinds else ()
    return list(dict.fromkeys([*kinds, *(name for name in marks if name in data.schema.columns)]))


def _python_rows(batches: Iterable[pa.RecordBatch]) -> Iterator[dict[str, Any]]:
    for batch in batches:
        columns = map(cells.python_values, batch.columns)
        for row in zip(*columns, strict=True):
            yield dict(zip(batch.schema.names, row, strict=True))


def _write_page(result: ShowResult, target: str, data: Previewed) -> None:
    if isinstance(data, Output):
        paths = [data.folder.path(name) for name in files_of(data.manifest)]
    else:
        paths = [file.path for files in data.files.values() for file in files]
    store = storage.store_for(target)
    own = (storage.store_for(path).identity(path) for path in paths)
    if (entry := store.stat(target)) and (entry.is_folder or store.identity(target) in own):
        message = f"{storage.show(target)} is a folder, or a file of the dataset."
        raise UsageError(message, "Give --html a name such as report.html.")
    store.write(target, render_page(result))
