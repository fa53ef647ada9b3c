"""`--shuffle` moves each row of a split to the place that a seeded permutation gives it."""

from dataclasses import dataclass

from reshard.columnar.permutation import Shuffle
from reshard.engine.step import Counting, Dataset, LayoutStep, Step, StepResult
from reshard.model.catalog import SourceFile
from reshard.model.options import Options


@dataclass(frozen=True)
class ShuffleRows(LayoutStep):
    keeps_values = True
    uses_origin = False

    seed: int

    @classmethod
    def wanted(cls, options: Options) -> list[Step]:
        return [cls(options.seed)] if options.shuffle else []

    def affects(self, file: SourceFile) -> bool:
        return False

    def prepare(self, data: Dataset) -> StepResult:
        """The rows are counted before it joins, so that no count depends on the seed."""
        return StepResult(counting=Counting(lambda *_: StepResult(self)))

    def order(self, split: str, rows: int) -> Shuffle:
        return Shuffle(rows, self.seed, split)
