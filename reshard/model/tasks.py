"""Units of work, and the events that an executor reports about them."""

import importlib
from collections.abc import Callable, Generator, Sequence
from functools import cache
from inspect import signature
from typing import Any, Protocol, TypeVar, get_type_hints

from typing_extensions import TypeVarTuple, Unpack

from reshard.errors import Finding
from reshard.model import serial
from reshard.model.frozen import frozen
from reshard.model.units import MIB

Ts = TypeVarTuple("Ts")
R = TypeVar("R")

# Called by a running task with the bytes it has got through since the last call. Zero is a sign
# of life.
Report = Callable[[int], None]


@frozen
class Task:
    """A call of `function(argument, report)`, as JSON. It is safe to run twice."""

    function: str  # It is spelt `module:name`.
    argument: Any
    label: str  # The files and rows that it works on, for messages.
    size: int = 0  # The bytes that it will report.
    memory: int = 256 * MIB  # Its expected peak.
    # Set for a task that runs the user's code: where it writes its stack if that code hangs.
    stack_path: str | None = None
    stall_timeout: float = 0  # The runner sets this beside `stack_path`.
    # The entry whose receipt gets the result, and the `hashes` of its files if it has any.
    entry: str | None = None


def task_of(
    function: Callable[[Unpack[Ts], Report], object],
    arguments: tuple[Unpack[Ts]],
    label: str,
    size: int = 0,
    memory: int = 256 * MIB,
    stack_path: str | None = None,
    entry: str | None = None,
) -> Task:
    """Make a task whose function takes one or more arguments before its `report`.

    The function must be at its module's top level, where workers find it by name.
    """
    plain = serial.to_plain(arguments)
    argument = plain if len(plain) > 1 else plain[0]
    return Task(name_of(function), argument, label, size, memory, stack_path, entry=entry)


def name_of(function: Callable[..., object]) -> str:
    """Return the `module:name` by which a worker finds a function or a class."""
    return f"{function.__module__}:{function.__name__}"


def named(name: str) -> Any:
    """Return the function or class for which `name_of` gave this name."""
    module, _, attribute = name.partition(":")
    return getattr(importlib.import_module(module), attribute)


def call(name: str, argument: Any, report: Report) -> Any:
    """Call a task's function, with its JSON argument turned into the types that it declares."""
    function, kinds = _resolved(name)
    values = argument if len(kinds) > 1 else [argument]
    return function(*map(serial.from_plain, kinds, values), report)


@cache
def _resolved(name: str) -> tuple[Callable[..., Any], list[Any]]:
    function = named(name)
    hints, names = get_type_hints(function), list(signature(function).parameters)
    return function, [hints[name] for name in names[:-1]]


# The classes below are events. Their `task` is an index into the list given to `Executor.run`.


@frozen
class Progress:
    """The task is running. The first one starts its stall clock, and each one resets it."""

    task: int
    amount: int = 0
    notice: str = ""  # A sentence for the user, which says why the task is waiting.


@frozen
class Done:
    task: int
    result: Any


@frozen
class Failed:
    """The task raised. Running it again would not help."""

    task: int
    error: str  # A class in `reshard.errors`.
    findings: tuple[Finding, ...]
    traceback: str = ""


@frozen
class Died:
    """The task's process or machine went away. It may be run again."""

    task: int
    cause: str  # These words follow "its worker", such as "was killed by SIGKILL".


@frozen
class Waiting:
    """Nothing has happened. `task`, if set, went back to a queue, so its stall clock stops."""

    task: int | None = None


Event = Progress | Done | Failed | Died | Waiting


class Executor(Protocol):
    def run(self, tasks: Sequence[Task]) -> Generator[Event, None, None]:
        """Run the tasks, yielding an event at least once a second. Closing it cancels them.

        Every task ends with one of Done, Failed and Died.
        """


class Runner(Protocol):
    """An executor with retries, stall detection and progress: what the stages of a job call."""

    @property
    def width(self) -> int:
        """Return about how many tasks run at once."""

    def run(self, stage: str, tasks: Sequence[Task], kind: type[R]) -> list[R]:
        """Return each task's result, in order."""
