"""The `configs` in the YAML header of a dataset card."""

import re
from typing import Any

import yaml

from reshard.discovery.tree import some
from reshard.errors import DataError, UsageError
from reshard.model.frozen import frozen

_HEADER = re.compile(r"\s*---[ \t]*\r?\n(.*?)^---", re.DOTALL | re.MULTILINE)
_CONFIGS = re.compile(r"""^[{\s]*["']?configs["']?\s*:""", re.MULTILINE)
# The base loaders leave every scalar a string, so that names such as `no` and `01` are kept.
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
NULLS = ("", "null", "~")
_NOTHING: tuple[object, ...] = (None, *NULLS, [])
_OWN_KEYS = ("config_name", "default", "data_dir", "data_files")


@frozen
class Config:
    name: str
    is_default: bool
    data_dir: str
    # Pairs of a split (None if the card names none) and a pattern. No pairs means all files.
    patterns: tuple[tuple[str | None, str], ...]
    # The other keys, which `datasets` passes to its loader. Every scalar in them is a string.
    loader_options: dict[str, Any]


def header_of(card: bytes) -> str:
    """Return the YAML at the top of a card, or nothing if it has none."""
    header = _HEADER.match(card.decode("utf-8-sig", errors="replace"))
    return header[1] if header else ""


def parse(header: str, place: str) -> list[Config]:
    if not _CONFIGS.search(header):
        return []
    try:
        configs = yaml.load(header, _LOADER).get("configs")
        if configs in _NOTHING:
            return []
        # Old cards list bare names here, for a loading script to interpret.
        return [_config(item) for item in as_list(configs) if not isinstance(item, str)]
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, RecursionError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else error
        raise DataError(
            f"The configs in {place} cannot be read: {' '.join(str(reason).split())}.",
            "Correct the card, or give its data files as the source.",
            path=place,
        ) from None


def select(configs: list[Config], wanted: str | None, place: str) -> Config:
    names = some([config.name for config in configs], limit=200)
    if wanted is not None:
        matches = [config for config in configs if config.name == wanted]
        problem = f"has no config {wanted!r}"
    else:
        marked = [config for config in configs if config.is_default]
        matches = marked or [c for c in configs if c.name == "default" or len(configs) == 1]
        problem = "has several configs and no single default"
    if len(matches) != 1:
        raise UsageError(f"{place} {problem}.", f"Choose one with --config: {names}.", path=place)
    return matches[0]


def _config(item: Any) -> Config:
    data_dir = item.get("data_dir")
    return Config(
        name=_text(item.get("config_name", "default")),
        is_default=_text(item.get("default", "")).lower() in ("true", "yes", "on"),
        data_dir="" if data_dir in _NOTHING else _text(data_dir),
        patterns=_patterns(item.get("data_files")),
        loader_options={key: value for key, value in item.items() if key not in _OWN_KEYS},
    )


def _patterns(data_files: Any) -> tuple[tuple[str | None, str], ...]:
    if data_files in _NOTHING:
        return ()
    if isinstance(data_files, dict) and "path" not in data_files:
        data_files = [{"split": split, "path": path} for split, path in data_files.items()]
    patterns: list[tuple[str | None, str]] = []
    for item in as_list(data_files):
        if isinstance(item, dict):
            patterns += [(_text(item["split"]), _text(path)) for path in as_list(item["path"])]
        else:
            patterns.append((None, _text(item)))
    return tuple(patterns)


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"a {type(value).__name__} stands where text should")
    return value
