"""One conversion, from a listing to shards that are ready to publish."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from reshard.engine.pass_runner import Workspace
from reshard.errors import DataError, Finding, StorageError, WorkerError
from reshard.model import serial
from reshard.model.catalog import Catalog, Listing
from reshard.model.frozen import frozen
from reshard.model.manifest import LOGS, Manifest
from reshard.model.options import Call
from reshard.model.plan import Plan
from reshard.model.record import JobRecord
from reshard.output import resume
from reshard.output.accounts import doubtful_media, emptied_rows, manifest_of
from reshard.output.folder import COMMIT, JOB, OutputFolder
from reshard.output.identity import require_no_new_files, require_not_rewritten, require_unchanged
from reshard.output.logs import keep_rejected_rows, stage_logs
from reshard.output.tokenizer_copy import copy_for, stage_copies
from reshard.runtime.runner import JobRunner
from reshard.steps.order import prepared_catalog
from reshard.writer.space import require_space
from reshard.writer.staging import Staging
from reshard.writer.tasks import write_shards

_NO_GUESSING = f"{JOB}/full-scan"


@frozen
class Staged:
    plan: Plan
    manifest: Manifest
    files: dict[str, str]  # The present path of each file that is not yet in the output.
    reused: int
    findings: tuple[Finding, ...]  # These could be known only once the rows were written.


@frozen
class Conversion:
    call: Call
    folder: OutputFolder
    listing: Listing
    snapshot: int | None  # Of the sources, from before they were listed.
    record: JobRecord
    runner: JobRunner
    decide: Callable[[Catalog], Plan]  # It raises an error if the job may not go on.

    def stage(self) -> Staged:
        """Write every shard to the work folder, and check that the sources stayed the same."""
        try:
            staged = self._stage_with_fallback()
        except (DataError, StorageError, WorkerError) as error:
            # A file that is rewritten under a reader looks damaged or missing, or kills it.
            if error.findings[0].code != "stalled":  # Checking a stalled disk would hang.
                with suppress(OSError, StorageError):
                    self._require_same_sources()
            raise
        self._require_same_sources()
        require_no_new_files(self.call.inputs, self.record, self.snapshot)
        return staged

    def _require_same_sources(self) -> None:
        require_unchanged(self.listing)
        require_not_rewritten(self.listing, self.record)

    def _stage_with_fallback(self) -> Staged:
        """Try a schema guessed from samples, and scan every row if some row does not fit it."""
        may_guess = not self.call.actions.strict and self.folder.read(_NO_GUESSING) is None
        catalog = None
        try:
            catalog = self._catalog("guess" if may_guess else "plan")
            return self._stage(self.decide(catalog))
        except DataError as error:
            is_guess_wrong = may_guess and error.findings[0].code == "schema-drift"
            if not (catalog.schemas.guessed if catalog else is_guess_wrong):
                raise
        require_unchanged(self.listing)
        self.folder.store.remove_tree(self.folder.path(f"{JOB}/shards"))  # Their schema is wrong.
        self.folder.save(_NO_GUESSING, True)
        return self._stage(self.decide(self._catalog("plan")))

    def _catalog(self, depth: str) -> Catalog:
        staging = Staging.under(self.folder.root, JOB, self.call.runtime.tmp_dir, "")
        resume.sweep(staging.folder)
        if self.call.runtime.tmp_dir:
            resume.note_spill(self.folder, JOB, staging.spill)
            resume.sweep(staging.spill)
        space = Workspace(
            staging.segments,
            results=self.folder.path(f"{JOB}/scan"),
            shared=self.call.runtime.cache,
            is_for_output=True,
            keeps_rejected=bool(self.call.actions.keep_rejected),
        )
        options = self.record.options
        return prepared_catalog(self.listing, options, self.call.inputs, self.runner, space, depth)

    def _stage(self, plan: Plan) -> Staged:
        media_root, runner = self.call.inputs.media_root, self.runner
        key = serial.digest([self.record, plan.catalog.schemas.output, media_root, _cuts(plan)])
        staging = Staging.under(self.folder.root, JOB, self.call.runtime.tmp_dir, key)
        if self.folder.read(COMMIT) is None or not resume.has_work(self.folder, "receipts"):
            # After an interrupted commit the shards exist already, and need no more space.
            require_space(plan, staging, runner)
        tokenizer, warnings = copy_for(plan.catalog, self.call.inputs)
        outcomes = write_shards(plan, staging, runner)
        files = {o.shard.path: staging.shard(o.shard.path) for o in outcomes if not o.is_in_place}
        logs, hashes = stage_logs(LOGS, plan.catalog, staging.folder, runner)
        files |= logs
        keep_rejected_rows(self.call.actions, plan.catalog, staging.folder, runner)
        named = any(source.split for source in self.call.inputs.sources)
        manifest = manifest_of(
            plan, [o.shard for o in outcomes], self.record.versions, hashes, named
        )
        if tokenizer:
            manifest = replace(manifest, tokenizer=tokenizer.identity)
            files |= stage_copies(tokenizer, manifest, staging.folder)
        reused = sum(outcome.is_reused for outcome in outcomes)
        warnings += [*emptied_rows(plan, outcomes), *doubtful_media(outcomes)]
        return Staged(plan, manifest, files, reused, tuple(warnings))


def _cuts(plan: Plan) -> list[int]:
    return [shard.stop for split in plan.splits.values() for shard in split.shards]
