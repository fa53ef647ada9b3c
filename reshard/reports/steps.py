"""What the steps did to the rows: a sentence for each, and tables of the drops and the mix."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from rich.text import Text

from reshard.model.drops import CURATING, DropCount, drop_counts
from reshard.model.history import StepCount
from reshard.model.units import counted, listed, show_size
from reshard.reports.overview import percent
from reshard.reports.parts import GAP, Bar, Entry, Parts, table

_RESHAPING = ("map", "pack", "mix")  # Any other step can only take rows out.
# These steps list their rows in the log of dropped rows.
_DROPPING = ("dedup", "near dedup", "decontaminate")


def step_sentences(steps: Sequence[StepCount], most: int | None = None) -> list[str]:
    """Leave out what the table of dropped rows says, if there is one.

    Where there is room for only `most`, those that account for rows stay.
    """
    has_table, sentences = has_drop_table(steps), list[tuple[bool, str]]()
    for step in steps:
        source = f" in the source {name}" if (name := step.figures.get("source")) else ""
        sentences += ((False, f"{each}{source}.") for each in _remarks(step))
        if not (has_table and "dropped" in step.figures):
            sentences += ((True, f"{each}{source}.") for each in _about_rows(step))
    if not most or len(sentences) <= most + 1:
        return [sentence for _, sentence in sentences]
    kept = sorted(sorted(range(len(sentences)), key=lambda at: not sentences[at][0])[:most])
    rest = f"--verbose has {len(sentences) - most:,} more such lines."
    return [*(sentences[at][1] for at in kept), rest]


def _remarks(step: StepCount) -> Iterator[str]:
    figures = step.figures
    if "chats" in figures:
        yield from _chat_sentences(figures)
    if short := figures.get("short_rows"):
        yield f"--language keeps {counted(short, 'row')} with too little text to judge"
    if changed := figures.get("changed_rows"):
        size = show_size(figures["removed_bytes"])
        yield f"--quality c4 changes the text of {counted(changed, 'row')}, and removes {size}"
    if "end_tokens" in figures:
        yield _delimiters(figures.get("start_tokens"), figures["end_tokens"])
    if padding := figures.get("padding_tokens"):
        yield f"--pack leaves out {counted(padding, 'token')} that attention_mask marks as padding"
    if step.step in _DROPPING and step.rows_in == step.rows_out:
        yield f"{_flag(step)} finds no row to drop"


def _about_rows(step: StepCount) -> Iterator[str]:
    flag, rows_in = _flag(step), step.rows_in - step.rejected_rows
    if moved := step.figures.get("validation_rows"):
        yield f"--validation moves {counted(moved, 'row')} out of train"
    if not (change := step.rows_out - rows_in):
        return
    if step.step not in _RESHAPING:
        verb = "drops" if step.step in _DROPPING else "leaves out"
        yield f"{flag} {verb} {counted(-change, 'row')}"
    elif "source" in step.figures:  # Its counts include the rows of the other sources.
        yield f"{flag} {'adds' if change > 0 else 'takes out'} {counted(abs(change), 'row')}"
    elif step.step == "mix":
        taken = [
            f"{percent(s['repeats'])} of {s['name'] or 'them'}" for s in step.figures["sources"]
        ]
        turns = f"The mix turns {counted(rows_in, 'row')} into {step.rows_out:,}"
        yield f"{turns}, taking {listed(taken, 3)}"
    else:
        yield f"{flag} turns {counted(rows_in, 'row')} into {step.rows_out:,}"


def _flag(step: StepCount) -> str:
    return f"--{step.step.replace(' ', '-')}"


def _chat_sentences(figures: dict[str, Any]) -> Iterator[str]:
    forms = [f"{counted(rows, 'row')} of {form}" for form, rows in figures["chats"].items()]
    if not forms:
        return
    share, lengths = percent(figures["trained_tokens"] / figures["tokens"]), figures["lengths"]
    yield f"--chat finds {listed(forms)}, and trains on {share} of their tokens"
    if ends := figures.get("plain_text_ends"):
        yield f"Each plain text ends with `{' '.join(ends)}`"
    yield (
        f"Their lengths in tokens: median {lengths['median']:,}, 99th percentile "
        f"{lengths['p99']:,}, maximum {lengths['max']:,}"
    )


def _delimiters(start: list[str] | None, end: list[str]) -> str:
    """`start` is None for a step that only appends a token."""
    ends = f"ends with {_spelt(end)}" if end else "gets no end token"
    if start is None:
        return f"Each document {ends}"
    starts = f"starts with {_spelt(start)}" if start else "gets no start token"
    return f"Each document {starts} and {ends}"


def _spelt(tokens: list[str]) -> str:
    return " ".join(f"`{token}`" for token in tokens)


def has_drop_table(steps: Sequence[StepCount]) -> bool:
    """Return whether there is more to say than each step's sentence says."""
    counts = drop_counts(steps)
    return any(each.step in CURATING or each.source != counts[0].source for each in counts)


def drop_table(steps: Sequence[StepCount], most: int | None = None, rules: int = 0) -> Parts:
    """Beyond so many `rules`, the rarer ones share a line."""
    if counts := drop_counts(steps):
        rows: list[list[Entry]] = [
            [c.reason, c.source or None, c.rows, percent(c.rows / c.of_rows), show_size(c.bytes)]
            for c in _folded(counts, rules or len(counts))
        ]
        share = "of its rows" if any(each.source for each in counts) else "share"
        yield table(["dropped by", "from", "rows", share, "size"], rows, text_columns=2, most=most)


def _folded(counts: list[DropCount], most: int) -> list[DropCount]:
    """Join the smallest counts of each step and source into one, until few enough are left."""
    ranked = sorted(counts, key=lambda each: -each.rows)
    for kept in range(min(most, len(counts)), -1, -1):
        groups: dict[tuple[str, str, str], list[DropCount]] = {}
        for each in counts:
            reason = each.reason if each in ranked[:kept] else ""
            groups.setdefault((each.source, each.step, reason), []).append(each)
        if len(groups) <= most:
            break
    return [
        _joined(own, "rarer rules" if kept else "rules") if len(own) > 1 else own[0]
        for own in groups.values()
    ]


def _joined(counts: list[DropCount], noun: str) -> DropCount:
    rows, size = sum(each.rows for each in counts), sum(each.bytes for each in counts)
    reason = f"{len(counts)} {noun} of --{counts[0].step}"
    return replace(counts[0], reason=reason, rows=rows, bytes=size)


def mix_table(steps: Sequence[StepCount]) -> Parts:
    """Draw what each source of a mix has, and what is taken of it."""
    figures = {step.step: step.figures for step in steps}
    if "mix" not in figures:
        return
    unit, sources = figures["mix"]["unit"], figures["mix"]["sources"]
    spelt = show_size if unit == "bytes" else "{:,}".format
    left = figures["after"]["left"] if "after" in figures else {}  # Rows after and before it.
    rows: list[list[Entry]] = [
        [
            source["name"] or "all",
            "{:,} of {:,}".format(*left[source["name"]]) if source["name"] in left else None,
            spelt(source["available"]),
            spelt(source["taken"]),
            "<0.01" if 0 < source["repeats"] < 0.005 else f"{source['repeats']:,.2f}",
            f"{source['share']:.1%}",
            Bar(source["share"], source["share"], "green"),
        ]
        for source in sources
    ]
    title = f"The mix of train, in {unit}" + (", from what --after leaves" if left else "")
    headers = ["source", "rows left", "available", "taken", "uses of each row", "share", ""]
    yield from (GAP, Text(title, "bold"), table(headers, rows, text_width=24))
