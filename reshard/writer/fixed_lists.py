"""Refusing a missing list of a fixed length, which pyarrow before 26 cannot keep in Parquet."""

import pyarrow as pa

from reshard.columnar.arrays import is_list
from reshard.errors import DataError
from reshard.model.schema import DataType


def columns_to_check(schema: DataType) -> list[str]:
    if pa.cpp_version_info.major >= 26:
        return []
    return [name for name, kind in schema.fields if any(each.length for _, each in kind.nodes())]


def refuse_missing_lists(batch: pa.RecordBatch, columns: list[str]) -> None:
    for name in columns:
        if _lacks_a_list(batch[name]):
            raise DataError(
                f"`{name}` has lists of a fixed length, of which one is missing, and pyarrow "
                f"{pa.__version__} cannot store that in Parquet.",
                "Install pyarrow 26 or later, which needs Python 3.11, or leave the column out "
                "with --drop-columns.",
                code="unsupported-type",
                column=name,
            )


def _lacks_a_list(array: pa.Array) -> bool:
    if pa.types.is_struct(array.type):
        return any(map(_lacks_a_list, array.flatten()))
    if pa.types.is_fixed_size_list(array.type) and array.null_count:
        return True
    return is_list(array.type) and _lacks_a_list(array.flatten())
