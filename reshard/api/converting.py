"""convert."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from threading import Timer

from typing_extensions import Unpack

from reshard.api import arguments
from reshard.api.describing import described
from reshard.api.keywords import ConvertKeywords, Sources
from reshard.api.results import ConvertResult
from reshard.api.running import called, judge, running
from reshard.api.spooling import has_data_in_memory, spooled
from reshard.discovery import discover
from reshard.errors import DataError, PlanError, ReshardError, UsageError
from reshard.model.catalog import Catalog, Listing
from reshard.model.declarations import declared_in
from reshard.model.manifest import Manifest
from reshard.model.options import Call, Options
from reshard.model.plan import Plan
from reshard.model.releases import made_by, release_to_install
from reshard.model.units import listed
from reshard.output import location, overlap, resume
from reshard.output.accounts import oversized
from reshard.output.commit import commit, require_movable
from reshard.output.conversion import Conversion, Staged
from reshard.output.folder import JOB, OutputFolder
from reshard.output.identity import local_snapshot, record_of
from reshard.output.plan_file import SavedPlan, load_plan
from reshard.planner import describe_fit, make_plan
from reshard.recipes.scripts import compile_recipes, fullest_recipe, recipes_for
from reshard.reports.card import render_card
from reshard.reports.job import packing_of_output


@described
def convert(sources: Sources | None = None, **keywords: Unpack[ConvertKeywords]) -> ConvertResult:
    """Write the shards, check each one, and publish them with a manifest and a dataset card.

    Calling it again continues an interrupted job. `plan` names a file that `plan` saved.
    """
    with called("convert", sources, keywords) as call:
        if not call.actions.plan:
            return _into_folder(arguments.with_hashes(call), None)
        saved = load_plan(call.actions.plan)
        with made_by(saved.release, "the plan"):
            return _into_folder(_with_plan(call, saved), saved)


def _into_folder(call: Call, saved: SavedPlan | None) -> ConvertResult:
    arguments.require_sources(call.inputs)
    arguments.require_topology(call.options)
    folder = OutputFolder(call.actions.output or arguments.default_output(call.inputs))
    location.refuse_unloadable(folder)
    overlap.refuse_inside(folder, call.inputs)
    overlap.refuse_other_places(call, folder)
    found = None if has_data_in_memory(call) else _sources(call, saved, folder)
    with folder.locked():
        if not found:
            folder.claim()  # A stream is not used up for an output that cannot take it.
        with spooled(call, folder) as call:
            return _convert(call, saved, folder, *(found or _sources(call, saved, folder)))


def _sources(
    call: Call, saved: SavedPlan | None, folder: OutputFolder
) -> tuple[Listing, int | None]:
    snapshot = local_snapshot(call.inputs)
    with _naming_release_of_output(call, folder):
        listing = discover(call.inputs, call.options)
    overlap.refuse_holding(folder, listing, call.inputs)
    if saved:
        saved.require_sources(listing)
    return listing, snapshot


@contextmanager
def _naming_release_of_output(call: Call, folder: OutputFolder) -> Iterator[None]:
    """Sources that are refused today may be those of an output that another release wrote."""
    try:
        yield
    except DataError as error:
        with suppress(ReshardError, OSError):  # The first error is the one to report.
            if not call.actions.overwrite and (manifest := resume.finished(folder)):
                error.findings += release_to_install(manifest.release, "the output")
        raise


def _with_plan(call: Call, saved: SavedPlan) -> Call:
    """Sources may be given again, since a plan does not keep a URL's signature."""
    given = [option for option in declared_in(Options) if option.field in call.given]
    ours, theirs = vars(call.options), vars(replace(saved.options))
    if changed := [option.flag for option in given if ours[option.field] != theirs[option.field]]:
        message = f"{listed(changed)} cannot be changed in a saved plan."
        raise UsageError(message, "Leave that out, or make a new plan.")
    # A plan is data, so no function that it may name is taken from it.
    own = {k: replace(v, functions=(), filters=()) for k, v in saved.inputs.by_source.items()}
    ours, theirs = vars(call.inputs), vars(replace(saved.inputs, by_source=own))
    places = ("sources", "media_root", "tokenizer", "benchmarks", "earlier_stages", "by_source")
    inputs = replace(call.inputs, **{name: ours[name] or theirs[name] for name in places})
    return arguments.with_stored(replace(call, inputs=inputs), saved.options, "the plan")


