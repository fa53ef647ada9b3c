"""Finding the rows on which a computation fails, so that it can go on with the others."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from reshard.engine.rows import Rows

R = TypeVar("R")
E = TypeVar("E", bound=Exception)


def by_halves(
    rows: Rows, compute: Callable[[Rows], R], failure: type[E], reject: Callable[[Rows, E], None]
) -> Iterator[tuple[Rows, R]]:
    """Yield runs of the rows with their results, and `reject` each row that fails by itself.

    A failure that no single row causes is raised again.
    """
    try:
        result = compute(rows)
    except failure as raised:
        error = raised  # Retrying inside this block would chain the later failures to this one.
    else:
        yield rows, result
        return
    if len(rows) <= 1:
        reject(rows, error)
        return
    middle = len(rows) // 2
    halves = (rows.slice(0, middle), rows.slice(middle, len(rows)))
    parts = [part for half in halves for part in by_halves(half, compute, failure, reject)]
    if sum(len(part) for part, _ in parts) == len(rows):
        raise error
    yield from parts
