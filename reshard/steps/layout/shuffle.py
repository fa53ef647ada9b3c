"""`--shuffle` moves each row of a split to the place that a seeded permutation gives it."""

from reshard.columnar.permutation import Shuffle
from reshard.engine.step import Counting, Dataset, LayoutStep, Preparing, StepResult
from reshard.model.catalog import SourceFile
from reshard.model.frozen import frozen


@frozen
class ShuffleRows(LayoutStep):
    keeps_values = True
    uses_origin = False

    seed: int

    def affects(self, file: SourceFile) -> bool:
        return False

    def prepare(self, data: Dataset) -> Preparing:
        """The rows are counted before it joins, so that no count depends on the seed."""
        yield Counting()
        return StepResult(self)

    def order(self, split: str, rows: int) -> Shuffle:
        return Shuffle(rows, self.seed, split)
