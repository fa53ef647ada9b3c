"""export."""

from typing_extensions import Unpack

from reshard.api import arguments
from reshard.api.describing import described
from reshard.api.keywords import ExportKeywords, Location
from reshard.api.results import ExportResult
from reshard.api.running import called, judge, running
from reshard.errors import UsageError
from reshard.exporter.destination import Destination
from reshard.exporter.job import Export
from reshard.exporter.trainers import TRAINERS
from reshard.model import option_kinds
from reshard.model.manifest import MANIFEST
from reshard.model.options import Inputs, Source
from reshard.output import overlap
from reshard.output.folder import OutputFolder
from reshard.verifier.files import read_manifest


@described
def export(path: Location, **keywords: Unpack[ExportKeywords]) -> ExportResult:
    """Write the documents of a tokenized output in the token format of another trainer.

    The result's `config` has the lines for that trainer's configuration.
    """
    with called("export", None, keywords) as call:
        actions, source = call.actions, OutputFolder(option_kinds.location(path, "OUT"))
        if not actions.to:
            raise UsageError("--to is required.", f"Give one of these: {', '.join(TRAINERS)}.")
        job = Export(source.root, read_manifest(source), actions.to, actions.vocab_size)
        job.columns()  # An output that cannot be exported is refused before a folder is made.
        name = f"{arguments.source_name(source.root)}-{actions.to}"
        folder, inputs = Destination(actions.export_folder or name), Inputs((Source(source.root),))
        overlap.refuse_inside(folder, inputs)
        needed = {source.path(MANIFEST): "the output"}
        with folder.prepared(actions.overwrite):
            with running(call, None, needed, work=folder.staging) as runner:
                record, findings = job.write(folder.staging, runner)
            judge(findings, actions.strict)
            folder.publish(record)
    trainer = job.trainer(record.vocabulary_size)
    parts = {
        name: sum(file.endswith(trainer.ids_suffix) for file in split.files)
        for name, split in record.splits.items()
    }
    return ExportResult(
        findings=tuple(findings),
        output=folder.shown,
        format=record.format,
        id_type=record.id_type,
        vocabulary_size=record.vocabulary_size,
        splits=record.splits,
        config="\n".join(trainer.config(folder.root, parts)),
    )
