"""Charts for the terminal. Nothing in them depends on colour, or on more than ASCII."""

from collections.abc import Iterator
from dataclasses import replace

from rich.console import Group, RenderableType
from rich.text import Text

from reshard.model.units import counted, joined, listed, printable, show_size
from reshard.planner import Fit, Layout, Ranks
from reshard.planner.fit import ACCELERATE, BY_NODE, TRAINER
from reshard.reports.parts import Bar, Entry, facts, span, table

_COLOURS = {"source": "cyan", "output": "green"}


def draw_fit(fit: Fit) -> RenderableType:
    layouts = [("source", fit.before), *([("output", fit.after)] if fit.after else [])]
    title = f"Rows per rank of {fit.split}: {counted(fit.gpus, 'GPU')}, "
    title += f"{counted(fit.workers, 'worker')} each"
    if fit.batch_size:
        title += f", batches of {fit.batch_size:,}"
    scale = max(ranks.rows[1] for _, layout in layouts for ranks in layout.ranks) or 1
    return Group(Text(title, "bold"), _bars(layouts, scale, fit), _summary(layouts, fit))


def fit_sentences(fit: Fit | None) -> Iterator[Text]:
    """Say in few words what `draw_fit` shows of an output. A doubt is given in full."""
    if not (fit and (layout := fit.after)):
        return
    steps = _equal_steps(layout, fit)
    if fit.gpus > 1 and steps.style == "green":
        yield Text("Every GPU takes the same number of steps, whatever the seed.", "green")
    elif fit.gpus > 1 or layout.steps == (0, 0):
        yield Text(f"Equal steps: {' '.join(steps.plain.rstrip('.').split())}.", steps.style)
    memory = f"The loader needs about {show_size(layout.memory_per_node)} on each node."
    yield Text(memory, "red" if layout.memory_per_node > fit.memory_limit else "")
    if fit.unequal_splits:
        yield _unequal_splits(fit)


def _unequal_splits(fit: Fit) -> Text:
    splits = fit.unequal_splits
    names = printable(listed(splits, 4) if splits[4:] else joined(splits))
    text = f"Evaluate on {names} without streaming, or ranks can take unequal steps and hang."
    return Text(text, "yellow")


def _bars(layouts: list[tuple[str, Layout]], scale: int, fit: Fit) -> RenderableType:
    rows: list[list[Entry]] = [
        [
            Text(label if ranks.first == 0 else "", "bold"),
            str(ranks.first) if ranks.first == ranks.last else f"{ranks.first}-{ranks.last}",
            Bar(ranks.rows[0] / scale, ranks.rows[1] / scale, _COLOURS[label]),
            span(ranks.rows),
            span(ranks.steps) if ranks.steps else None,
            _workers(ranks.idle_workers, fit.workers, layout.read_amplification),
        ]
        for label, layout in layouts
        for ranks in _merged(layout.ranks)
    ]
    return table(["", "rank", "", "rows", "steps", "workers"], rows, is_tight=True)


def _merged(groups: tuple[Ranks, ...]) -> tuple[Ranks, ...]:
    """One line for all ranks, where their bars would look the same."""
    rows = _widest([ranks.rows for ranks in groups])
    if rows[1] - rows[0] > rows[1] / 100:
        return groups
    steps = [ranks.steps for ranks in groups if ranks.steps]
    one = replace(groups[0], last=groups[-1].last, rows=rows)
    return (replace(one, steps=_widest(steps) if steps else None),)


def _widest(spans: list[tuple[int, int]]) -> tuple[int, int]:
    return min(low for low, _ in spans), max(high for _, high in spans)


def _workers(idle: int, workers: int, reads: int) -> Text:
    if idle:
        return Text(f"{idle:,} of {workers:,} idle", "red")
    return Text("read all files", "red") if reads > 1 else Text("all busy")


def _summary(layouts: list[tuple[str, Layout]], fit: Fit) -> RenderableType:
    last, memory = layouts[-1][1], show_size(fit.before.memory_per_node)
    if fit.after:
        memory += f" for the source, {show_size(fit.after.memory_per_node)} for the output"
    memory += f", per {fit.gpus_per_node:,}-GPU node"
    if last.memory_with_default_shuffle > last.memory_per_node:
        memory += (
            f" ({show_size(last.memory_with_default_shuffle)} if shuffle() is called without "
            "max_buffer_input_shards=1)"
        )
    pairs = [
        ("Files", Text("\n".join(_readers(*each, fit) for each in layouts))),
        ("Loader memory", Text(memory, "red" if last.memory_per_node > fit.memory_limit else "")),
        ("Equal steps", _equal_steps(last, fit)),
    ]
    if fit.unequal_splits:
        pairs.append(("Other splits", _unequal_splits(fit)))
    return facts(pairs)


def _readers(label: str, layout: Layout, fit: Fit) -> str:
    count = layout.read_amplification
    ranks = {1: "one rank", 2: "both ranks"}.get(count, f"all {count:,} ranks")
    if layout is fit.before and fit.is_media_folder:
        return f"The source's media files stream as 1 shard, read by {ranks}."
    each = "each " if layout.files > 1 else ""
    return f"The {label} has {layout.files:,}, {each}read by {ranks}."


def _guarantee(layout: Layout, fit: Fit) -> Text:
    """Say for which split and which loaders the steps are equal."""
    if layout.steps == (0, 0):
        return Text(f"none at all: drop_last drops every batch of {fit.split}", "yellow")
    if ACCELERATE not in fit.equal_steps_with:
        text = f"only if {fit.split} is streamed with {BY_NODE}, not with accelerate or the Trainer"
        return Text(text, "yellow")
    text = "guaranteed for every seed and epoch"
    if layout.steps and layout.steps[0] == layout.steps[1]:
        text += f": {counted(layout.steps[0], 'step')}"
    else:
        text += "" if fit.batch_size else ", at any batch size"
    text += f", if {fit.split} is streamed as in the recipe, with {BY_NODE}"
    if TRAINER in fit.equal_steps_with:
        text += ", accelerate or the Trainer"
    else:
        text += " or accelerate. The Trainer ignores drop_last"
    if layout.files == fit.gpus > 1:
        text += ".\nWith accelerate 1.13 or older, every rank reads every file."
    return Text(text, "green")


def _equal_steps(layout: Layout, fit: Fit) -> Text:
    if layout.equal_steps:
        return _guarantee(layout, fit)
    text = "not guaranteed"
    span, unit = (layout.steps, "steps") if layout.steps else (layout.rows, "rows")
    if fit.balance != "rows":
        text += f": shards are balanced by {fit.balance}, and their rows are estimates"
    elif span[0] < span[1]:
        text += f": a rank can get {span[0]:,} to {span[1]:,} {unit}"
    if fit.after:
        text += ".\nThe recipes end an epoch on all ranks when the first runs out."
    elif fit.equal_steps_flag:
        text += ".\nConvert it for equal steps."
    return Text(text, "yellow")
