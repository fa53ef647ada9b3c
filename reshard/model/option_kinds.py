"""The kinds of value that options take: how each is read from a user, and written in a command."""

import codecs
import io
import math
import operator
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import Any

from reshard.errors import UsageError
from reshard.model import in_memory
from reshard.model.frozen import frozen
from reshard.model.units import KIB, exact_size, parse_size, show_size

Reader = Callable[[Any, str], Any]  # It takes the value, and the flag to name in a message.

PINS = ("string", "bool", "float64", "json", "object", "list")
# These types are applied by a step, and not by the readers.
FEATURES = ("image", "audio", "video", "label")
INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
_PATHS = (str, bytes, os.PathLike)


def each(value: Any) -> list[Any]:
    """Return the items of a list, or the one value that was given in its place."""
    is_list = isinstance(value, Iterable) and not isinstance(value, (str, bytes))
    return list(value) if is_list else [value]


def _words(value: Any) -> list[str]:
    items = value.items() if isinstance(value, dict) else each(value)
    return ["=".join(item) if isinstance(item, tuple) else str(item) for item in items]


@frozen
class Kind:
    """Calling a kind checks a value from Python or the command line, and raises UsageError."""

    read: Reader
    annotation: str  # The type of the keyword argument, which editors show.
    is_repeatable: bool = False
    write: Callable[[Any], list[str]] = _words  # It gives one word for each use of the flag.
    # It passes each path in a checked value through a function, as a spec or a command needs.
    anchor: Callable[[Any, Callable[[str], str]], Any] = lambda value, _: value

    def __call__(self, value: Any, flag: str) -> Any:
        return self.read(value, flag)


def kind(annotation: str, **settings: Any) -> Callable[[Reader], Kind]:
    return lambda read: Kind(read, annotation, **settings)


def wrong(flag: str, value: object, wanted: str) -> UsageError:
    return UsageError(f"{flag} cannot be {value!r}.", f"Give {wanted}.")


def whole(least: int) -> Kind:
    @kind("int")
    def read(value: Any, flag: str) -> int:
        with suppress(TypeError, ValueError):
            found = int(value) if isinstance(value, str) else operator.index(value)
            if found >= least and not isinstance(value, bool):
                return found
        raise wrong(flag, value, f"a whole number of at least {least}")

    return read


@kind("int")
def worker_count(value: Any, flag: str) -> int:
    """Read a count of workers. With none, a DataLoader reads its shards as one worker does."""
    return int(max(1, whole(0)(value, flag)))


def number(is_allowed: Callable[[float], bool], wanted: str, unit: str = "") -> Kind:
    """Return a kind of number, which may be followed by its `unit`."""

    @kind("float")
    def read(value: Any, flag: str) -> float:
        with suppress(ValueError):
            if is_allowed(found := float(str(value).removesuffix(unit))):
                return found
        raise wrong(flag, value, wanted)

    return read


def matching(pattern: str, wanted: str, annotation: str = "str") -> Kind:
    @kind(annotation)
    def read(value: Any, flag: str) -> str:
        if not re.fullmatch(pattern, str(value)):
            raise wrong(flag, value, wanted)
        return str(value)

    return read


seconds = number(lambda found: found > 0, "a number of seconds above 0")
weight = number(lambda found: 0 < found < math.inf, "a weight above 0, such as 60 or 0.6", "%")
quote = matching(r"none|[!-~]", "one ASCII character, or the word none")
compression = matching(
    r"auto|none|snappy|zstd(:([1-9]|1\d|2[0-2]))?",
    "auto, zstd, zstd:LEVEL with a level from 1 to 22, snappy or none",
)
error_limit = matching(
    r"\d+|(\d{1,2}(\.\d*)?|\.\d+|100)%",
    "a count such as 100, or a percentage such as 0.5%",
    "int | str",
)


@kind("float | str")
def age(value: Any, flag: str) -> float:
    """Read an age in seconds. Only from Python may it be a number without a unit."""
    units = {"s": 1, "m": 60, "h": 3600, "d": 24 * 3600, "w": 7 * 24 * 3600}
    if isinstance(value, (int, float)) and value >= 0:
        return float(value)
    if match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", str(value)):
        return float(match[1]) * units[match[2]]
    raise wrong(flag, value, "a number with s, m, h, d or w, such as 12h or 30d")


@kind("Size")
def room(value: Any, flag: str) -> int:
    """Read a size that may be nothing."""
    return 0 if str(value) == "0" else parse_size(value, flag)


