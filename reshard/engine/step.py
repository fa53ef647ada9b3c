"""What a step is: the declarations that the rest of the program goes by, and its work on rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from reshard import storage
from reshard.columnar import arrays
from reshard.columnar.arrays import Ints
from reshard.errors import Finding
from reshard.model.catalog import Block, Catalog, SourceFile
from reshard.model.options import Inputs, Options
from reshard.model.schema import DataType
from reshard.model.selection import Selection
from reshard.model.tasks import Report, Runner

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Rows:
    """Consecutive rows of one block, as they pass from step to step."""

    file: SourceFile
    block: Block
    batch: pa.RecordBatch
    # The number that each row has in its source file. Without `file.has_positions` they only rise.
    positions: Ints
    weights: Ints | None = None  # What each row weighs under `--balance`, set after the last step.

    def __len__(self) -> int:
        return len(self.positions)

    def position(self, index: int) -> int | None:
        """Return the number that a row has in its source file, or None if that is unknown."""
        return int(self.positions[index]) if self.file.has_positions else None

    def place(self, index: int) -> str:
        """Return the file and the number of a row, for a message."""
        path, position = storage.show(self.file.path), self.position(index)
        return f"{path}, " + ("a row that --map made" if position is None else f"row {position:,}")

    def only(self, keep: Mask) -> "Rows":
        if keep.all():
            return self
        batch = self.batch.filter(arrays.from_numpy(keep))
        return replace(self, batch=batch, positions=self.positions[keep])

    def slice(self, start: int, stop: int) -> "Rows":
        return replace(self, batch=self.batch[start:stop], positions=self.positions[start:stop])

    def with_column(self, name: str, values: pa.Array) -> "Rows":
        """Replace the column of this name, or else add it at the end."""
        index = self.batch.schema.get_field_index(name)
        if index < 0:
            return replace(self, batch=self.batch.append_column(name, values))
        return replace(self, batch=self.batch.set_column(index, name, values))


ReadFile = Callable[[SourceFile], Iterator[Rows]]


class Context(Protocol):
    """What a step may use while a worker runs it."""

    selection: Selection
    summary: Any  # A step may set it to JSON data, which its `prepare` gets back from a pass.

    @property
    def report(self) -> Report:
        """A function to call with 0 as a sign of life during long work."""

    def of(self, source: str) -> "Context":
        """Return the context for a step that one source has to itself."""

    def reject(
        self, rows: Rows, index: int, reason: str, detail: str = "", traceback: str | None = None
    ) -> None:
        """Record a bad row, which the step then leaves out. It may raise DataError instead.

        The `reason` goes into the output's log, so only the `detail` may quote a value or a path.
        """


class Preparation(Protocol):
    """What a step may use while the driver prepares it. `preparation.py` implements it."""

    options: Options
    inputs: Inputs
    runner: Runner
    catalog: Catalog
    columns: DataType  # Every column that rows have so far, whether or not it is written.
    folder: str  # Every worker sees it, and a job that is run again finds what it left there.
    is_scan: bool  # Whether the command only reports on the rows.
    steps: "list[Step]"  # Those that have been added so far.

    def add(
        self,
        step: "Step",
        columns: DataType | None = None,
        output: DataType | None = None,
        is_counted: bool = False,
    ) -> None:
        """Append a step, with the columns after it and those of them that are written.

        With `is_counted`, the step corrects the catalog's rows and sizes itself.
        """

    def amend(self, step: "Step") -> None:
        """Put a step in the place of the last one, whose pass has failed."""

    def count(self, is_read_again: bool = False, weight: str | None = None) -> list[Any]:
        """Make the catalog's rows and sizes exact, with a pass over the rows if they are not.

        `is_read_again` says that the files will be read several times yet, so that streams are
        worth storing. `weight` names a column to weigh rows by, in place of `--balance`.
        Returns the `summary` that the last step left in each task of the pass.
        """

    def measure(self, split: str, files: list[SourceFile]) -> list[SourceFile]:
        """Return the files with the rows and sizes that they give to a split."""

    def set_splits(self, splits: dict[str, tuple[SourceFile, ...]]) -> None:
        """Replace the catalog's files by those that the last step gives, with exact counts."""

    def note(self, *findings: Finding, **figures: Any) -> None:
        """Add findings to the report, and figures to the last step's entry in the manifest."""

    def share(self, name: str, data: bytes) -> str:
        """Put data where every worker can get it with `read_shared`, and return its path."""


@dataclass(frozen=True)
class Step:
    """A step is a dataclass of JSON values, which the driver makes and each task copies.

    The defaults are the safe ones: a step is taken to change rows and values unless it says not.
    """

    name: ClassVar[str]  # Its entry in the manifest.
    changes_rows: ClassVar[bool] = True  # It may leave rows out or add some.
    changes_values: ClassVar[bool] = True  # It rules out copying a source's row groups.
    is_costly: ClassVar[bool] = False  # It runs once for each row, and its result is stored.
    runs_user_code: ClassVar[bool] = False
    uses_origin: ClassVar[bool] = True  # It looks at the file, block or position of a row.
    libraries: ClassVar[tuple[str, ...]] = ()  # Those whose versions may change its result.

    @classmethod
    def wanted(cls, options: Options) -> "list[Step]":
        """Return the steps of this kind that the options ask for."""
        raise NotImplementedError

    @classmethod
    def identify(cls, options: Options, inputs: Inputs) -> Options:
        """Record in the options what the step takes from outside, so that a change is noticed."""
        return options

    def reads(self) -> list[str] | None:
        """Return the names of the columns that it looks at, or None for all of them."""
        return []

    def replaces(self) -> list[str]:
        """Return the columns that it overwrites, whose types may then differ between files."""
        return []

    def affects(self, file: SourceFile) -> bool:
        """Return whether it can change the rows or values that come from this file."""
        return self.changes_rows or self.changes_values

    def window(self) -> int:
        """Return a count of rows: tasks divide a file only at multiples of it."""
        return 1

    def prepare(self, work: Preparation) -> None:
        """Check the step against the columns, and add it to the pipeline. The driver calls this."""
        work.add(self)

    def apply(self, batches: Iterator[Rows], context: Context) -> Iterator[Rows]:
        """Transform rows, in order. A worker calls this."""
        raise NotImplementedError

    def assemble(self, file: SourceFile, blocks: Sequence[Block], read: ReadFile) -> Iterator[Rows]:
        """Yield the rows of a file that this step made out of `file.parts`. A worker calls this.

        `read` gives the rows of a part as the earlier steps leave them.
        """
        raise NotImplementedError
