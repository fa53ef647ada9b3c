"""A pass that finds the fields of the objects in JSON columns, for an expression to reach into."""

from dataclasses import dataclass, replace
from typing import Any

from reshard.engine import sharing
from reshard.engine.pipeline import Pipeline
from reshard.engine.step import Preparation
from reshard.formats.json import structs
from reshard.model.catalog import SourceFile
from reshard.model.schema import DataType
from reshard.model.selection import Selection, selection_for
from reshard.model.tasks import Report, task


@dataclass(frozen=True)
class FieldsTask:
    files: tuple[SourceFile, ...]
    selection: Selection  # Its output is just the columns to look at.


def with_structs(columns: DataType, work: Preparation) -> DataType:
    """Return these columns' types with structs in place of the JSON text that holds objects."""
    tasks = []
    for split, files in work.catalog.splits.items():
        selection = selection_for(work.catalog, split)
        selection = replace(selection, schemas=replace(selection.schemas, output=columns))
        for share in sharing.by_blocks(dict(enumerate(files))):
            request = FieldsTask(tuple(share.files.values()), selection)
            tasks.append(task(learn_fields, request, share.label, share.bytes))
    return structs.with_structs(columns, work.runner.run("scan", tasks, dict[str, Any]))


def learn_fields(request: FieldsTask, report: Report) -> Any:
    pipeline = Pipeline(request.selection, report)
    batches = (rows.batch for file in request.files for rows in pipeline.rows(file, file.blocks))
    return structs.learn_fields(batches, request.selection.schemas.output)
