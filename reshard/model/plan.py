"""Which rows go to which shard."""

from reshard.errors import Finding
from reshard.model.catalog import Catalog
from reshard.model.frozen import frozen
from reshard.model.options import Options

REMAINDER = "train_remainder"


@frozen
class ShardPlan:
    """A range of a split's rows in output order, or of their running weight if it is balanced.

    A row belongs to the shard in which the weight of all rows before it falls.
    """

    path: str
    start: int
    stop: int
    bytes: int  # Estimated decoded size.


@frozen
class SplitPlan:
    source: str  # The catalog's split that the ranges refer to: train for train_remainder.
    rows: int
    shards: tuple[ShardPlan, ...]
    balanced: bool = False


@frozen
class Plan:
    options: Options
    catalog: Catalog
    splits: dict[str, SplitPlan]
    # These are the planner's own findings. Those of the scan are in the catalog.
    findings: tuple[Finding, ...] = ()

    def shards_from(self, source: str) -> list[ShardPlan]:
        """Return all shards that take rows from one of the catalog's splits, in the rows' order."""
        splits = [split for split in self.splits.values() if split.source == source]
        return sorted((s for split in splits for s in split.shards), key=lambda s: s.start)


def shard_path(split: str, index: int, count: int) -> str:
    return f"data/{split}-{index:05}-of-{count:05}.parquet"
