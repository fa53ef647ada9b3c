"""The fields of what the commands return. `to_json()` gives what `--json` prints."""

from __future__ import annotations

from dataclasses import field, fields
from typing import TYPE_CHECKING, Any

from reshard.errors import Finding
from reshard.model import serial
from reshard.model.catalog import LeftOut
from reshard.model.drops import DroppedRow
from reshard.model.frozen import frozen
from reshard.model.history import Reuse, StepCount
from reshard.model.manifest import Split
from reshard.model.packing import Packing
from reshard.planner import Fit
from reshard.planner.stream import RankBatch
from reshard.reports.job import Job, PackedRows
from reshard.reports.overview import SourceShare

if TYPE_CHECKING:  # Only the commands that make these import their modules.
    from reshard.exporter.destination import ExportedSplit
    from reshard.preview.at_step import ShownStep
    from reshard.preview.cells import Cell
    from reshard.preview.figures import Counts, Histogram
    from reshard.preview.profile import ColumnProfile


@frozen
class Report:
    findings: tuple[Finding, ...]

    def to_json(self) -> dict[str, Any]:
        names = [each.name for each in fields(self) if each.name not in ("findings", "cells")]
        plain = {name: serial.to_plain(getattr(self, name)) for name in names}
        return {**plain, "findings": [finding.to_json() for finding in self.findings]}


@frozen
class JobReport(Report):
    """What every command that takes rows through the steps says about them."""

    left_out: tuple[LeftOut, ...]
    rejected_rows: int
    filtered_rows: int
    duplicate_rows: int
    near_duplicate_rows: int
    contaminated_rows: int
    steps: tuple[StepCount, ...]  # As in a manifest.
    reuse: tuple[Reuse, ...]  # Under --cache, the rows of each slow step.


@frozen
class ScannedFile:
    name: str
    split: str
    format: str
    compression: str | None
    rows: int  # That are neither rejected nor filtered.
    bytes: int
    decoded_bytes: int  # An estimate.
    count: int = 1  # A group of media files is listed as one entry, and this counts them.


@frozen
class ScannedSplit:
    rows: int
    files: int
    bytes: int
    decoded_bytes: int


@frozen
class ScanReport(JobReport):
    splits: dict[str, ScannedSplit]
    split_rule: str
    schema: dict[str, str]
    files: tuple[ScannedFile, ...]
    loader: Fit | None  # Where a topology was given.
    profile: tuple[ColumnProfile, ...] | None


@frozen
class PlannedShard:
    path: str
    rows: int | None  # None under --balance, which fixes a total instead.


@frozen
class PlannedSplit:
    rows: int
    shards: tuple[PlannedShard, ...]
    decoded_bytes: int
    largest_shard_bytes: int  # Decoded.
    target_total: int | None  # Of each shard, under --balance.
    tokens: int | None = None  # Of packed rows, unless it depends on which are held out.


@frozen
class PlanReport(JobReport):
    splits: dict[str, PlannedSplit]
    source_splits: dict[str, ScannedSplit]
    split_rule: str
    schema: dict[str, str]
    spill_bytes: int
    loader: Fit
    packing: PackedRows | None = None
    seconds_to_save: int | None = None  # Set if there is no cache, and the steps were slow.


@frozen
class ConvertReport(JobReport):
    output: str
    splits: dict[str, Split]  # As in the manifest.
    read_rows: int
    written_rows: int
    reused_shards: int  # Those that an earlier run had finished.
    loader: Fit | None  # None where the output was already complete.
    recipe: str  # The one that does the most, such as a whole training script for packed rows.
    short_recipe: str  # The one that --verbose prints.
    recipe_names: tuple[str, ...]  # Those that `show` has for this output.
    packing: PackedRows | None = None
    trainer_recipe: str | None = None  # Only packed rows have one.


@frozen
class VerifyReport(Report):
    output: str
    ok: bool
    level: str
    compared_with_source: bool
    shards: int
    rows: int
    damaged: tuple[str, ...]  # Relative to the output; missing and extra files too.
    repaired: tuple[str, ...]


@frozen
class ShownSplit:
    rows: int
    files: int
    bytes: int  # On disk.
    tokens: int | None = None  # Set where the rows are packed.
    is_estimate: bool = False  # Whether `rows` was estimated from a sample.


@frozen
class ShowReport(Report):
    path: str
    name: str
    is_output: bool
    splits: dict[str, ShownSplit]
    schema: dict[str, str]

    # Only an output has these.
    tokens: int | None = None
    tokenizer: str | None = None
    packing: Packing | None = None
    is_shuffled: bool = False
    job: Job | None = None
    sources: tuple[SourceShare, ...] = ()
    share_basis: str = ""  # What the sources have shares of, such as "rows read".
    steps: tuple[StepCount, ...] = ()

    split: str = ""  # The split that `rows` come from.
    rows: tuple[dict[str, Any], ...] = ()  # Whole values, as JSON data.
    cells: tuple[dict[str, Cell], ...] = field(default=(), repr=False)  # The same, for people.
    step: ShownStep | None = None
    batches: tuple[RankBatch, ...] = ()  # Those of the step. `rows` has their rows, in order.
    origin_columns: tuple[str, ...] = ()
    counts: Counts | None = None
    dropped: tuple[DroppedRow, ...] | None = None  # It is set by --dropped.
    recipe: str | None = None
    html: str | None = None  # The page that was written, for which the next two were computed.
    histograms: tuple[Histogram, ...] = ()
    class_balances: tuple[Counts, ...] = ()


@frozen
class ExportReport(Report):
    output: str
    format: str
    id_type: str
    vocabulary_size: int
    splits: dict[str, ExportedSplit]
    config: str  # The lines for the trainer's config.


@frozen
class CachedStep:
    source: str  # A folder of source files.
    step: str
    entries: int
    bytes: int
    last_use: int | None  # In seconds since 1970. None if no entry was ever finished.


@frozen
class CacheReport(Report):
    folder: str
    bytes: int
    steps: tuple[CachedStep, ...]
    pruned_bytes: int | None = None
