"""What a step is. It computes columns, selects rows or gives a layout.

The driver calls `prepare`, which looks at the dataset and returns a `StepResult`. A step changes
nothing itself and starts no pass. Workers then run the step that the result names.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, TypeVar

from reshard.caching.cache import Cache
from reshard.columnar.permutation import Shuffle
from reshard.engine.rows import Context, Mask, Rows
from reshard.errors import Finding
from reshard.model.catalog import Block, Catalog, SourceFile
from reshard.model.options import Inputs, Options
from reshard.model.packing import Packing
from reshard.model.schema import DataType
from reshard.model.selection import Selection
from reshard.model.tasks import Report

R = TypeVar("R")
Splits = dict[str, tuple[SourceFile, ...]]
ReadFile = Callable[[SourceFile], Iterator[Rows]]


@dataclass(frozen=True)
class Step:
    """A step is a dataclass of JSON values, which the driver makes and each task copies.

    One that only checks the dataset, or only leads to other steps, needs no more than this class.
    """

    name: ClassVar[str] = ""  # Its entry in the manifest. Without a name it has none.
    libraries: ClassVar[tuple[str, ...]] = ()  # Those whose versions may change its result.
    keeps_values: ClassVar[bool] = False  # Whether a source's row groups may be copied past it.
    is_costly: ClassVar[bool] = False  # It runs once for each row, and its rows are then stored.
    has_memo: ClassVar[bool] = False  # It computes through `context.memo`, for --cache to keep.
    uses_origin: ClassVar[bool] = True  # It looks at the file, block or position of a row.

    @classmethod
    def wanted(cls, options: Options) -> "list[Step]":
        """Return the steps of this class that the options ask for, or raise UsageError."""
        raise NotImplementedError

    @classmethod
    def identify(cls, options: Options, inputs: Inputs) -> Options:
        """Record in the options what the step takes from outside, so that a change is noticed."""
        return options

    def reads(self) -> list[str] | None:
        """Return the names of the columns that it looks at, or None for all of them."""
        return []

    def affects(self, file: SourceFile) -> bool:
        """Return whether it can change the rows or values that come from this file."""
        return True

    def prepare(self, data: "Dataset") -> "StepResult":
        """Check the step against the dataset, and return what it makes of it."""
        return StepResult(self)

    def apply(self, batches: Iterator[Rows], context: Context) -> Iterator[Rows]:
        """Transform a task's rows, in order. Override it to keep state between batches."""
        return batches


@dataclass(frozen=True)
class ColumnStep(Step):
    """It changes what rows hold. It leaves a row out only as a bad row."""

    def replaces(self) -> list[str]:
        """Return the columns that it overwrites, whose types may then differ between files."""
        return []

    def compute(self, rows: Rows, context: Context) -> Rows:
        """Return the rows with their new columns."""
        raise NotImplementedError

    def apply(self, batches: Iterator[Rows], context: Context) -> Iterator[Rows]:
        return (self.compute(rows, context) for rows in batches)


@dataclass(frozen=True)
class SelectStep(Step):
    """It says which rows stay, and changes no value."""

    keeps_values = True

    def keep(self, rows: Rows, context: Context) -> Mask:
        """Return whether each row stays."""
        raise NotImplementedError

    def apply(self, batches: Iterator[Rows], context: Context) -> Iterator[Rows]:
        return (rows.only(self.keep(rows, context)) for rows in batches)


@dataclass(frozen=True)
class LayoutStep(Step):
    """It says which rows, or pieces of rows, stand at each place of the output."""

    def assemble(self, file: SourceFile, blocks: Sequence[Block], read: ReadFile) -> Iterator[Rows]:
        """Yield the rows of a file that this step has made out of `file.parts`.

        `read` gives the rows of a part as the earlier steps leave them.
        """
        raise NotImplementedError

    def order(self, split: str, rows: int) -> Shuffle | None:
        """Return the place that each row of a split moves to, if the step moves them."""
        return None


