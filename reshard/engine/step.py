"""What a step is. It computes columns, selects rows or gives a layout.

The driver calls `prepare`, which looks at the dataset and returns a `StepResult`. A step changes
nothing itself and starts no pass. Workers then run the step that the result names.

A `prepare` that needs exact counts on the way is a generator. It yields results and `Counting`
requests, and each `yield` gives it the dataset as the engine has then left it.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import field, replace
from functools import cached_property
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any, ClassVar, TypeVar

import xxhash

from reshard import storage
from reshard.caching.cache import Cache
from reshard.columnar.permutation import Shuffle
from reshard.engine.rows import Context, Mask, Rows
from reshard.engine.segments import write_shared
from reshard.errors import Finding, UsageError
from reshard.model import serial
from reshard.model.catalog import Block, Catalog, SourceFile, StepSettings
from reshard.model.declarations import Resource
from reshard.model.frozen import frozen
from reshard.model.history import StepCount
from reshard.model.manifest import DROPPED
from reshard.model.options import Inputs, Options
from reshard.model.packing import Packing
from reshard.model.schema import NULL, DataType
from reshard.model.tasks import name_of, named

R = TypeVar("R")
Splits = dict[str, tuple[SourceFile, ...]]
ReadFile = Callable[[SourceFile], Iterator[Rows]]
Preparing = Generator["StepResult | Counting", "Dataset", "StepResult"]


@frozen
class Step:
    """A step is a dataclass of JSON values, which the driver makes and each task copies."""

    name: ClassVar[str] = ""  # Its entry in the manifest. Without a name it has none.
    libraries: ClassVar[tuple[str, ...]] = ()  # Those whose versions may change its result.
    keeps_values: ClassVar[bool] = False  # Whether a source's row groups may be copied past it.
    is_costly: ClassVar[bool] = False  # It runs once for each row, and its rows are then stored.
    has_memo: ClassVar[bool] = False  # It computes through `context.memo`, for --cache to keep.
    uses_origin: ClassVar[bool] = True  # It looks at the file, block or position of a row.

    @classmethod
    def identify(cls, options: Options, inputs: Inputs) -> Options:
        """Record in the options what the step takes from outside, so that a change is noticed.

        A class that needs this is listed in `steps.order.IDENTIFIED`.
        """
        return options

    def reads(self) -> list[str] | None:
        """Return the names of the columns that it looks at, or None for all of them."""
        return []

    def affects(self, file: SourceFile) -> bool:
        """Return whether it can change the rows or values that come from this file."""
        return True

    def prepare(self, data: "Dataset") -> "StepResult | Preparing":
        """Check the step against the dataset, and return what it makes of it."""
        return StepResult(self)

    def apply(self, batches: Iterator[Rows], context: Context) -> Iterator[Rows]:
        """Transform a task's rows, in order. Override it to keep state between batches."""
        return batches


@frozen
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


@frozen
class SelectStep(Step):
    """It says which rows stay, and changes no value."""

    keeps_values = True

    def keep(self, rows: Rows, context: Context) -> Mask:
        """Return whether each row stays."""
        raise NotImplementedError

    def apply(self, batches: Iterator[Rows], context: Context) -> Iterator[Rows]:
        return (rows.only(self.keep(rows, context)) for rows in batches)


@frozen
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


@frozen
class UserStep(Step):
    """Its function may hang or read anything, so its rows are stored for this job alone."""

    is_costly = True
    has_memo = True

    index: int  # Which of the job's functions of this kind it is.
    function: Resource
    batch_size: int
    format: str
    columns: DataType = NULL  # The columns before this step.
    code_path: str = ""

    def reads(self) -> None:
        return None


def runs_user_code(step: Step) -> bool:
    return isinstance(step, UserStep)


@frozen
class DriverStep(Step):
    """A function that checks or rearranges the dataset. It never joins the pipeline itself."""

    function: "Callable[[Dataset], StepResult | Preparing | None]"

    def prepare(self, data: "Dataset") -> "StepResult | Preparing":
        return self.function(data) or StepResult()


@frozen
class Counting:
    """A request to make the rows and sizes exact, with a pass over the rows if they are not."""

    weight: str | None = None  # A column to weigh the rows by, in the place of --balance.
    is_read_again: bool = False  # Whether more reads will follow, so that storing streams pays.
    window: int = 1  # The tasks of a costly step divide a file only at multiples of so many rows.
    # A task on a part of a block decodes all of it, which only a slow step makes up for.
    cuts_blocks: bool = True
    stops_at_errors: bool = True  # A step that can say more about them goes on instead.
    # For a worker's error, it may give a step to run in the place of the last one.
    fallback: Callable[[Finding], Step | None] | None = None


