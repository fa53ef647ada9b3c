"""A sentence for each thing that a step did to the rows."""

from collections.abc import Iterator, Sequence

from reshard.model.history import StepCount
from reshard.model.units import counted, show_size
from reshard.reports.chats import chat_sentences
from reshard.reports.drops import has_drop_table

_RESHAPING = ("map", "pack", "mix")  # Any other step can only take rows out.
_DROPPING = ("dedup", "decontaminate")  # These list the rows in the log of dropped rows.


def step_sentences(steps: Sequence[StepCount]) -> Iterator[str]:
    """Leave out what the table of dropped rows says, if there is one."""
    has_table = has_drop_table(steps)
    for step in steps:
        source = f" in the source {name}" if (name := step.figures.get("source")) else ""
        is_in_table = has_table and "dropped" in step.figures
        yield from (f"{sentence}{source}." for sentence in _sentences(step, is_in_table))


def _sentences(step: StepCount, is_in_table: bool) -> Iterator[str]:
    figures, rows_in = step.figures, step.rows_in - step.rejected_rows
    if "chats" in figures:
        yield from chat_sentences(figures)
    if short := figures.get("short_rows"):
        yield f"--language keeps {counted(short, 'row')} with too little text to judge"
    if changed := figures.get("changed_rows"):
        size = show_size(figures["removed_bytes"])
        yield f"--quality c4 changes the text of {counted(changed, 'row')}, and removes {size}"
    if "end_tokens" in figures:
        yield _delimiters(figures.get("start_tokens"), figures["end_tokens"])
    if padding := figures.get("padding_tokens"):
        yield f"--pack leaves out {counted(padding, 'token')} that attention_mask marks as padding"
    if moved := figures.get("validation_rows"):
        yield f"--validation moves {counted(moved, 'row')} out of train"
    if is_in_table or not (change := step.rows_out - rows_in):
        return
    flag = f"--{step.step.replace(' ', '-')}"
    if step.step not in _RESHAPING:
        verb = "drops" if step.step in _DROPPING else "leaves out"
        yield f"{flag} {verb} {counted(-change, 'row')}"
    elif "source" in figures:  # Its counts include the rows of the other sources.
        yield f"{flag} {'adds' if change > 0 else 'takes out'} {counted(abs(change), 'row')}"
    else:
        subject = "The mix" if step.step == "mix" else flag
        yield f"{subject} turns {counted(rows_in, 'row')} into {step.rows_out:,}"


def _delimiters(start: list[str] | None, end: list[str]) -> str:
    """`start` is None for a step that only appends a token."""
    ends = f"ends with {_spelt(end)}" if end else "gets no end token"
    if start is None:
        return f"Each document {ends}"
    starts = f"starts with {_spelt(start)}" if start else "gets no start token"
    return f"Each document {starts} and {ends}"


def _spelt(tokens: list[str]) -> str:
    return " ".join(f"`{token}`" for token in tokens)
