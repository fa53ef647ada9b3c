"""The options that say which files are data, how they are decoded, and what a row is."""

import re
from typing import Any, Literal

from reshard.model import option_kinds as kinds
from reshard.model.declarations import FILES
from reshard.model.formats import FORMAT_CHOICES
from reshard.model.frozen import frozen


@kinds.kind("str | int")
def _levels(value: Any, flag: str) -> str:
    text = ",".join(map(str, kinds.each(value))).replace(" ", "")
    if not re.fullmatch(r"none|[1-9][0-9]?(,[1-9][0-9]?)*", text):
        raise kinds.wrong(flag, value, "levels of folders, such as 1 or 2,1, or the word none")
    return text


@frozen
class FileOptions:
    include: tuple[str, ...] = FILES((), kinds.texts, "GLOB").doc("Read only the files that match.")
    exclude: tuple[str, ...] = FILES((), kinds.texts, "GLOB").doc("Leave out the files that match.")
    max_files: int | None = FILES(None, kinds.whole(1), "N").doc(
        "Read only the first N files, for a quick trial."
    )
    config: str | None = FILES(None, kinds.text, "NAME").doc(
        "Which config to read, where the source's README.md lists several."
    )
    field: str | None = FILES(None, kinds.text, "KEY").doc(
        "Take a JSON file's rows from the list under this key."
    )
    format: str | None = FILES(None, kinds.one_of(*FORMAT_CHOICES), "FORMAT").doc(
        "Read the files as csv, tsv, text, json, parquet or arrow. [by content, and by suffix for "
        "CSV and plain text]"
    )
    sample_by: Literal["line", "paragraph", "document"] | None = FILES(
        None, kinds.choice, "UNIT"
    ).doc("What a row of plain text is: a line, paragraph or document. [line]")
    end_to_end: bool = FILES(False, kinds.switch).doc(
        "Read text files one after another even if they seem to match line by line."
    )
    label_from: str | None = FILES(None, _levels, "LEVELS|none").doc(
        "The folders that name a file's class: 1 is its own folder or archive, 2 the one above, "
        "and 2,1 joins both. [for media, the level at which the folders differ]"
    )
    key_ends: Literal["first-dot", "last-dot"] | None = FILES(None, kinds.choice, "DOT").doc(
        "Where the key in a WebDataset's file names ends: first-dot or last-dot. [first-dot, and "
        "names that leave it in doubt are refused]"
    )


@frozen
class CsvOptions:
    encoding: str | None = FILES(None, kinds.encoding, "NAME").doc(
        "The encoding of text files, such as cp1252. A byte order mark overrides it. [utf-8]"
    )
    delimiter: str | None = FILES(None, kinds.delimiter, "CHAR|tab").doc(
        "The character between CSV cells. [detected]"
    )
    quote: str | None = FILES(None, kinds.quote, "CHAR|none").doc(
        'The character that quotes CSV cells. With none, quotes are ordinary text. ["]'
    )
    backslash_escapes: bool = FILES(False, kinds.switch).doc(
        "A backslash escapes a quote in a CSV cell, as Spark writes it."
    )
    pad_rows: bool = FILES(False, kinds.switch).doc(
        "Give null to the last cells that a CSV row leaves off."
    )
    skip_rows: int | None = FILES(None, kinds.whole(0), "N").doc(
        "Skip the first N lines of each CSV file, such as a title."
    )
    header: tuple[str, ...] = FILES((), kinds.header, "NAME,NAME").doc(
        "Name the columns of CSV files that have no header."
    )
