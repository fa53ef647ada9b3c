"""The column of `--source-column`, which says where each row or each packed piece came from."""

from reshard.model.schema import STRING, DataType, struct

ROW_ORIGIN = struct({"file": STRING, "row": DataType("int64")})
# `source` is the name that `--mix` or a spec gave. It is null where the sources have no names.
PIECE_ORIGINS = DataType("list", item=struct({"source": STRING, **ROW_ORIGIN.columns}))


def origin_columns(columns: DataType) -> list[str]:
    """Return the names of the columns that hold origins, which their type shows."""
    return [name for name, kind in columns.fields if kind in (ROW_ORIGIN, PIECE_ORIGINS)]
