"""Rebuilding an output's damaged files, with the values that its manifest records."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate, pairwise

from reshard.engine.pass_runner import Workspace
from reshard.errors import VerificationError
from reshard.model import serial
from reshard.model.catalog import Catalog
from reshard.model.manifest import (
    CARD,
    CHAT_TEMPLATE,
    LOGS,
    MANIFEST,
    TOKENIZER,
    Manifest,
    Shard,
    Split,
)
from reshard.model.options import Call
from reshard.model.plan import Plan, ShardPlan, SplitPlan
from reshard.model.record import JobRecord, Stamp, source_changes, summary, version_changes
from reshard.model.slices import Order, overlapping
from reshard.model.tasks import Runner
from reshard.model.units import listed
from reshard.output import resume
from reshard.output.card import RenderCard, with_card_digest
from reshard.output.commit import place, require_movable
from reshard.output.folder import REPAIR, STAMPS, OutputFolder
from reshard.output.identity import record_of, versions
from reshard.output.logs import stage_logs
from reshard.output.tokenizer_copy import copy_for, stage_copies
from reshard.planner.sizes import even_edges
from reshard.writer.staging import Staging
from reshard.writer.tasks import write_shards


@contextmanager
def workspace(call: Call, folder: OutputFolder) -> Iterator[Workspace]:
    """Give a place to work on a finished output, and remove that work and any killed repair's.

    The caller holds the output's lock.
    """
    try:
        resume.discard_repair(folder)  # The sources may have changed since it was killed.
        staging = Staging.under(folder.root, REPAIR, call.runtime.tmp_dir, "")
        resume.note_spill(folder, REPAIR, staging.spill)
        yield Workspace(staging.segments, is_for_output=True)
    finally:
        resume.discard_repair(folder)


def repair(
    call: Call,
    folder: OutputFolder,
    manifest: Manifest,
    catalog: Catalog,
    damaged: Collection[str],
    runner: Runner,
    render_card: RenderCard,
) -> Manifest:
    """Rebuild all of the `damaged` files or none, and return the manifest that describes them.

    The caller holds the `workspace`.
    """
    if set(damaged) - {CARD, *LOGS, TOKENIZER, CHAT_TEMPLATE}:
        require_movable(folder)
    record = record_of(catalog.listing, manifest.options)
    # The key includes the damaged files, since a shuffle spills only their rows.
    key = serial.digest([manifest, record, sorted(damaged)])
    staging = Staging.under(folder.root, REPAIR, call.runtime.tmp_dir, key)
    plan = _plan_of(manifest, replace(catalog, careful=False), set(damaged))
    outcomes = write_shards(plan, staging, runner, only=damaged)
    repaired = _with_shards(manifest, plan, [outcome.shard for outcome in outcomes])
    staged = {o.shard.path: staging.shard(o.shard.path) for o in outcomes if not o.is_in_place}
    lost = [name for name in manifest.logs if name in damaged]
    logs, hashes = stage_logs(lost, catalog, staging.folder, runner)
    wrong = [name for name in lost if hashes.get(name) != manifest.logs[name]]
    if wrong and not (list(logs) == lost and _may_reword_logs(folder, manifest, catalog, record)):
        raise _cannot_rebuild(manifest, catalog, wrong, [])
    staged, repaired = staged | logs, repaired.with_logs(hashes)
    tokenizer = copy_for(catalog, call.inputs)[0] if TOKENIZER in damaged else None
    if TOKENIZER in damaged and not (tokenizer and tokenizer.identity == manifest.tokenizer):
        raise _cannot_rebuild(manifest, catalog, [TOKENIZER], [TOKENIZER])
    copies = stage_copies(tokenizer, manifest, staging.folder)
    staged |= {name: path for name, path in copies.items() if name in damaged}

    # The manifest comes last. Until then a file with new bytes still counts as damaged, so a
    # repair that is killed here is simply done again.
    folder.store.move([(path, folder.path(name)) for name, path in staged.items()])
    if CARD in damaged or repaired != manifest:
        repaired = with_card_digest(repaired)
        place(folder, CARD, render_card(repaired, folder.card()).encode(), REPAIR)
    if repaired != manifest:
        place(folder, MANIFEST, repaired.encode(), REPAIR)
    return repaired


def _with_shards(manifest: Manifest, plan: Plan, rebuilt: list[Shard]) -> Manifest:
    """Record the rebuilt shards' hashes and sizes, provided that they hold the recorded values."""
    shards = {shard.path: shard for shard in manifest.shards}
    if wrong := sorted(s.path for s in rebuilt if s.fingerprint != shards[s.path].fingerprint):
        raise _cannot_rebuild(manifest, plan.catalog, wrong, _source_names(plan, set(wrong)))
    for new in rebuilt:
        shards[new.path] = replace(shards[new.path], bytes=new.bytes, xxh3_128=new.xxh3_128)
    splits = {
        name: replace(split, shards=tuple(shards[shard.path] for shard in split.shards))
        for name, split in manifest.splits.items()
    }
    return replace(manifest, splits=splits)