def _convert(
    call: Call,
    saved: SavedPlan | None,
    folder: OutputFolder,
    listing: Listing,
    snapshot: int | None,
) -> ConvertResult:
    record, overwrite = record_of(listing, call.options), call.actions.overwrite
    folder.claim()
    if not overwrite and (done := resume.finished(folder)):
        from reshard.api.rerunning import confirm_done  # A new job does without the verifier.

        notes = confirm_done(call, listing, record, folder, done)
        resume.tidy(folder, record)
        result = _result(folder, listing, done, None)
        return replace(result, findings=(*result.findings, *notes))
    require_movable(folder)
    resume.begin(folder, record, overwrite)
    with (
        _discarding(folder),
        running(call, listing, work=folder.path(JOB)) as runner,
        _warming_up(call),
    ):
        decide = partial(_decide, call, saved, folder)
        staged = Conversion(call, folder, listing, snapshot, record, runner, decide).stage()
        judge([*staged.findings, *oversized(staged.manifest)], call.actions.strict, kind=PlanError)
    # The user may have edited the card, or added a file, during the hours since the first look.
    commit(folder, folder.claim(), staged.manifest, staged.files, record.sources, render_card)
    resume.tidy(folder, record)
    return _result(folder, listing, staged.manifest, staged)


@contextmanager
def _warming_up(call: Call) -> Iterator[None]:
    """Load what the card and the report need while the workers are busy, and not after them."""

    def load() -> None:
        compile_recipes(has_ids=bool(call.options.tokenize or call.options.pack))
        if call.actions.progress:  # The command line will print a report.
            import_module("reshard.reports.terminal")
            import_module("reshard.reports.summaries")

    timer = Timer(0.3, load)  # Until then it would hold up the first tasks.
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()


@contextmanager
def _discarding(folder: OutputFolder) -> Iterator[None]:
    """A job that cannot go on as it is, or has nothing to go on from, leaves nothing behind."""
    try:
        yield
    except ReshardError as error:
        # A file that seems to have changed may only have been out of reach.
        code = error.findings[0].code
        is_final = isinstance(error, DataError) and code != "source-changed"
        is_refused = isinstance(error, (PlanError, UsageError)) and code != "missing-extra"
        kinds = ["receipts"] if is_refused else ["receipts", "scan"]
        if is_final or not any(resume.has_work(folder, kind) for kind in kinds):
            resume.discard(folder)
        raise


def _decide(call: Call, saved: SavedPlan | None, folder: OutputFolder, catalog: Catalog) -> Plan:
    judge(catalog.findings, strict=False)
    plan = saved.bound_to(catalog) if saved else make_plan(catalog, call.options)
    findings = [*catalog.findings, *plan.findings, *location.loading_warnings(folder)]
    judge(findings, call.actions.strict, kind=PlanError)
    return plan


def _result(
    folder: OutputFolder, listing: Listing, manifest: Manifest, staged: Staged | None
) -> ConvertResult:
    plan = staged.plan if staged else None
    findings = (*plan.catalog.findings, *plan.findings) if plan else ()
    findings += staged.findings if staged else ()
    recipes = recipes_for(manifest, location.for_recipe(folder))
    return ConvertResult(
        findings=(*findings, *location.loading_warnings(folder), *oversized(manifest)),
        output=folder.shown,
        splits=manifest.splits,
        left_out=listing.left_out,
        read_rows=manifest.read_rows,
        written_rows=manifest.written_rows,
        rejected_rows=manifest.rejected_rows,
        filtered_rows=manifest.filtered_rows,
        duplicate_rows=manifest.duplicate_rows,
        near_duplicate_rows=manifest.near_duplicate_rows,
        contaminated_rows=manifest.contaminated_rows,
        steps=manifest.steps,
        reuse=plan.catalog.reuse if plan else (),
        reused_shards=staged.reused if staged else len(manifest.shards),
        loader=describe_fit(plan.catalog, plan.options, plan) if plan else None,
        recipe=fullest_recipe(manifest, recipes),
        short_recipe=recipes["stream"],
        recipe_names=tuple(recipes),
        packing=packing_of_output(manifest),
        trainer_recipe=recipes.get("trainer"),
    )
