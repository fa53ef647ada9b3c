"""Printing a command's report. Nothing from users' data is taken for markup or a control code.

A file or a pipe gets each sentence on one line, for grep. A screen gets lines that break between
words. Where the report is taller than the screen, its outcome is moved to the end, and lists in
the outcome are shortened until it fits.
"""

import io
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from reshard.errors import Finding
from reshard.model.units import counted, joined, printable
from reshard.reports.folding import Fold, folded, unfolded
from reshard.reports.keywords import with_keywords
from reshard.reports.parts import GAP, Highlight, flattened
from reshard.reports.wrapping import wrapped

ERRORS_ON_A_SCREEN = 3  # This many of one kind are shown. A file or a pipe gets every error.
WIDEST = 100
MOST_LINES = 30  # For a `convert` without --verbose. Only warnings may make it print more.

_LIMITS = (48, 32, 24, 20, 16, 12, 10, 8, 6, 5, 4, 3, 2, 1)  # On a list's lines, as they are tried.

Section = list[RenderableType]

_STYLES = {"error": "bold red", "warning": "bold yellow", "note": "bold cyan"}


def show(
    result: Any,
    findings: Sequence[Finding],
    failed: bool,
    verbose: bool = False,
    is_chosen: bool = False,
) -> None:
    """The report goes to stdout, and so do its findings unless the command failed.

    `is_chosen` says that the user chose the rows or columns, so none is left out to fit a screen.
    """
    out = _console(sys.stdout)
    notices = _console(sys.stderr) if failed else out
    most_errors = ERRORS_ON_A_SCREEN if _is_screen(notices) else None
    folds = unfolded(findings) if verbose else folded(findings, most_errors)
    lines = _listed(folds, folds, _width(notices))
    if not result:
        _print(notices, lines)
        return
    from reshard.reports import records, summaries  # A usage error does without their imports.

    if isinstance(result, records.ShowReport) and result.recipe:
        notices = _console(sys.stderr)  # Findings would spoil the file that it is saved to.
    recipe, ending = Section(), Section()
    if isinstance(result, records.ConvertReport):
        recipe = list(summaries.recipe(result)) if verbose else []
        ending = [] if verbose else list(summaries.next_command(result))
    tally = [*_tally(findings, bool(recipe)), *ending]
    for most in (None, *_LIMITS):
        report = list(summaries.report(result, most, is_brief=not verbose))
        is_short = True
        if ending:
            lines, is_short = _in_few_lines(out, [report, ending], folds)
        if is_short and (is_chosen or _fits(out, [*_outcome(report), *tally])):
            break
    sections = [(out, report), (notices, lines), (out, [*recipe, *ending])]
    outcome = _outcome(report)
    if outcome and not _fits(out, _spaced(parts for _, parts in sections)):
        details = [part for part in report if not isinstance(part, Highlight)]
        if not _fits(out, [*outcome, *tally]):
            outcome = [*outcome[1:], GAP, outcome[0]]
        sections = [(out, recipe), (out, details), (notices, lines), (out, [*outcome, *tally])]
    for index, (console, parts) in enumerate(section for section in sections if section[1]):
        _print(console, [GAP] if index else [])
        _print(console, _spaced([parts]))


def _in_few_lines(out: Console, rest: list[Section], folds: list[Fold]) -> tuple[Section, bool]:
    """Return the findings to go with the `rest`, and whether they all fit into MOST_LINES.

    Notes lose their fixes first, and are then left out. No note makes way for a warning.
    """
    others = [fold for fold in folds if fold.shown.severity != "note"]
    notes = [fold for fold in folds if fold.shown.severity == "note"]
    bare = [replace(fold, shown=replace(fold.shown, fix="")) for fold in notes]

    def is_short(shown: list[Fold]) -> bool:
        # A screen that is too short for all of it also gets a line that says what is above.
        return _height(out, _spaced([*rest, _listed(shown, folds, _width(out))])) < MOST_LINES - 1

    for kept in (notes, bare):
        if is_short([*kept, *others]):
            return _listed([*kept, *others], folds, _width(out)), True
    while bare and not is_short(bare):
        bare.pop()
    return _listed([*bare, *others], folds, _width(out)), False


def as_text(result: Any, findings: Sequence[Finding]) -> str:
    """Return what `show` prints, without colour or a recipe, and with keywords for flags."""
    from reshard.reports import records, summaries

    console = Console(file=io.StringIO(), width=80, markup=False, emoji=False, highlight=False)
    parts = list(flattened(summaries.report(result)))
    for text in _sentences(parts, isinstance(result, records.ShowReport)):
        text.plain = with_keywords(text.plain)
    folds = folded(findings)
    drawn = _drawn(console, [*parts, *_listed(folds, folds, None, "`findings` has")])
    return Text.from_ansi(drawn).plain.rstrip("\n")


