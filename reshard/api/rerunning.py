"""What `convert` does when its output folder already holds a finished output."""

from dataclasses import replace

from reshard.api.running import judge, running
from reshard.errors import Finding, OutputError
from reshard.model.catalog import Listing
from reshard.model.manifest import Manifest
from reshard.model.migrations import CHANGED_DEFAULTS
from reshard.model.options import Call
from reshard.model.record import JobRecord
from reshard.model.releases import made_by
from reshard.output import repair, resume
from reshard.output.folder import OutputFolder
from reshard.output.logs import keep_rejected_rows
from reshard.steps.order import prepared_catalog
from reshard.verifier.against import compare
from reshard.verifier.binding import with_recorded_schema
from reshard.verifier.files import check_files, check_listing
from reshard.version import __version__


def confirm_done(
    call: Call, listing: Listing, record: JobRecord, folder: OutputFolder, manifest: Manifest
) -> list[Finding]:
    """Raise unless the output is what this call would write, and return any notes on it.

    Another release may have made other rows of the same sources and options, so its rows are
    compared with today's.
    """
    is_ours = manifest.release == __version__
    if not is_ours:
        unset = [name for name in CHANGED_DEFAULTS if name not in call.given]
        as_then = {name: getattr(manifest.options, name) for name in unset}
        record = replace(record, options=replace(record.options, **as_then))
    _require_whole(check_listing(folder, manifest))
    with made_by(manifest.release, "the output"):
        resume.require_same_job(folder, manifest, record)
    if is_ours and not call.actions.keep_rejected:
        return []
    with (
        repair.workspace(call, folder) as space,
        running(call, listing, work=folder.root, space=space) as runner,
    ):
        _require_whole(check_files(folder, manifest, "bytes", runner))
        space = replace(space, keeps_rejected=bool(call.actions.keep_rejected))
        with made_by(manifest.release, "the output"):
            catalog = prepared_catalog(listing, call.options, call.inputs, runner, space)
            judge(catalog.findings, strict=False)
            catalog, notes = with_recorded_schema(manifest, catalog)
            if not is_ours and compare(folder.root, manifest, catalog, (), runner):
                raise resume.occupied(folder, "other rows", ["this job no longer gives them"])
        keep_rejected_rows(call.actions, catalog, space.folder, runner)
    return notes


def _require_whole(faults: dict[str, Finding]) -> None:
    if faults:
        fix = "Add --overwrite to write it all again, or repair it with `reshard verify --repair`."
        raise OutputError.of([replace(finding, fix=fix) for finding in faults.values()])
