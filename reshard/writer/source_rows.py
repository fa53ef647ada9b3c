"""Reading the source blocks that some shards need, without decoding those that can be copied."""

from collections.abc import Iterator
from itertools import groupby

from reshard.engine.pipeline import Pipeline
from reshard.engine.rows import Rows
from reshard.engine.step import SelectStep
from reshard.formats.parquet.reader import opened, read_block
from reshard.model.catalog import Block, SourceFile
from reshard.model.plan import ShardPlan
from reshard.model.slices import Run, can_enter, overlapping
from reshard.model.tasks import Report
from reshard.model.units import KIB
from reshard.writer.copier import GroupCopier
from reshard.writer.cutting import Copied, Items, Placed, placed
from reshard.writer.shard import ShardWriter
from reshard.writer.staging import WriteTask

SMALLEST_COPY = 128 * KIB  # Smaller groups are merged, since a loader pays for each.


class SourceRows:
    def __init__(
        self,
        request: WriteTask,
        shards: list[ShardPlan],
        writer: ShardWriter,
        may_copy: bool,
        report: Report,
    ) -> None:
        self._request, self._weighted, self._writer = request, request.weight is not None, writer
        self._pipeline = Pipeline(request.selection, report)
        self._copier = GroupCopier(request.selection, writer)
        self._needed: set[tuple[int, int]] = set()  # Each is the index of a run and of a block.
        self._copies: set[tuple[int, int]] = set()
        self.copying: set[ShardPlan] = set()
        self._start = shards[0].start
        self._choose(shards, may_copy)

    def _choose(self, shards: list[ShardPlan], may_copy: bool) -> None:
        runs = self._request.runs
        blocks = [(r, b) for r, run in enumerate(runs) for b in range(len(run.origins))]
        edges = [origin for run in runs for origin in run.origins]
        edges.append(edges[-1] + self._span(runs[-1].file.blocks[-1]))
        for shard in shards:
            for index in overlapping(edges, shard, self._weighted):
                r, b = blocks[index]
                self._needed.add((r, b))
                if may_copy and self._may_copy(
                    runs[r].file, runs[r].file.blocks[b], edges[index], shard
                ):
                    self._copies.add((r, b))
                    self.copying.add(shard)

    def _may_copy(self, file: SourceFile, block: Block, origin: int, shard: ShardPlan) -> bool:
        """Return whether to copy a block. That follows from the plan alone, whatever the task."""
        head, span = origin - shard.start, self._span(block)
        if file.format != "parquet" or not self._copier.is_possible or block.rows != block.records:
            return False
        if not self._pipeline.keeps_values(file) or self._may_be_stored(file):
            return False
        # By weight, a row at the very edge may belong to the next shard.
        if head < 0 or origin + span + self._weighted > shard.stop:
            return False
        if block.bytes > self._writer.cap:
            return False
        # The loader reads in batches of the first group's size, so that must not be tiny.
        is_after_tiny_group = 0 < head < span // 8
        is_whole_shard = span == shard.stop - shard.start
        return is_whole_shard or (block.bytes >= SMALLEST_COPY and not is_after_tiny_group)

    def _may_be_stored(self, file: SourceFile) -> bool:
        """Return whether a pass stores the file's rows where the disk has room for them.

        Stored rows are encoded anew, so copying them otherwise would let free space show in shards.
        """
        steps = self._pipeline.steps
        is_counted = any(isinstance(step, SelectStep) or step.affects(file) for step in steps)
        return file.is_stream and (is_counted or self._weighted)

    def _span(self, block: Block) -> int:
        return block.weight if self._weighted else block.rows

    def items(self) -> Items:
        for is_direct, own in groupby(self._runs(), lambda pair: self._is_direct(*pair)):
            if is_direct:
                for run, copies in own:
                    yield from self._from_row_groups(run, copies)
            else:
                runs = (run for run, _ in own)
                yield from self._placed(self._pipeline.across(runs, self._weighted))

    def _is_direct(self, run: Run, copies: list[bool]) -> bool:
        """Return whether some row group of the run is copied, or entered in the middle."""
        return any(copies) or self._unwanted_rows(run, 0) > 0

    def _unwanted_rows(self, run: Run, index: int) -> int:
        """Return how many rows of a block lie before the first shard, and need not be decoded."""
        if self._weighted or not can_enter(run.file, run.file.blocks[index]):
            return 0
        return max(0, self._start - run.origins[index])

    def _runs(self) -> Iterator[tuple[Run, list[bool]]]:
        """Yield the blocks that are needed, and whether to copy each."""
        for r, run in enumerate(self._request.runs):
            if kept := [b for b in range(len(run.origins)) if (r, b) in self._needed]:
                yield run.only(kept), [(r, b) in self._copies for b in kept]

    def _from_row_groups(self, run: Run, copies: list[bool]) -> Items:
        with opened(run.file, self._request.selection.options) as handle:
            matches = self._copier.matches(handle)
            for index, block in enumerate(run.file.blocks):
                if matches and copies[index] and (group := self._copier.copy(handle, block)):
                    yield Copied(group, run.origins[index], self._span(block))
                else:
                    start = self._unwanted_rows(run, index)
                    batches = read_block(run.file, handle, block, start)
                    rest = Run(run.file.but(blocks=(block,)), (run.origins[index] + start,))
                    yield from self._placed(self._pipeline.numbered(rest, self._weighted, batches))

    def _placed(self, parts: Iterator[tuple[Rows, int]]) -> Iterator[Placed]:
        for part, origin in parts:
            yield placed(part.batch, origin, part.weights if self._weighted else None)
