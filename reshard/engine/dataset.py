"""The dataset that steps are shown, and what a step's result makes of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

from reshard import storage
from reshard.caching.cache import Cache
from reshard.engine import sharing
from reshard.engine.column_reading import only_columns
from reshard.engine.pass_runner import PassRunner, updated
from reshard.engine.passes import PassTask
from reshard.engine.pipeline import settings_of, step_from
from reshard.engine.step import ColumnReading, Step, StepResult
from reshard.model import serial
from reshard.model.catalog import Catalog, SourceFile
from reshard.model.history import StepCount
from reshard.model.manifest import DROPPED
from reshard.model.options import Inputs, Options
from reshard.model.schema import DataType, struct
from reshard.model.selection import selection_for
from reshard.model.tasks import Report, task

R = TypeVar("R")


@dataclass(frozen=True)
class PreparedDataset:
    """It implements `Dataset`."""

    options: Options
    inputs: Inputs
    catalog: Catalog
    columns: DataType
    passes: PassRunner

    @property
    def output(self) -> DataType:
        return self.catalog.schemas.output

    @property
    def column_names(self) -> list[str]:
        return self.catalog.column_names(self.columns)

    @property
    def files(self) -> list[SourceFile]:
        return [file for own in self.catalog.splits.values() for file in own]

    @cached_property
    def steps(self) -> list[Step]:
        return [step_from(settings) for settings in self.catalog.steps]

    @property
    def is_scan(self) -> bool:
        return self.passes.space.is_for_scan

    @property
    def cache(self) -> Cache:
        return self.passes.cache

    def after(self, result: StepResult) -> "PreparedDataset":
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
        blank = PassTask((), selection_for(self.catalog, split), len(self.steps))
        work = [(blank, share) for share in sharing.by_blocks(dict(enumerate(files)))]
        return updated(files, self.passes.run("count rows", work, self.catalog))

    def readings(
        self, split: str, columns: Sequence[str], setting: Any = None
    ) -> list[ColumnReading]:
        whole = self.sample(split, (), columns, setting)
        shares = sharing.by_blocks(dict(enumerate(self.catalog.splits[split])))
        return [replace(whole, files=tuple(share.files.values())) for share in shares]

    def sample(
        self, split: str, files: Sequence[SourceFile], columns: Sequence[str], setting: Any = None
    ) -> ColumnReading:
        types = struct({name: self.columns.columns[name] for name in columns})
        return ColumnReading(tuple(files), only_columns(self.catalog, split, types), setting)

    def survey(
        self,
        stage: str,
        function: Callable[[ColumnReading, Report], object],
        readings: Sequence[ColumnReading],
        kind: type[R],
    ) -> list[R]:
        tasks = []
        for reading in readings:
            share = sharing.Share(dict(enumerate(reading.files)))
            made = task(function, reading, share.label, share.bytes)
            entry = self.cache.shared_entry(stage, [made.function, made.argument], reading.files)
            tasks.append(replace(made, entry=entry))
        return self.cache.results(stage, tasks, kind)

    def share(self, name: str, data: bytes) -> str:
        path = storage.join(self.passes.space.folder, name)
        storage.store_for(path).write(path, serial.seal_bytes(data), sync=False)
        return path
