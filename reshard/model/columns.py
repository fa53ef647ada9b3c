"""Which of a source's columns are kept or needed, and under what names."""

import re
from collections.abc import Container, Iterable
from difflib import get_close_matches
from functools import cached_property

from reshard.errors import UsageError
from reshard.model.media import column_for
from reshard.model.option_kinds import FEATURES
from reshard.model.options import Options
from reshard.model.units import listed

# Text, a field after a dot and a function's name match with no group, since they are no columns.
_SQL_TOKEN = re.compile(
    r"""'(?:[^']|'')*'|\bself\.|\.(?:\w+|"[^"]*")|\w+\(|"((?:[^"]|"")*)"|`([^`]*)`|(\w+)"""
)


def sql_names(expression: str) -> list[str]:
    """Return the words of a SQL expression that could be columns."""
    tokens = _SQL_TOKEN.findall(expression)
    words = (quoted.replace('""', '"') or ticked or bare for quoted, ticked, bare in tokens)
    return [word for word in dict.fromkeys(words) if word]


def column_of(path: str, present: Container[str]) -> str:
    """Return the column in which a path such as `turns[].role` starts. Its name may hold a dot."""
    return path if path in present else re.split(r"[.\[]", path)[0]


def unknown_column(flag: str, name: str, real: list[str]) -> UsageError:
    hint = "".join(f"Did you mean `{close}`? " for close in get_close_matches(name, real, 1))
    fix = f"{hint}The columns are: {listed(real, 60)}."
    return UsageError(f"{flag} names `{name}`, which no source has.", fix, column=name)


class Columns:
    """Applies --rename to column names. Other options may give the old name or the new one."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._chosen = [self.target(name) for name in options.columns]
        self._dropped = {*map(self.target, options.drop_columns), *options.needs.replaced}
        self._needed = {*options.needs.columns, *options.needs.replaced}

    def renamed(self, source_name: str) -> str:
        rename = self._options.rename
        name = source_name if source_name in rename else self.as_loaded(source_name)
        return rename.get(name, name)

    def as_loaded(self, source_name: str) -> str:
        """Return the name that `datasets` gives a column, such as `image` for `file_name`."""
        feature = self._options.needs.named_media
        return (feature and column_for(source_name, feature)) or source_name

    def target(self, name: str) -> str:
        """Return the source's column that an option means by `name`, under its new name."""
        return name if name in self._options.rename.values() else self.renamed(name)

    def resolve(self, name: str, present: Container[str]) -> str:
        """Return the column that an option means.

        If a step made one of that name, it is that one.
        """
        return name if name in present else self.target(name)

    def path_names(self, path: str, present: Container[str]) -> list[str]:
        """Split a path into a column and its fields. A column's own name may hold a dot."""
        if self.resolve(path, present) in present:
            return [self.resolve(path, present)]
        column, *fields = path.split(".")
        return [self.resolve(column, present), *fields]

    def columns_in(self, paths: Iterable[str]) -> set[str]:
        """Return every column that some of these paths could start with."""
        names = [name for path in paths for name in (path, path.split(".")[0])]
        return {*names, *map(self.target, names)}

    def is_kept(self, name: str) -> bool:
        """Return whether the values that a source has in this column are to be written."""
        return name not in self._dropped and (not self._chosen or name in self._chosen)

    def is_read(self, source_name: str) -> bool:
        name = self.renamed(source_name)
        return self.is_kept(name) or name in self._needed or self._options.needs.all_columns

    @property
    def named(self) -> list[str]:
        """The names by which the options refer to columns of the sources."""
        options = self._options
        typed = [re.split(r"[.\[]", path)[0] for path in options.types]
        own = [*options.columns, *options.drop_columns, *sorted(self._needed), *options.types]
        old = [name for name in own + typed if name not in options.rename.values()]
        return [*old, *options.rename]

    @property
    def renames(self) -> bool:
        return bool(self._options.rename or self._options.needs.named_media)

    @cached_property
    def pins(self) -> dict[str, str]:
        """The types that `--type` fixes for the readers."""
        return {path: kind for path, kind in self._types.items() if kind not in FEATURES}

    @property
    def features(self) -> dict[str, str]:
        """The features that `--type` asks for, such as `image`."""
        return {path: kind for path, kind in self._types.items() if kind in FEATURES}

    @property
    def typed_paths(self) -> list[str]:
        """Every path that `--type` names. The objects above one must become structs."""
        return list(self._types)

    @cached_property
    def _types(self) -> dict[str, str]:
        """Return the values of `--type`, with each path's column under its new name."""
        pins = {}
        for path, kind in self._options.types.items():
            column = re.split(r"[.\[]", path)[0]
            pins[self.target(column) + path[len(column) :]] = kind
        return pins

    @property
    def keeps_all(self) -> bool:
        return not self._chosen and not self._dropped

    @property
    def weight(self) -> str | None:
        """The column that `--balance` names, if it names one."""
        return None if self._options.balance in ("rows", "bytes") else self._options.balance
