"""The options that say which files are data, and what a row of them is."""

from dataclasses import dataclass
from typing import Literal

from reshard.model import option_kinds as kinds
from reshard.model.declarations import READING, Heading
from reshard.model.formats import FORMAT_CHOICES

FILES = Heading("Files", (*READING, "show"))


@dataclass(frozen=True)
class FileOptions:
    include: tuple[str, ...] = FILES((), kinds.texts, "GLOB", "Read only the files that match.")
    exclude: tuple[str, ...] = FILES((), kinds.texts, "GLOB", "Leave out the files that match.")
    max_files: int | None = FILES(
        None, kinds.whole(1), "N", "Read only the first N files, for a quick trial."
    )
    config: str | None = FILES(
        None,
        kinds.text,
        "NAME",
        "Which config to read, where the source's README.md lists several.",
    )
    field: str | None = FILES(
        None, kinds.text, "KEY", "Take a JSON file's rows from the list under this key."
    )
    format: str | None = FILES(
        None,
        kinds.one_of(*FORMAT_CHOICES),
        "FORMAT",
        "Read the files as csv, tsv, text, json, parquet or arrow. [by content, and by suffix for "
        "CSV and plain text]",
    )
    sample_by: Literal["line", "paragraph", "document"] | None = FILES(
        None,
        kinds.one_of("line", "paragraph", "document"),
        "UNIT",
        "What a row of plain text is: a line, paragraph or document. [line]",
    )
