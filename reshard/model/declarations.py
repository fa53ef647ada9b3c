"""How an option is declared, and under which headings. The options are in `options.py`."""

from collections.abc import Iterable
from dataclasses import Field, field, fields, replace
from functools import cache
from typing import Any, get_args

from reshard.model.frozen import frozen
from reshard.model.option_kinds import Kind, choice, one_of

EVERY_COMMAND = ("scan", "plan", "convert", "verify")
COMMANDS = (*EVERY_COMMAND, "show")  # `show` runs no job, and so takes few of the options.
READING = ("scan", "plan", "convert")
PLANNING = ("plan", "convert")


@frozen
class Option:
    kind: Kind
    value: str  # What stands for the value in the help, such as `SIZE`. A switch has none.
    heading: str  # The section of the help that lists it.
    commands: tuple[str, ...]
    default: Any
    help: str = ""
    keyword: str = ""  # The keyword argument, where that is not the field's name.
    field: str = ""
    is_resolved: bool = False  # Whether a relative path is made absolute as it is read.

    def doc(self, help: str) -> Any:
        """Add the help, and return the dataclass field that declares the option."""
        metadata = {"option": replace(self, help=help)}
        if isinstance(self.default, dict):
            return field(default_factory=dict, metadata=metadata)
        return field(default=self.default, metadata=metadata)

    @property
    def flag(self) -> str:
        return ("--" if self.keyword[1:] else "-") + self.keyword.replace("_", "-")

    @property
    def opposite_flag(self) -> str | None:
        """Return the flag that turns a switch off, if it is neither on nor off by default."""
        return f"--no-{self.flag[2:]}" if not self.value and self.default is None else None


@frozen
class Heading:
    """A section of the help. Calling it makes an option under it."""

    title: str
    commands: tuple[str, ...] = READING

    def __call__(self, default: Any, kind: Kind, value: str = "", **settings: Any) -> Option:
        settings = {"commands": self.commands, "default": default, **settings}
        return Option(kind, value, self.title, **settings)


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
    return tuple(_completed(each) for each in fields(owner) if "option" in each.metadata)


def _completed(declared: Field[Any]) -> Option:
    """Add what follows from the field's name and type."""
    option: Option = declared.metadata["option"]
    if option.kind is choice:
        literal = get_args(declared.type)[0] if option.default is None else declared.type
        choices = get_args(literal)
        option = replace(option, kind=one_of(*choices), value=option.value or "|".join(choices))
    return replace(option, field=declared.name, keyword=option.keyword or declared.name)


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
