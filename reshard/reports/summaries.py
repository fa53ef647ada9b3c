"""What each command prints."""

import time
from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from reshard.discovery.splits import rule_in_words
from reshard.model import shell
from reshard.model.history import StepCount
from reshard.model.manifest import DROPPED, REJECTS
from reshard.model.units import counted, listed, printable, show_size
from reshard.reports.chart import draw_fit, fit_sentences
from reshard.reports.dropped_rows import shown_dropped
from reshard.reports.drops import BRIEF_LINES, drop_table, has_drop_table
from reshard.reports.exported import exported
from reshard.reports.highlight import FEWEST_ROWS, Highlight
from reshard.reports.mix import draw_mix
from reshard.reports.packing import PackedRows
from reshard.reports.profile import draw_profile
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
from reshard.reports.shown import shown
from reshard.reports.steps import step_sentences
from reshard.reports.tables import plain_table

MOST_COLUMNS = 30

Parts = Iterator[RenderableType]

_GAP = Text()
_CHECKED = {
    "structure": "each shard's size, row count and columns",
    "bytes": "each shard's size, row count, columns and hash",
    "rows": "each shard's size, row count, columns, hash and values",
}


def report(result: Report, most: int | None = None) -> Parts:
    """`most` limits the lines that list a dataset's rows, columns or values."""
    if isinstance(result, ScanReport):
        return _scan(result, most)
    if isinstance(result, PlanReport):
        return _plan(result)
    if isinstance(result, ConvertReport):
        return _convert(result)
    if isinstance(result, ShowReport):
        return shown(result, most) if result.dropped is None else shown_dropped(result)
    if isinstance(result, ExportReport):
        return exported(result)
    if isinstance(result, CacheReport):
        return _cache(result)
    assert isinstance(result, VerifyReport)
    return iter([Highlight(*_verify(result))])


def is_script(result: Report) -> bool:
    return isinstance(result, ShowReport) and bool(result.recipe)


def brief_reports(result: ConvertReport) -> Iterator[list[RenderableType]]:
    """Yield what `convert` prints without --verbose, in ever shorter forms."""
    outcome, fit = Highlight(*_converted(result)), list(fit_sentences(result.loader))
    yield [outcome, *fit, *_mix(result.steps)]
    yield [outcome, *fit]
    for most in (12, 8, FEWEST_ROWS):
        yield [outcome.shortened(most), *fit]


def next_command(result: ConvertReport) -> Parts:
    name = "train" if "train" in result.recipe_names else result.recipe_names[0]
    command = shell.command("reshard", "show", shell.path(result.output), "--recipe", name)
    purpose = "trains on" if name == "train" else "loads"
    yield Text(f"For the Python that {purpose} it, run: {command}", "bold")


def recipe(result: ConvertReport) -> Parts:
    """Give the lines that load what `convert` has written."""
    yield Text("Load it like this:", "bold")
    yield from (Text(printable(line), no_wrap=True) for line in result.short_recipe.splitlines())
    command = shell.command("reshard", "show", shell.path(result.output), "--recipe")
    yield Text(f"# Other recipes: {', '.join(result.recipe_names[1:])}", "dim", no_wrap=True)
    yield Text(f"# To print one, run: {command} NAME", "dim", no_wrap=True)


def _scan(result: ScanReport, most: int | None) -> Parts:
    kinds = {" ".join(filter(None, (file.compression, file.format))) for file in result.files}
    formats = f" ({listed(sorted(kinds - {''}))})" if any(kinds) else ""
    title = Text(
        f"Scanned {counted(sum(file.count for file in result.files), 'file')}{formats}", "bold"
    )
    yield Highlight(title, *_sources(result.splits, result.split_rule), *_omissions(result))
    if result.profile:
        yield Highlight(_GAP, draw_profile(result.profile, most))
    elif result.schema:
        yield from (_GAP, *_schema(result.schema))
    if result.loader:
        yield from (_GAP, draw_fit(result.loader))


def _plan(result: PlanReport) -> Parts:
    yield from (Text("The source", "bold"), *_sources(result.source_splits, result.split_rule))
    yield from (*_mix(result.steps), _GAP)
    yield Highlight(Text("convert would write", "bold"), *_planned(result), *_omissions(result))
    if seconds := result.seconds_to_save:
        yield Text(f"With --cache DIR, convert would not repeat these {seconds:,} seconds of work.")
    yield from (_GAP, draw_fit(result.loader))


def _planned(result: PlanReport) -> Parts:
    rows = []
    for name, split in result.splits.items():
        counts = [shard.rows for shard in split.shards if shard.rows]
        each = _rows(counts) if counts else f"{split.target_total:,} in total"
        rows.append(
            [
                name,
                f"{split.rows:,}",
                f"{len(split.shards):,}",
                each,
                show_size(split.largest_shard_bytes),
            ]
        )
    headers = ["split", "rows", "shards", "per shard", "largest, uncompressed"]
    yield from _written(headers, rows, [s.tokens for s in result.splits.values()], result.packing)
    if result.spill_bytes:
        yield Text(f"The shuffle needs about {show_size(result.spill_bytes)} of temporary files.")


