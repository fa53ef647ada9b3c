"""The sections of the commands' help. Each option is declared under one of them."""

from collections.abc import Iterable

from reshard.model.declarations import EVERY_COMMAND, PLANNING, READING, Heading, Option

HEADINGS = (
    SCAN := Heading("Scan", ("scan",)),
    PLAN := Heading("Plan", ("plan",)),
    OUTPUT := Heading("Output", ("convert",)),
    VERIFY := Heading("Verify", ("verify",)),
    SHOW := Heading("Show", ("show",)),
    STEP := Heading("A step of training", ("show",)),
    EXPORT := Heading("Export", ("export",)),
    CACHE := Heading("Pruning", ("cache",)),
    JOB := Heading("Training job"),
    SHARDS := Heading("Shards"),
    FILES := Heading("Files", (*READING, "show")),
    BAD_ROWS := Heading("Bad rows and types"),
    ROWS := Heading("Rows and columns"),
    CURATION := Heading("Curation"),
    TOKENS := Heading("Tokens"),
    MIXING := Heading("Mixing", PLANNING),
    ORDERING := Heading("Shuffling, validation and balance", PLANNING),
    CONTINUING := Heading("Going on with a run", PLANNING),
    RUNNING := Heading("Running", (*EVERY_COMMAND, "export")),
    REPORTING := Heading("Reporting", (*EVERY_COMMAND, "export")),
)


def in_help_order(options: Iterable[Option]) -> list[Option]:
    titles = [heading.title for heading in HEADINGS]
    return sorted(options, key=lambda option: titles.index(option.heading))