@kind("bool")
def switch(value: Any, flag: str) -> bool:
    if value not in (True, False):
        raise wrong(flag, value, "True or False")
    return bool(value)


@kind("str")
def text(value: Any, flag: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise wrong(flag, value, "text that is not empty")
    return value


@kind("str")
def token(value: Any, flag: str) -> str:
    """Read a token which, unlike other text, may be all white space."""
    if not isinstance(value, str) or not value:
        raise wrong(flag, value, "a token")
    return value


@kind("Location", anchor=lambda path, anchored: anchored(path))
def location(value: Any, flag: str) -> str:
    if not isinstance(value, _PATHS) or not os.fspath(value):
        raise wrong(flag, value, "a path or a URL")
    return os.fsdecode(value)


def _anchored_if_path(name: str, anchored: Callable[[str], str]) -> str:
    is_path = name.startswith(".") or name.endswith(".json") or os.path.exists(anchored(name))
    return anchored(name) if is_path else name


@kind("Location | Tokenizer", anchor=_anchored_if_path)
def tokenizer(value: Any, flag: str) -> str:
    """Read a Hub name or a location. A tokenizer object becomes an `InMemory`."""
    if in_memory.is_a(getattr(value, "backend_tokenizer", value), "tokenizers", "Tokenizer"):
        return in_memory.InMemory(value)
    if not isinstance(value, _PATHS):
        raise UsageError(
            f"{flag} cannot be an object of type {in_memory.type_name(value)}.",
            "Give a Hub name, a path, a tokenizers.Tokenizer or a fast tokenizer of Transformers.",
        )
    return str(location(value, flag))


@kind("Locations", is_repeatable=True, anchor=lambda paths, anchored: tuple(map(anchored, paths)))
def locations(value: Any, flag: str) -> tuple[str, ...]:
    return tuple(location(item, flag) for item in each(value))


@kind("Sources", is_repeatable=True, anchor=locations.anchor)
def sources(value: Any, flag: str) -> tuple[str, ...]:
    """Read a location or data in memory, or a list of them. Data becomes an `InMemory`."""
    is_list = isinstance(value, Iterable) and not isinstance(value, (*_PATHS, Mapping, io.IOBase))
    is_column = in_memory.is_a(value, "datasets", "Column", "IterableColumn")
    if is_list and not is_column and in_memory.parts_of(value) is None:
        within = f"a {in_memory.type_name(value)} that holds "
        return tuple(part for item in value for part in _source(item, flag, within))
    return tuple(_source(value, flag))


def _source(value: Any, flag: str, within: str = "") -> Sequence[str]:
    if isinstance(value, _PATHS):
        return [location(value, flag)]
    if (parts := in_memory.parts_of(value)) is not None:
        return parts
    fix = (
        "Give a path or URL, a Dataset, DatasetDict or IterableDataset, a table or stream with the "
        "Arrow stream interface, or a list of those."
    )
    if isinstance(value, Mapping):
        fix += " Name splits with split={NAME: SOURCE}, and put rows or columns in a Dataset."
    name = in_memory.type_name(value)
    raise UsageError(f"{flag} cannot be {within}an object of type {name}.", fix)


class BenchmarkLocation(str):
    """The location of a benchmark that has options of its own, here by their fields."""

    options: dict[str, Any]

    def __new__(cls, location: str, options: dict[str, Any]) -> "BenchmarkLocation":
        place = super().__new__(cls, location)
        place.options = options
        return place


def _anchored_benchmark(place: str, anchored: Callable[[str], str]) -> str:
    if isinstance(place, BenchmarkLocation):
        return BenchmarkLocation(anchored(place), place.options)
    return anchored(place)


def benchmarks(declared: Callable[[], Sequence[Any]]) -> Kind:
    """Return a kind that reads sources, and mappings of a `path` and the `declared` options."""

    def with_options(entry: Mapping[str, Any], flag: str) -> Iterable[str]:
        known = {option.keyword: option for option in declared()}
        if "path" not in entry:
            raise UsageError(
                f"A benchmark of {flag} has no path.", "Add one, as in path: test.csv."
            )
        if unknown := [key for key in entry if key not in ("path", *known)]:
            message = f"A benchmark of {flag} has no option {unknown[0]}."
            raise UsageError(message, f"It takes path, {', '.join(known)}.")
        options = {known[k].field: known[k].kind(v, k) for k, v in entry.items() if k != "path"}
        return (BenchmarkLocation(place, options) for place in locations(entry["path"], flag))

    @kind(
        "Sources | Mapping[str, Any] | Sequence[Source | Mapping[str, Any]]",
        is_repeatable=True,
        anchor=lambda places, anchored: tuple(_anchored_benchmark(p, anchored) for p in places),
    )
    def read(value: Any, flag: str) -> tuple[str, ...]:
        if isinstance(value, (list, tuple)):
            return tuple(place for item in value for place in read(item, flag))
        return tuple(with_options(value, flag) if type(value) is dict else sources(value, flag))

    return read


def _of_one_split(value: Any, flag: str) -> tuple[str, ...]:
    found: tuple[str, ...] = sources(value, flag)
    if any(isinstance(place, in_memory.InMemory) and place.split_name for place in found):
        message = f"{flag} cannot take a DatasetDict, which has splits of its own."
        raise UsageError(message, 'Give one of them, as in dataset["train"].')
    return found


@kind("Size", write=lambda size: [exact_size(size)])
def size(value: Any, flag: str) -> int:
    if (found := parse_size(value, flag)) < KIB:
        raise wrong(flag, value, f"at least {show_size(KIB)}, as in 256MiB")
    return found


def one_of(*choices: str) -> Kind:
    @kind(f"Literal{list(choices)}".replace("'", '"'))
    def read(value: Any, flag: str) -> str:
        if value not in choices:
            raise wrong(flag, value, f"{', '.join(choices[:-1])} or {choices[-1]}")
        return str(value)

    return read


choice = one_of()  # `declared_in` gives it the choices of its field's `Literal` type.


@kind("Names", is_repeatable=True)
def texts(value: Any, flag: str) -> tuple[str, ...]:
    return tuple(text(item, flag) for item in each(value))


@kind("Names", is_repeatable=True, write=lambda items: [",".join(items)])
def names(value: Any, flag: str) -> tuple[str, ...]:
    """Read names. A string is split at commas, and the items of a list are taken as they are."""
    items = [name.strip() for name in value.split(",")] if isinstance(value, str) else value
    return tuple(dict.fromkeys(texts(items, flag)))


@kind("Names", write=lambda items: [",".join(items)])
def header(value: Any, flag: str) -> tuple[str, ...]:
    items = value.split(",") if isinstance(value, str) else each(value)
    if len(found := names(value if isinstance(value, str) else items, flag)) < len(items):
        raise wrong(flag, value, "a different name for each column")
    return tuple(found)


@kind("str", write=lambda character: ["tab" if character == "\t" else character])
def delimiter(value: Any, flag: str) -> str:
    character = "\t" if value in ("tab", "\\t") else value
    if not isinstance(character, str) or not re.fullmatch(r"(?![\r\n])[\x01-\x7f]", character):
        raise wrong(flag, value, "one ASCII character, such as ';', or the word tab")
    return character


@kind("str")
def encoding(value: Any, flag: str) -> str:
    """Read an encoding, and return Python's own name for it."""
    with suppress(LookupError, TypeError, ValueError):
        b"a".decode(value, "replace")  # This refuses codecs that are not for text, such as zip.
        return codecs.lookup(value).name.removesuffix("-sig")
    raise wrong(flag, value, "the name of an encoding, such as cp1252, shift_jis or utf-16-le")


@kind("int | str | Sequence[int]", write=lambda sizes: [",".join(map(str, sizes))])
def world_sizes(value: Any, flag: str) -> tuple[int, ...]:
    items = value.split(",") if isinstance(value, str) else each(value)
    sizes = tuple(sorted({whole(1)(item, flag) for item in items}))
    if math.lcm(*sizes) > 2**40:
        raise wrong(flag, value, "GPU counts with a smaller common multiple")
    return sizes


def pairs(value: Any, flag: str, form: str, at_last_sign: bool = False) -> list[tuple[str, Any]]:
    """Read a mapping, or texts that are split at their first or their last equals sign."""
    if isinstance(value, Mapping):
        return [(text(key, flag), item) for key, item in value.items()]
    found = [
        (str.rpartition if at_last_sign else str.partition)(t, "=") for t in texts(value, flag)
    ]
    for key, sign, item in found:
        if not key or not item:
            raise wrong(flag, key + sign + item, form)
    return [(key, item) for key, _, item in found]


@kind(
    "Mapping[str, Sources] | Names",
    is_repeatable=True,
    anchor=lambda items, anchored: tuple((name, anchored(path)) for name, path in items),
)
def named_sources(value: Any, flag: str) -> tuple[tuple[str, str], ...]:
    if isinstance(value, Mapping):  # `load_dataset` may key a DatasetDict by a NamedSplit.
        value = {
            str(k) if in_memory.is_a(k, "datasets", "NamedSplit") else k: v
            for k, v in value.items()
        }
    elif in_memory.parts_of(value):
        raise UsageError(f"{flag} needs a name for the data.", 'Write split={"train": data}.')
    found = pairs(value, flag, "NAME=SOURCE")
    return tuple((name, place) for name, given in found for place in _of_one_split(given, flag))


@kind("Pairs", is_repeatable=True)
def renames(value: Any, flag: str) -> dict[str, str]:
    return _mapping([(old, text(new, flag)) for old, new in pairs(value, flag, "OLD=NEW")], flag)


@kind("Pairs", is_repeatable=True)
def pins(value: Any, flag: str) -> dict[str, str]:
    aliases = {
        "int": "int64",
        "float": "float64",
        "double": "float64",
        "str": "string",
        "boolean": "bool",
    }
    known = one_of(*INTEGERS, *PINS, *FEATURES)
    found = pairs(value, flag, "PATH=TYPE, as in meta.score=float64", at_last_sign=True)
    return _mapping([(path, known(aliases.get(pin, pin), flag)) for path, pin in found], flag)


@kind("Pairs", is_repeatable=True)
def expressions(value: Any, flag: str) -> tuple[tuple[str, str], ...]:
    """Read NAME=SQL pairs in order, since each may use the columns that earlier ones make."""
    return tuple((name.strip(), text(sql, flag)) for name, sql in pairs(value, flag, "NAME=SQL"))


def _anchored_functions(items: tuple[str, ...], anchored: Callable[[str], str]) -> tuple[str, ...]:
    return tuple(anchored(item) if re.search(r"\.py:|/", item) else item for item in items)


@kind("Function | Sequence[Function]", is_repeatable=True, anchor=_anchored_functions)
def functions(value: Any, flag: str) -> tuple[Any, ...]:
    items = [value] if callable(value) else each(value)
    for item in items:
        if not callable(item) and not re.fullmatch(r"(?s).+:\w+(\.\w+)*", str(item)):
            raise wrong(flag, item, "FILE.py:FUNCTION or MODULE:FUNCTION")
    return tuple(item if callable(item) else str(item) for item in items)


@kind(
    "Mapping[Any, float] | Names",
    is_repeatable=True,
    write=lambda items: [f"{path}={share!r}".removesuffix(".0") for path, share in items],
    anchor=lambda items, anchored: tuple((anchored(path), share) for path, share in items),
)
def weighted_sources(value: Any, flag: str) -> tuple[tuple[str, float], ...]:
    form = "SOURCE=WEIGHT, as in raw/web=60"
    found = value.items() if isinstance(value, Mapping) else pairs(value, flag, form, True)
    return tuple((_source(place, flag)[0], weight(share, flag)) for place, share in found)


@kind("int | str")
def amount(value: Any, flag: str) -> int:
    """Read an amount such as `500k`. `B` stands for a billion, except in a size such as `5GB`."""
    spelt = re.sub(r"[,_ ]", "", str(value))
    if match := re.fullmatch(r"(?i)(\d*\.?\d+(?:e\+?\d\d?)?)(b|[kmgt]?|[kmgt]i?b)", spelt):
        unit = "g" if match[2].lower() == "b" else match[2]
        if found := round(Fraction(match[1]) * parse_size(f"1{unit}", flag)):
            return found
    raise wrong(flag, value, "an amount such as 5000, 500k, 1.5M or 10B, or a size such as 5GB")


def _mapping(items: list[tuple[str, str]], flag: str) -> dict[str, str]:
    mapping = dict(sorted(items))
    for key, item in items:
        if mapping[key] != item:
            raise UsageError(f"{flag} gives {key} both {item} and {mapping[key]}.", "Keep one.")
    return mapping


@kind("int | float | str")
def share(value: Any, flag: str) -> int | float:
    with suppress(TypeError, ValueError):
        if 0 < float(value) < 1:
            return float(value)
    with suppress(UsageError):
        return int(whole(1)(value, flag))
    raise wrong(flag, value, "a fraction such as 0.001, or a count of rows such as 5000")
