"""A stamp tells the versions of a file apart. It has one mark or several, such as an ETag."""

_BETWEEN = " | "


def stamp_of(*marks: str) -> str:
    return _BETWEEN.join(filter(None, marks))


def marks_of(stamp: str) -> list[str]:
    return stamp.split(_BETWEEN)


def is_same_version(one: str, other: str) -> bool:
    """One shared mark is enough, since each mirror of a file may make its own ETag."""
    return not set(marks_of(one)).isdisjoint(marks_of(other))
