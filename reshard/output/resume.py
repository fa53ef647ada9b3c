"""Deciding whether a run starts a job, continues one, or has nothing to do."""

from reshard import storage
from reshard.engine.step import runs_user_code
from reshard.errors import OutputError
from reshard.model.manifest import WORK, Manifest
from reshard.model.record import JobRecord, Stamp, option_changes, source_changes, summary
from reshard.model.releases import made_by
from reshard.output.folder import COMMIT, JOB, RECORD, REPAIR, STAMPS, OutputFolder
from reshard.steps.order import every_step
from reshard.writer.staging import SPILL_PREFIX

_SPILL = "spill.json"  # It names a job's or a repair's spill, so that a later run can remove it.


def finished(folder: OutputFolder) -> Manifest | None:
    """Return the manifest of the folder's output, unless a commit has started to replace it."""
    return folder.manifest() if folder.read(COMMIT) is None else None


def require_same_job(folder: OutputFolder, manifest: Manifest, record: JobRecord) -> None:
    stamps = folder.load(STAMPS, tuple[Stamp, ...])
    changes = option_changes(manifest.options, record.options)
    changes += source_changes(stamps or manifest.sources, record.sources)
    if changes:
        raise occupied(folder, "the output of another job", changes)


def begin(folder: OutputFolder, record: JobRecord, overwrite: bool) -> None:
    """Keep an earlier run's work only if it is this job's and no source was written to since.

    A user's function may depend on anything, so `overwrite` keeps no work of a job that runs one.
    """
    earlier = folder.load(RECORD, JobRecord)
    changes = record.differences(earlier) if earlier else []
    if earlier and changes and not overwrite:
        with made_by(earlier.versions["reshard"], "the unfinished job"):
            raise occupied(folder, "an unfinished job", changes)
    is_same = earlier and earlier == record and earlier.change_times == record.change_times
    is_doubted = overwrite and any(map(runs_user_code, every_step(record.options)))
    if is_doubted or not is_same:
        discard(folder)
        folder.save(RECORD, record)


def has_work(folder: OutputFolder, kind: str) -> bool:
    return any(folder.store.walk(folder.path(f"{JOB}/{kind}")))


def sweep(folder: str) -> None:
    """Remove the half-written files of killed workers."""
    store = storage.store_for(folder)
    store.remove(
        [e.path for e in store.walk(folder) if e.path.endswith(".tmp") and not e.is_folder]
    )


def note_spill(folder: OutputFolder, work: str, spill: str) -> None:
    """Record where the spill of the folder `work` lies, and remove one that lay elsewhere."""
    if folder.load(f"{work}/{_SPILL}", str) != spill:
        _remove_spill(folder, work)
        storage.store_for(spill).remove_tree(spill)  # It may hold the work of a job that is gone.
        folder.save(f"{work}/{_SPILL}", spill)


def discard(folder: OutputFolder) -> None:
    """Remove all the work of an unfinished job."""
    _remove_spill(folder, JOB)
    folder.store.remove([folder.path(RECORD)])
    folder.store.remove_tree(folder.path(JOB))


def discard_repair(folder: OutputFolder) -> None:
    """Remove all that a repair wrote on its way, even if it was killed."""
    _remove_spill(folder, REPAIR)
    folder.store.remove_tree(folder.path(REPAIR))
    sweep(folder.path(WORK))


def tidy(folder: OutputFolder, record: JobRecord) -> None:
    """Remove what a run left when it was killed after its commit."""
    if folder.load(RECORD, JobRecord) in (None, record):
        discard(folder)
        discard_repair(folder)


def _remove_spill(folder: OutputFolder, work: str) -> None:
    spill = folder.load(f"{work}/{_SPILL}", str) or ""
    # Others may have written the note, so only a folder that is named like a spill is removed.
    if spill.rpartition("/")[2].startswith(SPILL_PREFIX):
        storage.store_for(spill).remove_tree(spill)


def occupied(folder: OutputFolder, what: str, changes: list[str]) -> OutputError:
    return OutputError(
        f"{folder.shown} holds {what}: {summary(changes)}.",
        "Add --overwrite to replace it, or choose another --output.",
        path=folder.shown,
    )
