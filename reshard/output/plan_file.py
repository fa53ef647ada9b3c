"""A saved plan. It holds decisions and not the scan, so that later versions can carry it out."""

import json
from dataclasses import dataclass, replace

from reshard import storage
from reshard.errors import Finding, OutputError, PlanError, UsageError, redact
from reshard.model import serial
from reshard.model.catalog import Catalog, Listing
from reshard.model.in_memory import PLACE, InMemory, is_spooled
from reshard.model.manifest import SHARD_PATH
from reshard.model.migrations import FORMAT_VERSION, migrated_plan, stored_options, why_too_new
from reshard.model.options import Inputs, Options
from reshard.model.plan import Plan, SplitPlan
from reshard.model.record import Stamp, source_changes, stamps_of, summary
from reshard.steps.columns.tokenizer.finding import is_hub_name
from reshard.version import __version__

_AGAIN = "Make a new plan with `reshard plan`."


@dataclass(frozen=True, kw_only=True)
class SavedPlan:
    format_version: int = FORMAT_VERSION
    inputs: Inputs
    release: str = __version__  # The version of reshard that made it.
    options: Options
    sources: tuple[Stamp, ...]
    splits: dict[str, SplitPlan]
    findings: tuple[Finding, ...] = ()

    def require_sources(self, listing: Listing) -> None:
        if changes := source_changes(self.sources, stamps_of(listing)):
            message = f"The sources have changed since the plan was made: {summary(changes)}."
            raise PlanError(message, _AGAIN, code="source-changed")

    def bound_to(self, catalog: Catalog) -> Plan:
        for name in {*catalog.splits, *(split.source for split in self.splits.values())}:
            planned = sum(split.rows for split in self.splits.values() if split.source == name)
            found = catalog.rows(name) if name in catalog.splits else 0
            if planned != found:
                message = (
                    f"The plan has {planned:,} rows of {name}, and the sources now give {found:,}."
                )
                raise PlanError(message, _AGAIN, code="source-changed")
        return Plan(self.options, catalog, self.splits, self.findings)


def save_plan(plan: Plan, inputs: Inputs, path: str) -> None:
    store = storage.store_for(path)
    if (entry := store.stat(path)) and entry.size and not _is_plan(path, entry):
        message = f"{storage.show(path)} exists, and is not a saved plan."
        raise OutputError(message, "Give --output the name of a new file, such as plan.json.")
    saved = SavedPlan(
        inputs=_stored_inputs(inputs),
        options=plan.options,
        sources=stamps_of(plan.catalog.listing),
        splits=plan.splits,
        findings=plan.findings,
    )
    plain = serial.to_plain(saved) | {"options": stored_options(plan.options)}
    for split in plain["splits"].values():
        for shard in split["shards"]:
            shard["rows"] = None if split["balanced"] else shard["stop"] - shard["start"]
    store.write(path, serial.indented(serial.sealed(plain)))


def _stored_inputs(inputs: Inputs) -> Inputs:
    """Return the locations of all that the job reads, apart from code."""
    return Inputs(
        tuple(replace(each, location=_stored_location(each.location)) for each in inputs.sources),
        inputs.media_root and redact(inputs.media_root),
        benchmarks=tuple(_stored_location(str(b)) for b in inputs.benchmarks if not is_spooled(b)),
        tokenizer=inputs.tokenizer and _stored_tokenizer(inputs.tokenizer),
        earlier_stages=tuple(map(_stored_location, inputs.earlier_stages)),
        by_source={name: _stored_inputs(own) for name, own in inputs.by_source.items()},
    )


def _is_plan(path: str, entry: storage.Entry) -> bool:
    if entry.is_folder:
        return False
    with storage.store_for(path).open(path) as file:
        head = file.read(64)
    return b'"format_version"' in head and b'"inputs"' in head


def _stored_location(location: str) -> str:
    return PLACE if location == PLACE else redact(storage.store_for(location).resolve(location))


def _stored_tokenizer(location: str) -> str | None:
    if isinstance(location, InMemory):
        return None
    return location if is_hub_name(location) else _stored_location(location)


def load_plan(location: str) -> SavedPlan:
    store, shown = storage.store_for(location), storage.show(location)
    try:
        plain = json.loads(store.read(store.resolve(location)))
        if reason := why_too_new(plain):
            message = f"{shown} {reason}."
            raise PlanError(message, "Upgrade reshard.", code="newer-format", path=shown)
        saved = serial.from_plain(SavedPlan, migrated_plan(plain))
    except (FileNotFoundError, IsADirectoryError):
        raise UsageError(f"There is no plan at {shown}.", _AGAIN, path=shown) from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        message = f"{shown} is cut short or is not a saved plan ({error})."
        raise PlanError(message, _AGAIN, path=shown) from None
    paths = [shard.path for split in saved.splits.values() for shard in split.shards]
    if not serial.is_intact(plain) or not all(map(SHARD_PATH.fullmatch, paths)):
        raise PlanError(f"{shown} was edited after it was made.", _AGAIN, path=shown)
    return saved
