"""What each command prints."""

import time

from rich.console import RenderableType
from rich.text import Text

from reshard.discovery.splits import rule_in_words
from reshard.model import shell
from reshard.model.manifest import DROPPED, REJECTS
from reshard.model.units import counted, listed, printable, show_size
from reshard.reports.chart import draw_fit, fit_sentences
from reshard.reports.job import PackedRows
from reshard.reports.parts import FEWEST_ROWS, GAP, Entry, Highlight, Parts, code, line, span, table
from reshard.reports.records import (
    CacheReport,
    ConvertReport,
    ExportReport,
    JobReport,
    PlanReport,
    Report,
    ScannedSplit,
    ScanReport,
    ShowReport,
    VerifyReport,
)
from reshard.reports.steps import drop_table, has_drop_table, mix_table, step_sentences

MOST_COLUMNS = 30
BRIEF_DROPS = 6  # `convert` has room for about so many lines of the table of dropped rows.

_SPLIT_HEADERS = ("split", "rows", "tokens", "shards", "per shard")
_CHECKED = {
    "structure": "each shard's size, row count and columns",
    "bytes": "each shard's size, row count, columns and hash",
    "rows": "each shard's size, row count, columns, hash and values",
}


def report(result: Report, most: int | None = None, is_brief: bool = False) -> Parts:
    """`most` limits the lines of each list in the outcome. `is_brief` is for `convert`."""
    match result:
        case ScanReport():
            yield from _scan(result, most)
        case PlanReport():
            yield from _plan(result, most)
        case ConvertReport():
            yield from _convert(result, most, is_brief)
        case VerifyReport():
            yield Highlight(*_verify(result))
        case ExportReport():
            yield from _export(result, most)
        case CacheReport():
            yield from _cache(result)
        case ShowReport():
            from reshard.reports.shown import shown  # No other command needs its imports.

            yield from shown(result, most)


def next_command(result: ConvertReport) -> Parts:
    name = "train" if "train" in result.recipe_names else result.recipe_names[0]
    purpose, command = "trains on" if name == "train" else "loads", _show(result, "--recipe", name)
    yield Text(f"For the Python that {purpose} it, run: {command}", "bold")


def recipe(result: ConvertReport) -> Parts:
    """Give the lines that load what `convert` has written."""
    yield Text("Load it like this:", "bold")
    yield from code(result.short_recipe)
    yield from code(f"# Other recipes: {', '.join(result.recipe_names[1:])}", "dim")
    yield from code(f"# To print one, run: {_show(result, '--recipe', 'NAME')}", "dim")


def _show(result: ConvertReport, *words: str) -> str:
    return shell.command("reshard", "show", shell.path(result.output), *words)


def _scan(result: ScanReport, most: int | None) -> Parts:
    kinds = {" ".join(filter(None, (file.compression, file.format))) for file in result.files}
    formats = f" ({listed(sorted(kinds - {''}))})" if any(kinds) else ""
    title = Text(
        f"Scanned {counted(sum(file.count for file in result.files), 'file')}{formats}", "bold"
    )
    yield Highlight(
        title, *_sources(result.splits, result.split_rule, most), *_omissions(result, most)
    )
    yield from _reuse(result)
    if result.profile:
        from reshard.reports.profile import draw_profile  # `convert` does without its imports.

        yield Highlight(GAP, draw_profile(result.profile, most))
    elif result.schema:
        yield from (GAP, _schema(result.schema))
    if result.loader:
        yield from (GAP, draw_fit(result.loader))


def _plan(result: PlanReport, most: int | None) -> Parts:
    yield from (Text("The source", "bold"), *_sources(result.source_splits, result.split_rule))
    yield from (*mix_table(result.steps), GAP)
    yield Highlight(*_planned(result, most), *_omissions(result, most))
    yield from _reuse(result)
    if seconds := result.seconds_to_save:
        yield Text(f"With --cache DIR, convert would not repeat these {seconds:,} seconds of work.")
    yield from (GAP, draw_fit(result.loader))


def _planned(result: PlanReport, most: int | None) -> Parts:
    yield Text("convert would write", "bold")
    rows: list[list[Entry]] = []
    for name, split in result.splits.items():
        counts = [shard.rows for shard in split.shards if shard.rows]
        each = _rows(counts) if counts else f"{split.target_total:,} in total"
        size = show_size(split.largest_shard_bytes)
        rows.append([name, split.rows, split.tokens, len(split.shards), each, size])
    yield table([*_SPLIT_HEADERS, "largest, uncompressed"], rows, most=most)
    yield from _packed(result.packing)
    if result.spill_bytes:
        yield Text(f"The shuffle needs about {show_size(result.spill_bytes)} of temporary files.")


def _convert(result: ConvertReport, most: int | None, is_brief: bool) -> Parts:
    yield Highlight(*_converted(result, most))
    if is_brief:
        yield from fit_sentences(result.loader)
    if not (is_brief and most):
        yield from (*_reuse(result), *mix_table(result.steps))
    if result.loader and not is_brief:
        yield from (GAP, draw_fit(result.loader))


