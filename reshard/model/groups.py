"""The decoded sizes of the row groups that are written."""

from reshard.model.options import Options
from reshard.model.schema import DataType
from reshard.model.units import KIB, MIB


def group_cap(options: Options, schema: DataType) -> int:
    """The cap, less each buffer's last offset and part-filled byte, which no row counts."""
    return options.row_group_size - 9 * sum(1 for _ in schema.walk())


def group_target(options: Options, schema: DataType) -> int:
    """Groups of a few MB encode fastest, but each column needs enough bytes to compress."""
    wanted = max(4 * MIB, options.row_group_size // 8, 16 * KIB * sum(1 for _ in schema.walk()))
    return min(wanted, group_cap(options, schema))