def _convert(result: ConvertReport) -> Parts:
    yield Highlight(*_converted(result))
    yield from _mix(result.steps)
    if result.loader:
        yield from (_GAP, draw_fit(result.loader))


def _converted(result: ConvertReport) -> Parts:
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
    table = []
    for name, split in result.splits.items():
        counts = [shard.total or shard.rows for shard in split.shards]
        each = _rows(counts) if split.shards[0].total is None else f"{_span(counts)} in total"
        size = show_size(sum(shard.bytes for shard in split.shards))
        table.append([name, f"{split.rows:,}", f"{len(split.shards):,}", each, size])
    headers = ["split", "rows", "shards", "per shard", "on disk"]
    yield from _written(headers, table, [s.tokens for s in result.splits.values()], result.packing)
    yield from _omissions(result)
    if result.rejected_rows:
        yield Text(
            f"The bad rows are listed in {output}/{REJECTS}, and --keep-rejected saves them."
        )
    if has_drop_table(result.steps):
        command = shell.command("reshard", "show", shell.path(result.output), "--dropped")
        yield Text(f"To read the dropped rows, run `{command} --against SOURCE`.")
    elif result.duplicate_rows or result.contaminated_rows:
        yield Text(f"The dropped rows are listed in {output}/{DROPPED}.")


def _written(
    headers: list[str], rows: list[list[str]], tokens: list[int | None], packing: PackedRows | None
) -> Parts:
    """Draw the table of the output's splits, with the tokens and steps of packed rows."""
    if not packing:
        yield plain_table(headers, rows)
        return
    cells = ["" if count is None else f"{count:,}" for count in tokens]
    rows = [[*row[:2], cell, *row[2:]] for row, cell in zip(rows, cells, strict=True)]
    yield plain_table([*headers[:2], "tokens", *headers[2:]], rows)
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
        count = (
            f" {counted(len(result.damaged), 'file')} damaged, missing or extra."
            if result.damaged
            else ""
        )
        yield Text(f"{output} failed verification.{count}", "bold red")
        return
    yield Text(f"{output} is intact: {counted(result.rows, 'row')} in {shards}.", "bold green")
    values = ", and every value against the source" if result.compared_with_source else ""
    yield Text(f"Checked {_CHECKED[result.level]}{values}.")


def _mix(steps: Sequence[StepCount]) -> Parts:
    for step in (step for step in steps if step.step == "mix"):
        yield from (_GAP, draw_mix(step.figures, steps))


def _sources(splits: dict[str, ScannedSplit], rule: str) -> Parts:
    rows = [
        [name, f"{s.rows:,}", f"{s.files:,}", show_size(s.bytes), show_size(s.decoded_bytes)]
        for name, s in splits.items()
    ]
    if rows:
        yield plain_table(["split", "rows", "files", "on disk", "uncompressed"], rows)
        yield Text(printable(rule_in_words(rule)), "dim")


def _omissions(result: JobReport) -> Parts:
    if left_out := result.left_out:
        yield Text(
            printable(f"Files left out: {listed([f'{f.name} ({f.reason})' for f in left_out], 5)}"),
            "dim",
        )
    yield from (Text(printable(sentence)) for sentence in step_sentences(result.steps))
    if has_drop_table(result.steps):
        most = BRIEF_LINES if isinstance(result, ConvertReport) else None
        yield from drop_table(result.steps, most)
    if rejected := result.rejected_rows:
        yield Text(f"The counts leave out {counted(rejected, 'bad row')}.")
    if result.reuse:
        cells = [[r.step, f"{r.reused_rows:,}", f"{r.computed_rows:,}"] for r in result.reuse]
        yield from (_GAP, plain_table(["cache", "rows reused", "rows computed"], cells))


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
        yield plain_table(["source", "step", "entries", "size", "last use"], rows)


def _day(seconds: int | None) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds)) if seconds else "never"


def _schema(schema: dict[str, str]) -> Parts:
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column("column", overflow="fold", max_width=30)
    table.add_column("type", overflow="fold")
    for name, kind in list(schema.items())[:MOST_COLUMNS]:
        table.add_row(
            Text(printable(name)), Text(printable(kind if len(kind) < 300 else f"{kind[:300]}..."))
        )
    yield table
    if len(schema) > MOST_COLUMNS:
        yield Text(f"and {len(schema) - MOST_COLUMNS:,} more, which --json lists", "dim")


def _rows(counts: list[int]) -> str:
    return "1 row" if max(counts) == 1 else f"{_span(counts)} rows"


def _span(values: list[int]) -> str:
    low, high = min(values), max(values)
    return f"{low:,}" if low == high else f"{low:,}-{high:,}"
