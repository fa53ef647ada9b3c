"""What a manifest says about an output, in the form in which `show` and the card present it."""

import re
from collections import Counter
from collections.abc import Iterable

from reshard.model.history import StepCount
from reshard.model.manifest import Manifest
from reshard.model.options import Options
from reshard.model.units import counted
from reshard.reports.mix_shares import SourceShare as SourceShare
from reshard.reports.mix_shares import mix_shares

_ALWAYS_THERE = ("columns", "media", "check signatures")


def source_shares(manifest: Manifest) -> tuple[SourceShare, ...]:
    if mix := mix_shares(manifest):
        return mix.sources
    rows = [(_listed_as(source.name, manifest), source.rows) for source in manifest.sources]
    return shares_of(rows, is_named=bool(manifest.options.sources))


def _listed_as(name: str, manifest: Manifest) -> str:
    """Numbered shards count as one source, and so do groups of media files."""
    if not re.search(r" and \d+ more$", name):
        return re.sub(r"-\d{5,}-of-\d{5,}(?=\.[^/]*$)", "-*", name)
    starts = (f"{origin.name}/" for origin in manifest.origins)
    return next((start for start in starts if name.startswith(start)), "") + "media files"


def share_basis(manifest: Manifest) -> str:
    """Say what the sources have shares of."""
    return mix.basis if (mix := mix_shares(manifest)) else "rows read"


def shares_of(files: Iterable[tuple[str, int]], is_named: bool = False) -> tuple[SourceShare, ...]:
    """Add up the rows of named files, by the first part of their names in which they differ."""
    parts = [(name.split("/"), rows) for name, rows in files]
    depth, deepest = 1, 1 if is_named else max((len(names) for names, _ in parts), default=1)
    while depth < deepest and len({tuple(names[:depth]) for names, _ in parts}) == 1:
        depth += 1
    totals = Counter[str]()
    for names, rows in parts:
        totals["/".join(names[:depth])] += rows
    whole = totals.total() or 1
    return tuple(SourceShare(name, rows, rows / whole) for name, rows in totals.most_common())


def steps_of(manifest: Manifest) -> tuple[StepCount, ...]:
    """Return the steps, without those that every job has, unless they took rows out."""
    return tuple(s for s in manifest.steps if s.step not in _ALWAYS_THERE or step_effect(s))


def step_name(step: StepCount) -> str:
    source = step.figures.get("source")
    return f"{step.step} ({source})" if source else step.step


def step_effect(step: StepCount) -> str:
    """Say what a step did to the number of rows. It is empty if the number stayed the same."""
    change = step.rows_out - step.rows_in + step.rejected_rows
    effects = []
    if step.rejected_rows:
        effects.append(f"{counted(step.rejected_rows, 'bad row')} taken out")
    if step.step == "pack":
        effects.append(f"{counted(step.rows_in, 'row')} packed into {step.rows_out:,}")
    elif change < 0:
        share = percent(-change / step.rows_in) + (
            " of all sources" if "source" in step.figures else ""
        )
        effects.append(f"{counted(-change, 'row')} taken out ({share})")
    elif change:
        effects.append(f"{counted(change, 'row')} added")
    if changed := step.figures.get("changed_rows"):
        effects.append(f"the text of {counted(changed, 'row')} changed")
    if moved := step.figures.get("validation_rows"):
        effects.append(f"{counted(moved, 'row')} moved to validation")
    return ", ".join(effects)


def total_tokens(manifest: Manifest) -> int | None:
    """Return the tokens of all splits, or None if the manifest cannot tell."""
    if manifest.packing:
        return sum(split.tokens or 0 for split in manifest.splits.values())
    tokens = None
    for step in manifest.steps:
        if step.step in ("tokenize", "max tokens"):
            tokens = step.figures["tokens"]
        elif tokens and step.figures.get("unit") == "tokens":
            tokens += sum(each["taken"] - each["available"] for each in step.figures["sources"])
        elif step.step == "mix" or step.rows_in != step.rows_out:
            tokens = None
    return tokens


def job_in_words(options: Options) -> str:
    gpus = " or ".join(f"{count:,}" for count in options.target_gpus)
    job = "1 GPU" if gpus == "1" else f"{gpus} GPUs"
    job += f" with {counted(options.workers, 'worker')}" + (" each" if gpus != "1" else "")
    return job + (f", in batches of {options.batch_size:,}" if options.batch_size else "")


def percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.001 else f"{share:.1%}"