@dataclass(frozen=True)
class Counting:
    """A request to make the rows and sizes exact, with a pass over the rows if they are not."""

    # It gets the dataset after that, and the `summary` that the last step left in each task.
    then: "Callable[[Dataset, list[Any]], StepResult] | None" = None
    weight: str | None = None  # A column to weigh the rows by, in the place of --balance.
    is_read_again: bool = False  # Whether more reads will follow, so that storing streams pays.
    window: int = 1  # The tasks of a costly step divide a file only at multiples of so many rows.
    # A task on a part of a block decodes all of it, which only a slow step makes up for.
    cuts_blocks: bool = True
    # If the pass finds errors, this is called in the place of `then`, and may say more about them.
    explain: "Callable[[Dataset, list[Any]], StepResult] | None" = None
    # For a worker's error, it may give a step to run in the place of the last one.
    fallback: Callable[[Finding], Step | None] | None = None


@dataclass(frozen=True)
class StepResult:
    """What a step makes of the dataset. Whatever is left out stays as it is."""

    step: Step | None = None  # It joins the pipeline.
    columns: DataType | None = None  # Every column that rows have after it.
    output: DataType | None = None  # Those of them that are written.
    splits: Splits | None = None
    is_counted: bool = False  # Whether the splits' rows and sizes allow for the step already.
    packing: Packing | None = None
    tokens: dict[str, int] | None = None  # What each packed split must add up to.
    dropped: tuple[str, ...] = ()  # The parts of the log of the rows that it drops.
    findings: Sequence[Finding] = ()
    withdrawn: Sequence[Finding] = ()  # Earlier findings, about columns that it has used up.
    figures: Mapping[str, Any] = field(default_factory=dict)  # For the last step's entry.
    counting: Counting | None = None
    then: Sequence[Step] = ()  # The steps to prepare next.


@dataclass(frozen=True)
class ColumnReading:
    """The argument of a task that looks at the values of a few columns, and changes no row."""

    files: tuple[SourceFile, ...]  # Each has only the blocks to read.
    selection: Selection
    setting: Any = None  # JSON data for the task's function.


class Dataset(Protocol):
    """The rows as the steps so far leave them. It cannot be changed. `dataset.py` implements it."""

    @property
    def options(self) -> Options: ...

    @property
    def inputs(self) -> Inputs: ...

    @property
    def catalog(self) -> Catalog: ...

    @property
    def columns(self) -> DataType:
        """Every column that rows have so far, whether or not it is written."""

    @property
    def output(self) -> DataType:
        """The columns that are written."""

    @property
    def column_names(self) -> list[str]:
        """The names of those columns and of the ones that are not read, for messages."""

    @property
    def files(self) -> list[SourceFile]:
        """The files of all splits."""

    @property
    def steps(self) -> list[Step]: ...

    @property
    def is_scan(self) -> bool:
        """Whether the command only reports on the rows."""

    @property
    def cache(self) -> Cache:
        """For a step that runs tasks of its own."""

    def after(self, result: StepResult) -> "Dataset":
        """Return the dataset as it would be with this result."""

    def measure(self, split: str, files: list[SourceFile]) -> list[SourceFile]:
        """Return the files with the rows and sizes that they give to a split."""

    def readings(
        self, split: str, columns: Sequence[str], setting: Any = None
    ) -> list[ColumnReading]:
        """Divide the reading of these columns of a split into tasks."""

    def sample(
        self, split: str, files: Sequence[SourceFile], columns: Sequence[str], setting: Any = None
    ) -> ColumnReading:
        """Return the reading of these columns in just these files and their blocks."""

    def survey(
        self,
        stage: str,
        function: Callable[[ColumnReading, Report], object],
        readings: Sequence[ColumnReading],
        kind: type[R],
    ) -> list[R]:
        """Return what the function gives for each reading. Workers run it."""

    def share(self, name: str, data: bytes) -> str:
        """Put data where every worker can get it with `read_shared`, and return its path."""


def replaced_by(steps: Iterable[Step]) -> list[str]:
    """Return the columns that some of these steps overwrite."""
    return [name for step in steps if isinstance(step, ColumnStep) for name in step.replaces()]
