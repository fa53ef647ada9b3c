"""scan and plan: the commands that only read."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import Any

from typing_extensions import Unpack

from reshard.api import arguments
from reshard.api.describing import described
from reshard.api.keywords import PlanKeywords, ScanKeywords, Sources
from reshard.api.results import PlanResult, ScanResult
from reshard.api.running import called, judge, running, temporary_folder
from reshard.api.spooling import spooled
from reshard.discovery import discover
from reshard.errors import PlanError
from reshard.model.catalog import Catalog, Listing, SourceFile
from reshard.model.options import Call
from reshard.model.plan import SplitPlan
from reshard.model.tasks import Runner
from reshard.output.overlap import refuse_other_places
from reshard.output.plan_file import save_plan
from reshard.planner import describe_fit, diagnose, make_plan
from reshard.preview.profile import profile
from reshard.reports.job import packing_of_plan, planned_tokens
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
    with called("scan", sources, keywords) as call:
        call = arguments.with_hashes(call)
        options, depth = call.options, "plan" if call.actions.quick else "deep"
        with _prepared(call, depth, is_for_scan=True) as (listing, catalog, runner):
            is_sound = not errors_of(catalog)
            columns = profile(catalog, runner) if call.actions.profile and is_sound else None
    command = partial(arguments.convert_command, call.inputs)
    files = _files(catalog.listing, catalog.splits)
    result = ScanResult(
        findings=catalog.findings + (diagnose(catalog, options, command) if is_sound else ()),
        splits=_splits(files),
        files=files,
        loader=describe_fit(catalog, options, None) if is_sound and options.target_gpus else None,
        profile=columns,
        **_about_rows(listing, catalog),
    )
    judge(result.findings, call.actions.strict, result)
    return result


@described
def plan(sources: Sources | None = None, **keywords: Unpack[PlanKeywords]) -> PlanResult:
    """Say what `convert` would write. With `output`, save that for `convert(plan=...)`."""
    with called("plan", sources, keywords) as call:
        call = arguments.with_hashes(call)
        arguments.require_topology(options := call.options)
        start = monotonic()
        with _prepared(call, "plan") as (listing, catalog, _):
            seconds = round(monotonic() - start)
        judge(catalog.findings, strict=False)
        made = make_plan(catalog, options)
        totals = planned_tokens(made)
        result = PlanResult(
            findings=catalog.findings + made.findings,
            splits={name: _planned(split, totals.get(name)) for name, split in made.splits.items()},
            source_splits=_splits(_files(catalog.listing, catalog.as_found or catalog.splits)),
            spill_bytes=spill_bytes(made),
            loader=describe_fit(catalog, options, made),
            packing=packing_of_plan(made),
            seconds_to_save=seconds if seconds >= SLOW_SECONDS and not call.runtime.cache else None,
            **_about_rows(listing, catalog),
        )
        judge(result.findings, call.actions.strict, result, PlanError)
        if path := call.actions.save_plan:
            save_plan(made, call.inputs, path)
    return result


@contextmanager
def _prepared(
    call: Call, depth: str, is_for_scan: bool = False
) -> Iterator[tuple[Listing, Catalog, Runner]]:
    """Take the sources through the steps. Their rows can be read until the block ends."""
    refuse_other_places(call)
    with spooled(call) as files, temporary_folder(call) as space:
        listing = discover(files.inputs, call.options)
        space = replace(space, is_for_scan=is_for_scan)
        with running(call, listing, space=space) as runner:
            catalog = prepared_catalog(listing, call.options, call.inputs, runner, space, depth)
            yield listing, catalog, runner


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


def _about_rows(listing: Listing, catalog: Catalog) -> dict[str, Any]:
    """Return the fields that the results of `scan` and `plan` share."""
    return catalog.left_out_rows() | {
        "split_rule": listing.split_rule,
        "schema": catalog.schemas.output.spelt_columns,
        "left_out": listing.left_out,
        "steps": catalog.named_counts,
        "reuse": catalog.reuse,
    }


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
