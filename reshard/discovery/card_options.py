"""The options that a dataset card's config passes to the loaders of `datasets`.

An option that changes the rows is refused, unless the user gave the flag that does its work.
The exceptions are those that have a flag here, such as `field` and `sep`, which are applied.
"""

import re
from contextlib import suppress
from typing import Any

from reshard.discovery.card_header import NULLS, Config, as_list
from reshard.discovery.tree import Candidate, Notes
from reshard.errors import DataError, UsageError
from reshard.model import option_kinds as kinds
from reshard.model import shell
from reshard.model.options import Options

_TRUE, _FALSE = ("true", "yes", "on"), ("false", "no", "off")
_UTF8 = (*NULLS, "utf-8", "utf8", "utf_8", "utf-8-sig")
_UNSET_BY_DEFAULT_IN_CSV = (
    *("names", "column_names", "index_col", "usecols", "prefix", "converters", "true_values"),
    *("false_values", "skiprows", "nrows", "na_values", "thousands", "lineterminator"),
    *("escapechar", "comment", "dialect", "float_precision", "date_format"),
)

# Each table maps an option that can change the rows to the values with which it changes nothing.
# Options for bad input, such as `on_bad_files`, are not here, because bad input is reported anyway.
_Defaults = dict[str, tuple[str, ...]]
_FOR_ANY_FILE: _Defaults = {
    "filters": NULLS,
    "drop_labels": NULLS,
    "drop_metadata": NULLS,
    "metadata_filenames": NULLS,
}
_JSON: _Defaults = {"field": NULLS, "encoding": (*_UTF8, "utf-16", "utf-32")}
_PARQUET: _Defaults = {"columns": NULLS}
_TEXT: _Defaults = {"encoding": _UTF8, "keep_linebreaks": _FALSE, "sample_by": ("line",)}
_CSV: _Defaults = {
    **dict.fromkeys(_UNSET_BY_DEFAULT_IN_CSV, NULLS),
    **dict.fromkeys(("keep_default_na", "na_filter", "skip_blank_lines", "doublequote"), _TRUE),
    "encoding": _UTF8,
    "sep": (",",),
    "delimiter": (*NULLS, ","),
    "header": ("infer", "0"),
    "skipinitialspace": _FALSE,
    "decimal": (".",),
    "quotechar": ('"',),
    "quoting": ("0",),
    "skipfooter": ("0",),
}
# `datasets` chooses its loader by the files' suffixes, and a loader ignores the others' options.
_BY_SUFFIX: dict[str, _Defaults] = {
    **dict.fromkeys(("json", "jsonl", "ndjson"), _JSON),
    **dict.fromkeys(("parquet", "geoparquet", "gpq"), _PARQUET),
    "arrow": {},
    "txt": _TEXT,
    "csv": _CSV,
    "tsv": _CSV | {"sep": ("\t",), "delimiter": (*NULLS, "\t")},
}
# The options of the CSV and text loaders that are fields of `Options` under another name.
_AS_OPTIONS = {
    "sep": ("delimiter", kinds.delimiter),
    "delimiter": ("delimiter", kinds.delimiter),
    "quotechar": ("quote", kinds.quote),
    "encoding": ("encoding", kinds.encoding),
    "skiprows": ("skip_rows", kinds.whole(0)),
    "names": ("header", kinds.header),
    "column_names": ("header", kinds.header),
    "sample_by": ("sample_by", kinds.one_of("line", "paragraph", "document")),
}
_TEXT_SUFFIXES = {"csv", "tsv", "txt"}
_FOR_UNKNOWN_SUFFIX = _CSV | _TEXT | _PARQUET | _JSON
_SUFFIX = re.compile(rf"\.({'|'.join(_BY_SUFFIX)})(?=\.|$)", re.IGNORECASE)
_WITHOUT_THE_CARD = (
    "To convert the files as they are, give them as the source in place of the card's folder."
)


