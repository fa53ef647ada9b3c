"""The options that drop duplicates and other unwanted documents."""

import json
from dataclasses import dataclass, field
from typing import Any

from reshard.model import option_kinds as kinds
from reshard.model.declarations import Resource, recorded_for
from reshard.model.headings import (
    CURATION,
)


@dataclass(frozen=True)
class Benchmark(Resource):
    options: dict[str, Any] = field(default_factory=dict)  # Fields of `Options`, as JSON data.

    def __str__(self) -> str:
        own = f" {json.dumps(self.options, sort_keys=True)}" if self.options else ""
        return super().__str__() + own


@dataclass(frozen=True)
class CurationOptions:
    dedup: tuple[str, ...] = CURATION(
        (),
        kinds.names,
        "A,B",
        "Drop exact duplicates from train: rows that match an earlier row, or a row of another "
        "split, in these columns.",
    )
    decontaminate: tuple[Benchmark, ...] = recorded_for("--decontaminate", ())
    ngram: int = CURATION(
        13,
        kinds.whole(1),
        "N",
        "How many consecutive words must match for --decontaminate to drop a row. [13]",
    )
