"""`--near-dedup` drops each training row that is similar to an earlier row which is kept."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from reshard import storage
from reshard.engine.masks import MaskingStep, Search
from reshard.engine.paths import find_path
from reshard.engine.step import Dataset, Step, StepResult
from reshard.exchange import levels
from reshard.exchange.spill import Bucket, Target
from reshard.model.catalog import Catalog
from reshard.model.options import Options
from reshard.model.tasks import Task, task
from reshard.steps.select import matches
from reshard.steps.select.near_duplicates import candidates, stages
from reshard.steps.select.near_duplicates.gram_files import GramFiles
from reshard.steps.select.text.screening import require_text

BUCKET_BANDS = 2**17
_BAND_BYTES = 32


@dataclass(frozen=True)
class NearDedup(MaskingStep):
    name = "near dedup"
    reason = stages.REASON

    column: str
    similarity: float

    @classmethod
    def wanted(cls, options: Options) -> list[Step]:
        return [cls(options.near_dedup, options.similarity)] if options.near_dedup else []

    def reads(self) -> list[str]:
        return [self.column]

    def prepare(self, data: Dataset) -> StepResult:
        require_text("--near-dedup", self.column, find_path("--near-dedup", self.column, data)[1])
        return super().prepare(data)

    def rows_searched(self, catalog: Catalog) -> int:
        return matches.all_rows(catalog)

    def search(self, search: Search) -> list[Bucket]:
        catalog, runner = search.data.catalog, search.runner
        # The grams do not depend on the similarity, so a cache keeps them for any other.
        stretches = matches.numbered_stretches(search, replace(self, similarity=0))
        starts = tuple(first + stretch.runs[0].origins[0] for stretch, first in stretches)
        job = stages.NearSearch(
            find_path("--near-dedup", self.column, search.data)[0],
            self.similarity,
            GramFiles(storage.join(search.folder, "grams"), starts),
            matches.share_origins(search),
        )

        def banding(index: int, target: Target) -> Task:
            stretch, first = stretches[index]
            request = stages.BandTask(job, index, stretch, first, target)
            return task(stages.scatter_bands, request, stretch.label, stretch.bytes)

        def tasks_for(work: Callable[..., Any], buckets: list[Bucket], count: int) -> list[Any]:
            """Share the buckets among about so many tasks."""

            def made(own: list[Bucket], target: Target) -> Task:
                request = stages.BucketTask(job, own, target)
                return task(work, request, "the pairs of --near-dedup", 0)

            each = -(-len(buckets) // count)
            return [partial(made, buckets[at : at + each]) for at in range(0, len(buckets), each)]

        # A short row has fewer bands, and never as many as half its bytes.
        most = matches.all_rows(catalog) * candidates.band_count(self.similarity)
        bands = min(most, sum(map(catalog.bytes, catalog.splits)) // 2) + 1
        count, size = -(-bands // BUCKET_BANDS), bands * _BAND_BYTES
        edges = [(index << candidates.KEY_BITS) // count for index in range(count + 1)]
        tasks = [partial(banding, index) for index in range(len(stretches))]
        buckets = search.exchange("bands", edges, candidates.BAND, size).run(tasks, runner)

        rows, task_count = catalog.rows("train"), size // levels.task_bytes(size) + 1
        tasks = tasks_for(stages.scatter_pairs, buckets, task_count)
        edges = [*range(0, rows, stages.BUCKET_ROWS), rows]
        buckets = search.exchange("pairs", edges, stages.PAIR, size // 4).run(tasks, runner)
        tasks = tasks_for(stages.scatter_matches, buckets, task_count)
        buckets = search.exchange("matches", [0, rows], stages.MATCH, size // 4).run(tasks, runner)
        tasks = tasks_for(stages.scatter_near_duplicates, buckets, 1)
        return search.collect(tasks, self.row_type())
