"""What a manifest records of each source as a whole, for the card."""

from reshard.model.frozen import frozen


@frozen
class Credit:
    """What a source's dataset card says about its name and its terms of use."""

    part: str = ""  # The part of the source that it applies to. Empty means all of it.
    title: str = ""
    licenses: tuple[str, ...] = ()
    license_name: str = ""  # The Hub asks for these two where the licence is `other`.
    license_link: str = ""
    citation: str = ""


@frozen
class Origin:
    # The start of its files' names. It is empty for a job's only source, which may lie anywhere.
    name: str
    split: str | None = None  # It is set by `--split`.
    credits: tuple[Credit, ...] = ()
