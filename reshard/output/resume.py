"""Deciding whether a run starts a job, continues one, or has nothing to do."""

from reshard import storage
from reshard.errors import OutputError
from reshard.model.manifest import WORK, Manifest
from reshard.model.record import JobRecord, Stamp, option_changes, source_changes, summary
from reshard.output.commit import clear_work
from reshard.output.folder import COMMIT, JOB, RECORD, REPAIR, STAMPS, OutputFolder
from reshard.writer.staging import SPILL_PREFIX

_SPILL = "spill.json"  # It names a job's or a repair's spill, so that a later run can remove it.


def finished(folder: OutputFolder, record: JobRecord, overwrite: bool) -> Manifest | None:
    """Return the manifest if this job is done. Refuse another job's output unless `overwrite`."""
    if folder.read(COMMIT) is not None or not (manifest := folder.manifest()):
        return None
    stamps = folder.load(STAMPS, tuple[Stamp, ...])
    changes = option_changes(manifest.options, record.options)
    changes += source_changes(stamps or manifest.sources, record.sources)
    if changes and not overwrite:
        raise _occupied(folder, "the output of another job", changes)
    # Media may have come from files beside the sources, and nothing records if those changed.
    has_media = any(kind.is_media for _, kind in manifest.schema.walk())
    is_same_code = (manifest.versions, manifest.options) == (record.versions, record.options)
    is_certain = stamps is not None and is_same_code and not has_media
    return None if changes or (overwrite and not is_certain) else manifest


def begin(folder: OutputFolder, record: JobRecord, overwrite: bool) -> None:
    """Keep an earlier run's work only if it is this job's and no source was written to since."""
    earlier = folder.load(RECORD, JobRecord)
    if earlier and earlier == record and earlier.change_times == record.change_times:
        return
    if earlier and earlier != record and not overwrite:
        raise _occupied(folder, "an unfinished job", record.differences(earlier))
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
    clear_work(folder)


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


def _occupied(folder: OutputFolder, what: str, changes: list[str]) -> OutputError:
    return OutputError(
        f"{folder.shown} holds {what}: {summary(changes)}.",
        "Add --overwrite to replace it, or choose another --output.",
        path=folder.shown,
    )
