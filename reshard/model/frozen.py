"""`@frozen` makes a frozen dataclass in a tenth of the time that `dataclass(frozen=True)` takes.

That decorator compiles six methods for each class, and a command defines hundreds of classes before
its first worker starts. Here only `__init__` is compiled, when it is first called.
"""

from dataclasses import FrozenInstanceError, dataclass, field, fields
from typing import Any, TypeVar

from typing_extensions import dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: type[T]) -> type[T]:
    """A subclass that adds fields must use this decorator too."""
    cls.__doc__ = cls.__doc__ or cls.__name__  # Otherwise `dataclass` works out a signature.
    made: Any = dataclass(init=False, eq=False, repr=False)(cls)
    compared = [each.name for each in fields(made) if each.compare]

    def values(self: T) -> tuple[object, ...]:
        return tuple(getattr(self, name) for name in compared)

    def first_init(self: T, /, *arguments: Any, **keywords: Any) -> None:
        # `dataclass` compiles the method for an empty subclass, which has the same fields.
        twin: Any = type(cls.__name__, (cls,), {"__doc__": cls.__doc__})
        made.__init__ = dataclass(eq=False, repr=False)(twin).__init__
        made.__init__(self, *arguments, **keywords)

    made.__init__ = first_init
    made.__eq__ = lambda self, other: type(other) is type(self) and values(self) == values(other)
    made.__hash__ = lambda self: hash(values(self))
    made.__repr__ = _spelt
    made.__setattr__ = _set_once
    return cls


def _spelt(self: Any) -> str:
    values = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self) if each.repr)
    return f"{type(self).__name__}({', '.join(values)})"


def _set_once(self: Any, name: str, value: object) -> None:
    if name in self.__dict__:
        raise FrozenInstanceError(f"cannot assign to field {name!r}")
    self.__dict__[name] = value
