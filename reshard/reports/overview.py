"""What a manifest says about an output, in the form in which `show` and the card present it."""

import posixpath
import re
from collections import Counter

from reshard.model.frozen import frozen
from reshard.model.history import EarlierJob, StepCount
from reshard.model.manifest import SHARD_PATH, Manifest
from reshard.model.options import Options
from reshard.model.units import counted

_ALWAYS_THERE = ("columns", "media", "check signatures")


@frozen
class SourceShare:
    name: str
    rows: int  # The rows that were read from it.
    share: float  # From 0 to 1. In a mix it is the share of train, and otherwise of the rows read.
    repeats: float | None = None  # How often a mix uses each of its rows, on average.
    tokens: int | None = None  # Those that a mix took for train.


def source_shares(manifest: Manifest) -> tuple[tuple[SourceShare, ...], str]:
    """Return the sources' shares, and the words for what they have shares of.

    If all the rows come from a mix, even through later conversions, they are that mix's.
    """
    jobs = manifest.jobs("")
    for job in reversed(jobs):
        if any(source["weight"] for source in job.options.get("sources", ())):
            return _mix_shares(job, manifest, is_own=job is jobs[-1])
        if not _read_one_output(job):
            break
    return _file_shares(manifest), "rows read"


def _read_one_output(job: EarlierJob) -> bool:
    folders = {posixpath.dirname(name) for name in job.sources}
    names = (f"data/{posixpath.basename(name)}" for name in job.sources)
    return len(folders) == 1 and all(map(SHARD_PATH.fullmatch, names))


def _mix_shares(
    job: EarlierJob, manifest: Manifest, is_own: bool
) -> tuple[tuple[SourceShare, ...], str]:
    """The shares are of tokens if possible."""
    (figures,) = (step.figures for step in job.steps if step.step == "mix")
    unit, sources = figures["unit"], figures["sources"]
    tokens = [each["taken"] if unit == "tokens" else each.get("tokens") for each in sources]
    total = sum(filter(None, tokens))

    def rows_read(name: str) -> int:
        """The mixes of earlier releases did not record this."""
        return sum(f.rows for f in manifest.sources if is_own and f.name.startswith(f"{name}/"))

    shares = tuple(
        SourceShare(
            each["name"],
            each.get("read_rows") or rows_read(each["name"]),
            own / total if total else each["share"],
            each["repeats"],
            own,
        )
        for each, own in zip(sources, tokens, strict=True)
    )
    basis = f"train's {'tokens' if total else unit}"
    return shares, basis if is_own else f"{basis} when they were mixed"


def _listed_as(name: str, manifest: Manifest) -> str:
    """Numbered shards count as one source, and so do groups of media files."""
    if not re.search(r" and \d+ more$", name):
        return re.sub(r"-\d{5,}-of-\d{5,}(?=\.[^/]*$)", "-*", name)
    starts = (f"{origin.name}/" for origin in manifest.origins)
    return next((start for start in starts if name.startswith(start)), "") + "media files"


def _file_shares(manifest: Manifest) -> tuple[SourceShare, ...]:
    """Add up the files' rows, by the first part of their names in which they differ."""
    parts = [(_listed_as(file.name, manifest).split("/"), file.rows) for file in manifest.sources]
    depth, deepest = 1, 1 if manifest.options.sources else max(len(names) for names, _ in parts)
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
        share, whole = (
            percent(-change / step.rows_in),
            " of all sources" if "source" in step.figures else "",
        )
        effects.append(f"{counted(-change, 'row')} taken out ({share}{whole})")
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