def _may_reword_logs(
    folder: OutputFolder, manifest: Manifest, catalog: Catalog, record: JobRecord
) -> bool:
    """Return whether a log with another hash can differ only in how a version words its reasons.

    A log has no fingerprint, so the sources must still have their sizes and times, and lose as
    many rows.
    """
    return (
        manifest.versions != record.versions
        and folder.load(STAMPS, tuple[Stamp, ...]) == record.sources
        and catalog.rejected == manifest.rejected_rows
        and catalog.removed_by("dedup") == manifest.duplicate_rows
        and catalog.removed_by("decontaminate") == manifest.contaminated_rows
    )


def _plan_of(manifest: Manifest, catalog: Catalog, damaged: set[str]) -> Plan:
    """Plan the shards as the manifest has them, whatever today's planner would choose."""
    splits = {}
    for source, names in manifest.drawn_from().items():
        rows = [manifest.splits[name].rows for name in names]
        if source not in catalog.splits or catalog.rows(source) != sum(rows):
            raise _cannot_rebuild(manifest, catalog, sorted(damaged), [])
        for name, start in zip(names, accumulate(rows, initial=0), strict=False):
            splits[name] = _split_plan(source, manifest.splits[name], start)
    if catalog.schemas.output != manifest.schema or set(catalog.splits) - set(splits):
        raise _cannot_rebuild(manifest, catalog, sorted(damaged), [])
    return Plan(manifest.options, catalog, splits)


def _split_plan(source: str, split: Split, start: int) -> SplitPlan:
    totals = [shard.total for shard in split.shards if shard.total is not None]
    edges = list(accumulate((shard.rows for shard in split.shards), initial=start))
    if totals:
        edges = even_edges(sum(totals), len(totals))
    spans = zip(split.shards, pairwise(edges), strict=True)
    shards = tuple(ShardPlan(shard.path, *span, shard.decoded_bytes) for shard, span in spans)
    return SplitPlan(source, split.rows, shards, balanced=bool(totals))


def _source_names(plan: Plan, wrong: set[str]) -> list[str]:
    """Name the sources that these shards take rows from."""
    names: dict[str, None] = {}
    for name, files in plan.catalog.splits.items():
        weighted = plan.splits[name].balanced
        order = Order(files, weighted)
        for shard in (shard for shard in plan.shards_from(name) if shard.path in wrong):
            runs = order.runs(overlapping(order.edges, shard, weighted))
            own = files if plan.options.shuffle else [run.file for run in runs]
            names |= dict.fromkeys(part.name for file in own for part in file.parts or [file])
    return list(names)


def _cannot_rebuild(
    manifest: Manifest, catalog: Catalog, wrong: list[str], suspects: list[str]
) -> VerificationError:
    changes = source_changes(manifest.sources, catalog.listing.files)
    names = suspects or [file.name for file in catalog.listing.files]
    cause = summary(changes) or f"the content has changed in {listed(names, 4)}"
    if upgrades := version_changes(manifest.versions, versions(manifest.options)):
        cause += f" (also, {summary(upgrades)})"
    return VerificationError(
        f"Nothing was replaced, because {listed(wrong, 3)} cannot be rebuilt with the original "
        f"values: {cause}.",
        "Repair with the original sources and versions, or convert again with --overwrite.",
        code="source-changed",
    )