def _sentences(parts: Sequence[RenderableType], has_rows: bool) -> Iterator[Text]:
    """Yield the texts that may name a flag. A dataset's rows and the recipes are not among them."""
    for part in parts:
        if isinstance(part, Text) and not part.no_wrap:
            yield part
        elif isinstance(part, Table) and not part.show_header and not has_rows:
            yield from (cell for cell in part.columns[-1].cells if isinstance(cell, Text))


def _outcome(report: Section) -> Section:
    return [part for part in report if isinstance(part, Highlight)]


def _spaced(sections: Iterable[Section]) -> Section:
    """Join sections, with single empty lines between them and none at either end."""
    parts = flattened(part for section in sections for part in (GAP, *section))
    runs = (run for is_gap, run in groupby(parts, _is_gap) if not is_gap)
    return [part for run in runs for part in (GAP, *run)][1:]


def _is_gap(part: RenderableType) -> bool:
    return isinstance(part, Text) and not part.plain and not part.no_wrap


def _console(stream: Any) -> Console:
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")
    console = Console(file=stream, markup=False, emoji=False, highlight=False)
    console.width = min(console.width, WIDEST)
    return console


def _is_screen(console: Console) -> bool:
    return console.file.isatty()


def _width(console: Console) -> int | None:
    return console.width if _is_screen(console) else None


def _print(console: Console, parts: Section) -> None:
    console.file.write(_drawn(console, parts))
    console.file.flush()


def _drawn(console: Console, parts: Section) -> str:
    """Text that is marked `no_wrap` is code, or has been wrapped already."""
    console.begin_capture()
    for part in flattened(parts):
        if isinstance(part, Text) and not part.no_wrap:
            part = Text("\n".join(_lines(part.plain, _width(console))), part.style)
        console.print(part, soft_wrap=isinstance(part, Text) or None)
    return re.sub(" +\n", "\n", console.end_capture())  # Tables are padded to their width.


def _fits(console: Console, parts: Section) -> bool:
    """Return whether the parts leave a line for the prompt. Anything fits a file."""
    return not _is_screen(console) or _height(console, parts) < console.height


def _height(console: Console, parts: Section) -> int:
    lines = Text.from_ansi(_drawn(console, parts)).plain.splitlines()
    if not _is_screen(console):
        return len(lines)
    return sum(max(1, -(-cell_len(line) // console.width)) for line in lines)


def _lines(text: str, width: int | None, first: str = "", indent: str = "") -> list[str]:
    return wrapped(text, width, first, indent) if width else [first + text]


def _findings(folds: Sequence[Fold], width: int | None) -> Iterator[Text]:
    """Neighbours that have the same fix share it."""
    for fold, following in zip(folds, [*folds[1:], None], strict=False):
        finding, label = fold.shown, f"{fold.shown.severity}:"
        more = f" (And {len(fold.others):,} more of this kind.)" if fold.others else ""
        lines = _lines(printable(finding.message) + more, width, f"{label} ", "  ")
        message = Text("\n".join(lines), no_wrap=True)
        message.stylize(_STYLES[finding.severity], 0, len(label))
        yield message
        for line in (finding.traceback or "").splitlines():
            yield Text(f"  {printable(line)}", "dim", no_wrap=True)
        if finding.fix and not (following and following.shown.fix == finding.fix):
            yield Text("\n".join(_lines(printable(finding.fix), width, "  ", "  ")), no_wrap=True)


def _listed(
    shown: Sequence[Fold], folds: Sequence[Fold], width: int | None, where: str = "--verbose lists"
) -> Section:
    """Return the findings that are shown, and a line that says where all of `folds` are."""
    lines: Section = list(_findings(shown, width))
    if (count := sum(1 + len(fold.others) for fold in folds)) > len(shown):
        lines.append(Text(f"{where} all {count:,} findings.", "dim"))
    return lines


def _tally(findings: Sequence[Finding], has_recipe: bool) -> Iterator[Text]:
    """Say what is above the outcome, since it may have scrolled off the screen."""
    counts = Counter[str](finding.severity for finding in findings)
    severities = [severity for severity in _STYLES if severity in counts]
    things = [counted(counts[severity], severity) for severity in severities]
    if things := things + (["the Python that loads it"] if has_recipe else []):
        is_grave = "error" in counts or "warning" in counts
        yield Text(
            f"See above for {joined(things)}.", _STYLES[severities[0]] if is_grave else "dim"
        )
