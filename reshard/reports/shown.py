"""What `show` prints."""

import re
from collections.abc import Iterator
from itertools import accumulate

from rich.console import Console, ConsoleOptions, RenderResult
from rich.table import Table
from rich.text import Text

from reshard.model.frozen import frozen
from reshard.model.packing import INPUT_IDS, LABELS, LOSS_MASKS, SEQ_LENGTHS
from reshard.model.units import counted, listed, printable, show_size
from reshard.preview.cells import TRAINED_MARKS, Cell, Stretch, cut, shortened
from reshard.preview.figures import Counts
from reshard.reports.dropped_rows import shown_dropped
from reshard.reports.overview import SourceShare, percent, step_effect, step_name
from reshard.reports.parts import GAP, Bar, Entry, Highlight, Parts, code, facts, line, table
from reshard.reports.records import ShowReport
from reshard.reports.rows import Clipped, at_step, stacked

MOST_SOURCES, MOST_VALUES, MOST_COLUMNS = 4, 15, 30
# The rows share about so many lines, which leaves room for the summary on a small screen.
ROW_LINES, ROW_LINES_OF_OUTPUT = 12, 9
TYPES_LENGTH = 180  # A source's columns and types are listed up to so many characters.


def shown(result: ShowReport, most: int | None = None) -> Parts:
    """`most` limits the lines that rows or counted values take."""
    if result.recipe:
        return code(result.recipe)
    if result.step:
        return at_step(result, result.step)
    return _summary(result, most) if result.dropped is None else shown_dropped(result)


def _summary(result: ShowReport, most: int | None) -> Parts:
    title = line(f"{result.path}: {headline(result)}", "bold")
    body = _counts(result.counts, most) if result.counts else _about(result, most)
    yield Highlight(title, *body)
    if result.html:
        yield Highlight(Text(f"Wrote the page {printable(result.html)}.", "bold green"))
    elif result.cells and any(cell.stretches for cell in result.cells[0].values()):
        yield Highlight(GAP, *_marked_documents(result, most))
    elif result.cells:
        lines = ROW_LINES_OF_OUTPUT if result.is_output else ROW_LINES
        yield Highlight(GAP, *_rows(result, min(most or lines, lines), most))


def headline(result: ShowReport) -> str:
    splits = result.splits.values()
    rows = amount(sum(split.rows for split in splits), any(split.is_estimate for split in splits))
    tokens = f" and {counted(result.tokens, 'token')}" if result.tokens else ""
    files = counted(sum(split.files for split in splits), "shard" if result.is_output else "file")
    noun, order = "row" if rows == "1" else "rows", ", shuffled" if result.is_shuffled else ""
    return f"{rows} {noun}{tokens} in {files}{order}"


def amount(count: int, is_estimate: bool) -> str:
    """An estimate is given to two digits."""
    return f"about {round(count, 2 - len(str(count))):,}" if is_estimate else f"{count:,}"


def rows_title(result: ShowReport, count: int, noun: str = "row") -> str:
    rows = noun if count == 1 else f"{count:,} {noun}s"
    if result.step:
        return f"The {rows} of step {result.step.step:,}"
    is_first = not result.splits[result.split].is_estimate
    return f"The first {rows} of {'' if is_first else 'a sample of '}{result.split}"


def counts_basis(counts: Counts) -> str:
    rows = counted(sum(counts.rows.values()), "row")
    return f"a sample of {rows}" if counts.is_sample else f"all {rows}"


def value_in_words(value: object) -> str:
    plain = {type(None): "null", bool: str(value).lower()}.get(type(value), str(value))
    return cut(plain, 80) or '""'


def _about(result: ShowReport, most: int | None) -> Parts:
    rows = (
        (name, amount(s.rows, s.is_estimate), s.tokens, s.files, show_size(s.bytes))
        for name, s in result.splits.items()
    )
    files = "shards" if result.is_output else "files"
    yield table(["split", "rows", "tokens", files, "on disk"], rows, most=most)
    yield facts(_facts(result), most)


def _share(source: SourceShare) -> str:
    tokens = f" with {counted(source.tokens, 'token')}" if source.tokens else ""
    return f"{cut(source.name, 40)} {percent(source.share)}{tokens}"


def _facts(result: ShowReport) -> Iterator[tuple[str, str]]:
    if job := result.job:
        steps = f": {counted(job.steps_per_epoch, 'step')} an epoch" if job.steps_per_epoch else ""
        yield "Fits", job.description + steps
    if sources := list(map(_share, result.sources)):
        yield "Sources", f"{listed(sources, MOST_SOURCES)} (shares of {result.share_basis})"
    effects = [f"{step_name(s)}: {step_effect(s)}" for s in result.steps if step_effect(s)]
    if effects:
        yield "Steps", f"{counted(result.steps[0].rows_in, 'row')} read"
        yield from (("", effect) for effect in effects)
    if not result.is_output:
        columns = [f"{cut(name, 40)} ({cut(kind, 40)})" for name, kind in result.schema.items()]
        count = sum(end <= TYPES_LENGTH for end in accumulate(len(c) + 2 for c in columns))
        yield "Columns", listed(columns, count)
    if any(split.is_estimate for split in result.splits.values()):
        yield "Sample", "Only a sample was read. `reshard scan` gives exact figures."


