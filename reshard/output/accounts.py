"""Building the manifest from the written shards, after checking that they hold the planned rows."""

from collections.abc import Sequence
from dataclasses import replace

from reshard.columnar.media_cells import Doubts
from reshard.errors import Finding
from reshard.model.catalog import Listing
from reshard.model.manifest import Manifest, Shard, SourceRecord, Split
from reshard.model.plan import Plan
from reshard.model.units import counted, show_size
from reshard.output.card import with_card_digest
from reshard.steps.select.repeats import has_repeats
from reshard.writer.staging import Outcome, rows_changed


def manifest_of(
    plan: Plan, shards: Sequence[Shard], versions: dict[str, str], logs: dict[str, str], named: bool
) -> Manifest:
    catalog = plan.catalog
    by_path = {s.path: s if catalog.packing else replace(s, tokens=None) for s in shards}
    splits = {}
    for name, split in plan.splits.items():
        own = tuple(by_path[shard.path] for shard in split.shards)
        tokens = sum(shard.tokens or 0 for shard in own) if catalog.packing else None
        splits[name] = Split(sum(shard.rows for shard in own), own, tokens)
        _require(splits[name].rows, split.rows, name)
    _require_tokens(plan, splits)
    written = catalog.counts[-1].rows_out
    _require(sum(shard.rows for shard in shards), written, "the output")
    files = zip(catalog.listing.files, catalog.tallies, strict=True)
    manifest = Manifest(
        read_rows=catalog.counts[0].rows_in,
        written_rows=written,
        **catalog.left_out_rows(),
        steps=catalog.named_counts,
        history=tuple(job for output in catalog.listing.earlier for job in output.jobs),
        was_shuffled=_was_shuffled(catalog.listing),
        has_repeats=has_repeats(catalog),
        packing=catalog.packing,
        options=plan.options,
        versions=versions,
        schema=catalog.schemas.output,
        named_splits=named,
        origins=catalog.listing.origins,
        renamed_splits=catalog.listing.renamed_splits,
        sources=tuple(
            SourceRecord(f.name, f.split, f.size, n, bad, f.lost) for f, (n, bad) in files
        ),
        splits=splits,
    )
    return with_card_digest(manifest.with_logs(logs))


def _was_shuffled(listing: Listing) -> bool:
    """Return whether all of train comes from one shuffled output."""
    paths = {file.path for file in listing.files if file.split == "train"}
    return any(output.is_shuffled and paths <= set(output.shards) for output in listing.earlier)


def _require(written: int, planned: int, what: str, unit: str = "rows") -> None:
    if written != planned:
        raise rows_changed(f"{what} got {written:,} {unit} where the scan counted {planned:,}.")


def _require_tokens(plan: Plan, splits: dict[str, Split]) -> None:
    """Check the tokens that were read back against those that went into packing."""
    for source, counted_tokens in plan.catalog.tokens.items():
        own = [splits[name] for name, split in plan.splits.items() if split.source == source]
        _require(sum(split.tokens or 0 for split in own), counted_tokens, source, "tokens")
    packing, train = plan.catalog.packing, splits.get("train")
    if packing and train and packing.method == "concat":
        _require(train.tokens or 0, train.rows * packing.length, "train", "tokens")


def emptied_rows(plan: Plan, outcomes: Sequence[Outcome]) -> list[Finding]:
    """Warn of the rows that have no value in any of the columns that the options keep."""
    if not (plan.options.columns or plan.options.drop_columns):
        return []
    null_rows = {outcome.shard.path: outcome.null_rows for outcome in outcomes}
    fix = "Leave them out with --where, merge columns with --rename, or keep more columns."
    findings = []
    for name, split in plan.splits.items():
        if count := sum(null_rows[shard.path] for shard in split.shards):
            message = f"Every column that is kept is null in {counted(count, 'row')} of {name}."
            findings.append(Finding("missing-column", "warning", message, fix))
    return findings


def doubtful_media(outcomes: Sequence[Outcome]) -> list[Finding]:
    doubts = Doubts()
    for outcome in outcomes:
        doubts.add(outcome.doubts)
    return doubts.warnings()


def oversized(manifest: Manifest) -> list[Finding]:
    cap = manifest.options.max_shard_size
    over = [shard for shard in manifest.shards if shard.decoded_bytes > cap]
    if not over:
        return []
    largest = max(over, key=lambda shard: shard.decoded_bytes)
    message = (
        f"{counted(len(over), 'shard')} turned out larger than {show_size(cap)}. The largest, "
        f"{largest.path}, is {show_size(largest.decoded_bytes)} uncompressed."
    )
    fix = "If a DataLoader worker cannot hold that, lower --max-shard-size or add --shuffle."
    return [Finding("oversized-shard", "warning", message, fix, largest.path)]
