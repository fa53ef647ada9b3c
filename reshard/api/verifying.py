"""verify."""

from collections.abc import Mapping
from contextlib import ExitStack, nullcontext
from dataclasses import replace

from typing_extensions import Unpack

from reshard.api import arguments
from reshard.api.describing import described
from reshard.api.keywords import Location, VerifyKeywords
from reshard.api.results import VerifyResult
from reshard.api.running import called, judge, running, temporary_folder
from reshard.api.spooling import spooled
from reshard.errors import Finding, UsageError, VerificationError
from reshard.model import option_kinds
from reshard.model.catalog import Catalog
from reshard.model.manifest import MANIFEST, Manifest
from reshard.model.options import Call
from reshard.model.releases import made_by, release_to_install
from reshard.model.tasks import Runner
from reshard.output import overlap
from reshard.output import repair as repairing
from reshard.output.folder import OutputFolder, files_of
from reshard.output.tokenizer_copy import with_own_copy
from reshard.reports.card import render_card
from reshard.scanner.catalog import errors_of
from reshard.steps.order import prepared_catalog
from reshard.verifier.against import compare
from reshard.verifier.binding import sources_of, with_recorded_schema
from reshard.verifier.files import check_files, lost_tails, read_manifest


@described
def verify(output: Location, **keywords: Unpack[VerifyKeywords]) -> VerifyResult:
    """Check an output against its manifest and, with `against`, every value against its sources.

    Raises VerificationError if anything is wrong. Its `result` is then the whole report.
    """
    with called("verify", None, keywords) as call, ExitStack() as spool:
        level, repair = call.actions.level, call.actions.repair
        if repair and not call.inputs.sources:
            raise UsageError(
                "--repair rebuilds shards from their sources.", "Add --against SOURCE."
            )
        folder = OutputFolder(option_kinds.location(output, "OUT"))
        manifest = read_manifest(folder)
        overlap.refuse_other_places(call, folder)
        listing = None
        if call.inputs.sources:
            call = replace(call, inputs=with_own_copy(call.inputs, folder, manifest))
            with made_by(manifest.release, "the output"):
                call = arguments.with_stored(call, manifest.options, "the output")
                call = spool.enter_context(spooled(call))
                listing = sources_of(manifest, call.inputs)
        # A shard must be whole before its values can be compared.
        level = "bytes" if listing and level == "structure" else level
        needed = {folder.path(MANIFEST): "the output"}
        with (
            folder.locked() if repair else nullcontext(),
            repairing.workspace(call, folder) if repair else temporary_folder(call) as space,
            running(
                replace(call, options=manifest.options), listing, needed, space=space
            ) as runner,
        ):
            faults = check_files(folder, manifest, level, runner)
            result = _report(folder, manifest, level, faults)
            if listing:
                with made_by(manifest.release, "the output"):
                    catalog = prepared_catalog(
                        listing, manifest.options, call.inputs, runner, space, careful=True
                    )
                    result = _with_source(result, faults, call, folder, manifest, catalog, runner)
    result = replace(result, findings=(*result.findings, *lost_tails(manifest)))
    judge(result.findings, call.actions.strict, result, VerificationError)
    return result


def _report(
    folder: OutputFolder, manifest: Manifest, level: str, faults: Mapping[str, Finding]
) -> VerifyResult:
    return VerifyResult(
        findings=tuple(faults.values()),
        output=folder.shown,
        ok=not faults,
        level=level,
        compared_with_source=False,
        shards=len(manifest.shards),
        rows=manifest.written_rows,
        damaged=tuple(faults),
        repaired=(),
    )


def _with_source(
    result: VerifyResult,
    faults: dict[str, Finding],
    call: Call,
    folder: OutputFolder,
    manifest: Manifest,
    catalog: Catalog,
    runner: Runner,
) -> VerifyResult:
    release = release_to_install(manifest.release, "the output")
    if errors := errors_of(catalog):
        return replace(result, ok=False, findings=(*result.findings, *errors, *release))
    catalog, notes = with_recorded_schema(manifest, catalog)
    ours = set(files_of(manifest))
    if call.actions.repair and (mendable := tuple(name for name in faults if name in ours)):
        try:
            manifest = repairing.repair(
                call, folder, manifest, catalog, mendable, runner, render_card
            )
        except VerificationError as error:
            unmended = [replace(finding, fix="") for finding in result.findings]
            return replace(result, findings=(*unmended, *error.findings, *release))
        faults = {name: finding for name, finding in faults.items() if name not in ours}
        result = replace(_report(folder, manifest, result.level, faults), repaired=mendable)
    findings = result.findings
    if differences := compare(folder.root, manifest, catalog, faults, runner):
        findings += (*differences, *release)
    return replace(result, ok=not findings, compared_with_source=True, findings=(*findings, *notes))