def _converted(result: ConvertReport, most: int | None) -> Parts:
    shards = counted(sum(len(split.shards) for split in result.splits.values()), "shard")
    rows, output = counted(result.written_rows, "row"), printable(result.output)
    if not result.loader:
        yield Text(f"Nothing to do: {output} already holds these {rows}, in {shards}.", "bold")
    else:
        yield Text(
            f"Wrote {rows} to {output}, in {shards}, each read back and checked.", "bold green"
        )
        if result.reused_shards:
            yield Text(f"{result.reused_shards:,} of them were kept from an earlier run.")
    splits: list[list[Entry]] = []
    for name, split in result.splits.items():
        counts = [shard.total or shard.rows for shard in split.shards]
        each = _rows(counts) if split.shards[0].total is None else f"{span(counts)} in total"
        size = show_size(sum(shard.bytes for shard in split.shards))
        splits.append([name, split.rows, split.tokens, len(split.shards), each, size])
    yield table([*_SPLIT_HEADERS, "on disk"], splits, most=most)
    yield from (*_packed(result.packing), *_omissions(result, most))
    if result.rejected_rows:
        log = f"{output}/{REJECTS}"
        yield Text(f"The bad rows are listed in {log}, and --keep-rejected saves them.")
    if has_drop_table(result.steps):
        command = _show(result, "--dropped", "--against", "SOURCE")
        yield Text(f"To read the dropped rows, run `{command}`.")
    elif result.duplicate_rows or result.contaminated_rows:
        yield Text(f"The dropped rows are listed in {output}/{DROPPED}.")


def _packed(packing: PackedRows | None) -> Parts:
    if not packing:
        return
    up_to = "up to " if packing.method == "best-fit" else ""
    if packing.tokens:
        fill = f", {packing.fill:.2%} full" if up_to else ""
        yield Text(
            f"{counted(packing.tokens, 'token')} in rows of {up_to}{packing.length:,}{fill}."
        )
    if packing.steps_per_epoch is None or packing.tokens_per_step is None:
        yield Text("Add --batch-size B to see the steps of an epoch.")
    else:
        yield Text(
            f"An epoch of {packing.split} on {counted(packing.gpus, 'GPU')} takes "
            f"{counted(packing.steps_per_epoch, 'step')} of {up_to}"
            f"{counted(packing.tokens_per_step, 'token')}."
        )


def _verify(result: VerifyReport) -> Parts:
    output, shards = printable(result.output), counted(result.shards, "shard")
    if result.repaired:
        yield Text(f"Repaired {counted(len(result.repaired), 'file')}: {listed(result.repaired)}.")
    if not result.ok:
        count = counted(len(result.damaged), "file")
        damage = f" {count} damaged, missing or extra." if result.damaged else ""
        yield Text(f"{output} failed verification.{damage}", "bold red")
        return
    yield Text(f"{output} is intact: {counted(result.rows, 'row')} in {shards}.", "bold green")
    values = ", and every value against the source" if result.compared_with_source else ""
    yield Text(f"Checked {_CHECKED[result.level]}{values}.")


def _export(result: ExportReport, most: int | None) -> Parts:
    title = f"Wrote {result.output} for {result.format}, with ids as {result.id_type}"
    rows: list[list[Entry]] = [
        [name, split.documents, split.tokens, len(split.files), show_size(split.bytes)]
        for name, split in result.splits.items()
    ]
    headers = ["split", "documents", "tokens", "files", "on disk"]
    yield Highlight(line(title, "bold green"), table(headers, rows, most=most))
    yield Highlight(GAP, Text("Give the trainer these settings:", "bold"), *code(result.config))


def _sources(splits: dict[str, ScannedSplit], rule: str, most: int | None = None) -> Parts:
    rows: list[list[Entry]] = [
        [name, split.rows, split.files, show_size(split.bytes), show_size(split.decoded_bytes)]
        for name, split in splits.items()
    ]
    if rows:
        yield table(["split", "rows", "files", "on disk", "uncompressed"], rows, most=most)
        yield line(rule_in_words(rule), "dim")


def _omissions(result: JobReport, most: int | None) -> Parts:
    """Say what the steps did, in `most` sentences and as many lines of a table."""
    if files := [f"{file.name} ({file.reason})" for file in result.left_out]:
        yield line(f"Files left out: {listed(files, 5)}", "dim")
    most = most and max(most, FEWEST_ROWS)
    yield from map(line, step_sentences(result.steps, most))
    if has_drop_table(result.steps):
        usual = BRIEF_DROPS if isinstance(result, ConvertReport) else 0
        yield from drop_table(result.steps, most, min(most, BRIEF_DROPS) if most else usual)
    if rejected := result.rejected_rows:
        yield Text(f"The counts leave out {counted(rejected, 'bad row')}.")


def _reuse(result: JobReport) -> Parts:
    if result.reuse:
        cells = [(each.step, each.reused_rows, each.computed_rows) for each in result.reuse]
        yield from (GAP, table(["cache", "rows reused", "rows computed"], cells))


def _cache(result: CacheReport) -> Parts:
    if result.pruned_bytes is not None:
        yield Text(f"Pruned {show_size(result.pruned_bytes)}.")
    content = show_size(result.bytes) if result.steps else "no entries"
    yield Highlight(Text(f"{printable(result.folder)} holds {content}.", "bold"))
    rows = [
        [each.source, each.step, f"{each.entries:,}", show_size(each.bytes), _day(each.last_use)]
        for each in result.steps
    ]
    if rows:
        yield table(["source", "step", "entries", "size", "last use"], rows, text_columns=2)


def _day(seconds: int | None) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds)) if seconds else "never"


def _schema(schema: dict[str, str]) -> RenderableType:
    rows = ([name, f"{kind[:300]}..." if kind[300:] else kind] for name, kind in schema.items())
    return table(["column", "type"], rows, text_columns=2, most=MOST_COLUMNS)


def _rows(counts: list[int]) -> str:
    return "1 row" if max(counts) == 1 else f"{span(counts)} rows"
