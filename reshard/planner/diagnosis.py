"""What goes wrong if a job streams the source as it stands, and the command that fixes it."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from reshard.errors import Finding, PlanError, Severity
from reshard.model import loading
from reshard.model.catalog import Catalog
from reshard.model.options import Options
from reshard.model.units import counted, show_size
from reshard.planner import loader as model
from reshard.planner import memory, wording
from reshard.planner.fit import is_media_folder, loaded_files, loaded_rows
from reshard.planner.hazards import file_hazards
from reshard.planner.planning import make_plan


def diagnose(
    catalog: Catalog, options: Options, command: Callable[[Options], str]
) -> tuple[Finding, ...]:
    """Return the findings about streaming the source as it is, each with its fix.

    `command` writes a `convert` command for the same sources with the options that it is given.
    """
    findings = list(file_hazards(catalog, options))
    if options.target_gpus:
        for name in catalog.splits:
            files = loaded_files(catalog, name)
            subject = f"{name} has {counted(len(files), 'file')}"
            if is_media_folder(files):
                subject = f"datasets streams the media files of {name} as 1 shard"
            findings += _misfits(name, subject, loaded_rows(files), options)
            findings += _memory(name, catalog, options)
    if all(finding.fix for finding in findings):
        return tuple(findings)
    fix = _cure(catalog, options, command)
    return tuple(replace(finding, fix=finding.fix or fix) for finding in findings)


def _misfits(name: str, subject: str, files: list[int], options: Options) -> Iterator[Finding]:
    """`subject` starts a sentence about the split, as in "train has 3 files"."""
    rows = sum(files)
    if rows < options.readers:
        yield _too_few_rows(name, rows, options)
        if len(files) == max(1, rows // options.world * options.world):
            return  # No other count would do better.
    yield from _not_divisible(subject, files, options)
    yield from _idle(subject, len(files), options)
    yield from _uneven(name, files, options)


def _too_few_rows(name: str, rows: int, options: Options) -> Finding:
    message = (
        f"{name} has {counted(rows, 'row')}, too few for the {options.readers:,} shards that fit "
        f"{wording.topology(options)}."
    )
    # No option can enlarge a small evaluation split, so it must not stop a pipeline.
    severity: Severity = "warning" if name == "train" else "note"
    return Finding("too-few-rows", severity, message, f"Read {name} with fewer GPUs or workers.")


def _not_divisible(subject: str, files: list[int], options: Options) -> Iterator[Finding]:
    if bad := [loader for loader in model.loaders(options) if len(files) % loader.gpus]:
        gpus = bad[-1].gpus
        message = (
            f"{subject}, which {gpus:,} GPUs cannot share equally. "
            f"Every rank reads every file and keeps one row in {gpus:,}, so the data is read "
            f"{gpus:,} times over while the GPUs wait.{_accelerate(files, bad[-1], options)}"
        )
        yield Finding("shards-not-divisible", "warning", message)


def _accelerate(files: list[int], loader: model.Loader, options: Options) -> str:
    """Say how far apart ranks finish under accelerate, which gives them unequal file counts."""
    steps = model.steps_per_rank(files, replace(loader, splitter="accelerate"))
    if not (gap := max(steps) - min(steps)):
        return ""
    return (
        " With accelerate's dispatch_batches=False, ranks instead finish "
        f"{counted(gap, 'step' if options.batch_size else 'row')} apart, and hang."
    )


def _idle(subject: str, count: int, options: Options) -> Iterator[Finding]:
    loader = model.loaders(options)[-1]
    readers = loader.gpus * loader.workers
    if count >= readers:
        return
    message = (
        f"{subject} for {counted(readers, 'worker')} "
        f"({counted(loader.gpus, 'GPU')} × {loader.workers:,})"
    )
    if idle := model.idle_workers(count, loader, 0):
        message += (
            f", so {idle:,} of each GPU's {loader.workers:,} sit idle and datasets logs "
            '"Too many dataloader workers".'
        )
    else:
        message += ", so several workers must read the same file."
    yield Finding("too-few-shards", "warning", message)


def _uneven(name: str, files: list[int], options: Options) -> Iterator[Finding]:
    if name != "train" and max(files) - min(files) <= 1:
        return  # Evaluation wants every row, so this is as even as it gets.
    for loader in reversed(model.loaders(options)):
        if not model.always_equal(files, replace(options, target_gpus=(loader.gpus,))):
            message = (
                f"{_sizes(name, files)}. {_gap(files, loader, options)} Ranks that finish early "
                'leave the others waiting: the job hangs, then fails with "Watchdog caught '
                'collective operation timeout".'
            )
            yield Finding("uneven-shards", "warning" if name == "train" else "note", message)
            return


def _sizes(name: str, files: list[int]) -> str:
    if min(files) == max(files):
        return f"The {counted(sum(files), 'row')} of {name} do not divide evenly"
    return f"The files of {name} hold {min(files):,} to {max(files):,} rows"


def _gap(files: list[int], loader: model.Loader, options: Options) -> str:
    steps, worst = model.steps_per_rank(files, loader), model.most_apart(files, loader)
    unit, gap = "step" if options.batch_size else "row", max(steps) - min(steps)
    start = f"On {loader.gpus:,} GPUs, ranks"
    if not gap:
        return f"{start} can finish up to {counted(worst, unit)} apart after a shuffle."
    text = f"{start} finish {counted(gap, unit)} apart ({min(steps):,} to {max(steps):,})"
    return text + (f", and up to {worst:,} after a shuffle." if worst > gap else ".")


def _memory(name: str, catalog: Catalog, options: Options) -> list[Finding]:
    footprint = memory.of_source(loaded_files(catalog, name), catalog)
    if finding := memory.over_limit(name, footprint, options):
        if memory.fitting_size(catalog, name, options):
            return [finding]
        return [replace(finding, fix=memory.fewer_workers(catalog, name, options))]
    need = model.node_memory(footprint, options, loading.DEFAULT_OPEN_FILES)
    if name != "train" or need <= loading.memory_limit(options):
        return []
    message = (
        f"By default shuffle() keeps up to {loading.DEFAULT_OPEN_FILES} files open in each worker, "
        f"and then {name} needs about {show_size(need)} per node, over "
        f"{show_size(loading.memory_limit(options))}. With one open file it needs "
        f"{show_size(model.node_memory(footprint, options))}."
    )
    return [
        Finding("loader-memory", "note", message, "Pass max_buffer_input_shards=1 to shuffle().")
    ]


def _cure(catalog: Catalog, options: Options, command: Callable[[Options], str]) -> str:
    """Suggest one `convert` command that fixes every problem, in a sentence."""
    start = "Run:" if options.target_gpus else "With your own number of GPUs, run:"
    try:
        cured = curing(catalog, replace(options, target_gpus=options.target_gpus or (1,)))
    except PlanError as error:
        return f"No plan fits these options. {error.findings[0].fix}"
    return f"{start} {command(cured)}"


def curing(catalog: Catalog, options: Options) -> Options:
    """Return the options, changed so that a plan is possible and its output gets no warning."""
    options = replace(options, remainder="auto", balance="rows", num_shards=None)
    if "train" not in catalog.splits or catalog.rows("train") < options.world:
        options = replace(options, batch_size=None, drop_last=False)
    options, is_heavy = _planned(catalog, options)
    if is_heavy and not options.node_memory:
        try:
            return _planned(catalog, replace(options, node_memory=loading.DEFAULT_NODE_MEMORY))[0]
        except PlanError:
            pass  # That limit is only assumed, so it must not hold up the other fixes.
    return options


def _planned(catalog: Catalog, options: Options) -> tuple[Options, bool]:
    """Return the options, with a shuffle if row sizes are skewed, and whether memory runs short."""
    try:
        findings = make_plan(catalog, options).findings
    except PlanError as error:
        if options.shuffle or error.findings[0].code != "skewed-rows":
            raise
        return _planned(catalog, replace(options, shuffle=True))
    return options, any(finding.code == "loader-memory" for finding in findings)