@frozen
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


@frozen
class Dataset:
    """The rows as the steps so far leave them."""

    options: Options
    inputs: Inputs
    catalog: Catalog
    columns: DataType  # Every column that rows have so far, whether or not it is written.
    cache: Cache  # For a step that runs tasks of its own.
    is_scan: bool  # Whether the command only reports on the rows.
    counting_pass: Callable[[Catalog, str, list[SourceFile]], list[SourceFile]]  # For `measure`.
    plain_summaries: Sequence[Any] = ()

    def summaries(self, kind: type[R]) -> list[R]:
        """Return the `summary` that the last step left in each task of the latest `Counting`."""
        return [serial.from_plain(kind, each) for each in self.plain_summaries]

    @property
    def output(self) -> DataType:
        """The columns that are written."""
        return self.catalog.schemas.output

    @property
    def column_names(self) -> list[str]:
        """The names of all columns, even of those that are not read, for messages."""
        return self.catalog.column_names(self.columns)

    @property
    def files(self) -> list[SourceFile]:
        """The files of all splits."""
        return [file for own in self.catalog.splits.values() for file in own]

    @property
    def is_whole_job(self) -> bool:
        """Whether these are the job's steps, and not those that one source has to itself."""
        return not self.catalog.options.needs.is_one_of_several

    @cached_property
    def steps(self) -> list[Step]:
        return [step_from(settings) for settings in self.catalog.steps]

    def after(self, result: StepResult) -> "Dataset":
        """Return the dataset as it would be with this result."""
        catalog = self.catalog
        *counts, last = catalog.counts
        if result.step:
            catalog = replace(catalog, steps=(*catalog.steps, settings_of(result.step)))
            counts, last = (
                [*counts, last],
                StepCount(result.step.name, last.rows_out, last.rows_out),
            )
        if result.splits is not None:
            rows = sum(file.rows for files in result.splits.values() for file in files)
            if result.is_counted and (rows != last.rows_out or result.packing):
                catalog = replace(catalog, as_found=catalog.as_found or catalog.splits)
                last = replace(last, rows_out=rows)
            catalog = replace(catalog, splits=result.splits)
        if result.dropped:
            catalog = replace(catalog, logs=(*catalog.logs, (DROPPED, result.dropped)))
        catalog = replace(
            catalog,
            schemas=replace(catalog.schemas, output=result.output or self.output),
            packing=result.packing or catalog.packing,
            tokens=result.tokens or catalog.tokens,
            findings=(
                *(f for f in catalog.findings if f not in result.withdrawn),
                *result.findings,
            ),
            counts=(*counts, replace(last, figures={**last.figures, **result.figures})),
        )
        return replace(self, catalog=catalog, columns=result.columns or self.columns)

    def measure(self, split: str, files: list[SourceFile]) -> list[SourceFile]:
        """Return the files with the rows and sizes that they give to a split."""
        return self.counting_pass(self.catalog, split, files)

    def share(self, data: bytes, identity: str = "") -> str:
        """Put data where every worker can get it with `read_shared`, and return its path.

        Keys hold that path, so it follows from the data, or from its `identity` if that is given.
        """
        assert self.cache.folders.work
        name = f"shared-{identity or xxhash.xxh3_128_hexdigest(data)}"
        path = storage.join(self.cache.folders.work, name)
        write_shared(path, data)
        return path


def settings_of(step: Step) -> StepSettings:
    versions = tuple(map(version, step.libraries))
    return StepSettings(name_of(type(step)), serial.to_plain(step), versions)


def step_from(settings: StepSettings) -> Step:
    step: Step = serial.from_plain(named(settings.kind), settings.fields)
    return step


def replaced_by(steps: Iterable[Step]) -> list[str]:
    """Return the columns that some of these steps overwrite."""
    return [name for step in steps if isinstance(step, ColumnStep) for name in step.replaces()]


def require_packages(flag: str, extra: str, modules: dict[str, str]) -> None:
    """`modules` has the name under which each package that a step needs is imported."""
    for package, module in modules.items():
        if not find_spec(module):
            raise UsageError(
                f"{flag} needs the package {package}, which is not installed.",
                f"Install the extra reshard[{extra}], or run: pip install {' '.join(modules)}",
                code="missing-extra",
            )
