"""How an option is declared, and under which headings. The options are in `options.py`."""

from collections.abc import Iterable
from dataclasses import field, fields, replace
from functools import cache
from typing import Any

from reshard.model.frozen import frozen
from reshard.model.option_kinds import Kind

EVERY_COMMAND = ("scan", "plan", "convert", "verify")
COMMANDS = (*EVERY_COMMAND, "show")  # `show` runs no job, and so takes few of the options.
READING = ("scan", "plan", "convert")
PLANNING = ("plan", "convert")


@frozen
class Option:
    kind: Kind
    value: str  # What stands for the value in the help, such as `SIZE`. A switch has none.
    help: str
    heading: str  # The section of the help that lists it.
    commands: tuple[str, ...]
    default: Any = None
    keyword: str = ""  # The keyword argument, where that is not the field's name.
    field: str = ""
    is_resolved: bool = False  # Whether a relative path is made absolute as it is read.

    @property
    def flag(self) -> str:
        return ("--" if self.keyword[1:] else "-") + self.keyword.replace("_", "-")

    @property
    def opposite_flag(self) -> str | None:
        """Return the flag that turns a switch off, if it is neither on nor off by default."""
        return f"--no-{self.flag[2:]}" if not self.value and self.default is None else None


@frozen
class Heading:
    """Calling a heading declares an option under it, as the default of a dataclass's field."""

    title: str
    commands: tuple[str, ...] = READING

    def __call__(self, default: Any, kind: Kind, value: str, help: str, **settings: Any) -> Any:
        settings = {"commands": self.commands, "default": default, **settings}
        metadata = {"option": Option(kind, value, help, self.title, **settings)}
        if isinstance(default, dict):
            return field(default_factory=dict, metadata=metadata)
        return field(default=default, metadata=metadata)


@frozen
class Resource:
    """Code or data that a step takes from outside. Only its content identifies it."""

    name: str = field(compare=False)
    xxh3_128: str

    def __str__(self) -> str:
        return f"{self.name} (hash {self.xxh3_128[:8]})"


def recorded_for(flag: str, default: Any) -> Any:
    """Declare a field of `Options` that identifies what an option of `Inputs` points to."""
    return field(default=default, metadata={"recorded_for": flag})


@cache
def declared_in(owner: Any) -> tuple[Option, ...]:
    """Return the options among the fields of a class."""
    return tuple(
        replace(option, field=each.name, keyword=option.keyword or each.name)
        for each in fields(owner)
        if (option := each.metadata.get("option"))
    )


# The sections of the help, in their order.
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
