"""`--after-step` leaves out the rows of an output that a stopped job has used in its epoch."""

from dataclasses import field, replace

import numpy as np

from reshard import storage
from reshard.discovery.own_output import manifest_at
from reshard.engine.rows import Context, Mask, Rows
from reshard.engine.step import Dataset, SelectStep, StepResult
from reshard.errors import Finding, UsageError
from reshard.model import loading
from reshard.model.catalog import Block, SourceFile
from reshard.model.frozen import frozen
from reshard.model.manifest import Manifest
from reshard.model.options import Options
from reshard.model.units import counted
from reshard.planner.loader import Loader
from reshard.planner.stream import Epoch, epoch_at, loader_in_words, require_known_order


@frozen
class AfterStep(SelectStep):
    name = "after step"

    steps: int
    used: dict[str, tuple[int, ...]] = field(default_factory=dict)  # `Epoch.used`, by path.

    def affects(self, file: SourceFile) -> bool:
        return file.path in self.used

    def prepare(self, data: Dataset) -> StepResult:
        outputs = data.catalog.listing.earlier
        manifest = manifest_at(outputs[0].folder) if len(outputs) == 1 else None
        if not manifest or data.catalog.readings:
            message = "--after-step needs the one output that the job trained on, as it is."
            raise UsageError(message, "Give that output as the source.")
        folder, shown = outputs[0].folder, storage.show(outputs[0].folder)
        require_known_order("--after-step", shown, manifest)
        shards = manifest.splits[loading.training_split(list(manifest.splits))].shards
        loader = _stopped_job(data.options, manifest.options, shown)
        epoch, within = epoch_at(self.steps, [shard.rows for shard in shards], loader)
        self._refuse_finished(epoch, within, manifest, shown)
        used = {storage.join(folder, shards[k].path): v for k, v in epoch.used(within).items()}
        step = replace(self, used=used)
        message = (
            f"The job on {shown} took {within:,} of the {epoch.steps:,} steps of epoch "
            f"{epoch.number:,}, if it had {loader_in_words(loader, epoch.number)}."
        )
        figures = {"epoch": epoch.number, "steps_in_epoch": within}
        result = StepResult(
            step, findings=[Finding("after-step", "note", message)], figures=figures
        )
        if data.catalog.rejected:  # Only a pass can tell which of the bad rows were used.
            return result
        splits = {k: tuple(map(step._rest_of, v)) for k, v in data.catalog.splits.items()}
        return replace(result, splits=splits, is_counted=True)

    def _refuse_finished(self, epoch: Epoch, within: int, manifest: Manifest, shown: str) -> None:
        if epoch.number and manifest.options.after_step is not None:
            raise UsageError(
                f"{shown} holds the rest of one epoch, which is over in fewer steps than "
                f"{self.steps + 1:,}.",
                f"Give --after-step only the steps that were taken on {shown} itself.",
            )
        if epoch.number and not within:
            raise UsageError(
                f"Epoch {epoch.number - 1:,} of {shown} ends after exactly "
                f"{counted(self.steps, 'step')}, so nothing is left of it.",
                "For the next epoch, leave out --after-step.",
            )

    def _rest_of(self, file: SourceFile) -> SourceFile:
        """Count the unused rows without reading any."""

        def rest(block: Block, ends: tuple[int, ...]) -> Block:
            used = 0
            for turn, end in enumerate(ends):
                first = block.first + (turn - block.first) % len(ends)
                used += len(range(first, min(end, block.first + block.rows), len(ends)))
            return block.with_rows(block.rows - used)

        if ends := self.used.get(file.path):
            return file.but(blocks=tuple(rest(block, ends) for block in file.blocks))
        return file

    def keep(self, rows: Rows, context: Context) -> Mask:
        ends = np.array(self.used.get(rows.file.path, (0,)))
        return np.asarray(rows.positions >= ends[rows.positions % len(ends)])


def refuse_stopped_options(options: Options) -> None:
    job = (options.stopped_gpus, options.stopped_workers, options.stopped_batch_size)
    if any(job) or options.stopped_drop_last is not None or options.stopped_loader:
        message = "--loader and the --stopped options describe the job of --after-step."
        raise UsageError(message, "Add --after-step N, or leave them out.")


def _stopped_job(given: Options, planned: Options, shown: str) -> Loader:
    """A wrong guess would repeat and skip rows, so what the manifest leaves open is asked for."""
    if not given.stopped_gpus and len(planned.target_gpus) > 1:
        message = f"{shown} fits several numbers of GPUs, and --after-step needs the one that ran."
        raise UsageError(message, "Give it with --stopped-gpus.")
    if not (batch_size := given.stopped_batch_size or planned.batch_size):
        message = f"{shown} records no batch size, and --after-step needs the one that ran."
        fix = f"Give it with --stopped-batch-size. The printed recipe has {loading.RECIPE_BATCH}."
        raise UsageError(message, fix)
    return Loader(
        given.stopped_gpus or planned.target_gpus[0],
        given.stopped_workers or planned.workers,
        batch_size,
        planned.drop_last if given.stopped_drop_last is None else given.stopped_drop_last,
        given.stopped_loader or "by-node",
    )
