"""The options that say how the text of a file is decoded, and how a CSV file is laid out."""

from reshard.model import option_kinds as kinds
from reshard.model.frozen import frozen
from reshard.model.headings import FILES


@frozen
class CsvOptions:
    encoding: str | None = FILES(
        None,
        kinds.encoding,
        "NAME",
        "The encoding of text files, such as cp1252. A byte order mark overrides it. [utf-8]",
    )
    delimiter: str | None = FILES(
        None, kinds.delimiter, "CHAR|tab", "The character between CSV cells. [detected]"
    )
    quote: str | None = FILES(
        None,
        kinds.quote,
        "CHAR|none",
        'The character that quotes CSV cells. With none, quotes are ordinary text. ["]',
    )
    backslash_escapes: bool = FILES(
        False, kinds.switch, "", "A backslash escapes a quote in a CSV cell, as Spark writes it."
    )
    pad_rows: bool = FILES(
        False, kinds.switch, "", "Give null to the last cells that a CSV row leaves off."
    )
    skip_rows: int | None = FILES(
        None, kinds.whole(0), "N", "Skip the first N lines of each CSV file, such as a title."
    )
    header: tuple[str, ...] = FILES(
        (), kinds.header, "NAME,NAME", "Name the columns of CSV files that have no header."
    )
