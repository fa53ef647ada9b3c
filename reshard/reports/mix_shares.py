"""The shares of a mix, in the output that it made and in the later conversions of that output."""

import posixpath

from reshard.model.frozen import frozen
from reshard.model.history import EarlierJob
from reshard.model.manifest import SHARD_PATH, Manifest


@frozen
class SourceShare:
    name: str
    rows: int  # The rows that were read from it.
    share: float  # From 0 to 1. In a mix it is the share of train, and otherwise of the rows read.
    repeats: float | None = None  # How often a mix uses each of its rows, on average.
    tokens: int | None = None  # Those that a mix took for train.


@frozen
class MixShares:
    sources: tuple[SourceShare, ...]
    basis: str  # What they have shares of.


def mix_shares(manifest: Manifest) -> MixShares | None:
    """Return the shares of the mix from which all the rows come. They are of tokens if possible."""
    jobs = manifest.jobs("")
    for job in reversed(jobs):
        if any(source["weight"] for source in job.options.get("sources", ())):
            return _shares(job, manifest, is_own=job is jobs[-1])
        if not _read_one_output(job):
            break
    return None


def _read_one_output(job: EarlierJob) -> bool:
    folders = {posixpath.dirname(name) for name in job.sources}
    names = (f"data/{posixpath.basename(name)}" for name in job.sources)
    return len(folders) == 1 and all(map(SHARD_PATH.fullmatch, names))


def _shares(job: EarlierJob, manifest: Manifest, is_own: bool) -> MixShares:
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
    return MixShares(shares, basis if is_own else f"{basis} when they were mixed")
