"""Finding the types of a format whose files do not declare them, such as JSON."""

import importlib
from collections.abc import Sequence
from dataclasses import field
from typing import Any, Protocol, cast

from reshard.errors import Finding
from reshard.model.catalog import SourceFile
from reshard.model.formats import FORMATS
from reshard.model.frozen import frozen
from reshard.model.options import Options
from reshard.model.schema import DataType, Parsing

Place = tuple[int, int]  # A file's position in the listing, and a line of it.
# The name of a declared struct that becomes JSON text if inferred objects beside it are unlike it.
LOOSE_STRUCT = "struct or json"


@frozen
class Inferred:
    """The columns of all the files of one format. The keys are names after `--rename`."""

    source_names: list[str]  # Every column as the files name it, whether it is read or not.
    types: dict[str, DataType]  # Of the columns that are read.
    parsing: Parsing
    findings: list[Finding] = field(default_factory=list)
    first_files: dict[str, int] = field(default_factory=dict)  # Where each column has a value.
    with_nulls: frozenset[str] = frozenset()


class Summary(Protocol):
    """What has been seen of the values of one format.

    Each task of the scan has one, which the reader's `describe` fills as `Scanning.summary`. The
    scanner merges them in the order of the files. The result must not depend on how the files were
    shared out among tasks.
    """

    def __init__(self, options: Options) -> None: ...

    def export(self) -> Any:
        """Its content as plain data, to be sent from a worker."""

    def merge(self, exported: Any, origin: Place) -> None:
        """Add a later task's content, which counts its files and lines from `origin`."""

    def is_settled(self, first_unparsed: Place) -> bool:
        """Whether parsing every row would give the types of this sample, if all rows fit them."""

    def infer(self, files: Sequence[SourceFile], declared: DataType) -> Inferred:
        """The final types. `declared` has the columns that files of other formats declare."""


def new_summary(format_name: str, options: Options) -> Summary:
    module = importlib.import_module(f"reshard.formats.{FORMATS[format_name].summary}")
    return cast(Summary, module.Summary(options))