def _rows(result: ShowReport, all_lines: int, most: int | None) -> Parts:
    """Short values go side by side. Otherwise each value has lines of its own."""
    rows = result.cells
    names = list(rows[0])[:MOST_COLUMNS]
    widths = [
        max(len(printable(text)) for text in (name, *(" ".join(r[name].pieces) for r in rows)))
        for name in names
    ]
    is_narrow = sum(width + 2 for width in widths) <= 80 and len(names) > 1
    if most and not is_narrow:
        rows, names, widths = rows[: max(1, most // len(names))], names[:most], widths[:most]
    yield Text(rows_title(result, len(rows)), "bold")
    if is_narrow:
        values = ([" | ".join(row[name].pieces) for name in names] for row in rows)
        yield table([cut(name, 24) for name in names], values, text_columns=len(names))
    else:
        yield _stacked(rows, names, widths, all_lines)
    if rest := len(rows[0]) - len(names):
        yield Text(f"and {counted(rest, 'more column')}, which --columns can choose", "dim")


@frozen
class _Marked:
    """A document with its own line breaks, and with marks around what is trained on."""

    stretches: tuple[Stretch, ...]
    most: int | None  # The characters of each stretch.

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        (opening, closing), text = _marks(options), Text(overflow="fold")
        for is_trained, whole in self.stretches:
            lines = (shortened(whole, self.most) if self.most else whole).split("\n")
            own = "\n".join(map(printable, lines))
            own = own.replace("…", "...") if options.ascii_only else own
            text.append(
                opening + own + closing if is_trained else own, "green" if is_trained else ""
            )
        text.rstrip()
        yield text


@frozen
class _Legend:
    title: str

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        example = "what is trained on".join(_marks(options))
        yield Text.assemble((f"{self.title}, with ", "bold"), (example, "green"))


def _marks(options: ConsoleOptions) -> tuple[str, str]:
    return ("[[", "]]") if options.ascii_only else TRAINED_MARKS


def _marked_documents(result: ShowReport, most: int | None) -> Parts:
    """As many documents are printed as there are rows, or a shortened one if room is scarce."""
    documents = [(row, own) for row in result.cells for own in row[INPUT_IDS].stretches]
    documents = documents[: 1 if most else len(result.cells)]
    yield _Legend(rows_title(result, len(documents), "document"))
    grid = Table.grid(padding=(0, 1), expand=True)
    grid.add_column(style="dim", justify="right")
    grid.add_column(ratio=1)
    for index, (row, stretches) in enumerate(documents):
        grid.add_row(str(index), _Marked(stretches, most and 20 * (most + 3)))
        others = [name for name in row if name not in (INPUT_IDS, SEQ_LENGTHS, LABELS, *LOSS_MASKS)]
        for name in others[:MOST_COLUMNS][:most]:
            value = cut(f"{cut(name, 24)}: {' '.join(row[name].pieces)}", 72)
            grid.add_row("", line(value, "cyan"))
    yield grid


def _stacked(
    rows: tuple[dict[str, Cell], ...], names: list[str], widths: list[int], all_lines: int
) -> Table:
    """The lines that are left over go to the columns with the longest values."""
    long = [name for name, width in zip(names, widths, strict=True) if width >= max(widths) / 3]
    lines = max(1, (all_lines // len(rows) - (len(names) - len(long))) // len(long))
    return stacked(
        (str(index), [(name, Clipped(row[name], lines if name in long else 1)) for name in names])
        for index, row in enumerate(rows)
    )


def _counts(counts: Counts, most: int | None) -> Parts:
    values, column = counts.values[:MOST_VALUES][:most], counts.column
    yield line(f"{counted(len(counts.values), 'value')} of {column}, in {counts_basis(counts)}")
    first, rows = next(iter(counts.rows)), list[list[Entry]]()
    largest = max((each.shares[first] for each in values), default=0) or 1
    for each in values:
        name = cut(printable(re.sub(r"\s", " ", value_in_words(each.value))), 36)
        cells = (f"{each.counts[s]:,} {percent(each.shares[s]):>6}" for s in counts.rows)
        share = each.shares[first] / largest
        rows.append([name, *cells, Bar(share, share, "cyan")])
    yield table([column, *counts.rows, ""], rows, text_width=36)
    if rest := len(counts.values) - len(values):
        yield Text(f"and {counted(rest, 'rarer value')}, which --json lists", "dim")
