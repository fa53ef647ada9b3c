"""`--mix` and `--total` take a chosen amount of each source's training rows.

A source is used whole as often as fits its amount. The rest is a sample: the rows that a seeded
permutation puts first. So no two rows of a source differ by more than one use.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import field, replace
from fractions import Fraction
from typing import Any

import numpy as np

from reshard.columnar import arrays
from reshard.columnar.permutation import Permutation
from reshard.engine.rows import Context, Rows, numbered
from reshard.engine.step import Counting, Dataset, LayoutStep, Preparing, StepResult
from reshard.errors import Finding, PlanError, UsageError
from reshard.model.catalog import Catalog, SourceFile
from reshard.model.drops import drop_counts
from reshard.model.frozen import frozen
from reshard.model.units import counted
from reshard.steps.layout.packed_sources import counting_tokens
from reshard.steps.layout.sample_size import rows_weighing
from reshard.steps.select.losses import rules_that_dropped

MANY_REPEATS = 4
MOST_REPEATS = 1000
_WEIGHTS = {"rows": "rows", "bytes": "bytes", "tokens": "input_ids"}


@frozen
class Uses:
    """How often the rows of one source are used."""

    rows: int
    whole: int  # Every row is used so many times.
    sampled: int  # So many of the rows are used once more.


@frozen
class Mix(LayoutStep):
    name = "mix"

    seed: int
    is_by_source: bool  # Without weights, all the sources count as one.
    uses: dict[str, Uses] = field(default_factory=dict)

    def prepare(self, data: Dataset) -> Preparing:
        unit = _unit(data)
        data = yield Counting(_WEIGHTS[unit], is_read_again=True)
        weights = {
            each.name: each.weight or 0 for each in data.options.sources if self.is_by_source
        }
        shares = _shares(weights or {"": 1.0})
        before = self._by_source(data.catalog, list(shares))
        available = {name: _amount(files, unit) for name, files in before.items()}
        for name in (name for name, amount in available.items() if not amount):
            drops = (each for each in drop_counts(data.catalog.counts) if each.source == name)
            raise PlanError(
                f"{name or 'The source'} has no {unit} in train, so it cannot have a share."
                + rules_that_dropped(drops),
                "Check its splits, its filter and any --after, or take it out of the mix.",
                code="too-few-rows",
            )
        total = data.options.total or min(int(available[k] / share) for k, share in shares.items())
        amounts = _apportioned(total, shares)
        for name, amount in amounts.items():
            _refuse_too_many_repeats(name, amount, available[name], unit)
        train = tuple(data.catalog.numbered("train", self.name, self._source_of))
        data = yield StepResult(splits=data.catalog.splits | {"train": train})
        numbered_files = self._by_source(data.catalog, list(shares))
        uses = {k: self._uses(k, v, amounts[k], unit, data) for k, v in numbered_files.items()}
        yield StepResult(replace(self, uses=uses))
        data = yield Counting(_WEIGHTS[unit])
        sources = self._figures(data, shares, available)
        figures = {"unit": unit, "total": total, "sources": sources}
        yield StepResult(findings=list(_warnings(sources, unit)), figures=figures)
        if not _has_ids(data):
            return StepResult()
        # Each source's tokens are among its figures, whatever the weights count.
        data = yield Counting(_WEIGHTS["tokens"])
        files = self._by_source(data.catalog, list(shares))
        sources = [each | {"tokens": _amount(files[each["name"]], "tokens")} for each in sources]
        yield StepResult(figures={"sources": sources})
        return (yield from counting_tokens()) if data.catalog.packing else StepResult()

    def _figures(
        self, data: Dataset, shares: dict[str, Fraction], available: dict[str, int]
    ) -> list[dict[str, Any]]:
        unit = _unit(data)
        after = self._by_source(data.catalog, list(shares))
        taken = {name: _amount(files, unit) for name, files in after.items()}
        catalog, read = data.catalog, Counter[str]()
        for file, (rows, _) in zip(catalog.listing.files, catalog.tallies, strict=True):
            read[file.source if self.is_by_source else ""] += rows
        return [
            {
                "name": name,
                "asked_share": float(shares[name]),
                "read_rows": read[name],
                "available": available[name],
                "taken": taken[name],
                "taken_rows": _amount(after[name], "rows"),
                "share": taken[name] / max(1, sum(taken.values())),
                "repeats": taken[name] / available[name],
            }
            for name in shares
        ]

    def apply(self, batches: Iterator[Rows], context: Context) -> Iterator[Rows]:
        for rows, numbers in numbered(batches, self.name):
            source = self._source_of(rows.file)
            if context.selection.split != "train" or source is None:
                yield rows
                continue
            uses = self.uses[source]
            places = self._order(source, uses.rows)(numbers)
            yield from _repeated(rows, uses.whole + (places < uses.sampled))

    def _source_of(self, file: SourceFile) -> str | None:
        """Return None for the short piece that packing leaves, which takes no part in the mix."""
        return None if file.is_remainder else file.source if self.is_by_source else ""

    def _by_source(self, catalog: Catalog, names: list[str]) -> dict[str, list[SourceFile]]:
        files = catalog.splits.get("train", ())
        return {name: [file for file in files if self._source_of(file) == name] for name in names}

    def _order(self, source: str, rows: int) -> Permutation:
        return Permutation(rows, self.seed, f"mix {source}")

    def _uses(
        self, name: str, files: list[SourceFile], amount: int, unit: str, data: Dataset
    ) -> Uses:
        rows, available = _amount(files, "rows"), _amount(files, unit)
        whole, rest = divmod(amount, available)
        heaviest = max(block.heaviest for file in files for block in file.blocks)
        if unit == "rows" or not rest or heaviest * rows == available:  # All rows weigh the same.
            return Uses(rows, whole, round(Fraction(rest * rows, available)))
        return Uses(rows, whole, rows_weighing(rest, files, (self.seed, f"mix {name}"), data))


def _has_ids(data: Dataset) -> bool:
    ids = data.output.columns.get("input_ids")
    return bool(ids and ids.item)


def _unit(data: Dataset) -> str:
    if data.options.mix_by == "tokens" and not _has_ids(data):
        message = "--mix-by tokens counts the list `input_ids`, which these rows do not have."
        raise UsageError(message, "Add --tokenize, or mix by rows or bytes.")
    return data.options.mix_by or ("tokens" if _has_ids(data) else "rows")


def _amount(files: list[SourceFile], unit: str) -> int:
    blocks = (block for file in files for block in file.blocks)
    return sum(block.rows if unit == "rows" else block.weight for block in blocks)


def _shares(weights: dict[str, float]) -> dict[str, Fraction]:
    exact = {name: Fraction(str(weight)) for name, weight in weights.items()}  # 0.1 is a tenth.
    return {name: weight / sum(exact.values()) for name, weight in exact.items()}


def _apportioned(total: int, shares: dict[str, Fraction]) -> dict[str, int]:
    """Round each share of the total down, and give what is left to those that lost the most."""
    amounts = {name: math.floor(total * share) for name, share in shares.items()}
    by_loss = sorted(shares, key=lambda name: amounts[name] - total * shares[name])
    for name in by_loss[: total - sum(amounts.values())]:
        amounts[name] += 1
    return amounts


def _repeated(rows: Rows, uses: arrays.Ints) -> Iterator[Rows]:
    """Yield each row so many times in a run, in batches no longer than the one that came in."""
    if uses.max(initial=0) <= 1:
        yield rows.only(uses > 0)
        return
    ends = np.cumsum(uses)
    for start in range(0, int(ends[-1]), len(rows)):
        chosen = np.searchsorted(ends, np.arange(start, min(start + len(rows), ends[-1])), "right")
        batch = rows.batch.take(arrays.from_numpy(chosen))
        yield replace(rows, batch=batch, positions=rows.positions[chosen])


def _refuse_too_many_repeats(name: str, amount: int, available: int, unit: str) -> None:
    if amount > MOST_REPEATS * available:
        fix = "Lower --total or the source's weight."
        if unit == "rows":
            fix += " Without --tokenize or --mix-by, --total counts rows."
        raise PlanError(
            f"{name or 'The dataset'} has {counted(available, unit[:-1])}, so its share would take "
            f"each row {amount / available:,.0f} times, and the limit is {MOST_REPEATS:,}.",
            fix,
            code="many-repeats",
        )


def _warnings(sources: list[dict[str, Any]], unit: str) -> Iterator[Finding]:
    for source in sources:
        name, has = source["name"] or "The dataset", counted(source["available"], unit[:-1])
        if source["repeats"] > MANY_REPEATS:
            message = (
                f"{name} has {has}, so its share takes each row {source['repeats']:,.1f} times. "
                f"Past {MANY_REPEATS} repeats, a model learns little more from the same rows."
            )
            fix = "Lower --total or the source's weight, or add data."
            yield Finding("many-repeats", "warning", message, fix)
        elif not source["taken_rows"]:
            message = f"{name} gives no rows, since its share of the total is less than half a row."
            yield Finding("too-few-rows", "warning", message, "Raise --total or its weight.")
