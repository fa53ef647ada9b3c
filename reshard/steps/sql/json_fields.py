"""Finding the fields of the objects in JSON columns, for an expression to reach into."""

from typing import Any

from reshard.engine.column_reading import rows_of
from reshard.engine.step import ColumnReading, Dataset
from reshard.formats.json import structs
from reshard.model.schema import DataType
from reshard.model.tasks import Report


def with_structs(columns: DataType, data: Dataset) -> DataType:
    """Return these columns' types with structs in place of the JSON text that holds objects."""
    names = list(columns.columns)
    readings = [each for split in data.catalog.splits for each in data.readings(split, names)]
    return structs.with_structs(
        columns, data.survey("scan", learn_fields, readings, dict[str, Any])
    )


def learn_fields(reading: ColumnReading, report: Report) -> Any:
    batches = (rows.batch for rows in rows_of(reading, report))
    return structs.learn_fields(batches, reading.selection.schemas.output)
