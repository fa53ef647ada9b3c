"""scan and plan: the commands that only read."""

from collections import Counter, defaultdict
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from time import monotonic

from typing_extensions import Unpack

from reshard.api import arguments
from reshard.api.describing import described
from reshard.api.keywords import PlanKeywords, ScanKeywords, Sources
from reshard.api.results import PlanResult, ScanResult
from reshard.api.running import command_scope, judge, running, temporary_folder
from reshard.api.spooling import spooled, with_benchmark_files
from reshard.discovery import discover
from reshard.errors import PlanError
from reshard.model.catalog import Catalog, Listing, SourceFile
from reshard.model.plan import SplitPlan
from reshard.output.overlap import refuse_plan_file
from reshard.output.plan_file import save_plan
from reshard.planner import describe_fit, diagnose, make_plan
from reshard.preview.profile import profile
from reshard.reports import packing
from reshard.reports.records import PlannedShard, PlannedSplit, ScannedFile, ScannedSplit
from reshard.scanner.catalog import errors_of
from reshard.steps.order import prepared_catalog
from reshard.writer.shuffle import spill_bytes

SLOW_SECONDS = 10  # From so long a wait, `plan` says what --cache would save.


@described
def scan(sources: Sources | None = None, **keywords: Unpack[ScanKeywords]) -> ScanResult:
    """Report a dataset's files, rows, schema and damage, and how it would load on `target_gpus`.

    Raises DataError where there is damage. Its `result` is then the whole report.
    """
    with command_scope(keywords), ExitStack() as spool:
        call = arguments.parse("scan", sources, keywords)
        call = spool.enter_context(with_benchmark_files(call)).identified()
        options, depth = call.options, "plan" if call.actions.quick else "deep"
        listing = discover(spool.enter_context(spooled(call)).inputs, options)
        with (
            temporary_folder(call) as space,
            running(call, options, listing, space=space) as runner,
        ):
            space = replace(space, is_for_scan=True)
            catalog = prepared_catalog(listing, options, call.inputs, runner, space, depth)
            is_sound = not errors_of(catalog)
            columns = profile(catalog, runner) if call.actions.profile and is_sound else None
    command = partial(arguments.convert_command, call.inputs)
    files = _files(catalog.listing, catalog.splits)
    result = ScanResult(
        findings=catalog.findings + (diagnose(catalog, options, command) if is_sound else ()),
        splits=_splits(files),
        split_rule=listing.split_rule,
        schema=_schema(catalog),
        files=files,
        left_out=listing.left_out,
        **catalog.left_out_rows(),
        steps=catalog.named_counts,
        loader=describe_fit(catalog, options, None) if is_sound and options.target_gpus else None,
        profile=columns,
        reuse=catalog.reuse,
    )
    judge(result.findings, call.actions.strict, result)
    return result


@described
def plan(sources: Sources | None = None, **keywords: Unpack[PlanKeywords]) -> PlanResult:
    """Say what `convert` would write. With `output`, save that for `convert(plan=...)`."""
    with command_scope(keywords), ExitStack() as spool:
        call = arguments.parse("plan", sources, keywords)
        call = spool.enter_context(with_benchmark_files(call)).identified()
        options = call.options
        arguments.require_topology(options)
        if path := call.actions.save_plan:
            refuse_plan_file(path, call.inputs)
        listing = discover(spool.enter_context(spooled(call)).inputs, options)
        with (
            temporary_folder(call) as space,
            running(call, options, listing, space=space) as runner,
        ):
            start = monotonic()
            catalog = prepared_catalog(listing, options, call.inputs, runner, space)
            seconds = round(monotonic() - start)
        judge(catalog.findings, strict=False)
        made = make_plan(catalog, options)
        totals = packing.planned_tokens(made)
        result = PlanResult(
            findings=catalog.findings + made.findings,
            splits={name: _planned(split, totals.get(name)) for name, split in made.splits.items()},
            source_splits=_splits(_files(catalog.listing, catalog.as_found or catalog.splits)),
            split_rule=listing.split_rule,
            schema=_schema(catalog),
            left_out=listing.left_out,
            **catalog.left_out_rows(),
            steps=catalog.named_counts,
            spill_bytes=spill_bytes(made),
            loader=describe_fit(catalog, options, made),
            packing=packing.of_plan(made),
            reuse=catalog.reuse,
            seconds_to_save=seconds if seconds >= SLOW_SECONDS and not space.shared else None,
        )
        judge(result.findings, call.actions.strict, result, PlanError)
        if path:
            save_plan(made, call.inputs, path)
    return result


def _files(listing: Listing, splits: dict[str, tuple[SourceFile, ...]]) -> tuple[ScannedFile, ...]:
    rows, sizes = Counter[str](), Counter[str]()
    for file in (file for files in splits.values() for file in files):
        rows[file.name] += file.rows
        sizes[file.name] += file.bytes
    counts = [len(f.members) if f.is_group else 1 for f in listing.files]
    return tuple(
        ScannedFile(f.name, f.split, f.format, f.codec, rows[f.name], f.size, sizes[f.name], count)
        for f, count in zip(listing.files, counts, strict=True)
    )


def _splits(files: tuple[ScannedFile, ...]) -> dict[str, ScannedSplit]:
    grouped: dict[str, list[ScannedFile]] = defaultdict(list)
    for file in sorted(files, key=lambda file: file.split != "train"):
        grouped[file.split].append(file)
    return {
        name: ScannedSplit(
            rows,
            sum(f.count for f in own),
            sum(f.bytes for f in own),
            sum(f.decoded_bytes for f in own),
        )
        for name, own in grouped.items()
        if (rows := sum(file.rows for file in own))
    }


def _schema(catalog: Catalog) -> dict[str, str]:
    return {name: str(kind) for name, kind in catalog.schemas.output.fields}


def _planned(split: SplitPlan, token_count: int | None) -> PlannedSplit:
    shards, sizes = split.shards, [shard.bytes for shard in split.shards]
    return PlannedSplit(
        split.rows,
        tuple(PlannedShard(s.path, None if split.balanced else s.stop - s.start) for s in shards),
        sum(sizes),
        max(sizes),
        round(shards[-1].stop / len(shards)) if split.balanced else None,
        token_count,
    )
