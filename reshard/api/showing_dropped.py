"""`show --dropped`, which reads the rows that an output's log names from their sources."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from difflib import get_close_matches
from itertools import cycle, islice
from typing import Any

from reshard.api.running import running
from reshard.api.spooling import spooled
from reshard.caching.cache import Cache
from reshard.discovery import discover
from reshard.engine.pipeline import Pipeline
from reshard.errors import UsageError, VerificationError
from reshard.model.catalog import Listing, SourceFile
from reshard.model.drops import DroppedRow, drop_counts
from reshard.model.manifest import DROPPED, Manifest
from reshard.model.options import Call, Options, Source
from reshard.model.selection import selection_for
from reshard.model.units import listed
from reshard.output.logs import lines_of
from reshard.preview import cells
from reshard.preview.datasets import Output
from reshard.scanner.catalog import build_catalog
from reshard.verifier.binding import paired

ROWS = 5  # The rows that are shown unless the user says how many.

_Place = tuple[str, int]  # A file's name in the manifest, and a row's position in it.


def dropped_rows(data: Output, reason: str, call: Call) -> tuple[DroppedRow, ...]:
    actions = call.actions
    entries = list(_entries(data, reason, ROWS if actions.n is None else actions.n))
    matched = [entry["matched"] for entry in entries if "split" in entry.get("matched", ())]
    places = {_place(entry) for entry in (*entries, *matched) if entry["row"] is not None}
    rows = _source_rows(places, data.manifest, call) if actions.against and places else {}
    return tuple(
        DroppedRow(
            entry,
            rows.get(_place(entry)),
            rows.get(_place(entry["matched"])) if entry.get("matched") in matched else None,
            _text_column(entry, data.manifest),
        )
        for entry in entries
    )


def _place(entry: dict[str, Any]) -> _Place:
    return entry["file"], entry["row"]


def _totals(manifest: Manifest, asked: str) -> Counter[str]:
    """Count the dropped rows of each reason that a rule's, a set's or a step's name asks for."""
    totals, names = Counter[str](), {"all"}
    for each in drop_counts(manifest.steps):
        own = {"all", each.reason, each.reason.partition(".")[0], each.step.replace(" ", "-")}
        names |= own
        if asked in own:
            totals[each.reason] += each.rows
    is_counted = len(names) > 1 or DROPPED not in manifest.logs
    if asked not in names and is_counted:
        nearest = listed(get_close_matches(asked, names, 4, cutoff=0))
        raise UsageError(f"No row was dropped for the reason {asked}.", f"Try one of: {nearest}.")
    return totals


def _shared_out(count: int, totals: Counter[str]) -> Counter[str]:
    """Give the reasons one row each in turn, the commonest first, until there are so many."""
    shares = Counter[str]()
    for reason in cycle(reason for reason, _ in totals.most_common()):
        if shares.total() == min(count, totals.total()):
            break
        shares[reason] = min(shares[reason] + 1, totals[reason])
    return shares


def _entries(data: Output, asked: str, count: int) -> Iterator[dict[str, Any]]:
    """Yield the first lines of the log for each reason that is asked for."""
    totals = _totals(data.manifest, asked)
    due = _shared_out(count, totals)
    if DROPPED not in data.manifest.logs:
        return
    path = data.folder.path(DROPPED)
    try:
        with closing(lines_of((path,), lambda _: None)) as lines:
            entries = map(json.loads, lines)
            if not totals:  # Earlier releases did not count the reasons.
                yield from islice((e for e in entries if asked in ("all", e["reason"])), count)
            while due.total():
                if due[(entry := next(entries))["reason"]]:
                    due[entry["reason"]] -= 1
                    yield entry
    except (FileNotFoundError, StopIteration, ValueError, KeyError, TypeError):
        fix = "Repair the output with `reshard verify OUT --against SOURCE --repair`."
        message = f"{DROPPED} in {data.folder.shown} is missing or damaged."
        raise VerificationError(message, fix) from None


def _options_for(name: str, manifest: Manifest) -> list[Options]:
    """Return the options of a file's own source, if it has a name, and then those of the job."""
    job = manifest.options
    own = (source for source in job.sources if f"{name}/".startswith(f"{source.name}/"))
    return [*map(job.of_source, own), job]


def _text_column(entry: dict[str, Any], manifest: Manifest) -> str:
    every = _options_for(entry["file"], manifest)
    if entry["reason"] == "near-duplicate":
        name = next((options.near_dedup for options in every if options.near_dedup), "")
    else:
        name = every[0].text_column
    for options in reversed(every):
        for old, new in options.rename.items():
            if f"{name}.".startswith(f"{new}."):
                name = old + name.removeprefix(new)
                break
    return name


def _source_rows(places: set[_Place], manifest: Manifest, call: Call) -> dict[_Place, Any]:
    sources = tuple(Source(location, "train") for location in call.actions.against)
    with spooled(replace(call, inputs=replace(call.inputs, sources=sources))) as given:
        listing = discover(given.inputs, replace(manifest.options, sources=(), max_files=None))
        files, rows = paired(manifest.sources, listing.files), dict[_Place, Any]()
        sizes = {source.name: source.size for source in manifest.sources}
        files = {name: file for name, file in files.items() if file.size == sizes[name]}
        if not files:
            message = "--against has none of the output's source files, as they were then."
            raise UsageError(message, f"It was made from {listed(list(sizes), 3)}.")
        with running(replace(given, options=manifest.options), None) as runner:
            for name in files.keys() & {name for name, _ in places}:
                wanted = {position for own, position in places if own == name}
                options = _options_for(name, manifest)[0]
                found = _rows_at(wanted, files[name], listing, options, Cache(runner))
                rows |= {(name, position): row for position, row in found}
    return rows


def _rows_at(
    positions: set[int], file: SourceFile, listing: Listing, options: Options, cache: Cache
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield these rows of a file with all their columns, as they are before any step."""
    options = replace(options, columns=(), drop_columns=(), rename={}, types={}, sources=())
    catalog = build_catalog(replace(listing, files=(file,)), options, cache, "plan")
    catalog = replace(catalog, options=replace(catalog.options, on_error="skip"))
    for split, (scanned,) in catalog.splits.items():
        pipeline, kinds = Pipeline(selection_for(catalog, split)), catalog.schemas.read.fields
        blocks = [b for b in scanned.blocks if any(0 <= p - b.first < b.records for p in positions)]
        for rows in pipeline.read(scanned, blocks):
            for position in positions.intersection(rows.positions.tolist()):
                row = rows.batch.slice(int(rows.positions.searchsorted(position)), 1)
                values = {k: cells.whole(cells.python_values(row[k])[0], v) for k, v in kinds}
                yield position, values
