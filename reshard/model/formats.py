"""The formats that can be read: one record for each, which names the module that reads it."""

from typing import Literal

from reshard.model.frozen import frozen

COMPRESSION_SUFFIXES = ("gz", "zst", "zstd", "bz2", "xz")
MEDIA_FILES, CAPTIONED_MEDIA, WEBDATASET = "media-files", "captioned-media", "webdataset"


@frozen
class Format:
    """What the rest of reshard needs to know of a format without importing its reader."""

    name: str
    # The module below `reshard.formats` that is a `Reader`, `TextReader` or `LineReader`.
    reader: str
    suffixes: tuple[str, ...] = ()
    # A pattern for a file's first bytes, after decompression. Text is matched as UTF-8, without
    # leading white space. A text format that has no signature is known by its suffixes.
    signature: bytes | None = None
    is_text: bool = False
    # Whether the whole file may be compressed, which needs a reader that never seeks.
    may_be_compressed: bool = True
    # Where a reader can enter a plain file: at a scanned `block`, at any `row`, or at any `line`,
    # in which case tiny files are read as one.
    entry: Literal["line", "block", "row"] = "block"
    # The module with a `Summary` class, if types come from the values of all files together.
    summary: str | None = None
    # What a streaming worker of `datasets` holds of an open file.
    loader_holds: Literal["chunk", "block", "file"] = "block"
    has_row_groups: bool = False


_RECORDS = (
    Format(
        "parquet",
        "parquet.reader",
        suffixes=("parquet",),
        signature=rb"PAR1",
        may_be_compressed=False,
        loader_holds="file",
        has_row_groups=True,
    ),
    Format(
        "arrow-file",
        "arrow",
        suffixes=("arrow", "feather"),
        signature=rb"ARROW1",
        may_be_compressed=False,
        entry="row",
    ),
    Format("arrow-stream", "arrow", suffixes=("arrow",), signature=rb"\xff{4}", entry="row"),
    Format("arrow-indices", "indices", entry="row"),
    Format(MEDIA_FILES, "media_files"),
    Format(CAPTIONED_MEDIA, "media_files", summary="webdataset.summary"),
    Format(
        WEBDATASET,
        "webdataset.reader",
        suffixes=("tar", "tgz"),
        signature=rb"(?s).{257}ustar(\x0000|  \0)",
        summary="webdataset.summary",
        loader_holds="chunk",
    ),
    Format(
        "json",
        "json.reader",
        suffixes=("json", "jsonl", "ndjson"),
        # The last choice accepts JSON Lines whose first line is bad.
        signature=rb'(?m)[{\[]|\Z|(?s:.*?)^\{\s*".*\}\r?$',
        is_text=True,
        entry="line",
        summary="json.summary",
        loader_holds="chunk",
    ),
    Format(
        "csv",
        "csv.reader",
        suffixes=("csv", "tsv"),
        is_text=True,
        summary="csv.summary",
        loader_holds="chunk",
    ),
    Format("text", "text", suffixes=("txt",), is_text=True, loader_holds="chunk"),
)
FORMATS = {record.name: record for record in _RECORDS}
# The values of `--format`, each with the name of its record.
FORMAT_CHOICES = {
    "csv": "csv",
    "tsv": "csv",
    "text": "text",
    "json": "json",
    "parquet": "parquet",
    "arrow": "arrow-file",  # Its reader takes the stream format too.
}
_BY_SUFFIX = {suffix: record for record in reversed(_RECORDS) for suffix in record.suffixes}
_NO_FORMAT = Format("", "")


def format_named(name: str) -> Format:
    """Return the record of a format. The name is empty for a file that is empty or unreadable."""
    return FORMATS.get(name, _NO_FORMAT)


def _split_suffixes(file_name: str) -> tuple[str, Format | None, bool]:
    """Return a name's stem, the format that it suggests, and whether it is compressed."""
    stem, dot, suffix = file_name.rpartition(".")
    if is_compressed := bool(dot) and suffix.lower() in COMPRESSION_SUFFIXES:
        file_name = stem
        stem, dot, suffix = file_name.rpartition(".")
    record = _BY_SUFFIX.get(suffix.lower()) if dot else None
    return stem if record else file_name, record, is_compressed


def suggested_format(file_name: str) -> Format | None:
    """Return the format that a name such as `a.jsonl.gz` suggests. The content may differ."""
    return _split_suffixes(file_name)[1]


def has_compression_suffix(file_name: str) -> bool:
    return _split_suffixes(file_name)[2]


def without_data_suffixes(file_name: str) -> str:
    """Remove the suffixes of a format and a compression, so that `a.jsonl.gz` gives `a`."""
    return _split_suffixes(file_name)[0]


def has_data_suffix(file_name: str) -> bool:
    return without_data_suffixes(file_name) != file_name
