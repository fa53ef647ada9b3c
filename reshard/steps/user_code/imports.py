"""Finding the user's own modules that some code imports, without running any of it."""

import ast
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.util import resolve_name

from reshard.errors import UsageError
from reshard.steps.user_code.loading import file_of, is_installed


def own_sources(modules: Iterable[str], search_path: list[str]) -> list[bytes]:
    """Return the text of these modules and of all that they import, except for installed ones."""
    sources: dict[str, bytes] = {}
    waiting, seen = set(modules), {"", "__main__"}
    while waiting := waiting - seen:
        seen.add(name := waiting.pop())
        package = name.rpartition(".")[0]
        if name.partition(".")[0] == "reshard":
            continue
        waiting.add(package)
        file = file_of(name, search_path)
        if file and file.endswith(".py") and not is_installed(file):
            with open(file, "rb") as handle:
                sources[name] = handle.read()
            is_package = file.endswith("__init__.py")
            waiting.update(imported_by(sources[name], file, name if is_package else package))
    return [sources[name] for name in sorted(sources)]


def imported_by(source: bytes, file: str, package: str) -> Iterator[str]:
    """Yield every name in the source's import statements that could be a module."""
    try:
        tree = ast.parse(source, file)
    except (SyntaxError, ValueError) as error:
        line, why = getattr(error, "lineno", None) or 1, error.args[0]
        message = f"The function's code is not valid Python. {file}, line {line}: {why}."
        raise UsageError(message, "Correct it.") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # The worker reports a relative import that cannot work.
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{module}.{alias.name}" for alias in node.names)
