"""Suggesting one `convert` command that fixes every problem that a scan found."""

from collections.abc import Callable
from dataclasses import replace

from reshard.errors import PlanError
from reshard.model import loading
from reshard.model.catalog import Catalog
from reshard.model.options import Options
from reshard.planner.planning import make_plan


def cure(catalog: Catalog, options: Options, command: Callable[[Options], str]) -> str:
    """Return the advice, as a sentence.

    `command` writes a `convert` command for the same sources with the options that it is given.
    """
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