def apply(
    config: Config, files: list[Candidate], options: Options, place: str, notes: Notes
) -> None:
    """Give the files the options that have a flag, and refuse any other that changes the rows."""
    if not config.loader_options:
        return
    _check(config, {_suffix(file.path) for file in files}, options, place, notes)
    key = config.loader_options.get("field")
    # In pandas, `delimiter` comes before `sep`, and `quoting` before `quotechar`.
    names = sorted(config.loader_options, key=lambda name: name in ("delimiter", "quoting"))
    for file in files:
        file.rows_key = key if isinstance(key, str) and key.lower() not in NULLS else None
        if (suffix := _suffix(file.path)) in _TEXT_SUFFIXES:
            own = (_as_options(name, config) or {} for name in names if name in _BY_SUFFIX[suffix])
            file.card_options = {k: v for each in own for k, v in each.items()} or None


def _check(config: Config, suffixes: set[str], options: Options, place: str, notes: Notes) -> None:
    for name in _changing_rows(config, suffixes):
        value = config.loader_options[name]
        said = f"The config {config.name!r} in {place} sets `{name}`"
        applied = _as_options(name, config) if suffixes <= _TEXT_SUFFIXES else None
        if name == "columns" and options.columns:
            applied = {name: tuple(as_list(value))}
        elif name == "field" and isinstance(value, str):
            applied = {name: value}
        if applied is not None:
            for option, own in applied.items():
                if getattr(options, option) not in (None, (), own):
                    flag = "--" + option.replace("_", "-")
                    message = f"{said} to {value!r}, but {flag} is followed instead."
                    notes.add("card-option", "note", message, path=place)
        elif name == "filters" and options.where:
            message = f"{said} to {value}, but --where alone chooses the rows."
            fix = "Check that --where includes that condition."
            notes.add("card-option", "warning", message, fix, place)
        else:
            raise DataError(
                f"{said}, which changes the rows that load_dataset gives and is not applied here.",
                f"{_way_out(name, value)} {_WITHOUT_THE_CARD}",
                code="card-option",
                path=place,
            )


def _as_options(name: str, config: Config) -> dict[str, Any] | None:
    """Return the options that do the work of a loader's option, or None if there are none."""
    given = config.loader_options
    value = given[name]
    has_names = isinstance(given.get("names") or given.get("column_names"), list)
    if name == "header" and has_names and value in NULLS:
        return {}
    if name == "header" and has_names and value == "0" and "skiprows" not in given:
        return {"skip_rows": 1}
    if name == "quoting":
        return {"quote": "none"} if value == "3" else None
    if name in _AS_OPTIONS and value not in NULLS:
        option, kind = _AS_OPTIONS[name]
        with suppress(UsageError):
            return {option: kind(value, name)}
    return None


def _suffix(path: str) -> str:
    match = _SUFFIX.search(path.rpartition("/")[2])
    return match[1].lower() if match else ""


def _changing_rows(config: Config, suffixes: set[str]) -> list[str]:
    tables = [_FOR_ANY_FILE, *(_BY_SUFFIX.get(suffix, _FOR_UNKNOWN_SUFFIX) for suffix in suffixes)]
    given = config.loader_options
    # Beside names, `header: 0` drops a row, which pandas counts after `skiprows`.
    drops_row = given.get("header") == "0" and ("names" in given or "column_names" in given)
    return [
        name
        for name, value in given.items()
        if any(name in table and str(value).lower() not in table[name] for table in tables)
        or (name == "header" and drops_row)
    ]


def _way_out(name: str, value: Any) -> str:
    if name == "columns" and isinstance(value, list):
        return (
            f"Add {shell.command('--columns=' + ','.join(map(str, value)))} to keep the same ones."
        )
    if name == "filters":
        return f"Give the condition {value} as SQL with --where."
    return "Load the folder with load_dataset, call save_to_disk, and convert what that writes."
