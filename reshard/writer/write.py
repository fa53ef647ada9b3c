"""The task that writes shards. Reading, encoding and checking overlap, a thread each."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace

from reshard import storage
from reshard.caching.receipts import are_whole, read_receipt, write_receipt
from reshard.model import serial
from reshard.model.manifest import Shard
from reshard.model.plan import ShardPlan
from reshard.model.tasks import Report
from reshard.storage.local import start_sync
from reshard.writer.cutting import ShardCutter
from reshard.writer.readback import BadCopy, read_back
from reshard.writer.shard import ShardWriter
from reshard.writer.shuffle import gathered
from reshard.writer.source_rows import SourceRows
from reshard.writer.staging import Outcome, Staging, WriteTask, rows_changed


def write_in_order(request: WriteTask, report: Report) -> list[Outcome]:
    found = {shard: _finished(request.staging, shard, report) for shard in request.shards}
    todo = [shard for shard, outcome in found.items() if not outcome]
    writer = ShardWriter(request.selection.schemas.output, request.selection.options)
    for may_copy in (True, False):
        for shard, outcome in _write(request, todo, writer, may_copy, report):
            found[shard] = outcome
        todo = [shard for shard in todo if not found[shard]]
    return [outcome for outcome in found.values() if outcome]


def _finished(staging: Staging, plan: ShardPlan, report: Report) -> Outcome | None:
    """A shard of an earlier run counts only if its bytes still have the hash on its receipt."""
    if not (receipt := read_receipt(staging.entry(plan.path))):
        return None
    outcome = serial.from_plain(Outcome, receipt.result)
    published = storage.join(staging.output, plan.path)
    for path in (staging.shard(plan.path), published):
        if are_whole({path: outcome.shard.xxh3_128}, report):
            report(plan.bytes)
            return replace(outcome, is_reused=True, is_in_place=path == published)
    return None


def _write(
    request: WriteTask, shards: list[ShardPlan], writer: ShardWriter, may_copy: bool, report: Report
) -> Iterator[tuple[ShardPlan, Outcome | None]]:
    """Write the shards. None stands for one whose copied row groups failed their check."""
    if not shards:
        return
    if request.buckets:
        items, copying = gathered(request, shards, report), set[ShardPlan]()
    else:
        source = SourceRows(request, shards, writer, may_copy, report)
        items, copying = source.items(), source.copying
    with (
        ThreadPoolExecutor(1) as checker,
        closing(ShardCutter(items, request.weight, report)) as cutter,
    ):
        last: tuple[ShardPlan, Future[Outcome | None]] | None = None
        for shard in shards:
            finish = _write_unchecked(request, shard, cutter, writer, shard in copying, report)
            earlier, last = last, (shard, checker.submit(finish))
            if earlier:
                yield earlier[0], earlier[1].result()
        if last:
            yield last[0], last[1].result()


def _write_unchecked(
    request: WriteTask,
    plan: ShardPlan,
    cutter: ShardCutter,
    writer: ShardWriter,
    may_copy: bool,
    report: Report,
) -> Callable[[], Outcome | None]:
    """Write a shard. The function that is returned checks it, keeps it and stores its receipt."""
    staging = request.staging
    store = storage.store_for(staging.folder)
    with ExitStack() as stack:
        path = stack.enter_context(store.create(staging.shard(plan.path)))
        written = writer.write(path, cutter.pieces(plan), may_copy, report)
        total, creation = cutter.total, stack.pop_all()

    def finish() -> Outcome | None:
        try:
            with creation:
                if not storage.is_remote(staging.folder):
                    start_sync(path)
                shard, doubts = read_back(path, plan.path, written, writer, report)
                shard = replace(shard, total=total)
                _require_rows(shard, plan)
        except BadCopy:
            return None
        # The shard is on the disk by now. A receipt that is lost costs only a rewrite.
        outcome = Outcome(shard, written.null_rows, doubts)
        write_receipt(staging.entry(plan.path), outcome)
        return outcome

    return finish


def _require_rows(shard: Shard, plan: ShardPlan) -> None:
    if shard.total is None and shard.rows != plan.stop - plan.start:
        raise rows_changed(
            f"{plan.path} got {shard.rows:,} rows, and the plan has {plan.stop - plan.start:,}."
        )
