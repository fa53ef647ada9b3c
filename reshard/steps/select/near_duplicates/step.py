"""`--near-dedup` drops each training row that is similar to an earlier row which is kept."""

from dataclasses import replace

from reshard import storage
from reshard.engine.masks import MaskingStep, Search
from reshard.engine.paths import find_path, require_text
from reshard.engine.step import Dataset, Preparing
from reshard.exchange import levels
from reshard.exchange.spill import Bucket
from reshard.model.frozen import frozen
from reshard.model.tasks import task_of
from reshard.steps.select import matches
from reshard.steps.select.near_duplicates import candidates, stages
from reshard.steps.select.near_duplicates.gram_files import GramFiles

BUCKET_BANDS = 2**17
_BAND_BYTES = 32


@frozen
class NearDedup(MaskingStep):
    name = "near dedup"
    reason = stages.REASON

    column: str
    similarity: float

    def reads(self) -> list[str]:
        return [self.column]

    def prepare(self, data: Dataset) -> Preparing:
        require_text("--near-dedup", self.column, find_path("--near-dedup", self.column, data)[1])
        return super().prepare(data)

    def search(self, search: Search) -> list[Bucket]:
        catalog, label = search.data.catalog, "the pairs of --near-dedup"
        # The grams do not depend on the similarity, so a cache keeps them for any other.
        stretches = search.numbering.of_all_splits(replace(self, similarity=0))
        starts = tuple(each.first + each.runs[0].origins[0] for each in stretches)
        job = stages.NearSearch(
            find_path("--near-dedup", self.column, search.data)[0],
            self.similarity,
            GramFiles(storage.join(search.folder, "grams"), starts),
            matches.share_origins(search),
        )
        # A short row has fewer bands, and never as many as half its bytes.
        most = search.numbering.rows * candidates.band_count(self.similarity)
        bands = min(most, sum(map(catalog.bytes, catalog.splits)) // 2) + 1
        count, size = -(-bands // BUCKET_BANDS), bands * _BAND_BYTES
        edges = [(index << candidates.KEY_BITS) // count for index in range(count + 1)]
        senders = [each.task(stages.send_bands, n, job) for n, each in enumerate(stretches)]
        groups = levels.in_tasks(search.exchange("bands", senders, edges, size), size)

        senders = [task_of(stages.send_pairs, (own, job), label) for own in groups]
        rows = catalog.rows("train")
        edges = [*range(0, rows, stages.BUCKET_ROWS), rows]
        groups = levels.in_tasks(search.exchange("pairs", senders, edges, size // 4), size)

        senders = [task_of(stages.send_matches, (own, job), label) for own in groups]
        (bucket,) = search.exchange("matches", senders, [0, rows], size // 4)
        return search.collect([task_of(stages.send_near_duplicates, (bucket, job), label)])
